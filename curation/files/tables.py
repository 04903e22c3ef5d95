"""Reads users' tables by their headings: CSV or TSV, plain lists, spreadsheets, JSON, JSON Lines and Parquet."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from curation.errors import FacemillError
from curation.files import table_formats
from curation.files.table_formats import NumberedCells, NumberedLines, RowErrorHandler, TableFormat, sanitize_text

__all__ = [
    "HEADER_SEARCH_LINES",
    "TableRow",
    "TableSchema",
    "align_headings",
    "is_comment",
    "normalize_heading",
    "read_table",
    "sanitize_text",
]

HEADER_SEARCH_LINES = 50
_SEPARATORS = ("\t", ",", ";", "|")
_MAX_SUGGESTED_COLUMNS = 9
_NO_SEPARATOR = "\x1f"

TableRow = dict[str, str]
"""The non-empty cells, by canonical column name. The items of a list are separated by `;`."""
NumberedRows = Iterator[tuple[int, TableRow]]


class _Header(NamedTuple):
    line_index: int
    cells: list[str]
    separator: str


@dataclass(frozen=True)
class TableSchema:
    columns: Mapping[str, Sequence[str]]
    """Each column's canonical name, with its alternative headings by preference. The first column is required."""
    parse_headerless: Callable[[str], TableRow | None]
    """Reads a line of a file that has no header, or returns None if it does not fit."""

    @property
    def required_column(self) -> str:
        return next(iter(self.columns))

    def match_columns(self, headings: Sequence[str]) -> dict[str, int]:
        """Return the index in `headings` of each column that is present, by canonical name."""
        normalized_headings = [normalize_heading(heading) for heading in headings]
        matches = {
            column: [name for name in map(normalize_heading, (column, *aliases)) if name in normalized_headings]
            for column, aliases in self.columns.items()
        }
        return {column: normalized_headings.index(names[0]) for column, names in matches.items() if names}


def read_table(path: Path, schema: TableSchema, on_error: RowErrorHandler, encoding: str | None = None) -> NumberedRows:
    """Yield the line number and the cells of each row that has the required column; report the others to `on_error`.

    The format is chosen by the extension of `path`. Raises FacemillError if the whole file is unusable.
    """
    for line_number, row in _iter_rows(path, schema, on_error, encoding):
        if schema.required_column in row:
            yield line_number, row
        elif row:
            on_error(line_number, f"it has no {schema.required_column}")


def normalize_heading(heading: str) -> str:
    return re.sub(r"""[\s_#"'-]""", "", sanitize_text(heading[:100])).casefold()


def is_comment(cells: Sequence[str]) -> bool:
    """Whether a record is a comment line. `#1` in the first of several columns is a value."""
    if not cells or not cells[0].startswith(("#", "// ")):
        return False
    return not (cells[0][1:].isdecimal() and any(cells[1:]))


