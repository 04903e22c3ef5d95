"""Loads the evidence that a reviewer sees for each subject of review."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from functools import cache, partial

from sqlalchemy import Connection, select

from curation.catalog.tables.collection import Person, Photo
from curation.catalog.tables.people import GroupEstimate, LookalikeKind
from curation.catalog.tables.verdicts import QuestionKind
from curation.enums import PhotoState, Reason, ReviewAction
from curation.reports import photo_details, search, statistics
from curation.reports.photo_details import DecisionRow, PhotoDetails
from curation.review import questions
from curation.review.questions import QuestionKey
from curation.review.subjects import PhotoKey, ReviewSubject
from curation.verdicts.records import is_overridable

MAX_REFERENCE_FACES = 4


class ReferenceKind(Enum):
    """What the faces are that a photo is compared with."""

    NONE = auto()
    BEST_COPY = auto()
    KEPT = auto()
    UNCONFIRMED = auto()


@dataclass(frozen=True)
class PhotoReview:
    """A tagged photo, with its decisions and the faces to compare it with."""

    details: PhotoDetails
    face_boxes: dict[int, list[float]]
    """`[left, top, right, bottom]` in pixels of every face in the photo, by face id."""
    decisions: Sequence[DecisionRow]
    """Oldest first."""
    reference_kind: ReferenceKind
    reference_face_ids: list[int]

    @property
    def active_decision(self) -> DecisionRow | None:
        """The latest decision, unless it is an undo."""
        if self.decisions and self.decisions[-1].action is not ReviewAction.UNDO:
            return self.decisions[-1]
        return None

    @property
    def automatic_reason(self) -> Reason | None:
        """Curation's reason for its verdict, even if a decision has overridden the verdict."""
        is_overridden = self.details.decision_id is not None and self.details.reason in (None, Reason.REJECTED)
        return self.details.auto_reason if is_overridden else self.details.reason

    @property
    def available_actions(self) -> list[ReviewAction]:
        """Empty if the photo has no face, or a verdict that no decision can change."""
        if not self.details.face_id or not is_overridable(self.details.state, self.details.reason):
            return []
        actions = [ReviewAction.KEEP, ReviewAction.DROP]
        if self.details.person_id:
            actions.append(ReviewAction.REASSIGN)
        if self.active_decision:
            actions.append(ReviewAction.UNDO)
        return actions


@dataclass(frozen=True)
class PersonFaces:
    name: str
    face_ids: list[int]


@dataclass(frozen=True)
class CopyQuestion:
    """Is `photo` a copy of the photo that has the face `photo.details.other_face_id`?"""

    photo: PhotoReview


@dataclass(frozen=True)
class PairQuestion:
    """Are `first` and `second` one person?"""

    first: PersonFaces
    second: PersonFaces
    is_test_overlap: bool
    """Whether `second` is in a test source."""
    score: float | None
    """None if the pair was found by the spelling of the names."""
    further_people: dict[int, PersonFaces]
    """By id, the other people who have `second`'s face."""


@dataclass(frozen=True)
class WikidataQuestion:
    """Which Wikidata item is `person`?"""

    person: PersonFaces
    descriptions: dict[str, str]
    """Of each candidate, by Wikidata id."""


@dataclass(frozen=True)
class GroupQuestion:
    """Which group is `person` in?"""

    person: PersonFaces
    estimated_group: str | None = None
    confidence: float = 0


type Question = CopyQuestion | PairQuestion | WikidataQuestion | GroupQuestion


@dataclass(frozen=True)
class CurrentAnswer:
    value: str
    reviewer: str
    answered_at: datetime


@dataclass(frozen=True)
class QuestionReview:
    """A question, with its current answer and the version that a new answer must expect."""

    key: QuestionKey
    question: Question
    version: list[int | None]
    answer: CurrentAnswer | None


def read_reviews(connection: Connection, subjects: Sequence[ReviewSubject]) -> list[PhotoReview | QuestionReview]:
    """Return the evidence for `subjects` in their order, omitting those that are no longer in the catalog."""
    tag_ids = [subject.tag_id for subject in subjects if isinstance(subject, PhotoKey)]
    photo_reviews = _read_photo_reviews(connection, tag_ids)
    reviews = (
        photo_reviews.get(subject.tag_id)
        if isinstance(subject, PhotoKey)
        else _read_question_review(connection, subject)
        for subject in subjects
    )
    return [review for review in reviews if review]


