"""Saves and undoes reviewers' answers about duplicates, pairs of people, Wikidata items and groups."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, TypedDict, cast

from sqlalchemy import Connection, delete, func, insert, select, update

from curation.catalog.database import iter_chunks
from curation.catalog.person_decisions import IS_IN_EFFECT, undo_person_decision
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import Person, WikidataCandidates
from curation.catalog.tables.people import Lookalike, LookalikeKind, PersonAction, PersonDecision
from curation.catalog.tables.verdicts import SAME_PERSON_ANSWER, Answer, QuestionKind, Verdict
from curation.enums import PhotoState, Reason, ReviewAction
from curation.errors import FacemillError
from curation.review import decisions
from curation.review.ambiguous_names import reset_wikidata_item, save_wikidata_item

# Answers to `QuestionKind.PAIR`
AS_FIRST = "as first"
"""Merge the second person into the first."""
AS_SECOND = "as second"
"""Merge the first person into the second."""
DISTINCT = "distinct"
SAME = SAME_PERSON_ANSWER
ALL_AS_PREFIX = "all as "
"""With a person id after it: merge the pair, and the people of `list_further_aliases`, into that person."""
_MAX_FURTHER_ALIASES = 3

# Answers to `QuestionKind.COPY`
COPY = "copy"
DIFFERENT = "different"
"""Keep both photos."""

NO_ITEM = "none"
"""The answer to `QuestionKind.ITEM` if no candidate is the person. Any other answer is a Wikidata id."""


class LookalikeRow(TypedDict):
    """A row of `Lookalike`."""

    person_id: int
    kind: str
    other_id: int | None
    score: float | None
    certain: bool
    model: str


class MergeUndoState(TypedDict):
    """One merge of an answer that starts with ALL_AS_PREFIX. `ruling` and `moved` are as in `UndoState`."""

    person_id: int
    ruling: int
    moved: list[int]


class UndoState(TypedDict, total=False):
    """The JSON in `Answer.before`: what undoing the answer must revert. Its keys are a stored format."""

    decisions: list[tuple[int, int]]
    """(tag id, decision id) of each `Decision` that the answer saved."""
    ruling: int
    """The id of the `PersonDecision` that the answer saved."""
    moved: list[int]
    """The tag ids whose verdicts a merge moved to the other person."""
    finding: LookalikeRow | None
    """The pair's row before the answer."""
    aliases: list[LookalikeRow]
    """The result of `list_further_aliases` before the answer."""
    merges: list[MergeUndoState]
    candidates: dict[str, str]
    """The person's `WikidataCandidates.candidates` before the answer."""


class AnswerRow(NamedTuple):
    """The columns of an `Answer` other than its key."""

    id: int
    value: str
    before: UndoState
    reviewer: str
    at: datetime


@dataclass(frozen=True)
class QuestionKey:
    """Identifies a question. `other_id` is the second person of a pair."""

    question: QuestionKind
    id: int
    """A tag id for `QuestionKind.COPY`, and otherwise a person id."""
    other_id: int | None = None

    @property
    def column_values(self) -> dict[str, QuestionKind | int | None]:
        """The key as values of `Answer` columns."""
        id_column = "tag_id" if self.question is QuestionKind.COPY else "person_id"
        return {"question": self.question, id_column: self.id, "other_id": self.other_id}


def find_current_answer(connection: Connection, key: QuestionKey) -> AnswerRow | None:
    """Return the latest answer to `key` that has not been undone, or None."""
    query = select(Answer.id, Answer.value, Answer.before, Answer.reviewer, Answer.at)
    query = query.filter_by(**key.column_values, undone_at=None).order_by(Answer.id.desc()).limit(1)
    row = connection.execute(query).first()
    return AnswerRow(**row._asdict()) if row else None


