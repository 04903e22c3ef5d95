"""Estimates the groups of people who have none, if the project has turned that on."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
from sqlalchemy import Connection, delete, insert, select

from curation.arrays import Floats, Pixels
from curation.catalog.faces import load_embedding_matrix, load_embeddings_by_face
from curation.catalog.groups import GroupBasis, load_group_memberships
from curation.catalog.tables.analysis import Embedding, FaceRow
from curation.catalog.tables.people import GroupEstimate
from curation.catalog.tables.verdicts import Verdict
from curation.config.settings import GroupSettings
from curation.enums import PhotoState
from curation.faces.embedding import embedders
from curation.faces.face import Face
from curation.groups import siglip
from curation.groups.voting import MAX_VOTING_PHOTOS, GroupVote, aggregate_group_votes
from curation.matching.cohort_prior import load_cohort_prior
from curation.project import Project
from curation.steps.embedding import FaceVectorStep
from curation.steps.executor import Executor
from curation.steps.workers.face_vectors import FeatureExtractor

_MODEL_NAME_PREFIX = "groups-"


@dataclass(frozen=True)
class EstimateGroupsStep(FaceVectorStep):
    """Stores each face's group probabilities as an embedding under `model_name`."""

    name = "estimate_groups"
    title = "Estimating groups"
    batch_size = 8

    descriptions: siglip.GroupDescriptions

    def create_extractor(self) -> FeatureExtractor:
        return partial(_extract_group_probabilities, self.descriptions, self.model_name)


def estimate_groups(project: Project, settings: GroupSettings, embedder: str, executor: Executor) -> None:
    """Replace all group estimates. If `settings.estimate` is false, delete them and the per-face probabilities."""
    descriptions = siglip.get_group_descriptions(settings)
    model_name = _MODEL_NAME_PREFIX + hashlib.sha256(repr((siglip.REVISION, descriptions)).encode()).hexdigest()[:12]
    votes_by_person = {}
    is_stale = Embedding.model.startswith(_MODEL_NAME_PREFIX)
    if settings.estimate:
        with project.catalog.read() as connection:
            person_ids_by_face = _select_voting_faces(connection, settings)
        executor.run_step(EstimateGroupsStep(project.store, model_name, list(person_ids_by_face), descriptions))
        votes_by_person = _compute_votes(project, model_name, embedder, person_ids_by_face)
        is_stale &= Embedding.model != model_name
    rows = [
        {
            "person_id": person_id,
            "group": settings.names[vote.group_index],
            "confidence": vote.confidence,
            "photos": vote.photo_count,
            "accepted": vote.accepted,
            "model": model_name,
        }
        for person_id, vote in votes_by_person.items()
    ]
    with project.catalog.write() as connection:
        connection.execute(delete(Embedding).where(is_stale))
        connection.execute(delete(GroupEstimate))
        if rows:
            connection.execute(insert(GroupEstimate), rows)


def _compute_votes(
    project: Project, model_name: str, embedder: str, person_ids_by_face: dict[int, int]
) -> dict[int, GroupVote]:
    with project.catalog.read() as connection:
        probabilities_by_face = load_embeddings_by_face(connection, model_name, person_ids_by_face)
        vectors = load_embedding_matrix(connection, embedders.get_model_name(embedder), list(probabilities_by_face))
    probabilities = np.array(list(probabilities_by_face.values()))
    person_ids = np.array([person_ids_by_face[face_id] for face_id in probabilities_by_face], np.int64)
    return aggregate_group_votes(probabilities, vectors, person_ids, load_cohort_prior(embedder))


def _select_voting_faces(connection: Connection, settings: GroupSettings) -> dict[int, int]:
    """Map face id to person id for the best kept faces (unmasked, then largest) of people with no assigned group."""
    assigned_person_ids = {
        member_id
        for member_id, membership in load_group_memberships(connection, settings).items()
        if membership.basis is not GroupBasis.ESTIMATE
    }
    query = (
        select(Verdict.person_id, FaceRow.id)
        .join(FaceRow, FaceRow.id == Verdict.face_id)
        .where(Verdict.state == PhotoState.KEPT)
    )
    person_ids_by_face = {}
    face_counts = Counter[int]()
    for person_id, face_id in connection.execute(query.order_by(FaceRow.masked, FaceRow.size.desc(), FaceRow.id)):
        if (
            person_id is not None
            and person_id not in assigned_person_ids
            and face_counts[person_id] < MAX_VOTING_PHOTOS
        ):
            person_ids_by_face[face_id] = person_id
            face_counts[person_id] += 1
    return person_ids_by_face


def _extract_group_probabilities(
    descriptions: siglip.GroupDescriptions, model_name: str, faces: list[tuple[Pixels, Face]]
) -> dict[str, Floats]:
    return {model_name: siglip.predict_group_probabilities(descriptions, faces)}
