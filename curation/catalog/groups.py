"""Resolves each person's group from reviewers' decisions, the roster and estimates."""

from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import Connection, select

from curation.catalog.person_decisions import read_person_decisions
from curation.catalog.tables.collection import Person
from curation.catalog.tables.people import GroupEstimate
from curation.config.settings import GroupSettings
from curation.groups.nationalities import NationalityTable
from curation.text import names

UNKNOWN_GROUP = "unknown"


class GroupBasis(StrEnum):
    """The origin of a person's group, in descending order of precedence."""

    REVIEWER = "reviewer"
    DECLARED = "declared"
    NATIONALITY = "nationality"
    ESTIMATE = "estimate"


@dataclass(frozen=True, slots=True)
class GroupMembership:
    group: str
    basis: GroupBasis


def load_group_memberships(connection: Connection, settings: GroupSettings) -> dict[int, GroupMembership]:
    """Return each person's group and its basis, keyed by person id. People with no basis are omitted.

    A declared `UNKNOWN_GROUP` overrides an estimate. Spellings of a group with one name key are unified.
    """
    nationality_table = NationalityTable(settings)
    reviewer_groups = read_person_decisions(connection).group_overrides
    spellings_by_key = {names.to_name_key(name): name for name in (*settings.names, UNKNOWN_GROUP)}
    query = (
        select(Person.id, Person.declared_group, Person.nationality, GroupEstimate.group)
        .outerjoin(GroupEstimate, (GroupEstimate.person_id == Person.id) & GroupEstimate.accepted)
        .order_by(Person.id)
    )
    memberships = {}
    for person_id, declared_group, nationality, estimated_group in connection.execute(query):
        candidate_groups = (
            reviewer_groups.get(person_id),
            declared_group,
            nationality_table.get_group(nationality),
            estimated_group if settings.estimate else None,
        )
        for group, basis in zip(candidate_groups, GroupBasis, strict=True):
            if group:
                spelling = spellings_by_key.setdefault(names.to_name_key(group), group)
                memberships[person_id] = GroupMembership(spelling, basis)
                break
    return memberships


def load_known_groups(connection: Connection, settings: GroupSettings) -> dict[int, str]:
    """Return each person's group by person id, omitting people whose group is unknown."""
    return {
        person_id: membership.group
        for person_id, membership in load_group_memberships(connection, settings).items()
        if membership.group != UNKNOWN_GROUP
    }
