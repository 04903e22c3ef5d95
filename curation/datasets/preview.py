"""A preview of the groups and curriculum that `freeze` would write. Planning is slow, so callers cache the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, func, select

from curation.arrays import Ints
from curation.catalog import curriculum
from curation.catalog.tables.collection import Person, Photo
from curation.catalog.tables.people import CurriculumPin, PersonDecision, StageOrder
from curation.catalog.tables.verdicts import Decision, Verdict
from curation.datasets.candidates import is_in_curriculum
from curation.datasets.info import PlanSummary
from curation.datasets.plan import DatasetPlan, get_pinned_stages
from curation.datasets.summary import summarize_plan
from curation.enums import PhotoState
from curation.reports import statistics

PREVIEW_CACHE_KEY = "preview"
_MAX_SAMPLE_FACES = 60
_MAX_DISPLAYED_PINS = 200


class DatasetPreview(PlanSummary):
    """The keys are stored in the catalog's cache."""

    free: list[int]
    """The number of unpinned faces of each difficulty."""
    pinned: list[int]
    """The number of pinned faces in each training stage."""
    samples: list[list[int]]
    """For each difficulty, the tag ids of some unpinned faces, from easy to hard."""


class PreviewFace(NamedTuple):
    tag_id: int
    face_id: int
    person_id: int
    name: str
    sha256: str


@dataclass(frozen=True)
class StagePreview:
    difficulty: int
    """From 0 for the easiest."""
    photo_count: int
    faces: list[PreviewFace]
    """Pinned faces, then the others from easy to hard."""
    is_photo_pin: dict[int, bool]
    """For each pinned face's tag, whether the pin is the photo's own rather than its person's."""


def compute_preview_fingerprint(connection: Connection, settings: object) -> str:
    """Return a hash of the preview's inputs, except the stage order, which `list_stage_previews` applies."""
    catalog_statistics = statistics.read_statistics(connection)
    latest_decision_ids = [connection.scalar(select(func.max(table.id))) for table in (Decision, PersonDecision)]
    pins = sorted(curriculum.read_pins(connection).items())
    return statistics.hash_values(
        sorted(map(repr, catalog_statistics.funnel.counts.items())),
        catalog_statistics.groups_fingerprint,
        latest_decision_ids,
        pins,
        settings,
    )


def compute_dataset_fingerprint(connection: Connection, settings: object) -> str:
    """Return a hash of the inputs of `freeze`, including the stage order."""
    order = connection.scalars(select(StageOrder.stage).order_by(StageOrder.position)).all()
    return statistics.hash_values(compute_preview_fingerprint(connection, settings), order)


def build_preview(connection: Connection, plan: DatasetPlan) -> DatasetPreview:
    """Return the summary of `plan`, with a sample of the faces of each difficulty."""
    web_entries = plan.entries[is_in_curriculum(plan.entries)]
    is_pinned = get_pinned_stages(web_entries, curriculum.read_pins(connection)) >= 0
    unpinned_by_difficulty = [
        web_entries[~is_pinned & (web_entries.stage == plan.stage_order.index(difficulty))]
        for difficulty in sorted(plan.stage_order)
    ]
    return {
        **summarize_plan(plan),
        "free": [len(faces) for faces in unpinned_by_difficulty],
        "pinned": np.bincount(web_entries.stage[is_pinned], minlength=len(unpinned_by_difficulty)).tolist(),
        "samples": [_sample_evenly(faces.tag_id[np.argsort(faces.rank)]) for faces in unpinned_by_difficulty],
    }


def list_stage_previews(connection: Connection, preview: Mapping[str, Any]) -> list[StagePreview]:
    """Return the stages of a cached `DatasetPreview` in training order, with the current stage order and pins."""
    stage_order = curriculum.read_stage_order(connection, len(preview["free"]))
    pins = curriculum.read_pins(connection)
    faces_by_tag = _read_faces(connection, [tag_id for tag_ids in preview["samples"] for tag_id in tag_ids])
    pinned_stages = {
        tag_id: pins.get((face.person_id, face.sha256), pins.get((face.person_id, "")))
        for tag_id, face in faces_by_tag.items()
    }
    previews = []
    for stage, difficulty in enumerate(stage_order):
        stage_faces = [face for tag_id, face in faces_by_tag.items() if pinned_stages[tag_id] == stage]
        pinned_faces = _select_pinned_faces(stage_faces, pins)
        unpinned_faces = [
            faces_by_tag[tag_id]
            for tag_id in preview["samples"][difficulty]
            if tag_id in faces_by_tag and pinned_stages[tag_id] is None
        ]
        photo_count = preview["free"][difficulty] + preview["pinned"][stage]
        is_photo_pin = {face.tag_id: (face.person_id, face.sha256) in pins for face in pinned_faces}
        previews.append(StagePreview(difficulty, photo_count, pinned_faces + unpinned_faces, is_photo_pin))
    return previews


def _read_faces(connection: Connection, tag_ids: list[int]) -> dict[int, PreviewFace]:
    """Return the kept and pending-review faces of `tag_ids` and of the people with a pin, by tag id."""
    query = (
        select(Verdict.state, Verdict.tag_id, Verdict.face_id, Verdict.person_id, Person.name, Photo.sha256)
        .join(Person, Person.id == Verdict.person_id)
        .join(Photo, Photo.id == Verdict.photo_id)
    )
    pinned_person_ids = select(CurriculumPin.person_id).limit(_MAX_DISPLAYED_PINS)
    return {
        row.tag_id: PreviewFace._make(row[1:])
        for condition in (Verdict.tag_id.in_(tag_ids), Verdict.person_id.in_(pinned_person_ids))
        for row in connection.execute(query.where(condition))
        if row.face_id and row.state in (PhotoState.KEPT, PhotoState.REVIEW)
    }


def _sample_evenly(tag_ids: Ints) -> list[int]:
    positions = np.linspace(0, len(tag_ids) - 1, min(len(tag_ids), _MAX_SAMPLE_FACES))
    return [int(tag_ids[round(position)]) for position in positions]


def _select_pinned_faces(faces: list[PreviewFace], pins: Mapping[tuple[int, str], int]) -> list[PreviewFace]:
    """Return one face for each pin: every pinned photo, and one photo of each pinned person."""
    faces_by_pin = {}
    for face in faces:
        photo_pin = (face.person_id, face.sha256)
        faces_by_pin[photo_pin if photo_pin in pins else (face.person_id, "")] = face
    return list(faces_by_pin.values())
