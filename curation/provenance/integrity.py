"""`verify`: checks the catalog, the store and the datasets against each other."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from sqlalchemy import Connection, exists, func, select

from curation.catalog.database import iter_chunks
from curation.catalog.tables.collection import FetchStatus, Photo, Sighting, Tag
from curation.catalog.tables.provenance import Export
from curation.catalog.tombstones import PHOTO, Tombstones
from curation.datasets.exports import records
from curation.datasets.format import FrozenDataset, Sample, compute_dataset_hash
from curation.erasure import datasets
from curation.errors import FacemillError
from curation.files import run_records
from curation.maintenance import orphan_recovery
from curation.maintenance.generation import is_catalog_stale
from curation.project import Project
from curation.runtime import worker_process
from curation.runtime.progress import track_progress
from curation.steps.analyze import reset_missing_photos
from curation.store.base import PhotoMissingError, PhotoStore
from curation.text import plurals

_REPAIR_COMMAND = "`facemill verify --mend`"
_IS_ERASED = Export.erased_at.is_not(None)
_PHOTO_HASHES_QUERY = select(Photo.sha256).execution_options(yield_per=2048)


@dataclass
class IntegrityReport:
    photos: int = 0
    datasets: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Informational messages, which do not affect the exit code."""

    def format_lines(self) -> list[str]:
        outcome = f"Problems: {len(self.problems):,}." if self.problems else "All agree."
        photos_text = plurals.format_photo_count(self.photos)
        datasets_text = plurals.format_count(self.datasets, "dataset")
        return [*self.problems, *self.notes, f"Checked the catalog, {photos_text} and {datasets_text}. {outcome}"]


def verify_project(project: Project, repair: bool = False) -> IntegrityReport:
    """Check every photo and sample. `repair` recovers orphaned files, and queues missing photos for `collect`."""
    report = IntegrityReport()
    for problem in project.catalog.check_integrity():
        report.problems.append(f"The catalog is damaged: {problem}. Restore a backup.")
    with project.lock("collect"), project.lock("curate"):
        _check_store(project, report, repair)
    with project.lock("export"):
        records.delete_partial_exports(project)
        records.reconcile_export_records(project)
    with project.lock("freeze"), project.catalog.read() as connection:
        tombstones = Tombstones.load(connection)
        report.problems += _iter_catalog_problems(connection, tombstones)
        current_hashes = set[str]()
        retired_hashes = set[str]()
        for directory in project.list_dataset_directories():
            report.datasets += 1
            try:
                dataset = FrozenDataset(directory)
                current_hashes.add(dataset.hash)
                retired_hashes.update(dataset.hashes[:-1])
                _check_dataset(connection, dataset, tombstones, report)
            except FacemillError as error:
                report.problems.append(str(error))
        _check_runs(project.runs_directory, current_hashes, retired_hashes, report)
        report.notes += map(_describe_erased_export, records.list_exports(project, connection, _IS_ERASED))
    return report


def _check_store(project: Project, report: IntegrityReport, repair: bool) -> None:
    has_sighting = exists().where(Sighting.photo_id == Photo.id)
    find_missing = partial(_find_missing_digests, project.store)
    missing_digests = list[str]()
    with project.catalog.read() as connection, ThreadPoolExecutor(worker_process.count_cpus()) as pool:
        report.photos = connection.scalar(select(func.count(Photo.id)).where(has_sighting)) or 0
        with track_progress("Checking photos", report.photos) as advance:
            for batch in connection.scalars(_PHOTO_HASHES_QUERY.where(has_sighting)).partitions():
                missing_digests += chain.from_iterable(pool.map(find_missing, iter_chunks(batch, 128)))
                advance(len(batch))
    if repair:
        _repair_store(project, missing_digests, report)
    else:
        _report_store_problems(project, missing_digests, report)
    with project.catalog.read() as connection:
        if recovered_count := orphan_recovery.count_recovered_photos(connection):
            report.notes.append(orphan_recovery.describe_recovered_photos(recovered_count))


def _repair_store(project: Project, missing_digests: list[str], report: IntegrityReport) -> None:
    """A damaged file stays until `collect` overwrites it, as its source may no longer exist."""
    with project.catalog.write() as connection:
        for digests in iter_chunks(missing_digests):
            photo_ids = connection.scalars(select(Photo.id).where(Photo.sha256.in_(digests))).all()
            reset_missing_photos(connection, photo_ids)
        orphan_recovery.prune_recovered_source(connection)
    if deleted_count := orphan_recovery.recover_orphans(project):
        files_text = plurals.format_count(deleted_count, "file")
        report.notes.append(f"Deleted {files_text}: erased photos, or not photos at all.")
    if missing_digests:
        report.notes.append(f"`facemill collect` fetches {len(missing_digests):,} lost photos again.")


