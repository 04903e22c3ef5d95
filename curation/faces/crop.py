"""The loose crop that a frozen dataset keeps of a face."""

from typing import cast

import cv2
import numpy as np

from curation.arrays import Pixels
from curation.faces.face import Face

MAX_CROP_SIDE = 640
"""Enough for a 448-pixel ArcFace alignment."""
_CROP_SCALE = 1.6


def compute_crop_side(face: Face) -> float:
    """Return the side of the loose crop around `face`, in pixels of the source image."""
    return _CROP_SCALE * float((face.box[2:] - face.box[:2]).max())


def crop_face(pixels: Pixels, face: Face, max_side: int = MAX_CROP_SIDE) -> tuple[Pixels, Face]:
    """Return a crop with room for any alignment, and `face` in the crop's coordinates.

    The crop is reduced to at most `max_side` pixels, and never enlarged.
    """
    half_side = compute_crop_side(face) / 2
    image_size = np.array(pixels.shape[1::-1])
    left, top = np.clip(np.floor(face.center - half_side), 0, image_size - 1).astype(int).tolist()
    right, bottom = np.clip(np.ceil(face.center + half_side), (left + 1, top + 1), image_size).astype(int).tolist()
    crop = pixels[top:bottom, left:right]
    scale = min(1, max_side / (2 * half_side))
    if scale < 1 and min(crop.shape[:2]) * scale >= 1:
        crop = cast(Pixels, cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    else:
        scale = 1
    return crop.copy(), face.scale_and_shift(scale, ((0.5 - left) * scale - 0.5, (0.5 - top) * scale - 0.5))
