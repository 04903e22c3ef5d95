import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from curation.intervals import compute_wilson_interval
from trainer.evaluation.resampling import Participants, estimate_interval, estimate_margin


def draw_pairs(rng, person_count, pair_count):
    """Half are same-person pairs."""
    first = rng.integers(person_count, size=pair_count)
    offsets = rng.integers(1, person_count, size=pair_count) * (np.arange(pair_count) % 2)
    return Participants(first, (first + offsets) % person_count)


def test_estimate_interval_is_wide_for_three_people_without_errors():
    low, high = estimate_interval(np.ones(400), draw_pairs(np.random.default_rng(0), 3, 400))
    assert low < 0.4
    assert high == 1


def test_estimate_interval_does_not_narrow_with_more_pairs_of_the_same_people():
    participants = Participants.from_people(np.arange(20))
    values = np.arange(20) >= 4
    repeats = np.tile(np.arange(20), 100)
    expected = estimate_interval(values, participants)
    assert estimate_interval(values[repeats], participants[repeats]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("success_count", [0, 70, 100])
def test_estimate_interval_matches_clopper_pearson_for_one_pair_per_person(success_count):
    interval = estimate_interval(np.arange(100) < success_count, Participants.from_people(np.arange(100)))
    assert interval == pytest.approx(stats.binomtest(success_count, 100).proportion_ci(), abs=0.01)


@pytest.mark.parametrize("person_count", [3, 30])
def test_estimate_interval_covers_population_accuracy(person_count):
    rng = np.random.default_rng(0)
    expected = 0.5 * 0.9 + 0.5 * 0.9**2
    covered = []
    for _ in range(60):
        skill = rng.beta(0.9, 0.1, person_count)
        pairs = draw_pairs(rng, person_count, 600)
        chance = skill[pairs.first] * np.where(pairs.first == pairs.second, 1, skill[pairs.second])
        low, high = estimate_interval(rng.random(600) < chance, pairs)
        covered.append(low <= expected <= high)
    assert np.mean(covered) >= 0.95


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=30))
def test_estimate_interval_contains_wilson_interval(pairs):
    values, first, second = np.array(pairs).T
    low, high = estimate_interval(values, Participants(first, second))
    wilson_low, wilson_high = compute_wilson_interval(values.sum(), len(values))
    assert 0 <= low <= wilson_low
    assert wilson_high <= high <= 1


def test_estimate_margin_matches_student_over_people():
    gains = np.random.default_rng(0).normal(0.02, 0.1, 12)
    people = np.repeat(np.arange(12), 50)
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    assert estimate_margin(gains[people], Participants.from_people(people)) == pytest.approx((high - low) / 2, rel=0.1)
