"""Writes the items of a source to the catalog as sightings and tags."""

import gc
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from crawler.ingest.blocklist import SourceScreen
from crawler.sources.base import SourceItem, SourceRow, get_source_options
from curation.catalog.database import Catalog, iter_chunks
from curation.catalog.tables.collection import FetchStatus, Sighting, Tag
from curation.catalog.tombstones import Tombstones
from curation.enums import SPLIT_RANKS, SourceRole, SplitKind
from curation.roster import Roster, SourceNameResolver, declare_missing_groups
from curation.text.splits import classify_split

_BATCH_SIZE = 5_000
_EXAMPLE_NAME_COUNT = 5
_DETAIL_COLUMNS = (
    "host",
    "version",
    "checksum",
    "item",
    "owner",
    "author",
    "license",
    "page",
    "caption",
    "keywords",
    "taken_at",
    "listed_path",
    "split",
    "split_kind",
    "group",
    "mask",
    "is_aligned",
    "original_sha256",
)
_get_details = attrgetter(*_DETAIL_COLUMNS)
_get_content_key = attrgetter("host", "version", "checksum")
"""If any of these changes, the photo is fetched again."""
_EXISTING_SIGHTINGS_QUERY = select(
    Sighting.id, Sighting.origin, Sighting.status, Sighting.gone, *_get_details(Sighting)
)


class _TagDetails(NamedTuple):
    """The columns of a tag that its source determines."""

    text: str | None = None
    listed_label: str | None = None
    line_number: int | None = None
    box_left: float | None = None
    box_top: float | None = None
    box_right: float | None = None
    box_bottom: float | None = None


_get_tag_details = attrgetter(*_TagDetails._fields)

type _TagsByPerson = dict[int | None, _TagDetails]
"""A sighting's tags, by person id. The key None is a missing or unresolved name."""


@dataclass
class ScanStats:
    """The counts of one listing of a source."""

    photo_count: int = 0
    new_photo_count: int = 0
    new_person_count: int = 0
    untagged_count: int = 0
    erased_count: int = 0
    person_ids: set[int] = field(default_factory=set)
    ambiguous_names: set[str] = field(default_factory=set)
    """Names that tag nobody because they fit several people."""
    near_names: Counter[str] = field(default_factory=Counter)
    """The number of photos that await the operator's decision, by the name that is similar to an erased one."""
    example_names: list[str] = field(default_factory=list)
    split_counts: Counter[str] = field(default_factory=Counter)
    """The number of items in each split."""
    earlier_splits: dict[str, str] = field(default_factory=dict)
    """By the origin of a photo that is listed in splits of different kinds, one that it does not count for."""
    group_counts: Counter[str] = field(default_factory=Counter)
    mixed_group_count: int = 0
    """The number of people whose photos are in several groups."""
    summary: list[str] = field(default_factory=list)
    """How the source was understood."""


class _IdSet:
    """A set of row ids that takes one byte for each id up to the largest."""

    def __init__(self) -> None:
        self._flags = bytearray()
        self._count = 0

    def __contains__(self, row_id: int) -> bool:
        return row_id < len(self._flags) and self._flags[row_id] == 1

    def __len__(self) -> int:
        return self._count

    def update(self, row_ids: Collection[int]) -> None:
        self._flags.extend(bytes(max(0, max(row_ids, default=0) + 1 - len(self._flags))))
        for row_id in row_ids:
            self._count += not self._flags[row_id]
            self._flags[row_id] = 1


