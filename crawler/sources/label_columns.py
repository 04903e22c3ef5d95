"""Finds which column of a user's list is which: by `--column`, then by heading, then by content."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from pathlib import Path

from crawler.sources import cell_values
from crawler.sources.filesystem import is_image_name
from crawler.sources.label_records import SAMPLE_SIZE
from curation.errors import FacemillError
from curation.files.table_formats import NumberedCells, RowErrorHandler
from curation.files.tables import HEADER_SEARCH_LINES, align_headings, is_comment, normalize_heading
from curation.text.splits import classify_split

BOX_HEADINGS = {
    "box": ("bbox", "rect", "bounding box", "face box", "face rect", "face location"),
    "xyxy": ("bbox xyxy",),
    "xywh": ("bbox xywh",),
    "left": ("x1", "xmin", "x0", "x", "face x", "bbox x", "box x", "bbox x1", "bbox left", "box left"),
    "top": ("y1", "ymin", "y0", "y", "face y", "bbox y", "box y", "bbox y1", "bbox top", "box top"),
    "right": ("x2", "xmax", "bbox x2", "bbox right", "box right"),
    "bottom": ("y2", "ymax", "bbox y2", "bbox bottom", "box bottom"),
    "width": ("face width", "bbox width", "bbox w", "box width", "box w", "w"),
    "height": ("face height", "bbox height", "bbox h", "box height", "box h", "h"),
    "height width": (),
}
"""Each role, with its other headings by preference. `height width` is the size of the image that a box refers to."""
SPLIT_HEADINGS = {
    "split": ("subset", "set", "phase", "usage", "dataset", "data set", "fold", "mode"),
    "partition": ("eval partition",),
    "group": ("race", "ethnicity", "declared group"),
}
_HEADINGS = {
    "path": (
        *("file path", "image path", "img path", "relative path", "rel path", "full path", "file name", "file"),
        *("image file", "image name", "img name", "image", "img", "photo", "picture", "fname", "image id", "img id"),
        *("name id", "paths", "files", "images", "url"),
    ),
    "label": (
        *("person", "person name", "full name", "name", "identity name", "subject name", "celebrity", "celeb"),
        *("identity", "identity id", "person id", "subject id", "subject", "celeb id", "pid", "labels", "class name"),
        *("label name", "class", "class id", "label id", "category", "target", "people", "names"),
    ),
    **BOX_HEADINGS,
    **SPLIT_HEADINGS,
    "checksum": ("sha256", "sha512", "sha1", "md5", "md5sum", "sha256sum"),
    "license": ("licence",),
    "author": ("creator", "photographer", "artist"),
}
_ROLES_BY_HEADING = {normalize_heading(name): role for role, names in _HEADINGS.items() for name in (role, *names)}
_RANKS_BY_HEADING = {heading: rank for rank, heading in enumerate(_ROLES_BY_HEADING)}
# A column of names outranks one called `label`, which may hold class numbers or something else.
_RANKS_BY_HEADING["label"] = _RANKS_BY_HEADING["labels"]
_INDEX_HEADING_PATTERN = re.compile(r"|unnamed:\d+|index|idx|row|no\.?|level0|indexlevel0")


@dataclass
class LabelTable:
    """One table of a label file. `iter_rows` can be consumed once."""

    path: Path
    headings: list[str] | None
    sample: list[tuple[int, list[str]]]
    """The first data records."""
    remaining_records: NumberedCells
    positions: dict[str, int] = field(default_factory=dict)
    """The column index of each role."""
    unused_positions: list[int] = field(default_factory=list)
    """Columns with values that have no role, other than row numbers."""

    def list_cells(self, position: int) -> list[str]:
        """Return the sample's values in one column, without the missing ones."""
        cells = (cells[position] for _, cells in self.sample if position < len(cells))
        return [cell for cell in cells if not cell_values.is_missing(cell)]

    def describe_column(self, position: int) -> str:
        has_heading = self.headings and position < len(self.headings) and self.headings[position]
        return f"`{self.headings[position]}`" if self.headings and has_heading else f"column {position + 1}"

    def format_choices(self, positions: Sequence[int]) -> str:
        choices = (f"{position + 1} = {self.describe_column(position)}" for position in positions[:8])
        if not self.headings:
            choices = (f"{position + 1}, as in {self.list_cells(position)[0][:40]!r}" for position in positions[:8])
        return "; ".join(choices)

    def iter_rows(self, on_error: RowErrorHandler) -> NumberedCells:
        """Yield the data records, padded to the table's width. Report those whose cells may be shifted."""
        width = len(self.headings) if self.headings else _get_usual_width(self.sample)
        required_width = max(self.positions.values()) + 1
        for line_number, cells in chain(self.sample, self.remaining_records):
            if len(cells) == width:
                yield line_number, cells
            elif len(cells) > width and not any(cells[width:]):
                yield line_number, cells[:width]
            elif len(cells) < width and (len(cells) >= required_width or len(cells) == 1):
                yield line_number, cells + [""] * (width - len(cells))
            else:
                advice = "; quote a value that contains the separator" if len(cells) > width else ""
                on_error(line_number, f"it has {len(cells)} values and the table has {width} columns{advice}")


