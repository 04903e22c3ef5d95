"""Determines which photos, sightings and sources an erasure deletes, without changing any.

Evidence that a photo shows the subject is strong or weak. Strong evidence (a tag that stands, a reviewer's decision, a
face match) erases the photo for everyone. Weak evidence (a refuted tag, the name in a path, a label in an old dataset)
erases it only if no other person has it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import permutations, product, starmap

from sqlalchemy import Connection, exists, func, select
from sqlalchemy.orm import aliased

from curation.catalog.database import iter_chunks
from curation.catalog.person_decisions import PersonDecisions, read_person_decisions
from curation.catalog.tables.analysis import FacePair, FaceRow
from curation.catalog.tables.collection import Person, Photo, Sighting, Source, Tag
from curation.catalog.tables.provenance import SubjectKind
from curation.catalog.tables.splits import PooledPhoto
from curation.catalog.tables.verdicts import Decision, Verdict
from curation.catalog.tombstones import NAME, Tombstones, format_origin_key, format_original_key
from curation.datasets.format import FrozenDataset
from curation.duplicates.registration import DUPLICATE_THRESHOLD
from curation.enums import PhotoState, Reason, ReviewAction
from curation.erasure.subjects import ErasureSubject
from curation.roster import Roster

REFUTING_REASONS = (Reason.WRONG_PERSON, Reason.REJECTED)


class ErasureCause(StrEnum):
    """Why another person loses a photo. The values appear in the preview."""

    TAGGED = "also tagged with the erased person"
    CONFIRMED = "identified as the erased person by a reviewer"
    FACE = "showing the erased person's face"
    COPY = "copied from an erased photo"
    PHOTO = "named in this request"
    AUTHOR = "by the erased author"
    SITE = "from the erased site"
    LOOKALIKE = "sent to review for resembling the erased person"


@dataclass(frozen=True)
class Reassignment:
    """A reviewer's standing decision that a face tagged with the subject is another person's."""

    decision_id: int
    sha256: str
    from_person_id: int
    to_person_id: int


@dataclass(slots=True)
class ScopedSighting:
    """A sighting, with its source's `location` and its photo's `sha256`."""

    id: int
    source_id: int
    origin: str
    version: str | None
    page: str | None
    author: str | None
    owner: str | None
    item: str | None
    original_sha256: str | None
    location: str
    sha256: str | None


@dataclass(frozen=True)
class ErasureScope:
    hashes: set[str]
    causes: dict[str, ErasureCause]
    """Why each of `hashes` is erased."""
    sightings: dict[int, ScopedSighting]
    sources: dict[int, str]
    """The locations, by id, of the sources that exist only for the subject."""
    reassignments: list[Reassignment]
    """Those whose photos stay."""
    doubtful_hashes: set[str]
    """Photos with weak evidence that stay because another person has them."""

    @property
    def origin_keys(self) -> list[str]:
        rows = self.sightings.values()
        original_keys = [format_original_key(row.original_sha256) for row in rows if row.original_sha256]
        return [format_origin_key(row.origin, row.version) for row in rows] + original_keys


@dataclass
class _Evidence:
    strong: dict[str, ErasureCause] = field(default_factory=dict)
    weak: set[str] = field(default_factory=set)
    sighting_ids: set[int] = field(default_factory=set)
    """Sightings that are deleted whether or not their photo is."""
    reassignments: list[Reassignment] = field(default_factory=list)


def compute_scope(
    connection: Connection,
    subject: ErasureSubject,
    tombstones: Tombstones,
    face_hashes: Collection[str],
    frozen_datasets: Sequence[FrozenDataset],
    dataset_hashes: Collection[str] = (),
) -> ErasureScope:
    """Return what erasing `subject` deletes from the catalog.

    `face_hashes` are the certain matches of the search by face. `dataset_hashes` are the subject's photos according
    to `frozen_datasets`.
    """
    person_decisions = read_person_decisions(connection)
    evidence = _Evidence(sighting_ids=set(subject.sighting_ids))
    if subject.kind is SubjectKind.PERSON:
        evidence.strong.update(dict.fromkeys(face_hashes, ErasureCause.FACE))
        evidence.weak.update(dataset_hashes)
        pooled_hashes = select(PooledPhoto.sha256).where(PooledPhoto.person_id.in_(subject.person_ids))
        evidence.weak.update(connection.scalars(pooled_hashes))
        _add_decisions(connection, subject, person_decisions, evidence)
        _add_tags(connection, subject, evidence)
        _add_path_matches(connection, tombstones, evidence)
    else:
        cause = ErasureCause[subject.kind.name]
        evidence.strong.update(dict.fromkeys([*subject.hashes, *dataset_hashes], cause))
        for row in _iter_sightings(connection):
            if row.id in subject.sighting_ids or tombstones.blocks_sighting(row):
                evidence.sighting_ids.add(row.id)
                if row.sha256:
                    evidence.strong[row.sha256] = cause

    reassigned_hashes = {reassignment.sha256 for reassignment in evidence.reassignments}
    if subject.kind is not SubjectKind.SITE:
        for sha256 in _find_copies(connection, set(evidence.strong)) - reassigned_hashes:
            evidence.strong.setdefault(sha256, ErasureCause.COPY)
    weak_hashes = _find_copies(connection, evidence.weak) - reassigned_hashes - evidence.strong.keys()
    owned_hashes = set(find_other_owners(connection, subject, weak_hashes))
    # A photo that a dataset has under both names, and the catalog under neither, shows both people.
    unattributed_hashes = weak_hashes - owned_hashes - set(dataset_hashes)
    owned_hashes.update(find_dataset_owners(connection, subject, unattributed_hashes, frozen_datasets))
    hashes = evidence.strong.keys() | (weak_hashes - owned_hashes)
    sightings = {
        row.id: row for row in _iter_sightings(connection) if row.id in evidence.sighting_ids or row.sha256 in hashes
    }
    return ErasureScope(
        hashes=hashes,
        causes=dict.fromkeys(hashes, ErasureCause.TAGGED) | evidence.strong,
        sightings=sightings,
        sources=_find_sources(connection, subject, tombstones, sightings),
        reassignments=[reassignment for reassignment in evidence.reassignments if reassignment.sha256 not in hashes],
        doubtful_hashes=owned_hashes & evidence.weak,
    )


def find_other_owners(connection: Connection, subject: ErasureSubject, hashes: Collection[str]) -> dict[str, set[str]]:
    """Map each of `hashes` that people other than the subject have to the names of those people."""
    owner_id = func.coalesce(Verdict.person_id, Tag.person_id)
    query = (
        select(Photo.sha256, Person.id, Person.name)
        .select_from(Photo)
        .join(Sighting)
        .join(Tag)
        .outerjoin(Verdict, (Verdict.tag_id == Tag.id) & (Verdict.photo_id == Photo.id))
        .join(Person, Person.id == owner_id)
    )
    owners: dict[str, set[str]] = defaultdict(set)
    for batch in iter_chunks(sorted(hashes)):
        for sha256, person_id, name in connection.execute(query.where(Photo.sha256.in_(batch))):
            if person_id not in subject.person_ids:
                owners[sha256].add(name)
    return dict(owners)


def find_dataset_owners(
    connection: Connection, subject: ErasureSubject, hashes: set[str], frozen_datasets: Sequence[FrozenDataset]
) -> dict[str, set[str]]:
    """Like `find_other_owners`, but according to the labels in `frozen_datasets`."""
    if not hashes or not frozen_datasets:
        return {}
    roster = Roster(connection)
    owners: dict[str, set[str]] = defaultdict(set)
    for dataset in frozen_datasets:
        for row in dataset.iter_rows(("photo", "name")):
            sha256, name = row["photo"], row["name"]
            if name and sha256 in hashes and set(roster.find_ids(name)) - subject.person_ids:
                owners[sha256].add(name)
    return dict(owners)


def is_subject_source(
    person_option: str | None, subject: ErasureSubject, tombstones: Tombstones, roster: Roster
) -> bool:
    """Whether a source's `--person` option names the subject."""
    if not person_option:
        return False
    person_ids = roster.find_ids(person_option)
    return subject.person_ids.issuperset(person_ids) if person_ids else tombstones.contains(NAME, person_option)


