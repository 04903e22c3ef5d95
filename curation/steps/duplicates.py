"""Proposes pairs of faces that may be copies, and compares their pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from sqlalchemy import Connection, bindparam, func, insert, select, update

from curation.arrays import Ints, VectorRows
from curation.catalog.faces import load_embedding_matrix, load_stored_faces
from curation.catalog.tables.analysis import FacePair, FaceRow
from curation.duplicates import registration
from curation.duplicates.index import FaceIndex
from curation.matching.cohort_prior import estimate_cohort_prior
from curation.project import Project
from curation.steps.base import Step
from curation.steps.executor import Executor
from curation.steps.workers.face_vectors import PairSimilarities, compute_pair_similarities
from curation.store.base import PhotoStore
from curation.verdicts.records import FaceEmbeddings, TaggedPhoto, get_person_ids

_RADIUS_FRACTION = 0.2
"""For `CohortPrior.interpolate_distance`: an edited copy is seldom much farther than another photo of the person."""


def find_duplicate_pairs(
    project: Project, model_name: str, items: list[TaggedPhoto], embeddings: FaceEmbeddings, executor: Executor
) -> list[tuple[int, int]]:
    """Compare the new faces among `items` with their neighbors, and return all pairs of duplicate face ids."""
    unique_items = list({item.face.id: item for item in items if item.face}.values())
    if not unique_items:
        return []
    vectors = embeddings.get_vectors(unique_items)
    person_ids = get_person_ids(unique_items)
    cohort_prior = embeddings.cohort_prior or estimate_cohort_prior(vectors, person_ids)
    face_ids = np.array([item.face.id for item in unique_items if item.face], np.int64)
    radius = cohort_prior.interpolate_distance(_RADIUS_FRACTION)
    propose_duplicate_pairs(project, model_name, face_ids, vectors, person_ids, radius)
    executor.run_step(CompareDuplicatesStep(project.store))
    with project.catalog.read() as connection:
        return load_duplicate_pairs(connection)


def propose_duplicate_pairs(
    project: Project, model_name: str, face_ids: Ints, vectors: VectorRows, person_ids: Ints, radius: float
) -> None:
    """Update the face index, and insert a `FacePair` for each new face's neighbors that have a similar thumbnail.

    `radius` is the largest embedding distance of a neighbor. `CompareDuplicatesStep` then compares the pairs' pixels.
    """
    index_path = project.index_directory / f"{model_name}.faiss"
    for stale_path in set(project.index_directory.glob("*.faiss")) - {index_path}:
        stale_path.unlink()
    index = FaceIndex(index_path, vectors[:1].shape[1])
    if np.array_equal(np.sort(index.ids), np.sort(face_ids)):
        return
    with project.catalog.read() as connection:
        is_non_frontal = func.abs(FaceRow.yaw) > registration.MAX_STABLE_YAW
        unstable_ids = np.fromiter(
            connection.scalars(select(FaceRow.id).where(FaceRow.masked | is_non_frontal)), np.int64
        )
    for pairs in index.update(face_ids, vectors, person_ids, radius):
        if not len(pairs):
            continue
        unique_pairs = np.unique(np.sort(pairs, axis=1)[:, ::-1], axis=0)  # the larger id first, as in FacePair
        with project.catalog.read() as connection:
            similar_pairs = _filter_by_thumbnail(connection, unique_pairs, unstable_ids)
        with project.catalog.write() as connection:
            _insert_new_pairs(connection, similar_pairs)
    index.save()


def _filter_by_thumbnail(connection: Connection, pairs: Ints, unstable_ids: Ints) -> set[tuple[int, int]]:
    """Return the (n, 2) `pairs` whose thumbnails are similar, with a lower threshold for faces in `unstable_ids`."""
    thumbnails = [load_embedding_matrix(connection, registration.THUMBNAIL_MODEL_NAME, ids.tolist()) for ids in pairs.T]
    is_unstable = np.isin(pairs, unstable_ids).any(axis=1)
    thresholds = np.where(is_unstable, registration.RELAXED_THUMBNAIL_THRESHOLD, registration.THUMBNAIL_THRESHOLD)
    is_similar = registration.compute_thumbnail_similarity(*thumbnails) >= thresholds
    return {(face_id, other_id) for face_id, other_id in pairs[is_similar].tolist()}


def _insert_new_pairs(connection: Connection, pairs: set[tuple[int, int]]) -> None:
    face_ids = {face_id for face_id, _ in pairs}
    existing_query = select(FacePair.face_id, FacePair.other_id).where(FacePair.face_id.in_(face_ids))
    new_pairs = pairs.difference(map(tuple, connection.execute(existing_query)))
    if new_pairs:
        rows = [{"face_id": face_id, "other_id": other_id} for face_id, other_id in sorted(new_pairs)]
        connection.execute(insert(FacePair), rows)


def load_duplicate_pairs(connection: Connection) -> list[tuple[int, int]]:
    """Return the pairs of face ids whose pixels were compared and found to be duplicates."""
    query = select(FacePair.face_id, FacePair.other_id).where(FacePair.likeness >= registration.DUPLICATE_THRESHOLD)
    return [(face_id, other_id) for face_id, other_id in connection.execute(query)]


@dataclass(frozen=True)
class CompareDuplicatesStep(Step[PairSimilarities]):
    """Computes the pixel similarity of each `FacePair` that has none. Its ids are `FacePair.face_id` values."""

    name = "compare"
    title = "Comparing possible copies"
    unit = "faces"

    store: PhotoStore

    def list_pending_ids(self, connection: Connection) -> Sequence[int]:
        query = select(FacePair.face_id).where(FacePair.likeness.is_(None))
        return sorted(set(connection.scalars(query)))

    def prepare_batch(self, connection: Connection, ids: Sequence[int]) -> Callable[[], PairSimilarities]:
        query = select(FacePair.face_id, FacePair.other_id).where(FacePair.face_id.in_(ids))
        pairs = [
            (face_id, other_id) for face_id, other_id in connection.execute(query.where(FacePair.likeness.is_(None)))
        ]
        return partial(
            compute_pair_similarities,
            self.store,
            pairs,
            load_stored_faces(connection, {member_id for pair in pairs for member_id in pair}),
        )

    def save_result(self, connection: Connection, ids: Sequence[int], result: PairSimilarities) -> None:
        statement = update(FacePair).where(FacePair.face_id == bindparam("a"), FacePair.other_id == bindparam("b"))
        if result:
            connection.execute(
                statement,
                [
                    {"a": face_id, "b": other_id, "likeness": similarity}
                    for (face_id, other_id), similarity in result.items()
                ],
            )

    def mark_failed(self, connection: Connection, crashing_id: int) -> None:
        statement = update(FacePair).where(FacePair.face_id == crashing_id, FacePair.likeness.is_(None))
        connection.execute(statement.values(likeness=0))