def parse_column_option(text: str) -> tuple[str, str]:
    """Return the role and the heading or number of a `--column` value. An empty heading disables the role."""
    name, separator, heading = text.partition("=")
    role = _ROLES_BY_HEADING.get(normalize_heading(name))
    if not separator or role is None:
        raise FacemillError(f"--column takes ROLE=HEADING or ROLE=NUMBER, got {text!r}. Roles: {', '.join(_HEADINGS)}.")
    return role, heading.strip()


def open_table(path: Path, records: NumberedCells, column_options: Sequence[str] = ()) -> LabelTable:
    """Find the header, if there is one, and the columns that `column_options` or headings name.

    Raises FacemillError if an option names no column, or several columns may hold the paths.
    """
    overrides = dict(map(parse_column_option, column_options))
    records = (record for record in records if any(record[1]))
    leading_records = list(islice(records, HEADER_SEARCH_LINES))
    header_index, data_index = _find_header(leading_records, overrides)
    headings = None if header_index is None else leading_records[header_index][1]
    raw_headings = headings
    data_records = (
        record
        for record in chain(leading_records[data_index:], records)
        if record[1] != raw_headings and not is_comment(record[1])
    )
    sample = list(islice(data_records, SAMPLE_SIZE))
    if headings:
        headings = align_headings(headings, [cells for _, cells in sample if len(cells) > 1])
    table = LabelTable(path, headings, sample, data_records)
    if sample:
        _assign_columns(table, overrides)
    return table


def infer_unnamed_columns(table: LabelTable, needs_label: bool) -> None:
    """Give roles to the unused columns of a table without known headings. Raises FacemillError if that is ambiguous."""
    unused = table.unused_positions
    for role, is_value in (("split", classify_split), ("checksum", cell_values.is_checksum)):
        matches = [position for position in unused if _is_column_of(table, position, is_value, share=1)]
        if len(matches) == 1 and role not in table.positions and not table.headings:
            table.positions[role] = matches[0]
            unused.remove(matches[0])
    if not needs_label or "label" in table.positions or not unused:
        return
    if table.headings:
        identifiers = [position for position in unused if normalize_heading(table.headings[position]) == "id"]
        candidates = identifiers if identifiers and not _is_row_number(table, identifiers[0]) else []
        unused[:] = [position for position in unused if position not in identifiers]
    else:
        candidates = _find_label_candidates(table)
    if len(candidates) == 1:
        table.positions["label"] = candidates[0]
    elif unused:
        raise FacemillError(
            f"It is not clear which column of {table.path} names the people: {table.format_choices(unused)}. "
            "Give --column label=HEADING or --column label=NUMBER, --person-level to take them from the paths, or "
            "--role unlabeled. A table of splits or boxes goes with --join."
        )


