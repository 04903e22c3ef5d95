import os
import signal
import subprocess
import sys

import pytest
from hypothesis import settings as hypothesis_settings

from app import settings
from curation.config import service_urls
from curation.faces import model_registry
from curation.project import Project
from tests.support import onnx_models, requirements, servers

# No test may connect to a developer's cluster.
os.environ.pop(service_urls.DATABASE_URL_VARIABLE, None)
os.environ.pop(service_urls.BROKER_URL_VARIABLE, None)
os.environ.pop(service_urls.STORE_URL_VARIABLE, None)
os.environ["FACEMILL_OFFLINE"] = "1"  # nor download a model
os.environ["FACEMILL_DEFAULT_EMBEDDER"] = "dlib"  # even if sface is in the developer's cache

signal.signal(signal.SIGINT, signal.default_int_handler)  # subprocesses of a background job would ignore SIGINT

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis_settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--postgres", action="store_true", help="put the catalog of every `project` on PostgreSQL")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def yunet():
    """Require the YuNet model. Tests that detect faces request this fixture."""
    try:
        model_registry.locate_model(model_registry.YUNET)
    except model_registry.ModelUnavailableError as error:
        requirements.skip_or_fail(str(error))


@pytest.fixture(scope="session")
def onnx_variants(tmp_path_factory):
    return onnx_models.ModelVariants(tmp_path_factory.mktemp("onnx_variants"))


@pytest.fixture
def sface_variant(onnx_variants, monkeypatch):
    """MobileFaceNet with the structure of SFace's file. It is converted once in each test session."""
    onnx_variants.redirect_cache(monkeypatch)
    return onnx_variants.sface_path


@pytest.fixture(scope="session")
def postgres():
    with servers.PostgresServer() as server:
        yield server


@pytest.fixture
def on_postgres(request):
    return request.config.getoption("--postgres")


@pytest.fixture
def project(tmp_path, on_postgres, request, monkeypatch):
    if on_postgres:
        monkeypatch.setenv(service_urls.DATABASE_URL_VARIABLE, request.getfixturevalue("postgres").create_database())
    settings.create_settings_file(tmp_path / "project")
    project = Project(tmp_path / "project")
    yield project
    project.catalog.engine.dispose()


@pytest.fixture(scope="session")
def facemill():
    """Return a function that runs `facemill` in a subprocess, and fails on a traceback or an unexpected exit code."""

    def run_command(*arguments, code=0, **options):
        command = [sys.executable, "-m", "app", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == code, result.stderr
        return result

    return run_command
