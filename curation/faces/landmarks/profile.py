"""Estimates landmarks for a face that is turned too far for dlib, from several detections and its silhouette."""

import math
from functools import cache

import cv2
import numpy as np

from curation.arrays import Floats, Pixels
from curation.faces import align
from curation.faces.detection.yunet_network import BOX, POINTS, YuNet
from curation.faces.face import Face, compute_iou
from curation.faces.landmarks import mean_shape

_CROP_SIZE = 96
_EXPECTED_BOX = np.array([0.22, 0.15, 0.78, 0.85], np.float32) * _CROP_SIZE
_VIEWS = ((60, False), (68, True), (76, False), (64, True))
"""The face's height in the crop, and whether the crop is mirrored."""
_SEARCH_OFFSETS_MM = np.arange(-44, 45, 2)
"""Where to search for the silhouette, forward from its expected position."""
_MARGIN_MM = 1


def estimate_profile_landmarks(pixels: Pixels, face: Face) -> Floats | None:
    """Return (68, 2) landmarks, or None if the face is not detected in any of `_VIEWS`.

    `face.points` only orient the first crop, so they remain an independent check of a mask fitted to the result. The
    detector biases a tilted face's points toward upright, so each crop is oriented by the previous detections.
    """
    view_points: list[Floats] = []
    points = face.points
    for height, mirror in _VIEWS:
        matrix = _compute_upright_matrix(face, points, height)
        crop_points = _detect_in_crop(align.warp_image(pixels, matrix, _CROP_SIZE), mirror)
        if crop_points is not None:
            view_points.append(align.transform_points(align.invert_transform(matrix), crop_points))
            points = np.mean(view_points[-3:], axis=0)[:5]
    if not view_points:
        return None
    chin_point = np.mean(view_points[-3:], axis=0)[5]
    return _fit_to_silhouette(pixels, mean_shape.fit_mean_shape(points, chin_point))


def _fit_to_silhouette(pixels: Pixels, landmarks: Floats) -> Floats:
    """Return `landmarks` with the nose and chin shifted forward or back, so that they lie on the face's silhouette."""
    points = mean_shape.to_complex_points(landmarks)
    pose = mean_shape.estimate_pose(points)
    direction = math.copysign(1, pose.forward.real)
    local_points = (points - pose.origin) / pose.unit
    y = np.linspace(local_points[28].imag, local_points[8].imag - 8, 28)
    midline = local_points[[27, 28, 29, 30, 33, 51, 57, 8]]
    cheek = local_points[16:7:-1] if direction > 0 else local_points[:9]
    silhouette = np.maximum(*(np.interp(y, line.imag, direction * line.real) for line in (midline, cheek)))
    search_points = direction * (silhouette[:, None] + _SEARCH_OFFSETS_MM) + 1j * y[:, None]
    edge_scores = _compute_edge_scores(pixels, pose.origin + pose.unit * search_points)
    shifts = np.interp(local_points.imag, y[[0, -1]], _find_best_shifts(edge_scores)) + _MARGIN_MM
    # The eyes and the back of the jaw stay where they are.
    shift_weights = np.clip(1 + direction * (local_points.real - local_points[8].real) / 50, 0, 1)
    shift_weights[17:27] = shift_weights[36:48] = 0
    return mean_shape.to_xy(points + pose.unit * direction * shifts * shift_weights)


def _find_best_shifts(edge_scores: Floats) -> tuple[int, int]:
    """Return the millimeter offsets, at the first and last row, of the line that best follows `edge_scores`."""
    row_count = len(edge_scores)
    top_shifts, bottom_shifts = (offsets.reshape(-1, 1) for offsets in np.mgrid[-8:25:2, -14:29:2])
    row_shifts = top_shifts + (bottom_shifts - top_shifts) * np.linspace(0, 1, row_count)
    columns = np.searchsorted(_SEARCH_OFFSETS_MM, row_shifts - 1)
    prior = np.exp(-(top_shifts**2 + bottom_shifts**2 / 2).ravel() / 2500)
    best_index = (edge_scores[np.arange(row_count), columns].mean(axis=1) * prior).argmax()
    return top_shifts[best_index, 0], bottom_shifts[best_index, 0]


def _compute_edge_scores(pixels: Pixels, sample_points: mean_shape.ComplexPoints) -> Floats:
    """Score each of the (rows, offsets) `sample_points` as the skin's boundary. The first offsets must be on skin."""
    xy = mean_shape.to_xy(sample_points).astype(int).clip(0, (pixels.shape[1] - 1, pixels.shape[0] - 1))
    band = cv2.blur(np.sqrt(pixels[xy[..., 1], xy[..., 0]], dtype=np.float32), (2, 2))
    band = np.dstack([band[..., 1], 2.5 * (band[..., 0] - band[..., 1]), 2.5 * (band[..., 2] - band[..., 1])])
    skin_distance = np.linalg.norm(band - np.median(band[:, :12], axis=(0, 1)), axis=2).clip(0, 5)
    mean_before, mean_after = (cv2.blur(skin_distance, (8, 1), anchor=(anchor, 0)) for anchor in (7, 0))
    gradient = np.linalg.norm(np.gradient(band, axis=1), axis=2).clip(0, 2)
    scores = gradient + 0.35 * (mean_after - mean_before).clip(-1)
    return np.asarray(cv2.dilate(scores, np.ones((1, 3), np.uint8)), np.float32)


def _compute_upright_matrix(face: Face, points: Floats, height: int) -> Floats:
    """Return the (2, 3) transform to a crop in which `points` are upright and the face is `height` pixels tall."""
    vertical_axis = points[3:].sum(axis=0) - points[:2].sum(axis=0)
    x, y = vertical_axis * (height / max(float((face.box[2:] - face.box[:2]).max() * np.hypot(*vertical_axis)), 1e-6))
    rotation = np.array([[y, -x], [x, y]], np.float32)
    return np.column_stack([rotation, _CROP_SIZE / 2 - rotation @ face.center])


def _detect_in_crop(crop_pixels: Pixels, mirror: bool) -> Floats | None:
    """Return (6, 2) crop coordinates, or None: the central face's five points, then the bottom center of its box."""
    detections = _load_network()(crop_pixels[:, ::-1] if mirror else crop_pixels, 0.4)
    detections = detections[compute_iou(_EXPECTED_BOX, detections[:, BOX]) > 0.35]
    if not len(detections):
        return None
    left, _, right, bottom = detections[0, BOX]
    points = np.vstack([detections[0, POINTS].reshape(5, 2), [(left + right) / 2, bottom]]).astype(np.float32)
    if mirror:
        points = points[[1, 0, 2, 4, 3, 5]]
        points[:, 0] = _CROP_SIZE - 1 - points[:, 0]
    return points


@cache
def _load_network() -> YuNet:
    return YuNet()
