"""Predicts dlib's 5 and 68 landmarks for detected faces, with a fallback where the models fail."""

from collections.abc import Sequence

import cv2
import numpy as np

from curation.arrays import Floats, Pixels
from curation.faces import align, model_registry, quality
from curation.faces.face import Face
from curation.faces.landmarks import mean_shape, regression_trees

_CORNER_TEMPLATE = np.array(align.DLIB.template, np.float32)
_POINT_TEMPLATE = np.array([[46.2, 45.8], [102.3, 45.9], [73.6, 78.3], [50.8, 102.8], [98.0, 103.2]], np.float32)
"""Where YuNet's points lie in the `DLIB` alignment: their mean over 1,290 LFW photos."""

_CROP_SIZE = 160
_BOX_SIZE = 100
"""The side of the face's square, which is centered in the crop."""
_BOX_RATIO = 0.92
"""The side of the square that dlib's models expect (a HOG box), divided by the geometric mean of YuNet's box."""
_MAX_CORNER_ERROR = 12
_MAX_FRONTAL_YAW = 25
"""Below this yaw, in degrees, dlib's 68 landmarks are always used."""
_MIN_PROFILE_YAW = 40
"""From this yaw, in degrees, the profile fit is preferred."""
_MAX_RELATIVE_ERROR = 0.055
"""Between those yaws, dlib's 68 landmarks are used if `_compute_relative_error` is below this."""


def estimate_corners(points: Floats) -> Floats:
    """Estimate `Face.corners` from `Face.points`, assuming the proportions of an average face."""
    return _transfer_template(points, _POINT_TEMPLATE, _CORNER_TEMPLATE)


def estimate_points(corners: Floats) -> Floats:
    """Estimate `Face.points` from `Face.corners`, assuming the proportions of an average face."""
    return _transfer_template(corners, _CORNER_TEMPLATE, _POINT_TEMPLATE)


def _transfer_template(landmarks: Floats, source_template: Floats, target_template: Floats) -> Floats:
    """Return `target_template` in image coordinates, given that `source_template` corresponds to `landmarks`."""
    matrix = align.estimate_similarity_transform(landmarks, source_template)
    return align.transform_points(align.invert_transform(matrix), target_template)


def predict_landmarks_5(faces: Sequence[tuple[Pixels, Face]], max_error: float = _MAX_CORNER_ERROR) -> list[Floats]:
    """Return dlib's (5, 2) landmarks for each face, or its existing `corners` where dlib fails, as on full profiles.

    A prediction fails if its mean distance from the detector's estimate reaches `max_error` pixels of the `DLIB` crop.
    """
    corners = []
    for (_, face), prediction in zip(faces, _predict_landmarks(model_registry.LANDMARKS_5, faces), strict=True):
        matrix = align.estimate_similarity_transform(face.points, _POINT_TEMPLATE)
        error = np.linalg.norm(align.transform_points(matrix, prediction) - _CORNER_TEMPLATE, axis=1).mean()
        corners.append(prediction if error < max_error else face.corners)
    return corners


def predict_landmarks_68(pixels: Pixels, face: Face) -> Floats:
    """Return (68, 2) landmarks in iBUG order: dlib's, or the mean shape's on a profile. Unreliable under a mask."""
    return predict_landmarks_68_batch([(pixels, face)])[0]


def predict_landmarks_68_batch(faces: Sequence[tuple[Pixels, Face]]) -> list[Floats]:
    """Return `predict_landmarks_68` for each face, in under half the time of separate calls."""
    predictions = _predict_landmarks(model_registry.LANDMARKS_68, faces)
    return [
        _select_landmarks(pixels, face, prediction)
        for (pixels, face), prediction in zip(faces, predictions, strict=True)
    ]


def _select_landmarks(pixels: Pixels, face: Face, prediction: Floats) -> Floats:
    """Return dlib's `prediction`, or the profile fit if the face is turned too far for dlib."""
    yaw = abs(quality.estimate_pose_angles(face.points)[0])
    if yaw < _MAX_FRONTAL_YAW:
        return prediction
    if yaw < _MIN_PROFILE_YAW and _compute_relative_error(prediction, face) < _MAX_RELATIVE_ERROR:
        return prediction
    from curation.faces.landmarks import profile

    profile_landmarks = profile.estimate_profile_landmarks(pixels, face)
    return prediction if profile_landmarks is None else profile_landmarks


def _compute_relative_error(prediction: Floats, face: Face) -> float:
    """Return the mean distance of `prediction` from the detector's five points, as a fraction of the face's size."""
    distances = np.linalg.norm(mean_shape.FIVE_POINT_WEIGHTS @ prediction - face.points, axis=1)
    return float(distances.mean() / (face.box[2:] - face.box[:2]).max())


def _predict_landmarks(model: model_registry.PretrainedModel, faces: Sequence[tuple[Pixels, Face]]) -> list[Floats]:
    """Run `model` on upright crops of a fixed size, which handles tilted and small faces. Return image coordinates."""
    if not faces:
        return []
    matrices = [_compute_crop_matrix(face) for _, face in faces]
    gray_crops = np.empty((len(faces), _CROP_SIZE, _CROP_SIZE), np.uint8)
    for (pixels, _), matrix, gray_crop in zip(faces, matrices, gray_crops, strict=True):
        cv2.cvtColor(align.warp_image(pixels, matrix, _CROP_SIZE), cv2.COLOR_RGB2GRAY, gray_crop)
    predictions = regression_trees.predict_shapes(model, gray_crops, (_CROP_SIZE - _BOX_SIZE) // 2, _BOX_SIZE)
    return [
        align.transform_points(align.invert_transform(matrix), prediction)
        for matrix, prediction in zip(matrices, predictions, strict=True)
    ]


def _compute_crop_matrix(face: Face) -> Floats:
    """Return the (2, 3) transform to an upright crop in which the face's square has a side of `_BOX_SIZE`."""
    vertical_axis = face.points[3:].sum(axis=0) - face.points[:2].sum(axis=0)
    side = _BOX_RATIO * float(np.sqrt((face.box[2:] - face.box[:2]).prod()))
    x, y = vertical_axis * (_BOX_SIZE / side / max(float(np.hypot(*vertical_axis)), 1e-6))
    rotation = np.array([[y, -x], [x, y]], np.float32)
    return np.column_stack([rotation, _CROP_SIZE / 2 - rotation @ face.points.mean(axis=0)])