class SightingWriter:
    """Writes one listing of one source. An interrupted listing can be repeated, and ends with the same rows."""

    def __init__(self, catalog: Catalog, source: SourceRow, roster: Roster) -> None:
        self.stats = ScanStats()
        self._catalog = catalog
        self._source = source
        self._resolver = SourceNameResolver(catalog, roster, source.id, source.location)
        default_name = get_source_options(source).person
        self._default_names = [default_name] if default_name else []
        with catalog.read() as connection:
            tombstones = Tombstones.load(connection)
        self._screen = SourceScreen(
            tombstones, source.id, source.location, self._default_names, self._resolver.get_status
        )
        self._options = get_source_options(source)
        self._groups_by_person: dict[int, str | None] = {}
        """None for a person whose photos are in several groups."""
        self._seen_ids = _IdSet()
        self._stale_tag_ids: set[int] = set()
        """Tags from an earlier listing that this one has not repeated."""

    def write_items(self, items: Iterable[SourceItem]) -> None:
        """Write `items` in transactions of `_BATCH_SIZE`. Those received before an exception are committed too."""
        batch: list[SourceItem] = []
        try:
            for item in items:
                batch.append(item)
                if len(batch) == _BATCH_SIZE:
                    self._commit_batch(batch)
                    gc.collect(0)  # a batch leaves few cycles, so the collector seldom runs, but they hold its strings
        finally:
            self._commit_batch(batch)

    def write_batch(self, connection: Connection, batch: Sequence[SourceItem], person_id: int | None = None) -> None:
        """Insert or update the sightings and tags of `batch`. With `person_id`, every name resolves to that person."""
        screened = self._screen.filter_batch(connection, batch)
        batch = screened.allowed
        self.stats.erased_count += screened.erased_count
        self.stats.near_names.update(map(self._resolver.qualify_name, screened.near_names))
        if screened.retained_ids:
            self._seen_ids.update(screened.retained_ids)
            connection.execute(update(Sighting).where(Sighting.id.in_(screened.retained_ids)).values(gone=False))
        items_by_origin: dict[str, SourceItem] = {}
        split_overrides: dict[str, str | None] = {}
        tags: dict[str, _TagsByPerson] = defaultdict(dict)
        if person_id is None:
            person_ids_by_name = self._resolve_names(connection, batch)
        else:
            person_ids_by_name = defaultdict(lambda: person_id)
        for item in batch:
            item.license = item.license or self._source.license
            item.split = item.split or self._options.split
            if self._options.aligned is not None:
                item.is_aligned = self._options.aligned
            first_item = items_by_origin.setdefault(item.origin, item)
            if first_item.rejection and not item.rejection:
                items_by_origin[item.origin] = item
            elif first_item.split != item.split:
                split_overrides[item.origin] = self._resolve_split(
                    item.origin, split_overrides.get(item.origin, first_item.split), item.split
                )
            tag_names: Sequence[str | None] = self._get_names(item) or [None]
            for name in tag_names:
                details = _TagDetails(name, name and item.listed_label, item.line_number, *(item.box or ()))
                tags[item.origin].setdefault(None if name is None else person_ids_by_name[name], details)
        self._count_annotations(batch, person_ids_by_name)
        for origin, split in split_overrides.items():
            items_by_origin[origin].split = split
        pool_origins = {item.origin for item in batch if item.split_kind is SplitKind.UNLABELED}
        sighting_ids, new_ids = self._upsert_sightings(connection, items_by_origin)
        self._sync_tags(connection, {sighting_ids[origin]: tags[origin] for origin in items_by_origin}, new_ids)
        self.stats.untagged_count += sum(
            tags[origin].keys() == {None} and origin not in pool_origins and sighting_id not in self._seen_ids
            for origin, sighting_id in sighting_ids.items()
        )
        self._seen_ids.update(sighting_ids.values())
        self.stats.photo_count = len(self._seen_ids)

    def finalize_scan(self, retained_prefixes: tuple[str, ...] = ()) -> None:
        """After a complete listing, mark the sightings that it lacked as gone, and delete the tags that it lacked.

        Origins that start with one of `retained_prefixes` could not be listed, and are not marked.
        """
        with self._catalog.write() as connection:
            query = select(Sighting.id, Sighting.origin).where(Sighting.source_id == self._source.id, ~Sighting.gone)
            gone_ids = [
                sighting_id
                for sighting_id, origin in connection.execute(query.execution_options(yield_per=_BATCH_SIZE))
                if sighting_id not in self._seen_ids and not origin.startswith(retained_prefixes)
            ]
            for ids in iter_chunks(gone_ids):
                connection.execute(update(Sighting).where(Sighting.id.in_(ids)).values(gone=True))
            for ids in iter_chunks(sorted(self._stale_tag_ids)):
                _delete_tags(connection, ids)
            groups = {person_id: group for person_id, group in self._groups_by_person.items() if group}
            self.stats.mixed_group_count = len(self._groups_by_person) - len(groups)
            declare_missing_groups(connection, groups)

    def _resolve_split(self, origin: str, split: str | None, repeated_split: str | None) -> str | None:
        """Return the split of a photo that is listed twice: the later one, so that a test photo never trains."""
        if not split or not repeated_split:
            return split or repeated_split
        rank, repeated_rank = (SPLIT_RANKS[classify_split(name)] for name in (split, repeated_split))
        if rank != repeated_rank:
            self.stats.earlier_splits[origin] = split if rank < repeated_rank else repeated_split
        return repeated_split if rank < repeated_rank else split

    def _count_annotations(self, batch: Sequence[SourceItem], person_ids_by_name: dict[str, int | None]) -> None:
        self.stats.split_counts.update(item.split for item in batch if item.split)
        self.stats.group_counts.update(item.group for item in batch if item.group)
        for item in batch:
            for name in self._get_names(item) if item.group else ():
                if person_id := person_ids_by_name[name]:
                    known_group = self._groups_by_person.setdefault(person_id, item.group)
                    if known_group and known_group.casefold() != (item.group or "").casefold():
                        self._groups_by_person[person_id] = None
        examples = self.stats.example_names
        if len(examples) < _EXAMPLE_NAME_COUNT:
            names = dict.fromkeys([*examples, *(name for name, person_id in person_ids_by_name.items() if person_id)])
            examples[:] = list(names)[:_EXAMPLE_NAME_COUNT]

    def _commit_batch(self, batch: list[SourceItem]) -> None:
        """Write and empty `batch`. It is emptied first, so that a failed write is not repeated."""
        items = batch.copy()
        batch.clear()
        if items:
            with self._catalog.write() as connection:
                self.write_batch(connection, items)

    def _get_names(self, item: SourceItem) -> Sequence[str]:
        is_unlabeled = self._source.role is SourceRole.UNLABELED or item.split_kind is SplitKind.UNLABELED
        return () if is_unlabeled else item.names or self._default_names

    def _resolve_names(self, connection: Connection, batch: Sequence[SourceItem]) -> dict[str, int | None]:
        """Add unknown names to the roster, and return the person id of each name, or None if it is ambiguous."""
        names = dict.fromkeys(name for item in batch for name in self._get_names(item))
        self.stats.new_person_count += self._resolver.add_people(connection, names)
        matches = {name: self._resolver.find_ids(name) for name in names}
        self.stats.ambiguous_names.update(name for name, person_ids in matches.items() if len(person_ids) > 1)
        return {name: person_ids[0] if len(person_ids) == 1 else None for name, person_ids in matches.items()}

    def _upsert_sightings(
        self, connection: Connection, items_by_origin: dict[str, SourceItem]
    ) -> tuple[dict[str, int], set[int]]:
        """Return the sighting id of each origin, and the ids that were inserted."""
        existing_ids = self._update_sightings(connection, items_by_origin)
        new_items = [item for origin, item in items_by_origin.items() if origin not in existing_ids]
        new_ids = self._insert_sightings(connection, new_items) if new_items else {}
        self.stats.new_photo_count += len(new_ids)
        return existing_ids | new_ids, set(new_ids.values())

    def _update_sightings(self, connection: Connection, items_by_origin: dict[str, SourceItem]) -> dict[str, int]:
        """Update the existing sightings, resetting those whose content changed, and return their ids by origin."""
        query = _EXISTING_SIGHTINGS_QUERY.where(
            Sighting.source_id == self._source.id, Sighting.origin.in_(items_by_origin)
        )
        sighting_ids = {}
        changed_rows = []
        reset_rows = []
        for row in connection.execute(query):
            item = items_by_origin[row.origin]
            sighting_ids[row.origin] = row.id
            if row.id in self._seen_ids and (row.host or not item.host):
                # The first occurrence wins, except for its split, unless only a later one can be fetched.
                if row.split != item.split and self._resolve_split(row.origin, row.split, item.split) != row.split:
                    split_values = {"split": item.split, "split_kind": item.split_kind}
                    connection.execute(update(Sighting).where(Sighting.id == row.id).values(split_values))
                continue
            if item.version == "" and row.status is FetchStatus.STORED:
                continue  # a file that can no longer be opened keeps its photo, as a deleted one does
            has_reappeared = row.gone and row.status is FetchStatus.FAILED
            if has_reappeared or _get_content_key(row) != _get_content_key(item):
                reset_rows.append(_to_row(item) | _get_status_values(item) | {"row_id": row.id, "photo_id": None})
            elif row.gone or _get_details(row) != _get_details(item):
                changed_rows.append(_to_row(item) | {"row_id": row.id})
        for rows in (changed_rows, reset_rows):
            if rows:
                connection.execute(update(Sighting).where(Sighting.id == bindparam("row_id")).values(gone=False), rows)
        return sighting_ids

    def _insert_sightings(self, connection: Connection, items: list[SourceItem]) -> dict[str, int]:
        """Insert a sighting for each of `items`, and return their ids by origin."""
        max_id = connection.scalar(select(Sighting.id).order_by(Sighting.id.desc()).limit(1)) or 0
        connection.execute(insert(Sighting).values(source_id=self._source.id), _build_insert_rows(items))
        rows = connection.execute(select(Sighting.origin, Sighting.id, Sighting.source_id).where(Sighting.id > max_id))
        return {origin: sighting_id for origin, sighting_id, source_id in rows if source_id == self._source.id}

    def _sync_tags(self, connection: Connection, tags_by_sighting: dict[int, _TagsByPerson], new_ids: set[int]) -> None:
        """Insert the missing tags, and track the unpinned tags that this listing has not repeated.

        A sighting without a person has one blank tag, which is deleted when it gains a person.
        """
        existing_by_sighting: dict[int, dict[int | None, int]] = defaultdict(dict)
        pinned_ids = set()
        stored_details = {}
        tag_query = select(Tag.__table__).where(Tag.sighting_id.in_(tags_by_sighting.keys() - new_ids))
        for tag in connection.execute(tag_query):
            if tag.is_pinned:
                pinned_ids.add(tag.id)
            existing_by_sighting[tag.sighting_id][tag.person_id] = tag.id
            stored_details[tag.id] = _get_tag_details(tag)
        rows = []
        changed_rows = []
        blank_tag_ids = []
        for sighting_id, tags in tags_by_sighting.items():
            existing_tags = existing_by_sighting.get(sighting_id, {})
            if sighting_id not in self._seen_ids:
                self._stale_tag_ids.update(
                    tag_id
                    for person_id, tag_id in existing_tags.items()
                    if person_id is not None and tag_id not in pinned_ids
                )
            person_tags = {person_id: details for person_id, details in tags.items() if person_id is not None}
            self.stats.person_ids.update(person_tags)
            if person_tags and None in existing_tags:
                blank_tag_ids.append(existing_tags[None])
            for person_id, details in (person_tags or tags).items():
                if tag_id := existing_tags.get(person_id):
                    is_first_occurrence = tag_id in self._stale_tag_ids or sighting_id not in self._seen_ids
                    if is_first_occurrence and tag_id not in pinned_ids and details != stored_details[tag_id]:
                        changed_rows.append(details._asdict() | {"row_id": tag_id})
                    self._stale_tag_ids.discard(tag_id)
                elif person_id is not None or not existing_tags:
                    rows.append(details._asdict() | {"sighting_id": sighting_id, "person_id": person_id})
        if changed_rows:
            connection.execute(update(Tag).where(Tag.id == bindparam("row_id")), changed_rows)
        if blank_tag_ids:
            connection.execute(delete(Tag).where(Tag.id.in_(blank_tag_ids)))
        if rows:
            connection.execute(insert(Tag), rows)


