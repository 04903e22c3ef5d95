import pytest

from app import settings
from app.services.projects import open_project
from curation.config.service_urls import ServiceUrls
from tests.support import servers


@pytest.fixture(scope="package")
def s3_server():
    with servers.S3Server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql-s3"])
def backend_project(request, tmp_path, monkeypatch):
    """An empty project on each combination of catalog and store."""
    urls = ServiceUrls()
    if request.param == "postgresql-s3":
        s3_server = request.getfixturevalue("s3_server")
        for name, value in s3_server.get_environment().items():
            monkeypatch.setenv(name, value)
        urls = ServiceUrls(
            database=request.getfixturevalue("postgres").create_database(), store=s3_server.create_bucket()
        )
    settings.create_settings_file(tmp_path / "project")
    with open_project(tmp_path / "project", urls) as project:
        yield project
