"""Copies what a row of a label file says beyond its path and label onto a source item."""

from collections.abc import Callable, Sequence

from crawler.sources import cell_values
from crawler.sources.base import SourceItem
from crawler.sources.box_columns import BoxColumns
from crawler.sources.label_columns import LabelTable
from curation.errors import FacemillError
from curation.text.splits import classify_split

_TEXT_ROLES = ("group", "license", "author")


class RowDetails:
    """The split, group, box, checksum and credit columns of one table."""

    def __init__(self, table: LabelTable) -> None:
        """Raises FacemillError if the split column has values of unknown meaning, which could leak into training."""
        self._table = table
        positions = table.positions
        self._box_columns = BoxColumns.from_positions(positions, [cells for _, cells in table.sample])
        self._is_partition = "partition" in positions
        self._split_position = positions.get("partition", positions.get("split"))
        self._checksum_position = positions.get("checksum")
        self._text_positions = [(role, positions[role]) for role in _TEXT_ROLES if role in positions]
        if "split" in positions and not self._is_partition:
            values = list(dict.fromkeys(table.list_cells(positions["split"])))
            if values and not any(map(classify_split, values)):
                column = positions["split"] + 1
                raise FacemillError(
                    f"The splits in {table.path} ({', '.join(values[:4])}) are not train, val or test. Give --column "
                    f"partition={column} if 0, 1 and 2 mean those, or --column split= to ignore them."
                )

    def describe_columns(self) -> list[str]:
        """Return a phrase for each column that is used."""
        describe_column = self._table.describe_column
        phrases = [f"{role}s from {describe_column(position)}" for role, position in self._text_positions]
        if self._split_position is not None:
            meaning = " (0, 1, 2 are train, val, test)" if self._is_partition else ""
            phrases.append(f"splits from {describe_column(self._split_position)}{meaning}")
        if self._box_columns:
            columns = ", ".join(map(describe_column, self._box_columns.positions))
            phrases.append(f"boxes from {columns} (as {self._box_columns.box_format})")
        if self._checksum_position is not None:
            phrases.append(f"checksums from {describe_column(self._checksum_position)}")
        return phrases

    def apply_row(self, item: SourceItem, cells: Sequence[str], on_bad_box: Callable[[str], None]) -> None:
        """Set the fields of `item` that `cells` has values for. Raises ValueError for a bad split or checksum."""
        if self._split_position is not None:
            item.split = cell_values.parse_split(cells[self._split_position], self._is_partition) or item.split
        if self._checksum_position is not None:
            item.checksum = cell_values.parse_checksum(cells[self._checksum_position]) or item.checksum
        for role, position in self._text_positions:
            if not cell_values.is_missing(cells[position]):
                setattr(item, role, cells[position])
        if self._box_columns:
            try:
                item.box = self._box_columns.parse_box(cells) or item.box
            except ValueError as error:
                on_bad_box(str(error))
