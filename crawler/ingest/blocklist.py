"""Filters erased people and photos out of a listing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, select

from crawler.sources.base import SourceItem
from curation.catalog.tables.collection import Sighting
from curation.catalog.tombstones import ORIGIN, NameStatus, Tombstones, format_origin_key

_PROSE_FIELDS = ("caption", "keywords")
_CREDIT_FIELDS = ("author", "owner", "page", "item", "license")


@dataclass
class ScreenedBatch:
    """A batch of source items, partitioned by `SourceScreen.filter_batch`."""

    allowed: list[SourceItem] = field(default_factory=list)
    retained_ids: list[int] = field(default_factory=list)
    """Existing sightings that match an erased name or original, but that the erasure kept as someone else's."""
    erased_count: int = 0
    near_names: list[str] = field(default_factory=list)
    """For each photo that awaits the operator's decision, the name that is similar to an erased one."""


@dataclass(frozen=True)
class SourceScreen:
    """Applies the tombstones to the photos of one source."""

    tombstones: Tombstones
    source_id: int
    location: str
    default_names: Sequence[str]
    """Used for items without names."""
    get_name_status: Callable[[str], NameStatus]

    def filter_batch(self, connection: Connection, batch: Sequence[SourceItem]) -> ScreenedBatch:
        """Partition `batch`, and redact erased names in the text of the allowed photos.

        A photo is blocked by its origin, credit or names. Its paths and caption count only if it has no names.
        """
        if not self.tombstones:
            return ScreenedBatch(list(batch))
        batch_names = {name for item in batch for name in item.names or self.default_names}
        statuses = {name: self.get_name_status(name) for name in batch_names}
        blocked_origins = {item.origin for item in batch if self.tombstones.blocks_sighting(item)}
        erased_origins = {
            item.origin
            for item in batch
            if self._has_erased_name(item, statuses) or self.tombstones.blocks_original(item)
        }
        near_names = {
            item.origin: name
            for item in batch
            for name in item.names or self.default_names
            if statuses[name] is NameStatus.NEAR
        }
        existing_ids = self._find_sightings(connection, (erased_origins | near_names.keys()) - blocked_origins)
        result = ScreenedBatch(retained_ids=list(existing_ids.values()))
        for item in batch:
            if item.origin in existing_ids:
                continue
            if item.origin in blocked_origins or item.origin in erased_origins:
                result.erased_count += 1
            elif item.origin in near_names:
                result.near_names.append(near_names[item.origin])
            else:
                self._redact_fields(item)
                result.allowed.append(item)
        return result

    def _has_erased_name(self, item: SourceItem, statuses: dict[str, NameStatus]) -> bool:
        if photo_names := item.names or self.default_names:
            return any(statuses[name] is NameStatus.ERASED for name in photo_names)
        relative_path = item.origin.removeprefix(self.location)
        return any(map(self.tombstones.contains_erased_name, (relative_path, item.caption, item.item)))

    def _find_sightings(self, connection: Connection, origins: set[str]) -> dict[str, int]:
        """Return the ids of the source's existing sightings among `origins`, by origin."""
        query = select(Sighting.origin, Sighting.id).where(Sighting.source_id == self.source_id)
        return dict(connection.execute(query.where(Sighting.origin.in_(origins))).all())

    def _redact_fields(self, item: SourceItem) -> None:
        """Replace erased names in the prose and credit fields of `item`, in place."""
        for field_name in _PROSE_FIELDS + _CREDIT_FIELDS:
            if text := getattr(item, field_name):
                redacted_text = self.tombstones.redact(text, include_single_words=field_name in _PROSE_FIELDS)
                setattr(item, field_name, redacted_text)


def block_sightings(connection: Connection, sighting_ids: Sequence[int]) -> None:
    """Delete sightings that turned out to be erased photos, and block their origins, so they are not fetched again."""
    delete_statement = delete(Sighting).where(Sighting.id.in_(sighting_ids))
    deleted_rows = connection.execute(delete_statement.returning(Sighting.origin, Sighting.version)).all()
    tombstones = Tombstones.load(connection, kinds=())
    tombstones.add(ORIGIN, [format_origin_key(*row) for row in deleted_rows])
    tombstones.save(connection)
