"""Revisions 0003 and later, on rows of revision 0001. `tests/curation/roster/test_migration.py` covers 0002."""

import pytest
from alembic import command
from sqlalchemy import create_engine, make_url, text

from curation.catalog.database import create_alembic_config

_INSERT_SOURCE = text(
    "INSERT INTO source (id, kind, location, role, options, added_at, paused) "
    "VALUES (:id, 'folder', :location, 'web', '{}', '2026-01-01', false)"
)
_INSERT_SIGHTING = text(
    "INSERT INTO sighting (source_id, origin, status, gone) VALUES (:source_id, :origin, 'stored', :gone)"
)


_INSERT_TASK = text(
    "INSERT INTO task (kind, arguments, state, stopping, progress, created_at, ended_at) "
    "VALUES ('curate', '{}', :state, false, '{}', '2026-01-01', :ended_at)"
)
_INSERT_EXPORT = text(
    "INSERT INTO export (dataset, dataset_hash, format, path, pseudonyms, at) "
    "VALUES ('v1', 'hash', 'folders', '/out', false, '2026-01-01')"
)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def migrated_connection(request):
    url = "sqlite://"
    if request.param == "postgresql":
        url = make_url(request.getfixturevalue("postgres").create_database()).set(drivername="postgresql+psycopg")
    engine = create_engine(url)
    with engine.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0001")
        connection.execute(_INSERT_SOURCE, [{"id": 1, "location": "/emptied"}, {"id": 2, "location": "/edited"}])
        for source_id, origin, gone in [(1, "/emptied/a", True), (2, "/edited/b", True), (2, "/edited/c", False)]:
            connection.execute(_INSERT_SIGHTING, {"source_id": source_id, "origin": origin, "gone": gone})
        for state, ended_at in [("failed", None), ("failed", "2026-01-02"), ("running", None)]:
            connection.execute(_INSERT_TASK, {"state": state, "ended_at": ended_at})
        connection.execute(_INSERT_EXPORT)
    with engine.begin() as connection:
        command.upgrade(create_alembic_config(connection), "head")
    with engine.connect() as connection:
        yield connection
    engine.dispose()


def test_migration_restores_sightings_that_an_empty_root_marked_as_gone(migrated_connection):
    assert migrated_connection.scalars(text("SELECT origin FROM sighting WHERE gone")).all() == ["/edited/b"]


def test_migration_keeps_export_paths(migrated_connection):
    assert migrated_connection.execute(text("SELECT path, relative_path FROM export")).all() == [("/out", None)]


def test_migration_marks_failed_tasks_without_end_time_as_killed(migrated_connection):
    assert migrated_connection.scalars(text("SELECT error_kind FROM task ORDER BY id")).all() == ["killed", None, None]
