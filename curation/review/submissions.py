"""Saves what a reviewer submits with one action, in one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from curation.project import Project
from curation.review import decisions, questions
from curation.review.decisions import ConcurrentUpdateError, DecisionRequest
from curation.review.questions import QuestionKey
from curation.roster import get_or_create_person


@dataclass(frozen=True)
class PhotoSubmission:
    """A decision on a tagged photo."""

    request: DecisionRequest
    to_person_name: str | None = None
    """Reassigns by name instead of by `request.to_person_id`. A new name is added to the roster."""
    reverted_decision_id: int | None = None
    """Restores the state before this decision, instead of applying `request.action`."""


@dataclass(frozen=True)
class AnswerSubmission:
    """An answer to a question."""

    key: QuestionKey
    expected_version: list[int | None]
    """What `questions.read_answer_version` returned when the reviewer loaded the question."""
    value: str | None
    """None undoes the current answer."""


type Submission = PhotoSubmission | AnswerSubmission


def commit_submissions(project: Project, submissions: Sequence[Submission], reviewer: str) -> None:
    """Save all `submissions` or none. Raises ConcurrentUpdateError if a subject has changed since it was loaded."""
    photo_submissions = [submission for submission in submissions if isinstance(submission, PhotoSubmission)]
    answer_submissions = [submission for submission in submissions if isinstance(submission, AnswerSubmission)]
    try:
        with project.catalog.write() as connection:
            requests = [_resolve_request(connection, submission) for submission in photo_submissions]
            decisions.save_decisions(connection, requests, reviewer)
            for submission in answer_submissions:
                _save_answer(connection, submission, reviewer)
    except IntegrityError as error:
        raise ConcurrentUpdateError(
            "The decision refers to a person or photo that is no longer in the catalog. Reload the page."
        ) from error


def _resolve_request(connection: Connection, submission: PhotoSubmission) -> DecisionRequest:
    if submission.reverted_decision_id is not None:
        return decisions.create_undo_request(connection, submission.request, submission.reverted_decision_id)
    if submission.to_person_name is not None:
        return replace(submission.request, to_person_id=get_or_create_person(connection, submission.to_person_name))
    return submission.request


def _save_answer(connection: Connection, submission: AnswerSubmission, reviewer: str) -> None:
    questions.check_answer_version(connection, submission.key, submission.expected_version)
    if submission.value:
        questions.save_answer(connection, submission.key, submission.value, reviewer)
    else:
        questions.undo_answer(connection, submission.key, reviewer)
