"""Validates a mask's outline against facial points that are independent of the landmarks used to fit it."""

import cv2

from curation.arrays import Floats
from curation.enums import Reason
from curation.errors import Unusable
from curation.faces.face import Face
from curation.faces.landmarks.mean_shape import ComplexPoints, FacePose, to_complex_points, to_xy

_CHIN_OFFSET_RATIO = 0.45
"""The chin's front is this many eye-to-mouth distances below the mouth."""
_TOLERANCE_MM = 3.0
"""How far outside the outline a point that must be covered may lie. It doubles at 90 degrees of yaw."""


def validate_against_points(outline: ComplexPoints, pose: FacePose, face: Face) -> None:
    """Raise Unusable unless `outline`, in the face's frame, covers the nose, mouth and chin but not the eyes.

    It uses the detector's points, so it suits a mask fitted to 68 landmarks.
    """
    local_points = (to_complex_points(face.points) - pose.origin) / pose.unit
    left_eye, right_eye, nose, left_lip, right_lip = local_points.tolist()
    mouth = (left_lip + right_lip) / 2
    chin = mouth + _CHIN_OFFSET_RATIO * (mouth - (left_eye + right_eye) / 2)
    required_points = [("nose", nose), ("mouth", left_lip), ("mouth", right_lip), ("chin", chin)]
    _require_coverage(outline, pose, required_points, [left_eye, right_eye])


def validate_against_corners(outline: ComplexPoints, pose: FacePose, face: Face) -> None:
    """Like `validate_against_points`, but with dlib's five landmarks, for a mask fitted to the detector's points."""
    *eyes, nose = ((to_complex_points(face.corners) - pose.origin) / pose.unit).tolist()
    nose_offset = nose - sum(eyes) / 4
    required_points = [("nose", nose), ("mouth", nose + 22j), ("chin", nose + 1j * abs(nose_offset))]
    _require_coverage(outline, pose, required_points, eyes)


def validate_against_other_faces(outline: Floats, other_faces: list[Face]) -> None:
    """Raise Unusable if `outline`, in image coordinates, covers an eye of any of `other_faces`."""
    if any(cv2.pointPolygonTest(outline, eye, False) > 0 for face in other_faces for eye in face.points[:2].tolist()):
        raise Unusable(Reason.POOR_MASK_FIT, "another face's eye would be covered")


def _require_coverage(
    outline: ComplexPoints, pose: FacePose, required_points: list[tuple[str, complex]], eyes: list[complex]
) -> None:
    contour = to_xy(outline)
    tolerance = _TOLERANCE_MM * (1 + abs(pose.forward.real))
    for feature_name, point in required_points:
        if cv2.pointPolygonTest(contour, (point.real, point.imag), True) < -tolerance:
            raise Unusable(Reason.POOR_MASK_FIT, f"the {feature_name} would show")
    if any(cv2.pointPolygonTest(contour, (eye.real, eye.imag), False) > 0 for eye in eyes):
        raise Unusable(Reason.POOR_MASK_FIT, "an eye would be covered")
