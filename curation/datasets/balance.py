"""Balances demographic groups by subsampling people and photos, and by weighting."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from curation.config.settings import FreezeSettings
from curation.errors import FacemillError
from curation.text import names

MAX_REMOVED_FRACTION = 0.5
"""The largest fraction of the people, and then of their photos, that subsampling removes."""
MAX_WEIGHT = 5.0
_MIN_PHOTOS_PER_PERSON = 2


@dataclass(frozen=True)
class GroupMember:
    id: int
    group: str
    photo_count: int


@dataclass(frozen=True)
class GroupReport:
    """One group before and after balancing. The field names are keys of `dataset.json`."""

    share: float
    people_before: int
    photos_before: int
    people: int
    photos: int
    weight: float
    people_short: int
    photos_short: int
    """How many more people and photos the group needs to reach its share without subsampling another group."""


def compute_sample_counts(members: Sequence[GroupMember], settings: FreezeSettings) -> dict[int, int]:
    """Return how many photos each member keeps under `balance = "sample"`. `members` are in order of preference."""
    by_group = _group_members(members)
    shares = _resolve_shares(list(by_group), by_group, settings.shares)
    counts = {member.id: member.photo_count for member in members}
    for group, quota in _compute_quotas({group: len(by_group[group]) for group in shares}, shares).items():
        counts |= {member.id: 0 for member in by_group[group][quota:]}
    photo_counts = {group: sum(counts[member.id] for member in by_group[group]) for group in shares}
    for group, quota in _compute_quotas(photo_counts, shares).items():
        counts |= _limit_counts({member.id: counts[member.id] for member in by_group[group]}, quota)
    return counts


def build_group_reports(
    members: Sequence[GroupMember],
    selected_counts: Mapping[int, int],
    expected_groups: Sequence[str],
    settings: FreezeSettings,
) -> dict[str, GroupReport]:
    """Weight the photos that were selected of each member. `expected_groups` are reported even if they are empty."""
    by_group = _group_members(members)
    shares = _resolve_shares([*expected_groups, *by_group], by_group, settings.shares)
    person_counts = {group: len(by_group[group]) for group in shares}
    photo_counts = {group: sum(member.photo_count for member in by_group[group]) for group in shares}
    selected_photos = {group: sum(selected_counts[member.id] for member in by_group[group]) for group in shares}
    weights = _compute_weights(selected_photos, shares, settings.balance != "none")
    person_shortfalls = _compute_shortfalls(person_counts, shares)
    photo_shortfalls = _compute_shortfalls(photo_counts, shares)
    return {
        group: GroupReport(
            share=share,
            people_before=person_counts[group],
            photos_before=photo_counts[group],
            people=sum(selected_counts[member.id] > 0 for member in by_group[group]),
            photos=selected_photos[group],
            weight=weights[group],
            people_short=person_shortfalls[group],
            photos_short=photo_shortfalls[group],
        )
        for group, share in shares.items()
    }


def _group_members(members: Sequence[GroupMember]) -> defaultdict[str, list[GroupMember]]:
    by_group = defaultdict(list)
    for member in members:
        by_group[member.group].append(member)
    return by_group


def _resolve_shares(
    groups: Sequence[str], present_groups: Mapping[str, object], configured_shares: Mapping[str, float]
) -> dict[str, float]:
    """Return each group's target fraction: equal, or `configured_shares` normalized to a sum of 1."""
    if not configured_shares:
        return dict.fromkeys(groups, 1 / len(set(groups))) if groups else {}
    groups_by_key = {names.to_name_key(group): group for group in groups}
    shares = {groups_by_key.get(names.to_name_key(group), group): share for group, share in configured_shares.items()}
    if missing_groups := [group for group in present_groups if group not in shares]:
        raise FacemillError(
            f"freeze.shares gives no share to {', '.join(missing_groups)}. Name every group that has people."
        )
    return {group: share / sum(shares.values()) for group, share in shares.items()}


def _compute_quotas(counts: Mapping[str, int], shares: Mapping[str, float]) -> dict[str, int]:
    """Return counts in proportion to `shares`, limited by the scarcest group that MAX_REMOVED_FRACTION allows."""
    for total in sorted(counts[group] / shares[group] for group in counts if counts[group]):
        quotas = {group: min(counts[group], max(1, round(total * shares[group]))) for group in counts}
        if sum(quotas.values()) >= (1 - MAX_REMOVED_FRACTION) * sum(counts.values()):
            return quotas
    return dict(counts)


def _limit_counts(photo_counts: Mapping[int, int], quota: int) -> dict[int, int]:
    """Cap every count at the highest level that meets `quota`, and at no less than _MIN_PHOTOS_PER_PERSON.

    The remainder goes to the first people of `photo_counts`, so a change of 1 in `quota` changes one count by 1.
    """

    def count_photos(level: int) -> int:
        return sum(min(count, level) for count in photo_counts.values())

    levels = range(max(photo_counts.values(), default=0) + 1)
    level = max(_MIN_PHOTOS_PER_PERSON, bisect_right(levels, quota, key=count_photos) - 1)
    remainder = max(0, quota - count_photos(level))
    capped_ids = [person_id for person_id, count in photo_counts.items() if count > level]
    counts = {person_id: min(count, level) for person_id, count in photo_counts.items()}
    return counts | dict.fromkeys(capped_ids[:remainder], level + 1)


def _compute_weights(
    photo_counts: Mapping[str, int], shares: Mapping[str, float], is_enabled: bool
) -> dict[str, float]:
    """Return a sampling weight for each group that restores `shares`. The mean weight over all photos is 1."""
    supply = {group: photo_counts[group] / shares[group] for group in photo_counts if photo_counts[group]}
    if not supply or not is_enabled:
        return dict.fromkeys(photo_counts, 1.0)
    raw_weights = {
        group: min(max(supply.values()) / group_supply, MAX_WEIGHT) for group, group_supply in supply.items()
    }
    mean = sum(raw_weights[group] * photo_counts[group] for group in raw_weights) / sum(photo_counts.values())
    return {group: round(raw_weights.get(group, mean) / mean, 4) for group in photo_counts}


def _compute_shortfalls(counts: Mapping[str, int], shares: Mapping[str, float]) -> dict[str, int]:
    total = max((counts[group] / shares[group] for group in counts), default=0)
    return {group: max(0, math.ceil(total * shares[group] - 1e-6) - counts[group]) for group in counts}
