"""Takes an image that is already in the ArcFace alignment as one face, without detection."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from curation.arrays import Pixels
from curation.errors import Unusable
from curation.faces import pipeline
from curation.faces.align import ARCFACE
from curation.faces.face import Face
from curation.faces.landmarks import predictor
from curation.files import images

_TEMPLATE_BOX = (15, 8, 96, 108)
"""About YuNet's median box on aligned crops of LFW, in pixels of `ARCFACE`."""
_ASPECT_RATIOS = (96 / 112, 1)
"""SphereFace's crops are ArcFace's without 8 pixels on each side."""
_MAX_POINT_ERROR = 7.5
"""Pixels of `ARCFACE`. The median is 4 to 6 on aligned crops, and over 11 on resized boxes and portraits."""
_MIN_CONTRAST = 4
"""An image whose gray levels have a lower standard deviation is blank."""


def has_crop_shape(pixels: Pixels) -> bool:
    height, width = pixels.shape[:2]
    return any(abs(width / height - ratio) < 0.01 for ratio in _ASPECT_RATIOS)


def create_template_faces(pixels: Pixels) -> list[Face]:
    """Return the face of the aligned crop `pixels`, with the template's points, or nothing if the image is blank."""
    if pixels[::2, ::2, 1].std() < _MIN_CONTRAST:
        return []
    height, width = pixels.shape[:2]
    points = np.array(ARCFACE.template, np.float32)
    face = Face(np.array(_TEMPLATE_BOX, np.float32), 1.0, points, predictor.estimate_corners(points))
    return [face.scale_and_shift(height / ARCFACE.size, ((width - height) / 2, 0))]


def are_aligned(encoded_images: Sequence[bytes]) -> bool:
    """Whether the detector finds the faces of most of `encoded_images` at the template's points."""
    errors = []
    for data in encoded_images:
        with suppress(Unusable):
            errors.append(_measure_point_error(images.decode_image(data).pixels))
    return bool(errors) and bool(np.median(errors) < _MAX_POINT_ERROR)


def _measure_point_error(pixels: Pixels) -> float:
    templates = create_template_faces(pixels) if has_crop_shape(pixels) else []
    margin = pixels.shape[0] // 2  # the detector's points are imprecise on a face that fills the image
    padded_pixels = np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), mode="edge")
    distances = (
        float(np.linalg.norm(face.points - margin - template.points, axis=1).mean())
        for template in templates
        for face in pipeline.detect_faces(padded_pixels)
    )
    return min(distances, default=np.inf) * ARCFACE.size / int(pixels.shape[0])
