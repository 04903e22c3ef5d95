"""`forget`: erases a person, photo, author or site from the whole project, and blocks it from collection.

One transaction deletes the catalog's rows, and stores the tombstones and an `ErasureWork` record of the file changes.
Those changes are idempotent, so the next command completes an interrupted erasure.
"""

import shutil
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TypedDict

from sqlalchemy import Connection, func, insert, select, update

from curation.catalog import keyed_hash
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.provenance import Erasure, Export, SubjectKind
from curation.catalog.tombstones import Tombstones
from curation.config.settings import CurateSettings
from curation.datasets.exports import records
from curation.erasure import datasets, files, impact, rows, runs
from curation.erasure.face_search import search_faces
from curation.erasure.report import ErasurePreview, ErasureResult
from curation.erasure.subjects import resolve_subject
from curation.errors import FacemillError
from curation.faces.embedding import embedders
from curation.maintenance import orphan_recovery
from curation.project import Project
from curation.runtime.progress import print_notice
from curation.steps.analyze import AnalyzeStep
from curation.steps.executor import Executor

__all__ = [
    "ErasurePreview",
    "ErasureResult",
    "SubjectKind",
    "execute_erasure",
    "lock_all_stages",
    "preview_erasure",
    "resume_erasures",
]

_LOCKED_STAGES = ("collect", "curate", "freeze", "export")


class ErasureWork(TypedDict):
    """The pending file changes of an erasure. The keys are stored in `Erasure.work`."""

    places: list[str]
    """The URLs, paths and hashes whose log lines are removed."""
    words: list[str]
    """The author's name or the site's host, whose log lines are removed."""
    withheld: list[str]
    """The hashes of the photos that are removed from datasets without a tombstone."""
    datasets: list[str]
    runs: list[str]
    """Paths relative to the runs directory."""
    exports: list[str]
    """Paths relative to the project."""


def preview_erasure(
    project: Project,
    text: str,
    kind: SubjectKind | None = None,
    settings: CurateSettings | None = CurateSettings(),  # noqa: B008
    executor: Executor | None = None,
) -> ErasurePreview:
    """Return what erasing `text` would do. `text` is a person's name, a photo's URL, path or hash, an author or a site.

    A person is also searched for by face, unless `settings` is None. `executor` first analyzes any pending photos.
    """
    if orphan_recovery.needs_reconciliation(project):
        with project.lock("collect"):
            orphan_recovery.reconcile_store(project)
    with project.lock("export"):
        _reconcile_exports(project)
    with project.catalog.read() as connection:
        subject = resolve_subject(connection, text, kind)
    if settings and subject.person_ids and executor:
        with project.lock("collect"), project.lock("curate"):
            executor.run_step(AnalyzeStep(project.store, settings, embedders.get_model_name(settings.embedder)))
    with project.catalog.read() as connection:
        matches = None
        if settings and subject.person_ids:
            matches = search_faces(connection, project.store, subject.person_ids, settings)
        return impact.compute_impact(project, connection, subject, matches, b"").preview


def execute_erasure(project: Project, preview: ErasurePreview) -> ErasureResult:
    """Erase what `preview` describes, irreversibly. Raises FacemillError before any change if it is out of date."""
    with lock_all_stages(project):
        _finish_pending_erasures(project)
        _reconcile_exports(project)
        # The training locks are released after the commit.
        with ExitStack() as training_locks, project.catalog.write() as connection:
            _check_preview_current(connection, preview)
            matches = preview.matches if preview.photo_version else None
            key = keyed_hash.get_or_create_key(connection)
            erasure_impact = impact.compute_impact(project, connection, preview.subject, matches, key)
            preview = erasure_impact.preview
            dataset_directories = [project.datasets_directory / name for name in preview.datasets]
            _check_no_links([project.index_directory, *dataset_directories])
            training_locks.enter_context(runs.lock_runs(preview.runs))
            run_names = [run.name for run in preview.runs]
            training_locks.enter_context(_block_cluster_training(project, preview.datasets, run_names))
            _commit_erasure(project, connection, erasure_impact)
        _finish_pending_erasures(project)
        is_person = preview.subject.kind is SubjectKind.PERSON
        mentions = files.find_remaining_mentions(project, erasure_impact.tombstones) if is_person else []
        return ErasureResult(preview, mentions)


def resume_erasures(project: Project) -> None:
    """Complete any interrupted erasure, or wait for the one in progress."""
    with lock_all_stages(project):
        if _finish_pending_erasures(project):
            print_notice(
                "Finished an erasure that was interrupted. `facemill verify` lists the exports and runs it reached."
            )


