"""Resolves names to person ids."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise

from sqlalchemy import ColumnElement, Connection, select

from curation.catalog.database import iter_chunks
from curation.catalog.tables.collection import Person
from curation.catalog.tombstones import NAME_KINDS, NameStatus, Tombstones
from curation.errors import FacemillError
from curation.text import names, tokenizer


class Roster:
    """An in-memory index of names, former names and aliases, in that order of precedence.

    Each of them also matches with the person's Wikidata id appended, as in `Name (Q42)`.
    """

    def __init__(self, connection: Connection) -> None:
        self.tombstones = Tombstones.load(connection, NAME_KINDS)
        self.spellings: list[str] = []
        """Every name, former name and alias."""
        self._ids_by_name: dict[str, list[int]] = defaultdict(list)
        self._ids_by_former_name: dict[str, list[int]] = defaultdict(list)
        self._ids_by_alias: dict[str, list[int]] = defaultdict(list)
        self._ids_by_label: dict[str, list[int]] = defaultdict(list)
        self._scoped_names: dict[int, str] = {}
        self._max_id = 0
        self.load_new_people(connection)

    def load_new_people(self, connection: Connection) -> None:
        """Index the people who were added since the last call."""
        self._load_people(connection, Person.id > self._max_id)

    def load_renamed_people(self, connection: Connection, spellings: Collection[str]) -> None:
        """Index the people whom another process has renamed to one of `spellings`."""
        for keys in iter_chunks([names.to_name_key(spelling) for spelling in spellings]):
            self._load_people(connection, Person.key.in_(keys))

    def find_ids(self, name: str) -> list[int]:
        """Return the ids of everyone whom `name` may refer to."""
        key = names.to_name_key(name)
        return self._ids_by_name.get(key) or self._ids_by_former_name.get(key) or self._ids_by_alias.get(key, [])

    def find_person_id(self, name: str) -> int | None:
        """Resolve a name that the operator typed, which may be a bare numeric label. Raises if it is ambiguous."""
        person_ids = self.find_ids(name)
        if not person_ids:
            person_ids = self._ids_by_label.get(names.to_name_key(name), [])
            if len(person_ids) > 1:
                choices = ", ".join(repr(self._scoped_names[person_id]) for person_id in person_ids)
                raise FacemillError(f"{len(person_ids)} sources have the label {name!r}. Use one of {choices}.")
        if len(person_ids) > 1:
            raise FacemillError(
                f"{len(person_ids)} people are called {name!r}. Add the Wikidata id, as in '{name} (Q42)'."
            )
        return person_ids[0] if person_ids else None

    def get_status(self, name: str) -> NameStatus:
        """Compare `name` with the tombstones. A name on the roster is always allowed."""
        if not self.tombstones or self.find_ids(name):
            return NameStatus.ALLOWED
        return self.tombstones.classify_name(name)

    def find_unbound_person(self, label: str) -> int | None:
        """Return the person whom the roster lists under the numeric `label`, unless a source has claimed them."""
        person_ids = self.find_ids(label)
        if len(person_ids) == 1 and person_ids[0] not in self._ids_by_label.get(names.to_name_key(label), []):
            return person_ids[0]
        return None

    def index_former_name(self, person_id: int, former_name: str) -> None:
        """Index a former name that was stored after the person was loaded."""
        _append_id(self._ids_by_former_name[names.to_name_key(former_name)], person_id)
        self._index_spelling(person_id, former_name)

    def iter_variant_pairs(self) -> Iterator[tuple[int, int]]:
        """Yield `(lower id, higher id)` of people whose spellings differ only in accents or punctuation."""
        ids_by_words: dict[tokenizer.Words, set[int]] = defaultdict(set)
        for spelling in self.spellings:
            person_ids = self.find_ids(spelling)
            if len(person_ids) == 1 and (words := tokenizer.transliterate_words(tokenizer.tokenize_text(spelling))):
                ids_by_words[words].add(person_ids[0])
        for variant_ids in ids_by_words.values():
            yield from pairwise(sorted(variant_ids))

    def _load_people(self, connection: Connection, condition: ColumnElement[bool]) -> None:
        query = select(Person.id, Person.name, Person.key, Person.former_names, Person.aliases, Person.wikidata)
        for person in connection.execute(query.where(condition).order_by(Person.id)):
            indexes = (
                (self._ids_by_name, [person.key]),
                (self._ids_by_former_name, map(names.to_name_key, person.former_names)),
                (self._ids_by_alias, map(names.to_name_key, person.aliases)),
            )
            for index, keys in indexes:
                for key in keys:
                    _append_id(index[key], person.id)
                    if person.wikidata:
                        _append_id(index[f"{key} ({person.wikidata.lower()})"], person.id)
            for spelling in dict.fromkeys([person.name, *person.former_names, *person.aliases]):
                self._index_spelling(person.id, spelling)
            self._max_id = max(self._max_id, person.id)

    def _index_spelling(self, person_id: int, spelling: str) -> None:
        self.spellings.append(spelling)
        if match := names.SCOPED_LABEL.search(spelling):
            _append_id(self._ids_by_label[names.to_name_key(match[1])], person_id)
            self._scoped_names[person_id] = spelling


def require_person_id(connection: Connection, name: str) -> int:
    """Return the id for a name that the operator typed. Raises FacemillError if it is unknown or ambiguous."""
    person_id = Roster(connection).find_person_id(name)
    if person_id is None:
        raise FacemillError(f"Nobody in this project is called {name!r}. `facemill groups` lists everyone.")
    return person_id


def _append_id(person_ids: list[int], person_id: int) -> None:
    if person_id not in person_ids:
        person_ids.append(person_id)
