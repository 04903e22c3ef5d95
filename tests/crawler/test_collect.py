import hashlib
import json
import random
import shutil
import signal
import subprocess
import sys
from datetime import timedelta

import pytest
from sqlalchemy import update

from app import settings
from app.tasks.scheduler import collect_due_sources
from crawler.collect import SourcesFailedError
from crawler.registry import manage
from crawler.registry.add import add_source
from crawler.sources import filesystem
from curation.catalog.tables.collection import FetchStatus, Sighting
from curation.datasets.candidates import read_face_entries
from curation.enums import ReviewAction
from curation.project import Project
from curation.review import decisions
from tests.support import projects
from tests.support.decisions import commit_decisions
from tests.support.http_server import (
    get_outcomes_by_file,
    list_file_labels,
    list_tag_rows,
    make_photo_bytes,
    write_file_tree,
)
from tests.support.sample_sources import TWO_PEOPLE_FILES, make_photo_urls


def test_cli_runs_from_roster_import_to_source_removal(project, facemill, server, tmp_path):
    def run_command(*arguments, **options):
        return facemill("-C", project.root, *arguments, **options)

    write_file_tree(tmp_path, {"people.csv": b"name\nAnn\n", "in/Ann/a.jpg": None, "in/Bo/b.jpg": b""})
    assert "1 added" in run_command("people", tmp_path / "people.csv").stdout
    assert "2 photos (2 new) of 2 people; 1 name added" in run_command("add", tmp_path / "in").stdout
    run_command("add", f"{server.url}/page", "--allow-host", server.host)
    result = run_command("collect", code=1)
    assert "Collected 1 photo; 1 failed" in result.stdout
    assert f"Source 2 ({server.url}/page)" in result.stderr
    run_command("sources", "remove", "2", "--yes")
    [line] = run_command("sources", "--json").stdout.splitlines()
    assert json.loads(line).items() >= {"stored": 1, "failed": {"empty": 1}}.items()


def test_collect_directory_imports_no_http_client_or_numpy():
    script = "import sys, crawler.collect, crawler.registry.add, crawler.sources.folder; print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "crawler.collect" in module_names
    assert not {"httpx", "pycurl", "pyarrow", "lxml", "torch", "cv2", "numpy"} & set(module_names)


def test_collect_resumes_after_sigkill_and_sigint(project, server, add_urls, run_collect):
    signals_by_path = {"/10.jpg": signal.SIGKILL, "/60.jpg": signal.SIGINT, "/110.jpg": signal.SIGKILL}
    processes = []

    def interrupt_collect(request):
        if request.path == "/110.jpg" and request.path in signals_by_path:
            while sum(row.status == "stored" for row in list_tag_rows(project)) < 100:  # this kill follows a save
                server.stopped.wait(0.1)
        if request.path in signals_by_path:
            processes[-1].send_signal(signals_by_path.pop(request.path))
            processes[-1].wait()
        return make_photo_bytes(request.path)

    server.routes = dict.fromkeys(signals_by_path, interrupt_collect)
    add_urls(*make_photo_urls(150), per_host=1)
    while signals_by_path:
        command = [sys.executable, "-m", "app", "-C", project.root, "collect"]
        processes.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        assert "Traceback" not in processes[-1].communicate(timeout=120)[1]
        assert processes[-1].returncode
    write_file_tree(project.store.root, {"incoming/123-4": b"half a pho"})
    assert run_collect().stored_count <= 50
    paths = make_photo_urls(150)
    expected = {server.url + path: hashlib.sha256(make_photo_bytes(path)).hexdigest() for path in paths}
    assert {row.origin: row.sha256 for row in list_tag_rows(project)} == expected
    files = [path for path in project.store.root.rglob("*") if path.is_file() and path.name != "generation"]
    assert sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in files) == sorted(expected.values())


@pytest.mark.slow
def test_collect_killed_at_random_moments_matches_uninterrupted_run(project, facemill, server, tmp_path):
    lines = [
        f"{server.url}/{number % 7000}.{'jpg' if number % 50 else 'png'},Person {number % 333}"
        for number in range(8000)
    ]
    write_file_tree(tmp_path, {"urls.txt": "\n".join(lines).encode()})
    settings.create_settings_file(tmp_path / "killed")
    killed_project = Project(tmp_path / "killed")
    rng = random.Random(0)
    kill_count = 0
    for step in (["add", tmp_path / "urls.txt", "--allow-host", server.host], ["collect"]):
        facemill("-C", project.root, *step)
        timeout_seconds = 0.3
        while True:
            try:
                subprocess.run(
                    [sys.executable, "-m", "app", "-C", killed_project.root, *step], timeout=timeout_seconds, check=True
                )
                break
            except subprocess.TimeoutExpired:
                timeout_seconds *= rng.uniform(1.05, 1.25)
                kill_count += 1

    def read_project_state(target_project):
        files = {path.name: path.read_bytes() for path in target_project.store.root.glob("*/*") if path.is_file()}
        return [
            (row.origin, row.name, row.status, row.reason, row.sha256) for row in list_tag_rows(target_project)
        ], files

    print(kill_count, "kills")
    assert kill_count > 2
    assert read_project_state(killed_project) == read_project_state(project)


