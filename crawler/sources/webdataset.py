"""WebDataset shards: a tar, or a directory of tars. A sample's name comes from its JSON, its caption or its class."""

from collections.abc import Collection, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from crawler.sources import filesystem
from crawler.sources.base import ScanContext, SourceItem, create_class_namer
from crawler.sources.samples import SampleConverter, SampleRecord
from curation.errors import Unusable
from curation.files.tables import sanitize_text

_PERSON_KEYS = ("person", "people", "name", "identity", "label")
_EXPORT_KEYS = {"key", "split", "label", "subset", "mask", "points"}
"""The JSON keys by which a shard of a Facemill export is recognized without the export's tables."""
_FIELD_BY_EXTENSION = {"cls": "cls", "txt": "caption"}


def list_items(scan_context: ScanContext) -> Iterator[SourceItem]:
    path = scan_context.path
    get_class_name = create_class_namer(path if path.is_dir() else path.parent)
    converter = SampleConverter(scan_context)
    for _, members in groupby(filesystem.walk_files(path, expand_archives=True), _get_sample_key):
        image_files = []
        fields: dict[str, Any] = {}
        for file in members:
            if filesystem.is_image_name(file.origin):
                image_files.append(file)
            elif not file.origin.endswith("_stats.json"):
                fields |= _read_fields(file, scan_context)
        if fields.keys() >= _EXPORT_KEYS and len(image_files) == 1:
            if item := converter.create_item(image_files[0].origin, SampleRecord.from_mapping(fields)):
                item.version = image_files[0].version
                yield item
            continue
        caption = sanitize_text(fields.get("caption"))
        names, class_number = _find_sample_labels(fields, scan_context)
        for file in image_files:
            yield SourceItem(
                file.origin,
                [get_class_name(class_number)] if class_number else names,
                listed_label=class_number,
                version=file.version,
                caption=caption or None,
                page=sanitize_text(fields.get("url")) or None,
                author=sanitize_text(fields.get("author")) or None,
                license=sanitize_text(fields.get("license")) or None,
            )
    converter.report_skipped()


def read_items(path: Path, origins: Collection[str]) -> Iterator[tuple[str, bytes | Unusable]]:
    return filesystem.read_files(path, origins, expand_archives=True)


def _find_sample_labels(fields: dict[str, Any], scan_context: ScanContext) -> tuple[list[str], str | None]:
    """Return the names in a person field or else the caption's roster names, and without any, the class number."""
    person_value = next((fields[key] for key in _PERSON_KEYS if sanitize_text(fields.get(key))), None)
    class_value = fields.get("cls")
    if isinstance(person_value, int):
        class_value = person_value
        person_value = None
    person_values = person_value if isinstance(person_value, list) else [person_value]
    names = [name for name in map(sanitize_text, person_values) if name]
    names = names or scan_context.caption_matcher.find_names(sanitize_text(fields.get("caption")))
    class_number = sanitize_text(class_value)
    return names, class_number if not names and class_number.isdecimal() else None


def _get_sample_key(file: filesystem.SourceFile) -> tuple[str, str]:
    """Return the directory and the name up to its first dot, which the members of one sample share."""
    directory, _, name = file.origin.rpartition("/")
    return directory, name.partition(".")[0]


def _read_fields(file: filesystem.SourceFile, scan_context: ScanContext) -> dict[str, Any]:
    """Return the fields of a `.json`, `.cls` or `.txt` member. An unreadable member is reported and has none."""
    try:
        if file.origin.endswith(".json"):
            return {key: value for key, value in file.read_json().items() if value is not None}
        if key := _FIELD_BY_EXTENSION.get(file.origin.rpartition(".")[2]):
            return {key: file.read_bytes(filesystem.MAX_SIDECAR_BYTES).decode()}
    except UnicodeDecodeError:
        scan_context.report_problem(f"{file.origin} is left out: it is not UTF-8 text.")
    except Unusable as error:
        scan_context.report_problem(f"{file.origin} is left out: {error}.")
    return {}