def _find_label_candidates(table: LabelTable) -> list[int]:
    unused = table.unused_positions
    unused[:] = [position for position in unused if not _is_column_of(table, position, lambda cell: "://" in cell)]
    # InsightFace's lists start with a flag that says whether the image is aligned.
    if unused == [0, 2] and set(table.list_cells(0)) in ({"0"}, {"1"}):
        return [2]
    numeric = [position for position in unused if _is_column_of(table, position, cell_values.is_number)]
    text = [position for position in unused if position not in numeric]
    if len(text) == 1 and len(numeric) == 4 and numeric[-1] - numeric[0] == 3:
        table.positions["box"] = numeric[0]
        return text
    if len(text) == 1 and len(numeric) == 1:
        pairs = {(cells[text[0]], cells[numeric[0]]) for _, cells in table.sample if len(cells) > max(unused)}
        is_one_to_one = len(pairs) == len({name for name, _ in pairs}) == len({number for _, number in pairs})
        return text if is_one_to_one else unused
    return unused


def _get_usual_width(records: Sequence[tuple[int, list[str]]]) -> int:
    widths = [len(cells) for _, cells in records]
    return max(set(widths), key=lambda width: (widths.count(width), width > 1, -width))


def _is_path(cell: str) -> bool:
    return is_image_name(cell) and not re.match(r"https?://", cell, re.IGNORECASE)


def _find_header(records: Sequence[tuple[int, list[str]]], overrides: dict[str, str]) -> tuple[int | None, int]:
    """Return the index of the header in `records`, or None, and the index at which the data starts."""
    path_indexes = (i for i, (_, cells) in enumerate(records) if not is_comment(cells) and any(map(_is_path, cells)))
    first_path_index = next(path_indexes, None)
    known_headings = (
        _ROLES_BY_HEADING.keys()
        | {"id"}
        | {normalize_heading(name) for name in overrides.values() if name and not name.isdecimal()}
    )
    data_width = _get_usual_width(records[first_path_index:]) if records else 0

    def score_header(index: int) -> tuple[int, int]:
        cells = records[index][1]
        if is_comment(cells) and len(cells) - (cells[0] == "#") != data_width:
            return 0, 0
        return len(known_headings & set(map(normalize_heading, cells))), -index

    candidates = range(len(records) if first_path_index is None else first_path_index)
    best_index = max(candidates, key=score_header, default=None)
    if best_index is not None and score_header(best_index)[0] and (len(records[best_index][1]) > 1 or data_width == 1):
        return best_index, best_index + 1
    if not first_path_index:
        return None, 0
    previous_cells = records[first_path_index - 1][1]
    first_cells = records[first_path_index][1]
    is_title = any(cell and not heading for heading, cell in zip(previous_cells[1:], first_cells[1:], strict=False))
    if len(previous_cells) != data_width or is_title or is_comment(previous_cells):
        return None, first_path_index
    # pandas numbers the columns of a table without a header. Any other line is unknown headings, or a bad row.
    if any(cell_values.is_number(cell) for cell in previous_cells):
        is_numbered = [cell for cell in previous_cells if cell] == list(map(str, range(sum(map(bool, previous_cells)))))
        return None, first_path_index if is_numbered else first_path_index - 1
    return first_path_index - 1, first_path_index


def _is_column_of(table: LabelTable, position: int, is_value: Callable[[str], object], share: float = 0.6) -> bool:
    cells = table.list_cells(position)
    return bool(cells) and sum(bool(is_value(cell)) for cell in cells) >= share * len(cells)


def _is_row_number(table: LabelTable, position: int) -> bool:
    cells = table.list_cells(position)
    return all(map(str.isdecimal, cells)) and all(int(b) == int(a) + 1 for a, b in pairwise(cells))


def _find_position(table: LabelTable, role: str, heading: str, width: int) -> int:
    headings = list(map(normalize_heading, table.headings or ()))
    if heading.isdecimal() and 1 <= int(heading) <= width:
        return int(heading) - 1
    if normalize_heading(heading) in headings:
        return headings.index(normalize_heading(heading))
    choices = table.format_choices([position for position in range(width) if table.list_cells(position)])
    raise FacemillError(f"--column {role}={heading} names no column of {table.path}, which has: {choices}.")


