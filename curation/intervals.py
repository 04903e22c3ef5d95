"""Confidence intervals."""

import math

_Z_95 = 1.959964


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of the proportion `success_count / trial_count`, for `trial_count` > 0."""
    denominator = trial_count + _Z_95**2
    center = (success_count + _Z_95**2 / 2) / denominator
    variance = success_count * (trial_count - success_count) / trial_count
    half_width = _Z_95 * math.sqrt(variance + _Z_95**2 / 4) / denominator
    return max(0, center - half_width), min(1, center + half_width)