def test_scheduled_collect_coalesces_missed_runs_and_fetches_only_new_urls(
    project, server, add_urls, run_collect, collect_settings, tmp_path
):
    source = add_urls("/a.jpg", every="0 * * * *")
    due_time = manage.list_sources(project)[0].next_run
    assert collect_due_sources(project, collect_settings, due_time - timedelta(seconds=1)) is None
    assert collect_due_sources(project, collect_settings, due_time).stored_count == 1
    with (tmp_path / "urls.csv").open("a") as file:
        file.write(f"{server.url}/b.jpg,Ann\n")
    late_time = due_time + timedelta(days=3)
    manage.set_paused(project, source.source_id, True)
    assert (collect_due_sources(project, collect_settings, late_time), run_collect().stored_count) == (None, 0)
    manage.set_paused(project, source.source_id, False)
    assert collect_due_sources(project, collect_settings, late_time).stored_count == 1
    assert collect_due_sources(project, collect_settings, late_time) is None
    assert len(server.list_requests("/a.jpg")) == 1


def test_scheduled_collect_skips_while_another_is_running(project, server, add_urls, collect_settings):
    concurrent_reports = []

    def collect_concurrently(request):
        concurrent_reports.append(collect_due_sources(project, collect_settings, due_time))
        return make_photo_bytes(1)

    server.routes["/a.jpg"] = collect_concurrently
    add_urls("/a.jpg", every="@daily")
    due_time = manage.list_sources(project)[0].next_run
    collect_due_sources(project, collect_settings, due_time)
    assert (concurrent_reports, get_outcomes_by_file(project)) == ([None], {"a.jpg": "stored"})


def test_collect_reads_only_new_changed_and_pending_files(project, add_directory, run_collect, tmp_path, monkeypatch):
    add_directory(TWO_PEOPLE_FILES)
    run_collect()
    write_file_tree(tmp_path / "in", {"Bo/c.JPG": make_photo_bytes("other") + b"longer", "Cy/d.jpg": None})
    with project.catalog.write() as connection:
        reset_statement = update(Sighting).where(Sighting.origin.endswith("/b"))
        connection.execute(reset_statement.values(status=FetchStatus.PENDING, photo_id=None))
    opened_names = []
    open_file = filesystem._open_file

    def record_open(path):
        opened_names.append(path.rpartition("/")[2])
        return open_file(path)

    monkeypatch.setattr(filesystem, "_open_file", record_open)
    assert run_collect().stored_count == 3
    assert sorted(opened_names) == ["b", "c.JPG", "d.jpg"]
    assert list_tag_rows(project)[2].sha256 == hashlib.sha256(make_photo_bytes("other") + b"longer").hexdigest()


def test_collect_retags_moved_file_and_keeps_deleted_file(project, add_directory, run_collect, tmp_path):
    add_directory(TWO_PEOPLE_FILES)
    run_collect()
    (tmp_path / "in/Ann_Lee/a.jpg").rename(tmp_path / "in/Bo/a.jpg")
    (tmp_path / "in/Bo/c.JPG").unlink()
    run_collect()
    assert list_file_labels(project) == [("a.jpg", "Bo"), ("b", "Ann Lee"), ("c.JPG", "Bo")]
    shutil.rmtree(tmp_path / "in")
    run_collect()
    assert set(get_outcomes_by_file(project).values()) == {"stored"}


def test_collect_continues_when_one_source_is_missing(project, add_directory, run_collect, tmp_path):
    add_directory(TWO_PEOPLE_FILES)
    add_source(project, str(write_file_tree(tmp_path / "other", {"Cy/d.jpg": None})))
    shutil.rmtree(tmp_path / "in")
    with pytest.raises(SourcesFailedError, match=r"Source 1 .* no longer there") as error_info:
        run_collect()
    assert error_info.value.report.stored_count == 1


def test_collect_excludes_deleted_photo_from_datasets_until_restored(project, run_collect, yunet, tmp_path):
    (name,) = projects.copy_lfw_people(tmp_path / "in", 1, photo_count=3)
    projects.add_and_collect(project, tmp_path / "in")
    tag_id = projects.run_curation(project)[f"{name}/0.jpg"]["id"]
    commit_decisions(project, [decisions.DecisionRequest(tag_id, ReviewAction.KEEP, None)], "rita")

    def list_dataset_tag_ids():
        with project.catalog.read() as connection:
            return read_face_entries(connection)[0].tag_id.tolist()

    (tmp_path / "in" / name / "0.jpg").rename(tmp_path / "0.jpg")
    assert f"Deleted from {tmp_path / 'in'}, and so left out of new datasets: 1 photo." in str(
        run_collect(refresh=True)
    )
    row = projects.run_curation(project)[f"{name}/0.jpg"]
    assert (row["state"], row["reason"]) == ("dropped", "deleted_at_source")
    assert tag_id not in list_dataset_tag_ids()
    assert row["sha256"] in set(project.store.iter_digests())

    (tmp_path / "0.jpg").rename(tmp_path / "in" / name / "0.jpg")
    assert not run_collect().removed_counts
    assert projects.run_curation(project)[f"{name}/0.jpg"]["state"] == "kept"
    assert tag_id in list_dataset_tag_ids()
