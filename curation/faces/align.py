"""Warps a face to the position and size that a network expects."""

import math
from dataclasses import dataclass, replace
from typing import Literal, cast

import cv2
import numpy as np
from numpy.typing import DTypeLike

from curation.arrays import Floats, Pixels
from curation.faces.face import Face


@dataclass(frozen=True)
class Alignment:
    """The target positions of five landmarks in a square crop of `size` pixels."""

    name: str
    size: int
    landmarks: Literal["points", "corners"]
    """Which of a `Face`'s two sets of landmarks the template describes."""
    template: tuple[tuple[float, float], ...]

    def resize_to(self, size: int) -> "Alignment":
        """Return the same alignment for a crop of `size` pixels."""
        ratio = size / self.size
        return replace(self, size=size, template=tuple((x * ratio, y * ratio) for x, y in self.template))

    def compute_matrix(self, face: Face) -> Floats:
        """Return the (2, 3) transform from the face's image to the crop."""
        return estimate_similarity_transform(getattr(face, self.landmarks), np.asarray(self.template, np.float32))

    def crop_face(self, pixels: Pixels, face: Face) -> Pixels:
        """Return the aligned (size, size, 3) crop of `face`."""
        return warp_image(pixels, self.compute_matrix(face), self.size)


ARCFACE = Alignment(
    "arcface",
    112,
    "points",
    ((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)),
)

# dlib's mean shape with a quarter of padding on each side, as `dlib.get_face_chip` places it
DLIB = Alignment(
    "dlib",
    150,
    "corners",
    ((110.51, 45.58), (89.05, 47.14), (36.24, 45.60), (57.70, 47.15), (73.38, 87.22)),
)


def estimate_similarity_transform(source: Floats, target: Floats) -> Floats:
    """Return the (2, 3) similarity transform that maps (n, 2) `source` points to `target`, by least squares."""
    source_points = np.ascontiguousarray(source, np.float32).view(np.complex64).ravel()
    target_points = np.ascontiguousarray(target, np.float32).view(np.complex64).ravel()
    source_mean = source_points.sum() / len(source_points)
    target_mean = target_points.sum() / len(target_points)
    source_points = source_points - source_mean
    squared_norm = float(np.vdot(source_points, source_points).real)
    scaled_rotation = np.vdot(source_points, target_points) / max(squared_norm, 1e-9)
    translation = target_mean - scaled_rotation * source_mean
    return build_similarity_matrix(complex(scaled_rotation), complex(translation))


def build_similarity_matrix(scaled_rotation: complex, translation: complex, dtype: DTypeLike = np.float32) -> Floats:
    """Return the (2, 3) matrix of the transform `z -> scaled_rotation * z + translation`, where z = x + iy."""
    x_row = [scaled_rotation.real, -scaled_rotation.imag, translation.real]
    y_row = [scaled_rotation.imag, scaled_rotation.real, translation.imag]
    return np.array([x_row, y_row], dtype)


def transform_points(matrix: Floats, points: Floats) -> Floats:
    """Apply the (2, 3) affine `matrix` to (n, 2) `points`."""
    transformed_points: Floats = points @ matrix[:, :2].T + matrix[:, 2]
    return transformed_points


def invert_transform(matrix: Floats) -> Floats:
    return cast(Floats, cv2.invertAffineTransform(matrix))


def warp_image(pixels: Pixels, matrix: Floats, size: int, border_mode: int = cv2.BORDER_CONSTANT) -> Pixels:
    """Return a square of `size` pixels under the similarity transform `matrix`, by default black outside the image.

    For a strong reduction the source region is downsampled first, to prevent aliasing.
    """
    level = compute_pyramid_level(matrix)
    if level > 0:
        step = 1 << level
        crop_corners = np.array([[0, 0], [size, 0], [0, size], [size, size]], np.float32)
        source_corners = transform_points(invert_transform(matrix), crop_corners)
        left, top = np.maximum(source_corners.min(axis=0).astype(int) - step, 0)
        right, bottom = np.maximum(source_corners.max(axis=0).astype(int) + 2 * step, 0)
        region = pixels[top:bottom, left:right]
        if min(region.shape[:2]) >= step:
            for _ in range(level):
                region = downsample_by_two(region)
            pixels = region
            matrix = rescale_transform(matrix, level, left, top)
    return cast(Pixels, cv2.warpAffine(pixels, matrix, (size, size), flags=cv2.INTER_LINEAR, borderMode=border_mode))


def compute_pyramid_level(matrix: Floats) -> int:
    """Return how many times an image must be halved so that it does not alias under `matrix`."""
    return int(math.log2(max(0.8 / max(math.hypot(matrix[0, 0], matrix[0, 1]), 1e-6), 1)))


def rescale_transform(matrix: Floats, level: int, left: int = 0, top: int = 0) -> Floats:
    """Return `matrix` adjusted for a source image that is cropped at (`left`, `top`) and halved `level` times."""
    step = 1 << level
    center_offset = (step - 1) / 2
    level_to_source = np.array([[step, 0, left + center_offset], [0, step, top + center_offset], [0, 0, 1]], np.float32)
    return cast(Floats, matrix @ level_to_source)


def downsample_by_two(pixels: Pixels) -> Pixels:
    """Average each 2x2 block, dropping an odd last row or column. OpenCV is several times faster at this ratio."""
    height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
    return cast(Pixels, cv2.resize(pixels[: 2 * height, : 2 * width], (width, height)))
