"""Paginated searches: people by name, and tagged photos by a `PhotoFilter`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, case, func, select
from sqlalchemy.orm import InstrumentedAttribute

from curation.catalog.funnel import REASON_COLUMN, STATE_COLUMN, select_tags
from curation.catalog.groups import UNKNOWN_GROUP
from curation.catalog.tables.analysis import FaceRow
from curation.catalog.tables.collection import Person, Sighting, Tag
from curation.catalog.tables.verdicts import Verdict
from curation.enums import PhotoState, Reason
from curation.faces import quality
from curation.text import names

MAX_SCANNED_TAGS = 100_000
"""One call of `search_photos` returns once it has scanned this many tags, which bounds an unindexed search."""
_MAX_BATCH_SIZE = 20_000

_IS_BLURRED = case(
    (FaceRow.blur.is_(None), FaceRow.sharpness < quality.SHARPNESS_THRESHOLD),
    else_=FaceRow.blur > quality.BLUR_THRESHOLD,
)
_IS_SMALL = FaceRow.size < 64
_IS_TURNED_AWAY = func.abs(FaceRow.yaw) > 35
_IS_BADLY_LIT = ~FaceRow.exposure.between(0.2, 0.85)
QUALITY_FILTERS: dict[str, ColumnElement[bool]] = {
    "Good": ~(_IS_BLURRED | _IS_SMALL | _IS_TURNED_AWAY | _IS_BADLY_LIT),
    "Blurred": _IS_BLURRED,
    "Small": _IS_SMALL,
    "Turned away": _IS_TURNED_AWAY,
    "Badly lit": _IS_BADLY_LIT,
}


@dataclass(frozen=True)
class PhotoFilter:
    """Conditions that must all hold. None matches everything. `person` and `source` are ids."""

    person: int | None = None
    state: PhotoState | None = None
    reason: Reason | None = None
    source: int | None = None
    group: str | None = None
    masked: bool | None = None
    quality: str | None = None
    """A key of `QUALITY_FILTERS`."""


class PersonRow(NamedTuple):
    """A row of `Person`."""

    id: int
    name: str
    key: str
    aliases: list[str]
    former_names: list[str]
    declared_group: str | None
    nationality: str | None
    wikidata: str | None


def search_photos(
    connection: Connection, photo_filter: PhotoFilter, after_id: int, limit: int, group_by_person: Mapping[int, str]
) -> tuple[list[int], int | None]:
    """Return up to `limit` matching tag ids above `after_id`, and the next page's `after_id` (None on the last page).

    Any page may have fewer than `limit` ids; see `MAX_SCANNED_TAGS`. `group_by_person` maps person ids to groups.
    """
    conditions, id_column = _get_index_range(photo_filter)
    id_query = select(id_column).where(*conditions).order_by(id_column)
    filter_query = _build_filter_query(photo_filter).order_by(Tag.id)
    tag_ids: list[int] = []
    batch_size = 4 * limit
    scanned_count = 0
    while scanned_count < MAX_SCANNED_TAGS:
        remaining_ids = id_query.where(id_column > after_id)
        last_id = connection.scalar(remaining_ids.offset(batch_size - 1).limit(1))
        batch_ids = remaining_ids.limit(batch_size).correlate(None)
        for tag_id, person_id in connection.execute(filter_query.where(Tag.id.in_(batch_ids))).all():
            group = group_by_person.get(person_id, UNKNOWN_GROUP) if person_id else None
            if photo_filter.group in (None, group):
                if len(tag_ids) == limit:
                    return tag_ids, tag_id - 1
                tag_ids.append(tag_id)
        if last_id is None:
            return tag_ids, None
        after_id = last_id
        scanned_count += batch_size
        batch_size = min(4 * batch_size, _MAX_BATCH_SIZE)
    return tag_ids, after_id


def search_people(connection: Connection, text: str, limit: int, offset: int = 0) -> list[PersonRow]:
    """Return one page of the people whose name contains `text`. Names that start with it come first."""
    key = names.to_name_key(text)
    end = offset + limit
    query = select(Person.__table__).order_by(Person.key, Person.id)
    has_prefix = Person.key.startswith(key, autoescape=True)
    rows = list(connection.execute(query.where(Person.key >= key, Person.key < key + "\uffff", has_prefix).limit(end)))
    if key and len(rows) < end:
        rows += connection.execute(query.where(Person.key.contains(key, autoescape=True), ~has_prefix).limit(end))
    return [PersonRow(**row._asdict()) for row in rows[offset:end]]


def _get_index_range(photo_filter: PhotoFilter) -> tuple[list[ColumnElement[bool]], InstrumentedAttribute[int]]:
    """Return the conditions of the narrowest index range that is ordered by tag id, and its tag id column."""
    if photo_filter.person is not None:
        verdict_tag_ids = select(Verdict.tag_id).where(Verdict.person_id == photo_filter.person)
        source_tag_ids = select(Tag.id).where(Tag.person_id == photo_filter.person)
        return [Tag.id.in_(verdict_tag_ids.union(source_tag_ids))], Tag.id
    has_verdict_reason = photo_filter.reason and photo_filter.state in (PhotoState.REVIEW, PhotoState.DROPPED)
    if photo_filter.state is PhotoState.KEPT or has_verdict_reason:
        return [Verdict.state == photo_filter.state, Verdict.reason == photo_filter.reason], Verdict.tag_id
    return [], Tag.id


def _build_filter_query(photo_filter: PhotoFilter) -> Select[*tuple[Any, ...]]:
    """Select (tag id, person id) of the tags that match `photo_filter`, ignoring its group.

    The condition is wrapped in a CASE, which cannot use an index, so that the planner starts from the batch's ids.
    """
    person_id = func.coalesce(Verdict.person_id, Tag.person_id)
    comparisons: list[tuple[Any, object]] = [
        (person_id, photo_filter.person),
        (STATE_COLUMN, photo_filter.state),
        (REASON_COLUMN, photo_filter.reason),
        (Sighting.source_id, photo_filter.source),
        (FaceRow.masked, photo_filter.masked),
    ]
    condition = QUALITY_FILTERS[photo_filter.quality] if photo_filter.quality else Tag.id.is_not(None)
    for column, value in comparisons:
        if value is not None:
            condition = condition & (column == value)
    query = select_tags(Tag.id, person_id).where(case((condition, 1), else_=0) == 1)
    return query.outerjoin(FaceRow, FaceRow.id == Verdict.face_id)
