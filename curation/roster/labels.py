"""Resolves the names that one source gives. A numeric label identifies a person only within its source."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection, select

from curation.catalog.database import Catalog
from curation.catalog.tables.collection import Sighting, Tag
from curation.catalog.tombstones import NameStatus
from curation.roster.editing import add_former_name, add_people
from curation.roster.lookup import Roster
from curation.text import names


class SourceNameResolver:
    """The lookups of a `Roster` for the source `source_id`, whose numeric labels are prefixed with its `location`."""

    def __init__(self, catalog: Catalog, roster: Roster, source_id: int, location: str) -> None:
        self._catalog = catalog
        self._roster = roster
        self._source_id = source_id
        self._location = Path(location)

    def qualify_name(self, name: str) -> str:
        """Return the roster's spelling of `name`: a numeric label gets the source's prefix."""
        if names.is_numeric_label(name):
            return names.format_scoped_label(self._location, names.to_name_key(name))
        return name

    def get_status(self, name: str) -> NameStatus:
        """Compare `name` with the tombstones. An erased numeric label is blocked only in its own source."""
        if not names.is_numeric_label(name):
            return self._roster.get_status(name)
        if self.find_ids(name):
            return NameStatus.ALLOWED
        status = self._roster.get_status(self.qualify_name(name))
        if status is NameStatus.ALLOWED and self._roster.get_status(name) is not NameStatus.ALLOWED:
            return NameStatus.NEAR  # The tombstone of a bare number does not record its source.
        return status

    def find_ids(self, name: str) -> list[int]:
        """Return the ids of everyone whom `name` may refer to in this source."""
        if names.is_numeric_label(name) and names.to_name_key(name) in self._ids_by_tagged_label:
            return [self._ids_by_tagged_label[names.to_name_key(name)]]
        return self._roster.find_ids(self.qualify_name(name))

    def add_people(self, connection: Connection, source_names: Collection[str]) -> int:
        """Create a person for each unknown name, and return the count. `connection` must be a writer.

        A number that the roster lists as a name or alias is bound to the first source that uses it.
        """
        self._roster.load_new_people(connection)
        for label in filter(names.is_numeric_label, source_names):
            if not self.find_ids(label) and (person_id := self._roster.find_unbound_person(label)):
                add_former_name(connection, self._roster, person_id, self.qualify_name(label))
        unknown_names = [self.qualify_name(name) for name in source_names if not self.find_ids(name)]
        return add_people(connection, self._roster, unknown_names)

    @cached_property
    def _ids_by_tagged_label(self) -> dict[str, int]:
        """The source's existing numeric tags, which keep their people if the source's location changes."""
        query = (
            select(Tag.text, Tag.person_id)
            .join(Sighting)
            .where(Sighting.source_id == self._source_id, Tag.person_id.is_not(None), ~Tag.is_pinned)
            .distinct()
            .order_by(Tag.person_id)
        )
        with self._catalog.read() as connection:
            tags = connection.execute(query).all()
        return {
            names.to_name_key(tag.text): tag.person_id for tag in tags if tag.text and names.is_numeric_label(tag.text)
        }
