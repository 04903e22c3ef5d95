"""Queries for the details of a few photos or people, which the review pages display."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select
from sqlalchemy.orm import aliased

from curation.arrays import Floats
from curation.catalog.funnel import REASON_COLUMN, STATE_COLUMN, select_tags
from curation.catalog.tables.analysis import Analysis, FaceRow
from curation.catalog.tables.collection import Person, Photo, Sighting, Source, Tag
from curation.catalog.tables.verdicts import Decision, Verdict
from curation.enums import PhotoState, Reason, ReviewAction, SourceRole

_SCANNED_ROWS_PER_EXAMPLE = 40


class PhotoDetails(NamedTuple):
    """A tag, with its sighting, verdict and face. A field is None if the row that it comes from does not exist."""

    id: int
    text: str | None
    """The name as the source gives it."""
    tagged_id: int | None
    """The id of the person whom the source names."""
    state: PhotoState
    reason: Reason | None
    name: str | None
    person_id: int | None
    """The current person, after merges and reassignments."""
    face_id: int | None
    score: float | None
    model: str | None
    decision_id: int | None
    auto_state: PhotoState | None
    auto_reason: Reason | None
    kind: str
    """The source's kind."""
    role: SourceRole
    photo_id: int | None
    origin: str
    page: str | None
    author: str | None
    license: str | None
    caption: str | None
    detail: str | None
    sha256: str | None
    width: int | None
    height: int | None
    size: float | None
    """The face's width in pixels."""
    sharpness: float | None
    yaw: float | None
    masked: bool | None
    other_face_id: int | None
    """The face of the tag that this one duplicates, conflicts with or overlaps."""
    other_name: str | None
    other_file: bool | None
    """Whether that tag's photo is a different file."""


class DecisionRow(NamedTuple):
    """A row of `Decision`."""

    id: int
    sha256: str
    person_id: int | None
    box: Floats | None
    action: ReviewAction
    to_person_id: int | None
    audit: bool
    reviewer: str
    at: datetime
    name: str | None
    """The name of `to_person_id`."""


_other_verdict = aliased(Verdict)
_other_person = aliased(Person)
_PHOTO_DETAILS_QUERY = (
    select_tags(
        Tag.id,
        Tag.text,
        Tag.person_id.label("tagged_id"),
        STATE_COLUMN,
        REASON_COLUMN,
        Person.name,
        Person.id.label("person_id"),
    )
    .add_columns(Verdict.face_id, Verdict.score, Verdict.model, Verdict.decision_id)
    .add_columns(Verdict.auto_state, Verdict.auto_reason, Source.kind, Source.role)
    .add_columns(Sighting.photo_id, Sighting.origin, Sighting.page, Sighting.author, Sighting.license, Sighting.caption)
    .add_columns(func.coalesce(Sighting.detail, Analysis.detail).label("detail"))
    .add_columns(Photo.sha256, Analysis.width, Analysis.height)
    .add_columns(FaceRow.size, FaceRow.sharpness, FaceRow.yaw, FaceRow.masked)
    .add_columns(_other_verdict.face_id.label("other_face_id"), _other_person.name.label("other_name"))
    .add_columns((_other_verdict.photo_id != Verdict.photo_id).label("other_file"))
    .join(Source, Source.id == Sighting.source_id)
    .outerjoin(Photo, Photo.id == Sighting.photo_id)
    .outerjoin(Analysis, Analysis.photo_id == Sighting.photo_id)
    .outerjoin(FaceRow, FaceRow.id == Verdict.face_id)
    .outerjoin(Person, Person.id == func.coalesce(Verdict.person_id, Tag.person_id))
    .outerjoin(_other_verdict, _other_verdict.tag_id == Verdict.other_tag_id)
    .outerjoin(_other_person, _other_person.id == _other_verdict.person_id)
)


