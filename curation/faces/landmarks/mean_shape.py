"""A 3D mean face, used to estimate the pose of 68 landmarks and to synthesize landmarks for a profile.

An image point is a complex number, x + iy, so that one multiplication rotates and scales it.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from curation.arrays import Floats

type ComplexPoints = NDArray[np.complex128]

# Each landmark on the right or in the middle: its mirror image, then millimeters right, down and forward from between
# the eyes. Right and down are dlib's means over frontal LFW photos; forward is an estimate of adult proportions.
_HALF_SHAPE = {
    16: (0, 75, 1, -72), 15: (1, 74, 21, -70), 14: (2, 72, 41, -66), 13: (3, 69, 60, -60),
    12: (4, 62, 78, -50), 11: (5, 51, 95, -36), 10: (6, 36, 108, -19), 9: (7, 20, 118, -4),
    8: (8, 0, 121, 2), 22: (21, 12, -17, 13), 23: (20, 25, -22, 12), 24: (19, 38, -23, 8),
    25: (18, 51, -20, 0), 26: (17, 59, -12, -9), 27: (27, 0, -3, 12), 28: (28, 0, 10, 19),
    29: (29, 0, 22, 27), 30: (30, 0, 35, 34), 33: (33, 0, 49, 21), 34: (32, 8, 46, 19),
    35: (31, 15, 43, 14), 42: (39, 19, 1, 0), 43: (38, 27, -4, 3), 44: (37, 37, -4, 2),
    45: (36, 44, 0, -6), 46: (41, 37, 3, 0), 47: (40, 28, 3, 1), 51: (51, 0, 63, 22),
    52: (50, 8, 61, 21), 53: (49, 19, 63, 14), 54: (48, 29, 69, 2), 55: (59, 19, 79, 11),
    56: (58, 9, 83, 16), 57: (57, 0, 84, 17), 62: (62, 0, 68, 19), 63: (61, 8, 67, 18),
    64: (60, 25, 69, 4), 65: (67, 8, 74, 17), 66: (66, 0, 75, 18),
}  # fmt: skip
_RIGID_INDICES = [0, 1, 2, 14, 15, 16, *range(27, 49), 51, 54, 62]
"""The landmarks that do not move when the mouth opens."""


def _build_mean_shape() -> NDArray[np.float64]:
    shape = np.zeros((68, 3))
    for right_index, (left_index, x, y, z) in _HALF_SHAPE.items():
        shape[left_index] = (-x, y, z)
        shape[right_index] = (x, y, z)
    return shape


def _build_five_point_weights() -> NDArray[np.float64]:
    weights = np.zeros((5, 68))
    for row, indices in zip(weights, (range(36, 42), range(42, 48), (30, 30, 33), (48,), (54,)), strict=True):
        np.add.at(row, list(indices), 1 / len(indices))
    return weights


MEAN_SHAPE = _build_mean_shape()
"""(68, 3) millimeters right, down and forward from the midpoint of the eyes."""
FIVE_POINT_WEIGHTS = _build_five_point_weights()
"""The (5, 68) matrix that maps 68 landmarks to the detector's five points."""

_PROTRUSION_MM = np.zeros(68)
"""How far each landmark of a profile is moved forward: those of the chin, the nose and the lips."""
_PROTRUSION_MM[5:12] = (2, 5, 7, 8, 7, 5, 2)
_PROTRUSION_MM[29:31] = (1, 2)
_PROTRUSION_MM[48:] = 2

_NOSE_CORRECTION_WEIGHTS = np.array([0.2, 0.5, 0.8, 1, 0.5, 0.7, 0.8, 0.7, 0.5])
"""How closely landmarks 27 to 35 follow the detected nose tip."""

_POSE_SOLVER = np.zeros((4, 68), complex)
"""Maps 68 landmarks to the least-squares images of the mean shape's three axes and its origin."""
_POSE_SOLVER[:, _RIGID_INDICES] = np.linalg.pinv(
    np.column_stack([MEAN_SHAPE[_RIGID_INDICES], np.ones(len(_RIGID_INDICES))])
)


@dataclass(frozen=True, slots=True)
class FacePose:
    """The face's frame, which is upright and in millimeters. Its point `p` is at `origin + unit * p` in the image."""

    origin: complex
    unit: complex
    forward: complex
    """The projection, in that frame, of one millimeter toward the nose tip. The real part is the sine of the yaw."""


def to_complex_points(xy: Floats) -> ComplexPoints:
    """Convert (n, 2) coordinates to n complex numbers."""
    return np.ascontiguousarray(xy, np.float64).view(np.complex128).ravel()


