"""Splits a label file of any format into records of cells, before it is known which column is which."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from crawler.sources.cell_values import is_checksum, is_number
from crawler.sources.filesystem import is_image_name
from curation.files import table_formats
from curation.files.table_formats import NumberedCells, NumberedLines, RowErrorHandler, TableFormat, sanitize_text
from curation.text.splits import classify_split

SAMPLE_SIZE = 250
"""The number of leading records from which separators and columns are inferred."""
_SEPARATORS = ("\t", ";", "|", ",")
_TOKEN_PATTERN = re.compile(r'"([^"]*)"|(\S+)')


def iter_tables(
    path: Path, encoding: str | None, on_error: RowErrorHandler, is_file: Callable[[str], bool] = lambda _: False
) -> Iterator[NumberedCells]:
    """Yield the records of each table in `path`, including headers and comments. Only a spreadsheet has several.

    `is_file` says whether a listed path exists, which tells a path with spaces from a label and a path.
    """
    table_format = table_formats.get_table_format(path.name)
    if table_format is TableFormat.PARQUET:
        yield table_formats.iter_parquet_rows(path, _select_text_headings)
    elif table_format is TableFormat.SPREADSHEET:
        yield from (records for _, records in table_formats.iter_sheets(path))
    elif table_format is TableFormat.JSON:
        yield _iter_json_records(path, encoding, on_error)
    else:
        yield _iter_text_records(path, encoding, on_error, is_file)


def _select_text_headings(arrow_schema: Any) -> list[str]:
    """Leave out the columns that hold images or embeddings."""
    from pyarrow import types

    return [
        field.name
        for field in arrow_schema
        if not types.is_struct(field.type)
        and not re.search("embedding|feature|vector|bytes", field.name, re.IGNORECASE)
        and not (types.is_binary(field.type) and field.name.lower() in ("image", "img", "jpg", "png", "data"))
    ]


def _iter_json_records(path: Path, encoding: str | None, on_error: RowErrorHandler) -> NumberedCells:
    """Read a list of objects, a list of lists, or one object that maps each path or id to a value."""
    with table_formats.open_text(path, encoding) as file:
        values = iter(table_formats.iter_json_values(path, file, on_error))
        sample = list(islice(values, SAMPLE_SIZE))
        if len(sample) == 1 and isinstance(mapping := sample[0][1], dict) and _is_keyed_by_data(mapping):
            sample = list(enumerate(map(list, mapping.items()), 1))
        headings = list(dict.fromkeys(key for _, value in sample if isinstance(value, dict) for key in value))
        if headings:
            yield 0, headings
        for number, value in chain(sample, values):
            if isinstance(value, dict):
                yield number, [sanitize_text(value.get(heading)) for heading in headings]
            else:
                yield number, list(map(sanitize_text, value if isinstance(value, list) else [value]))


def _is_keyed_by_data(mapping: dict[str, Any]) -> bool:
    return all(is_image_name(key) or re.search(r"\d", key) for key in mapping)


def _iter_text_records(
    path: Path, encoding: str | None, on_error: RowErrorHandler, is_file: Callable[[str], bool]
) -> NumberedCells:
    with table_formats.open_text(path, encoding) as file:
        lines = table_formats.iter_lines(path, file)
        sample = list(islice(lines, SAMPLE_SIZE))
        data_lines = [text for _, line in sample if (text := sanitize_text(line)) and not text.startswith(("#", "// "))]
        all_lines = chain(sample, lines)
        if separator := _detect_separator(data_lines):
            for line_number, cells in table_formats.iter_csv_records(_unquote_comments(all_lines), separator, on_error):
                yield line_number, list(map(str.strip if "".join(cells).isprintable() else sanitize_text, cells))
        else:
            splitter = _create_word_splitter(data_lines, is_file)
            for line_number, line in all_lines:
                yield line_number, splitter.split_line(sanitize_text(line))


def _unquote_comments(lines: Iterable[tuple[int, str]]) -> NumberedLines:
    """Remove the quotes of comment lines, so that an unclosed one does not join the next line."""
    return ((number, line.replace('"', "") if line[0] == "#" else line) for number, line in lines)


def _detect_separator(lines: Sequence[str]) -> str | None:
    """Return the separator that isolates the most image names, or None for whitespace."""
    cells_by_separator = {
        separator: [cells for line in lines if len(cells := table_formats.split_line(line, separator)) > 1]
        for separator in _SEPARATORS
    }
    path_counts = {
        separator: sum(any(is_image_name(cell.strip()) for cell in cells) for cells in rows)
        for separator, rows in cells_by_separator.items()
    }
    word_path_count = sum(any(map(is_image_name, _split_tokens(line))) for line in lines)
    separator = max(_SEPARATORS, key=lambda separator: (path_counts[separator], len(cells_by_separator[separator])))
    if path_counts[separator] or word_path_count:
        return separator if 2 * path_counts[separator] > word_path_count else None
    return separator if 2 * len(cells_by_separator[separator]) > len(lines) else None


def _split_tokens(line: str) -> list[str]:
    return [quoted or word for quoted, word in _TOKEN_PATTERN.findall(line)] if '"' in line else line.split()


def _find_image_token(tokens: Sequence[str]) -> int | None:
    for index, token in enumerate(tokens):
        if is_image_name(token):
            return index
    return None


@dataclass(frozen=True)
class _WordSplitter:
    """Splits lines at whitespace, where a path and a name may contain spaces themselves."""

    leading_count: int | None
    """The number of tokens before the path. None if the path is the last token, after a name of any length."""
    has_trailing_name: bool

    def split_line(self, line: str) -> list[str]:
        tokens = _split_tokens(line)
        end = _find_image_token(tokens)
        if end is None or line[0] == "#" or '"' in line:
            return tokens
        if self.leading_count is None:
            return [" ".join(tokens[:end]), *tokens[end:]]
        start = min(self.leading_count, end)
        trailing_tokens = tokens[end + 1 :]
        if start == end and len(trailing_tokens) < 2:
            return tokens
        # The path keeps its own spacing.
        path_match = re.match(rf"(?:\S+\s+){{{start}}}((?:\S+\s+){{{end - start}}}\S+)", line)
        path = path_match[1] if path_match else tokens[end]
        return [*tokens[:start], path, *self._join_name(trailing_tokens)]

    def _join_name(self, tokens: list[str]) -> list[str]:
        """Join the words of a name, up to a comment, a second path, a box, a checksum or a split."""
        tokens = tokens[: next((index for index, token in enumerate(tokens) if token == "#"), len(tokens))]
        if any(map(is_image_name, tokens)):
            return tokens
        start = 0 if self.has_trailing_name else next((i for i, token in enumerate(tokens) if not is_number(token)), 0)
        end = len(tokens)
        while end > start + 1 and (
            is_checksum(tokens[end - 1]) or (tokens[end - 1].islower() and classify_split(tokens[end - 1]))
        ):
            end -= 1
        if end - start > 4 and all(map(is_number, tokens[end - 4 : end])):
            end -= 4
        if not tokens or (not self.has_trailing_name and is_number(tokens[start])):
            return tokens
        return [*tokens[:start], " ".join(tokens[start:end]), *tokens[end:]]


def _create_word_splitter(lines: Sequence[str], is_file: Callable[[str], bool]) -> _WordSplitter:
    rows = [(tokens, end) for tokens in map(_split_tokens, lines) if (end := _find_image_token(tokens)) is not None]
    if not rows:
        return _WordSplitter(0, False)
    trailing_tokens = [tokens[end + 1] for tokens, end in rows if len(tokens) > end + 1]
    has_trailing_name = 2 * sum(map(is_number, trailing_tokens)) <= len(trailing_tokens)
    shortest_count = min(end for _, end in rows)
    if not shortest_count or any(is_file(" ".join(tokens[: end + 1])) for tokens, end in rows[:20]):
        return _WordSplitter(0, has_trailing_name)
    leading_count = 0
    while leading_count < shortest_count and all(_is_id(tokens[leading_count]) for tokens, _ in rows):
        leading_count += 1
    is_name_first = not leading_count and not trailing_tokens
    return _WordSplitter(None if is_name_first else leading_count, has_trailing_name)


def _is_id(token: str) -> bool:
    return bool(re.search(r"\d", token)) and not re.search(r"[/\\]", token)
