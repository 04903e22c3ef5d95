"""Checks the arguments of the public functions, so that a mistake fails with its cause, not deep inside OpenCV."""

from collections.abc import Collection, Iterable
from operator import index
from typing import Any

import numpy as np

from curation.arrays import Pixels
from curation.faces.face import Face
from curation.files.images import MAX_PIXELS, MAX_SIDE


def validate_image(image: object) -> Pixels:
    """Return `image` as a contiguous (height, width, 3) array. A grayscale one is expanded."""
    pixels = _require_byte_array(image, "image")
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3):
        advice = ""
        if pixels.ndim == 4:
            advice = " Pass one image at a time."
        elif pixels.ndim == 3 and pixels.shape[2] == 4:
            advice = " Drop the alpha channel with image[..., :3]."
        elif pixels.ndim == 3 and pixels.shape[0] in (1, 3):
            advice = " Move the channels last with image.transpose(1, 2, 0)."
        raise ValueError(
            f"image must have the shape (height, width, 3) or (height, width), got {pixels.shape}.{advice}"
        )
    height, width = pixels.shape[:2]
    if not 0 < height * width <= MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise ValueError(
            f"image must have 1 to {MAX_PIXELS:,} pixels and sides of at most {MAX_SIDE:,}, got {width} x {height}."
        )
    return np.ascontiguousarray(np.broadcast_to(pixels, (height, width, 3)) if pixels.shape[2] == 1 else pixels)


def validate_crops(crops: object, size: int) -> Pixels:
    """Return `crops` as a contiguous (n, size, size, 3) array."""
    pixels = _require_byte_array(crops, "crops")
    if pixels.shape[1:] != (size, size, 3):
        raise ValueError(f"crops must have the shape (n, {size}, {size}, 3) for this model, got {pixels.shape}.")
    return np.ascontiguousarray(pixels)


def validate_faces(faces: object, pixels: Pixels) -> list[Face]:
    """Return `faces` as a list. Each must overlap the image `pixels`."""
    if not isinstance(faces, Iterable):
        raise TypeError(f"faces must be a list from detect_faces, got {type(faces).__name__}.")
    face_list = list(faces)
    height, width = pixels.shape[:2]
    for face in face_list:
        if not isinstance(face, Face):
            raise TypeError(f"faces must hold the Face objects of detect_faces, got {type(face).__name__}.")
        left, top, right, bottom = face.box.tolist()
        if not (left < width and top < height and right > 0 and bottom > 0):
            raise ValueError(
                f"The face at ({left:.0f}, {top:.0f}) is outside the image of {width} x {height} pixels. "
                "Pass the image in which it was detected."
            )
    return face_list


def validate_choice(value: object, choices: Collection[str], parameter: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{parameter} must be one of {', '.join(choices)}, got {value!r}.")


def validate_integer(value: Any, minimum: int, parameter: str) -> int:
    """Return `value`, which may be a NumPy integer, as an int."""
    try:
        integer = index(value)
    except TypeError:
        raise TypeError(f"{parameter} must be an integer, got {value!r}.") from None
    if integer < minimum:
        raise ValueError(f"{parameter} must be {minimum} or more, got {integer}.")
    return integer


def to_string_list(values: str | Iterable[str]) -> list[str]:
    """Return `values` as a list. A single string is one value, not its characters."""
    return [values] if isinstance(values, str) else list(values)


def _require_byte_array(value: object, parameter: str) -> Pixels:
    if not isinstance(value, np.ndarray):
        raise TypeError(
            f"{parameter} must be a NumPy array, got {type(value).__name__}. Read a file with facemill.read_image, "
            'and convert a Pillow image with np.asarray(image.convert("RGB")).'
        )
    if value.dtype != np.uint8:
        raise TypeError(
            f"{parameter} must have the dtype uint8, got {value.dtype}. "
            "Scale it to 0 to 255, then call astype(np.uint8)."
        )
    return value