def _add_decisions(
    connection: Connection, subject: ErasureSubject, person_decisions: PersonDecisions, evidence: _Evidence
) -> None:
    """Only the latest decision for a photo and a tagged person counts."""
    is_relevant = Decision.person_id.in_(subject.person_ids) | Decision.to_person_id.in_(subject.person_ids)
    query = select(Decision.id, Decision.sha256, Decision.person_id, Decision.action, Decision.to_person_id)
    query = query.where(Decision.sha256.in_(select(Decision.sha256).where(is_relevant))).order_by(Decision.id)
    latest_decisions = {(row.sha256, row.person_id): row for row in connection.execute(query)}
    for row in latest_decisions.values():
        if row.action not in (ReviewAction.KEEP, ReviewAction.REASSIGN):
            continue
        if (row.to_person_id or row.person_id) in subject.person_ids:
            evidence.strong[row.sha256] = ErasureCause.CONFIRMED
        elif row.person_id in subject.person_ids:
            target_id = person_decisions.resolve_id(row.to_person_id)
            evidence.reassignments.append(Reassignment(row.id, row.sha256, row.person_id, target_id))


def _add_tags(connection: Connection, subject: ErasureSubject, evidence: _Evidence) -> None:
    reassigned_keys = {(reassignment.sha256, reassignment.from_person_id) for reassignment in evidence.reassignments}
    other_verdict = aliased(Verdict)
    is_kept_as_other = exists().where(
        other_verdict.face_id == Verdict.face_id,
        other_verdict.state == PhotoState.KEPT,
        other_verdict.person_id.not_in(subject.person_ids),
    )
    other_tag = aliased(Tag)
    has_other_tag = exists().where(
        other_tag.sighting_id == Tag.sighting_id, other_tag.person_id.not_in(subject.person_ids)
    )
    query = (
        select(Tag.sighting_id, Tag.person_id, Photo.sha256, Verdict.state, Verdict.reason)
        .add_columns(is_kept_as_other.label("is_kept_as_other"), has_other_tag.label("has_other_tag"))
        .select_from(Tag)
        .join(Sighting)
        .outerjoin(Photo, Photo.id == Sighting.photo_id)
        .outerjoin(Verdict, (Verdict.tag_id == Tag.id) & (Verdict.photo_id == Sighting.photo_id))
        .where(Tag.person_id.in_(subject.person_ids))
    )
    for tag in connection.execute(query):
        if (tag.sha256, tag.person_id) in reassigned_keys:
            continue
        if tag.sha256 is None or not tag.has_other_tag:
            evidence.sighting_ids.add(tag.sighting_id)
        if tag.sha256 is None:
            continue
        is_refuted = tag.reason in REFUTING_REASONS or (tag.is_kept_as_other and tag.state is not PhotoState.KEPT)
        # A duplicate inherits strong evidence from its best copy, through `_find_copies`.
        if is_refuted or tag.reason is Reason.DUPLICATE:
            evidence.weak.add(tag.sha256)
        else:
            evidence.strong.setdefault(tag.sha256, ErasureCause.TAGGED)