def align_headings(headings: list[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return `headings` shifted onto the columns of the sample `rows`, where the two are offset by one.

    PubFig starts its header with a `#` cell that heads no column. R writes row numbers without a heading.
    """
    widths = {len(row) for row in rows}
    if headings[0].strip() == "#" and widths == {len(headings) - 1}:
        return headings[1:]
    if widths == {len(headings) + 1} and all(row[0].isdecimal() for row in rows) and any(row[-1] for row in rows):
        return ["", *headings]
    return headings


def _iter_rows(path: Path, schema: TableSchema, on_error: RowErrorHandler, encoding: str | None) -> NumberedRows:
    table_format = table_formats.get_table_format(path.name)
    if table_format is TableFormat.PARQUET:
        yield from _read_parquet(path, schema)
    elif table_format is TableFormat.SPREADSHEET:
        yield from _read_spreadsheet(path, schema, on_error)
    else:
        with table_formats.open_text(path, encoding) as file:
            if table_format is TableFormat.JSON:
                yield from _parse_objects(path, table_formats.iter_json_values(path, file, on_error), schema, on_error)
            else:
                yield from _parse_delimited(path, table_formats.iter_lines(path, file), schema, on_error)


def _parse_delimited(path: Path, lines: NumberedLines, schema: TableSchema, on_error: RowErrorHandler) -> NumberedRows:
    leading_lines = list(islice(lines, HEADER_SEARCH_LINES))
    candidates = (
        _Header(line_index, table_formats.split_line(line, separator), separator)
        for line_index, (_, line) in enumerate(leading_lines)
        for separator in (_NO_SEPARATOR, *_SEPARATORS)
    )
    header = _select_header(candidates, schema)
    if header is None:
        return _parse_headerless(path, leading_lines, lines, schema, on_error)
    data_lines = chain(leading_lines[header.line_index + 1 :], lines)
    records = table_formats.iter_csv_records(data_lines, header.separator, on_error)
    return _parse_records(records, header, schema, on_error)


def _read_spreadsheet(path: Path, schema: TableSchema, on_error: RowErrorHandler) -> NumberedRows:
    """Read every sheet that has a header with the required column."""
    has_header = False
    for _, records in table_formats.iter_sheets(path):
        leading_records = list(islice(records, HEADER_SEARCH_LINES))
        candidates = (_Header(index, cells, _NO_SEPARATOR) for index, (_, cells) in enumerate(leading_records))
        if header := _select_header(candidates, schema):
            has_header = True
            data_records = chain(leading_records[header.line_index + 1 :], records)
            yield from _parse_records(data_records, header, schema, on_error)
    if not has_header:
        raise _make_missing_column_error(path, schema)


def _select_header(candidates: Iterable[_Header], schema: TableSchema) -> _Header | None:
    """Return the candidate that matches the most columns, since a title may contain a column's name too."""
    return max(
        (header for header in candidates if schema.required_column in schema.match_columns(header.cells)),
        key=lambda header: (len(schema.match_columns(header.cells)), -header.line_index, len(header.cells)),
        default=None,
    )


def _parse_records(
    records: NumberedCells, header: _Header, schema: TableSchema, on_error: RowErrorHandler
) -> NumberedRows:
    # Concatenated files repeat the header.
    records = (record for record in records if record[1] != header.cells and not is_comment(record[1]))
    leading_records = list(islice(records, HEADER_SEARCH_LINES))
    headings = align_headings(header.cells, [cells for _, cells in leading_records if any(map(str.strip, cells))])
    positions = schema.match_columns(headings)
    column_count = len(headings)
    for line_number, cells in chain(leading_records, records):
        if len(cells) > column_count and any(map(str.strip, cells[column_count:])):
            advice = f"quote a value with {header.separator!r}"
            on_error(line_number, f"it has {len(cells)} values and the header has {column_count}; {advice}")
        else:
            yield line_number, _to_row(cells, positions)


def _to_row(cells: Sequence[object], positions: dict[str, int]) -> TableRow:
    return {
        column: text
        for column, position in positions.items()
        if position < len(cells) and (text := sanitize_text(cells[position]))
    }


def _parse_headerless(
    path: Path,
    leading_lines: list[tuple[int, str]],
    remaining_lines: Iterable[tuple[int, str]],
    schema: TableSchema,
    on_error: RowErrorHandler,
) -> NumberedRows:
    is_parsable = [
        schema.parse_headerless(text) is not None
        for _, line in leading_lines
        if (text := sanitize_text(line)) and text[0] != "#"
    ]
    if 2 * sum(is_parsable) < len(is_parsable):
        raise _make_missing_column_error(path, schema)
    for line_number, line in chain(leading_lines, remaining_lines):
        if (text := sanitize_text(line)) and text[0] != "#":
            if (row := schema.parse_headerless(text)) is None:
                on_error(line_number, f"it is not a plain {schema.required_column}, and the file has no header")
            else:
                yield line_number, row


def _parse_objects(
    path: Path, values: Iterable[tuple[int, Any]], schema: TableSchema, on_error: RowErrorHandler
) -> NumberedRows:
    match_columns = lru_cache(schema.match_columns)
    valid_count = invalid_count = 0
    for record_number, value in values:
        if isinstance(value, dict) and schema.required_column in (positions := match_columns(tuple(value))):
            valid_count += 1
            yield record_number, _to_row(list(value.values()), positions)
        else:
            invalid_count += 1
            on_error(record_number, f"it is not an object with a {schema.required_column}")
    if invalid_count and not valid_count:
        raise _make_missing_column_error(path, schema)


def _read_parquet(path: Path, schema: TableSchema) -> NumberedRows:
    def select_headings(arrow_schema: Any) -> list[str]:
        return [arrow_schema.names[position] for position in schema.match_columns(arrow_schema.names).values()]

    records = table_formats.iter_parquet_rows(path, select_headings)
    positions = schema.match_columns(next(records)[1])
    if schema.required_column not in positions:
        raise _make_missing_column_error(path, schema)
    for row_number, cells in records:
        yield row_number, _to_row(cells, positions)


def _make_missing_column_error(path: Path, schema: TableSchema) -> FacemillError:
    columns = ", ".join(islice(schema.columns, _MAX_SUGGESTED_COLUMNS))
    return FacemillError(f"{path} has no `{schema.required_column}` column. Name its columns, such as: {columns}.")
