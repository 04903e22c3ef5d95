"""The review queues, each in order of priority. Queues of photos are read from an index, without sorting the table."""

from collections.abc import Iterator
from enum import StrEnum
from heapq import merge
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Connection, Exists, Select, exists, func, select, tuple_
from sqlalchemy.orm import aliased

from curation.catalog.person_decisions import IS_IN_EFFECT
from curation.catalog.tables.analysis import FacePair
from curation.catalog.tables.collection import WikidataCandidates
from curation.catalog.tables.people import GroupEstimate, Lookalike, LookalikeKind, PersonAction, PersonDecision
from curation.catalog.tables.statistics import PhotoCount
from curation.catalog.tables.verdicts import Answer, QuestionKind, Verdict
from curation.duplicates.registration import DUPLICATE_THRESHOLD
from curation.enums import PhotoState, Reason

_DECISION_BOUNDARY = 0.5
_SECONDARY_REASONS = (Reason.LABEL_CONFLICT, Reason.UNSURE_FACE, Reason.TOO_FEW)
_BATCH_SIZE = 100


class ReviewQueue(StrEnum):
    """The kinds of item that wait for a reviewer. The values appear in URLs and in the cached statistics."""

    LABELS = "labels"
    COPIES = "copies"
    MERGES = "merges"
    SPLITS = "splits"
    NAMES = "names"
    GROUPS = "groups"
    AUDIT = "audit"


def read_label_queue(connection: Connection, limit: int) -> list[int]:
    """Return up to `limit` tag ids in the state `review`, except those of `read_split_queue`.

    Doubtful labels come first, by the distance of their score from 0.5, since a decision there is most informative.
    """
    score_query = select(Verdict.tag_id, Verdict.score).where(*_build_review_conditions(Reason.DOUBTFUL)).limit(limit)
    upper_query = score_query.where(Verdict.score >= _DECISION_BOUNDARY).order_by(Verdict.score)
    lower_query = score_query.where(Verdict.score < _DECISION_BOUNDARY).order_by(Verdict.score.desc())
    doubtful_rows = merge(
        connection.execute(upper_query).all(),
        connection.execute(lower_query).all(),
        key=lambda row: abs(row.score - _DECISION_BOUNDARY),
    )
    tag_ids = dict.fromkeys(row.tag_id for row in doubtful_rows)
    reason_query = select(PhotoCount.reason).where(PhotoCount.state == PhotoState.REVIEW).distinct()
    review_reasons = connection.scalars(reason_query).all()
    for reason in dict.fromkeys([Reason.DOUBTFUL, *_SECONDARY_REASONS, *review_reasons]):
        if len(tag_ids) < limit and reason is not Reason.TWO_PEOPLE:
            tag_ids |= dict.fromkeys(connection.scalars(_select_review_tags(reason).limit(limit)))
    return list(tag_ids)[:limit]


def read_split_queue(connection: Connection, limit: int) -> list[tuple[int, int]]:
    """Return up to `limit` (tag id, person id) of faces whose name appears to cover two people."""
    query = _select_review_tags(Reason.TWO_PEOPLE).add_columns(Verdict.person_id).limit(limit)
    return [(tag_id, person_id) for tag_id, person_id in connection.execute(query)]


def read_copy_queue(connection: Connection, limit: int) -> list[int]:
    """Return up to `limit` unreviewed tag ids that were dropped as duplicates of another file, least similar first."""
    pairs = select(FacePair.face_id, FacePair.other_id).where(FacePair.likeness >= DUPLICATE_THRESHOLD)
    verdict_query = select(Verdict.tag_id, Verdict.face_id, _is_unreviewed_copy())
    tag_ids: dict[int, None] = {}
    with connection.execute(pairs.order_by(FacePair.likeness), execution_options={"yield_per": _BATCH_SIZE}) as result:
        for batch in result.partitions(_BATCH_SIZE):
            rank_by_face = {face_id: rank for rank, pair in reversed(list(enumerate(batch))) for face_id in pair}
            batch_query = verdict_query.where(Verdict.face_id.in_(rank_by_face))
            rows = sorted(connection.execute(batch_query), key=lambda row: rank_by_face[row.face_id])
            tag_ids |= dict.fromkeys(tag_id for tag_id, _, is_unreviewed in rows if is_unreviewed)
            if len(tag_ids) >= limit:
                break
    return list(tag_ids)[:limit]


