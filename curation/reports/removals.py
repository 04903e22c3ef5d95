"""Counts the photos that curation removed from each group, by reason."""

from collections import Counter, defaultdict

from sqlalchemy import Connection, func

from curation.catalog.funnel import REASON_COLUMN, STATE_COLUMN, select_tags
from curation.catalog.groups import UNKNOWN_GROUP, load_known_groups
from curation.catalog.tables.collection import Tag
from curation.catalog.tables.verdicts import Verdict
from curation.config.settings import GroupSettings
from curation.enums import PhotoState


def count_removals_by_group(connection: Connection, settings: GroupSettings) -> dict[str, dict[str, int]]:
    """Return each group's tagged photo counts, keyed by `found` (the total), by drop reason, or else by state."""
    groups_by_person = load_known_groups(connection, settings)
    person_column = func.coalesce(Verdict.person_id, Tag.person_id)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    query = (
        select_tags(person_column, STATE_COLUMN, REASON_COLUMN, func.count())
        .where(person_column.is_not(None))
        .group_by(person_column, STATE_COLUMN, REASON_COLUMN)
    )
    for person_id, state, reason, photo_count in connection.execute(query):
        group = groups_by_person.get(person_id, UNKNOWN_GROUP)
        outcome = reason if state is PhotoState.DROPPED else state
        counts[group].update({"found": photo_count, outcome: photo_count})
    return {group: dict(group_counts) for group, group_counts in sorted(counts.items())}
