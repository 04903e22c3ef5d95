"""Gives names to the people whom a dataset identifies by ids, such as `n000002` or `17`."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import Connection, select

from curation.catalog.tables.collection import Person
from curation.catalog.tombstones import NameStatus
from curation.roster import editing
from curation.roster.lookup import Roster
from curation.text import names

ID_HEADINGS = ("class id", "identity id", "subject id", "label id", "identity", "label", "class", "mid", "folder")
"""Headings of a dataset's ids. A plain `id` may instead number the rows."""


def to_label_key(label: str) -> str:
    """Return a key under which `0000045`, `45` and `casia-3fa2 #45` match. Spreadsheets drop leading zeros."""
    scoped_label = names.SCOPED_LABEL.search(label)
    key = names.to_name_key(scoped_label[1] if scoped_label else label)
    return (key.lstrip("0") or "0") if key.isdecimal() else key


def distinguish_namesakes(entries: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return each name of the (id, name) `entries` by `to_label_key`. A name with several ids gets its id appended."""
    entries_by_key = {to_label_key(label): (label, name) for label, name in entries}
    name_counts = Counter(names.to_name_key(name) for _, name in entries_by_key.values())
    return {
        key: name if name_counts[names.to_name_key(name)] == 1 else f"{name} ({label})"
        for key, (label, name) in entries_by_key.items()
    }


def rename_labeled_people(
    connection: Connection, names_by_key: Mapping[str, str], person_ids: Collection[int] | None = None
) -> int:
    """Rename the people who are still called by their ids, so that they keep their decisions. Return the count.

    `person_ids` limits the change. An id that several of them have, and a name that is taken or erased, are skipped.
    """
    roster = Roster(connection)
    people = [
        person
        for person in connection.execute(select(Person.id, Person.name, Person.former_names))
        if (person_ids is None or person.id in person_ids) and to_label_key(person.name) in names_by_key
    ]
    key_counts = Counter(to_label_key(person.name) for person in people)
    renamed_count = 0
    for person in people:
        key = to_label_key(person.name)
        name = names_by_key[key]
        if key_counts[key] == 1 and not roster.find_ids(name) and roster.get_status(name) is NameStatus.ALLOWED:
            editing.write_columns(connection, person.id, {"name": names.normalize_name(name)})
            editing.add_former_name(connection, roster, person.id, person.name)
            renamed_count += 1
    return renamed_count
