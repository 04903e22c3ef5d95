"""Verification's error rates: the ROC, TAR at FAR, precision and recall, and the rates of groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from curation.arrays import Bools, Floats
from curation.errors import FacemillError
from curation.intervals import compute_wilson_interval
from trainer.evaluation.resampling import Participants, estimate_interval
from trainer.evaluation.result import GroupErrorRate, Metric

MIN_FALSE_MATCHES = 3
"""A rate must allow this many. With fewer pairs, even no false match at all could not show it at 95%."""
_DEFAULT_FARS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
_TAR_LABEL = "TAR at FAR"
_CURVE_POINT_COUNT = 80


def validate_fars(fars: Sequence[float], impostor_count: int) -> None:
    """Raise FacemillError if `impostor_count` pairs are too few to measure one of `fars`."""
    for far in fars:
        if count_allowed(far, impostor_count) < MIN_FALSE_MATCHES:
            raise FacemillError(
                f"A FAR of {far:g} takes at least {math.ceil(MIN_FALSE_MATCHES / far):,} different-person pairs, "
                f"and this test has {impostor_count:,}. Ask for a higher --far, or use a larger test."
            )


def get_supported_fars(impostor_count: int) -> list[float]:
    """Each power of ten that so many different-person pairs support."""
    return [far for far in _DEFAULT_FARS if count_allowed(far, impostor_count) >= MIN_FALSE_MATCHES]


def format_rate_label(rate: float, name: str = _TAR_LABEL) -> str:
    return f"{name} {np.format_float_scientific(rate, trim='-', exp_digits=1)}"


def count_allowed(rate: float, impostors: int) -> int:
    """Return the number of false matches that a FAR of `rate` allows among `impostors` pairs."""
    return math.floor(rate * impostors + 1e-6)


@dataclass(frozen=True)
class RocCurve:
    genuine_scores: Floats
    """The scores of the same-person pairs, ascending; -inf for a pair that can never be accepted."""
    top_impostor_scores: Floats
    """The highest scores of the different-person pairs, descending."""
    impostor_count: int
    genuine_participants: Participants | None = None
    impostor_participants: Participants | None = None
    """In the order of `genuine_scores` and `top_impostor_scores`. Pairs without them count as independent."""

    @classmethod
    def from_scores(
        cls,
        genuine_scores: Floats,
        impostor_scores: Floats,
        impostor_count: int | None = None,
        genuine_participants: Participants | None = None,
        impostor_participants: Participants | None = None,
    ) -> "RocCurve":
        """Build a curve. `impostor_scores` may be only the highest of `impostor_count` scores.

        A NaN (no face detected) genuine score is always rejected; a NaN impostor score is dropped.
        """
        genuine_scores = np.where(np.isnan(genuine_scores), -np.inf, genuine_scores)
        top_impostor_scores = np.sort(impostor_scores[~np.isnan(impostor_scores)])[::-1]
        return cls(
            np.sort(genuine_scores),
            top_impostor_scores,
            impostor_count or len(top_impostor_scores),
            genuine_participants and genuine_participants[np.argsort(genuine_scores, kind="stable")],
            impostor_participants
            and impostor_participants[np.argsort(-impostor_scores, kind="stable")[: len(top_impostor_scores)]],
        )

    def get_threshold(self, false_matches: int) -> float:
        """The score above which no more than `false_matches` different-person pairs lie."""
        return (
            float(self.top_impostor_scores[false_matches]) if false_matches < len(self.top_impostor_scores) else -np.inf
        )

    def count_true_accepts(self, max_false_matches: int) -> int:
        """The most same-person pairs that a threshold accepts with no more than `max_false_matches`."""
        return len(self.genuine_scores) - int(
            np.searchsorted(self.genuine_scores, self.get_threshold(max_false_matches), "right")
        )

    def compute_tar(self, far: float) -> Metric:
        """Return the TAR at a FAR of at most `far`. The interval includes the uncertainty of the threshold."""
        max_false_matches = count_allowed(far, self.impostor_count)
        far_interval = compute_wilson_interval(max_false_matches, self.impostor_count)
        if self.impostor_participants:
            false_matches = np.arange(len(self.top_impostor_scores)) < max_false_matches
            far_interval = estimate_interval(false_matches, self.impostor_participants, allow_for_unseen=False)
        min_accepts, max_accepts = (
            self.genuine_scores > self.get_threshold(round(far * self.impostor_count)) for far in far_interval
        )
        low, _ = estimate_interval(min_accepts, self.genuine_participants)
        _, high = estimate_interval(max_accepts, self.genuine_participants)
        return Metric(self.count_true_accepts(max_false_matches) / len(self.genuine_scores), (low, high))

    def compute_tars(self, fars: Sequence[float], name: str = _TAR_LABEL) -> dict[str, Metric]:
        """Return the TAR by label for each of `fars` that allows a false match and has enough stored scores."""
        return {
            format_rate_label(far, name): self.compute_tar(far)
            for far in fars
            if count_allowed(far, self.impostor_count) and self._has_scores_for(far)
        }

    def compute_points(self) -> list[tuple[float, float]]:
        """FAR and TAR, from one false match up, evenly on a logarithmic axis."""
        max_false_matches = len(self.top_impostor_scores) - (len(self.top_impostor_scores) < self.impostor_count)
        if max_false_matches < 1 or not len(self.genuine_scores):
            return []
        counts = np.unique(np.geomspace(1, max_false_matches, _CURVE_POINT_COUNT).round().astype(int)).tolist()
        return [
            (count / self.impostor_count, self.count_true_accepts(count) / len(self.genuine_scores)) for count in counts
        ]

    def _has_scores_for(self, far: float) -> bool:
        score_count = len(self.top_impostor_scores)
        return score_count == self.impostor_count or count_allowed(far, self.impostor_count) < score_count


def compute_precision_recall(is_correct: Bools, is_same: Bools, participants: Participants) -> dict[str, Metric]:
    """Return precision, recall and F1, with "same person" as the positive class."""
    accepted = is_correct == is_same
    # F1 is an increasing function of this proportion, so the proportion's interval gives F1's.
    relevant = accepted | is_same
    jaccard = (is_correct[relevant].mean(), *estimate_interval(is_correct[relevant], participants[relevant]))
    value, low, high = (float(2 * proportion / (1 + proportion)) for proportion in jaccard)
    return {
        "precision": Metric.from_outcomes(is_correct[accepted], participants[accepted]),
        "recall": Metric.from_outcomes(is_correct[is_same], participants[is_same]),
        "F1": Metric(value, (low, high)),
    }


def compute_group_error_rates(
    scores: Floats, is_same: Bools, groups: NDArray[np.str_], threshold: float, participants: Participants
) -> list[GroupErrorRate]:
    """Each group's false matches and false rejections at one threshold. A pair of the group "" is in none.

    A same-person pair scored NaN is a false rejection. A different-person one is left out.
    """
    is_wrong = (scores.astype(np.float64) >= threshold) != is_same
    rows: list[GroupErrorRate] = []
    for group in filter(None, np.unique(groups).tolist()):
        for error, pair_mask in (("False matches", ~is_same & ~np.isnan(scores)), ("False rejections", is_same)):
            group_mask = pair_mask & (groups == group)
            if pair_count := int(group_mask.sum()):
                error_count = int(is_wrong[group_mask].sum())
                low, high = estimate_interval(is_wrong[group_mask], participants[group_mask])
                rows.append(
                    {
                        "group": group,
                        "error": error,
                        "rate": error_count / pair_count,
                        "low": low,
                        "high": high,
                        "pairs": pair_count,
                    }
                )
    return rows
