"""The JSON endpoints of the review grid. They bypass Streamlit's reruns, which are too slow for a key press.

Each handler takes the request's body and returns the response's. A malformed body raises KeyError, TypeError or
ValueError.
"""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from typing import NotRequired, TypedDict

from app.dashboard import formatting
from app.dashboard.api.cards import parse_card_key
from app.dashboard.api.photo_cards import build_photo_card
from app.dashboard.api.question_cards import build_question_card
from app.dashboard.server_context import ServerContext
from curation.enums import PhotoState, Reason, ReviewAction
from curation.errors import FacemillError
from curation.reports import search, statistics
from curation.reports.review_details import PhotoReview, QuestionReview, read_reviews, search_subjects
from curation.review.decisions import DecisionRequest
from curation.review.queues import ReviewQueue
from curation.review.subjects import PhotoKey, list_pending_subjects
from curation.review.submissions import AnswerSubmission, PhotoSubmission, Submission, commit_submissions

MAX_CARDS = 120
_MAX_SUGGESTIONS = 6

type JsonObject = dict[str, object]


class QueueRequest(TypedDict):
    queue: str
    count: int
    skip: list[str]
    """The keys of the cards that the reviewer has skipped."""


class FilterValues(TypedDict):
    """The JSON form of `search.PhotoFilter`."""

    person: int | None
    state: str | None
    reason: str | None
    source: int | None
    group: str | None
    masked: bool | None
    quality: str | None


class BrowseRequest(TypedDict):
    filter: FilterValues
    after: int
    """The `after` of the previous response, or 0 for the first page."""
    count: int


class PeopleRequest(TypedDict):
    text: str


class TargetPerson(TypedDict, total=False):
    """The person to reassign a face to. Without an `id`, `name` may be new to the roster."""

    id: int
    name: str


class DecisionItem(TypedDict):
    key: str
    seen: list[int | None]
    """The card's version when it was loaded."""
    value: NotRequired[str | None]
    """The selected option. When a question is undone, its previous answer, if it had one."""
    face: NotRequired[int | None]
    to: NotRequired[TargetPerson | None]
    made: NotRequired[list[int]]
    """In an undo, the version that the decision to revert produced."""


class DecideRequest(TypedDict):
    items: list[DecisionItem]
    audit: bool


def get_queue_cards(context: ServerContext, request: QueueRequest) -> JsonObject:
    """Return the first cards of a queue, the length of every queue, and the audit's estimate of label noise."""
    queue = ReviewQueue(request["queue"])
    skipped = {parse_card_key(key) for key in request["skip"]}
    with context.project.catalog.read() as connection:
        catalog_statistics = statistics.read_statistics(connection)
        subjects = list_pending_subjects(connection, queue, min(request["count"], MAX_CARDS), skipped)
        reviews = read_reviews(connection, subjects)
    noise = catalog_statistics.noise
    return {
        "cards": _serialize_cards(context, reviews),
        "waiting": catalog_statistics.queue_lengths,
        "noise": formatting.format_label_noise(noise) if noise else None,
    }


def search_photo_cards(context: ServerContext, request: BrowseRequest) -> JsonObject:
    """Return cards of photos that match the filter, and the cursor `after`, which is None after the last match."""
    photo_filter = _parse_photo_filter(request["filter"])
    count = min(request["count"], MAX_CARDS)
    with context.project.catalog.read() as connection:
        subjects, cursor = search_subjects(connection, photo_filter, request["after"], count, context.refresher.groups)
        reviews = read_reviews(connection, subjects)
    return {"cards": _serialize_cards(context, reviews), "after": cursor}


def list_matching_people(context: ServerContext, request: PeopleRequest) -> JsonObject:
    """Return the first few people whose names contain the text."""
    with context.project.catalog.read() as connection:
        people = search.search_people(connection, request["text"], _MAX_SUGGESTIONS)
    return {"people": [{"id": person.id, "name": person.name, "wikidata": person.wikidata} for person in people]}


def save_decisions(context: ServerContext, request: DecideRequest, reviewer: str) -> JsonObject:
    """Save all items or none. Return their current cards, and under `problem` the reason if none was saved."""
    items = request["items"][:MAX_CARDS]
    submissions = [_parse_submission(item, request["audit"]) for item in items]
    error_message = None
    try:
        commit_submissions(context.project, submissions, reviewer)
    except FacemillError as error:
        error_message = str(error)
    with context.project.catalog.read() as connection:
        reviews = read_reviews(connection, [parse_card_key(item["key"]) for item in items])
    return {"cards": _serialize_cards(context, reviews), "problem": error_message}


def _serialize_cards(context: ServerContext, reviews: Sequence[PhotoReview | QuestionReview]) -> list[JsonObject]:
    get_group_names = cache(lambda: context.load_settings().groups.names)
    cards = (
        build_photo_card(review) if isinstance(review, PhotoReview) else build_question_card(review, get_group_names)
        for review in reviews
    )
    return [asdict(card) for card in cards]


def _parse_photo_filter(values: FilterValues) -> search.PhotoFilter:
    return search.PhotoFilter(
        person=values["person"],
        state=PhotoState(values["state"]) if values["state"] else None,
        reason=Reason(values["reason"]) if values["reason"] else None,
        source=values["source"],
        group=values["group"],
        masked=values["masked"],
        quality=values["quality"],
    )


def _parse_submission(item: DecisionItem, is_audit: bool) -> Submission:
    subject = parse_card_key(item["key"])
    if not isinstance(subject, PhotoKey):
        return AnswerSubmission(subject, item["seen"], item.get("value"))
    (expected_decision_id,) = item["seen"]
    face_id = item.get("face")
    if "made" in item:
        request = DecisionRequest(subject.tag_id, ReviewAction.UNDO, expected_decision_id, face_id)
        (reverted_decision_id,) = item["made"]
        return PhotoSubmission(request, reverted_decision_id=int(reverted_decision_id))
    target = item.get("to") or TargetPerson()
    person_id = int(target["id"]) if "id" in target else None
    action = ReviewAction(item["value"] or "")
    request = DecisionRequest(subject.tag_id, action, expected_decision_id, face_id, person_id, is_audit)
    return PhotoSubmission(request, to_person_name=target["name"] if target and person_id is None else None)
