"""Lists and resolves names that match several Wikidata items."""

from dataclasses import dataclass

from sqlalchemy import Connection, insert, select

from curation.catalog.tables.collection import Person, WikidataCandidates
from curation.errors import FacemillError
from curation.project import Project
from curation.roster import parse_wikidata_id, update_person


@dataclass(frozen=True)
class AmbiguousName:
    person_id: int
    name: str
    candidates: dict[str, str]
    """The description of each Wikidata item, by item id."""


def list_ambiguous_names(project: Project) -> list[AmbiguousName]:
    """Return the people who wait for a reviewer to choose their Wikidata item, sorted by name."""
    query = select(Person.id, Person.name, WikidataCandidates.candidates).join(WikidataCandidates).order_by(Person.key)
    with project.catalog.read() as connection:
        return [AmbiguousName(*row) for row in connection.execute(query) if row.candidates]


def resolve_ambiguous_name(project: Project, person_id: int, item_id: str | None) -> None:
    """Validate an `item_id` that the operator typed, and commit it with `save_wikidata_item`."""
    if item_id is not None and not parse_wikidata_id(item_id):
        raise FacemillError(f"{item_id!r} is not a Wikidata id. Give one such as Q42, or `none`.")
    with project.catalog.write() as connection:
        save_wikidata_item(connection, person_id, item_id)


def save_wikidata_item(connection: Connection, person_id: int, item_id: str | None) -> None:
    """Set the person's Wikidata item. None records that they have no item, so that sources search by name only."""
    if item_id is None:
        reset_wikidata_item(connection, person_id, candidates={})
    else:
        update_person(connection, person_id, {"wikidata": item_id})


def reset_wikidata_item(connection: Connection, person_id: int, candidates: dict[str, str]) -> None:
    """Clear the person's Wikidata item, and store `candidates` as the items that a reviewer can choose from."""
    update_person(connection, person_id, {"wikidata": None})
    connection.execute(insert(WikidataCandidates).values(person_id=person_id, candidates=candidates))
