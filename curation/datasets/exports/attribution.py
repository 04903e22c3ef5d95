"""The two CSV tables of every export: the samples with their attribution, and the people."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from curation.datasets.exports.contents import ExportContents, ValueCounts, WrittenSamples
from curation.files.table_writers import escape_formula
from curation.layout import EXPORT_PEOPLE_FILE, EXPORT_SAMPLES_FILE

_COUNTED_COLUMNS = ("source", "license", "mask")


def write_attribution(
    directory: Path, contents: ExportContents, written_records: WrittenSamples, advance: Callable[[int], None]
) -> ValueCounts:
    """Write both tables. This consumes `written_records`, which writes the images, and calls `advance` for each."""
    value_counts: ValueCounts = {name: Counter() for name in _COUNTED_COLUMNS}
    with _open_csv(directory / EXPORT_SAMPLES_FILE) as write_row:
        write_row(["file", *contents.columns])
        for record, file in written_records:
            write_row([file, *map(record.fields.get, contents.columns)])
            for name in _COUNTED_COLUMNS:
                value_counts[name][record.fields[name]] += 1
            advance(1)
    _write_people(directory, contents)
    return value_counts


def _write_people(directory: Path, contents: ExportContents) -> None:
    attributes_by_column = {
        "label": "label",
        "name": "name",
        "folder": "directory_name",
        "split": "split",
        "samples": "sample_count",
    }
    if contents.options.groups:
        attributes_by_column["group"] = "group"
    with _open_csv(directory / EXPORT_PEOPLE_FILE) as write_row:
        write_row(attributes_by_column)
        for person in contents.people:
            write_row(getattr(person, attribute) for attribute in attributes_by_column.values())


@contextmanager
def _open_csv(path: Path) -> Iterator[Callable[[Iterable[object]], object]]:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        yield lambda row: writer.writerow(map(escape_formula, row))
