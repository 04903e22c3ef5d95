"""Models the scores of correct and wrong tags, with a few numbers that are fitted to each project."""

import math
from dataclasses import dataclass

import numpy as np

from curation.arrays import Floats
from curation.labels.clustering import TAIL_SLOPE
from curation.labels.difficulty import PRIOR_SCORE_LOSSES, compute_overall_difficulty
from curation.labels.probability import compute_log_odds, compute_normal_cdf, compute_sigmoid

_PRIOR_BASE_SCORE = 7.0
_PRIOR_BASE_FACES = 2
_PRIOR_LOSS_FACES = 15
_PRIOR_STD_FACES = 20
"""These three are the weights of the priors, in faces."""
_PRIOR_STD_RATIOS = (0.17, 0.22)
_MIN_STD = 0.7
_MAX_STD_RATIO = 0.4
_BASE_FAILURE_RATE = 0.002
_FAILURE_RATES = np.array([0.01, 0.06, 0.02, 0.02, 0.03], np.float32)
"""How often a correct face scores like a stranger, as when it is misaligned, by column of `compute_difficulties`."""
_ITERATIONS = 6
_MIN_INFORMATIVE_SCORE = -1


@dataclass(frozen=True)
class ScoreModel:
    """The distribution of a correct tag's score. A wrong tag's is standard normal, with a heavier upper tail."""

    base_score: float
    """The mean score of an easy face against many references."""
    score_losses: Floats
    """The fraction of `base_score` that each column of `compute_difficulties` costs."""
    easy_std: float
    hard_std: float
    correct_rate: float
    """The fraction of the scored tags that are correct."""

    def predict_scores(self, difficulties: Floats, support: Floats) -> Floats:
        """Return the mean score of a correct tag, for faces that are compared with `support` photos."""
        retained_fraction = (1 - difficulties * self.score_losses).prod(axis=1)
        return np.asarray(self.base_score * _compute_support_factor(support) * retained_fraction, np.float32)

    def compute_log_likelihood_ratio(self, scores: Floats, expected_scores: Floats, difficulties: Floats) -> Floats:
        """Return the log of how much likelier `scores` are for a correct tag than for a wrong one."""
        scores = np.maximum(scores, _MIN_INFORMATIVE_SCORE)
        std = self._compute_std(expected_scores, difficulties)
        # A score above the expected one is no evidence against the tag.
        correct_log_density = -((np.minimum(scores - expected_scores, 0) / std) ** 2) / 2 - np.log(std)
        wrong_log_density = -np.where(scores < TAIL_SLOPE, scores**2 / 2, TAIL_SLOPE * (scores - TAIL_SLOPE / 2))
        failure_rate = _compute_failure_rate(difficulties)
        log_ratio = np.logaddexp(
            np.log1p(-failure_rate) + correct_log_density - wrong_log_density, np.log(failure_rate)
        )
        return np.asarray(log_ratio, np.float32)

    def compute_miss_rate(self, scores: Floats, expected_scores: Floats, difficulties: Floats) -> Floats:
        """Return the fraction of correct tags of the same kind that score under `scores`."""
        failure_rate = _compute_failure_rate(difficulties)
        miss_rate = (1 - failure_rate) * compute_normal_cdf(
            (scores - expected_scores) / self._compute_std(expected_scores, difficulties)
        )
        return np.asarray(miss_rate + failure_rate * compute_normal_cdf(scores), np.float32)

    def _compute_std(self, expected_scores: Floats, difficulties: Floats) -> Floats:
        """The limit reflects that a correct face rarely scores less than strangers do."""
        std = self.easy_std + (self.hard_std - self.easy_std) * compute_overall_difficulty(difficulties)
        return np.minimum(std, np.maximum(_MAX_STD_RATIO * expected_scores, 1))


def fit_score_model(scores: Floats, difficulties: Floats, support: Floats) -> ScoreModel:
    """Fit the model to the `scores` of tags that may be right or wrong, by expectation-maximization."""
    is_correct = compute_sigmoid(TAIL_SLOPE * (scores - 3))
    score_losses = PRIOR_SCORE_LOSSES
    for _ in range(_ITERATIONS):
        model = _maximize_likelihood(scores, difficulties, support, is_correct, score_losses)
        score_losses = model.score_losses
        log_ratio = model.compute_log_likelihood_ratio(
            scores, model.predict_scores(difficulties, support), difficulties
        )
        is_correct = compute_sigmoid(log_ratio + compute_log_odds(model.correct_rate))
    return model


def _maximize_likelihood(
    scores: Floats, difficulties: Floats, support: Floats, is_correct: Floats, previous_losses: Floats
) -> ScoreModel:
    """Update each parameter in turn, given the probability `is_correct` of each tag."""
    score_losses = previous_losses.copy()
    support_factor = _compute_support_factor(support)
    difficulty = compute_overall_difficulty(difficulties)
    factors = support_factor * (1 - difficulties * score_losses).prod(axis=1)
    base_score = _fit_slope(factors, scores, is_correct, _PRIOR_BASE_SCORE, _PRIOR_BASE_FACES)
    base_score = max(base_score, 1)
    for column, column_values in enumerate(difficulties.T):
        factors /= 1 - column_values * score_losses[column]
        shortfalls = factors - scores / base_score
        loss = _fit_slope(
            factors * column_values, shortfalls, is_correct, float(PRIOR_SCORE_LOSSES[column]), _PRIOR_LOSS_FACES
        )
        score_losses[column] = np.clip(loss, 0, 0.9)
        factors *= 1 - column_values * score_losses[column]
    # Only the lower half matters for verdicts, and it is the wider one.
    squared_errors = 2 * np.minimum(scores - base_score * factors, 0) ** 2
    easy_std, hard_std = (
        math.sqrt(
            _fit_slope(np.ones_like(scores), squared_errors, weights, (ratio * base_score) ** 2, _PRIOR_STD_FACES)
        )
        for weights, ratio in zip(
            (is_correct * (1 - difficulty), is_correct * difficulty), _PRIOR_STD_RATIOS, strict=True
        )
    )
    correct_rate = float((is_correct.sum(dtype=np.float64) + 3) / (len(scores) + 4))
    return ScoreModel(base_score, score_losses, max(easy_std, _MIN_STD), max(hard_std, _MIN_STD), correct_rate)


def _fit_slope(inputs: Floats, targets: Floats, weights: Floats, prior_slope: float, prior_weight: float) -> float:
    """Return the weighted least-squares slope through the origin, shrunk toward `prior_slope`."""
    weighted_inputs = weights * inputs.astype(np.float64)
    return float((weighted_inputs @ targets + prior_weight * prior_slope) / (weighted_inputs @ inputs + prior_weight))


def _compute_failure_rate(difficulties: Floats) -> Floats:
    return np.asarray(_BASE_FAILURE_RATE + difficulties @ _FAILURE_RATES, np.float32)


def _compute_support_factor(support: Floats) -> Floats:
    """Return the score against the mean of `support` references, relative to that against very many."""
    return np.asarray(np.sqrt(support / (support + 1)), np.float32)
