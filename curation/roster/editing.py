"""Creates, updates and deletes people. Every statement that writes the `person` table is in this module."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from curation.catalog.tables.collection import CompletedSearch, Person, Source, WikidataCandidates
from curation.catalog.tombstones import NAME, NameStatus, Tombstones
from curation.errors import FacemillError
from curation.project import Project
from curation.roster.lookup import Roster
from curation.roster.records import PersonEdit, PersonRecord, normalize_edit
from curation.text import names


class ErasedNameError(FacemillError):
    """A name or a Wikidata id matches the tombstone of an erased person."""


def format_near_name_message(name: str) -> str:
    return (
        f"{name!r} is similar to an erased name. Run `facemill resolve` with that name and "
        "--different-person to allow it, or --erased-person to block it."
    )


def add_people(connection: Connection, roster: Roster, new_names: Iterable[str]) -> int:
    """Create a person for each valid, unknown name that no tombstone matches, and return the count."""
    roster.load_new_people(connection)
    unknown_names = [name for name in new_names if not roster.find_ids(name) and names.is_valid_name(name)]
    roster.load_renamed_people(connection, unknown_names)
    records: dict[str, PersonRecord] = {}
    for name in unknown_names:
        if not roster.find_ids(name) and roster.get_status(name) is NameStatus.ALLOWED:
            records.setdefault(names.to_name_key(name), PersonRecord(names.normalize_name(name)))
    insert_people(connection, list(records.values()))
    roster.load_new_people(connection)
    return len(records)


def get_or_create_person(connection: Connection, name: str) -> int:
    """Return the id for a name that the operator typed. Raises FacemillError if it is invalid, ambiguous or erased."""
    name = normalize_edit({"name": name})["name"]
    roster = Roster(connection)
    if person_id := roster.find_person_id(name):
        return person_id
    check_not_erased(roster, name)
    add_people(connection, roster, [name])
    return roster.find_ids(name)[0]


def edit_people(project: Project, edits: Mapping[int, PersonEdit]) -> None:
    """Apply all `edits`, keyed by person id, or none."""
    with project.catalog.write() as connection:
        for person_id, edit in edits.items():
            update_person(connection, person_id, edit)
        invalidate_listings(connection)


def update_person(connection: Connection, person_id: int, edit: PersonEdit) -> None:
    """Validate and apply `edit`. After a rename, the previous name still resolves to the person."""
    edit = normalize_edit(edit)
    columns = select(Person.name, Person.aliases, Person.former_names)
    person = connection.execute(columns.where(Person.id == person_id)).first()
    if person is None:
        raise FacemillError(f"Person {person_id} is no longer on the roster.")
    if (wikidata_id := edit.get("wikidata")) and Tombstones.load(connection, [NAME]).contains(NAME, wikidata_id):
        raise ErasedNameError(f"The Wikidata id {wikidata_id} belongs to a person who was erased.")
    new_spellings = [alias for alias in edit.get("aliases", []) if alias not in person.aliases]
    is_renamed = names.to_name_key(edit.get("name", person.name)) != names.to_name_key(person.name)
    if is_renamed:
        new_spellings.append(edit["name"])
        aliases = dict.fromkeys([*edit.get("aliases", person.aliases), person.name])
        edit["aliases"] = [alias for alias in aliases if names.to_name_key(alias) != names.to_name_key(edit["name"])]
    if new_spellings:
        _check_available(Roster(connection), person_id, new_spellings)
    if is_renamed:
        former_names = list(dict.fromkeys([*person.former_names, person.name]))
        connection.execute(update(Person).where(Person.id == person_id).values(former_names=former_names))
    write_columns(connection, person_id, edit)


def confirm_different_person(project: Project, name: str) -> None:
    """Add `name` to the roster although it is similar to an erased name. The erased spelling itself is refused."""
    name = normalize_edit({"name": name})["name"]
    with project.catalog.write() as connection:
        roster = _load_roster_for_answer(connection, name)
        if roster.tombstones.contains(NAME, name):
            raise ErasedNameError(f"{name!r} was erased, and an erasure cannot be undone.")
        insert_people(connection, [PersonRecord(name)])
        invalidate_listings(connection)


def confirm_erased_person(project: Project, name: str) -> None:
    """Block `name` as another spelling of an erased person."""
    name = normalize_edit({"name": name})["name"]
    with project.catalog.write() as connection:
        tombstones = _load_roster_for_answer(connection, name).tombstones
        tombstones.add(NAME, [name])
        tombstones.save(connection)
        invalidate_listings(connection)


def delete_people(connection: Connection, person_ids: Collection[int]) -> None:
    """Delete people and, by cascade, every row that refers to them."""
    connection.execute(delete(Person).where(Person.id.in_(person_ids)))


def add_former_name(connection: Connection, roster: Roster, person_id: int, name: str) -> None:
    """Make `name` resolve to the person permanently, without listing it as an alias."""
    former_names = connection.execute(select(Person.former_names).where(Person.id == person_id)).scalar_one()
    connection.execute(update(Person).where(Person.id == person_id).values(former_names=[*former_names, name]))
    roster.index_former_name(person_id, name)


def declare_missing_groups(connection: Connection, groups_by_person: Mapping[int, str]) -> None:
    """Set the declared group of each of these people who has none."""
    rows = [{"person_id": person_id, "group": " ".join(group.split())} for person_id, group in groups_by_person.items()]
    if rows:
        statement = update(Person).where(Person.id == bindparam("person_id"), Person.declared_group.is_(None))
        connection.execute(statement.values(declared_group=bindparam("group")), rows)


def insert_people(connection: Connection, records: Sequence[PersonRecord]) -> None:
    """Insert `records`, which the caller has normalized and checked against the tombstones."""
    rows = [
        {
            "name": record.name,
            "key": names.to_name_key(record.name),
            "aliases": list(record.aliases),
            "declared_group": record.declared_group,
            "nationality": record.nationality,
            "wikidata": record.wikidata,
        }
        for record in records
    ]
    if rows:
        connection.execute(insert(Person), rows)


def write_columns(connection: Connection, person_id: int, edit: PersonEdit) -> None:
    """Store a validated `edit`. Setting `wikidata` discards the person's candidates and completed searches."""
    values = dict(edit)
    if "name" in edit:
        values["key"] = names.to_name_key(edit["name"])
    if values:
        connection.execute(update(Person).where(Person.id == person_id).values(values))
    if "wikidata" in edit:
        connection.execute(delete(WikidataCandidates).where(WikidataCandidates.person_id == person_id))
        connection.execute(delete(CompletedSearch).where(CompletedSearch.person_id == person_id))


