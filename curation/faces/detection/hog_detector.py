"""dlib's built-in HOG detector, for machines that cannot get YuNet. It misses most profiles and masked faces."""

import cv2
import dlib
import numpy as np

from curation.faces import model_registry
from curation.faces.detection.pyramid import ImagePyramid
from curation.faces.face import CONFIDENT_SCORE, Face
from curation.faces.landmarks import predictor

_PADDING = 24
_BOX_OFFSETS = np.array([-0.45, -0.67, 0.45, 0.52], np.float32)
"""The edges of the box that YuNet would give, from the mean of the five points, in widths of the HOG rectangle."""


class HogDetector:
    def __init__(self) -> None:
        self._detector = dlib.get_frontal_face_detector()
        self._shape_predictor = dlib.shape_predictor(str(model_registry.locate_model(model_registry.LANDMARKS_5)))

    def __call__(self, pyramid: ImagePyramid, longer_side: int) -> list[Face]:
        """Return the faces in `pyramid.pixels`. `longer_side` is the original photo's, before any reduced decoding."""
        pixels = pyramid.pixels
        side = max(256, min(longer_side, 900), longer_side // 2)  # HOG needs faces of 80 pixels
        scale = side / max(pixels.shape[:2])
        size = (max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale)))
        resized_pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        padded_pixels = cv2.copyMakeBorder(resized_pixels, _PADDING, _PADDING, _PADDING, _PADDING, cv2.BORDER_REPLICATE)
        faces = []
        for rectangle, svm_margin, _ in zip(*self._detector.run(padded_pixels), strict=True):
            shape = self._shape_predictor(padded_pixels, rectangle)
            corners = np.array([(point.x, point.y) for point in shape.parts()], np.float32)
            points = predictor.estimate_points(corners)
            box = np.tile(points.mean(axis=0), 2) + rectangle.width() * _BOX_OFFSETS
            score = min(1.0, CONFIDENT_SCORE + (svm_margin - 0.2) / 10)
            face = Face(box, score, points, corners)
            faces.append(face.scale_and_shift(1 / scale, (-_PADDING / scale, -_PADDING / scale)))
        return faces
