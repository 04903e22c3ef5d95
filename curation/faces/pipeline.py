"""The face pipeline: decodes an image, detects its faces, classifies masks and predicts alignment landmarks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from curation.arrays import Floats, Pixels
from curation.config.settings import DetectorName
from curation.faces import mask_classifier
from curation.faces.detection.pyramid import ImagePyramid
from curation.faces.detection.yunet_detector import YuNetDetector, compute_detection_side
from curation.faces.face import CONFIDENT_SCORE, Face, compute_box_prominence
from curation.faces.landmarks import predictor
from curation.files import images
from curation.files.images import DecodedImage

FULL_DETAIL_WIDTH = 110
"""A face of this width, in pixels, fills every alignment without upsampling."""


def detect_faces(pixels: Pixels, detector: DetectorName = "yunet") -> list[Face]:
    """Return the detector's raw results, most confident first, without mask classification or dlib's landmarks."""
    return _load_detector(detector)(ImagePyramid(pixels), max(pixels.shape[:2]))


def refine_faces(faces: Sequence[tuple[Pixels, Face]], detector: DetectorName | None = None) -> list[Face]:
    """Set `masked` on each face, and replace the `corners` of bare faces with dlib's, which need a visible nose.

    If `detector` is "yunet", the points of masked faces are also averaged over several more detections.
    """
    classified_faces = [(pixels, _classify_mask(pixels, face, detector)) for pixels, face in faces]
    bare_faces = [(pixels, face) for pixels, face in classified_faces if not face.masked]
    corners = iter(predictor.predict_landmarks_5(bare_faces))
    return [face if face.masked else replace(face, corners=next(corners)) for _, face in classified_faces]


def find_faces(data: bytes, detector: DetectorName = "yunet") -> tuple[DecodedImage, list[Face]]:
    """Run `decode_and_detect` and `refine_faces` on the encoded image `data`.

    The faces are in the coordinates of the returned image's `pixels`. Raises Unusable if `data` cannot be decoded.
    """
    image, faces = decode_and_detect(data, detector)
    return image, refine_faces([(image.pixels, face) for face in faces], detector)


def decode_and_detect(data: bytes, detector: DetectorName = "yunet") -> tuple[DecodedImage, list[Face]]:
    """Decode `data` and detect its faces, without `refine_faces`.

    The returned image is reduced as far as its smallest face allows, and the faces are in its coordinates.
    """
    image = images.decode_image(data, get_min_side=_compute_decode_side, fast_upsampling=True)
    longer_side = max(image.width, image.height)
    pyramid = ImagePyramid(image.pixels)
    faces = _load_detector(detector)(pyramid, longer_side)
    if not faces:
        return image, faces

    target_scale = image.scale * FULL_DETAIL_WIDTH / min(face.size for face in faces)
    scaled_image = image
    if image.scale < min(1, target_scale):
        min_side = int(longer_side * target_scale)
        scaled_image = images.decode_image(data, get_min_side=lambda _: min_side, fast_upsampling=True)
        pyramid = ImagePyramid(scaled_image.pixels)
    level = int(math.log2(max(scaled_image.scale / target_scale, 1)))
    scaled_image = replace(scaled_image, pixels=pyramid.get_level(level))

    ratio = scaled_image.scale / image.scale
    if ratio != 1:
        pixel_center_shift = (ratio - 1) / 2
        faces = [face.scale_and_shift(ratio, (pixel_center_shift, pixel_center_shift)) for face in faces]
    return scaled_image, faces


def detect_occluded_faces(pixels: Pixels, detector: DetectorName = "yunet") -> list[Face]:
    """Return at most one masked close-up that is mostly hidden, as by a cap or the image's edge.

    Use it when `decode_and_detect` finds no face. The result is too unreliable to accept without review.
    """
    detector_instance = _load_detector(detector)
    if not isinstance(detector_instance, YuNetDetector):
        return []
    return [
        replace(face, masked=True)
        for face in detector_instance.detect_close_ups(ImagePyramid(pixels))[:1]
        if mask_classifier.predict_mask_logit(pixels, face) > mask_classifier.CONFIDENT_MASK_THRESHOLD
    ]


def stabilize_face(pixels: Pixels, face: Face, detector: DetectorName) -> Face:
    """Return `face` with its points averaged over several more detections, or unchanged if `detector` has no points."""
    detector_instance = _load_detector(detector)
    if not isinstance(detector_instance, YuNetDetector):
        return face
    return detector_instance.stabilize_face(ImagePyramid(pixels), face)


def select_main_face(faces: list[Face], pixels: Pixels) -> Face:
    """Return the most prominent of `faces`, which must not be empty."""
    return faces[int(compute_face_prominences(faces, pixels).argmax())]


def compute_face_prominences(faces: list[Face], pixels: Pixels) -> Floats:
    """Return `compute_box_prominence` for each of `faces` in the image `pixels`."""
    return compute_box_prominence(np.stack([face.box for face in faces]), np.array(pixels.shape[1::-1], np.float32))


def _classify_mask(pixels: Pixels, face: Face, detector: DetectorName | None) -> Face:
    """Return `face` unchanged if it is bare, or else marked as masked, with its score and points corrected."""
    if face.masked:
        return face
    logit = mask_classifier.predict_mask_logit(pixels, face)
    if logit <= mask_classifier.MASK_THRESHOLD:
        return face
    face = replace(face, masked=True)
    if logit > mask_classifier.CONFIDENT_MASK_THRESHOLD:  # a mask lowers the detector's score
        face = replace(face, score=max(face.score, CONFIDENT_SCORE))
    if detector and face.score >= CONFIDENT_SCORE:
        return stabilize_face(pixels, face, detector)
    return face


def _compute_decode_side(longer_side: int) -> int:
    """Return the longer side for the first decode. It suffices for most faces, because a second decode costs more."""
    return longer_side if longer_side < 2000 else min(longer_side // 2, max(1900, compute_detection_side(longer_side)))


@cache
def _load_detector(name: DetectorName) -> Callable[[ImagePyramid, int], list[Face]]:
    if name == "hog":
        from curation.faces.detection.hog_detector import HogDetector

        return HogDetector()
    return YuNetDetector()
