"""Only `curation.roster.editing` writes the `person` table."""

import re
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[3]
PERSON_WRITE = re.compile(
    r"\b(insert|update|delete)\(\s*(\w+\.)*Person\b"
    r"|\bPerson\.__table__\.(insert|update|delete)\b"
    r"|(?<!class )\bPerson\(.*name="
    r"|\b(INSERT INTO|UPDATE|DELETE FROM) \"?person\b"
)


@pytest.mark.parametrize("statement", ["update(\n Person)", "Person.__table__.insert()", "DELETE FROM person"])
def test_pattern_detects_write(statement):
    assert PERSON_WRITE.search(statement)


def test_person_table_has_single_writer():
    writers = [
        path.relative_to(REPOSITORY_ROOT).as_posix()
        for package in ("app", "crawler", "curation", "trainer")
        for path in (REPOSITORY_ROOT / package).rglob("*.py")
        if re.search(r"tables\b.*import|sqlalchemy", source := path.read_text("utf-8")) and PERSON_WRITE.search(source)
    ]
    assert writers == ["curation/roster/editing.py"]
