"""Concurrency, backups and imports on one machine, without a cluster."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

from curation.enums import ReviewAction
from curation.project import Project
from curation.provenance.integrity import verify_project
from curation.review import decisions
from tests.support import http_server, projects
from tests.support.decisions import commit_decisions


def test_concurrent_curates_and_reviewer_share_sqlite_catalog(project, yunet, facemill, tmp_path):
    (project.root / "facemill.toml").write_text("[curate]\nworkers = 1\n")
    projects.copy_lfw_people(tmp_path / "first", 4, photo_count=5)
    projects.add_and_collect(project, tmp_path / "first")
    key, row = next((key, row) for key, row in projects.run_curation(project).items() if row["state"] == "kept")
    projects.copy_lfw_people(tmp_path / "second", 6, photo_count=5, start=4)
    projects.add_and_collect(project, tmp_path / "second")

    def commit_action(action):
        with project.catalog.read() as connection:
            latest_decision_id = decisions.read_latest_decision_ids(connection, [row["id"]])[row["id"]]
        commit_decisions(project, [decisions.DecisionRequest(row["id"], action, latest_decision_id)], "rita")

    decision_count = 0
    with ThreadPoolExecutor(2) as threads:
        commands = [threads.submit(facemill, "-C", project.root, "curate") for _ in range(2)]
        while wait(commands, timeout=0.1).not_done:
            commit_action(ReviewAction.KEEP)
            commit_action(ReviewAction.DROP)
            decision_count += 2
    assert sorted(command.result().stdout.split()[1] for command in commands) == ["0", "30"]
    assert decision_count > 2
    assert projects.get_rows_by_path(project)[key]["reason"] == "rejected"


def test_backup_creates_valid_project(project, facemill, tmp_path):
    projects.add_and_collect(
        project, http_server.write_file_tree(tmp_path / "photos", {"Ann/1.jpg": None, "Bo/2.jpg": None})
    )
    assert "2 photos" in facemill("-C", project.root, "backup", tmp_path / "backup").stdout
    backup = Project(tmp_path / "backup")
    assert http_server.list_tag_rows(backup) == http_server.list_tag_rows(project)
    verification = verify_project(backup)
    assert verification.problems == []
    assert verification.photos == 2
    assert "exists" in facemill("-C", project.root, "backup", tmp_path / "backup", code=1).stderr
    project.store.delete(next(project.store.iter_digests()))
    second_result = facemill("-C", project.root, "backup", tmp_path / "second_result")
    assert "with 1 photo" in second_result.stdout
    assert "had lost 1 photo" in second_result.stderr


def test_doctor_imports_no_cluster_library(project):
    command = [sys.executable, "-X", "importtime", "-m", "app", "-C", project.root, "doctor", "project", "workers"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "sqlalchemy" in imported
    assert not {"boto3", "celery", "psycopg", "redis"} & set(imported)
