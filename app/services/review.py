"""Review by name and by tag id: lists of photos and people, and decisions about them."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

from curation.catalog import funnel
from curation.catalog.tables.people import PersonAction
from curation.config.settings import GroupSettings
from curation.enums import PhotoState, Reason, ReviewAction
from curation.project import Project
from curation.reports import people
from curation.review import ambiguous_names, decisions, questions
from curation.roster import require_person_id


def iter_photos(
    project: Project, state: PhotoState | None, reason: Reason | None, person_name: str | None
) -> Generator[Mapping[str, Any]]:
    """Yield a record for each tagged photo that passes the filters. A filter of None passes every photo."""
    with project.catalog.read() as connection:
        person_id = require_person_id(connection, person_name) if person_name else None
        yield from funnel.iter_photo_records(connection, state, reason, person_id)


def list_lookalikes(project: Project) -> Sequence[Mapping[str, Any]]:
    """Return the suggested merges and the overlaps with test sources."""
    with project.catalog.read() as connection:
        return people.list_lookalikes(connection)


def list_people(project: Project, settings: GroupSettings) -> Sequence[Mapping[str, Any]]:
    """Return each person's count of kept photos, group and group estimate."""
    with project.catalog.read() as connection:
        return people.list_people(connection, settings)


def list_ambiguous_names(project: Project, person_name: str | None) -> list[ambiguous_names.AmbiguousName]:
    """Return the names with several Wikidata candidates: all of them, or only `person_name`."""
    person_id = _get_person_id(project, person_name) if person_name else None
    return [entry for entry in ambiguous_names.list_ambiguous_names(project) if person_id in (None, entry.person_id)]


def set_wikidata_id(project: Project, person_name: str, wikidata_id: str | None) -> None:
    """Resolve an ambiguous name. A `wikidata_id` of None records that no candidate is the person."""
    ambiguous_names.resolve_ambiguous_name(project, _get_person_id(project, person_name), wikidata_id)


def decide_photos(
    project: Project, tag_ids: Iterable[int], action: ReviewAction, target_name: str | None, reviewer: str
) -> int:
    """Apply `action` to each distinct tag in one transaction, and return their number.

    `target_name` is the person whom a REASSIGN action assigns the faces to.
    """
    distinct_tag_ids = dict.fromkeys(tag_ids)
    with project.catalog.write() as connection:
        target_person_id = require_person_id(connection, target_name) if target_name else None
        for tag_id in distinct_tag_ids:
            questions.decide_by_tag_id(connection, tag_id, action, target_person_id, reviewer)
    return len(distinct_tag_ids)


def decide_person_pair(project: Project, person_name: str, other_name: str, is_distinct: bool, reviewer: str) -> None:
    """Merge `person_name` into `other_name`, or with `is_distinct` record that they are two people."""
    person_id = _get_person_id(project, person_name)
    other_id = _get_person_id(project, other_name)
    action = PersonAction.DISTINCT if is_distinct else PersonAction.MERGE
    decisions.commit_person_decision(project, person_id, action, reviewer, other_id)


def set_person_group(project: Project, person_name: str, group: str, reviewer: str) -> None:
    """Override a person's group. A blank `group` removes the override."""
    person_id = _get_person_id(project, person_name)
    decisions.commit_person_decision(project, person_id, PersonAction.GROUP, reviewer, value=group.strip() or None)


def _get_person_id(project: Project, name: str) -> int:
    with project.catalog.read() as connection:
        return require_person_id(connection, name)
