"""Behavior specific to the PostgreSQL catalog. `pytest --postgres` also runs every test of `project` on it."""

import threading

import pytest
from sqlalchemy import delete, func, insert, select

from app import settings
from curation.catalog.tables.collection import Person, Source
from curation.config.service_urls import BROKER_URL_VARIABLE, DATABASE_URL_VARIABLE, STORE_URL_VARIABLE, ServiceUrls
from curation.errors import FacemillError, ServiceUnavailableError
from curation.project import Project
from curation.provenance import explain
from curation.reports.removals import count_removals_by_group
from tests.support import synthetic_catalog
from tests.support.servers import wait_until


@pytest.fixture
def on_postgres():
    return True


@pytest.fixture(scope="module")
def sqlite_project(tmp_path_factory):
    return synthetic_catalog.build_project_with_photos(tmp_path_factory.mktemp("sqlite"), 600)


def test_reports_match_sqlite(sqlite_project, project):
    def build_reports(target):
        with target.catalog.read() as connection:
            removal_counts = count_removals_by_group(connection, settings.ProjectSettings().groups)
        return removal_counts, sorted(explain.format_explanation(explain.explain_subject(target, "Person 2")))

    synthetic_catalog.copy_project(sqlite_project, project)
    assert build_reports(project) == build_reports(sqlite_project)


def test_read_uses_one_snapshot(project):
    count_query = select(func.count()).select_from(Person)
    with project.catalog.read() as reader:
        assert reader.scalar(count_query) == 0
        with project.catalog.write() as writer:
            writer.execute(insert(Person).values(name="Ann", key="ann"))
        assert reader.scalar(count_query) == 0


def test_wipe_free_space_removes_rows_after_concurrent_reader(project, postgres):
    def read_database_files():
        with project.postgres.connect_autocommit() as connection:
            connection.exec_driver_sql("CHECKPOINT")
            oid = connection.exec_driver_sql("SELECT oid FROM pg_database WHERE datname = current_database()").scalar()
        return b"".join(path.read_bytes() for path in (postgres.directory / "data" / "base" / str(oid)).iterdir())

    with project.postgres.connect_autocommit() as connection:
        connection.execute(insert(Person), [{"name": "Zebulon Quirk", "key": "z"}] * 3)
        connection.exec_driver_sql("ANALYZE person")
    wipe_thread = threading.Thread(target=project.catalog.wipe_free_space)
    with project.catalog.read() as reader:
        reader.scalar(select(func.count()).select_from(Source))
        with project.catalog.write() as connection:
            connection.execute(delete(Person))
        wipe_thread.start()
        assert b"Zebulon" in read_database_files()
    wipe_thread.join()
    assert b"Zebulon" not in read_database_files()


def test_lock_excludes_other_project_directory(project, tmp_path, capsys):
    settings.create_settings_file(tmp_path / "other")
    other_project = Project(tmp_path / "other")
    events = []

    def acquire_second_lock():
        with other_project.lock("curate"):
            events.append("second")

    thread = threading.Thread(target=acquire_second_lock)
    with project.lock("curate"):
        thread.start()
        wait_until(lambda: "Waiting for another `curate`" in capsys.readouterr().err, "the thread blocks on the lock")
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


def test_write_fails_after_restart_releases_lock(project, postgres):
    with project.lock("curate"):
        postgres.stop()
        postgres.start()
        with pytest.raises(ServiceUnavailableError), project.catalog.write():
            pass
    with project.lock("curate"), project.catalog.write():
        pass


@pytest.mark.parametrize(
    ("variable", "url", "message"),
    [
        (BROKER_URL_VARIABLE, "redis://:secret@127.0.0.1", "Set FACEMILL_DATABASE_URL and FACEMILL_STORE_URL too"),
        (DATABASE_URL_VARIABLE, "mysql://me:secret@127.0.0.1/faces", "must have the form postgresql://"),
        (STORE_URL_VARIABLE, "/faces", "must have the form s3://"),
    ],
)
def test_service_urls_reject_invalid_url_without_leaking_password(monkeypatch, variable, url, message):
    monkeypatch.setenv(variable, url)
    with pytest.raises(FacemillError, match=message) as raised:
        ServiceUrls.from_environment()
    assert "secret" not in str(raised.value)