def read_merge_queue(connection: Connection, limit: int) -> list[tuple[int, int]]:
    """Return up to `limit` unanswered pairs of person ids that appear to be one person, most similar first."""
    query = _select_unanswered_pairs().order_by(Lookalike.score.desc().nulls_last()).limit(limit)
    return [(person_id, other_id) for person_id, other_id in connection.execute(query)]


def read_name_queue(connection: Connection, limit: int | None) -> list[int]:
    """Return up to `limit` ids of people with several Wikidata candidates. Searches skip them until one is chosen."""
    query = select(WikidataCandidates.person_id, WikidataCandidates.candidates).order_by(WikidataCandidates.person_id)
    with connection.execute(query) as rows:
        ambiguous_ids: Iterator[int] = (person_id for person_id, candidates in rows if candidates)
        return list(islice(ambiguous_ids, limit))


def read_group_queue(connection: Connection, limit: int) -> list[int]:
    """Return up to `limit` ids of people whose group estimate was not accepted, by ascending confidence."""
    return list(connection.scalars(_select_unaccepted_estimates().order_by(GroupEstimate.confidence).limit(limit)))


def count_queue_lengths(connection: Connection) -> dict[str, int]:
    """Return the length of each `ReviewQueue` that cannot be derived from the funnel's counts."""
    unreviewed_copies = select(Verdict.tag_id).where(Verdict.state == PhotoState.DROPPED, _is_unreviewed_copy())
    queries: dict[str, Select[*tuple[Any, ...]]] = {
        ReviewQueue.COPIES: unreviewed_copies,
        ReviewQueue.MERGES: _select_unanswered_pairs(),
        ReviewQueue.GROUPS: _select_unaccepted_estimates(),
    }
    counts = {
        queue: connection.scalar(select(func.count()).select_from(query.subquery())) or 0
        for queue, query in queries.items()
    }
    return counts | {ReviewQueue.NAMES: len(read_name_queue(connection, None))}


def _build_review_conditions(reason: Reason | None) -> tuple[ColumnElement[bool], ...]:
    return Verdict.state == PhotoState.REVIEW, Verdict.reason == reason


def _select_review_tags(reason: Reason | None) -> Select[int]:
    return select(Verdict.tag_id).where(*_build_review_conditions(reason)).order_by(Verdict.tag_id)


def _has_answer(question: QuestionKind, *conditions: ColumnElement[bool]) -> Exists:
    return exists().where(Answer.question == question, Answer.undone_at.is_(None), *conditions)


def _is_unreviewed_copy() -> ColumnElement[bool]:
    """Build the condition that a verdict is a duplicate of a different file, and has no answer."""
    best_copy = aliased(Verdict)
    is_other_file = exists().where(best_copy.tag_id == Verdict.other_tag_id, best_copy.photo_id != Verdict.photo_id)
    return (
        (Verdict.reason == Reason.DUPLICATE)
        & is_other_file
        & ~_has_answer(QuestionKind.COPY, Answer.tag_id == Verdict.tag_id)
    )


def _select_unanswered_pairs() -> Select[*tuple[Any, ...]]:
    """Select one pair for each question. Of several names with one person's face, that is the least similar pair."""

    def is_answered(pair: type[Lookalike]) -> Exists:
        conditions = Answer.person_id == pair.person_id, Answer.other_id == pair.other_id
        return _has_answer(QuestionKind.PAIR, *conditions).correlate_except(Answer)

    sibling = aliased(Lookalike)
    has_weaker_sibling = exists().where(
        Lookalike.kind == LookalikeKind.MERGE,
        Lookalike.score.is_not(None),
        sibling.kind == LookalikeKind.MERGE,
        sibling.other_id == Lookalike.other_id,
        tuple_(sibling.score, sibling.person_id) < tuple_(Lookalike.score, Lookalike.person_id),
        ~is_answered(sibling),
    )
    return select(Lookalike.person_id, Lookalike.other_id).where(
        Lookalike.other_id != Lookalike.person_id, ~is_answered(Lookalike), ~has_weaker_sibling
    )


def _select_unaccepted_estimates() -> Select[int]:
    """Select the ids of people whose estimate was not accepted, and whose group no reviewer has set."""
    conditions = (
        PersonDecision.person_id == GroupEstimate.person_id,
        PersonDecision.ruling == PersonAction.GROUP,
        IS_IN_EFFECT,
    )
    decided_group = (
        select(PersonDecision.value).where(*conditions).order_by(PersonDecision.id.desc()).limit(1).scalar_subquery()
    )
    return select(GroupEstimate.person_id).where(~GroupEstimate.accepted, decided_group.is_(None))