def _add_path_matches(connection: Connection, tombstones: Tombstones, evidence: _Evidence) -> None:
    has_person = select(Tag.id).where(Tag.person_id.is_not(None)).limit(1)
    for row in _iter_sightings(connection):
        if not tombstones.contains_erased_name(row.origin.removeprefix(row.location)):
            continue
        if row.sha256:
            evidence.weak.add(row.sha256)
        elif connection.scalar(has_person.where(Tag.sighting_id == row.id)) is None:
            evidence.sighting_ids.add(row.id)


def _iter_sightings(connection: Connection) -> Iterator[ScopedSighting]:
    query = select(Sighting.id, Sighting.source_id, Sighting.origin, Sighting.version)
    query = query.add_columns(Sighting.page, Sighting.author, Sighting.owner, Sighting.item, Sighting.original_sha256)
    query = query.add_columns(Source.location, Photo.sha256)
    return starmap(ScopedSighting, connection.execute(query.select_from(Sighting).join(Source).outerjoin(Photo)))


def _find_copies(connection: Connection, hashes: set[str]) -> set[str]:
    """Return the transitive closure of `hashes` under the confirmed-copy relation."""
    first_face = aliased(FaceRow)
    second_face = aliased(FaceRow)
    first_photo = aliased(Photo)
    second_photo = aliased(Photo)
    pairs = (
        select()
        .select_from(FacePair)
        .join(first_face, first_face.id == FacePair.face_id)
        .join(second_face, second_face.id == FacePair.other_id)
        .join(first_photo, first_photo.id == first_face.photo_id)
        .join(second_photo, second_photo.id == second_face.photo_id)
        .where(FacePair.likeness >= DUPLICATE_THRESHOLD)
    )
    closure: set[str] = set()
    frontier = hashes
    while frontier:
        closure |= frontier
        directions = product(iter_chunks(sorted(frontier)), permutations((first_photo.sha256, second_photo.sha256)))
        queries = (
            pairs.add_columns(copy_column).where(source_column.in_(batch))
            for batch, (source_column, copy_column) in directions
        )
        frontier = {sha256 for query in queries for sha256 in connection.scalars(query)} - closure
    return closure


def _find_sources(
    connection: Connection, subject: ErasureSubject, tombstones: Tombstones, sightings: dict[int, ScopedSighting]
) -> dict[int, str]:
    """Return the sources that refer to the subject and have no sighting left."""
    deleted_counts = Counter(row.source_id for row in sightings.values())
    roster = Roster(connection)
    count_sightings = select(func.count()).select_from(Sighting)
    sources = {}
    for source in connection.execute(select(Source.id, Source.location, Source.options)).all():
        refers_to_subject = (
            tombstones.redact(source.location) != source.location
            or is_subject_source(source.options.get("person"), subject, tombstones, roster)
            or tombstones.blocks_credit(source.location, None)
            or source.location == subject.url
        )
        if not refers_to_subject:
            continue
        if connection.scalar(count_sightings.where(Sighting.source_id == source.id)) == deleted_counts[source.id]:
            sources[source.id] = source.location
    return sources
