"""Searches the catalog for a person's face in photos that are not tagged with them.

Bystanders' embeddings are computed for the search, and are not stored. `face_similarity` has the algorithm.
"""

import operator
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, case, exists, func, select

from curation.arrays import Floats
from curation.catalog.database import iter_chunks
from curation.catalog.faces import load_embedding_matrix
from curation.catalog.tables.analysis import FaceRow
from curation.catalog.tables.collection import Photo, Sighting, Tag
from curation.catalog.tables.verdicts import Verdict
from curation.config.settings import CurateSettings
from curation.enums import PhotoState, Reason
from curation.erasure.face_similarity import SUBJECT_ID, find_similar_faces
from curation.erasure.scope import REFUTING_REASONS
from curation.faces.embedding import embedders
from curation.matching.cohort_prior import load_cohort_prior
from curation.runtime import worker_process
from curation.runtime.process_pool import map_in_processes
from curation.runtime.progress import track_progress
from curation.steps.embedding import EmbedStep
from curation.store.base import PhotoStore
from curation.text.plurals import format_count

_FACE_DTYPE = [("id", "i8"), ("owner", "i8"), ("masked", "?")]
_MIN_FACES_PER_WORKER = 250
_PROFILE_YAW = 35
_UNCONFIRMED_REASONS = (Reason.WRONG_PERSON, Reason.REJECTED, Reason.DOUBTFUL, Reason.TWO_PEOPLE, Reason.LABEL_CONFLICT)
"""A tag whose verdict has one of these reasons is no evidence of who the face is."""


@dataclass
class FaceMatches:
    """The SHA-256 digests of the photos with a matching face."""

    certain_hashes: set[str] = field(default_factory=set)
    """The person is in the photo, as a bystander or under a wrong tag."""
    suspect_hashes: set[str] = field(default_factory=set)
    """The matching face is in the unlabeled pool."""
    uncertain_hashes: set[str] = field(default_factory=set)
    """The match is weak, or the face is kept under another name."""
    caveats: list[str] = field(default_factory=list)
    """What the search could not judge, for the preview."""


def search_faces(
    connection: Connection, store: PhotoStore, person_ids: Collection[int], settings: CurateSettings
) -> FaceMatches:
    """Compare the faces of the merged people `person_ids` with all others of at least `settings.min_face` pixels."""
    matches = FaceMatches()
    is_usable = FaceRow.size >= settings.min_face
    is_tagged = _is_in_tagged_photo(person_ids)
    reference_ids = _select_reference_faces(connection, person_ids, is_usable, is_tagged)
    if not reference_ids:
        matches.caveats.append("any photo, because the project has no usable face of this person to compare with")
        return matches
    faces = _read_faces(connection, reference_ids, is_usable, is_tagged)
    face_ids = faces["id"].tolist()
    model = embedders.get_model_name(settings.embedder)
    step = EmbedStep(store, model, (), settings.embedder)
    vectors = _load_or_compute_embeddings(connection, step, face_ids, settings.workers)
    is_verified = _has_kept_face(connection, person_ids)
    prior = load_cohort_prior(settings.embedder)
    for row, is_certain in find_similar_faces(vectors, faces["owner"], faces["masked"], prior, is_verified):
        _add_match(connection, matches, face_ids[row], is_certain, person_ids)
    unreadable_count = int((~vectors.any(axis=1)).sum())
    matches.caveats += _describe_unjudged_faces(connection, is_usable, is_tagged, unreadable_count)
    return matches


def _describe_unjudged_faces(
    connection: Connection, is_usable: ColumnElement[bool], is_tagged: ColumnElement[bool], unreadable_count: int
) -> list[str]:
    """Count the faces that no name is confirmed for, and that the search skips or cannot rule out."""
    is_kept = exists().where(
        Verdict.face_id == FaceRow.id, Verdict.state == PhotoState.KEPT, Verdict.person_id.is_not(None)
    )
    is_hard = FaceRow.masked | (func.abs(FaceRow.yaw) > _PROFILE_YAW)
    query = select(func.count().filter(~is_usable), func.count().filter(is_usable, is_hard)).select_from(FaceRow)
    small_count, hard_count = connection.execute(query.where(~is_tagged, ~is_kept)).one()
    counts_by_description = {
        "under curate.min_face": small_count,
        "whose photo is missing from the store": unreadable_count,
        "with a mask or in profile, where the search misses many": hard_count,
    }
    return [
        f"{format_count(count, 'face')} {description}" for description, count in counts_by_description.items() if count
    ]


def _is_in_tagged_photo(person_ids: Collection[int]) -> ColumnElement[bool]:
    # A photo whose tag was refuted or reassigned may remain, so its other faces are searched.
    is_refuted = exists().where(
        Verdict.tag_id == Tag.id, Verdict.person_id.not_in(person_ids) | Verdict.reason.in_(REFUTING_REASONS)
    )
    photo_ids = select(Sighting.photo_id).join(Tag).where(Tag.person_id.in_(person_ids), ~is_refuted.correlate(Tag))
    return FaceRow.photo_id.in_(photo_ids)


def _has_kept_face(connection: Connection, person_ids: Collection[int]) -> bool:
    query = select(Verdict.tag_id).where(Verdict.person_id.in_(person_ids), Verdict.state == PhotoState.KEPT)
    return connection.scalar(query.limit(1)) is not None


