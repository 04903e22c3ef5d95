"""Copies a whole project: onto a cluster, or into a backup. A backup is an ordinary project directory."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from app import settings
from app.services.projects import open_project
from curation.config.loader import read_settings_text
from curation.config.service_urls import BROKER_URL_VARIABLE, DATABASE_URL_VARIABLE, STORE_URL_VARIABLE, ServiceUrls
from curation.datasets.exports import records
from curation.erasure import service
from curation.errors import FacemillError
from curation.layout import (
    CATALOG_FILE,
    CLUSTER_MARKER_FILE,
    DATASETS_DIRECTORY,
    INDEX_DIRECTORY,
    RUNS_DIRECTORY,
    SETTINGS_FILE,
    STORE_DIRECTORY,
)
from curation.maintenance import orphan_recovery, project_transfer
from curation.maintenance.generation import increment_generation
from curation.project import Project
from trainer import runs


def create_backup(project: Project, output_directory: Path) -> int:
    """Copy `project` to the new `output_directory`, which appears atomically. Return the number of photos."""
    if output_directory.exists():
        raise FacemillError(f"{output_directory} exists. Name a new directory for the backup.")
    if output_directory.resolve().is_relative_to(project.root):
        raise FacemillError(
            f"{output_directory} is inside the project, and would be lost with it. Name a directory elsewhere."
        )
    with service.lock_all_stages(project):
        records.delete_partial_exports(project)
        orphan_recovery.recover_orphans(project)
        with records.stage_export(project, output_directory.resolve(), records.BACKUP) as staging_directory:
            settings.create_settings_file(staging_directory, read_settings_text(project.root / SETTINGS_FILE))
            run_directories = [run.folder for run in runs.list_runs(project.runs_directory)]
            for directory in (*project.list_dataset_directories(), *run_directories):
                target_directory = staging_directory / directory.relative_to(project.root)
                shutil.copytree(directory, target_directory, ignore=shutil.ignore_patterns(".*"))
            with closing(Project(staging_directory, ServiceUrls())) as backup_project:
                photo_count = project_transfer.copy_photos(project, backup_project)
                project_transfer.copy_catalog(project, backup_project)
                project_transfer.delete_staged_export(backup_project, str(staging_directory))  # this backup's record
                increment_generation(backup_project)
    return photo_count


def restore_backup(backup_directory: Path, root: Path) -> int:
    """Fill an empty cluster from a backup, with `root` as its project directory. Return the number of photos."""
    with _open_embedded_project(backup_directory) as source, service.lock_all_stages(source):
        settings_text = read_settings_text(backup_directory / SETTINGS_FILE)
        if orphan_recovery.find_orphans(source):
            orphan_recovery.recover_orphans(source)
        photo_count = _upload_project(source)
    settings.create_settings_file(root, settings_text)
    shutil.rmtree(root / INDEX_DIRECTORY, ignore_errors=True)
    return photo_count


def move_to_cluster(root: Path) -> int:
    """Upload the project in `root` to an empty cluster, and return the number of photos.

    The local catalog and photos are then deleted, because later erasures would not apply to them.
    """
    with _open_embedded_project(root) as source, service.lock_all_stages(source), ExitStack() as exit_stack:
        for run in runs.list_runs(source.runs_directory):
            exit_stack.enter_context(runs.lock_run(run.folder))
        orphan_recovery.recover_orphans(source)
        with source.catalog.write():  # blocks other writers during the upload
            photo_count = _upload_project(source)
            (source.root / CLUSTER_MARKER_FILE).touch()
            for catalog_path in source.root.glob(f"{CATALOG_FILE}*"):
                catalog_path.unlink()
        for directory_name in (STORE_DIRECTORY, INDEX_DIRECTORY):
            shutil.rmtree(source.root / directory_name, ignore_errors=True)
    return photo_count


def _open_embedded_project(root: Path) -> AbstractContextManager[Project]:
    if not ServiceUrls.from_environment().store:
        raise FacemillError(
            f"No cluster is configured. Set {DATABASE_URL_VARIABLE}, {BROKER_URL_VARIABLE} and {STORE_URL_VARIABLE}."
        )
    if not (root / CATALOG_FILE).is_file():
        raise FacemillError(f"{root.resolve()} has no {CATALOG_FILE} to upload to the cluster.")
    return open_project(root, ServiceUrls())


def _upload_project(source: Project) -> int:
    """Return the number of photos. The catalog is copied last and atomically, so an upload can be retried."""
    from curation.store.directory_sync import DirectorySync

    with _open_empty_cluster() as target:
        assert target.cluster
        target.cluster.adopt_store(project_transfer.read_secret_key(source))
        photo_count = project_transfer.copy_photos(source, target)
        for directory_name in (DATASETS_DIRECTORY, RUNS_DIRECTORY):
            DirectorySync(target.cluster.storage, source.root, directory_name).push_all()
        project_transfer.copy_catalog(source, target)
    return photo_count


@contextmanager
def _open_empty_cluster() -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        settings.create_settings_file(Path(temporary_directory))
        with closing(Project(Path(temporary_directory))) as target, service.lock_all_stages(target):
            if not project_transfer.is_catalog_empty(target):
                raise FacemillError(
                    f"The catalog {target.catalog.location} holds a project already. Name an empty database and store."
                )
            yield target
