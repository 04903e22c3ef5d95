"""Imports people from records or from a table file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlalchemy import Connection, select

from curation.catalog.tables.collection import Person, Tag
from curation.catalog.tombstones import NAME, NameStatus
from curation.errors import FacemillError
from curation.files.tables import TableRow, TableSchema, read_table
from curation.project import Project
from curation.roster import class_names, editing
from curation.roster.lookup import Roster
from curation.roster.records import PersonEdit, PersonRecord, normalize_edit, split_cell
from curation.text import names, plurals

_COLUMNS = {
    "name": ("person", "full name", "names"),
    "aliases": ("alias",),
    "group": ("declared group", "race", "ethnicity"),
    "nationality": ("nationalities", "citizenship", "country"),
    "wikidata": ("wikidata id", "qid"),
    "dataset id": class_names.ID_HEADINGS,
    "id": ("person id",),
}


@dataclass
class ImportReport:
    """The number of people that an import added, updated and left unchanged."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    problems: list[str] = field(default_factory=list)
    """One message for each record that was skipped."""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"People: {self.added:,} added, {self.updated:,} updated, {self.unchanged:,} unchanged."


def import_roster(project: Project, path: Path, encoding: str | None = None) -> ImportReport:
    """Import the table, or the plain list of names, at `path`. See `import_records`.

    A dataset's id for a person becomes their alias, and a person who is still called by that id is renamed.
    """
    report = ImportReport()
    rows = list(_read_rows(path, encoding, report))
    labels = _select_labels(path, [row for _, row in rows], report)
    names_by_key = class_names.distinguish_namesakes(
        (label, row["name"])
        for label, (_, row) in zip(labels, rows, strict=True)
        if label and names.is_valid_name(row["name"])
    )
    records = (_to_record(*row, label, names_by_key) for label, row in zip(labels, rows, strict=True))
    namesake_groups = _group_records(records, path.name, report)
    if not namesake_groups:
        raise FacemillError(" ".join([f"{path} names nobody. Give one person a row.", *report.problems[:3]]))
    if names_by_key:
        with project.catalog.write() as connection:
            class_names.rename_labeled_people(connection, names_by_key)
    _save_groups(project, namesake_groups, report)
    return report


def import_records(project: Project, records: Iterable[PersonRecord]) -> ImportReport:
    """Add new people and update known ones, whom a record may identify by name, former name or alias.

    Nobody is removed or renamed. Invalid records and erased names are skipped and reported.
    """
    report = ImportReport()
    _save_groups(project, _group_records(records, "the list", report), report)
    return report


def _format_problem(line_number: int, source_name: str, reason: str) -> str:
    return f"Line {line_number} of {source_name} is left out: {reason}."


def _read_rows(path: Path, encoding: str | None, report: ImportReport) -> Iterator[tuple[int, TableRow]]:
    # The first line of a table may be an unknown heading, so only a text file can omit the header.
    is_plain_text = path.suffix.lower() in ("", ".txt")

    def parse_headerless_line(line: str) -> dict[str, str] | None:
        return {"name": line} if is_plain_text and not re.search(r"[\t,;|]", line) else None

    def report_problem(line_number: int, reason: str) -> None:
        report.problems.append(_format_problem(line_number, path.name, reason))

    return read_table(path, TableSchema(_COLUMNS, parse_headerless_line), report_problem, encoding)


def _select_labels(path: Path, rows: Sequence[TableRow], report: ImportReport) -> list[str | None]:
    """Return each row's id in a dataset. Values that several names share are categories, and are not ids."""
    column = "dataset id" if any("dataset id" in row for row in rows) else "id"
    labels = [row.get(column) for row in rows]
    pairs = {(row[column], names.to_name_key(row["name"])) for row in rows if column in row}
    is_id_column = len({label for label, _ in pairs}) >= 0.99 * len(pairs) and all(
        re.search(r"\d|^[mg]\.", label) for label, _ in pairs
    )
    if is_id_column and column == "id" and pairs and all(label.isdecimal() for label, _ in pairs):
        report.notes.append(
            f"The numbers in the `id` column are not used. If they are a dataset's labels, give `facemill add` "
            f"--names {path.name}."
        )
        is_id_column = False
    return labels if is_id_column else [None] * len(rows)


