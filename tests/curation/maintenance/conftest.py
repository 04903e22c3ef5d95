"""A small project on each backend."""

import pytest

from app import settings
from app.services.projects import open_project
from curation.config import service_urls
from tests.support import http_server, projects, servers


@pytest.fixture(scope="package")
def s3_server():
    with servers.S3Server() as server:
        yield server


@pytest.fixture
def cluster_environment(s3_server, postgres, monkeypatch):
    """No test here sends work, so nothing connects to the broker."""
    variables = {
        service_urls.DATABASE_URL_VARIABLE: postgres.create_database(),
        service_urls.STORE_URL_VARIABLE: s3_server.create_bucket(),
        service_urls.BROKER_URL_VARIABLE: f"redis://127.0.0.1:{s3_server.port}/0",
    }
    for name, value in (variables | s3_server.get_environment()).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=["embedded", "cluster"])
def project(request, tmp_path):
    """A project with one photo each of Ann and Bo."""
    if request.param == "cluster":
        request.getfixturevalue("cluster_environment")
    settings.create_settings_file(tmp_path / "project")
    with open_project(tmp_path / "project") as project:
        projects.add_and_collect(
            project, http_server.write_file_tree(tmp_path / "photos", {"Ann/1.jpg": None, "Bo/1.jpg": None})
        )
        yield project
