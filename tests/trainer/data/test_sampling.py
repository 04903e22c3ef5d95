from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainer.data.sampling import WeightedEpochSampler


@given(st.lists(st.floats(0.1, 5), min_size=1, max_size=30).map(np.array), st.integers(0, 5))
def test_epoch_sampler_counts_are_proportional_to_weights(weights, epoch):
    sampler = WeightedEpochSampler(SimpleNamespace(weights=weights), np.arange(len(weights)), 0, "test")
    counts = np.bincount(sampler.sample_batch(epoch, len(weights)).faces, minlength=len(weights))
    assert np.abs(counts - weights / weights.mean()).max() <= 1
