"""Saves reviewers' decisions. A decision overrides the automatic verdict at once, and is input to the next `curate`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from curation.arrays import Floats
from curation.catalog.person_decisions import PersonDecisions, read_person_decisions
from curation.catalog.tables.analysis import FaceRow
from curation.catalog.tables.collection import Photo, Sighting, Tag
from curation.catalog.tables.people import Lookalike, PersonAction, PersonDecision
from curation.catalog.tables.statistics import PhotoCount
from curation.catalog.tables.verdicts import Decision, Verdict
from curation.enums import PhotoState, Reason, ReviewAction
from curation.errors import FacemillError
from curation.project import Project
from curation.verdicts.records import apply_decision


class ConcurrentUpdateError(FacemillError):
    """Another reviewer saved a decision after this reviewer loaded the photo or question."""


@dataclass(frozen=True)
class DecisionRequest:
    """A reviewer's action on one tagged photo. `audit` marks a face from `sample_audit_tags`."""

    tag_id: int
    action: ReviewAction
    expected_decision_id: int | None = None
    """The verdict's `decision_id` when the reviewer loaded it, for optimistic locking."""
    face_id: int | None = None
    """The face of the photo that the decision is about. None means the verdict's face."""
    to_person_id: int | None = None
    """Required for `ReviewAction.REASSIGN`, and invalid for any other action."""
    audit: bool = False


class DecisionValues(NamedTuple):
    """The columns of a new `Decision`."""

    sha256: str
    person_id: int | None
    box: Floats | None
    action: ReviewAction
    to_person_id: int | None
    reviewer: str
    audit: bool = False


class _VerdictRow(NamedTuple):
    source_id: int
    tag_id: int
    person_id: int | None
    state: PhotoState
    reason: Reason | None
    auto_state: PhotoState
    auto_reason: Reason | None


def save_decisions(connection: Connection, requests: Sequence[DecisionRequest], reviewer: str) -> list[int]:
    """Save `requests` in the write transaction `connection`, and return the id of each decision.

    Raises ConcurrentUpdateError if any request's `expected_decision_id` is outdated.
    """
    for request in requests:
        check_decision_version(connection, request.tag_id, request.expected_decision_id)
    person_decisions = read_person_decisions(connection)
    return [_save_decision(connection, request, reviewer, person_decisions) for request in requests]


def create_undo_request(connection: Connection, request: DecisionRequest, decision_id: int) -> DecisionRequest:
    """Return `request` with the action that preceded `decision_id`: the previous decision's, or else `UNDO`."""
    decision = connection.execute(select(Decision.sha256, Decision.person_id).where(Decision.id == decision_id)).first()
    if decision is None:
        raise FacemillError(f"Decision {decision_id} is no longer in the catalog, so it cannot be undone.")
    conditions = Decision.sha256 == decision.sha256, Decision.person_id == decision.person_id, Decision.id < decision_id
    previous_query = select(Decision.action, Decision.to_person_id).where(*conditions).order_by(Decision.id.desc())
    action, to_person_id = connection.execute(previous_query.limit(1)).first() or (ReviewAction.UNDO, None)
    return replace(request, action=action, to_person_id=to_person_id, audit=False)


def read_latest_decision_ids(connection: Connection, tag_ids: Sequence[int]) -> dict[int, int | None]:
    """Return the current `DecisionRequest.expected_decision_id` of each of `tag_ids` that has a verdict."""
    query = select(Verdict.tag_id, Verdict.decision_id).where(Verdict.tag_id.in_(tag_ids))
    return dict(connection.execute(query).all())


def commit_person_decision(
    project: Project,
    person_id: int,
    action: PersonAction,
    reviewer: str,
    other_id: int | None = None,
    value: str | None = None,
) -> None:
    """Call `save_person_decision` in its own transaction."""
    with project.catalog.write() as connection:
        save_person_decision(connection, person_id, action, reviewer, other_id, value)


def save_person_decision(
    connection: Connection, person_id: int, action: PersonAction, reviewer: str, other_id: int | None, value: str | None
) -> int:
    """Merge `person_id` into `other_id`, mark the two as distinct, or set the group to `value`. Return the row's id.

    A merge moves the person's verdicts at once. Their states are recomputed by the next `curate`.
    """
    if action is not PersonAction.GROUP and other_id in (None, person_id):
        raise FacemillError("Both names mean one person. Name two different people.")
    values = {"person_id": person_id, "ruling": action, "other_id": other_id, "value": value, "reviewer": reviewer}
    statement = insert(PersonDecision).values(values).returning(PersonDecision.id)
    decision_id: int = connection.execute(statement).scalar_one()
    if action is not PersonAction.GROUP:
        pair = (person_id, other_id)
        connection.execute(delete(Lookalike).where(Lookalike.person_id.in_(pair), Lookalike.other_id.in_(pair)))
    if action is PersonAction.MERGE:
        target_id = read_person_decisions(connection).resolve_id(person_id)
        connection.execute(update(Verdict).where(Verdict.person_id == person_id).values(person_id=target_id))
    return decision_id


