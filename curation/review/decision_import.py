"""Applies a file of decisions that `decision_export` wrote, and reports each row that does not apply."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from curation.arrays import Floats
from curation.catalog.person_decisions import read_person_decisions
from curation.catalog.tables.analysis import Analysis, FaceRow
from curation.catalog.tables.collection import Photo, Sighting, Tag
from curation.catalog.tables.people import PersonAction
from curation.catalog.tables.verdicts import Decision, Verdict
from curation.enums import ReviewAction
from curation.errors import FacemillError
from curation.faces.face import MIN_DECISION_OVERLAP, compute_iou
from curation.files.table_writers import unescape_formula
from curation.files.tables import TableSchema, read_table
from curation.project import Project
from curation.review import decisions
from curation.review.decision_export import DecisionRecord
from curation.review.decision_names import DecisionNameResolver, UnmatchedError
from curation.text import names, plurals

_SCHEMA = TableSchema(dict.fromkeys(DecisionRecord._fields, ()), lambda _: None)
_PHOTO_ACTIONS = (ReviewAction.KEEP, ReviewAction.DROP, ReviewAction.REASSIGN)
_PERSON_ACTIONS = (PersonAction.MERGE, PersonAction.DISTINCT, PersonAction.GROUP)
_SHA256_PATTERN = re.compile(r"[\da-f]{64}")
_BOX_PATTERN = re.compile(r"-?\d{1,6}(\.\d+)?(\s+-?\d{1,6}(\.\d+)?){3}")


class RowOutcome(StrEnum):
    APPLIED = "applied"
    UNCHANGED = "already in effect"
    CONFLICT = "in conflict"
    UNMATCHED = "unmatched"
    INVALID = "invalid"


class RowProblem(NamedTuple):
    line_number: int
    outcome: RowOutcome
    cause: str


@dataclass
class DecisionImportReport:
    counts: Counter[RowOutcome] = field(default_factory=Counter)
    problems: list[RowProblem] = field(default_factory=list)

    def add_problem(self, line_number: int, outcome: RowOutcome, cause: str) -> None:
        self.counts[outcome] += 1
        self.problems.append(RowProblem(line_number, outcome, cause))

    def __str__(self) -> str:
        lines = [f"Line {number} is {outcome}: {cause}." for number, outcome, cause in sorted(self.problems)]
        counts = ", ".join(f"{self.counts[outcome]:,} {outcome}" for outcome in RowOutcome)
        lines.append(f"Read {plurals.format_count(self.counts.total(), 'decision')}: {counts}.")
        if self.counts[RowOutcome.APPLIED]:
            lines.append("Next: facemill curate")
        return "\n".join(map(names.escape_for_terminal, lines))


class _ConflictError(Exception):
    """The project, or an earlier row, has another decision on the same subject."""


class _InvalidRowError(Exception):
    """A row lacks a value that its action requires, or has a malformed one."""


_OUTCOMES_BY_ERROR: dict[type[Exception], RowOutcome] = {
    _ConflictError: RowOutcome.CONFLICT,
    UnmatchedError: RowOutcome.UNMATCHED,
    _InvalidRowError: RowOutcome.INVALID,
}


def import_decisions(project: Project, path: Path, reviewer: str, overwrite: bool = False) -> DecisionImportReport:
    """Apply the decisions in `path` in one transaction. Importing a file again changes nothing.

    The project's own decision on a subject stays unless `overwrite`. `reviewer` is for rows that name none.
    A decision gets the time of its import, by which `diff` attributes a dataset's changes to it.
    """
    report = DecisionImportReport()
    # Decisions about people come last, because a reassignment may create the person.
    rows = sorted(_read_records(path, report), key=lambda row: row[1].action in _PERSON_ACTIONS)
    with project.lock("curate"), project.catalog.write() as connection:
        importer = _DecisionImporter(connection, overwrite)
        for line_number, record in rows:
            try:
                is_applied = importer.apply_record(line_number, record._replace(reviewer=record.reviewer or reviewer))
            except tuple(_OUTCOMES_BY_ERROR) as error:
                report.add_problem(line_number, _OUTCOMES_BY_ERROR[type(error)], str(error))
            else:
                report.counts[RowOutcome.APPLIED if is_applied else RowOutcome.UNCHANGED] += 1
        if report.counts[RowOutcome.INVALID] == report.counts.total() > 0:
            line_number, _, cause = min(report.problems)
            raise FacemillError(f"{path} has no valid decision. Line {line_number}: {cause}.")
    return report


def _read_records(path: Path, report: DecisionImportReport) -> Iterator[tuple[int, DecisionRecord]]:
    def report_error(line_number: int, cause: str) -> None:
        report.add_problem(line_number, RowOutcome.INVALID, cause)

    for line_number, row in read_table(path, _SCHEMA, report_error):
        record = DecisionRecord(**{column: unescape_formula(text) for column, text in row.items()})
        yield line_number, record._replace(action=record.action.lower(), photo_sha256=record.photo_sha256.lower())


class _DecisionImporter:
    """Each `apply` method returns whether it changed the catalog, or raises one of `_OUTCOMES_BY_ERROR`."""

    def __init__(self, connection: Connection, overwrite: bool) -> None:
        self._connection = connection
        self._overwrite = overwrite
        self._resolver = DecisionNameResolver(connection)
        self._person_decisions = read_person_decisions(connection)
        self._lines_by_subject: dict[object, int] = {}
        self._line_number = 0

    def apply_record(self, line_number: int, record: DecisionRecord) -> bool:
        self._line_number = line_number
        if record.action not in (*_PHOTO_ACTIONS, *_PERSON_ACTIONS):
            actions = ", ".join((*_PHOTO_ACTIONS, *_PERSON_ACTIONS))
            raise _InvalidRowError(f"action must be one of {actions}, got {record.action!r}")
        needs_other_person = record.action in (ReviewAction.REASSIGN, PersonAction.MERGE, PersonAction.DISTINCT)
        if needs_other_person != bool(record.other_person):
            raise _InvalidRowError(f"{record.action} {'needs' if needs_other_person else 'takes no'} other_person")
        if record.action in _PHOTO_ACTIONS:
            return self._apply_photo_decision(record)
        if not record.person:
            raise _InvalidRowError(f"{record.action} needs a person")
        person_id = self._resolver.find_person_id(record.person)
        if record.action == PersonAction.GROUP:
            return self._apply_group(record, person_id)
        other_id = self._resolver.find_person_id(record.other_person)
        if record.action == PersonAction.MERGE:
            return self._apply_merge(record, person_id, other_id)
        return self._apply_distinct(record, person_id, other_id)

    def _claim_subject(self, subject: object, is_in_effect: bool, existing_decision: str | None) -> bool:
        """Return whether the current row's decision on `subject` is to be saved. Raises _ConflictError.

        `existing_decision` describes the catalog's decision on it, if there is one. Of several rows, the first wins.
        """
        first_line_number = self._lines_by_subject.setdefault(subject, self._line_number)
        if is_in_effect:
            return False
        if first_line_number != self._line_number:
            raise _ConflictError(f"line {first_line_number} decides the same subject")
        if existing_decision and not self._overwrite:
            raise _ConflictError(f"{existing_decision}; --overwrite replaces that")
        return True

    def _apply_group(self, record: DecisionRecord, person_id: int) -> bool:
        if not record.group:
            raise _InvalidRowError("group needs a value in the column group")
        overrides = self._person_decisions.group_overrides
        existing_decision = None
        if person_id in overrides:
            existing_decision = f"the group of {record.person!r} was set to {overrides[person_id] or ''!r} here"
        if not self._claim_subject(("group", person_id), overrides.get(person_id) == record.group, existing_decision):
            return False
        self._save_person_decision(record, PersonAction.GROUP, person_id, None)
        overrides[person_id] = record.group
        return True

    def _apply_merge(self, record: DecisionRecord, person_id: int, target_id: int) -> bool:
        current = self._person_decisions
        pair = frozenset((person_id, target_id))
        existing_target_id = current.merge_targets.get(person_id)
        existing_decision = None
        if pair in current.distinct_pairs:
            existing_decision = f"{record.person!r} and {record.other_person!r} are distinct here"
        elif existing_target_id:
            existing_decision = f"{record.person!r} is merged with someone else here"
        is_merged = current.resolve_id(person_id) == current.resolve_id(target_id)
        self._claim_subject(pair, is_merged, None)
        if not self._claim_subject(("merge", person_id), is_merged, existing_decision):
            return False
        if existing_target_id:
            self._save_person_decision(record, PersonAction.DISTINCT, person_id, existing_target_id)
        self._save_person_decision(record, PersonAction.MERGE, person_id, target_id)
        self._person_decisions = read_person_decisions(self._connection)
        return True

    def _apply_distinct(self, record: DecisionRecord, person_id: int, other_id: int) -> bool:
        if person_id == other_id:
            raise _ConflictError(f"{record.person!r} and {record.other_person!r} name one person here")
        current = self._person_decisions
        pair = frozenset((person_id, other_id))
        is_merged = current.resolve_id(person_id) == current.resolve_id(other_id)
        existing_decision = f"{record.person!r} and {record.other_person!r} are merged here" if is_merged else None
        if not self._claim_subject(pair, pair in current.distinct_pairs, existing_decision):
            return False
        self._save_person_decision(record, PersonAction.DISTINCT, person_id, other_id)
        current.distinct_pairs.add(pair)
        if is_merged:
            self._person_decisions = read_person_decisions(self._connection)
        return True

    def _save_person_decision(
        self, record: DecisionRecord, action: PersonAction, person_id: int, other_id: int | None
    ) -> None:
        group = record.group if action is PersonAction.GROUP else None
        decisions.save_person_decision(self._connection, person_id, action, record.reviewer, other_id, group)

    def _apply_photo_decision(self, record: DecisionRecord) -> bool:
        action = ReviewAction(record.action)
        box = _parse_box(record.box)
        photo_id, person_id = self._find_tag(record)
        face_id, box = self._find_face(photo_id, person_id, box, action)
        is_new_target = bool(record.other_person) and self._resolver.can_create_person(record.other_person)
        target_id = None
        if record.other_person and not is_new_target:
            target_id = self._resolver.find_person_id(record.other_person)

        # Filtered here, since SQLite may prefer the index on the person, whom a whole pool can share.
        query = select(Decision.__table__).where(Decision.sha256 == record.photo_sha256).order_by(Decision.id.desc())
        latest = next((row for row in self._connection.execute(query).all() if row.person_id == person_id), None)
        resolve_id = self._person_decisions.resolve_id
        is_in_effect = (
            latest is not None
            and (latest.action, resolve_id(latest.to_person_id)) == (action, resolve_id(target_id))
            and (action is ReviewAction.DROP or _is_same_face(latest.box, box))
        )
        existing_decision = f"{latest.reviewer} chose {latest.action} for its photo here" if latest else None
        if not self._claim_subject((photo_id, person_id), is_in_effect, existing_decision):
            return False
        if is_new_target:
            target_id = self._resolver.create_person(record.other_person)
        values = decisions.DecisionValues(record.photo_sha256, person_id, box, action, target_id, record.reviewer)
        decisions.append_decision(self._connection, values, photo_id, face_id, self._person_decisions)
        return True

    def _find_tag(self, record: DecisionRecord) -> tuple[int, int | None]:
        """Return the id of the row's photo, and that of the person under whom it is tagged."""
        if not _SHA256_PATTERN.fullmatch(record.photo_sha256):
            raise _InvalidRowError(f"photo_sha256 must be 64 hexadecimal digits, got {record.photo_sha256!r}")
        query = select(Photo.id, Tag.person_id).select_from(Photo).join(Sighting).join(Tag)
        tags = self._connection.execute(query.where(Photo.sha256 == record.photo_sha256)).all()
        if not tags:
            raise UnmatchedError(f"the photo {record.photo_sha256[:12]} is not collected in this project")
        tagged_ids = {tag.person_id for tag in tags}
        if record.person:
            return tags[0].id, self._resolver.find_person_id(record.person, tagged_ids)
        if None not in tagged_ids:
            raise UnmatchedError("it has no person, and its photo is tagged with one")
        return tags[0].id, None

    def _find_face(
        self, photo_id: int, person_id: int | None, box: Floats | None, action: ReviewAction
    ) -> tuple[int | None, Floats | None]:
        """Return the id and box of the face at `box`, or without one of the tag's face.

        Before the photo is analyzed, the id is None and `box` is kept for `curate` to match. A drop needs no face.
        """
        query = select(FaceRow.id, FaceRow.box).where(FaceRow.photo_id == photo_id)
        if box is None:
            query = query.add_columns(Tag.person_id).join(Verdict, Verdict.face_id == FaceRow.id).join(Tag)
            faces = [face for face in self._connection.execute(query) if face.person_id == person_id]
        else:
            faces = [face for face in self._connection.execute(query) if _is_same_face(face.box, box)]
            faces.sort(key=lambda face: -_compute_overlap(face.box, box))
        if faces:
            return faces[0].id, faces[0].box
        is_analyzed = self._connection.scalar(select(Analysis.photo_id).filter_by(photo_id=photo_id)) is not None
        if action is ReviewAction.DROP or (box is not None and not is_analyzed):
            return None, box
        cause = "no face was found at its box" if box is not None else "it has no box, and `curate` has chosen no face"
        raise UnmatchedError(cause)


def _compute_overlap(first_box: Floats, second_box: Floats) -> float:
    return float(compute_iou(first_box, second_box[None])[0])


def _is_same_face(first_box: Floats | None, second_box: Floats | None) -> bool:
    return first_box is None or second_box is None or _compute_overlap(first_box, second_box) >= MIN_DECISION_OVERLAP


def _parse_box(text: str) -> Floats | None:
    if not text:
        return None
    box = np.array(text.split() if _BOX_PATTERN.fullmatch(text) else [0] * 4, np.float32)
    if not (box[:2] < box[2:]).all():
        raise _InvalidRowError(f"box must be left, top, right and bottom, separated by spaces, got {text!r}")
    return box
