"""Verification accuracy, with thresholds chosen on other folds."""

from dataclasses import dataclass

import numpy as np

from curation.arrays import Bools, Floats, Ints
from trainer.evaluation.resampling import Participants, estimate_interval

FOLD_COUNT = 10


@dataclass(frozen=True)
class AccuracyResult:
    accuracy: float
    pairs: int
    interval: tuple[float, float]
    """The 95% confidence interval of `accuracy`."""
    threshold: float
    """The most accurate cosine over all pairs, for later use. `accuracy` does not depend on it."""

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.accuracy:.2%} on {self.pairs:,} pairs (95% interval {low:.1%} to {high:.1%})"


def assign_stratified_folds(is_same: Bools) -> Ints:
    """Fold k holds the k-th tenth of the same-person pairs and the k-th tenth of the others."""
    folds = np.zeros(len(is_same), np.int64)
    for pair_mask in (is_same, ~is_same):
        pair_count = int(pair_mask.sum())
        folds[pair_mask] = np.arange(pair_count) * FOLD_COUNT // max(1, pair_count)
    return folds


def find_best_threshold(scores: Floats, is_same: Bools) -> float:
    """Return the threshold with the fewest errors, midway between two `scores`. NaN scores are ignored."""
    is_valid = ~np.isnan(scores)
    unique_scores, score_indices = np.unique(scores[is_valid].astype(np.float64), return_inverse=True)
    if not len(unique_scores):
        return 1.0
    # Raising the threshold past a value corrects its different-person pairs, and breaks its same-person ones.
    gain = np.concatenate([[0], np.cumsum(np.bincount(score_indices, np.where(is_same[is_valid], -1, 1)))])
    thresholds = np.concatenate(
        [[unique_scores[0] - 1e-6], (unique_scores[:-1] + unique_scores[1:]) / 2, [unique_scores[-1] + 1e-6]]
    )
    best_indices = np.flatnonzero(gain == gain.max())
    return float(thresholds[best_indices[len(best_indices) // 2]])


def compute_correctness(scores: Floats, is_same: Bools, folds: Ints) -> Bools:
    """Return whether each pair is classified correctly at the best threshold of the other folds.

    A pair with a NaN score (no face detected) is incorrect.
    """
    is_correct = np.zeros(len(scores), bool)
    for fold in np.unique(folds):
        in_fold = folds == fold
        threshold = find_best_threshold(scores[~in_fold], is_same[~in_fold])
        is_correct[in_fold] = (scores[in_fold].astype(np.float64) >= threshold) == is_same[in_fold]
    return is_correct & ~np.isnan(scores)


def summarize_accuracy(correct: Bools, scores: Floats, is_same: Bools, participants: Participants) -> AccuracyResult:
    """`correct` is the result of `compute_correctness` for these pairs."""
    interval = estimate_interval(correct, participants)
    return AccuracyResult(float(correct.mean()), len(correct), interval, find_best_threshold(scores, is_same))