def _to_record(line_number: int, row: TableRow, label: str | None, names_by_key: Mapping[str, str]) -> PersonRecord:
    name = row["name"]
    if label and "wikidata" not in row:
        name = names_by_key.get(class_names.to_label_key(label), name)
    return PersonRecord(
        name=name,
        aliases=(*split_cell(row.get("aliases", "")), *filter(None, [label])),
        declared_group=row.get("group"),
        nationality=row.get("nationality"),
        wikidata=row.get("wikidata"),
        line_number=line_number,
    )


def _group_records(records: Iterable[PersonRecord], source_name: str, report: ImportReport) -> list[list[PersonRecord]]:
    """Return one list for each distinct name, with one normalized record for each person of that name."""
    records_by_key: dict[str, list[PersonRecord]] = {}
    for position, record in enumerate(records, 1):
        try:
            normalized = _normalize_record(record)
            _merge_record(records_by_key.setdefault(names.to_name_key(normalized.name), []), normalized)
        except FacemillError as error:
            reason = str(error).removesuffix(".")
            report.problems.append(_format_problem(record.line_number or position, source_name, reason))
    return list(records_by_key.values())


def _normalize_record(record: PersonRecord) -> PersonRecord:
    edit = normalize_edit(
        {
            "name": record.name,
            "aliases": list(record.aliases),
            "declared_group": record.declared_group,
            "nationality": record.nationality,
            "wikidata": record.wikidata,
        }
    )
    return PersonRecord(
        edit["name"], tuple(edit["aliases"]), edit["declared_group"], edit["nationality"], edit["wikidata"]
    )


def _merge_record(namesakes: list[PersonRecord], record: PersonRecord) -> None:
    """Records with one name are one person, unless their Wikidata ids differ."""
    indexes = [index for index, other in enumerate(namesakes) if _has_compatible_id(record, other)]
    if not indexes:
        namesakes.append(record)
        return
    first = namesakes[indexes[0]]
    groups = {group.casefold() for group in (first.declared_group, record.declared_group) if group}
    if len(indexes) > 1 or len(groups) > 1:
        raise FacemillError(f"{record.name} is listed above with other details; give namesakes their wikidata ids")
    namesakes[indexes[0]] = PersonRecord(
        name=first.name,
        aliases=tuple(dict.fromkeys([*first.aliases, *record.aliases])),
        declared_group=first.declared_group or record.declared_group,
        nationality=first.nationality or record.nationality,
        wikidata=first.wikidata or record.wikidata,
    )


def _has_compatible_id(first: PersonRecord, second: PersonRecord) -> bool:
    return not first.wikidata or not second.wikidata or first.wikidata == second.wikidata


def _save_groups(project: Project, namesake_groups: Sequence[list[PersonRecord]], report: ImportReport) -> None:
    with project.catalog.write() as connection:
        importer = _Importer(connection, report)
        for namesakes in namesake_groups:
            importer.save_namesakes(namesakes)
        importer.flush()