def read_answer_version(connection: Connection, key: QuestionKey) -> list[int | None]:
    """Return a token for optimistic locking. It changes with each answer to `key`, and each equivalent CLI command."""
    current_answer = find_current_answer(connection, key)
    if key.question is QuestionKind.COPY:
        external_version = connection.scalar(select(Verdict.decision_id).where(Verdict.tag_id == key.id))
    elif key.question is QuestionKind.ITEM:
        wikidata_id = connection.scalar(select(Person.wikidata).where(Person.id == key.id))
        external_version = int(wikidata_id[1:]) if wikidata_id else None
    else:
        pair = (key.id, key.other_id)
        query = select(func.max(PersonDecision.id)).where(PersonDecision.person_id.in_(pair))
        condition = PersonDecision.other_id.in_(pair) if key.other_id else PersonDecision.ruling == PersonAction.GROUP
        external_version = connection.scalar(query.where(condition, IS_IN_EFFECT))
    # The reviewer must not merge a name that `curate` added after the question was displayed.
    alias_ids = [row["person_id"] for row in list_further_aliases(connection, key)]
    return [external_version, current_answer.id if current_answer else None, *alias_ids]


def check_answer_version(connection: Connection, key: QuestionKey, expected_version: list[int | None]) -> None:
    """Raise ConcurrentUpdateError unless `read_answer_version` still returns `expected_version`."""
    if read_answer_version(connection, key) != expected_version:
        current_answer = find_current_answer(connection, key)
        reviewer = current_answer.reviewer if current_answer else "Someone else"
        raise decisions.ConcurrentUpdateError(f"{reviewer} has just decided one of these. Look at it again.")


def save_answer(connection: Connection, key: QuestionKey, value: str, reviewer: str) -> None:
    """Undo any current answer to `key`, then apply and record `value`. `connection` must be a write transaction."""
    undo_answer(connection, key, reviewer)
    undo_state = UndoState()
    if key.question is QuestionKind.PAIR:
        undo_state = _apply_pair_answer(connection, key, value, reviewer)
    elif key.question is QuestionKind.ITEM:
        undo_state = _apply_wikidata_answer(connection, key.id, value)
    elif key.question is QuestionKind.GROUP:
        decision_id = decisions.save_person_decision(connection, key.id, PersonAction.GROUP, reviewer, None, value)
        undo_state = UndoState(ruling=decision_id)
    elif value == DIFFERENT:
        undo_state = UndoState(decisions=_save_keep_decisions(connection, key.id, reviewer))
    connection.execute(insert(Answer).values(**key.column_values, value=value, before=undo_state, reviewer=reviewer))


def undo_answer(connection: Connection, key: QuestionKey, reviewer: str) -> None:
    """Revert the current answer to `key`, if there is one. Its row remains, marked as undone by `reviewer`."""
    answer = find_current_answer(connection, key)
    if answer is None:
        return
    connection.execute(update(Answer).where(Answer.id == answer.id).values(undone_by=reviewer, undone_at=get_utc_now()))
    undo_state = answer.before
    for tag_id, decision_id in undo_state.get("decisions", []):
        request = _create_keep_request(connection, tag_id)
        if request.expected_decision_id == decision_id:  # a later decision is not reverted
            undo_request = decisions.create_undo_request(connection, request, decision_id)
            decisions.save_decisions(connection, [undo_request], reviewer)
    if "ruling" in undo_state:
        undo_person_decision(connection, undo_state["ruling"], reviewer)
    if "moved" in undo_state:
        merged_id, target_id = (key.id, key.other_id) if answer.value == AS_SECOND else (key.other_id, key.id)
        _restore_verdicts(connection, undo_state["moved"], merged_id, target_id)
    if "merges" in undo_state:
        for merge in undo_state["merges"]:
            undo_person_decision(connection, merge["ruling"], reviewer)
            if _person_exists(connection, merge["person_id"]):
                target_id = int(answer.value.removeprefix(ALL_AS_PREFIX))
                _restore_verdicts(connection, merge["moved"], merge["person_id"], target_id)
        for alias_row in undo_state["aliases"]:
            _restore_lookalike(connection, alias_row)
    if lookalike_row := undo_state.get("finding"):
        _restore_lookalike(connection, lookalike_row)
    if "candidates" in undo_state:
        reset_wikidata_item(connection, key.id, undo_state["candidates"])


