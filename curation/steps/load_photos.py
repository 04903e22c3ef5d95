"""Loads tagged photos, with their faces and reviewers' decisions, as the input of the verdict rules."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, case, literal, select

from curation.arrays import Floats
from curation.catalog.annotations import BOX_COLUMNS, SourceBox
from curation.catalog.person_decisions import PersonDecisions
from curation.catalog.tables.analysis import Analysis, FaceRow
from curation.catalog.tables.collection import Photo, Sighting, Source, Tag
from curation.catalog.tables.provenance import ErasedLookalike
from curation.catalog.tables.verdicts import Decision, Verdict
from curation.enums import PhotoState, Reason, ReviewAction, SourceRole, SplitKind
from curation.faces.face import (
    CONFIDENT_SCORE,
    MIN_DECISION_OVERLAP,
    MIN_FOREGROUND_PROMINENCE,
    compute_box_prominence,
    compute_iou,
)
from curation.verdicts.records import CandidateFace, TaggedPhoto, get_most_prominent

_UNCONFIDENT_PROMINENCE_FACTOR = 0.3


@dataclass(frozen=True)
class _DetectedFaces:
    candidates_by_photo: dict[int, list[CandidateFace]]
    boxes_by_face: dict[int, Floats]
    """Only for photos that have a decision."""
    small_face_photo_ids: set[int]


class _DecisionRow(NamedTuple):
    id: int
    photo_id: int
    person_id: int | None
    action: ReviewAction
    box: Floats | None
    to_person_id: int | None


class _TagRow(NamedTuple):
    tag_id: int
    photo_id: int
    person_id: int | None
    role: SourceRole
    failure: Reason | None
    is_deleted_at_source: bool
    previous_face_id: int | None
    """This and the following fields describe the tag's stored verdict, and are None without one."""
    is_settled: bool | None
    """False for another embedder's verdict, so that the new one chooses among all faces of the photo."""
    is_verdict_current: bool | None
    """Whether the verdict is for the same embedder and person."""


def load_tagged_photos(
    connection: Connection, min_face_size: int, model: str, person_decisions: PersonDecisions
) -> list[TaggedPhoto]:
    """Return a record for each tag of an analyzed photo, in order of tag id.

    A record has either `candidates` or, if there is no label to check, a verdict. A photo in review keeps its previous
    face until one of its person's tags changes, so that a rerun gives the same verdicts.
    """
    decisions = _read_latest_decisions(connection)
    faces = _read_faces(connection, min_face_size, {photo_id for photo_id, _ in decisions})
    boxed_face_ids = _find_boxed_faces(connection)
    orphans_by_photo = _find_orphaned_decisions(connection, decisions)
    erased_lookalike_ids = set(connection.scalars(select(ErasedLookalike.photo_id)))
    photos = []
    unsettled_photos = []
    changed_person_ids = set()
    for tag in _iter_tags(connection, model):
        candidates = faces.candidates_by_photo.get(tag.photo_id, [])
        photo = _create_tagged_photo(tag, candidates)
        photos.append(photo)
        orphans = orphans_by_photo.get(tag.photo_id, [])
        decision = decisions.get((tag.photo_id, tag.person_id))
        decision = decision or _inherit_decision(orphans, tag.person_id, person_decisions)
        decided_faces = _apply_decision(photo, decision, candidates, faces.boxes_by_face)
        photo.person_id = person_decisions.resolve_id(photo.person_id)
        if not tag.is_verdict_current or photo.decision_id or photo.person_id != tag.person_id:
            changed_person_ids.add(photo.person_id)

        previous_faces = [face for face in candidates if face.id == tag.previous_face_id]
        is_undecided = photo.action is None
        if tag.failure:
            photo.set_verdict(PhotoState.FAILED, tag.failure)
        elif drop_reason := _get_drop_reason(tag, photo, faces):
            photo.set_verdict(PhotoState.DROPPED, drop_reason)
        elif is_undecided and tag.photo_id in erased_lookalike_ids:
            photo.face = get_most_prominent(candidates)
            photo.set_verdict(PhotoState.REVIEW, Reason.LIKE_ERASED)
        elif is_undecided and any(_is_contradicting(orphan, photo.person_id, person_decisions) for orphan in orphans):
            photo.face = get_most_prominent(candidates)
            photo.set_verdict(PhotoState.REVIEW, Reason.RELABELED)
        elif decided_faces:
            photo.candidates = decided_faces
        elif boxed_faces := [face for face in candidates if face.id == boxed_face_ids.get(tag.tag_id)]:
            photo.candidates = boxed_faces
        elif tag.is_settled and previous_faces:
            photo.candidates = previous_faces
        else:
            photo.candidates, photo.background_faces = _split_background_faces(candidates)
            if previous_faces:
                unsettled_photos.append((photo, previous_faces))
    for photo, previous_faces in unsettled_photos:
        if photo.person_id not in changed_person_ids:
            photo.candidates = previous_faces
            photo.background_faces = ()
    return photos


