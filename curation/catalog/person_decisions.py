"""Reads and undoes reviewers' decisions about people: merges, distinct pairs and groups."""

from dataclasses import dataclass, field

from sqlalchemy import Connection, String, cast, insert, select
from sqlalchemy.orm import aliased

from curation.catalog.tables.people import PersonAction, PersonDecision
from curation.catalog.tables.verdicts import SAME_PERSON_ANSWER, Answer, QuestionKind

_undo_decision = aliased(PersonDecision)
IS_IN_EFFECT = (PersonDecision.ruling != PersonAction.UNDO) & cast(PersonDecision.id, String).not_in(
    select(_undo_decision.value).where(_undo_decision.ruling == PersonAction.UNDO)
)
"""The condition that a `PersonDecision` is neither an undo nor undone."""


@dataclass
class PersonDecisions:
    """The combined result of all `PersonDecision` rows that are in effect."""

    merge_targets: dict[int, int] = field(default_factory=dict)
    """Maps a merged person's id to the id that it was merged into, which may itself be merged."""
    distinct_pairs: set[frozenset[int]] = field(default_factory=set)
    group_overrides: dict[int, str | None] = field(default_factory=dict)
    confirmed_overlaps: dict[int, int] = field(default_factory=dict)
    """Maps a person's id to the id of the person in a test source whom a reviewer confirmed them to be."""

    def resolve_id[Id: (int, int | None)](self, person_id: Id) -> Id:
        """Follow `merge_targets` from `person_id` to a person who is not merged."""
        while person_id is not None and person_id in self.merge_targets:
            person_id = self.merge_targets[person_id]
        return person_id


def read_person_decisions(connection: Connection) -> PersonDecisions:
    """Replay the decisions that are in effect, in the order in which they were made."""
    decisions = PersonDecisions()
    for row in connection.execute(select(PersonDecision.__table__).where(IS_IN_EFFECT).order_by(PersonDecision.id)):
        pair = frozenset((row.person_id, row.other_id))
        if row.ruling is PersonAction.GROUP:
            decisions.group_overrides[row.person_id] = row.value
        elif row.ruling is PersonAction.DISTINCT:
            decisions.distinct_pairs.add(pair)
            decisions.merge_targets = {
                source_id: target_id
                for source_id, target_id in decisions.merge_targets.items()
                if {source_id, target_id} != pair
            }
        else:
            source_id = decisions.resolve_id(row.person_id)
            target_id = decisions.resolve_id(row.other_id)
            if source_id != target_id:
                decisions.distinct_pairs.discard(pair)
                decisions.merge_targets[source_id] = target_id
    overlap_query = select(Answer.person_id, Answer.other_id).order_by(Answer.id)
    overlap_query = overlap_query.filter_by(question=QuestionKind.PAIR, value=SAME_PERSON_ANSWER, undone_at=None)
    for person_id, other_id in connection.execute(overlap_query):
        if person_id and other_id and {person_id, other_id} not in decisions.distinct_pairs:
            decisions.confirmed_overlaps[decisions.resolve_id(person_id)] = decisions.resolve_id(other_id)
    return decisions


def undo_person_decision(connection: Connection, decision_id: int, reviewer: str) -> None:
    """Append a row that cancels `decision_id`. The caller must revert the decision's changes to verdicts."""
    query = select(PersonDecision.person_id, PersonDecision.other_id).where(PersonDecision.id == decision_id)
    if row := connection.execute(query).mappings().first():
        undo_values = {"ruling": PersonAction.UNDO, "value": str(decision_id), "reviewer": reviewer}
        connection.execute(insert(PersonDecision).values(**row, **undo_values))