def decide_by_tag_id(
    connection: Connection, tag_id: int, action: ReviewAction, to_person_id: int | None, reviewer: str
) -> None:
    """Apply `action` to `tag_id` without a version check, as the CLI does.

    Keeping a duplicate is saved as the answer `DIFFERENT`, and `UNDO` also reverts that answer.
    """
    copy_key = QuestionKey(QuestionKind.COPY, tag_id)
    reason = connection.scalar(select(Verdict.reason).where(Verdict.tag_id == tag_id))
    if action is ReviewAction.KEEP and reason is Reason.DUPLICATE:
        if not decisions.is_other_file(connection, tag_id):
            raise FacemillError(f"Photo {tag_id} is the very same file as its best copy. Decide on that one.")
        save_answer(connection, copy_key, DIFFERENT, reviewer)
        return
    if action is ReviewAction.UNDO:
        undo_answer(connection, copy_key, reviewer)
    expected_decision_id = decisions.read_latest_decision_ids(connection, [tag_id]).get(tag_id)
    request = decisions.DecisionRequest(tag_id, action, expected_decision_id, to_person_id=to_person_id)
    decisions.save_decisions(connection, [request], reviewer)


def find_lookalike_row(connection: Connection, key: QuestionKey) -> LookalikeRow | None:
    """Return the pair's `Lookalike` row. If an answer has deleted it, return the copy in that answer's undo state."""
    query = select(Lookalike.__table__).filter_by(person_id=key.id, other_id=key.other_id)
    if row := connection.execute(query).first():
        return cast(LookalikeRow, row._asdict())
    answer = find_current_answer(connection, key)
    return answer.before.get("finding") if answer else None


def list_further_aliases(connection: Connection, key: QuestionKey) -> list[LookalikeRow]:
    """Return the rows of the other people who, like `key.id`, have the face of `key.other_id`.

    They are part of the same question. Once it is answered, they are the rows as they were then.
    """
    if key.question is not QuestionKind.PAIR:
        return []
    if answer := find_current_answer(connection, key):
        return answer.before.get("aliases", [])
    query = select(Lookalike.__table__).filter_by(kind=LookalikeKind.MERGE, other_id=key.other_id)
    query = query.where(Lookalike.score.is_not(None)).order_by(Lookalike.person_id)
    rows = [cast(LookalikeRow, row._asdict()) for row in connection.execute(query)]
    other_rows = [row for row in rows if row["person_id"] != key.id]
    return other_rows[:_MAX_FURTHER_ALIASES] if len(other_rows) < len(rows) else []


def read_wikidata_candidates(connection: Connection, person_id: int) -> dict[str, str]:
    """Return the descriptions of the person's candidate items by Wikidata id, even after an answer has chosen one."""
    if answer := find_current_answer(connection, QuestionKey(QuestionKind.ITEM, person_id)):
        return answer.before["candidates"]
    query = select(WikidataCandidates.candidates).where(WikidataCandidates.person_id == person_id)
    return connection.scalar(query) or {}


def _create_keep_request(connection: Connection, tag_id: int) -> decisions.DecisionRequest:
    latest_decision_id = decisions.read_latest_decision_ids(connection, [tag_id]).get(tag_id)
    return decisions.DecisionRequest(tag_id, ReviewAction.KEEP, latest_decision_id)


def _save_keep_decisions(connection: Connection, tag_id: int, reviewer: str) -> list[tuple[int, int]]:
    """Keep the duplicate `tag_id` and its best copy, and return (tag id, decision id) for each.

    Without its own decision the best copy would be dropped by the next `curate`, which prefers confirmed photos.
    """
    best_tag_id = connection.scalar(select(Verdict.other_tag_id).where(Verdict.tag_id == tag_id))
    kept_best_copy = select(Verdict.tag_id).filter_by(tag_id=best_tag_id, state=PhotoState.KEPT)
    tag_ids = [tag_id, *connection.scalars(kept_best_copy)]
    requests = [_create_keep_request(connection, kept_tag_id) for kept_tag_id in tag_ids]
    decision_ids = decisions.save_decisions(connection, requests, reviewer)
    return list(zip(tag_ids, decision_ids, strict=True))


