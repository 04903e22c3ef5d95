from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.data.episodes import EpisodeSampler, count_admitted_faces


@given(
    labels=st.lists(st.integers(0, 5), min_size=8, max_size=40).map(np.array),
    shots=st.integers(1, 3),
    queries=st.integers(1, 3),
    admitted_count=st.integers(0, 40),
)
def test_sample_episode_has_distinct_people_and_admitted_faces(labels, shots, queries, admitted_count):
    training_set = SimpleNamespace(weights=np.ones(40), labels=labels)
    sampler = EpisodeSampler(training_set, np.arange(len(labels)), 3, shots, queries, 0, "")
    faces_by_way = sampler.sample_episode(7, admitted_count).faces.reshape(sampler.ways, shots + queries)
    assert all(len(set(labels[faces])) == 1 for faces in faces_by_way)
    assert len(set(labels[faces_by_way].ravel())) == sampler.ways
    assert not any(set(faces[:shots]) & set(faces[shots:]) for faces in faces_by_way)
    required_count = next(count for count in range(41) if (np.bincount(labels[:count]) >= 2).sum() >= sampler.ways)
    assert faces_by_way.max() < max(admitted_count, required_count)


@pytest.mark.parametrize(
    ("progress", "expected_count"), [(0, 50), (0.1, 100), (0.2, 105), (0.3, 110), (0.4, 610), (0.5, 1110), (1, 1110)]
)
def test_count_admitted_faces_gives_stages_equal_durations(progress, expected_count):
    assert count_admitted_faces(np.array([100, 10, 1000]), progress, pace=0.5) == expected_count
