"""End-to-end tests that run `facemill` in a subprocess."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import sysconfig
import time
import venv

import psutil
import pytest

from curation.errors import FacemillError
from curation.project import Project
from tests.support import projects, requirements
from tests.support.cli_output import run_cli

PROGRESS_LINE = re.compile(r"[\w ,/]+ [━╸╺ ]+ \d+/[\d?]+ .*/s [\d:-]+")


def list_non_progress_lines(stderr):
    return [line for line in stderr.splitlines() if not PROGRESS_LINE.fullmatch(line)]


def list_photos(facemill, root):
    return [json.loads(line) for line in facemill("-C", root, "list", "--json").stdout.splitlines()]


def test_demo_finds_defects_and_trains_without_yunet(facemill, tmp_path):
    model_directories = [
        path for path in os.environ["FACEMILL_MODELS"].split(os.pathsep) if "face_recognition_models" in path
    ]
    # With a proxy that refuses connections, the download fails without leaving this machine.
    offline_variables = {
        "FACEMILL_MODELS": os.pathsep.join(model_directories),
        "XDG_CACHE_HOME": str(tmp_path),
        "no_proxy": "",
    }
    result = facemill(
        "demo",
        "--no-dashboard",
        cwd=tmp_path,
        env=os.environ | offline_variables | {"https_proxy": "http://127.0.0.1:1"},
    )
    assert "uses dlib's HOG detector" in result.stderr
    assert "plants 8 wrong tags" in result.stdout
    assert "Accuracy on" in result.stdout
    assert (tmp_path / "facemill-demo/runs/arcface-v1/model.onnx").is_file()
    rows = list_photos(facemill, tmp_path / "facemill-demo")
    assert not [
        row for row in rows if row["state"] == "kept" and ("wrong-" in row["origin"] or "second-" in row["origin"])
    ]
    assert [row["reason"] for row in rows if "exact-copy" in row["origin"]] == ["duplicate"] * 3
    status = json.loads(facemill("-C", tmp_path / "facemill-demo", "status", "--json").stdout)
    assert status["review"] >= 4
    assert status["kept"] == sum(row["state"] == "kept" for row in rows) > 190


@pytest.mark.usefixtures("yunet")
def test_wheel_runs_outside_checkout_with_clean_stderr(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, requirements.REPOSITORY_ROOT],
        check=True,
        capture_output=True,
    )
    venv.create(tmp_path / "env")
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    # Provides only the dependencies: the editable install's own .pth file is not read from a plain path.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install = ["-m", "pip", "install", "-q", "--no-deps", "--no-index", "--ignore-installed", *tmp_path.glob("*.whl")]
    subprocess.run([tmp_path / "env/bin/python", *install], check=True)
    assert (packages / "curation/catalog/migrations/env.py").is_file()
    assert (packages / "facemill/py.typed").is_file()
    assert not (packages / "alembic").exists()

    projects.copy_lfw_people(tmp_path / "photos", 8, photo_count=5)
    command = [tmp_path / "env/bin/facemill", "run", "photos", "--set", "steps=2"]
    first, second = (subprocess.run(command, cwd=tmp_path, capture_output=True, text=True) for _ in range(2))
    assert first.returncode == second.returncode == 0, first.stderr + second.stderr
    assert "Collecting" in first.stderr
    notices = [line for line in list_non_progress_lines(first.stderr) if "remaining steps" not in line]
    assert notices == [
        "The embedder is dlib, from FACEMILL_DEFAULT_EMBEDDER.",
        'To change it later, set embedder = "sface" in facemill.toml.',
        "Starting from dlib's descriptor: arcface with the preset quick, on 24 faces.",
    ]
    assert list_non_progress_lines(second.stderr) == [
        "The run arcface-v1 has finished already. Choose another name to train again."
    ]
    assert "40  found" in first.stdout
    assert "Accuracy on 3 held-out people" in first.stdout
    assert [path.name for path in (tmp_path / "facemill-project/runs").iterdir()] == ["arcface-v1"]


def test_run_resolves_ambiguous_tree_with_person_level(tmp_path, monkeypatch):
    monkeypatch.setattr("app.services.end_to_end.run_end_to_end", lambda *_: ())
    for upper_name in ("red", "blue"):
        for lower_name in ("ann", "bob"):
            (tmp_path / "photos" / upper_name / lower_name).mkdir(parents=True)
            (tmp_path / "photos" / upper_name / lower_name / "1.jpg").write_bytes(b"photo")
    arguments = ("-C", tmp_path / "project", "run", tmp_path / "photos")
    with pytest.raises(FacemillError, match="--person-level"):
        run_cli(*arguments)
    assert "ann, bob" in run_cli(*arguments, "--person-level", "2")


@pytest.mark.usefixtures("yunet")
def test_run_trains_on_seven_photos(facemill, tmp_path):
    for start, count in enumerate((3, 2, 2)):
        projects.copy_lfw_people(tmp_path / "photos", 1, photo_count=count, start=start)
    assert "7 photos (7 new) of 3 people" in facemill("run", "photos", "--set", "steps=1", cwd=tmp_path).stdout
    assert {row["state"] for row in list_photos(facemill, tmp_path / "facemill-project")} <= {"kept", "review"}
    assert (tmp_path / "facemill-project/runs/arcface-v1/model.onnx").is_file()


@pytest.mark.usefixtures("yunet")
def test_curate_resumes_identically_after_sigint_and_sigkill(facemill, tmp_path):
    def count_analyzed():
        with sqlite3.connect(tmp_path / "a/catalog.sqlite") as catalog:
            return catalog.execute("SELECT count(*) FROM analysis").fetchone()[0]

    projects.copy_lfw_people(tmp_path / "photos", 80, photo_count=10)
    for root in "ab":
        facemill("-C", tmp_path / root, "init")
        projects.add_and_collect(Project(tmp_path / root), tmp_path / "photos")
    for signal_number, code in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        initial_count = count_analyzed()
        command = [sys.executable, "-m", "app", "-C", tmp_path / "a", "curate"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
            while count_analyzed() == initial_count and process.poll() is None:
                time.sleep(0.005)
            workers = psutil.Process(process.pid).children()
            if signal_number == signal.SIGINT:
                os.killpg(process.pid, signal_number)
            else:
                process.kill()
            assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == code
        assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, 2)[1])
    remaining_count = 800 - count_analyzed()
    assert 0 < remaining_count < 800
    assert f"Analysed {remaining_count} new photos" in facemill("-C", tmp_path / "a", "curate").stdout
    facemill("-C", tmp_path / "b", "curate")
    interrupted, uninterrupted = (
        [row | {"fetched_at": None} for row in list_photos(facemill, tmp_path / root)] for root in "ab"
    )
    assert interrupted == uninterrupted
    assert len({facemill("-C", tmp_path / root, "freeze", "v1").stdout.split("hash ")[1][:16] for root in "ab"}) == 1


@pytest.mark.usefixtures("yunet")
def test_review_commands_apply_decisions(facemill, project, tmp_path):
    first, second = projects.copy_lfw_people(tmp_path / "photos", 2)
    projects.add_and_collect(project, tmp_path / "photos")
    photo = projects.run_curation(project)[f"{first}/0.jpg"]["id"]

    def run_command(*arguments, **options):
        return facemill("-C", project.root, *arguments, **options)

    run_command("decide", "drop", photo)
    assert run_command("list", "--reason", "rejected").stdout.split("\t")[:3] == [str(photo), "dropped", "rejected"]
    run_command("decide", "reassign", photo, "--to", second)
    assert len(run_command("list", "--person", second).stdout.splitlines()) == 7
    run_command("groups", "--set", first, "asian")
    assert "\tAsian\treviewer" in run_command("groups").stdout
    assert "Stage 1: 1 photo, difficulty 4 of 4" in run_command("curriculum", "--order", "4,3,2,1").stdout
    assert "each of the 4 stages once" in run_command("curriculum", "--order", "1,1", code=1).stderr
    assert "Nobody in this project" in run_command("merge", first, "nobody", code=1).stderr
    assert "cannot name a dataset" in run_command("freeze", "../x", code=1).stderr


def test_groups_escapes_names_that_stdout_cannot_encode(facemill, project, tmp_path):
    (tmp_path / "roster.txt").write_text("José", "utf-8")
    facemill("-C", project.root, "people", tmp_path / "roster.txt")
    assert "Jos\\xe9" in facemill("-C", project.root, "groups", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


def test_cli_imports_no_heavy_library():
    script = "import sys, app.cli.application; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "sqlalchemy", "torch", "streamlit", "cv2", "httpx"}.intersection(imported)
