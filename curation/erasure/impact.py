"""Computes everything that an erasure affects, without modifying the project."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, exists, func, select

from curation.catalog.database import iter_chunks
from curation.catalog.tables.analysis import Analysis
from curation.catalog.tables.collection import Person, Photo, Sighting
from curation.catalog.tables.provenance import Erasure
from curation.catalog.tombstones import ORIGIN, PHOTO, Tombstones, parse_host
from curation.datasets.exports import records
from curation.datasets.format import FrozenDataset
from curation.erasure import datasets
from curation.erasure.face_search import FaceMatches
from curation.erasure.report import ErasurePreview
from curation.erasure.scope import ErasureCause, ErasureScope, compute_scope, find_dataset_owners, find_other_owners
from curation.erasure.subjects import ErasureSubject
from curation.files import run_records
from curation.maintenance.orphan_recovery import RECOVERED_LOCATION
from curation.project import Project
from curation.text import names


@dataclass(frozen=True)
class ErasureImpact:
    preview: ErasurePreview
    scope: ErasureScope
    tombstones: Tombstones


def read_photo_version(connection: Connection) -> tuple[int, int]:
    """Return the number of photos and their highest id, which change when photos are collected or deleted."""
    photo_count, max_photo_id = connection.execute(select(func.count(), func.max(Photo.id))).one()
    return photo_count, max_photo_id or 0


def compute_impact(
    project: Project, connection: Connection, subject: ErasureSubject, matches: FaceMatches | None, key: bytes
) -> ErasureImpact:
    """Return the scope, tombstones and preview of erasing `subject`.

    `matches` is None if there was no search by face. `key` is the secret key with which the tombstones are hashed.
    """
    was_searched = matches is not None
    matches = matches or FaceMatches()
    tombstones = subject.create_tombstones(connection, key)
    frozen_datasets = [FrozenDataset(directory) for directory in project.list_dataset_directories()]
    scope = _compute_full_scope(connection, subject, tombstones, matches.certain_hashes, frozen_datasets)
    tombstones.add(PHOTO, scope.hashes)
    tombstones.add(ORIGIN, scope.origin_keys)
    matches = FaceMatches(
        matches.certain_hashes,
        matches.suspect_hashes - scope.hashes,
        (matches.uncertain_hashes | scope.doubtful_hashes) - scope.hashes,
        matches.caveats,
    )

    dataset_impacts = {}
    affected_hashes = set[str]()
    unaffected_hashes = set[str]()
    unexported_hashes = set[str]()
    for dataset in frozen_datasets:
        if impact := datasets.compute_dataset_impact(dataset, tombstones, matches.suspect_hashes):
            dataset_impacts[dataset.directory.name] = impact
            affected_hashes.update(dataset.hashes)
            if not impact.affects_exports:
                unexported_hashes.update(dataset.hashes)
        else:
            unaffected_hashes.update(dataset.hashes)

    # A deleted dataset cannot be checked, so its exports and runs count as affected.
    exports = []
    runs = []
    if scope.hashes or scope.sightings or subject.person_ids or dataset_impacts:
        safe_hashes = unaffected_hashes | unexported_hashes
        exports = [
            export for export in records.list_exports(project, connection) if export.dataset_hash not in safe_hashes
        ]
        runs = run_records.find_affected_runs(project.runs_directory, affected_hashes, unaffected_hashes)

    local_locations = {row.location for row in scope.sightings.values() if not parse_host(row.origin)}
    preview = ErasurePreview(
        subject,
        matches,
        read_photo_version(connection) if was_searched else None,
        last_erasure_id=connection.scalar(select(func.max(Erasure.id))),
        photo_count=len(scope.hashes),
        sighting_count=len(scope.sightings),
        other_losses=_count_other_losses(connection, subject, scope, matches.suspect_hashes, frozen_datasets),
        reassigned_count=len({reassignment.sha256 for reassignment in scope.reassignments}),
        uncertain_origins=_list_origins(connection, matches.uncertain_hashes),
        sources=list(scope.sources.values()),
        local_sources=sorted(local_locations - {RECOVERED_LOCATION}),
        datasets=dataset_impacts,
        exports=exports,
        runs=runs,
        unsearched_count=_count_unanalyzed_photos(connection) if was_searched else 0,
    )
    return ErasureImpact(preview, scope, tombstones)


def _compute_full_scope(
    connection: Connection,
    subject: ErasureSubject,
    tombstones: Tombstones,
    face_hashes: Collection[str],
    frozen_datasets: Sequence[FrozenDataset],
) -> ErasureScope:
    """Return the scope, including the photos that only `frozen_datasets` attribute to `subject`."""
    scope = compute_scope(connection, subject, tombstones, face_hashes, frozen_datasets)
    person_names = connection.scalars(select(Person.name).where(Person.id.in_(subject.person_ids)))
    name_keys = set(map(names.to_name_key, person_names))
    dataset_hashes = set[str]()
    for dataset in frozen_datasets:
        dataset_hashes |= datasets.find_subject_photos(dataset, tombstones, scope.hashes, name_keys)
    if dataset_hashes <= scope.hashes:
        return scope
    return compute_scope(connection, subject, tombstones, face_hashes, frozen_datasets, dataset_hashes)


def _count_unanalyzed_photos(connection: Connection) -> int:
    query = select(func.count()).select_from(Photo).where(~exists().where(Analysis.photo_id == Photo.id))
    return connection.scalar(query) or 0


def _count_other_losses(
    connection: Connection,
    subject: ErasureSubject,
    scope: ErasureScope,
    suspect_hashes: Collection[str],
    frozen_datasets: list[FrozenDataset],
) -> dict[str, Counter[ErasureCause]]:
    """Count, by name and cause, the photos that other people lose from the catalog or, failing that, from datasets."""
    causes = dict.fromkeys(suspect_hashes, ErasureCause.LOOKALIKE) | scope.causes
    owners = find_other_owners(connection, subject, causes)
    owners |= find_dataset_owners(connection, subject, causes.keys() - owners.keys(), frozen_datasets)
    losses: dict[str, Counter[ErasureCause]] = defaultdict(Counter)
    for sha256, owner_names in owners.items():
        for name in owner_names:
            losses[name][causes[sha256]] += 1
    return dict(sorted(losses.items(), key=lambda loss: (-loss[1].total(), loss[0])))


def _list_origins(connection: Connection, hashes: set[str]) -> list[str]:
    query = select(func.min(Sighting.origin)).join(Photo).group_by(Photo.id)
    results = (connection.scalars(query.where(Photo.sha256.in_(batch))) for batch in iter_chunks(sorted(hashes)))
    return sorted(origin for batch in results for origin in batch)
