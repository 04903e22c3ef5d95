"""Names that identify a person unambiguously."""

from sqlalchemy import Connection, select

from curation.catalog.tables.collection import Person


def find_qualified_name(connection: Connection, person_id: int) -> str | None:
    """Return `NAME (WIKIDATA_ID)`, or `NAME` for a person without that id. None if `person_id` does not exist."""
    person = connection.execute(select(Person.name, Person.wikidata).where(Person.id == person_id)).first()
    if person is None:
        return None
    return f"{person.name} ({person.wikidata})" if person.wikidata else str(person.name)
