import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.faces.embedding.embedders import normalize_vectors
from curation.matching.cohort_prior import estimate_cohort_prior, load_cohort_prior
from tests.support.embedders import resolve_embedder


@pytest.mark.parametrize(
    ("embedder_name", "lfw_values"), [("dlib", (0.468, 0.022, 0.29)), ("mobilefacenet", (1.285, 0.033, 0.77))]
)
def test_load_cohort_prior_predicts_distances_on_lfw(embedder_name, lfw_values):
    prior = load_cohort_prior(resolve_embedder(embedder_name))
    assert prior.mean == pytest.approx(lfw_values[0], abs=prior.std / 2)
    assert (prior.std, prior.genuine_distance) == pytest.approx(lfw_values[1:], rel=0.12)


@given(st.lists(st.integers(0, 3), max_size=8), st.booleans())
def test_estimate_cohort_prior_is_usable_for_any_sample(person_ids, are_identical):
    shape = len(person_ids), 8
    vectors = normalize_vectors(np.ones(shape) if are_identical else np.random.default_rng(0).normal(size=shape))
    prior = estimate_cohort_prior(vectors, np.array(person_ids, np.int64))
    assert prior.std > 0
    assert 0 <= prior.genuine_distance <= prior.mean <= 2
