"""Detects faces of any size and orientation with YuNet, which alone finds those of about 10 to 300 pixels.

A detection is a row of the array that `YuNet` returns.
"""

from collections.abc import Iterator
from typing import cast

import cv2
import numpy as np

from curation.arrays import Floats, Pixels
from curation.faces.detection import refinement
from curation.faces.detection.pyramid import ImagePyramid
from curation.faces.detection.yunet_network import (
    BOX,
    COORDINATES,
    NMS_IOU_THRESHOLD,
    POINTS,
    SCORE,
    SIZE_MULTIPLE,
    YuNet,
)
from curation.faces.face import CONFIDENT_SCORE, Face, compute_iou
from curation.faces.landmarks import predictor

_MIN_SCORE = 0.6
_MIN_CANDIDATE_SCORE = 0.2
"""A small detection between this score and `_MIN_SCORE` is kept if refinement confirms it."""
_MIN_CLOSE_UP_SCORE = 0.3
_MIN_CLOSE_UP_WIDTH_RATIO = 0.7
_ROTATION_SCORE_MARGIN = 0.02
"""How far a rotated pass must outscore the upright one."""
_MAX_SINGLE_PASS_SIDE = 320
"""A pass at a longer side can miss a face that fills the image, so a coarse pass follows it."""
_MIN_COARSE_PASS_SIDE = 128
_FALLBACK_VIEWS = ((160, 32), (192, 48), (96, 16), (256, 16))
"""Pairs of longer side and black margin, in pixels. A tightly cropped face is detected only with a margin."""
_MIN_SCORE_WIDTH = 16
"""A face that is narrower than this in the network's input has an unreliable score."""
_MIN_LANDMARK_WIDTH = 24
"""A face that is narrower than this in the network's input has unreliable points."""
_MIN_FACE_WIDTH = 24
"""The narrowest low-scoring candidate that is refined, in pixels of the image."""