def read_photo_details(connection: Connection, tag_ids: Collection[int]) -> list[PhotoDetails]:
    """Return the details of `tag_ids` in the same order, omitting tags that no longer exist."""
    rows = connection.execute(_PHOTO_DETAILS_QUERY.where(Tag.id.in_(tag_ids)))
    details_by_id = {row.id: PhotoDetails(**row._asdict()) for row in rows}
    return [details_by_id[tag_id] for tag_id in tag_ids if tag_id in details_by_id]


def read_face_boxes(connection: Connection, photo_ids: Collection[int]) -> dict[int, dict[int, list[float]]]:
    """Return the box of every face in `photo_ids`, keyed by photo id and then by face id."""
    boxes_by_photo: dict[int, dict[int, list[float]]] = defaultdict(dict)
    query = select(FaceRow.photo_id, FaceRow.id, FaceRow.box).where(FaceRow.photo_id.in_(photo_ids))
    for photo_id, face_id, box in connection.execute(query):
        boxes_by_photo[photo_id][face_id] = box.tolist()
    return boxes_by_photo


def read_decision_history(
    connection: Connection, hashes: Collection[str]
) -> dict[tuple[str, int | None], list[DecisionRow]]:
    """Return the decisions on the photos with `hashes`, oldest first, keyed by (photo hash, tagged person id)."""
    history = defaultdict(list)
    query = select(Decision.__table__, Person.name).outerjoin(Person, Person.id == Decision.to_person_id)
    for row in connection.execute(query.where(Decision.sha256.in_(hashes)).order_by(Decision.id)):
        history[row.sha256, row.person_id].append(DecisionRow(**row._asdict()))
    return history


def list_person_faces(
    connection: Connection, person_id: int, limit: int, state: PhotoState = PhotoState.KEPT
) -> list[int]:
    """Return the ids of up to `limit` of the person's faces in `state`, by descending score."""
    query = select(Verdict.face_id).where(Verdict.person_id == person_id, Verdict.state == state)
    face_ids = connection.scalars(query.order_by(Verdict.score.desc().nulls_last()).limit(limit))
    return [face_id for face_id in face_ids if face_id]


def list_example_faces(connection: Connection, state: PhotoState, reason: Reason | None, limit: int) -> list[int]:
    """Return the ids of up to `limit` faces with `state` and `reason`, preferring faces of different people."""
    query = select(Verdict.person_id, Verdict.face_id).where(Verdict.state == state, Verdict.reason == reason)
    query = query.order_by(Verdict.tag_id).limit(_SCANNED_ROWS_PER_EXAMPLE * limit)
    rows = [row for row in connection.execute(query) if row.face_id]
    face_by_person = {row.person_id: row.face_id for row in rows}
    return list(dict.fromkeys([*face_by_person.values(), *(row.face_id for row in rows)]))[:limit]


def sample_unmasked_faces(connection: Connection, offset_fraction: float, limit: int) -> list[int]:
    """Return the ids of up to `limit` kept, unmasked faces, one from each of `limit` equal ranges of tag ids.

    `offset_fraction`, in [0, 1), is the position within each range at which the search starts.
    """
    max_tag_id = connection.scalar(select(func.max(Verdict.tag_id))) or 0
    kept_faces = select(Verdict.face_id).join(FaceRow).where(Verdict.state == PhotoState.KEPT, Verdict.reason.is_(None))
    face_ids = []
    for index in range(limit):
        min_tag_id = int(max_tag_id * (index + offset_fraction) / limit)
        query = kept_faces.where(Verdict.tag_id >= min_tag_id, ~FaceRow.masked)
        face_ids.append(connection.scalar(query.order_by(Verdict.tag_id).limit(1)))
    return [face_id for face_id in dict.fromkeys(face_ids) if face_id]


def count_photos_by_state(
    connection: Connection, person_ids: Collection[int]
) -> dict[tuple[int | None, PhotoState], int]:
    """Return the photo counts of `person_ids`, keyed by (person id, state)."""
    group_columns = Verdict.person_id, Verdict.state
    query = select(*group_columns, func.count()).where(Verdict.person_id.in_(person_ids)).group_by(*group_columns)
    return {(person_id, state): photo_count for person_id, state, photo_count in connection.execute(query)}
