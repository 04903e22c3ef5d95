"""Per-person results of `curate`: look-alike pairs, groups and photo counts."""

from typing import TypedDict

from sqlalchemy import Connection, func, select
from sqlalchemy.orm import aliased

from curation.catalog.groups import UNKNOWN_GROUP, GroupBasis, load_group_memberships
from curation.catalog.tables.collection import Person
from curation.catalog.tables.people import GroupEstimate, Lookalike, LookalikeKind
from curation.catalog.tables.verdicts import Verdict
from curation.config.settings import GroupSettings
from curation.enums import PhotoState


class LookalikeRecord(TypedDict):
    """One line of `facemill lookalikes --json`: a `Lookalike` row with names instead of ids."""

    kind: LookalikeKind
    person: str
    other: str | None
    score: float | None
    certain: bool


class PersonSummary(TypedDict):
    """One line of `facemill groups --json`."""

    person: str
    kept: int
    """The number of kept photos."""
    group: str
    basis: GroupBasis | None
    estimate: str | None
    """The estimated group, whether or not it was accepted."""
    confidence: float | None


def list_lookalikes(connection: Connection) -> list[LookalikeRecord]:
    """Return suggested merges and overlaps with test sources, by kind and then by descending score."""
    other_person = aliased(Person)
    query = (
        select(Lookalike.kind, Person.name, other_person.name, Lookalike.score, Lookalike.certain)
        .join(Person, Person.id == Lookalike.person_id)
        .outerjoin(other_person, other_person.id == Lookalike.other_id)
        .order_by(Lookalike.kind, Lookalike.score.desc().nulls_first(), Person.name)
    )
    return [
        LookalikeRecord(kind=kind, person=name, other=other_name, score=score, certain=is_certain)
        for kind, name, other_name, score, is_certain in connection.execute(query)
    ]


def list_people(connection: Connection, settings: GroupSettings) -> list[PersonSummary]:
    """Return a summary of every person on the roster, sorted by name."""
    memberships = load_group_memberships(connection, settings)
    kept_count = select(func.count()).where(Verdict.person_id == Person.id, Verdict.state == PhotoState.KEPT)
    query = (
        select(Person.id, Person.name, kept_count.scalar_subquery(), GroupEstimate.group, GroupEstimate.confidence)
        .outerjoin(GroupEstimate)
        .order_by(Person.key)
    )
    summaries = []
    for person_id, name, photo_count, estimate, confidence in connection.execute(query):
        membership = memberships.get(person_id)
        summaries.append(
            PersonSummary(
                person=name,
                kept=photo_count,
                group=membership.group if membership else UNKNOWN_GROUP,
                basis=membership.basis if membership else None,
                estimate=estimate,
                confidence=confidence and round(confidence, 3),
            )
        )
    return summaries