def compute_detection_side(longer_side: int) -> int:
    """Return the longer side of the network's input: half of `longer_side`, falling to a quarter from 1280 pixels."""
    return max(128, min(longer_side // 2, 320), longer_side // 4)


class YuNetDetector:
    """Runs YuNet at the scales and rotations that an image needs, and refines each detection."""

    def __init__(self) -> None:
        self._network = YuNet()

    def __call__(self, pyramid: ImagePyramid, longer_side: int) -> list[Face]:
        """Return the faces, most confident first. `longer_side` is the photo's, before any reduced decoding."""
        side = compute_detection_side(longer_side)
        detections = self._detect_upright(pyramid, side)
        best_score = detections[:, SCORE].max(initial=0)
        if best_score < refinement.CERTAIN_SCORE:
            min_score = float(best_score + _ROTATION_SCORE_MARGIN)
            rotated_results = self._detect_rotated(pyramid, min(side, _MAX_SINGLE_PASS_SIDE), min_score)
            detections = max(rotated_results, key=lambda result: result[0, SCORE], default=detections)
        return list(map(_to_face, detections))

    def detect_close_ups(self, pyramid: ImagePyramid) -> list[Face]:
        """Return weak detections that fill the image, most confident first. One in 30 other images has one too."""
        view_detections = [
            self._detect_at_scale(pyramid.pixels, pyramid.resize_to(side), margin, _MIN_CLOSE_UP_SCORE)
            for side, margin in _FALLBACK_VIEWS
        ]
        detections = np.vstack(view_detections)
        is_close_up = _compute_widths(detections) > _MIN_CLOSE_UP_WIDTH_RATIO * pyramid.pixels.shape[1]
        return list(map(_to_face, _sort_by_score(detections[is_close_up])))

    def stabilize_face(self, pyramid: ImagePyramid, face: Face) -> Face:
        """Return the masked `face` with its points averaged over several more detections."""
        return refinement.stabilize_landmarks(self._network, pyramid, face)

    def _detect_upright(self, pyramid: ImagePyramid, side: int) -> Floats:
        """Return the refined detections, best first, from a pass with a longer side of `side` pixels."""
        pixels = pyramid.pixels
        scale = side / max(pixels.shape[:2])
        candidates = self._detect_at_scale(pixels, pyramid.resize_to(side), min_score=_MIN_CANDIDATE_SCORE)
        detections = candidates[candidates[:, SCORE] > _MIN_SCORE]
        small_candidates = _select_small_candidates(candidates, scale)
        if side > _MAX_SINGLE_PASS_SIDE:
            coarse_pixels = pyramid.resize_to(max(_MIN_COARSE_PASS_SIDE, side // 5))
            detections = _apply_nms(np.vstack([detections, self._detect_at_scale(pixels, coarse_pixels)]))
        for detection in (*detections, *small_candidates):
            is_low_resolution = (detection[2] - detection[0]) * scale < _MIN_LANDMARK_WIDTH
            refinement.refine_detection(self._network, pyramid, detection, is_low_resolution)
        for candidate in small_candidates[small_candidates[:, SCORE] >= CONFIDENT_SCORE]:
            # Refinement can converge on a neighboring face.
            is_duplicate = (compute_iou(candidate[BOX], detections[:, BOX]) > NMS_IOU_THRESHOLD).any()
            if not is_duplicate:
                detections = np.vstack([detections, candidate])
        if not len(detections):
            detections = self._detect_with_margin(pyramid)
        return _sort_by_score(detections)

    def _detect_with_margin(self, pyramid: ImagePyramid) -> Floats:
        """Return the refined detections of the first of `_FALLBACK_VIEWS` that has any."""
        for side, margin in _FALLBACK_VIEWS:
            detections = self._detect_at_scale(pyramid.pixels, pyramid.resize_to(side), margin)
            if len(detections):
                break
        for detection in detections:
            refinement.refine_detection(self._network, pyramid, detection)
        return detections

    def _detect_at_scale(
        self, pixels: Pixels, resized_pixels: Pixels, margin: int = 0, min_score: float = _MIN_SCORE
    ) -> Floats:
        """Run one pass on `resized_pixels` with a black `margin`. Return detections in the coordinates of `pixels`."""
        height, width = resized_pixels.shape[:2]
        bottom_padding, right_padding = (margin + -(length + 2 * margin) % SIZE_MULTIPLE for length in (height, width))
        padded_pixels = cv2.copyMakeBorder(
            resized_pixels, margin, bottom_padding, margin, right_padding, cv2.BORDER_CONSTANT
        )
        detections = self._network(cast(Pixels, padded_pixels), min_score)
        ratio = np.array([pixels.shape[1] / width, pixels.shape[0] / height] * 7, np.float32)
        detections[:, COORDINATES] = (detections[:, COORDINATES] - margin + 0.5) * ratio - 0.5
        return detections

    def _detect_rotated(self, pyramid: ImagePyramid, side: int, min_score: float) -> Iterator[Floats]:
        """Yield the certain detections at each quarter turn that has any, in the unrotated image's coordinates.

        This handles a photo that is sideways or upside down and has no EXIF orientation.
        """
        resized_pixels = pyramid.resize_to(side)
        for quarter_turns in (1, 3, 2):
            rotated_pixels = np.ascontiguousarray(np.rot90(resized_pixels, quarter_turns))
            detections = self._detect_at_scale(rotated_pixels, rotated_pixels)
            detections = detections[detections[:, SCORE] >= max(refinement.CERTAIN_SCORE, min_score)]
            if not len(detections):
                continue
            xy = detections[:, COORDINATES].reshape(-1, 7, 2)
            height, width = rotated_pixels.shape[:2]
            for _ in range(quarter_turns):
                xy = np.stack([height - 1 - xy[..., 1], xy[..., 0]], axis=-1)
                height, width = width, height
            xy = (xy + 0.5) * (max(pyramid.pixels.shape[:2]) / side) - 0.5
            xy[:, :2].sort(axis=1)  # the box's corners become top left and bottom right again
            yield np.column_stack([xy.reshape(-1, 14), detections[:, SCORE]])


def _select_small_candidates(candidates: Floats, scale: float) -> Floats:
    """Return the candidates whose score may be low only because the image was reduced by `scale`.

    Refining these few costs less than a pass at a larger size, and finds as many faces.
    """
    if scale >= 0.5:
        return candidates[:0]
    widths = _compute_widths(candidates)
    is_small = (widths * scale < _MIN_SCORE_WIDTH) & (widths >= _MIN_FACE_WIDTH)
    return candidates[is_small & (candidates[:, SCORE] <= _MIN_SCORE)]


def _to_face(detection: Floats) -> Face:
    points = detection[POINTS].reshape(5, 2)
    return Face(detection[BOX], float(detection[SCORE]), points, predictor.estimate_corners(points))


def _compute_widths(detections: Floats) -> Floats:
    return detections[:, 2] - detections[:, 0]


def _sort_by_score(detections: Floats) -> Floats:
    return detections[np.argsort(-detections[:, SCORE], kind="stable")]


def _apply_nms(detections: Floats) -> Floats:
    """Return `detections` after non-maximum suppression."""
    if len(detections) < 2:
        return detections
    xywh_boxes = np.hstack([detections[:, :2], detections[:, 2:4] - detections[:, :2]])
    indices = cv2.dnn.NMSBoxes(xywh_boxes.tolist(), detections[:, SCORE].tolist(), 0, NMS_IOU_THRESHOLD)
    return detections[list(indices)]
