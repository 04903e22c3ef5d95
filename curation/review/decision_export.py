"""Writes the reviewers' decisions that are in effect as CSV, by photo hash and name instead of catalog ids."""

import csv
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from curation.catalog.person_decisions import IS_IN_EFFECT, read_person_decisions
from curation.catalog.tables.collection import Person
from curation.catalog.tables.people import PersonAction, PersonDecision
from curation.catalog.tables.verdicts import Decision
from curation.enums import ReviewAction
from curation.errors import FacemillError
from curation.files import atomic
from curation.files.table_writers import escape_formula
from curation.project import Project


class DecisionRecord(NamedTuple):
    """One row of a decisions file. An absent value is empty."""

    action: str
    """`keep`, `drop` or `reassign` for a photo; `merge`, `distinct` or `group` for a person."""
    person: str = ""
    """The name under which the source lists the photo, or the person whom the decision is about."""
    other_person: str = ""
    """The target of `reassign` and `merge`, or the second person of `distinct`."""
    group: str = ""
    photo_sha256: str = ""
    box: str = ""
    """The face's left, top, right and bottom in whole pixels, separated by spaces."""
    reviewer: str = ""
    decided_at: str = ""
    """ISO 8601, in UTC."""


def export_decisions(project: Project, path: Path) -> int:
    """Write the decisions to `path`, and return their number. It replaces only an earlier file of decisions."""
    if path.suffix.lower() != ".csv":
        raise FacemillError(f"Decisions are written as CSV, so the file's name must end with .csv, got {path}.")
    record_count = 0
    try:
        if path.exists(follow_symlinks=False) and not _is_decisions_file(path):
            raise FacemillError(f"{path} exists and is not a file of decisions. Choose another path.")
        with (
            project.catalog.read() as connection,
            atomic.stage_private_file(path) as staging_path,
            # Without a byte order mark, Excel misreads names that are not ASCII.
            staging_path.open("w", encoding="utf-8-sig", newline="") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(DecisionRecord._fields)
            for record in _iter_records(connection):
                writer.writerow(map(escape_formula, record))
                record_count += 1
    except OSError as error:
        raise FacemillError(f"{path} cannot be written: {error.strerror}. Choose another path.") from error
    return record_count


def _is_decisions_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(1_000).strip() == ",".join(DecisionRecord._fields)


def _iter_records(connection: Connection) -> Iterator[DecisionRecord]:
    person_names = _read_person_names(connection)
    yield from _iter_person_records(connection, person_names)
    latest_ids = select(func.max(Decision.id)).group_by(Decision.sha256, Decision.person_id)
    query = select(Decision.__table__).where(Decision.id.in_(latest_ids), Decision.action != ReviewAction.UNDO)
    for row in connection.execute(query.order_by(Decision.id), execution_options={"yield_per": 2_000}):
        yield DecisionRecord(
            row.action,
            person_names[row.person_id],
            person_names[row.to_person_id],
            photo_sha256=row.sha256,
            box="" if row.box is None else " ".join(str(round(side)) for side in row.box.tolist()),
            reviewer=row.reviewer,
            decided_at=_format_time(row.at),
        )


def _iter_person_records(connection: Connection, person_names: dict[int | None, str]) -> Iterator[DecisionRecord]:
    """Yield the combined result of the decisions about people, each part with its latest reviewer and time."""
    query = select(PersonDecision.__table__).where(IS_IN_EFFECT).order_by(PersonDecision.id)
    latest_records = {
        (row.ruling, row.person_id, row.other_id): DecisionRecord(
            row.ruling,
            person_names[row.person_id],
            person_names[row.other_id],
            row.value or "",
            reviewer=row.reviewer,
            decided_at=_format_time(row.at),
        )
        for row in connection.execute(query)
    }
    decisions = read_person_decisions(connection)
    for (action, person_id, other_id), record in latest_records.items():
        is_distinct = action is PersonAction.DISTINCT and frozenset((person_id, other_id)) in decisions.distinct_pairs
        if is_distinct or (action is PersonAction.GROUP and record.group):
            yield record
    merge_records = {key[1]: record for key, record in latest_records.items() if key[0] is PersonAction.MERGE}
    for person_id, target_id in decisions.merge_targets.items():
        record = merge_records.get(person_id, DecisionRecord(PersonAction.MERGE))
        yield record._replace(person=person_names[person_id], other_person=person_names[target_id])


def _read_person_names(connection: Connection) -> dict[int | None, str]:
    """Return each person's name, with their Wikidata id if the name is shared. The key None has an empty name."""
    people = connection.execute(select(Person.id, Person.name, Person.key, Person.wikidata)).all()
    key_counts = Counter(person.key for person in people)
    person_names: dict[int | None, str] = {None: ""}
    for person in people:
        needs_qualifier = person.wikidata and key_counts[person.key] > 1
        person_names[person.id] = f"{person.name} ({person.wikidata})" if needs_qualifier else person.name
    return person_names


def _format_time(utc_time: datetime) -> str:
    return utc_time.isoformat(timespec="seconds") + "Z"