def _delete_tags(connection: Connection, tag_ids: Sequence[int]) -> None:
    """Delete tags, and add a blank tag to each sighting that is left without one."""
    sighting_ids = set(connection.scalars(delete(Tag).where(Tag.id.in_(tag_ids)).returning(Tag.sighting_id)))
    tagged_ids = set(connection.scalars(select(Tag.sighting_id).where(Tag.sighting_id.in_(sighting_ids))))
    if untagged_ids := sighting_ids - tagged_ids:
        connection.execute(insert(Tag), [{"sighting_id": sighting_id} for sighting_id in sorted(untagged_ids)])


def _to_row(item: SourceItem) -> dict[str, Any]:
    return dict(zip(_DETAIL_COLUMNS, _get_details(item), strict=True), origin=item.origin)


def _build_insert_rows(new_items: list[SourceItem]) -> list[dict[str, Any]]:
    """Return INSERT parameters, omitting columns that are None in every item, because binding NULLs is as slow."""
    values_by_column = zip(_DETAIL_COLUMNS, zip(*map(_get_details, new_items), strict=True), strict=True)
    columns = {name: values for name, values in values_by_column if not set(values) <= {None, False}}
    columns["origin"] = tuple(item.origin for item in new_items)
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if any(item.rejection for item in new_items):
        return [row | _get_status_values(item) for row, item in zip(rows, new_items, strict=True)]
    return rows


def _get_status_values(item: SourceItem) -> dict[str, Any]:
    if item.rejection:
        return {"status": FetchStatus.FAILED, "reason": item.rejection.reason, "detail": item.rejection.detail or None}
    return {"status": FetchStatus.PENDING, "reason": None, "detail": None}
