"""An export of any format, or one of its split directories, shards or RecordIO files, read through its tables."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath

from crawler.sources import filesystem, recordio
from crawler.sources.base import ScanContext, SourceItem
from crawler.sources.own_formats import find_export_root
from crawler.sources.samples import SampleConverter, SampleRecord
from curation.datasets.exports.records import read_receipt
from curation.errors import FacemillError, Unusable
from curation.files.table_writers import unescape_formula
from curation.files.tables import TableRow, TableSchema, read_table
from curation.layout import EXPORT_PEOPLE_FILE, EXPORT_SAMPLES_FILE
from curation.text import plurals

_SAMPLES_SCHEMA = TableSchema(dict.fromkeys(("file", *SampleRecord._fields), ()), lambda _: None)
_PEOPLE_SCHEMA = TableSchema(dict.fromkeys(("label", "name"), ()), lambda _: None)
_CONTAINER_EXTENSIONS = (".tar", ".rec")


def list_items(scan_context: ScanContext) -> Iterator[SourceItem]:
    root = _require_export_root(scan_context.path)
    is_aligned = read_receipt(root).get("request", {}).get("size") is not None
    converter = SampleConverter(scan_context)
    if (root / EXPORT_PEOPLE_FILE).is_file():  # numbers namesakes in the same order for every part of the export
        for row in _read_rows(scan_context, root / EXPORT_PEOPLE_FILE, _PEOPLE_SCHEMA):
            converter.get_person_name(row["label"], row.get("name", row["label"]))
    get_version = lru_cache(maxsize=1)(_get_version)  # a container's rows are consecutive
    missing_count = 0
    for row in _read_rows(scan_context, root / EXPORT_SAMPLES_FILE, _SAMPLES_SCHEMA):
        origin = f"{root}/{row['file']}"
        if not origin.startswith(f"{scan_context.location}/"):
            continue
        if not (item := converter.create_item(origin, SampleRecord.from_mapping(row))):
            continue
        item.version = get_version(root, _get_container_name(row["file"]))
        item.is_aligned = is_aligned
        if item.version:
            yield item
        else:
            missing_count += 1
    converter.report_skipped()
    if missing_count:
        photos = plurals.format_photo_count(missing_count)
        scan_context.notes.append(f"Listed in {root / EXPORT_SAMPLES_FILE}, but not in the export: {photos}.")


def read_items(path: Path, origins: Collection[str]) -> Iterator[tuple[str, bytes | Unusable]]:
    if path.suffix == ".rec" and path.is_file():
        yield from recordio.read_items(path, origins)
        return
    for rec_path in sorted(path.glob("*.rec")):
        yield from recordio.read_items(rec_path, origins)
    yield from filesystem.read_files(path, origins, expand_archives=True)


def _require_export_root(path: Path) -> Path:
    if root := find_export_root(path):
        return root
    raise FacemillError(f"{path} is not a Facemill export, which has export.json and {EXPORT_SAMPLES_FILE}.")


def _read_rows(scan_context: ScanContext, path: Path, schema: TableSchema) -> Iterator[TableRow]:
    def report_error(line_number: int, cause: str) -> None:
        scan_context.report_problem(f"Line {line_number} of {path} is left out: {cause}.")

    for _, row in read_table(path, schema, report_error):
        yield {column: unescape_formula(text) for column, text in row.items()}


def _get_container_name(relative_path: str) -> str:
    """Return the shard or RecordIO file that has the sample `relative_path`, or else that path itself."""
    first_part = relative_path.partition("/")[0]
    return first_part if first_part.endswith(_CONTAINER_EXTENSIONS) else relative_path


def _get_version(root: Path, relative_path: str) -> str | None:
    """Return the version of a file of the export. None if it is missing, or `relative_path` leaves `root`."""
    if relative_path.startswith("/") or ".." in PurePosixPath(relative_path).parts:
        return None
    try:
        return filesystem.get_file_version(root / relative_path)
    except OSError:
        return None
