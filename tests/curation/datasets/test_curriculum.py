import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from curation.datasets import curriculum
from curation.faces.embedding.embedders import normalize_vectors


def test_easiness_ranks_by_clean_set_similarity_then_match_score():
    rng = np.random.default_rng(0)
    common, rare = np.eye(16, dtype=np.float32)[:2]
    clean = normalize_vectors(np.array([common] * 50 + [rare] * 2) + 0.05 * rng.standard_normal((52, 16)))
    vectors = np.concatenate([[rare, common, common], clean])
    rows = np.arange(55)
    easiness = curriculum.compute_easiness_scores(vectors.__getitem__, rows, np.array([5, 3, 9]), rows[:3], rows[3:])
    assert np.argsort(-easiness).tolist() == [2, 1, 0]


def test_assign_stages_follows_order_unless_pinned():
    easiness = np.array([0.9, 0.8, 0.6, 0.5, 0.2, 0.1])
    no_pins = np.full(6, -1)
    assert [array.tolist() for array in curriculum.assign_stages(easiness, no_pins, [0, 1, 2])] == [
        [0, 0, 1, 1, 2, 2],
        [0, 1] * 3,
    ]
    assert curriculum.assign_stages(easiness, no_pins, [2, 0, 1])[0].tolist() == [1, 1, 2, 2, 0, 0]
    assert curriculum.assign_stages(easiness, np.array([-1, 0, -1, -1, -1, 2]), [2, 0, 1])[0].tolist() == [
        1,
        0,
        2,
        2,
        0,
        2,
    ]


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(-1, 3)), max_size=40), st.permutations(range(4)))
def test_assign_stages_ranks_each_stage_from_easy_to_hard(faces, order):
    easiness = np.array([score for score, _ in faces])
    pins = np.array([pin for _, pin in faces], int)
    stage, rank = curriculum.assign_stages(easiness, pins, order)
    for stage_index in range(4):
        is_in_stage = stage == stage_index
        assert sorted(rank[is_in_stage]) == list(range(is_in_stage.sum()))
        assert (np.diff(easiness[is_in_stage][np.argsort(rank[is_in_stage])]) <= 0).all()
