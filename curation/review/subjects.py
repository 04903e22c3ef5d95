"""What a reviewer decides on: a tagged photo, or a question about a copy or a person."""

from collections.abc import Set
from dataclasses import dataclass

from sqlalchemy import Connection

from curation.catalog.tables.verdicts import QuestionKind
from curation.review import audit, queues
from curation.review.questions import QuestionKey
from curation.review.queues import ReviewQueue


@dataclass(frozen=True)
class PhotoKey:
    """Identifies the question whether a tagged photo shows its person."""

    tag_id: int


type ReviewSubject = PhotoKey | QuestionKey


def list_pending_subjects(
    connection: Connection, queue: ReviewQueue, count: int, skipped: Set[ReviewSubject]
) -> list[ReviewSubject]:
    """Return the first `count` subjects of `queue` that are not in `skipped`.

    The SPLITS queue returns the photos of one person only, so that all of them can be reassigned together.
    """
    limit = count + len(skipped)
    if queue is ReviewQueue.SPLITS:
        return _list_split_subjects(connection, limit, skipped)[:count]
    return [subject for subject in _read_queue(connection, queue, limit) if subject not in skipped][:count]


def _list_split_subjects(connection: Connection, limit: int, skipped: Set[ReviewSubject]) -> list[ReviewSubject]:
    person_by_tag = {
        tag_id: person_id
        for tag_id, person_id in queues.read_split_queue(connection, limit)
        if PhotoKey(tag_id) not in skipped
    }
    first_person_id = next(iter(person_by_tag.values()), None)
    return [PhotoKey(tag_id) for tag_id, person_id in person_by_tag.items() if person_id == first_person_id]


def _read_queue(connection: Connection, queue: ReviewQueue, limit: int) -> list[ReviewSubject]:
    if queue is ReviewQueue.LABELS:
        return [PhotoKey(tag_id) for tag_id in queues.read_label_queue(connection, limit)]
    if queue is ReviewQueue.AUDIT:
        return [PhotoKey(tag_id) for tag_id in audit.sample_audit_tags(connection, limit)]
    if queue is ReviewQueue.MERGES:
        return [QuestionKey(QuestionKind.PAIR, *pair) for pair in queues.read_merge_queue(connection, limit)]
    kind, read_ids = {
        ReviewQueue.COPIES: (QuestionKind.COPY, queues.read_copy_queue),
        ReviewQueue.NAMES: (QuestionKind.ITEM, queues.read_name_queue),
        ReviewQueue.GROUPS: (QuestionKind.GROUP, queues.read_group_queue),
    }[queue]
    return [QuestionKey(kind, subject_id) for subject_id in read_ids(connection, limit)]
