"""Removes and redacts the catalog's rows that are in an erasure's scope."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Column, Connection, Table, bindparam, delete, exists, insert, select, update
from sqlalchemy.orm import aliased

from curation.catalog.database import iter_chunks
from curation.catalog.tables.base import Base
from curation.catalog.tables.collection import HostPause, Person, Photo, Sighting, Source, Tag
from curation.catalog.tables.jobs import Task
from curation.catalog.tables.people import CurriculumPin
from curation.catalog.tables.provenance import ErasedLookalike, SubjectKind
from curation.catalog.tables.splits import PooledPhoto
from curation.catalog.tables.verdicts import Decision, Verdict
from curation.catalog.tombstones import Tombstones
from curation.enums import PhotoState, Reason, ReviewAction
from curation.erasure.scope import ErasureScope, Reassignment, is_subject_source
from curation.erasure.subjects import ErasureSubject
from curation.roster import Roster, delete_people

_FREE_TEXT_COLUMNS = ("caption", "keywords", "detail", "error", "candidates")
"""Columns of any table in which erased names are redacted, including names of a single word."""
_CREDIT_COLUMNS = (
    "author",
    "owner",
    "page",
    "item",
    "license",
    "reviewer",
    "undone_by",
    "recipient",
    "path",
    "relative_path",
)
"""Columns of any table in which only erased names of several words are redacted."""


def erase_rows(connection: Connection, subject: ErasureSubject, tombstones: Tombstones, scope: ErasureScope) -> None:
    """Delete the rows in `scope`, and if `subject` is a person, redact their names in the remaining rows."""
    roster = Roster(connection)
    for source in connection.execute(select(Source.id, Source.options)).all():
        if is_subject_source(source.options.get("person"), subject, tombstones, roster):
            options = source.options | {"person": None}
            connection.execute(update(Source).where(Source.id == source.id).values(options=options))
    for ids in iter_chunks(list(scope.sightings)):
        connection.execute(delete(Sighting).where(Sighting.id.in_(ids)))
    for hashes in iter_chunks(sorted(scope.hashes)):
        connection.execute(delete(Decision).where(Decision.sha256.in_(hashes)))
        connection.execute(delete(CurriculumPin).where(CurriculumPin.sha256.in_(hashes)))
        connection.execute(delete(PooledPhoto).where(PooledPhoto.sha256.in_(hashes)))
    connection.execute(update(Task).values(error=None))  # a message may quote an erased path or URL
    connection.execute(delete(Source).where(Source.id.in_(scope.sources)))
    _transfer_reassignments(connection, scope.reassignments)
    delete_people(connection, subject.person_ids)
    paused_hosts = connection.scalars(select(HostPause.host))
    erased_hosts = [host for host in paused_hosts if tombstones.blocks_credit(f"https://{host}", None)]
    connection.execute(delete(HostPause).where(HostPause.host.in_(erased_hosts)))
    # A photo without a sighting, such as a replaced file's, has no tag, so it could be the subject's.
    connection.execute(delete(Photo).where(~exists().where(Sighting.photo_id == Photo.id)))
    dangling_conditions = Verdict.other_tag_id.is_not(None), ~exists().where(Tag.id == Verdict.other_tag_id)
    connection.execute(update(Verdict).where(*dangling_conditions).values(other_tag_id=None))
    if subject.kind is SubjectKind.PERSON:
        for table in Base.metadata.sorted_tables:
            _redact_table(connection, table, tombstones)


def send_to_review(connection: Connection, hashes: Collection[str]) -> None:
    """Queue the photos in `hashes` for review as `like_erased`, and delete their decisions other than drops."""
    for batch in iter_chunks(sorted(hashes)):
        photo_ids = select(Photo.id).where(Photo.sha256.in_(batch))
        new_photo_ids = photo_ids.where(~exists().where(ErasedLookalike.photo_id == Photo.id))
        connection.execute(insert(ErasedLookalike).from_select(["photo_id"], new_photo_ids))
        # An earlier decision did not consider whether the face is the erased person's.
        obsolete_decision_ids = select(Decision.id).where(
            Decision.sha256.in_(batch), Decision.action != ReviewAction.DROP
        )
        conditions = Verdict.photo_id.in_(photo_ids), Verdict.state.in_((PhotoState.KEPT, PhotoState.REVIEW))
        state_values = dict.fromkeys(("state", "auto_state"), PhotoState.REVIEW)
        reason_values = dict.fromkeys(("reason", "auto_reason"), Reason.LIKE_ERASED)
        connection.execute(update(Verdict).where(*conditions).values(**state_values, **reason_values, decision_id=None))
        connection.execute(delete(Decision).where(Decision.id.in_(obsolete_decision_ids)))


def _transfer_reassignments(connection: Connection, reassignments: Collection[Reassignment]) -> None:
    """Move each tag and decision to the person whom the reviewer chose, so that the cascade does not delete them."""
    for reassignment in reassignments:
        target_id = reassignment.to_person_id
        decision = update(Decision).where(Decision.id == reassignment.decision_id)
        connection.execute(decision.values(person_id=target_id, action=ReviewAction.KEEP, to_person_id=None))
        target_tag = aliased(Tag)
        sighting_ids = select(Sighting.id).join(Photo).where(Photo.sha256 == reassignment.sha256)
        target_name = select(Person.name).where(Person.id == target_id).scalar_subquery()
        tags = update(Tag).where(
            Tag.person_id == reassignment.from_person_id,
            Tag.sighting_id.in_(sighting_ids),
            ~exists().where(target_tag.sighting_id == Tag.sighting_id, target_tag.person_id == target_id),
        )
        connection.execute(tags.values(person_id=target_id, text=target_name, listed_label=None, is_pinned=True))


def _redact_table(connection: Connection, table: Table, tombstones: Tombstones) -> None:
    key_columns = list(table.primary_key)
    for column in (column for column in table.columns if column.name in _FREE_TEXT_COLUMNS + _CREDIT_COLUMNS):
        changes = []
        for value, *key in connection.execute(select(column, *key_columns).where(column.is_not(None))):
            if (new_value := _redact_value(value, column, tombstones)) != value:
                changes.append({"new": new_value} | {f"key{index}": key_value for index, key_value in enumerate(key)})
        if changes:
            conditions = [key == bindparam(f"key{index}") for index, key in enumerate(key_columns)]
            connection.execute(update(table).where(*conditions).values({column: bindparam("new")}), changes)


def _redact_value(value: object, column: Column[Any], tombstones: Tombstones) -> object:
    if isinstance(value, dict):
        return {key: _redact_value(item, column, tombstones) for key, item in value.items()}
    if isinstance(value, str):
        return tombstones.redact(value, include_single_words=column.name in _FREE_TEXT_COLUMNS)
    return value
