"""The tables of an audit: every verdict under the dataset's own paths and labels, and the cleaned list."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow
import pyarrow.parquet
from sqlalchemy import Connection

from curation.audit.records import AuditFindings, LeakKind, is_retained
from curation.files import table_writers
from curation.reports.verdict_table import BATCH_ROW_COUNT, VERDICT_SCHEMA, iter_verdict_batches

_LEADING_FIELDS = {
    "path": pyarrow.string(),
    "label": pyarrow.string(),
    "split": pyarrow.string(),
    "group": pyarrow.string(),
    "line": pyarrow.int64(),
    "in_cleaned_list": pyarrow.bool_(),
    "state": pyarrow.string(),
    "reason": pyarrow.string(),
    "other_path": pyarrow.string(),
    "suggested_label": pyarrow.string(),
    "copy_set": pyarrow.int64(),
    "same_person_as": pyarrow.string(),
    "leak": pyarrow.list_(pyarrow.string()),
}
AUDIT_SCHEMA = pyarrow.schema(
    [*_LEADING_FIELDS.items(), *(field for field in VERDICT_SCHEMA if field.name not in _LEADING_FIELDS)]
)


def write_verdict_parquet(path: Path, connection: Connection, findings: AuditFindings) -> None:
    """Write a table of `AUDIT_SCHEMA`, from which the other tables and the report's statistics are derived."""
    table_writers.write_parquet(path, AUDIT_SCHEMA, _iter_audit_batches(connection, findings))


def write_verdict_csv(path: Path, parquet_path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table_writers.write_csv(file, AUDIT_SCHEMA, _iter_parquet_batches(parquet_path, AUDIT_SCHEMA.names))


def write_cleaned_csv(path: Path, parquet_path: Path, findings: AuditFindings) -> None:
    """Write the path and the label of each retained photo, and its split and group if the dataset has any."""
    annotations = findings.annotations.values()
    columns = ["path", "label"]
    if any(annotation.split for annotation in annotations):
        columns.append("split")
    if any(map(findings.get_group, annotations)):
        columns.append("group")
    batches = (
        batch.filter(batch["in_cleaned_list"]).select(columns)
        for batch in _iter_parquet_batches(parquet_path, [*columns, "in_cleaned_list"])
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        table_writers.write_csv(file, pyarrow.schema(map(AUDIT_SCHEMA.field, columns)), batches)


def _iter_parquet_batches(path: Path, columns: list[str]) -> Iterator[pyarrow.RecordBatch]:
    with pyarrow.parquet.ParquetFile(path) as file:
        yield from file.iter_batches(BATCH_ROW_COUNT, columns=columns)


def _iter_audit_batches(connection: Connection, findings: AuditFindings) -> Iterator[pyarrow.RecordBatch]:
    annotations = findings.annotations
    copy_set_numbers = {
        photo.tag_id: number for number, members in enumerate(findings.copy_sets, 1) for photo in members
    }
    suggested_labels = {tag_id: annotations[photo.tag_id].label for tag_id, photo in findings.suggested_photos.items()}
    alias_labels = _map_alias_labels(findings)
    leak_kinds = _map_leak_kinds(findings)
    for batch in iter_verdict_batches(connection):
        tag_ids, states, reasons, other_ids = (batch[name].to_pylist() for name in ("id", "state", "reason", "other"))
        entries = [annotations[tag_id] for tag_id in tag_ids]
        columns = {name: batch[name] for name in batch.schema.names} | {
            "path": [entry.path for entry in entries],
            "label": [entry.label for entry in entries],
            "split": [entry.split for entry in entries],
            "group": [findings.get_group(entry) for entry in entries],
            "line": [entry.line_number for entry in entries],
            "in_cleaned_list": list(map(is_retained, states, reasons)),
            "other_path": [other_id and annotations[other_id].path for other_id in other_ids],
            "suggested_label": [suggested_labels.get(tag_id) for tag_id in tag_ids],
            "copy_set": [copy_set_numbers.get(tag_id) for tag_id in tag_ids],
            "same_person_as": [alias_labels.get(tag_id) for tag_id in tag_ids],
            "leak": [sorted(leak_kinds.get(tag_id, ())) for tag_id in tag_ids],
        }
        yield pyarrow.RecordBatch.from_pydict(columns, AUDIT_SCHEMA)


def _map_alias_labels(findings: AuditFindings) -> dict[int, str | None]:
    """Return, by tag id, the other label of each photo whose person has two."""
    labels = {}
    for match in (*findings.aliases, *findings.leaks.by_face):
        for photos, other_photos in ((match.photos, match.other_photos), (match.other_photos, match.photos)):
            other_label = findings.annotations[other_photos[0].tag_id].label
            labels.update({photo.tag_id: other_label for photo in photos})
    return labels


def _map_leak_kinds(findings: AuditFindings) -> dict[int, set[LeakKind]]:
    """Return, by tag id, the kinds of leak that a photo is part of, on either side."""
    kinds = defaultdict(set)
    for kind, matches in ((LeakKind.LABEL, findings.leaks.by_label), (LeakKind.FACE, findings.leaks.by_face)):
        for match in matches:
            for photo in (*match.photos, *match.other_photos):
                kinds[photo.tag_id].add(kind)
    for members in findings.leaks.copy_sets:
        for photo in members:
            kinds[photo.tag_id].add(LeakKind.COPY)
    return kinds
