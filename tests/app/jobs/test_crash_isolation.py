from itertools import batched

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.jobs.crash_isolation import MAX_CRASHES, Batch, BatchOutcome, run_with_crash_isolation
from curation.errors import FacemillError

ALL_IDS = range(24)


def simulate_step(crashing_ids, batch_size, crashes_per_attempt, saved_ids, failed_ids):
    """Return the total progress. The local executor reports one crash per attempt, and Celery's MAX_CRASHES."""

    def run_batches(batches):
        for batch in batches:
            if crashing_ids.intersection(batch.ids):
                yield BatchOutcome(batch, crashes_per_attempt)
            else:
                saved_ids.extend(batch.ids)
                yield BatchOutcome(batch)

    increments = []
    batches = [Batch(ids) for ids in batched(ALL_IDS, batch_size, strict=False)]
    run_with_crash_isolation("test", batches, run_batches, failed_ids.append, increments.append, "Add memory.")
    return sum(increments)


@given(
    crashing_ids=st.sets(st.sampled_from(ALL_IDS), max_size=3),
    batch_size=st.integers(1, 30),
    crashes_per_attempt=st.sampled_from([1, MAX_CRASHES]),
)
def test_crash_isolation_fails_crashing_ids_and_saves_others_in_order(crashing_ids, batch_size, crashes_per_attempt):
    saved_ids, failed_ids = [], []
    assert simulate_step(crashing_ids, batch_size, crashes_per_attempt, saved_ids, failed_ids) == len(ALL_IDS)
    assert saved_ids == [item_id for item_id in ALL_IDS if item_id not in crashing_ids]
    assert sorted(failed_ids) == sorted(crashing_ids)


@pytest.mark.parametrize("crashes_per_attempt", [1, MAX_CRASHES])
def test_crash_isolation_aborts_on_four_consecutive_crashing_ids(crashes_per_attempt):
    saved_ids, failed_ids = [], []
    with pytest.raises(FacemillError, match=r"Step 'test'.*\[6, 7, 8, 9\].*Add memory"):
        simulate_step({2, 6, 7, 8, 9}, 4, crashes_per_attempt, saved_ids, failed_ids)
    assert saved_ids == [0, 1, 3, 4, 5]
    assert failed_ids == [2]
