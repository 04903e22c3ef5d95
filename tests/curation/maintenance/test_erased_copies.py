"""Erasure reaches the exports, backups and uploads that were written from the project."""

import signal
import subprocess
import sys
from contextlib import closing

import boto3
import pytest
from sqlalchemy import select, update

from app import settings
from app.services import backup
from app.services.projects import open_project
from curation.catalog.tables.provenance import Export
from curation.config import service_urls
from curation.datasets.exports import writer
from curation.project import Project
from curation.provenance.integrity import verify_project
from tests.support import synthetic_datasets
from tests.support.storage_scenario import (
    cluster_only,
    forget_person,
)


def export_dataset(project, directory):
    synthetic_datasets.write_synthetic_dataset(
        project, "v1", synthetic_datasets.generate_samples(["Ann", "Bo"], photo_count=2)
    )
    if project.cluster:
        project.cluster.datasets.push("v1")
    writer.export_dataset(project, "v1", directory, workers=1)


@pytest.mark.parametrize("change", ["move", "move before upgrade", "rename export"])
def test_forget_deletes_an_export_inside_a_moved_project(project, tmp_path, change):
    export_dataset(project, project.root / "exports/first")
    writer.export_dataset(project, "v1", tmp_path / "outside/exports/first", workers=1)
    if change == "move before upgrade":
        with project.catalog.write() as connection:
            connection.execute(update(Export).values(relative_path=None))
    if change == "rename export":
        (project.root / "exports/first").rename(project.root / "exports/second")
    project.close()
    with open_project(project.root.rename(tmp_path / "moved")) as moved_project:
        report = "\n".join(forget_person(moved_project, "Ann").format_lines())
        assert list((moved_project.root / "exports").iterdir()) == []
        assert f"{tmp_path}/outside/exports/first" in report
        assert (tmp_path / "outside/exports/first/export.json").is_file()
        assert verify_project(moved_project).problems == []


def test_forget_deletes_a_killed_backup_and_reports_a_finished_one(project, tmp_path):
    script = (
        "import os, sys; from curation.maintenance import project_transfer; from app.cli.main import main\n"
        "project_transfer.copy_catalog = lambda *_: os.kill(os.getpid(), 9)\n"
        "main()"
    )
    command = [sys.executable, "-c", script, "-C", project.root, "backup", tmp_path / "backups/killed"]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob("backups/.*.partial/store/??/*"))) == 2
    forget_person(project, "Bo")
    assert list((tmp_path / "backups").iterdir()) == []

    backup.create_backup(project, tmp_path / "backups/finished")
    assert (tmp_path / "backups/finished").stat().st_mode & 0o077 == 0
    assert f"{tmp_path}/backups/finished (backup" in "\n".join(forget_person(project, "Ann").format_lines())
    with (
        closing(Project(tmp_path / "backups/finished", service_urls.ServiceUrls())) as backup_project,
        backup_project.catalog.read() as connection,
    ):
        assert connection.scalars(select(Export.path)).all() == []


@cluster_only
def test_forget_aborts_only_its_own_multipart_uploads(project):
    client = boto3.Session().client("s3")
    bucket = project.urls.store.split("/")[2]
    for key in ("project/datasets/v1/shard.bin", "project2/shard.bin"):
        client.create_multipart_upload(Bucket=bucket, Key=key)
    assert "Uploads" not in client.list_multipart_uploads(Bucket=bucket, Prefix="project/")
    forget_person(project, "Ann")
    uploads = client.list_multipart_uploads(Bucket=bucket)["Uploads"]
    assert [upload["Key"] for upload in uploads] == ["project2/shard.bin"]


@cluster_only
def test_open_project_deletes_an_export_erased_from_another_machine(project, tmp_path):
    export_dataset(project, project.root / "out")
    settings.create_settings_file(tmp_path / "other")
    with open_project(tmp_path / "other") as other_project:
        project.root.rename(tmp_path / "unmounted")
        forget_person(other_project, "Ann")
    with open_project(tmp_path / "unmounted") as first_project:
        assert not (first_project.root / "out").exists()
