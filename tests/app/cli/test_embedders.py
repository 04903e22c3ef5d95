"""Commands with registry names and ONNX files. The registry's sface is a stand-in on a loopback server."""

import json
import time
from dataclasses import replace

import onnx
import pytest

from app import settings
from app.services import project_creation, stages
from benchmarks import model_variants
from curation.errors import FacemillError
from curation.faces import model_registry
from curation.files import hashing
from tests.support import onnx_models, projects
from tests.support.cli_output import run_cli
from tests.support.http_server import MockHttpServer, MockResponse


@pytest.fixture
def serve_as_sface(sface_variant, monkeypatch):
    """Return a function that makes the registry download the file at `path` as sface."""
    server = MockHttpServer()

    def serve_file(path, response=None):
        server.routes["/sface.onnx"] = response or MockResponse(path.read_bytes())
        sha256 = hashing.compute_file_sha256(path)
        model = replace(model_registry.EMBEDDERS["sface"], sha256=sha256, url=server.url + "/sface.onnx")
        (model_registry.get_cache_directory() / model.filename).unlink(missing_ok=True)
        monkeypatch.setitem(model_registry.EMBEDDERS, "sface", model)
        monkeypatch.delenv("FACEMILL_OFFLINE")
        monkeypatch.delenv("FACEMILL_DEFAULT_EMBEDDER")

    yield serve_file
    server.stop()


@pytest.fixture
def notices(monkeypatch):
    messages = []
    monkeypatch.setattr(project_creation, "print_notice", messages.append)
    return messages


@pytest.fixture
def untrained_model_path(sface_variant, tmp_path):
    onnx.save(onnx_models.build_residual_network(), tmp_path / "untrained.onnx")
    return tmp_path / "untrained.onnx"


def initialize_project(root, *options):
    """Run `init`, and return the embedder that it recorded."""
    run_cli("-C", root, "init", *options)
    assert "\nembedder = " in (root / "facemill.toml").read_text()
    return settings.load_settings(root).curate.embedder


@pytest.mark.usefixtures("yunet")
def test_init_records_sface_and_commands_accept_its_name(serve_as_sface, sface_variant, tmp_path, notices):
    serve_as_sface(sface_variant)
    assert initialize_project(tmp_path / "project") == "sface"
    assert notices == ["The embedder is sface (Apache-2.0)."]
    assert "sface passes its self-test, takes RGB from 0 to 255" in run_cli(
        "-C", tmp_path / "project", "doctor", "models"
    )
    name, other_name = projects.copy_lfw_people(tmp_path, person_count=2, photo_count=2)
    for second_name, expected in ((name, True), (other_name, False)):
        output = run_cli("match", "sface", tmp_path / name / "0.jpg", tmp_path / second_name / "1.jpg", "--json")
        assert json.loads(output)["match"] == expected


def test_init_records_dlib_if_sface_fails_self_test(serve_as_sface, untrained_model_path, tmp_path, notices):
    serve_as_sface(untrained_model_path)
    assert initialize_project(tmp_path / "project") == "dlib"
    assert "cannot tell people apart" in notices[0]


def test_init_records_dlib_if_download_stalls(serve_as_sface, sface_variant, tmp_path, notices, monkeypatch):
    monkeypatch.setattr(project_creation, "_DOWNLOAD_TIMEOUT_SECONDS", 0.05)
    serve_as_sface(sface_variant, MockResponse(time.sleep(0.5) or b"late" for _ in range(2)))
    assert initialize_project(tmp_path / "project") == "dlib"
    assert "timed out" in notices[0]


def test_init_keeps_dlib_for_existing_catalog(serve_as_sface, sface_variant, project):
    serve_as_sface(sface_variant)
    run_cli("-C", project.root, "init")
    assert settings.load_settings(project.root).curate.embedder == "dlib"
    (project.root / "facemill.toml").unlink()
    run_cli("-C", project.root, "init")
    assert settings.load_settings(project.root).curate.embedder == "dlib"


def test_init_records_given_embedder_only_if_usable(sface_variant, untrained_model_path, tmp_path):
    for embedder, message in ((untrained_model_path, "cannot tell people apart"), ("sfcae", "one of sface, ")):
        with pytest.raises(FacemillError, match=message):
            initialize_project(tmp_path / "project", "--embedder", embedder)
        assert not (tmp_path / "project").exists()
    assert initialize_project(tmp_path / "project", "--embedder", sface_variant) == str(sface_variant)


@pytest.mark.usefixtures("yunet")
def test_curate_keeps_photos_with_byte_range_model_and_refuses_random_weights(sface_variant, project, tmp_path):
    projects.copy_lfw_people(tmp_path / "photos", person_count=5)
    projects.add_and_collect(project, tmp_path / "photos")
    rows = projects.run_curation(project, embedder=str(sface_variant))
    states = [row["state"] for row in rows.values()]
    assert states.count("kept") >= 27

    source_path = onnx_models.get_mobilefacenet_path()
    model_variants.write_variant(source_path, project.root / "random.onnx", model_variants.randomize_weights)
    (project.root / "facemill.toml").write_text('[curate]\nembedder = "random.onnx"\n')
    with pytest.raises(FacemillError, match=r"random\.onnx cannot tell people apart"):
        stages.curate_project(project, settings.load_settings(project.root))
    assert projects.get_rows_by_path(project) == rows
