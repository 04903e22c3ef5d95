"""Reads the cells of each table format, without interpreting them: delimited text, spreadsheets, JSON and Parquet."""

import csv
import gzip
import json
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from curation.errors import FacemillError, make_unreadable_error
from curation.files.decoding import find_undecodable_line, validate_encoding

MAX_LINE_LENGTH = 1_000_000
"""Characters."""
MAX_JSON_LENGTH = 100_000_000
"""Characters of a JSON array, which unlike JSON Lines has to be read whole."""

_COMMENT_PATTERN = re.compile(r"^(#|//|```).*", re.MULTILINE)
_INVISIBLE_CHARACTERS = "\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff"
"""Soft hyphens, spaces of no width and marks of direction, which come along with text that is copied from a page."""
_CONTROL_PATTERN = re.compile(rf"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\ud800-\udfff{_INVISIBLE_CHARACTERS}]")

NumberedLines = Iterator[tuple[int, str]]
NumberedCells = Iterator[tuple[int, list[str]]]
RowErrorHandler = Callable[[int, str], None]
"""Called with the line number of a skipped row and the reason."""


class TableFormat(Enum):
    TEXT = auto()
    SPREADSHEET = auto()
    JSON = auto()
    PARQUET = auto()


_EXTENSIONS = {
    TableFormat.TEXT: (".csv", ".tsv", ".txt", ".lst", ".list"),
    TableFormat.SPREADSHEET: (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    TableFormat.JSON: (".json", ".jsonl", ".ndjson"),
    TableFormat.PARQUET: (".parquet", ".pq"),
}


def get_table_format(name: str) -> TableFormat | None:
    """Return the format that the extension of the file `name` stands for, ignoring `.gz`."""
    name = name.lower().removesuffix(".gz")
    return next((table_format for table_format, suffixes in _EXTENSIONS.items() if name.endswith(suffixes)), None)


def sanitize_text(value: Any) -> str:
    """Convert a cell or a JSON value to text without control characters. A list is joined by `;`; a dict is empty."""
    if not isinstance(value, str):
        if isinstance(value, bytes):  # some programs write Parquet's text as plain binary
            return sanitize_text(value.decode())
        if isinstance(value, list):
            return ";".join(text for item in value if not isinstance(item, list) and (text := sanitize_text(item)))
        return "" if value is None or isinstance(value, dict) or value != value else str(value)
    return (value if value.isprintable() else _CONTROL_PATTERN.sub("", value).replace("\xa0", " ")).strip()


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a plain or gzip file in `encoding` (default: UTF-8). Errors while reading it become FacemillError."""
    if path.suffix.lower() == ".numbers":
        raise FacemillError(f"{path} is a Numbers document. Export it as .xlsx or CSV.")
    if encoding:
        validate_encoding(encoding)
    opener: Callable[..., TextIO] = gzip.open if path.name.lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig") as file:
            yield file
    except UnicodeError as error:
        if encoding:
            raise FacemillError(f"{path} is not {encoding} text ({error}). Correct --encoding.") from error
        raise FacemillError(
            f"{path} is not UTF-8 text, at line {find_undecodable_line(path)}. Save it as UTF-8 (in Excel, as "
            "CSV UTF-8), or give `add` or `people` its --encoding, such as cp1252, utf-16 or gbk."
        ) from error
    except OSError as error:
        raise make_unreadable_error(path, error) from error
    except (EOFError, zlib.error) as error:
        raise FacemillError(f"{path} is damaged or truncated. Download or compress it again.") from error


def iter_lines(path: Path, file: TextIO) -> NumberedLines:
    """Yield the lines of `file`, except Markdown's code fences."""
    for line_number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise FacemillError(
                f"Line {line_number} of {path} has over {MAX_LINE_LENGTH:,} characters. Put each row on a line."
            )
        if not line.startswith("```"):
            yield line_number, line


def split_line(line: str, separator: str) -> list[str]:
    """Split one line as CSV, leniently."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def iter_csv_records(lines: NumberedLines, separator: str, on_error: RowErrorHandler) -> NumberedCells:
    """Yield each CSV record with its line number. An unclosed quote loses only its line; later ones are reparsed."""
    retry_lines: deque[tuple[int, str]] = deque()
    buffered_lines: list[tuple[int, str]] = []

    def iter_buffered_lines() -> Iterator[str]:
        while line := retry_lines.popleft() if retry_lines else next(lines, None):
            buffered_lines.append(line)
            yield line[1]

    while True:
        try:
            for cells in csv.reader(iter_buffered_lines(), delimiter=separator, skipinitialspace=True, strict=True):
                yield buffered_lines[0][0], cells
                buffered_lines.clear()
            return
        except csv.Error:
            line_number, line = buffered_lines[0]
            retry_lines.extendleft(reversed(buffered_lines[1:]))
            buffered_lines.clear()
            if line.count('"') % 2 == 0 and (cells := split_line(line, separator)):
                yield line_number, cells
            else:
                on_error(line_number, "it has a quote that is never closed, or a value that is too long")


def iter_sheets(path: Path) -> Iterator[tuple[str, NumberedCells]]:
    """Yield the name and the rows of each visible sheet that has cells. A whole number has no decimal point."""
    import python_calamine

    try:
        with path.open("rb") as file, python_calamine.CalamineWorkbook.from_filelike(file) as workbook:
            for metadata in workbook.sheets_metadata:
                is_visible = metadata.visible == python_calamine.SheetVisibleEnum.Visible
                if is_visible and metadata.typ == python_calamine.SheetTypeEnum.WorkSheet:
                    sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                    if sheet.start is not None:
                        yield metadata.name, enumerate((list(map(_format_cell, row)) for row in sheet.iter_rows()), 1)
    except OSError as error:
        raise make_unreadable_error(path, error) from error
    except python_calamine.CalamineError as error:
        raise FacemillError(f"{path} is not a readable spreadsheet ({error}). Save it again, or as CSV.") from error


def _format_cell(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else sanitize_text(value)


def iter_json_values(path: Path, file: TextIO, on_error: RowErrorHandler) -> Iterable[tuple[int, Any]]:
    """Return the numbered items of a JSON array or of JSON Lines. Any other JSON document is one item."""
    # Either extension is used for either format, so the first data line decides.
    first_line = next((line.strip() for line in iter(lambda: file.readline(MAX_LINE_LENGTH), "") if _is_data(line)), "")
    file.seek(0)
    is_document = first_line.startswith("[") or first_line == "{" or len(first_line) >= MAX_LINE_LENGTH - 1
    return _read_json(path, file) if is_document else _iter_json_lines(iter_lines(path, file), on_error)


def _is_data(line: str) -> bool:
    return bool(line.strip()) and not _COMMENT_PATTERN.match(line)


def _read_json(path: Path, file: TextIO) -> Iterable[tuple[int, Any]]:
    text = file.read(MAX_JSON_LENGTH + 1)
    if len(text) > MAX_JSON_LENGTH:
        raise FacemillError(f"{path} has over {MAX_JSON_LENGTH:,} characters. Save it as JSON Lines.")
    try:
        value = json.loads(_COMMENT_PATTERN.sub("", text))
    except (ValueError, RecursionError) as error:
        raise FacemillError(f"{path} is not valid JSON: {error}. Correct it, or save it again.") from error
    return enumerate(value if isinstance(value, list) else [value], 1)


def _iter_json_lines(lines: NumberedLines, on_error: RowErrorHandler) -> Iterator[tuple[int, Any]]:
    for line_number, line in lines:
        try:
            if _is_data(line):
                yield line_number, json.loads(line)
        except (ValueError, RecursionError):
            on_error(line_number, "it is not valid JSON")


def iter_parquet_rows(path: Path, select_headings: Callable[[Any], Sequence[str]]) -> NumberedCells:
    """Yield the headings that `select_headings` returns for the Arrow schema as row 0, then those columns' rows."""
    import pyarrow
    import pyarrow.parquet

    row_number = 1
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            headings = list(select_headings(file.schema_arrow))
            yield 0, headings
            batches = file.iter_batches(10_000, columns=headings, use_threads=False)
            for values in chain.from_iterable(map(_convert_batch, batches)):
                yield row_number, [sanitize_text(values[heading]) for heading in headings]
                row_number += 1
    except UnicodeDecodeError as error:
        raise FacemillError(
            f"{path} is not UTF-8 text, at row {row_number}: {error.object[:100]!r}. Save its text as UTF-8."
        ) from error
    except pyarrow.ArrowException as error:
        raise FacemillError(f"{path} is not a readable Parquet file. Save or copy it again. ({error})") from error
    except OSError as error:
        raise make_unreadable_error(path, error) from error


def _convert_batch(batch: Any) -> Iterable[dict[str, Any]]:
    """The rows of an Arrow record batch. Invalid UTF-8 in a string column raises when its row is reached."""
    try:
        return list(batch.to_pylist())
    except UnicodeDecodeError:
        return (batch.slice(index, 1).to_pylist()[0] for index in range(len(batch)))
