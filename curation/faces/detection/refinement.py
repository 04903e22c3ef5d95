"""Refines a detection by running YuNet again on crops, with the face at a size and roll that suit the network."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from curation.arrays import Floats
from curation.faces import align, quality
from curation.faces.detection.pyramid import ImagePyramid
from curation.faces.detection.yunet_network import BOX, COORDINATES, POINTS, SCORE, YuNet
from curation.faces.face import Face, compute_iou
from curation.faces.landmarks import predictor

CERTAIN_SCORE = 0.9
"""A detection with this score needs no confirmation."""


class _View(NamedTuple):
    """The size of a face and of the square crop around it, in pixels."""

    face_size: int
    crop_size: int


_SMALL_VIEW = _View(42, 96)
_UPRIGHT_VIEW = _View(80, 128)
_STABILIZATION_VIEWS = (_View(140, 192), _View(110, 160), _UPRIGHT_VIEW)
_MAX_ROLL_DEGREES = 5
_MIRRORED_COORDINATE_ORDER = [0, 1, 3, 2, 4, 6, 5]
"""Swaps the eyes and the corners of the mouth."""


def refine_detection(network: YuNet, pyramid: ImagePyramid, detection: Floats, is_low_resolution: bool = False) -> None:
    """Correct the points and score of `detection` in place. The score becomes 0 if the face is not found again.

    With `is_low_resolution`, the face was too small in the first pass for either to be reliable, so the whole detection
    is replaced first.
    """
    if is_low_resolution:
        refined_detection = _detect_in_crop(network, pyramid, detection[BOX], _SMALL_VIEW)
        if refined_detection is None:
            detection[SCORE] = 0
            return
        detection[:] = refined_detection
    roll = _correct_roll(network, pyramid, detection)
    # At a small size a human face keeps its score, and an animal's score drops.
    if detection[SCORE] < CERTAIN_SCORE and (roll or not is_low_resolution):
        refined_detection = _detect_in_crop(network, pyramid, detection[BOX], _SMALL_VIEW, roll)
        detection[SCORE] = 0 if refined_detection is None else refined_detection[SCORE]


def _correct_roll(network: YuNet, pyramid: ImagePyramid, detection: Floats) -> float:
    """Update the points of a tilted `detection` in place, and return the rotation used, in degrees.

    YuNet's points follow only about half of a face's roll, so it is detected again in crops that are closer to upright.
    """
    applied_roll = 0.0
    for _ in range(3):
        residual_roll = quality.estimate_pose_angles(detection[POINTS].reshape(5, 2))[2] - applied_roll
        if abs(residual_roll) <= _MAX_ROLL_DEGREES:
            break
        next_roll = applied_roll + 1.5 * residual_roll
        refined_detection = _detect_in_crop(network, pyramid, detection[BOX], _UPRIGHT_VIEW, next_roll)
        if refined_detection is None or refined_detection[SCORE] < detection[SCORE] - 0.05:
            break
        detection[POINTS] = refined_detection[POINTS]
        applied_roll = next_roll
    return applied_roll


def stabilize_landmarks(network: YuNet, pyramid: ImagePyramid, face: Face) -> Face:
    """Return `face` with its points averaged over several crops. Under a mask they vary with every size and tone."""
    roll = quality.estimate_pose_angles(face.points)[2]
    view_detections = (
        _detect_in_crop(network, pyramid, face.box, view, roll, mirror)
        for view in _STABILIZATION_VIEWS
        for mirror in (False, True)
    )
    detections = np.array([detection for detection in view_detections if detection is not None])
    if not len(detections):
        return face
    points = np.average(detections[:, POINTS], axis=0, weights=detections[:, SCORE] ** 4).reshape(5, 2)
    return replace(face, points=points, corners=predictor.estimate_corners(points))


def _detect_in_crop(
    network: YuNet, pyramid: ImagePyramid, box: Floats, view: _View, roll: float = 0, mirror: bool = False
) -> Floats | None:
    """Detect the face at `box` in a crop that undoes `roll` degrees. Return it in image coordinates, or None.

    The returned box is valid only without `roll` and `mirror`.
    """
    face_size, crop_size = view
    scale = face_size / float(np.sqrt((box[2:] - box[:2]).prod()))
    center = (box[:2] + box[2:]) / 2
    matrix = cv2.getRotationMatrix2D(center.tolist(), roll, scale).astype(np.float32)
    matrix[:, 2] += crop_size / 2 - center
    if mirror:
        matrix[0] = (0, 0, crop_size) - matrix[0]
    detections = network(pyramid.warp_region(matrix, crop_size), 0.2)
    expected_box = crop_size / 2 + scale * (box - np.tile(center, 2))
    detections = detections[compute_iou(expected_box, detections[:, BOX]) > 0.3]
    if not len(detections):
        return None
    detection: Floats = detections[0]
    coordinates = detection[COORDINATES].reshape(7, 2)
    if mirror:
        coordinates = coordinates[_MIRRORED_COORDINATE_ORDER]
    detection[COORDINATES] = align.transform_points(align.invert_transform(matrix), coordinates).ravel()
    return np.asarray(detection, np.float32)
