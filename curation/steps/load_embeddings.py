"""Loads the embeddings of candidate faces for the verdict rules, computing those that are missing."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from curation.arrays import Floats
from curation.catalog.faces import load_embedding_matrix
from curation.config.settings import CurateSettings
from curation.matching.cohort_prior import load_cohort_prior
from curation.project import Project
from curation.steps.embedding import EmbedStep, EmbedTurnedStep, EmbedUpperStep, FaceVectorStep
from curation.steps.executor import Executor
from curation.steps.load_samples import load_sample_embeddings
from curation.verdicts.records import CandidateFace, FaceEmbeddings, TaggedPhoto

_MIN_UPPER_COHORT_PEOPLE = 40
"""The number of people who get an upper-face embedding to form a cohort, once any person needs one."""


def load_full_face_embeddings(
    project: Project, settings: CurateSettings, model_name: str, items: list[TaggedPhoto], executor: Executor
) -> FaceEmbeddings:
    """Return the full-face embeddings of the candidates of `items`, and set each candidate's `row`."""
    faces = list({face.id: face for item in items for face in item.candidates}.values())
    for row, face in enumerate(faces):
        face.row = row
    step = EmbedStep(project.store, model_name, [face.id for face in faces], settings.embedder)
    matrix = _compute_embedding_matrix(project, step, items, executor)
    samples = load_sample_embeddings(settings.embedder, model_name)
    return FaceEmbeddings(matrix, matrix[:0], load_cohort_prior(settings.embedder), samples)


def load_upper_face_embeddings(
    project: Project,
    settings: CurateSettings,
    model_name: str,
    items: list[TaggedPhoto],
    embeddings: FaceEmbeddings,
    executor: Executor,
) -> FaceEmbeddings:
    """Return `embeddings` with the upper-face embeddings that masked faces require, and set each `upper_row`."""
    faces = _select_upper_face_candidates(items)
    for item in items:
        for face in item.candidates:
            face.upper_row = -1
    for row, face in enumerate(faces):
        face.upper_row = row
    step = EmbedUpperStep(project.store, f"{model_name}/upper2", [face.id for face in faces], settings.embedder)
    matrix = _compute_embedding_matrix(project, step, items, executor)
    upper_samples = load_sample_embeddings(settings.embedder, model_name, is_upper_face=True) if faces else None
    return replace(embeddings, upper_face=matrix, upper_samples=upper_samples)


def load_second_views(
    project: Project, settings: CurateSettings, model_name: str, executor: Executor, faces: list[CandidateFace]
) -> dict[int, Floats]:
    """Return a second full-face embedding by id for each of the turned `faces` whose photo is in the store."""
    face_ids = sorted({face.id for face in faces})
    step = EmbedTurnedStep(project.store, f"{model_name}/turned", face_ids, settings.embedder, settings.detector)
    executor.run_step(step)
    with project.catalog.read() as connection:
        matrix = load_embedding_matrix(connection, step.model_name, face_ids)
    return {face_id: vector for face_id, vector in zip(face_ids, matrix, strict=True) if vector.any()}


def _compute_embedding_matrix(
    project: Project, step: FaceVectorStep, items: list[TaggedPhoto], executor: Executor
) -> Floats:
    """Run `step`, and return one row for each of `step.face_ids`.

    A face whose photo is missing from the store gets a row of zeros, and is removed from the candidates of `items`.
    """
    executor.run_step(step)
    with project.catalog.read() as connection:
        matrix = load_embedding_matrix(connection, step.model_name, step.face_ids)
    missing_ids = {step.face_ids[row] for row in np.flatnonzero(~matrix.any(axis=1)).tolist()}
    if missing_ids:
        for item in items:
            item.candidates = [face for face in item.candidates if face.id not in missing_ids]
    return matrix


def _select_upper_face_candidates(items: list[TaggedPhoto]) -> list[CandidateFace]:
    """Return all faces of the people who have a masked face and several photos, plus other faces for a cohort."""
    items_by_person: dict[int, list[TaggedPhoto]] = defaultdict(list)
    for item in items:
        if item.person_id is not None and item.candidates:
            items_by_person[item.person_id].append(item)
    selected_faces = []
    for person_items in items_by_person.values():
        person_faces = [face for item in person_items for face in item.candidates]
        if len(person_items) > 1 and any(face.masked for face in person_faces):
            selected_faces += person_faces
    if not selected_faces:
        return []
    # Iterating in reverse leaves each person's first single-face photo in the dictionary.
    single_faces_by_person = {
        item.person_id: item.candidates
        for item in reversed(items)
        if item.person_id and not item.second_face_prominence
    }
    cohort_groups = [faces for _, faces in sorted(single_faces_by_person.items()) if faces]
    for faces in cohort_groups[:_MIN_UPPER_COHORT_PEOPLE]:
        selected_faces += faces
    return list({face.id: face for face in selected_faces}.values())
