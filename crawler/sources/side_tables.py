"""Applies the tables that accompany a source: `--names` gives each label's name, and `--join` each photo's details."""

import json
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path

from crawler.sources import cell_values, filesystem, image_lookup, label_columns, label_records
from crawler.sources.base import ScanContext, SourceItem
from crawler.sources.label_columns import LabelTable
from crawler.sources.row_details import RowDetails
from curation.errors import FacemillError
from curation.files import table_formats, tables
from curation.files.table_formats import RowErrorHandler
from curation.roster.class_names import ID_HEADINGS, distinguish_namesakes, to_label_key
from curation.text import names, plurals

_NAME_TABLE_SCHEMA = tables.TableSchema(
    {
        "name": ("person", "full name", "person name", "identity name", "class name", "label name", "names"),
        "id": (*ID_HEADINGS, "id", "person id", "index", "idx"),
    },
    lambda _: None,
)
_MAX_SEARCHED_ENTRIES = 200_000
_MAX_NAME_TABLE_BYTES = 200_000_000


def apply_side_tables(scan_context: ScanContext, items: Iterator[SourceItem]) -> Iterator[SourceItem]:
    """Yield `items` with the names and details of the source's tables."""
    for location in scan_context.options.join:
        items = _join_table(scan_context, Path(location), items)
    if scan_context.options.names:
        items = _apply_names(scan_context, Path(scan_context.options.names), items)
    return items


def read_name_table(path: Path, encoding: str | None, on_error: RowErrorHandler) -> dict[str, str]:
    """Return each name by `to_label_key` of its id. Namesakes get their ids appended, so that they stay two people."""
    entries: dict[str, tuple[str, str]] = {}
    for line_number, label_cell, name in _iter_name_rows(path, encoding, on_error):
        try:
            label = cell_values.parse_label(label_cell)
        except ValueError as error:
            on_error(line_number, str(error))
            continue
        if label is None or cell_values.is_missing(name) or not names.is_valid_name(name):
            on_error(line_number, "it lacks an id or a valid name")
        elif entries.setdefault(to_label_key(label), (label, name))[1] != name:
            on_error(line_number, f"the id {label!r} has another name above")
    if not entries:
        raise FacemillError(f"--names {path} has no rows of an id and a name. Head its columns `id` and `name`.")
    return distinguish_namesakes(entries.values())


def find_name_table(root: Path) -> Path | None:
    """Return the only table with id and name headings in the directory `root` or in its few subdirectories."""
    files, subdirectories = _list_directory(root)
    for subdirectory in subdirectories if len(subdirectories) <= 5 else ():
        files += _list_directory(subdirectory)[0]
    matches = [path for path in files[:20] if _is_name_table(path)]
    return matches[0] if len(matches) == 1 else None


def list_table_files(root: Path) -> list[Path]:
    """Return the first tables in the top three levels of the directory `root`."""
    table_paths: list[Path] = []
    directories = [root]
    for _ in range(3):
        listings = [_list_directory(directory) for directory in directories]
        table_paths += (path for files, _ in listings for path in files)
        directories = [path for _, subdirectories in listings if len(subdirectories) <= 5 for path in subdirectories]
    return table_paths[:20]


def _list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the table files and the subdirectories."""
    files, subdirectories = [], []
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in islice(entries, _MAX_SEARCHED_ENTRIES):
            if filesystem.is_visible(entry.name) and entry.is_dir():
                subdirectories.append(entry.path)
            elif filesystem.is_visible(entry.name) and table_formats.get_table_format(entry.name) and entry.is_file():
                files.append(entry.path)
    return list(map(Path, sorted(files)[:100])), list(map(Path, sorted(subdirectories)[:100]))


def _is_name_table(path: Path) -> bool:
    with suppress(FacemillError, OSError):
        if path.stat().st_size <= _MAX_NAME_TABLE_BYTES:
            for records in label_records.iter_tables(path, None, lambda *_: None):
                sample = [cells for _, cells in islice(records, 10)]
                has_paths = any(filesystem.is_image_name(cell) or "://" in cell for cells in sample for cell in cells)
                return not has_paths and any(len(_NAME_TABLE_SCHEMA.match_columns(cells)) == 2 for cells in sample)
    return False


def _iter_name_rows(path: Path, encoding: str | None, on_error: RowErrorHandler) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, the id and the name of each row. Without a header, the id is the column with digits."""
    for records in label_records.iter_tables(path, encoding, on_error):
        rows = [record for record in records if any(record[1])]
        matches = (_NAME_TABLE_SCHEMA.match_columns(cells) for _, cells in rows[: tables.HEADER_SEARCH_LINES])
        header_index = next((index for index, positions in enumerate(matches) if len(positions) == 2), None)
        data_rows = [
            row for row in rows[0 if header_index is None else header_index + 1 :] if not tables.is_comment(row[1])
        ]
        if header_index is None:
            id_position, name_position, width = *_infer_name_columns(data_rows), 2
        else:
            headings = tables.align_headings(rows[header_index][1], [cells for _, cells in data_rows])
            positions = _NAME_TABLE_SCHEMA.match_columns(headings)
            id_position, name_position, width = positions["id"], positions["name"], len(headings)
        for line_number, cells in data_rows:
            if width == 2 and len(cells) > 2:  # a name with spaces or a comma, unquoted
                label, *words = cells if id_position == 0 else (cells[-1], *cells[:-1])
                yield line_number, label, " ".join(filter(None, words))
            elif any(cells[width:]) or len(cells) <= max(id_position, name_position):
                on_error(line_number, f"it has {len(cells)} values and the table has {width} columns")
            else:
                yield line_number, cells[id_position], cells[name_position]


