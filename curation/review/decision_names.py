"""Resolves the names in another project's decisions to this project's people."""

import re
from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import Connection

from curation.catalog.tombstones import NameStatus
from curation.roster import Roster, get_or_create_person, is_valid_name
from curation.text import names

_PATH_HASH_PATTERN = re.compile(r"-[\da-f]{4}(?= #\d+$)")
"""The part of a scoped label, as in `glint-3fa2 #17`, that differs with the dataset's location."""
_WIKIDATA_SUFFIX_PATTERN = re.compile(r" \(Q\d+\)$")


class UnmatchedError(Exception):
    """A row refers to something that the project lacks. The message is the cause."""


class DecisionNameResolver:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._roster = Roster(connection)
        self._ids_by_portable_label: dict[str, set[int]] = defaultdict(set)
        for spelling in filter(_PATH_HASH_PATTERN.search, self._roster.spellings):
            self._ids_by_portable_label[_to_portable_label(spelling)].update(self._roster.find_ids(spelling))

    def find_person_id(self, name: str, tagged_ids: Collection[int | None] | None = None) -> int:
        """Return the one person called `name`, among a photo's `tagged_ids` if given. Raises UnmatchedError."""
        person_ids = self._find_ids(name)
        if not person_ids:
            is_erased = self._roster.get_status(name) is not NameStatus.ALLOWED
            raise UnmatchedError("`facemill forget` blocks its name" if is_erased else f"nobody is called {name!r}")
        if tagged_ids is not None:
            person_ids = [person_id for person_id in person_ids if person_id in tagged_ids]
            if not person_ids:
                raise UnmatchedError(f"its photo is not tagged {name!r}")
        if len(person_ids) > 1:
            raise UnmatchedError(f"{len(person_ids)} people are called {name!r}")
        return person_ids[0]

    def can_create_person(self, name: str) -> bool:
        """Whether `name` is unknown, and could be typed as the target of a reassignment."""
        is_label = names.is_numeric_label(name) or names.SCOPED_LABEL.search(name)
        is_allowed = is_valid_name(name) and self._roster.get_status(name) is NameStatus.ALLOWED
        return is_allowed and not is_label and not self._find_ids(name)

    def create_person(self, name: str) -> int:
        person_id = get_or_create_person(self._connection, name)
        self._roster.load_new_people(self._connection)
        return person_id

    def _find_ids(self, name: str) -> list[int]:
        if person_ids := self._roster.find_ids(name):
            return person_ids
        if _PATH_HASH_PATTERN.search(name):
            return sorted(self._ids_by_portable_label.get(_to_portable_label(name), ()))
        # Without the Wikidata id on this roster, only a photo's tags can tell namesakes apart.
        namesake_ids = self._roster.find_ids(_WIKIDATA_SUFFIX_PATTERN.sub("", name))
        return namesake_ids if len(namesake_ids) > 1 else []


def _to_portable_label(name: str) -> str:
    return names.to_name_key(_PATH_HASH_PATTERN.sub("", name))
