"""Probability functions. Importing SciPy's would add a tenth of a second to every `curate`."""

import numpy as np
from numpy.typing import ArrayLike

from curation.arrays import Floats


def compute_sigmoid(log_odds: ArrayLike) -> Floats:
    return np.asarray((1 + np.tanh(np.divide(log_odds, 2))) / 2, np.float32)


def compute_log_odds(probabilities: ArrayLike) -> Floats:
    values = np.asarray(probabilities)
    return np.asarray(np.log(values) - np.log1p(-values), np.float32)


def compute_normal_cdf(values: Floats) -> Floats:
    """Return the standard normal distribution function, to within 0.0002 (Page, 1977)."""
    return compute_sigmoid(1.5976 * values + 0.070566 * values**3)