@contextmanager
def lock_all_stages(project: Project) -> Iterator[None]:
    """Hold the lock of every stage, and pause the cluster's workers."""
    with ExitStack() as locks:
        for stage in _LOCKED_STAGES:
            locks.enter_context(project.lock(stage))
        if project.cluster:
            locks.enter_context(project.cluster.pause_workers())
        yield


def _reconcile_exports(project: Project) -> None:
    records.delete_partial_exports(project)
    records.reconcile_export_records(project)


def _block_cluster_training(
    project: Project, dataset_names: Collection[str], run_names: Collection[str]
) -> AbstractContextManager[None]:
    return project.cluster.block_training(dataset_names, run_names) if project.cluster else nullcontext()


def _check_preview_current(connection: Connection, preview: ErasurePreview) -> None:
    """Reject `preview` after another erasure, which frees ids for reuse, or after unsearched photos were added."""
    has_new_erasure = connection.scalar(select(func.max(Erasure.id))) != preview.last_erasure_id
    if has_new_erasure or preview.photo_version not in (None, impact.read_photo_version(connection)):
        raise FacemillError("The project has changed since this preview, so nothing is erased. Run the erasure again.")


def _check_no_links(directories: Collection[Path]) -> None:
    """Deleting a symlink would leave the data, and deleting its target could remove files outside the project."""
    if link := next(filter(Path.is_symlink, directories), None):
        raise FacemillError(
            f"{link} is a link, so nothing is erased. Replace it with its target directory, and run the erasure again."
        )


def _commit_erasure(project: Project, connection: Connection, erasure_impact: impact.ErasureImpact) -> None:
    preview = erasure_impact.preview
    subject = preview.subject
    erasure_impact.tombstones.save(connection)
    rows.erase_rows(connection, subject, erasure_impact.tombstones, erasure_impact.scope)
    rows.send_to_review(connection, preview.matches.suspect_hashes)
    conditions = Export.id.in_([export.id for export in preview.exports]), Export.erased_at.is_(None)
    connection.execute(update(Export).where(*conditions).values(erased_at=get_utc_now()))
    origins = [row.origin for row in erasure_impact.scope.sightings.values()]
    export_directories = [export.directory for export in preview.exports if export.is_inside_project]
    work: ErasureWork = {
        "places": [*origins, *erasure_impact.scope.hashes, *preview.sources],
        "words": [] if subject.kind is SubjectKind.PERSON else list(subject.spellings),
        "withheld": sorted(preview.matches.suspect_hashes),
        "datasets": list(preview.datasets),
        "runs": [run.relative_to(project.runs_directory).as_posix() for run in preview.runs],
        "exports": [directory.relative_to(project.root).as_posix() for directory in export_directories],
    }
    connection.execute(insert(Erasure).values(kind=subject.kind, photos=preview.photo_count, work=work))


def _finish_pending_erasures(project: Project) -> bool:
    """Apply the file changes of each unfinished erasure. Return whether there was any."""
    with project.catalog.read() as connection:
        query = select(Erasure.id, Erasure.at, Erasure.work).where(~Erasure.finished).order_by(Erasure.id)
        pending_erasures = connection.execute(query).all()
        tombstones = Tombstones.load(connection)
    for erasure in pending_erasures:
        statement = update(Erasure).where(Erasure.id == erasure.id)
        if erasure.work is not None:
            work: ErasureWork = erasure.work
            with _block_cluster_training(project, work["datasets"], work["runs"]):
                _erase_files(project, work, f"{erasure.at:%Y-%m-%d}", tombstones)
                if project.cluster:
                    project.cluster.publish_erasure(work["datasets"], work["runs"])
            with project.catalog.write() as connection:
                connection.execute(statement.values(work=None))
        project.catalog.wipe_free_space()
        with project.catalog.write() as connection:
            connection.execute(statement.values(finished=True))
    if pending_erasures and project.cluster:
        project.cluster.mark_erasures_applied()
    return bool(pending_erasures)


def _erase_files(project: Project, work: ErasureWork, date: str, tombstones: Tombstones) -> None:
    files.erase_project_files(project, tombstones, work["places"], work["words"])
    run_directories = [project.runs_directory / name for name in work["runs"]]
    with runs.lock_runs(run_directories):
        for directory in run_directories:
            runs.mark_run_erased(directory, date, tombstones)
    for export_directory in (project.root / path for path in work["exports"]):
        if export_directory.exists():
            shutil.rmtree(export_directory)
    datasets.install_successors(project.datasets_directory)
    for directory in project.list_dataset_directories():
        if directory.name in work["datasets"]:
            datasets.rewrite_dataset(directory, tombstones, set(work["withheld"]))
