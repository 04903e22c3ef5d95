"""Describes the conditions that make a face hard to recognize, for any embedder."""

import numpy as np

from curation.arrays import Bools, Floats
from curation.faces.quality import BLUR_THRESHOLD

TURNED_YAW = 25
"""The estimated yaw, in degrees, above which a face counts as turned. Nearly every profile exceeds it."""
PRIOR_SCORE_LOSSES = np.array([0.4, 0.35, 0.3, 0.3, 0.15], np.float32)
"""The fraction of a correct tag's score that each column of `compute_difficulties` costs, until a project shows it."""

_YAW_RANGE = (15, 45)
_SIZE_RANGE = (24, 56)
_BLUR_RANGE = (BLUR_THRESHOLD - 0.02, BLUR_THRESHOLD + 0.08)


def compute_difficulties(yaw: Floats, is_masked: Bools, size: Floats, blur: Floats, is_confident: Bools) -> Floats:
    """Return (faces, 5) values from 0 (easy) to 1: pose, mask, small size, blur and a weak detection."""
    columns = (
        np.interp(np.abs(yaw), _YAW_RANGE, (0, 1)),
        is_masked,
        np.interp(size, _SIZE_RANGE, (1, 0)),
        np.interp(blur, _BLUR_RANGE, (0, 1)),
        ~is_confident,
    )
    return np.stack(columns, axis=1, dtype=np.float32)


def compute_overall_difficulty(difficulties: Floats) -> Floats:
    """Combine the columns of `difficulties` into one value from 0 to 1. A profile or a mask alone gives about 1."""
    return np.asarray(np.minimum(difficulties @ PRIOR_SCORE_LOSSES / PRIOR_SCORE_LOSSES[1], 1), np.float32)
