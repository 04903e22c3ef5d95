"""Add former names and pinned tags, scope numeric labels to their source, and remove invisible characters from keys.

Columns are only added. A SQLite batch rebuild would drop the table, and cascade to every row that refers to it.
"""

from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa
from alembic import op

from curation.text import names

revision = "0002"
down_revision = "0001"

_PERSON = sa.table(
    "person",
    *map(sa.column, ("id", "name", "key", "wikidata")),
    sa.column("aliases", sa.JSON),
    sa.column("former_names", sa.JSON),
)
_PERSON_DECISION = sa.table(
    "person_decision", *map(sa.column, ("person_id", "ruling", "other_id", "reviewer")), sa.column("at", sa.DateTime)
)
_TAG_TEXTS = """
    SELECT DISTINCT tag.person_id, tag.text, source.id AS source_id, source.location, source.role = 'test' AS is_test
    FROM tag JOIN sighting ON sighting.id = tag.sighting_id JOIN source ON source.id = sighting.source_id
    WHERE tag.person_id IS NOT NULL AND tag.text IS NOT NULL
    ORDER BY is_test, source_id, tag.person_id, tag.text
"""
_HASHES = """
    SELECT photo.sha256 FROM tag
    JOIN sighting ON sighting.id = tag.sighting_id JOIN photo ON photo.id = sighting.photo_id WHERE tag.person_id = {}
"""
_OLD_HASHES = _HASHES.format(":old_id")
_NEW_HASHES = _HASHES.format(":new_id")
_MOVE_TO_NEW_PERSON = (
    """UPDATE tag SET person_id = :new_id WHERE person_id = :old_id
    AND EXISTS (SELECT 1 FROM sighting WHERE sighting.id = tag.sighting_id AND source_id = :source_id)""",
    """UPDATE verdict SET person_id = :new_id
    WHERE person_id = :old_id AND tag_id IN (SELECT id FROM tag WHERE person_id = :new_id)""",
    f"""UPDATE decision SET person_id = :new_id
    WHERE person_id = :old_id AND sha256 IN ({_NEW_HASHES} EXCEPT {_OLD_HASHES})""",
    # A photo that both sources have keeps its decisions under both people.
    f"""INSERT INTO decision (sha256, person_id, box, action, to_person_id, audit, reviewer, at)
    SELECT sha256, :new_id, box, action, to_person_id, FALSE, reviewer, at FROM decision
    WHERE person_id = :old_id AND sha256 IN ({_NEW_HASHES}) ORDER BY id""",
    f"""INSERT INTO pin (person_id, sha256, stage) SELECT :new_id, sha256, stage FROM pin
    WHERE person_id = :old_id AND (sha256 = '' OR sha256 IN ({_NEW_HASHES}))""",
)


def upgrade() -> None:
    op.add_column("person", sa.Column("former_names", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("tag", sa.Column("is_pinned", sa.Boolean(), nullable=False, server_default="0"))
    connection = op.get_bind()
    _record_tagged_names(connection)
    _update_keys(connection)


def _record_tagged_names(connection: sa.Connection) -> None:
    """Keep each alias that a source uses as a former name, and give each source its own people for numeric labels."""
    people = {person.id: person for person in connection.execute(sa.select(_PERSON))}
    former_names: dict[int, dict[str, None]] = defaultdict(dict)
    first_source_ids: dict[int, int] = {}
    separated: set[tuple[int, int]] = set()
    for tag in connection.execute(sa.text(_TAG_TEXTS)).all():
        person = people[tag.person_id]
        key = names.to_name_key(tag.text)
        if not names.is_numeric_label(tag.text):
            used_aliases = [alias for alias in person.aliases if names.to_name_key(alias) == key]
            former_names[person.id].update(dict.fromkeys(used_aliases))
            continue
        scoped_name = names.format_scoped_label(Path(tag.location), key)
        first_source_id = first_source_ids.setdefault(person.id, tag.source_id)
        if first_source_id == tag.source_id or not names.is_numeric_label(person.name):
            former_names[person.id][scoped_name] = None
        elif (person.id, tag.source_id) not in separated:
            separated.add((person.id, tag.source_id))
            _split_person(connection, person.id, tag.source_id, scoped_name)
    for person_id, spellings in former_names.items():
        if spellings:
            connection.execute(_PERSON.update().where(_PERSON.c.id == person_id).values(former_names=list(spellings)))


def _split_person(connection: sa.Connection, old_id: int, source_id: int, name: str) -> None:
    """Create a person called `name`, and move the tags of `old_id` in `source_id`, with their decisions, to them."""
    new_person = _PERSON.insert().values(name=name, key=names.to_name_key(name), aliases=[])
    new_id = connection.execute(new_person.returning(_PERSON.c.id)).scalar_one()
    for statement in _MOVE_TO_NEW_PERSON:
        connection.execute(sa.text(statement), {"old_id": old_id, "new_id": new_id, "source_id": source_id})


def _update_keys(connection: sa.Connection) -> None:
    """Remove invisible characters from names. A person who thereby duplicates another is merged into that one.

    The duplicate keeps its old key, which no name produces any more, so that the name stays unambiguous.
    """
    people = connection.execute(sa.select(_PERSON).order_by(_PERSON.c.id)).all()
    people_by_key = {person.key: person for person in people}
    for person in people:
        key = names.to_name_key(person.name)
        if not key or key == person.key:
            continue
        primary = people_by_key.setdefault(key, person)
        if primary is person or len({primary.wikidata, person.wikidata} - {None}) > 1:
            update = _PERSON.update().where(_PERSON.c.id == person.id)
            connection.execute(update.values(name=names.normalize_name(person.name), key=key))
            continue
        connection.execute(
            _PERSON_DECISION.insert().values(
                person_id=person.id,
                ruling="merge",
                other_id=primary.id,
                reviewer="migration",
                at=datetime.now(UTC).replace(tzinfo=None),
            )
        )
        connection.execute(
            sa.text("UPDATE verdict SET person_id = :primary_id WHERE person_id = :duplicate_id"),
            {"primary_id": primary.id, "duplicate_id": person.id},
        )