def _read_faces(
    connection: Connection, reference_ids: set[int], is_usable: ColumnElement[bool], is_tagged: ColumnElement[bool]
) -> NDArray[np.void]:
    """Return the reference faces and the faces to search as _FACE_DTYPE records, with `find_similar_faces`' owners."""
    kept_person = func.min(case((Verdict.state == PhotoState.KEPT, Verdict.person_id)))
    kept_person_id = select(kept_person).where(Verdict.face_id == FaceRow.id).scalar_subquery()
    query = select(FaceRow.id, func.coalesce(kept_person_id, -FaceRow.id), FaceRow.masked, is_tagged).where(is_usable)
    rows = connection.execute(query.order_by(FaceRow.id), execution_options={"yield_per": 2000})
    face_records = (
        (face_id, SUBJECT_ID if face_id in reference_ids else owner_id, is_masked)
        for face_id, owner_id, is_masked, has_subject_tag in rows
        if face_id in reference_ids or not has_subject_tag
    )
    return np.fromiter(face_records, _FACE_DTYPE)


def _add_match(
    connection: Connection, matches: FaceMatches, face_id: int, is_certain: bool, person_ids: Collection[int]
) -> None:
    """Add the photo of `face_id` to one set of `matches`, according to `is_certain` and the face's verdicts."""
    query = select(Photo.sha256, Verdict.person_id, Verdict.state, Verdict.reason).select_from(FaceRow).join(Photo)
    query = query.outerjoin(Verdict, Verdict.face_id == FaceRow.id).where(FaceRow.id == face_id)
    verdicts = connection.execute(query).all()
    sha256 = verdicts[0].sha256
    active_verdicts = [row for row in verdicts if row.state in (PhotoState.KEPT, PhotoState.REVIEW)]
    is_unclaimed = all(row.reason in _UNCONFIRMED_REASONS for row in verdicts if row.person_id)
    if any(row.person_id is None or row.reason in (Reason.TOO_FEW, Reason.LIKE_ERASED) for row in active_verdicts):
        matches.suspect_hashes.add(sha256)
    elif is_certain and is_unclaimed and not _is_unjudged_subject(connection, face_id, person_ids):
        matches.certain_hashes.add(sha256)
    else:
        matches.uncertain_hashes.add(sha256)


def _is_unjudged_subject(connection: Connection, face_id: int, person_ids: Collection[int]) -> bool:
    """Whether the face is the largest in a photo that has another person's tag without a verdict."""
    photo_id = select(FaceRow.photo_id).where(FaceRow.id == face_id).scalar_subquery()
    has_verdict = exists().where(Verdict.tag_id == Tag.id, Verdict.photo_id == Sighting.photo_id)
    unjudged_tags = select(Tag.id).join(Sighting).where(Sighting.photo_id == photo_id, Tag.person_id.not_in(person_ids))
    if connection.scalar(unjudged_tags.where(~has_verdict).limit(1)) is None:
        return False
    faces = FaceRow.__table__.alias()
    largest_face = select(faces.c.id).where(faces.c.photo_id == photo_id).order_by(faces.c.size.desc()).limit(1)
    return bool(connection.scalar(largest_face) == face_id)


def _select_reference_faces(
    connection: Connection, person_ids: Collection[int], is_usable: ColumnElement[bool], is_tagged: ColumnElement[bool]
) -> set[int]:
    """Return the ids of the person's kept faces, else their unrefuted faces, else each uncurated photo's largest."""
    verdict_query = (
        select(Verdict.face_id, Verdict.state, Verdict.reason).join(FaceRow).where(Verdict.person_id.in_(person_ids))
    )
    verdicts = connection.execute(verdict_query.where(is_usable)).all()
    size_query = select(FaceRow.photo_id, FaceRow.id).where(is_usable, is_tagged).order_by(FaceRow.size, FaceRow.id)
    return (
        {row.face_id for row in verdicts if row.state is PhotoState.KEPT}
        or {row.face_id for row in verdicts if row.reason not in REFUTING_REASONS}
        or set(dict(connection.execute(size_query).all()).values()).difference(row.face_id for row in verdicts)
    )


def _load_or_compute_embeddings(
    connection: Connection, step: EmbedStep, face_ids: list[int], worker_count: int | None
) -> Floats:
    """Return one row for each of `face_ids`, computing the embeddings that are not stored. A failure leaves zeros."""
    matrix = load_embedding_matrix(connection, step.model_name, face_ids)
    missing_rows = {face_ids[row]: row for row in np.flatnonzero(~np.asarray(matrix.any(axis=1)))}
    batches = (step.prepare_batch(connection, batch) for batch in iter_chunks(list(missing_rows), step.batch_size))
    worker_count = min(worker_count or worker_process.count_cpus(), len(missing_rows) // _MIN_FACES_PER_WORKER)
    with track_progress("Searching bystanders", len(missing_rows), "faces") as advance:
        for vectors_by_face in map_in_processes(operator.call, batches, worker_count):
            for face_id, vectors in vectors_by_face.items():
                if not matrix.shape[1]:
                    matrix = np.zeros((len(face_ids), len(vectors[step.model_name])), np.float32)
                matrix[missing_rows[face_id]] = vectors[step.model_name]
            advance(len(vectors_by_face))
    return matrix
