"""Invalid input and failed writes end in one message, with the cause and the remedy."""

import errno
import gc
import os
import resource
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import onnx
import pytest
from onnx import helper

from app.cli.main import main
from curation import errors
from curation.faces import model_registry
from curation.files import atomic
from tests.support import http_server, projects, synthetic_datasets


@pytest.fixture
def run_failing_command(project, tmp_path, monkeypatch):
    """Return a function that runs a command in this process, next to a two-photo project, and returns its error."""
    projects.add_and_collect(
        project, http_server.write_file_tree(tmp_path / "photos", {"Ann/1.jpg": None, "Bo/1.jpg": None})
    )
    (tmp_path / "file").write_text("text")
    monkeypatch.chdir(tmp_path)
    thresholds = gc.get_threshold()

    def run_command(command):
        monkeypatch.setattr(sys, "argv", ["facemill", *shlex.split(command)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return str(exit_info.value.code)

    yield run_command
    gc.set_threshold(*thresholds)


@pytest.mark.parametrize(
    ("command", "cause", "remedy"),
    [
        ("status", "is not a Facemill project", "facemill init"),
        ("-C file/project init", "file/project: Not a directory", "check the path"),
        (f"-C {'x' * 300} init", "File name too long", "shorter name"),
        ("-C project people absent.csv", "absent.csv cannot be read", "Check the path"),
        ("-C project people photos", "Is a directory", "Name a file"),
        ("-C project add ~nobody-at-all/photos", "does not exist", "A source is a"),
        ("-C project add /dev/null", "a pipe or a device", "Save it as a file"),
        ("-C project add photos --license \udce9", r"'\udce9' is not UTF-8", "Type it again"),
        ("-C project sources pause ~nobody-at-all/photos", "has no source", "facemill sources"),
        ("-C project decide keep 1", "has no verdict", "facemill curate"),
        ("-C project decide reassign 1", "reassign needs", "--to PERSON"),
        (f"-C project curriculum --pin-photo {10**30} 1", "There is no photo", "facemill list"),
        ("-C project export v1 out", "is not a frozen dataset", "facemill freeze"),
        ("-C project demo", "not the demo's", "Name a new directory"),
        ("samples photos", "photos exists", "Name a new directory"),
        ("match mine a.jpg b.jpg", "There is no model mine", "-C"),
        ("evaluate dlib --pairs absent.bin", "absent.bin: No such file", "Check the path"),
        ("evaluate dlib --pairs file --report file/page.html", "cannot be written", "writable directory"),
        ("run absent", "does not exist", "A source is a"),
        ("run photos --set step=2", "no setting step", "Did you mean steps"),
        ("-C project merge Ann \x1b[2J", r"\x1b[2J", "facemill groups"),
    ],
    ids=range(21),
)
def test_main_reports_cause_and_remedy(run_failing_command, tmp_path, command, cause, remedy):
    message = run_failing_command(command)
    assert message.startswith("Error: ")
    assert remedy in message.partition(cause)[2]
    assert not (tmp_path / "facemill-project").exists()


def test_verify_keeps_photos_if_catalog_is_damaged(run_failing_command, project, on_postgres):
    if on_postgres:
        pytest.skip("the catalog is no file")
    project.catalog.engine.dispose()
    for damage in (b"junk" * 1000, b""):
        (project.root / "catalog.sqlite").write_bytes(damage)
        assert "from a backup" in run_failing_command("-C project verify --mend")
    assert len(list(project.store.iter_digests())) == 2


@pytest.mark.parametrize(("name", "text"), [("dataset.json", "{"), ("dataset.json", "{}"), ("manifest.parquet", "x")])
def test_export_names_damaged_dataset_file(run_failing_command, project, name, text):
    synthetic_datasets.write_synthetic_dataset(project, "v1", synthetic_datasets.generate_samples(["Ann", "Bo"]))
    (project.get_dataset_directory("v1") / name).write_text(text)
    assert f"{name} is damaged" in run_failing_command("-C project export v1 out")


@pytest.mark.usefixtures("yunet")
def test_match_rejects_damaged_model_or_detector(run_failing_command):
    assert "Copy or train it again" in run_failing_command("match file a.jpg b.jpg")
    assert "is not a face embedder" in run_failing_command(
        f"match {model_registry.locate_model(model_registry.YUNET)} a.jpg b.jpg"
    )


def test_match_rejects_non_square_model(run_failing_command, tmp_path):
    named_shapes = (("in", ("n", 3, 112, 96)), ("out", ("n", "width")))
    values = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)] for name, dims in named_shapes]
    graph = helper.make_graph([helper.make_node("Flatten", ["in"], ["out"])], "flat", *values)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), tmp_path / "m.onnx")
    assert "Export it for square faces" in run_failing_command(f"match {tmp_path / 'm.onnx'} a.jpg b.jpg")


def test_explain_error_recognizes_full_disk(tmp_path):
    with closing(sqlite3.connect(tmp_path / "small")) as database:
        database.execute("PRAGMA max_page_count = 1")
        with pytest.raises(sqlite3.Error) as full_error:
            database.execute("CREATE TABLE a (b)")
    error_text = os.strerror(errno.ENOSPC)
    for error in (
        full_error.value,
        OSError(errno.ENOSPC, error_text),
        shutil.Error([error_text]),
        RuntimeError(f"I/O: {error_text}"),
    ):
        assert "Free some space" in errors.explain_error(error)
    assert errors.explain_error(KeyError("a fault in Facemill")) is None


def test_explain_error_names_target_of_failed_staging(tmp_path):
    with pytest.raises(FileNotFoundError) as caught, atomic.open_staging_path(tmp_path / "out") as staging_directory:
        (staging_directory / "inner").touch()
    assert errors.explain_error(caught.value).startswith(f"{tmp_path / 'out'}: ")


def test_collect_resumes_after_failed_write(facemill, project, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    http_server.write_file_tree(
        tmp_path / "photos", {"Ann/1.jpg": None, "Bo/1.jpg": http_server.make_photo_bytes(1) + bytes(3_000_000)}
    )
    facemill("-C", project.root, "add", tmp_path / "photos")
    assert "run the command again" in facemill("-C", project.root, "collect", code=1, preexec_fn=limit_file_size).stderr
    facemill("-C", project.root, "collect")
    assert [row.status for row in http_server.list_tag_rows(project)] == ["stored"] * 2


def test_main_exits_with_one_if_stdout_is_unwritable(project):
    command = [sys.executable, "-m", "app", "-C", project.root, "status"]
    buffered_environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    reader, writer = os.pipe()
    os.close(reader)
    for target, message in ((writer, ""), (os.open("/dev/full", os.O_WRONLY), "Error: No space left on device")):
        result = subprocess.run(command, stdout=target, stderr=subprocess.PIPE, text=True, env=buffered_environment)
        os.close(target)
        assert (result.returncode, result.stderr.partition(".")[0]) == (1, message)
