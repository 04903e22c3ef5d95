import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from curation.catalog.database import HEAD_REVISION, create_alembic_config
from curation.catalog.tables.base import Base
from curation.errors import FacemillError
from curation.project import Project


@pytest.fixture(params=[False, True], ids=["sqlite", "postgres"])
def on_postgres(request):
    return request.param


def test_migrations_match_declared_tables(project):
    with project.catalog.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        assert ScriptDirectory.from_config(create_alembic_config(connection)).get_current_head() == HEAD_REVISION


def test_project_rejects_newer_catalog_revision(project):
    with project.catalog.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(FacemillError, match="newer Facemill"):
        Project(project.root)


def test_project_reports_path_of_corrupt_catalog(tmp_path):
    (tmp_path / "facemill.toml").touch()
    (tmp_path / "catalog.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(FacemillError, match=r"catalog\.sqlite cannot be opened"):
        Project(tmp_path)