def search_subjects(
    connection: Connection,
    photo_filter: search.PhotoFilter,
    after_tag_id: int,
    limit: int,
    group_by_person: Mapping[int, str],
) -> tuple[list[ReviewSubject], int | None]:
    """Return a page of `search.search_photos` as subjects of review, and the `after_tag_id` of the next page.

    A photo that was dropped as a copy of a different file becomes the question whether it is that copy.
    """
    first_tag_id = statistics.read_statistics(connection).get_first_tag_id(photo_filter.source, photo_filter.state)
    after_tag_id = max(after_tag_id, first_tag_id - 1)
    tag_ids, next_after_id = search.search_photos(connection, photo_filter, after_tag_id, limit, group_by_person)
    subjects: list[ReviewSubject] = [
        QuestionKey(QuestionKind.COPY, row.id)
        if row.reason is Reason.DUPLICATE and row.other_file
        else PhotoKey(row.id)
        for row in photo_details.read_photo_details(connection, tag_ids)
    ]
    return subjects, next_after_id


def has_photo(connection: Connection, sha256: str) -> bool:
    return connection.scalar(select(Photo.id).where(Photo.sha256 == sha256)) is not None


def _read_photo_reviews(connection: Connection, tag_ids: Sequence[int]) -> dict[int, PhotoReview]:
    rows = photo_details.read_photo_details(connection, tag_ids)
    boxes_by_photo = photo_details.read_face_boxes(connection, [row.photo_id for row in rows if row.photo_id])
    history = photo_details.read_decision_history(connection, [row.sha256 for row in rows if row.sha256])
    list_person_faces = cache(partial(photo_details.list_person_faces, connection))
    reviews = {}
    for row in rows:
        reference_kind, reference_face_ids = _select_reference_faces(row, list_person_faces)
        reviews[row.id] = PhotoReview(
            details=row,
            face_boxes=boxes_by_photo.get(row.photo_id, {}) if row.photo_id else {},
            decisions=history.get((row.sha256, row.tagged_id), []) if row.sha256 else [],
            reference_kind=reference_kind,
            reference_face_ids=reference_face_ids,
        )
    return reviews


def _select_reference_faces(
    row: PhotoDetails, list_person_faces: Callable[[int, int, PhotoState], list[int]]
) -> tuple[ReferenceKind, list[int]]:
    """Return a duplicate's best copy, or else the person's other kept faces, or else those that await review."""
    if row.reason is Reason.DUPLICATE and row.other_face_id:
        return ReferenceKind.BEST_COPY, [row.other_face_id]
    if row.person_id:
        for state, kind in ((PhotoState.KEPT, ReferenceKind.KEPT), (PhotoState.REVIEW, ReferenceKind.UNCONFIRMED)):
            face_ids = list_person_faces(row.person_id, MAX_REFERENCE_FACES + 1, state)
            other_face_ids = [face_id for face_id in face_ids if face_id != row.face_id]
            if other_face_ids:
                return kind, other_face_ids[:MAX_REFERENCE_FACES]
    return ReferenceKind.NONE, []


def _read_question_review(connection: Connection, key: QuestionKey) -> QuestionReview | None:
    question = _read_question(connection, key)
    if question is None:
        return None
    row = questions.find_current_answer(connection, key)
    answer = CurrentAnswer(row.value, row.reviewer, row.at) if row else None
    return QuestionReview(key, question, questions.read_answer_version(connection, key), answer)


def _read_question(connection: Connection, key: QuestionKey) -> Question | None:
    """Return None if the photo or a person that `key` refers to has been deleted."""
    if key.question is QuestionKind.COPY:
        photo = _read_photo_reviews(connection, [key.id]).get(key.id)
        return CopyQuestion(photo) if photo else None
    person = _read_person_faces(connection, key.id)
    if person is None:
        return None
    if key.other_id:
        other_person = _read_person_faces(connection, key.other_id)
        if other_person is None:
            return None
        lookalike = questions.find_lookalike_row(connection, key)
        is_test_overlap = lookalike is not None and lookalike["kind"] == LookalikeKind.OVERLAP
        further_people = {
            row["person_id"]: faces
            for row in questions.list_further_aliases(connection, key)
            if (faces := _read_person_faces(connection, row["person_id"]))
        }
        score = lookalike["score"] if lookalike else None
        return PairQuestion(person, other_person, is_test_overlap, score, further_people)
    if key.question is QuestionKind.ITEM:
        return WikidataQuestion(person, questions.read_wikidata_candidates(connection, key.id))
    query = select(GroupEstimate.group, GroupEstimate.confidence).where(GroupEstimate.person_id == key.id)
    estimate = connection.execute(query).first()
    return GroupQuestion(person, estimate.group, estimate.confidence) if estimate else GroupQuestion(person)


def _read_person_faces(connection: Connection, person_id: int) -> PersonFaces | None:
    name = connection.scalar(select(Person.name).where(Person.id == person_id))
    if name is None:
        return None
    face_ids = photo_details.list_person_faces(connection, person_id, MAX_REFERENCE_FACES)
    if not face_ids:
        face_ids = photo_details.list_person_faces(connection, person_id, MAX_REFERENCE_FACES, PhotoState.REVIEW)
    return PersonFaces(name, face_ids)
