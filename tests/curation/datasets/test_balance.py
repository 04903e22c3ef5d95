from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.config.settings import FreezeSettings
from curation.datasets.balance import MAX_WEIGHT, GroupMember, build_group_reports, compute_sample_counts
from curation.errors import FacemillError


def make_members(**groups):
    pairs = [(group, photos) for group, people in groups.items() for photos in people]
    return [GroupMember(person_id, *pair) for person_id, pair in enumerate(pairs)]


def balance_members(members, expected_groups, settings):
    counts = {member.id: member.photo_count for member in members}
    if settings.balance == "sample":
        counts = compute_sample_counts(members, settings)
    return SimpleNamespace(photos=counts, groups=build_group_reports(members, counts, expected_groups, settings))


def get_group_sizes(result):
    return {group: (report.people, report.photos) for group, report in result.groups.items()}


def test_sampling_equalizes_people_and_photos():
    result = balance_members(make_members(a=[20, 4, 12, 9, 9], b=[6, 6, 6]), "ab", FreezeSettings(balance="sample"))
    assert get_group_sizes(result) == {"a": (3, 18), "b": (3, 18)}
    assert list(result.photos.values()) == [7, 4, 7, 0, 0, 6, 6, 6]
    assert (result.groups["b"].people_short, result.groups["b"].photos_short) == (2, 36)


def test_sampling_meets_configured_shares_case_insensitively():
    result = balance_members(
        make_members(a=[5] * 10, b=[5] * 10), "ab", FreezeSettings(balance="sample", shares={"A": 2, "b": 1})
    )
    assert get_group_sizes(result) == {"a": (10, 50), "b": (5, 25)}


def test_balance_rejects_group_without_share():
    with pytest.raises(FacemillError, match="no share to b"):
        balance_members(make_members(a=[5], b=[5]), "ab", FreezeSettings(shares={"a": 1}))


def test_sampling_reports_empty_or_tiny_group_without_shrinking_others():
    result = balance_members(make_members(a=[5] * 40, b=[5] * 40, c=[5]), "abcd", FreezeSettings(balance="sample"))
    assert get_group_sizes(result) == {"a": (40, 200), "b": (40, 200), "c": (1, 5), "d": (0, 0)}
    assert [result.groups[group].people_short for group in "cd"] == [39, 40]
    assert result.groups["c"].weight == pytest.approx(MAX_WEIGHT * result.groups["a"].weight, rel=1e-3)


def test_weights_equalize_groups_without_removing_people():
    result = balance_members(make_members(a=[5] * 9, b=[5] * 3), "ab", FreezeSettings(balance="weights"))
    assert get_group_sizes(result) == {"a": (9, 45), "b": (3, 15)}
    assert [result.groups[group].weight for group in "ab"] == [0.6667, 2]


@given(st.dictionaries(st.sampled_from("abcd"), st.lists(st.integers(1, 60), min_size=1, max_size=30), min_size=1))
def test_sampling_adds_nothing_and_keeps_every_group_and_half_the_people(groups):
    people = make_members(**groups)
    result = balance_members(people, "abcd", FreezeSettings(balance="sample"))
    assert all(0 <= result.photos[member.id] <= member.photo_count for member in people)
    assert all(result.groups[group].people for group in groups)
    assert sum(report.people for report in result.groups.values()) >= len(people) / 2
    reports = result.groups.values()
    photo_count = sum(report.photos for report in reports)
    assert sum(report.weight * report.photos for report in reports) == pytest.approx(photo_count, rel=1e-3)
