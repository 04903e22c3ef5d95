"""Reads a box from the columns of a table, in whichever way the table gives it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from crawler.sources import cell_values
from crawler.sources.cell_values import BoxFormat
from curation.catalog.annotations import SourceBox

_FORMATS_BY_ROLES = {
    ("left", "top", "right", "bottom"): BoxFormat.CORNERS,
    ("left", "top", "width", "height"): BoxFormat.SIZE,
    ("xyxy",): BoxFormat.CORNERS,
    ("xywh",): BoxFormat.SIZE,
}


@dataclass(frozen=True)
class BoxColumns:
    positions: tuple[int, ...]
    """Four columns, or one that holds four numbers."""
    box_format: BoxFormat
    image_size_position: int | None
    """A column of the height and width of the image that the box refers to, which may since have been resized."""

    @classmethod
    def from_positions(cls, positions: Mapping[str, int], sample: Sequence[Sequence[str]]) -> Self | None:
        """Return the box columns among `positions`, which has the column index of each role.

        The role `box` is one column or the first of four. It holds corners, unless that would empty boxes of `sample`.
        """
        size_position = positions.get("height width")
        for roles, box_format in _FORMATS_BY_ROLES.items():
            if all(role in positions for role in roles):
                columns = [positions[role] for role in roles]
                return cls(_expand_columns(columns, sample), box_format, size_position)
        if "box" not in positions:
            return None
        box_positions = _expand_columns([positions["box"]], sample)
        box_count = empty_count = 0
        for cells in sample:
            with suppress(ValueError, IndexError):
                numbers = cell_values.parse_coordinates(_get_box_cells(cells, box_positions))
                if numbers and min(numbers[2:]) > 0:
                    box_count += 1
                    empty_count += numbers[2] <= numbers[0] or numbers[3] <= numbers[1]
        return cls(box_positions, BoxFormat.SIZE if empty_count > box_count / 50 else BoxFormat.CORNERS, size_position)

    def parse_box(self, cells: Sequence[str]) -> SourceBox | None:
        """Return the box in the record `cells`. Raises ValueError."""
        box = cell_values.parse_box(_get_box_cells(cells, self.positions), self.box_format)
        if box and self.image_size_position is not None:
            size = cell_values.split_numbers(cells[self.image_size_position])
            if len(size) == 2 and all(text.isdecimal() and int(text) for text in size):
                height, width = map(int, size)
                return SourceBox(box.left / width, box.top / height, box.right / width, box.bottom / height)
        return box


def _expand_columns(positions: list[int], sample: Sequence[Sequence[str]]) -> tuple[int, ...]:
    """Return four consecutive columns for a single one that holds one number."""
    first = positions[0]
    is_first_of_four = len(positions) == 1 and any(
        len(cells) > first + 3 and cell_values.is_number(cells[first]) for cells in sample
    )
    return tuple(range(first, first + 4)) if is_first_of_four else tuple(positions)


def _get_box_cells(cells: Sequence[str], positions: Sequence[int]) -> list[str]:
    if len(positions) > 1:
        return [cells[position] for position in positions]
    cell = cells[positions[0]]
    return [] if cell_values.is_missing(cell) else cell_values.split_numbers(cell)
