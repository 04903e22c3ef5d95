"""Crops and encodes small JPEGs of faces and photos, for display."""

import numpy as np
from PIL import Image

from curation.arrays import Pixels
from curation.faces.face import Face
from curation.files import images

_CROP_SCALE = 1.2


def crop_square(pixels: Pixels, face: Face) -> Pixels:
    """Return a square around `face`, shifted and shrunk as needed to lie inside the image."""
    height, width = pixels.shape[:2]
    face_size = float((face.box[2:] - face.box[:2]).max())
    side = max(1, min(round(_CROP_SCALE * face_size), height, width))
    left, top = (face.center - side / 2).clip(0, (width - side, height - side)).astype(int).tolist()
    return pixels[top : top + side, left : left + side]


def encode_thumbnail(pixels: Pixels, max_size: int, quality: int = 85) -> bytes:
    """Return a JPEG with at most `max_size` pixels a side."""
    image = Image.fromarray(pixels)
    image.thumbnail((max_size, max_size))
    return images.encode_jpeg(np.asarray(image), quality)
