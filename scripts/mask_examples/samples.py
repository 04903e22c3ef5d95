"""Extracts from photos the faces that examples are composited from."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import cv2
import numpy as np

from curation.arrays import Floats, Pixels
from curation.faces import align, mask_classifier, pipeline
from curation.faces.face import Face
from curation.faces.landmarks import predictor
from curation.files import images
from scripts.mask_examples.layers import CANVAS_SIZE

CROP_SCALE = 1.25
"""Canvas pixels per pixel of the classifier's input."""
CROP_MARGIN = (CANVAS_SIZE - CROP_SCALE * mask_classifier.INPUT_SIZE) / 2
_TIGHT_CROP_COUNT = 7


@dataclass(frozen=True)
class FaceSample:
    """A face on the canvas, with the classifier's crop in its center."""

    pixels: Pixels
    face: Face
    landmarks: Floats
    background: Pixels
    """A corner of the same photo, which seldom contains a face."""


def load_unmasked_samples(path: Path) -> Iterator[FaceSample]:
    """Yield every face in the photo. Bystanders supply the turned and partly hidden faces."""
    return _extract_samples(images.decode_image(path.read_bytes()).pixels, include_bystanders=True)


def load_masked_samples(path: Path) -> Iterator[FaceSample]:
    """Yield the main face of the photo and of tight or small crops of it, which vary the detector's errors."""
    pixels = images.decode_image(path.read_bytes()).pixels
    height, width = pixels.shape[:2]
    rng = Random(path.name)
    yield from _extract_samples(pixels)
    for _ in range(_TIGHT_CROP_COUNT):
        top, bottom, left, right = (int(rng.uniform(0, 0.17) * length) for length in (height, height, width, width))
        crop = pixels[top : height - bottom, left : width - right]
        scale = rng.uniform(28, 120) / crop.shape[1]
        yield from _extract_samples(cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))


def _extract_samples(pixels: Pixels, include_bystanders: bool = False) -> Iterator[FaceSample]:
    faces = pipeline.detect_faces(pixels)
    if faces and not include_bystanders:
        faces = [pipeline.select_main_face(faces, pixels)]
    background = cv2.resize(pixels[-pixels.shape[0] // 4 :, : pixels.shape[1] // 3], (CANVAS_SIZE, CANVAS_SIZE))
    for face in faces:
        matrix = mask_classifier.compute_crop_matrix(face) * CROP_SCALE + np.float32([[0, 0, CROP_MARGIN]] * 2)
        points = align.transform_points(matrix, face.points)
        corners = align.transform_points(matrix, face.corners)
        landmarks = align.transform_points(matrix, predictor.predict_landmarks_68(pixels, face))
        warped_face = Face(np.float32([22, 8, 74, 75]), face.score, points, corners)
        yield FaceSample(align.warp_image(pixels, matrix, CANVAS_SIZE), warped_face, landmarks, background)
