"""The catalog's records of exports and backups, and where each of them is now."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from curation.catalog.tables.provenance import Export
from curation.files import atomic
from curation.layout import CATALOG_FILE, DATA_DIRECTORIES, EXPORT_RECEIPT_FILE, SETTINGS_FILE
from curation.project import Project

BACKUP_FORMAT = "backup"


class _ExportRow(Protocol):
    id: int
    path: str
    relative_path: str | None
    dataset_hash: str
    format: str
    recipient: str | None
    at: datetime
    erased_at: datetime | None


@dataclass(frozen=True)
class ExportDescription:
    dataset: str
    dataset_hash: str
    format: str
    pseudonyms: bool = False
    recipient: str | None = None


BACKUP = ExportDescription("", "", BACKUP_FORMAT)
"""A backup belongs to no single dataset, so every erasure reports it."""


@dataclass(frozen=True)
class ExportRecord:
    id: int
    directory: Path
    """The current directory, or the last known one if `exists` is false."""
    exists: bool
    is_inside_project: bool
    dataset_hash: str
    format: str
    recipient: str | None
    at: datetime
    erased_at: datetime | None

    def __str__(self) -> str:
        recipient = f", for {self.recipient}" if self.recipient else ""
        return f"{self.directory} ({self.format}, {self.at:%Y-%m-%d}{recipient})"


def list_exports(project: Project, connection: Connection, *conditions: ColumnElement[bool]) -> list[ExportRecord]:
    """The finished exports and backups that meet `conditions`, oldest first."""
    query = select(Export.__table__).where(Export.scratch.is_(None), *conditions).order_by(Export.id)
    return [_locate_export(project, row) for row in connection.execute(query)]


def read_receipt(directory: Path) -> dict[str, Any]:
    """The `request` and `result` of the export in `directory`. Empty if it holds no export."""
    try:
        receipt = json.loads((directory / EXPORT_RECEIPT_FILE).read_bytes())
        return {"request": dict(receipt["request"]), "result": dict(receipt["result"])}
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return {}


@contextmanager
def stage_export(project: Project, directory: Path, description: ExportDescription) -> Iterator[Path]:
    """Yield a private, hidden directory that becomes `directory`. It is recorded before it is created.

    The caller must hold the `export` lock.
    """
    try:
        with atomic.open_staging_path(directory) as staging_path:
            with project.catalog.write() as connection:
                values = asdict(description) | _get_path_columns(project, directory)
                connection.execute(insert(Export).values(**values, scratch=str(staging_path)))
            staging_path.mkdir(mode=atomic.PRIVATE_DIRECTORY_MODE)
            yield staging_path
    finally:
        delete_partial_exports(project)


def record_existing_export(project: Project, directory: Path, description: ExportDescription) -> None:
    """Record the export in `directory`, unless it is recorded already, with the same recipient if one is given."""
    with project.catalog.write() as connection:
        records = list_exports(project, connection, Export.dataset_hash == description.dataset_hash)
        recipients = {record.recipient for record in records if record.directory == directory}
        if not recipients or (description.recipient and description.recipient not in recipients):
            connection.execute(insert(Export).values(asdict(description) | _get_path_columns(project, directory)))


def delete_partial_exports(project: Project) -> None:
    """Delete the staging directories of killed exports and backups. The caller must hold the `export` lock."""
    with project.catalog.read() as connection:
        rows = connection.execute(select(Export.__table__).where(Export.scratch.is_not(None))).all()
    for row in rows:
        staging_path = Path(row.scratch)
        # Its name is random, so no other directory has it.
        moved_paths = (parent / staging_path.name for parent in _get_possible_parents(project, staging_path))
        candidates = {staging_path, *moved_paths}
        partial_paths = [path for path in candidates if os.path.lexists(path)]
        for partial_path in partial_paths:
            shutil.rmtree(partial_path, ignore_errors=True)
        is_finished = not partial_paths and _locate_export(project, row).exists
        is_reachable = is_finished or partial_paths or os.path.lexists(staging_path.parent)
        if not is_reachable or any(map(os.path.lexists, partial_paths)):
            continue  # its file system may be unmounted or on another machine, so the next sweep tries again
        statement = update(Export).values(scratch=None) if is_finished else delete(Export)
        with project.catalog.write() as connection:
            connection.execute(statement.where(Export.id == row.id))


def reconcile_export_records(project: Project) -> None:
    """Record each export inside the project by its relative path. The caller must hold the `export` lock.

    This finds exports that were recorded by an absolute path, or that were renamed, moved or copied since.
    """
    with project.catalog.read() as connection:
        if not list_exports(project, connection, Export.format != BACKUP_FORMAT):
            return
    for directory, dataset_hash, export_format in _find_exports(project.root):
        with project.catalog.write() as connection:
            is_same_content = (Export.dataset_hash == dataset_hash, Export.format == export_format)
            records = list_exports(project, connection, *is_same_content)
            path_columns = _get_path_columns(project, directory)
            record_ids = _match_records(records, directory, directory.relative_to(project.root))
            if record_ids:
                connection.execute(update(Export).where(Export.id.in_(record_ids)).values(path_columns))
            elif records:
                columns = (Export.dataset, Export.dataset_hash, Export.format, Export.pseudonyms, Export.erased_at)
                original = connection.execute(select(*columns).where(Export.id == records[0].id)).one()
                connection.execute(insert(Export).values(original._asdict() | path_columns))


def _match_records(records: list[ExportRecord], directory: Path, relative_path: Path) -> list[int]:
    """The ids of the records of `directory`: by its path, or else by a path that it had before the project moved."""
    exact_ids = [record.id for record in records if record.directory == directory]
    missing_records = [record for record in records if not record.exists]
    suffix = relative_path.parts
    return exact_ids or [record.id for record in missing_records if record.directory.parts[-len(suffix) :] == suffix]


def _find_exports(root: Path) -> Iterator[tuple[Path, str, str]]:
    """Each export under `root`, with its dataset hash and format. Links and nested projects are not entered."""
    for directory, subdirectories, file_names in root.walk():
        if directory == root:
            subdirectories[:] = [name for name in subdirectories if name not in DATA_DIRECTORIES]
        elif SETTINGS_FILE in file_names:
            subdirectories.clear()
        elif EXPORT_RECEIPT_FILE in file_names and (request := read_receipt(directory).get("request")):
            subdirectories.clear()
            yield directory, str(request.get("dataset_hash")), str(request.get("format"))


def _locate_export(project: Project, row: _ExportRow) -> ExportRecord:
    directory = Path(row.path)
    if row.relative_path and _has_export(project.root / row.relative_path, row):
        directory = project.root / row.relative_path
    exists = _has_export(directory, row)
    if exists:
        directory = directory.resolve()  # a link may lead into the project, or out of it
    return ExportRecord(
        id=row.id,
        directory=directory,
        exists=exists,
        is_inside_project=exists and row.format != BACKUP_FORMAT and project.root in directory.parents,
        dataset_hash=row.dataset_hash,
        format=row.format,
        recipient=row.recipient,
        at=row.at,
        erased_at=row.erased_at,
    )


def _has_export(directory: Path, row: _ExportRow) -> bool:
    if row.format == BACKUP_FORMAT:
        return os.path.isfile(directory / CATALOG_FILE)  # noqa: PTH113
    return bool(read_receipt(directory).get("request", {}).get("dataset_hash") == row.dataset_hash)


def _get_path_columns(project: Project, directory: Path) -> dict[str, str | None]:
    is_inside = project.root in directory.parents
    relative_path = directory.relative_to(project.root).as_posix() if is_inside else None
    return {"path": str(directory), "relative_path": relative_path}


def _get_possible_parents(project: Project, path: Path) -> Iterator[Path]:
    """Where the parent of `path` would be now, for each of its ancestors that may have been the project's root."""
    return (project.root / path.parent.relative_to(ancestor) for ancestor in path.parents)