def to_xy(points: ComplexPoints) -> Floats:
    """Convert complex `points` of any shape to coordinates, with a new last axis of x and y."""
    return np.ascontiguousarray(points, np.complex64).view(np.float32).reshape(*points.shape, 2)


def estimate_pose(landmarks: ComplexPoints) -> FacePose:
    """Fit an affine projection of the mean shape to 68 `landmarks`, in image coordinates."""
    right, down, forward, origin = (_POSE_SOLVER @ landmarks).tolist()
    rotation = down / abs(down) / 1j if down else 1
    right, down, forward = right / rotation, down / rotation, forward / rotation
    scale = max((math.hypot(right.real, forward.real) + math.hypot(down.imag, forward.imag)) / 2, 1e-6)
    yaw = math.atan2(forward.real, right.real)
    return FacePose(origin, rotation * scale, complex(math.sin(yaw), max(-0.6, min(0.6, forward.imag / scale))))


def fit_mean_shape(points: Floats, chin_point: Floats) -> Floats:
    """Return the (68, 2) landmarks of the mean shape, posed to match the detector's five `points`.

    `chin_point` is any point level with the bottom of the chin, or of the beard.
    """
    five_points = to_complex_points(points)
    yaw, pitch = _estimate_yaw_pitch(five_points)
    # The detector draws the hidden eye and lip of a profile as if they showed, which understates the turn.
    occlusion = min(1.0, max(0.0, abs(yaw) - 0.45) / 0.35)
    corrected_yaw = np.array([[yaw * (1 + 0.3 * occlusion)]]).clip(-1.45, 1.45)
    shape = _project_mean_shape(corrected_yaw, np.array([[pitch]]))[0]
    model_points = FIVE_POINT_WEIGHTS @ shape
    unit = _compute_vertical_axis(five_points) / _compute_vertical_axis(model_points)
    shape = (shape - model_points.mean()) * unit + five_points.mean()
    shape[27:36] += (five_points[2] - FIVE_POINT_WEIGHTS[2] @ shape) * _NOSE_CORRECTION_WEIGHTS
    chin_offset = ((complex(*chin_point) - shape[8]) / (unit or 1)).imag
    shape[:17] += 1j * unit * np.clip(chin_offset, -4, 14) * (MEAN_SHAPE[:17, 1] / 121) ** 2
    # Five points do not show how far a chin protrudes. A mask that is too loose looks real, and a tight one does not.
    shape += unit * math.copysign(occlusion, yaw) * _PROTRUSION_MM
    return to_xy(shape)


def _compute_vertical_axis(five_points: ComplexPoints) -> complex:
    """Return twice the vector from the midpoint of the eyes to that of the mouth."""
    return complex(five_points[3:].sum() - five_points[:2].sum())


def _estimate_yaw_pitch(five_points: ComplexPoints) -> tuple[float, float]:
    """Return the yaw and pitch, in radians, at which the mean shape best matches `five_points`."""
    yaws, pitches, projections = _build_pose_table()
    scales = (projections.conj() @ five_points) / (abs(projections) ** 2).sum(axis=1)
    squared_errors = (abs(projections * scales[:, None] - (five_points - five_points.mean())) ** 2).sum(axis=1)
    best_index = (squared_errors + 400 * (pitches * abs(scales)) ** 2).argmin()
    return float(yaws[best_index]), float(pitches[best_index])


@cache
def _build_pose_table() -> tuple[NDArray[np.float64], NDArray[np.float64], ComplexPoints]:
    """Return a grid of yaws and pitches, and the mean shape's five centered points in each pose."""
    yaws, pitches = (angles.reshape(-1, 1) for angles in np.radians(np.mgrid[-88:89:2, -30:31:6]))
    five_points = _project_mean_shape(yaws, pitches) @ FIVE_POINT_WEIGHTS.T
    return yaws.ravel(), pitches.ravel(), five_points - five_points.mean(axis=1, keepdims=True)


def _project_mean_shape(yaw: NDArray[np.float64], pitch: NDArray[np.float64]) -> ComplexPoints:
    """Return the (n, 68) landmarks of the mean shape, for (n, 1) angles in radians."""
    x, y, z = MEAN_SHAPE.T
    y, z = y * np.cos(pitch) - z * np.sin(pitch), z * np.cos(pitch) + y * np.sin(pitch)
    # On the far side, landmarks mark the cheek's outline: the edge of an ellipse from the jaw to the front.
    outline = np.sign(x) * np.hypot(x * np.cos(yaw), (2 - MEAN_SHAPE[:, 2]) * np.sin(yaw))
    projected_x = np.where((x * yaw > 0) & (np.arange(68) < 17), outline, x * np.cos(yaw))
    return np.asarray(projected_x + z * np.sin(yaw) + 1j * y, complex)
