"""Cached catalog statistics, which are read in constant time.

`refresh_statistics` recomputes them. Between refreshes, each decision adds its difference to the photo counts.
"""

import hashlib
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select

from curation.catalog.database import iter_chunks
from curation.catalog.funnel import REASON_COLUMN, STATE_COLUMN, Funnel, StateCounts, count_kept_people, select_tags
from curation.catalog.tables.collection import CompletedSearch, Person, Sighting, Tag
from curation.catalog.tables.people import GroupEstimate
from curation.catalog.tables.statistics import CachedResult, PhotoCount
from curation.enums import PhotoState, Reason
from curation.project import Project
from curation.review import audit, queues

_CACHE_KEY = "census"
_LOCK_NAME = "census"
_COUNT_COLUMNS = (PhotoCount.source_id, PhotoCount.state, PhotoCount.reason, PhotoCount.photos)


@dataclass(frozen=True)
class CatalogStatistics:
    """The result of the last refresh, adjusted for later decisions."""

    funnel: Funnel
    counts_by_source: dict[int, StateCounts]
    person_count: int
    queue_lengths: dict[queues.ReviewQueue, int]
    first_tag_ids: list[tuple[int, PhotoState, int]]
    """(source id, state, lowest tag id) for each source, state and reason."""
    shortfall_counts: dict[int, int]
    """By search source id, the number of people for whom it found fewer photos than requested."""
    noise: audit.NoiseEstimate | None
    groups_fingerprint: str
    """Changes when a declared or estimated group changes."""

    def get_first_tag_id(self, source_id: int | None, state: PhotoState | None) -> int:
        """Return a lower bound on the ids of the tags of `source_id` in `state`. None matches everything.

        Only `pending` and `failed` narrow the bound, because decisions move tags between the other states.
        """
        state = state if state in (PhotoState.PENDING, PhotoState.FAILED) else None
        tag_ids = (
            tag_id
            for tag_source_id, tag_state, tag_id in self.first_tag_ids
            if source_id in (None, tag_source_id) and state in (None, tag_state)
        )
        return min(tag_ids, default=1)


def read_statistics(connection: Connection) -> CatalogStatistics:
    """Return the cached statistics. All counts are zero before the first `refresh_statistics`."""
    counts_by_source: dict[int, StateCounts] = defaultdict(Counter)
    group_columns = PhotoCount.source_id, PhotoCount.state, PhotoCount.reason
    query = select(*group_columns, func.sum(PhotoCount.photos)).group_by(*group_columns)
    for source_id, state, reason, photo_count in connection.execute(query):
        if photo_count > 0:
            counts_by_source[source_id][state, reason] = photo_count
    cached = read_cached_result(connection, _CACHE_KEY) or {}
    funnel = Funnel(sum(counts_by_source.values(), Counter()), cached.get("people", 0))
    split_count = funnel.counts[PhotoState.REVIEW, Reason.TWO_PEOPLE]
    queue_lengths = {queue: cached.get("waiting", {}).get(queue, 0) for queue in queues.ReviewQueue}
    queue_lengths |= {
        queues.ReviewQueue.LABELS: funnel.count_state(PhotoState.REVIEW) - split_count,
        queues.ReviewQueue.SPLITS: split_count,
    }
    return CatalogStatistics(
        funnel=funnel,
        counts_by_source=counts_by_source,
        person_count=cached.get("roster", 0),
        queue_lengths=queue_lengths,
        first_tag_ids=cached.get("first_tags", []),
        shortfall_counts=dict(cached.get("short", [])),
        noise=audit.NoiseEstimate(**cached["noise"]) if cached.get("noise") else None,
        groups_fingerprint=cached.get("groups_stamp", ""),
    )


def has_statistics(connection: Connection) -> bool:
    return read_cached_result(connection, _CACHE_KEY) is not None


def refresh_statistics(project: Project) -> None:
    """Recompute the statistics, and store them if they changed.

    The scan is linear in the catalog's size. It runs in a read transaction, so it blocks no reviewer.
    """
    group_columns = Sighting.source_id, STATE_COLUMN, REASON_COLUMN
    count_query = select_tags(*group_columns, func.count(), func.min(Tag.id)).group_by(*group_columns)
    with project.lock(_LOCK_NAME, quiet=True):
        with project.catalog.read() as connection:
            rows = connection.execute(count_query).all()
            counts = [(source_id, state, reason, photo_count) for source_id, state, reason, photo_count, _ in rows]
            first_tag_ids = sorted([source_id, state, tag_id] for source_id, state, _, _, tag_id in rows)
            values = _compute_statistics(connection) | {"first_tags": first_tag_ids}
            previous_rows = connection.execute(select(PhotoCount.id, *_COUNT_COLUMNS))
            previous_counts = {row_id: tuple(row_values) for row_id, *row_values in previous_rows}
            previous_values = read_cached_result(connection, _CACHE_KEY)
        if Counter(previous_counts.values()) == Counter(counts) and values == previous_values:
            return
        with project.catalog.write() as connection:
            # Rows that decisions added after the snapshot are kept, because `counts` does not include them.
            for row_ids in iter_chunks(list(previous_counts)):
                connection.execute(delete(PhotoCount).where(PhotoCount.id.in_(row_ids)))
            if counts:
                column_names = [column.key for column in _COUNT_COLUMNS]
                connection.execute(insert(PhotoCount), [dict(zip(column_names, row, strict=True)) for row in counts])
            save_cached_result(connection, _CACHE_KEY, values)


def read_cached_result(connection: Connection, name: str) -> dict[str, Any] | None:
    """Return the JSON object that `save_cached_result` stored under `name`, or None."""
    values: dict[str, Any] | None = connection.scalar(select(CachedResult.values).where(CachedResult.name == name))
    return values


def save_cached_result(connection: Connection, name: str, values: dict[str, Any]) -> None:
    """Replace the JSON object under `name`. `values` must contain no person's name, as erasure does not redact it."""
    connection.execute(delete(CachedResult).where(CachedResult.name == name))
    connection.execute(insert(CachedResult).values(name=name, values=values))


def hash_values(*values: object) -> str:
    """Return a 16-digit hexadecimal fingerprint of the `repr` of `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _compute_statistics(connection: Connection) -> dict[str, Any]:
    """Return the statistics other than photo counts, as the JSON object that `read_statistics` parses."""
    shortfall_query = (
        select(CompletedSearch.source_id, func.count())
        .where(CompletedSearch.found < CompletedSearch.wanted)
        .group_by(CompletedSearch.source_id)
    )
    group_columns = Person.declared_group, Person.nationality, GroupEstimate.group, GroupEstimate.accepted
    group_query = (
        select(*group_columns, func.sum(Person.id))
        .select_from(Person)
        .outerjoin(GroupEstimate)
        .group_by(*group_columns)
    )
    noise = audit.estimate_label_noise(connection)
    return {
        "people": count_kept_people(connection),
        "roster": connection.scalar(select(func.count(Person.id))),
        "waiting": queues.count_queue_lengths(connection),
        "short": [list(row) for row in connection.execute(shortfall_query)],
        "noise": noise and asdict(noise),
        "groups_stamp": hash_values(*sorted(map(repr, connection.execute(group_query)))),
    }