def _iter_tags(connection: Connection, model: str) -> Iterator[_TagRow]:
    is_tag_verdict = (Verdict.tag_id == Tag.id) & (Verdict.photo_id == Sighting.photo_id)
    is_same_model = Verdict.model == model
    # A deleted test photo still keeps its person out of training.
    is_deleted = Sighting.gone & Sighting.host.is_(None) & (Source.role != SourceRole.TEST)
    is_pool_face = (Sighting.split_kind == SplitKind.UNLABELED) & (Source.role != SourceRole.TEST)
    role = case((is_pool_face, literal(SourceRole.UNLABELED, Source.role.type)), else_=Source.role)
    query = (
        select(Tag.id, Analysis.photo_id, Tag.person_id, role, Analysis.failure, is_deleted)
        .add_columns(Verdict.face_id, Verdict.settled & is_same_model)
        .add_columns(is_same_model & (Verdict.person_id == Tag.person_id))
        .select_from(Tag)
        .join(Sighting)
        .join(Source)
        .join(Analysis, Analysis.photo_id == Sighting.photo_id)
        .outerjoin(Verdict, is_tag_verdict)
        .order_by(Tag.id)
    )
    return map(_TagRow._make, connection.execute(query))


def _find_boxed_faces(connection: Connection) -> dict[int, int]:
    """Return, by tag id, the face that the source's box marks: of those centered in it, the one that overlaps it most.

    A box that marks no face, as when the photo has been resized since, is left out.
    """
    query = (
        select(Tag.id, FaceRow.id, FaceRow.box, Analysis.width, Analysis.height, *BOX_COLUMNS)
        .select_from(Tag)
        .join(Sighting)
        .join(Analysis, Analysis.photo_id == Sighting.photo_id)
        .join(FaceRow, FaceRow.photo_id == Sighting.photo_id)
        .where(Tag.box_left.is_not(None))
    )
    best_matches: dict[int, tuple[float, int]] = {}
    for tag_id, face_id, face_box, width, height, *sides in connection.execute(query):
        box: Floats = np.array(SourceBox._make(sides).to_pixels(width or 0, height or 0), np.float32)
        center = (face_box[:2] + face_box[2:]) / 2
        if (box[:2] <= center).all() and (center <= box[2:]).all():
            match = float(compute_iou(box, face_box[None])[0]), face_id
            best_matches[tag_id] = max(match, best_matches.get(tag_id, match))
    return {tag_id: face_id for tag_id, (_, face_id) in best_matches.items()}


def _create_tagged_photo(tag: _TagRow, candidates: list[CandidateFace]) -> TaggedPhoto:
    person_id = None if tag.role is SourceRole.UNLABELED else tag.person_id
    photo = TaggedPhoto(tag.tag_id, tag.photo_id, person_id, tag.role)
    if len(candidates) > 1:
        *_, second_largest, largest = sorted(face.prominence for face in candidates)
        photo.second_face_prominence = second_largest / largest
    return photo


def _get_drop_reason(tag: _TagRow, photo: TaggedPhoto, faces: _DetectedFaces) -> Reason | None:
    """Return the reason to drop the photo without checking its label, if there is one."""
    if tag.is_deleted_at_source:
        return Reason.DELETED_AT_SOURCE
    if tag.photo_id not in faces.candidates_by_photo:
        return Reason.FACE_TOO_SMALL if tag.photo_id in faces.small_face_photo_ids else Reason.NO_FACE
    if photo.person_id is None and tag.role in (SourceRole.WEB, SourceRole.CLEAN):
        return Reason.UNTAGGED
    return None


def _read_latest_decisions(connection: Connection) -> dict[tuple[int, int | None], _DecisionRow]:
    """Return the latest decision for each photo id and tagged person id."""
    query = (
        select(Decision.id, Photo.id, Decision.person_id, Decision.action, Decision.box, Decision.to_person_id)
        .join_from(Photo, Decision, Decision.sha256 == Photo.sha256)
        .order_by(Decision.id)
    )
    return {(row.photo_id, row.person_id): row for row in map(_DecisionRow._make, connection.execute(query))}


def _find_orphaned_decisions(
    connection: Connection, decisions: dict[tuple[int, int | None], _DecisionRow]
) -> dict[int, list[_DecisionRow]]:
    """Return, by photo id and oldest first, the latest decisions under names that the photo no longer has."""
    query = select(Sighting.photo_id, Tag.person_id).join(Tag).where(~Sighting.gone)
    decided_photos = select(Photo.id).join(Decision, Decision.sha256 == Photo.sha256)
    current_tags = {tuple(row) for row in connection.execute(query.where(Sighting.photo_id.in_(decided_photos)))}
    orphans_by_photo = defaultdict(list)
    for decision in sorted(decisions.values(), key=lambda row: row.id):
        if (decision.photo_id, decision.person_id) not in current_tags:
            orphans_by_photo[decision.photo_id].append(decision)
    return orphans_by_photo


