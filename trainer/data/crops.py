"""Aligned crops of a dataset's samples, as stored or with a newly rendered synthetic mask."""

from dataclasses import replace

import numpy as np

from curation.arrays import Floats, Pixels
from curation.datasets.format import FrozenDataset, MaskKind
from curation.errors import Unusable
from curation.faces.align import Alignment
from curation.faces.face import Face
from curation.faces.landmarks.mean_shape import ComplexPoints, to_complex_points, to_xy
from curation.faces.landmarks.predictor import estimate_corners
from curation.masks import render
from curation.masks.settings import MaskSettings

# How a mask displaces the detector's landmarks, measured on LFW: log scale, roll in radians, and translation right
# and down in units of the eye-to-mouth distance.
_POINT_NOISE_MEAN = (-0.024, 0, 0, -0.03)
_POINT_NOISE_STD = (0.055, 0.06, 0.065, 0.06)


def crop_sample(dataset: FrozenDataset, row: int, alignment: Alignment) -> Pixels:
    """Return the aligned (size, size, 3) crop of `row`. A stored masked copy is aligned by perturbed landmarks."""
    face = dataset.read_face(row)
    has_synthetic_mask = dataset.read_column("mask")[row] == MaskKind.SYNTHETIC
    return alignment.crop_face(dataset.read_pixels(row), _perturb_points(face, row) if has_synthetic_mask else face)


def crop_masked_sample(
    dataset: FrozenDataset, row: int, alignment: Alignment, seed: int, mask_settings: MaskSettings
) -> Pixels | None:
    """Return the aligned crop of `row` with the mask that `seed` selects, or None if the face cannot be masked."""
    face = dataset.read_face(row)
    try:
        pixels = render.wear(dataset.read_pixels(row), face, dataset.read_landmarks(row), seed, mask_settings)
    except Unusable:
        return None
    return alignment.crop_face(pixels, _perturb_points(face, seed))


def compute_face_frame(points: Floats) -> tuple[complex, complex]:
    """Return the center of the (5, 2) `points`, and a horizontal axis as long as the eye-to-mouth distance."""
    left_eye, right_eye, nose, left_mouth, right_mouth = to_complex_points(points).tolist()
    eye_sum = left_eye + right_eye
    mouth_sum = left_mouth + right_mouth
    return (eye_sum + nose + mouth_sum) / 5, 1j * (eye_sum - mouth_sum) / 2


def sample_point_noise(
    centers: ComplexPoints, horizontal_axes: ComplexPoints, rng: np.random.Generator
) -> tuple[ComplexPoints, ComplexPoints]:
    """Return the (n,) factors and offsets of transforms `z -> factor * z + offset`, one for each `compute_face_frame`.

    They simulate the detector's error on masks, so that faces with synthetic masks are aligned as imprecisely as those
    with real ones.
    """
    log_scale, roll, shift_x, shift_y = rng.normal(_POINT_NOISE_MEAN, _POINT_NOISE_STD, (len(centers), 4)).T
    factors = np.exp(log_scale + 1j * roll)
    return factors, centers * (1 - factors) + (shift_x + 1j * shift_y) * horizontal_axes


def _perturb_points(face: Face, seed: int) -> Face:
    """Return `face` with the `sample_point_noise` of `seed` applied to its landmarks."""
    center, horizontal_axis = compute_face_frame(face.points)
    factor, offset = sample_point_noise(np.array([center]), np.array([horizontal_axis]), np.random.default_rng(seed))
    perturbed_points = to_xy(factor * to_complex_points(face.points) + offset)
    return replace(face, points=perturbed_points, corners=estimate_corners(perturbed_points))
