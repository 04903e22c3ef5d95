import pytest

from tests.support import http_server
from tests.support.erasure_project import build_erasure_project


@pytest.fixture(scope="session")
def template(yunet, tmp_path_factory):
    """The `ErasureTemplate`, whose project no test may modify."""
    server = http_server.MockHttpServer()
    yield build_erasure_project(tmp_path_factory.mktemp("template"), server)
    server.stop()


@pytest.fixture
def populated_project(template, tmp_path):
    """A copy of the template's project, with the dataset `v1` and the run `first`."""
    project = template.copy_project(tmp_path / "copy")
    yield project
    project.catalog.engine.dispose()
