import bz2
import hashlib
import io
import zipfile

import pytest

from curation.errors import FacemillError
from curation.faces import model_registry
from curation.faces.model_registry import ModelUnavailableError, locate_model
from tests.support.http_server import MockHttpServer, MockResponse

WEIGHTS = b"weights"
ARCHIVE = bz2.compress(WEIGHTS)


@pytest.fixture(autouse=True)
def cached_path(tmp_path, monkeypatch):
    """Point FACEMILL_MODELS and the cache at empty directories, and yield the path of a downloaded model."""
    monkeypatch.delenv("FACEMILL_OFFLINE")
    monkeypatch.setenv("FACEMILL_MODELS", str(tmp_path / "models"))
    monkeypatch.setattr(model_registry, "get_cache_directory", lambda: tmp_path / "cache")
    yield tmp_path / "cache/model.dat"
    locate_model.cache_clear()


@pytest.fixture
def server():
    server = MockHttpServer()
    server.routes["/model.bz2"] = MockResponse(ARCHIVE)
    yield server
    server.stop()


def make_model(server, url_path="/model.bz2", content=WEIGHTS):
    sha256 = hashlib.sha256(content).hexdigest()
    return model_registry.PretrainedModel("model.dat", sha256, server.url + url_path, "MIT")


def test_locate_model_downloads_and_decompresses(server, cached_path):
    assert locate_model(make_model(server)) == cached_path
    assert cached_path.read_bytes() == WEIGHTS


def test_locate_model_discards_download_with_wrong_checksum(server, cached_path):
    with pytest.raises(ModelUnavailableError, match="did not return the expected file"):
        locate_model(make_model(server, content=b"other"))
    assert not cached_path.exists()


def test_locate_model_explains_how_to_supply_missing_model(server):
    with pytest.raises(ModelUnavailableError, match=r"404.*FACEMILL_MODELS"):
        locate_model(make_model(server, "/absent"))


def test_locate_model_prefers_local_directory_and_verifies_checksum(server, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/model.dat").write_bytes(b"corrupted")
    with pytest.raises(FacemillError, match="not the expected model"):
        locate_model(make_model(server))


@pytest.mark.parametrize("headers", [[("Content-Length", len(ARCHIVE))], []], ids=["with-length", "without-length"])
def test_locate_model_explains_truncated_download(server, cached_path, headers):
    server.routes["/model.bz2"] = MockResponse(iter([ARCHIVE[:-5]]), headers=headers)
    with pytest.raises(ModelUnavailableError, match=r"could not be downloaded.*FACEMILL_MODELS"):
        locate_model(make_model(server))
    assert not cached_path.exists()


def make_zip(member_name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("detector.onnx", b"other")
        archive.writestr(member_name, WEIGHTS)
    return buffer.getvalue()


@pytest.mark.parametrize("member_name", ["model.dat", "pack/model.dat"])
def test_locate_model_extracts_only_its_zip_member(server, cached_path, member_name):
    server.routes["/pack.zip"] = MockResponse(make_zip(member_name))
    assert locate_model(make_model(server, "/pack.zip")).read_bytes() == WEIGHTS
    assert list(cached_path.parent.iterdir()) == [cached_path]


@pytest.mark.parametrize("body", [make_zip("renamed.dat"), make_zip("model.dat")[:-30]], ids=["no-member", "truncated"])
def test_locate_model_rejects_unusable_zip(server, cached_path, body):
    server.routes["/pack.zip"] = MockResponse(body)
    with pytest.raises(ModelUnavailableError, match="FACEMILL_MODELS"):
        locate_model(make_model(server, "/pack.zip"))
    assert not cached_path.exists()


def test_locate_model_does_not_download_when_offline(server, monkeypatch):
    monkeypatch.setenv("FACEMILL_OFFLINE", "1")
    with pytest.raises(ModelUnavailableError, match="FACEMILL_OFFLINE"):
        locate_model(make_model(server))