def _report_store_problems(project: Project, missing_digests: list[str], report: IntegrityReport) -> None:
    if is_catalog_stale(project):
        report.problems.append(
            f"The catalog is older than the photo store. Restore a newer catalog, "
            f"or continue with this one: {_REPAIR_COMMAND}."
        )
    if missing_digests:
        report.problems.append(
            f"The store has lost or damaged {_format_digests(missing_digests)}. "
            f"{_REPAIR_COMMAND} has them fetched again."
        )
    if orphans := sorted(orphan_recovery.find_orphans(project)):
        report.problems.append(
            f"The catalog does not know {_format_digests(orphans)} in the store. {_REPAIR_COMMAND} recovers them."
        )


def _describe_erased_export(export: records.ExportRecord) -> str:
    kind = "backup" if export.format == records.BACKUP_FORMAT else "export"
    status = "is still there" if export.exists else "is not found there"
    recipient = f", and went to {export.recipient}" if export.recipient else ""
    date = f"{export.erased_at:%Y-%m-%d}"
    return f"The {kind} {export.directory} held data that was erased on {date}. It {status}{recipient}."


def _find_missing_digests(store: PhotoStore, digests: Collection[str]) -> list[str]:
    missing_digests = []
    for digest in digests:
        try:
            store.get(digest)
        except PhotoMissingError:
            missing_digests.append(digest)
    return missing_digests


def _iter_catalog_problems(connection: Connection, tombstones: Tombstones) -> Iterator[str]:
    is_stored = Sighting.status == FetchStatus.STORED
    rules = {
        "is stored without a photo, or the reverse": is_stored != Sighting.photo_id.is_not(None),
        "has no tag": ~exists().where(Tag.sighting_id == Sighting.id),
    }
    for problem, is_violated in rules.items():
        if origin := connection.scalar(select(Sighting.origin).where(is_violated).limit(1)):
            yield f"The catalog's entry for {origin} {problem}. Remove its source, and add that again."
    digests = connection.scalars(_PHOTO_HASHES_QUERY)
    if erased_digests := sorted(digest for digest in digests if tombstones.contains(PHOTO, digest)):
        photos_text = _format_digests(erased_digests)
        yield f"The catalog holds {photos_text} that were erased. Give each hash to `facemill forget`."


def _check_dataset(
    connection: Connection, dataset: FrozenDataset, tombstones: Tombstones, report: IntegrityReport
) -> None:
    name = dataset.directory.name

    def iter_samples() -> Iterator[Sample]:
        with track_progress(f"Checking {name}", len(dataset), "samples") as advance:
            for sample in dataset:
                advance(1)
                yield sample

    if compute_dataset_hash(iter_samples(), dataset.read_texture()) != dataset.hash:
        report.problems.append(f"The dataset {name} does not match its hash. Restore it, or delete it and freeze anew.")
    photo_digests = (row["photo"] for row in dataset.iter_rows(["photo"]) if row["photo"])
    if tombstones and (impact := datasets.compute_dataset_impact(dataset, tombstones)):
        samples_text = plurals.format_count(impact.removed_count + impact.redacted_count, "sample")
        report.problems.append(
            f"The dataset {name} has {samples_text} with erased data, so it must be an old copy. "
            "Delete it, or run the same `facemill forget` again."
        )
    elif unknown_digests := orphan_recovery.find_unknown_digests(connection, photo_digests):
        report.notes.append(
            f"The dataset {name} has faces from {len(unknown_digests):,} photos that the catalog has let go of."
        )


def _check_runs(
    runs_directory: Path, current_hashes: set[str], retired_hashes: set[str], report: IntegrityReport
) -> None:
    for directory, record in run_records.read_records(runs_directory).items():
        if not record:
            report.problems.append(f"The record of the run {directory.name} is damaged. Delete the run.")
        elif record.erased:
            report.notes.append(f"The run {directory.name} saw data that was erased on {record.erased}.")
        elif record.dataset_hash in retired_hashes:
            report.problems.append(f"The run {directory.name} saw erased data, and is not marked. Delete it.")
        elif record.dataset_hash not in current_hashes:
            report.notes.append(f"The dataset of the run {directory.name} is no longer in the project.")


def _format_digests(digests: list[str]) -> str:
    suffix = ", ..." if len(digests) > 2 else ""
    return f"{plurals.format_photo_count(len(digests))} ({', '.join(digests[:2])}{suffix})"
