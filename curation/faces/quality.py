"""Measures a face's sharpness, blur, exposure and pose."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from curation.arrays import Floats, Pixels
from curation.faces import align
from curation.faces.face import Face

BLUR_THRESHOLD = 0.82
"""A face whose `FaceQuality.blur` is higher is visibly blurred: by a Gaussian of about 1.5% of its width, or more."""
SHARPNESS_THRESHOLD = 0.55
"""The nearest equivalent for `FaceQuality.sharpness`, where lower is blurred. It misses noisy and tightly cut faces."""

_QUALITY_ALIGNMENT = align.ARCFACE.resize_to(64)
_BLUR_SIGMAS = (0.7, 1.5)
"""In pixels of the ArcFace crop. The first suppresses noise and compression artifacts."""
_BLUR_REGION_ORIGIN = (18, 28)
_BLUR_REGION_SIZE = 78
_BLUR_MARGIN = 8
"""The region of the ArcFace crop from the brows to the mouth, with a margin that only the filters read."""
_GRADIENT_DIRECTIONS = np.array([[1, 0], [0, 1], [1, 1], [1, -1]], np.float32)
_NOSE_DEPTH = 0.55
"""The nose tip's distance from the plane of the eyes and mouth, in eye-to-mouth distances."""


@dataclass(frozen=True, slots=True)
class FaceQuality:
    """Measures of one face. The angles are those of `estimate_pose_angles`."""

    sharpness: float
    """The Laplacian's standard deviation over the brightness's, at a fixed face size."""
    blur: float
    """The result of `measure_blur`."""
    exposure: float
    """Mean brightness, 0 to 1."""
    colour: float
    """The mean difference between red and blue, 0 to 1. It is 0 in a grayscale photo."""
    yaw: float
    pitch: float
    roll: float


def measure_quality(pixels: Pixels, face: Face) -> FaceQuality:
    """Measure `face` on the center of its aligned crop, which excludes hair and background."""
    center_crop = _QUALITY_ALIGNMENT.crop_face(pixels, face)[18:58, 14:50]
    gray = cv2.cvtColor(center_crop, cv2.COLOR_RGB2GRAY)
    red, _, blue, _ = cv2.mean(center_crop)
    mean, std = (float(value[0, 0]) for value in cv2.meanStdDev(gray))
    laplacian_std = float(cv2.meanStdDev(cv2.Laplacian(gray, cv2.CV_16S))[1][0, 0])
    yaw, pitch, roll = estimate_pose_angles(face.points)
    return FaceQuality(
        sharpness=laplacian_std / max(std, 1),
        blur=measure_blur(pixels, face),
        exposure=mean / 255,
        colour=abs(red - blue) / 255,
        yaw=yaw,
        pitch=pitch,
        roll=roll,
    )


def measure_blur(pixels: Pixels, face: Face) -> float:
    """Return the fraction of the face's edge strength that survives smoothing, from about 0.6 (sharp) to 1.

    It is relative to the face's size, and independent of contrast. The highest of four directions counts, so that
    motion blur is found too.
    """
    matrix = align.ARCFACE.compute_matrix(face)
    matrix[:, 2] -= _BLUR_REGION_ORIGIN
    # A black border would be a sharp edge.
    region = align.warp_image(pixels, matrix, _BLUR_REGION_SIZE, cv2.BORDER_REPLICATE)
    gray = cv2.cvtColor(region, cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine_strengths, coarse_strengths = (_measure_edge_strengths(gray, sigma) for sigma in _BLUR_SIGMAS)
    return min(float(((coarse_strengths + 1e-3) / (fine_strengths + 1e-3)).max()), 1)


def _measure_edge_strengths(gray: Floats, sigma: float) -> Floats:
    """Return the 4-norm, which the strongest edges dominate, of the gradient in each of _GRADIENT_DIRECTIONS."""
    smoothed = cv2.GaussianBlur(gray, (0, 0), sigma)
    interior = (slice(_BLUR_MARGIN, -_BLUR_MARGIN),) * 2
    gradients = np.stack([cv2.Sobel(smoothed, -1, *order)[interior].ravel() for order in ((1, 0), (0, 1))])
    squares = np.square(_GRADIENT_DIRECTIONS @ gradients)
    return np.asarray(np.vecdot(squares, squares) ** 0.25, np.float32)


def estimate_pose_angles(points: Floats) -> tuple[float, float, float]:
    """Return approximate yaw (to the image's right), pitch (up) and roll (clockwise) in degrees, from `Face.points`."""
    left_eye, right_eye, nose, left_lip, right_lip = np.ascontiguousarray(points).view(np.complex64).ravel().tolist()
    eye_center = (left_eye + right_eye) / 2
    vertical_axis = (left_lip + right_lip) / 2 - eye_center or 1j
    nose_offset = (nose - eye_center) / vertical_axis * 1j
    eye_distance = abs((right_eye - left_eye) / vertical_axis)
    yaw = math.atan2(nose_offset.real / _NOSE_DEPTH, eye_distance)
    pitch = math.atan((0.56 - nose_offset.imag) / _NOSE_DEPTH)
    roll = math.atan2(-vertical_axis.real, vertical_axis.imag)
    return math.degrees(yaw), math.degrees(pitch), math.degrees(roll)