def _apply_pair_answer(connection: Connection, key: QuestionKey, value: str, reviewer: str) -> UndoState:
    alias_rows = list_further_aliases(connection, key)
    person_ids = [key.id, key.other_id or 0, *(row["person_id"] for row in alias_rows)]
    target_ids_by_value = {f"{ALL_AS_PREFIX}{person_id}": person_id for person_id in person_ids if alias_rows}
    valid_values = (AS_FIRST, AS_SECOND, DISTINCT, SAME, *target_ids_by_value)
    if value not in valid_values or key.other_id is None:
        raise FacemillError(f"An answer about a pair needs two people and one of {valid_values}, got {value!r}.")
    undo_state = UndoState(finding=find_lookalike_row(connection, key), aliases=alias_rows)
    if value == SAME:
        return undo_state
    if value in target_ids_by_value:
        undo_state["merges"] = _merge_people(connection, person_ids, target_ids_by_value[value], reviewer)
        return undo_state
    source_id, target_id = (key.other_id, key.id) if value == AS_FIRST else (key.id, key.other_id)
    action = PersonAction.DISTINCT if value == DISTINCT else PersonAction.MERGE
    if action is PersonAction.MERGE:
        undo_state["moved"] = _list_tag_ids(connection, source_id)
    undo_state["ruling"] = decisions.save_person_decision(connection, source_id, action, reviewer, target_id, None)
    return undo_state


def _merge_people(connection: Connection, person_ids: list[int], target_id: int, reviewer: str) -> list[MergeUndoState]:
    """Merge the others of `person_ids` into `target_id`, and delete the suggestions among them."""
    merges = []
    for person_id in person_ids:
        if person_id != target_id:
            tag_ids = _list_tag_ids(connection, person_id)
            ruling = decisions.save_person_decision(
                connection, person_id, PersonAction.MERGE, reviewer, target_id, None
            )
            merges.append(MergeUndoState(person_id=person_id, ruling=ruling, moved=tag_ids))
    statement = delete(Lookalike).where(Lookalike.person_id.in_(person_ids), Lookalike.other_id.in_(person_ids))
    connection.execute(statement.where(Lookalike.kind == LookalikeKind.MERGE))
    return merges


def _list_tag_ids(connection: Connection, person_id: int) -> list[int]:
    return list(connection.scalars(select(Verdict.tag_id).where(Verdict.person_id == person_id)))


def _person_exists(connection: Connection, person_id: int) -> bool:
    """Only the two people of an answer's key delete it with them. A further alias may have been erased since."""
    return connection.scalar(select(Person.id).where(Person.id == person_id)) is not None


def _restore_verdicts(connection: Connection, tag_ids: list[int], merged_id: int | None, target_id: int | None) -> None:
    """Give the verdicts of `tag_ids` back to `merged_id`, unless they have been moved on from `target_id`."""
    for batch in iter_chunks(tag_ids):
        statement = update(Verdict).where(Verdict.tag_id.in_(batch), Verdict.person_id == target_id)
        connection.execute(statement.values(person_id=merged_id))


def _restore_lookalike(connection: Connection, row: LookalikeRow) -> None:
    if _person_exists(connection, row["person_id"]):
        connection.execute(delete(Lookalike).filter_by(person_id=row["person_id"], kind=row["kind"]))
        connection.execute(insert(Lookalike).values(**row))


def _apply_wikidata_answer(connection: Connection, person_id: int, value: str) -> UndoState:
    candidates = read_wikidata_candidates(connection, person_id)
    if not candidates or value not in (*candidates, NO_ITEM):
        raise FacemillError(f"{value!r} is no longer a Wikidata candidate for person {person_id}. Reload the page.")
    save_wikidata_item(connection, person_id, None if value == NO_ITEM else value)
    return UndoState(candidates=candidates)