def _infer_name_columns(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """Return the positions of the id and the name. `rows` is emptied if its columns are not those two."""
    first_count, last_count = (sum(bool(re.search(r"\d", cells[end])) for _, cells in rows) for end in (0, -1))
    has_further_numbers = 2 * min(first_count, last_count) > len(rows) and any(len(cells) > 2 for _, cells in rows)
    has_ids = 2 * max(first_count, last_count) > len(rows)
    if has_further_numbers or not has_ids:
        rows.clear()
    return (1, 0) if last_count > first_count else (0, 1)


def _report_rows(scan_context: ScanContext, path: Path) -> RowErrorHandler:
    return lambda number, reason: scan_context.report_problem(f"Line {number} of {path.name} is left out: {reason}.")


def _apply_names(scan_context: ScanContext, path: Path, items: Iterator[SourceItem]) -> Iterator[SourceItem]:
    names_by_key = read_name_table(path, scan_context.options.encoding, _report_rows(scan_context, path))
    names_by_label: dict[str, str | None] = {}
    for item in items:
        for label in item.names:
            if label not in names_by_label:
                names_by_label[label] = names_by_key.get(to_label_key(label))
        if len(item.names) == 1 and names_by_label[item.names[0]]:
            item.listed_label = item.listed_label or item.names[0]
        item.names = [names_by_label[label] or label for label in item.names]
        yield item
    unnamed_labels = [label for label, name in names_by_label.items() if name is None]
    named_count = len(names_by_label) - len(unnamed_labels)
    summary = f"{path} names {named_count:,} of {plurals.format_count(len(names_by_label), 'label')}"
    scan_context.summary.append(f"{summary}; {unnamed_labels[0]!r} has no name." if unnamed_labels else f"{summary}.")


def _join_table(scan_context: ScanContext, path: Path, items: Iterator[SourceItem]) -> Iterator[SourceItem]:
    """Add the details of the table at `path` to the items with the same path. The table is indexed on disk."""
    on_error = _report_rows(scan_context, path)
    records = chain.from_iterable(label_records.iter_tables(path, scan_context.options.encoding, on_error))
    table = label_columns.open_table(path, records)
    details = _find_joined_details(table)
    match_count = item_count = line_number = 0

    def report_box(reason: str) -> None:
        scan_context.report_problem(f"Line {line_number} of {path.name} is read without a box: {reason}.")

    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE joined (key TEXT PRIMARY KEY, line_number INTEGER, cells TEXT) WITHOUT ROWID")
        database.executemany(
            "INSERT OR IGNORE INTO joined VALUES (?, ?, ?)",
            (
                (_to_path_key(cells[table.positions["path"]]), number, json.dumps(cells))
                for number, cells in table.iter_rows(on_error)
            ),
        )
        for item in items:
            item_count += 1
            if row := _find_joined_row(database, item):
                match_count += 1
                line_number = row[0]
                try:
                    details.apply_row(item, json.loads(row[1]), report_box)
                except ValueError as error:
                    on_error(line_number, str(error))
                    continue
            yield item
    if item_count and not match_count:
        example = table.list_cells(table.positions["path"])[0]
        raise FacemillError(f"--join {path} matches no photo of the source. Its paths are like {example!r}.")
    scan_context.summary.append(
        f"{path.name} gives {match_count:,} of {plurals.format_photo_count(item_count)} their "
        f"{'; '.join(details.describe_columns())}."
    )


def _find_joined_details(table: LabelTable) -> RowDetails:
    if "path" in table.positions:
        label_columns.infer_unnamed_columns(table, needs_label=False)
        unused = [] if table.headings else table.unused_positions
        if len(unused) == 1 and set(table.list_cells(unused[0])) <= {"0", "1", "2"}:
            table.positions["partition"] = unused[0]
        elif len(unused) == 4 and unused[-1] - unused[0] == 3:
            table.positions["box"] = unused[0]
        details = RowDetails(table)
        if details.describe_columns():
            return details
    raise FacemillError(
        f"--join {table.path} needs a column of paths and one of splits, groups, boxes or checksums. Head them `path` "
        "and `split`, `group`, `sha256`, or `x`, `y`, `width` and `height`."
    )


def _to_path_key(path: str) -> str:
    return image_lookup.fold_path(image_lookup.normalize_path(path))


def _find_joined_row(database: sqlite3.Connection, item: SourceItem) -> tuple[int, str] | None:
    """Return the row whose path is the item's listed path, or else the longest ending of its origin."""
    origin_key = _to_path_key(item.origin)
    keys = [_to_path_key(item.listed_path)] if item.listed_path else []
    keys += [origin_key, *(origin_key[match.end() :] for match in re.finditer("/", origin_key))]
    query = f"SELECT key, line_number, cells FROM joined WHERE key IN ({', '.join('?' * len(keys))})"
    rows = {key: (line_number, cells) for key, line_number, cells in database.execute(query, keys)}
    return next((rows[key] for key in keys if key in rows), None)