def check_decision_version(connection: Connection, tag_id: int, expected_decision_id: int | None) -> None:
    """Raise ConcurrentUpdateError unless `expected_decision_id` is the latest decision on `tag_id`."""
    query = select(Verdict.decision_id, Decision.reviewer, Decision.action).where(Verdict.tag_id == tag_id)
    row = connection.execute(query.outerjoin(Decision, Decision.id == Verdict.decision_id)).first()
    if row is None:
        raise FacemillError(
            f"Photo {tag_id} has no verdict. Check its id with `facemill list`, or run `facemill curate`."
        )
    if row.decision_id != expected_decision_id:
        raise ConcurrentUpdateError(
            f"{row.reviewer} has just chosen “{row.action}” for one of these photos. Look at it again."
        )


def _save_decision(
    connection: Connection, request: DecisionRequest, reviewer: str, person_decisions: PersonDecisions
) -> int:
    """Validate `request`, insert its `Decision`, update the affected verdicts, and return the decision's id."""
    columns = Verdict.photo_id, Verdict.face_id, Verdict.reason, Tag.person_id, Photo.sha256
    photo = connection.execute(select(*columns).join(Tag).join(Photo).where(Verdict.tag_id == request.tag_id)).one()
    face_id = request.face_id or photo.face_id
    box = connection.scalar(select(FaceRow.box).where(FaceRow.id == face_id, FaceRow.photo_id == photo.photo_id))
    if box is None:
        raise FacemillError(f"Photo {request.tag_id} has no usable face to decide on. `facemill list` says why.")
    if request.action is ReviewAction.DROP and photo.reason is Reason.DUPLICATE:
        raise FacemillError(
            f"Photo {request.tag_id} is already dropped as a duplicate. To drop the image, drop its best copy."
        )
    if (request.action is ReviewAction.REASSIGN) != (request.to_person_id is not None):
        raise FacemillError(
            f"Cannot {request.action} photo {request.tag_id}: "
            "`reassign` requires a target person, and no other action accepts one."
        )
    values = DecisionValues(
        photo.sha256, photo.person_id, box, request.action, request.to_person_id, reviewer, request.audit
    )
    return append_decision(connection, values, photo.photo_id, face_id, person_decisions)


def append_decision(
    connection: Connection,
    values: DecisionValues,
    photo_id: int,
    face_id: int | None,
    person_decisions: PersonDecisions,
) -> int:
    """Insert a valid decision, update the verdicts of `photo_id` that it affects, and return the decision's id.

    A `face_id` of None leaves the verdicts' faces unchanged.
    """
    statement = insert(Decision).values(values._asdict()).returning(Decision.id)
    decision_id: int = connection.execute(statement).scalar_one()
    for verdict in _read_affected_verdicts(connection, photo_id, values.person_id):
        state, reason = _compute_decided_state(connection, verdict, values.action)
        changes: dict[str, object] = {"state": state, "reason": reason, "decision_id": decision_id}
        if face_id is not None:
            changes["face_id"] = face_id
        if verdict.person_id is not None or values.to_person_id:
            changes["person_id"] = person_decisions.resolve_id(values.to_person_id or values.person_id)
        connection.execute(update(Verdict).where(Verdict.tag_id == verdict.tag_id).values(changes))
        count_deltas = [
            {"source_id": verdict.source_id, "state": verdict.state, "reason": verdict.reason, "photos": -1},
            {"source_id": verdict.source_id, "state": state, "reason": reason, "photos": 1},
        ]
        connection.execute(insert(PhotoCount), count_deltas)
    return decision_id


def _read_affected_verdicts(connection: Connection, photo_id: int, tagged_id: int | None) -> list[_VerdictRow]:
    """Return the verdicts of `photo_id`, from every source, whose tag names the person `tagged_id`."""
    columns = Verdict.tag_id, Verdict.person_id, Verdict.state, Verdict.reason, Verdict.auto_state, Verdict.auto_reason
    query = select(Tag.person_id, Sighting.source_id, *columns).select_from(Verdict).join(Tag).join(Sighting)
    rows = connection.execute(query.where(Verdict.photo_id == photo_id))
    # Filtered here: given both conditions, SQLite may use the index on the person, whom a whole pool can share.
    return [_VerdictRow._make(values) for person_id, *values in rows if person_id == tagged_id]


def _compute_decided_state(
    connection: Connection, verdict: _VerdictRow, action: ReviewAction
) -> tuple[PhotoState, Reason | None]:
    """Return the state and reason after `action`. Keeping a duplicate takes effect only if it is a different file."""
    state, reason = apply_decision(verdict.auto_state, verdict.auto_reason, action)
    if reason is Reason.DUPLICATE and action is ReviewAction.KEEP and is_other_file(connection, verdict.tag_id):
        return PhotoState.KEPT, None
    return state, reason


def is_other_file(connection: Connection, tag_id: int) -> bool:
    """Return whether the duplicate `tag_id` is a different file from its best copy, and that file's first tag."""
    verdict = connection.execute(select(Verdict.photo_id, Verdict.person_id).where(Verdict.tag_id == tag_id)).one()
    same_file_tags = select(Verdict.tag_id).where(
        Verdict.photo_id == verdict.photo_id, Verdict.person_id == verdict.person_id
    )
    takes_precedence = (Verdict.tag_id < tag_id) | (Verdict.auto_reason.is_distinct_from(Reason.DUPLICATE))
    return connection.scalar(same_file_tags.where(takes_precedence, Verdict.tag_id != tag_id).limit(1)) is None