class _Importer:
    """Matches records with the stored people, within one write transaction."""

    def __init__(self, connection: Connection, report: ImportReport) -> None:
        self._connection = connection
        self._report = report
        self._roster = Roster(connection)
        self._new_records: list[PersonRecord] = []
        self._erased_count = 0
        self._records_by_id: dict[int, PersonRecord] = {}
        self._former_names: dict[int, list[str]] = {}
        self._ids_by_wikidata: dict[str | None, list[int]] = defaultdict(list)
        for row in connection.execute(select(Person.__table__)):
            self._records_by_id[row.id] = PersonRecord(
                row.name, tuple(row.aliases), row.declared_group, row.nationality, row.wikidata
            )
            self._former_names[row.id] = row.former_names
            self._ids_by_wikidata[row.wikidata].append(row.id)

    def save_namesakes(self, namesakes: list[PersonRecord]) -> None:
        """Update the stored people that match `namesakes`, which share one name, and buffer the rest for `flush`."""
        allowed_records = [self._remove_erased_aliases(record) for record in namesakes if self._check_allowed(record)]
        for index, record in enumerate(allowed_records):
            person_ids = self._match_record(record, is_first=index == 0)
            if len(person_ids) > 1:
                self._report.problems.append(f"{record.name} is left out: the name is shared, so give a wikidata id.")
            elif person_ids:
                self._update_person(person_ids[0], record)
            else:
                self._new_records.append(record)
                if len(allowed_records) == 1 and self._roster.find_ids(record.name):
                    self._report.problems.append(f"{record.name} is added as a namesake: the wikidata id is another.")

    def flush(self) -> None:
        """Insert the new people, and complete the report."""
        editing.insert_people(self._connection, self._new_records)
        self._report.added = len(self._new_records)
        if self._erased_count:
            count = plurals.format_person_count(self._erased_count)
            self._report.problems.append(f"Left out, as `facemill forget` blocks them: {count}.")
        if self._report.added or self._report.updated:
            editing.invalidate_listings(self._connection)

    def _check_allowed(self, record: PersonRecord) -> bool:
        """Return whether no tombstone matches `record`, and otherwise report it."""
        status = self._roster.get_status(record.name)
        if status is NameStatus.ERASED or self._roster.tombstones.contains(NAME, record.wikidata):
            self._erased_count += 1
            return False
        if status is NameStatus.NEAR:
            self._report.problems.append(f"Left out: {editing.format_near_name_message(record.name)}")
        return status is NameStatus.ALLOWED

    def _remove_erased_aliases(self, record: PersonRecord) -> PersonRecord:
        aliases = [alias for alias in record.aliases if self._roster.get_status(alias) is NameStatus.ALLOWED]
        return replace(record, aliases=tuple(aliases))

    def _match_record(self, record: PersonRecord, is_first: bool) -> list[int]:
        """Return the ids of the stored people that `record` may describe.

        Among namesakes, only the first record can match a stored person who has no Wikidata id.
        """
        candidate_ids = self._roster.find_ids(record.name)
        if not record.wikidata:
            return candidate_ids
        same_item_ids = self._ids_by_wikidata.get(record.wikidata, [])
        if not candidate_ids:
            return same_item_ids
        if matching_ids := [person_id for person_id in candidate_ids if person_id in same_item_ids]:
            return matching_ids
        return [person_id for person_id in candidate_ids if is_first and not self._records_by_id[person_id].wikidata]

    def _is_in_use(self, person_id: int, alias: str) -> bool:
        """Whether a tag or former name uses `alias`. If it were removed, the next listing would create a new person."""
        tag_texts = self._connection.scalars(select(Tag.text).where(Tag.person_id == person_id).distinct())
        spellings = filter(None, [*self._former_names[person_id], *tag_texts])
        return names.to_name_key(alias) in map(names.to_name_key, spellings)

    def _update_person(self, person_id: int, record: PersonRecord) -> None:
        stored_record = self._records_by_id[person_id]
        edit = PersonEdit()
        if names.to_name_key(record.name) == names.to_name_key(stored_record.name):
            if record.name != stored_record.name:
                edit["name"] = record.name
            aliases = list(record.aliases or stored_record.aliases)
            aliases += [
                alias for alias in stored_record.aliases if alias not in aliases and self._is_in_use(person_id, alias)
            ]
        else:
            # The record predates a rename or uses an alias, so its aliases extend the stored ones.
            known_keys = {names.to_name_key(spelling) for spelling in (stored_record.name, *stored_record.aliases)}
            new_aliases = [
                alias for alias in (record.name, *record.aliases) if names.to_name_key(alias) not in known_keys
            ]
            aliases = [*stored_record.aliases, *new_aliases]
        if set(aliases) != set(stored_record.aliases):
            edit["aliases"] = list(dict.fromkeys(aliases))
        if record.declared_group not in (None, stored_record.declared_group):
            edit["declared_group"] = record.declared_group
        if record.nationality not in (None, stored_record.nationality):
            edit["nationality"] = record.nationality
        if record.wikidata not in (None, stored_record.wikidata):
            edit["wikidata"] = record.wikidata
        if not edit:
            self._report.unchanged += 1
            return
        editing.write_columns(self._connection, person_id, edit)
        if "aliases" in edit:
            self._records_by_id[person_id] = replace(stored_record, aliases=tuple(edit["aliases"]))
        self._report.updated += 1