def invalidate_listings(connection: Connection) -> None:
    """Have every source listed again, because its names and captions may now resolve differently."""
    connection.execute(update(Source).values(listed=None))


def _load_roster_for_answer(connection: Connection, name: str) -> Roster:
    roster = Roster(connection)
    if roster.find_ids(name):
        raise FacemillError(f"{name!r} is already on the roster. To erase that person, run `facemill forget`.")
    label = names.SCOPED_LABEL.search(name)
    spellings = [name, label[1]] if label else [name]
    if all(roster.get_status(spelling) is NameStatus.ALLOWED for spelling in spellings):
        raise FacemillError(f"{name!r} is not similar to any erased name. `facemill collect` reports those that are.")
    return roster


def _check_available(roster: Roster, person_id: int, spellings: Iterable[str]) -> None:
    for spelling in spellings:
        check_not_erased(roster, spelling)
        owner_ids = roster.find_ids(spelling)
        if owner_ids and person_id not in owner_ids:
            raise FacemillError(
                f"Someone else has the name {spelling!r}. If they are one person, merge them under Review."
            )


def check_not_erased(roster: Roster, name: str) -> None:
    """Raise ErasedNameError if `name` is, or is similar to, an erased name."""
    status = roster.get_status(name)
    if status is NameStatus.ERASED:
        raise ErasedNameError(f"{name!r} is the name of a person who was erased, so it cannot be used.")
    if status is NameStatus.NEAR:
        raise ErasedNameError(format_near_name_message(name))
