"""Copies photos and catalog rows from one project to another, on any combination of backends."""

from contextlib import closing, suppress

from sqlalchemy import Connection, delete, func, insert, select

from curation.catalog.database import iter_chunks
from curation.catalog.tables.base import Base
from curation.catalog.tables.collection import Person, Photo, Source
from curation.catalog.tables.jobs import WorkItem
from curation.catalog.tables.provenance import Erasure, Export, ProjectSecret
from curation.project import Project
from curation.runtime.progress import print_notice, track_progress
from curation.store.base import PhotoMissingError
from curation.text import plurals

_PHOTO_BATCH_SIZE = 48
_ROW_BATCH_SIZE = 5000


def is_catalog_empty(project: Project) -> bool:
    """Return whether the catalog has no person, source, photo or erasure."""
    with project.catalog.read() as connection:
        return not any(connection.scalar(select(table.id).limit(1)) for table in (Person, Source, Photo, Erasure))


def read_secret_key(project: Project) -> bytes | None:
    """Return the key that identifies the catalog to its store, or None if it has not been created yet."""
    with project.catalog.read() as connection:
        return connection.scalar(select(ProjectSecret.key))


def delete_staged_export(project: Project, staging_directory: str) -> None:
    """Delete the record of the export that is being written to `staging_directory`."""
    with project.catalog.write() as connection:
        connection.execute(delete(Export).where(Export.scratch == staging_directory))


def copy_photos(source: Project, target: Project) -> int:
    """Copy the photos in the catalog of `source` that `target` lacks, and return how many of them `target` then has."""
    with source.catalog.read() as connection:
        required_digests = set(connection.scalars(select(Photo.sha256)))
    digests_to_copy = sorted(required_digests.difference(target.store.iter_digests()))
    missing_count = 0
    with track_progress("Copying photos", len(digests_to_copy)) as advance:
        for batch in iter_chunks(digests_to_copy, _PHOTO_BATCH_SIZE):
            prefetched_store = source.store.prefetch_photos(batch)
            photos = []
            for digest in batch:
                with suppress(PhotoMissingError):
                    photos.append(prefetched_store.get(digest))
            missing_count += len(batch) - len(target.store.put_all(photos))
            advance(len(batch))
    if missing_count:
        missing_text = plurals.format_photo_count(missing_count)
        print_notice(f"The store had lost {missing_text}. `facemill verify --mend` has them fetched again.")
    return len(required_digests) - missing_count


def copy_catalog(source: Project, target: Project) -> None:
    """Copy the rows of `source` into the empty catalog of `target`, atomically."""
    if not source.postgres and not target.postgres:
        with (
            closing(source.catalog.engine.raw_connection()) as source_connection,
            closing(target.catalog.engine.raw_connection()) as target_connection,
        ):
            source_connection.backup(target_connection.dbapi_connection)
        return
    copied_tables = [table for table in Base.metadata.sorted_tables if table is not WorkItem.__table__]
    with source.catalog.read() as reader, target.catalog.write() as writer:
        for table in copied_tables:
            rows = reader.execution_options(yield_per=_ROW_BATCH_SIZE).execute(select(table)).mappings()
            for batch_index, batch in enumerate(rows.partitions()):
                if batch_index == 0:
                    writer.execute(delete(table))  # even an empty catalog has a secret key and cached counts
                writer.execute(insert(table), [dict(row) for row in batch])
        if target.postgres:
            _reset_id_sequences(writer)


def _reset_id_sequences(connection: Connection) -> None:
    """Advance each PostgreSQL sequence to the largest id in its table."""
    for table in Base.metadata.sorted_tables:
        column = table.autoincrement_column
        if column is not None:
            sequence = func.pg_get_serial_sequence(f'"{table.name}"', column.name)
            connection.execute(select(func.setval(sequence, func.max(column))))