def _inherit_decision(
    orphans: list[_DecisionRow], person_id: int | None, person_decisions: PersonDecisions
) -> _DecisionRow | None:
    """Return the latest decision that was made under a name merged with `person_id`."""
    for decision in reversed(orphans):
        if person_decisions.resolve_id(decision.person_id) == person_decisions.resolve_id(person_id):
            return decision
    return None


def _is_contradicting(decision: _DecisionRow, person_id: int | None, person_decisions: PersonDecisions) -> bool:
    """Whether `decision` dropped the face, or reassigned it to someone other than `person_id`."""
    if decision.action is ReviewAction.REASSIGN:
        return person_decisions.resolve_id(decision.to_person_id) != person_id
    return decision.action is ReviewAction.DROP


def _split_background_faces(candidates: list[CandidateFace]) -> tuple[list[CandidateFace], tuple[CandidateFace, ...]]:
    """Return the foreground and the background faces.

    An unconfident, masked detection is usually an occluded bystander, so it is in neither unless it is the main face.
    """
    main_face = get_most_prominent(candidates)
    usable_faces = [face for face in candidates if face is main_face or face.is_confident or not face.masked]
    min_prominence = MIN_FOREGROUND_PROMINENCE * main_face.prominence
    foreground_faces = [face for face in usable_faces if face.prominence >= min_prominence]
    background_faces = tuple(face for face in usable_faces if face.prominence < min_prominence)
    return foreground_faces, background_faces


def _apply_decision(
    photo: TaggedPhoto, decision: _DecisionRow | None, candidates: list[CandidateFace], boxes: dict[int, Floats]
) -> list[CandidateFace]:
    """Record `decision` on `photo`, and return a list of the face that its box matches, if any.

    If no face matches, only a DROP applies.
    """
    if decision is None:
        return []
    photo.decision_id = decision.id
    if decision.action is ReviewAction.UNDO:
        return []
    matched_faces = []
    if candidates and decision.box is not None:
        overlaps = compute_iou(decision.box, np.stack([boxes[face.id] for face in candidates]))
        matched_faces = [candidates[int(overlaps.argmax())]] if overlaps.max() >= MIN_DECISION_OVERLAP else []
    if matched_faces or decision.action is ReviewAction.DROP:
        photo.action = decision.action
    if photo.action is ReviewAction.REASSIGN:
        photo.person_id = decision.to_person_id
    return matched_faces


def _read_faces(connection: Connection, min_face_size: int, decided_photo_ids: set[int]) -> _DetectedFaces:
    """Read every detected face. Those of at least `min_face_size` pixels become candidates."""
    faces = _DetectedFaces(defaultdict(list), {}, set())
    face_columns = (
        FaceRow.id,
        FaceRow.photo_id,
        FaceRow.box,
        FaceRow.size,
        FaceRow.score,
        FaceRow.masked,
        FaceRow.colour,
        FaceRow.yaw,
        FaceRow.blur,
    )
    query = (
        select(*face_columns, Analysis.width, Analysis.height, Photo.bytes)
        .join(Photo, Photo.id == FaceRow.photo_id)
        .join(Analysis, Analysis.photo_id == FaceRow.photo_id)
        .order_by(FaceRow.id)
    )
    for rows in connection.execute(query).partitions(10_000):
        image_sizes = np.array([(row.width, row.height) for row in rows], np.float32)
        prominences = compute_box_prominence(np.stack([row.box for row in rows]), image_sizes)
        for row, prominence in zip(rows, prominences.tolist(), strict=True):
            if row.size < min_face_size:
                faces.small_face_photo_ids.add(row.photo_id)
                continue
            is_confident = row.score >= CONFIDENT_SCORE
            if not is_confident:
                prominence *= _UNCONFIDENT_PROMINENCE_FACTOR
            quality_score = _compute_quality_score(row.colour, row.size, row.bytes)
            candidate = CandidateFace(
                row.id,
                row.masked,
                is_confident,
                prominence,
                quality_score,
                yaw=row.yaw,
                size=row.size,
                blur=row.blur or 0,
            )
            faces.candidates_by_photo[row.photo_id].append(candidate)
            if row.photo_id in decided_photo_ids:
                faces.boxes_by_face[row.id] = row.box
    return faces


def _compute_quality_score(colorfulness: float, face_size: float, file_size: int) -> float:
    """Rank color above grayscale, then by face size and file size. Cropping and compression shrink the file."""
    color_bonus = 10 if colorfulness > 0.01 else 0
    return color_bonus + math.log(face_size) + math.log(file_size)
