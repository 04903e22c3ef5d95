"""Catalog revision 0001 upgrades without losing people, tags, decisions or tombstones."""

import hashlib
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from sqlalchemy import select, text

from app import settings
from curation.catalog.database import create_alembic_config
from curation.catalog.person_decisions import read_person_decisions
from curation.catalog.tables.collection import Person, Tag
from curation.catalog.tables.verdicts import Decision
from curation.catalog.tombstones import NameStatus
from curation.config.service_urls import ServiceUrls
from curation.project import Project
from curation.roster import Roster, SourceNameResolver
from curation.text import names

SECRET_KEY = b"key"
PEOPLE = ["0", "\u200eAnn Lee", "Ann Lee", "\u200eBo Day", "Robert Hope"]
TAGS = [
    (1, 1, 1, "0"),
    (2, 2, 1, "0"),
    (1, 3, 1, "0"),
    (2, 3, 1, "0"),
    (1, 4, 2, "\u200eAnn_Lee"),
    (1, 5, 5, "Bob_Hope"),
]
"""Source id, photo id, person id and text. Both sources have photo 3."""
TOMBSTONES = {
    "name": ["al gore", "\u200eli na", "bo", "7"],
    "phrase": ["al gore", "algore", "li na", "lina"],
}
"""What release 0.1 hashed on erasing `Al Gore`, `Li Na` after a direction mark, `Bo` and `7`."""


def insert_row(connection, table, **values):
    columns = ", ".join(f'"{column}"' for column in values)
    parameters = ", ".join(f":{column}" for column in values)
    connection.execute(text(f"INSERT INTO {table} ({columns}) VALUES ({parameters})"), values)


def insert_revision_0001_rows(connection):
    timestamp = "2026-01-01 00:00:00"
    for name in PEOPLE:
        aliases = '["Bob Hope", "Bobby"]' if name == "Robert Hope" else "[]"
        insert_row(connection, "person", name=name, key=name.lower(), aliases=aliases)
    for location, role in (("/data/train", "web"), ("/data/test", "test")):
        values = {"kind": "folder", "options": "{}", "added_at": timestamp, "paused": False}
        insert_row(connection, "source", location=location, role=role, **values)
    for photo_id in range(1, 6):
        insert_row(connection, "photo", sha256=str(photo_id), bytes=1)
    for sighting_id, (source_id, photo_id, person_id, tag_text) in enumerate(TAGS, 1):
        insert_row(
            connection, "sighting", source_id=source_id, origin=str(photo_id), status="stored", photo_id=photo_id
        )
        insert_row(connection, "tag", sighting_id=sighting_id, person_id=person_id, text=tag_text)
    for sha256 in "123":
        values = {"action": "drop", "audit": False, "reviewer": "rita", "at": timestamp}
        insert_row(connection, "decision", sha256=sha256, person_id=1, **values)
    insert_row(connection, "secret", id=1, key=SECRET_KEY)
    for kind, values in TOMBSTONES.items():
        for value in values:
            digest = hashlib.blake2b(value.encode(), key=SECRET_KEY, person=kind.encode(), digest_size=16).digest()
            insert_row(connection, "tombstone", kind=kind, digest=digest)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def migrated_project(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("migrated")
    settings.create_settings_file(root)
    urls = (
        ServiceUrls(request.getfixturevalue("postgres").create_database())
        if request.param == "postgresql"
        else ServiceUrls()
    )
    with pytest.MonkeyPatch.context() as patch:
        upgrade = command.upgrade
        patch.setattr(command, "upgrade", lambda config, _revision: upgrade(config, "0001"))
        project = Project(root, urls)
    with closing(project):
        with project.catalog.write() as connection:
            insert_revision_0001_rows(connection)
        with project.catalog.write() as connection:
            command.upgrade(create_alembic_config(connection), "head")
        yield project


def test_migration_separates_numeric_labels_with_decisions(migrated_project):
    with migrated_project.catalog.read() as connection:
        assert connection.scalars(select(Tag.person_id).order_by(Tag.id)).all() == [1, 6, 1, 6, 2, 5]
        decisions = connection.execute(select(Decision.sha256, Decision.person_id)).all()
        assert sorted(decisions) == [("1", 1), ("2", 6), ("3", 1), ("3", 6)]
        roster = Roster(connection)
    assert roster.find_ids(names.format_scoped_label(Path("/data/train"), "0")) == [1]
    assert roster.find_ids(names.format_scoped_label(Path("/data/test"), "0")) == [6]
    assert SourceNameResolver(migrated_project.catalog, roster, 3, "/data/new").find_ids("0") == []


def test_migration_merges_invisible_variants_and_keeps_used_aliases(migrated_project):
    with migrated_project.catalog.read() as connection:
        roster = Roster(connection)
        assert (roster.find_ids("\u200eAnn Lee"), roster.find_ids("Bo Day")) == ([3], [4])
        assert read_person_decisions(connection).merge_targets == {2: 3}
        assert connection.scalar(select(Person.former_names).where(Person.id == 5)) == ["Bob Hope"]


def test_released_tombstones_block_variants(migrated_project):
    with migrated_project.catalog.read() as connection:
        resolver = SourceNameResolver(migrated_project.catalog, Roster(connection), 1, "/data/train")
    expected = {
        NameStatus.ERASED: ["Al Gore", "al-gore", "Al Goré", "AlGore", "Al. Gore", "\u200eLi Na", "Li Na", "Bó"],
        NameStatus.NEAR: ["Al Gore 2", "Lina", "7"],
        NameStatus.ALLOWED: ["Gore Al", "Lina Medina", "Al Gorelick", "0", "8"],
    }
    for status, spellings in expected.items():
        assert {name: resolver.get_status(name) for name in spellings} == dict.fromkeys(spellings, status)
