"""Distinguishes a duplicate from another photo of the same person, by registering the two faces pixel on pixel."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from curation.arrays import Floats, Pixels
from curation.faces import align
from curation.faces.face import Face

THUMBNAIL_MODEL_NAME = "thumbnail"
"""The model name under which `compute_thumbnail_vector`s are stored among the embeddings."""
THUMBNAIL_THRESHOLD = 0.91
"""The thumbnail similarity from which a pair's pixels are compared."""
RELAXED_THUMBNAIL_THRESHOLD = 0.7
"""The same, where a mask or a yaw over MAX_STABLE_YAW degrees makes the landmarks unstable."""
MAX_STABLE_YAW = 30
DUPLICATE_THRESHOLD = 0.96

_PATCH_SIZE = 64
_BLOCK_SIZE = 8
_PATCH_ALIGNMENT = align.DLIB.resize_to(_PATCH_SIZE)
_THUMBNAIL_SIZE = 12
_THUMBNAIL_ALIGNMENT = align.DLIB.resize_to(72)
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-3)


@dataclass(frozen=True)
class FacePatch:
    """An aligned 64 x 64 grayscale crop of a face."""

    gray: Floats
    valid_mask: Pixels
    """Non-zero where the photo has pixels."""
    scale: float
    """Pixels of the patch per pixel of the photo."""

    def flip_horizontally(self) -> "FacePatch":
        return FacePatch(self.gray[:, ::-1].copy(), self.valid_mask[:, ::-1].copy(), self.scale)


def extract_face_patch(pixels: Pixels, face: Face) -> FacePatch:
    matrix = _PATCH_ALIGNMENT.compute_matrix(face)
    supersampled_patch = cv2.cvtColor(align.warp_image(pixels, 2 * matrix, 2 * _PATCH_SIZE), cv2.COLOR_RGB2GRAY)
    height, width = pixels.shape[:2]
    image_corners = align.transform_points(
        matrix, np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    )
    valid_mask = cv2.fillConvexPoly(
        np.zeros((_PATCH_SIZE, _PATCH_SIZE), np.uint8), image_corners.round().astype(np.int32), (1,)
    )
    return FacePatch(
        cv2.resize(supersampled_patch, (_PATCH_SIZE, _PATCH_SIZE), interpolation=cv2.INTER_AREA).astype(np.float32),
        cast(Pixels, cv2.erode(valid_mask, np.ones((7, 7), np.uint8))),
        float(np.hypot(matrix[0, 0], matrix[0, 1])),
    )


def compute_thumbnail_vector(pixels: Pixels, face: Face) -> Floats:
    """Return a 12 x 12 grayscale thumbnail of the face's center as a zero-mean unit vector."""
    gray = cv2.cvtColor(_THUMBNAIL_ALIGNMENT.crop_face(pixels, face)[12:-12, 12:-12], cv2.COLOR_RGB2GRAY)
    values = cv2.resize(gray, (_THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA).ravel().astype(np.float32)
    values -= values.mean()
    return values / np.float32(max(float(np.linalg.norm(values)), 1e-6))


def compute_thumbnail_similarity(a: Floats, b: Floats) -> Floats:
    """Return the row-wise correlation of two (n, 144) thumbnail arrays, with `b` mirrored where that is higher."""
    mirrored_b = b.reshape(-1, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE)[:, :, ::-1].reshape(b.shape)
    return np.asarray(np.maximum((a * b).sum(axis=1), (a * mirrored_b).sum(axis=1)), np.float32)


def compute_patch_similarity(a: FacePatch, b: FacePatch) -> float:
    """Return the correlation of two faces' fine detail, mirrored if necessary. Duplicates reach DUPLICATE_THRESHOLD."""
    similarity = _register_and_correlate(a, b)
    if similarity >= DUPLICATE_THRESHOLD:
        return similarity
    return max(similarity, _register_and_correlate(a, b.flip_horizontally()))


def _register_and_correlate(a: FacePatch, b: FacePatch) -> float:
    """Register `b` onto `a` (affine ECC), and return the 40th percentile of their band-passed blocks' correlations."""
    initial_matrix = np.eye(2, 3, dtype=np.float32)
    try:
        _, matrix = cv2.findTransformECC(
            _extract_edges(a), _extract_edges(b), initial_matrix, cv2.MOTION_AFFINE, _ECC_CRITERIA, b.valid_mask, 1
        )
    except cv2.error:  # ECC did not converge
        return 0
    warp_flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    sigma = 0.7 * max(a.scale, b.scale, 1)
    x = _apply_band_pass(a, sigma)
    y = cv2.warpAffine(_apply_band_pass(b, sigma), matrix, (_PATCH_SIZE, _PATCH_SIZE), flags=warp_flags)
    valid_mask = a.valid_mask * cv2.warpAffine(b.valid_mask, matrix, (_PATCH_SIZE, _PATCH_SIZE), flags=warp_flags)
    xy, xx, yy, valid_fraction = (
        cv2.resize(values, (_PATCH_SIZE // _BLOCK_SIZE,) * 2, interpolation=cv2.INTER_AREA)[1:-1, 1:-1]
        for values in (x * y, x * x, y * y, valid_mask.astype(np.float32))
    )
    # Blocks without detail say nothing, and a caption may spoil a few others.
    energy = np.minimum(xx, yy)[valid_fraction > 0.99]
    if len(energy) < 12:
        return 0
    correlations = (xy / np.sqrt(xx * yy + 1e-3))[valid_fraction > 0.99]
    return float(np.percentile(correlations[energy >= np.percentile(energy, 30)], 40))


def _extract_edges(patch: FacePatch) -> Floats:
    """Return the band-passed patch, which is robust to brightness. It is clipped, so that a caption cannot dominate."""
    detail = _apply_band_pass(patch, 1.5)
    limit = float(np.percentile(np.abs(detail), 80))
    return detail.clip(-limit, limit)


def _apply_band_pass(patch: FacePatch, sigma: float) -> Floats:
    return cast(Floats, cv2.GaussianBlur(patch.gray, (0, 0), sigma) - cv2.GaussianBlur(patch.gray, (0, 0), 2.5 * sigma))
