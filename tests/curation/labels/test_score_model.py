import numpy as np
import pytest
from scipy.stats import norm

from curation.labels.difficulty import PRIOR_SCORE_LOSSES
from curation.labels.probability import compute_normal_cdf
from curation.labels.score_model import fit_score_model


@pytest.mark.parametrize(("base_score", "pose_loss"), [(6, 0.4), (12, 0.1), (12, 0.6)])
def test_fit_score_model_recovers_parameters_of_embedder(base_score, pose_loss):
    rng = np.random.default_rng(0)
    difficulties = np.zeros((3000, len(PRIOR_SCORE_LOSSES)), np.float32)
    difficulties[:, 0] = rng.random(3000) < 0.3
    is_correct = rng.random(3000) < 0.6
    scores = is_correct * base_score * (1 - pose_loss * difficulties[:, 0]) + rng.standard_normal(3000)
    model = fit_score_model(scores, difficulties, np.full(3000, 100, np.float32))
    assert model.base_score == pytest.approx(base_score, rel=0.05)
    assert model.score_losses[0] == pytest.approx(pose_loss, abs=0.05)
    assert model.correct_rate == pytest.approx(0.6, abs=0.03)


def test_fit_score_model_returns_prior_without_scores():
    empty = np.zeros(0, np.float32)
    model = fit_score_model(empty, np.zeros((0, len(PRIOR_SCORE_LOSSES)), np.float32), empty)
    np.testing.assert_allclose(model.score_losses, PRIOR_SCORE_LOSSES)


def test_compute_normal_cdf_matches_scipy():
    values = np.linspace(-6, 6, 121, dtype=np.float32)
    np.testing.assert_allclose(compute_normal_cdf(values), norm.cdf(values), atol=2e-4)