def _iter_heading_matches(table: LabelTable) -> Iterator[tuple[str, int]]:
    """Yield the role and the index of each column with a known heading, the preferred headings first."""
    headings = [normalize_heading(heading) for heading in table.headings or ()]
    if {"x0", "y0", "x1", "y1"} <= set(headings):
        headings = [{"x1": "x2", "y1": "y2"}.get(heading, heading) for heading in headings]
    matches = [
        (_RANKS_BY_HEADING[heading], index) for index, heading in enumerate(headings) if heading in _RANKS_BY_HEADING
    ]
    return ((_ROLES_BY_HEADING[headings[index]], index) for _, index in sorted(matches))


def _find_path_position(table: LabelTable, free_positions: list[int]) -> int | None:
    named = [
        position for role, position in _iter_heading_matches(table) if role == "path" and position in free_positions
    ]
    by_content = [position for position in free_positions if _is_column_of(table, position, _is_path)]
    if named_by_content := [position for position in named if position in by_content]:
        return named_by_content[0]
    if len(by_content) > 1:
        raise FacemillError(
            f"Several columns of {table.path} hold paths, as in a list of pairs: {table.format_choices(by_content)}. "
            "Give --column path=HEADING or --column path=NUMBER."
        )
    named = [
        position for position in named if not _is_column_of(table, position, lambda cell: re.match("https?://", cell))
    ]
    with_slashes = [
        position for position in free_positions if _is_column_of(table, position, re.compile(r"[^:]*[/\\]").match)
    ]
    headings = list(map(normalize_heading, table.headings or ()))
    identifiers = [position for position in free_positions if headings[position : position + 1] == ["id"]]
    fallback = identifiers if table.headings else free_positions[:1]
    return next(iter(by_content or named or with_slashes or fallback), None)


def _assign_columns(table: LabelTable, overrides: dict[str, str]) -> None:
    width = len(table.headings) if table.headings else _get_usual_width(table.sample)
    positions = table.positions
    positions |= {role: _find_position(table, role, heading, width) for role, heading in overrides.items() if heading}
    free_positions = [position for position in range(width) if position not in positions.values()]
    if "path" not in positions:
        path_position = _find_path_position(
            table, [position for position in free_positions if table.list_cells(position)]
        )
        if path_position is None:
            return
        positions["path"] = path_position
    known_positions = set()
    for role, position in _iter_heading_matches(table):
        heading = normalize_heading(table.headings[position]) if table.headings else ""
        is_other_use = role == "split" and heading != "split" and not _is_column_of(table, position, classify_split)
        if not is_other_use:
            known_positions.add(position)
            if role not in overrides and role not in positions and position not in positions.values():
                positions[role] = position
    for position in range(width):
        if position in known_positions or position in positions.values() or not table.list_cells(position):
            continue
        if table.headings:
            has_index_heading = _INDEX_HEADING_PATTERN.fullmatch(normalize_heading(table.headings[position]))
            is_index = bool(has_index_heading) and _has_unique_numbers(table, position)
        else:
            is_index = position == 0 and _is_leading_index(table, width)
        if not is_index:
            table.unused_positions.append(position)


def _has_unique_numbers(table: LabelTable, position: int) -> bool:
    cells = table.list_cells(position)
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def _is_leading_index(table: LabelTable, width: int) -> bool:
    """Whether the first column numbers the rows. Beside a path alone, it may be labels of one photo each."""
    if width > 2:
        return len(table.sample) > 1 and _has_unique_numbers(table, 0)
    directories = [re.split(r"[/\\]", cell)[:-1] for cell in table.list_cells(table.positions["path"])]
    distinct_count = len(set(map(tuple, directories)))
    return _is_row_number(table, 0) and 1 < distinct_count < len(directories)
