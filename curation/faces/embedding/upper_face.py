"""Embeds faces with their lower half hidden, so that a masked face and a bare one can be compared.

Each embedder reacts differently to what hides the face, so the embeddings under two covers are averaged.
"""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from curation.arrays import Bools, Floats, Pixels
from curation.faces import align
from curation.faces.align import Alignment
from curation.faces.embedding.embedders import Embedder, normalize_vectors
from curation.faces.face import Face
from curation.faces.landmarks import predictor

_MASK_OUTLINE = [
    (14, 70),
    (40, 76),
    (62, 66),
    (73, 62),
    (85, 66),
    (108, 76),
    (134, 70),
    (130, 115),
    (105, 170),
    (42, 170),
    (18, 115),
]
"""In the `DLIB` alignment. It hides a little more than most real masks do."""
_NEUTRAL_VALUE = 128
_INPAINTING_SIDE = 28
_INPAINTING_SIGMA = _INPAINTING_SIDE / 12
_MAX_MASKED_CORNER_ERROR = 30
"""The `max_error` of `predictor.predict_landmarks_5` under a mask."""


def embed_upper_faces(embedder: Embedder, faces: list[tuple[Pixels, Face]]) -> Floats:
    """Return one unit vector per face: the mean of `embed_covered_crops` over its alignments."""
    crops_by_face = [_crop_alignments(embedder.alignment, pixels, face) for pixels, face in faces]
    vectors = embed_covered_crops(embedder, np.concatenate(crops_by_face))
    starts = np.cumsum([0, *map(len, crops_by_face[:-1])])
    return normalize_vectors(np.add.reduceat(vectors, starts))


def embed_covered_crops(embedder: Embedder, crops: Pixels) -> Floats:
    """Return, per aligned crop, the mean embedding with the mask region inpainted, and mirrored and cut at the nose."""
    is_hidden = _build_mask_region(embedder.alignment)
    inpainted_crops = np.stack([_inpaint_region(crop, is_hidden) for crop in crops])
    truncated_crops = crops[:, :, ::-1].copy()
    size = embedder.alignment.size
    truncated_crops[:, int(is_hidden[:, size // 2].argmax()) + size // 40 :] = _NEUTRAL_VALUE
    return normalize_vectors(embedder(inpainted_crops) + embedder(truncated_crops))


def _crop_alignments(alignment: Alignment, pixels: Pixels, face: Face) -> list[Pixels]:
    """Crop `face` by the detector's points and, if it is masked, by dlib's landmarks, whose errors differ."""
    crops = [align.warp_image(pixels, _compute_axis_matrix(alignment, face), alignment.size)]
    if face.masked:
        corners = predictor.predict_landmarks_5([(pixels, face)], max_error=_MAX_MASKED_CORNER_ERROR)[0]
        dlib_face = replace(face, corners=corners, points=predictor.estimate_points(corners))
        crops.append(alignment.crop_face(pixels, dlib_face))
    return crops


def _compute_axis_matrix(alignment: Alignment, face: Face) -> Floats:
    """Return the (2, 3) transform with the scale and roll of the eye-to-mouth axis, which ignores the hidden nose."""
    template = np.array(alignment.template, np.float32)
    target_points = template if alignment.landmarks == "points" else predictor.estimate_points(template)
    source, target = (points[:, 0] + 1j * points[:, 1] for points in (face.points, target_points))
    scaled_rotation = (target[3:].sum() - target[:2].sum()) / (source[3:].sum() - source[:2].sum() or 1j)
    return align.build_similarity_matrix(scaled_rotation, target.mean() - scaled_rotation * source.mean())


def _inpaint_region(crop: Pixels, is_hidden: Bools) -> Pixels:
    """Return `crop` with its `is_hidden` pixels replaced by a smooth average of the visible ones."""
    weights = (~is_hidden).astype(np.float32)[..., None]
    weighted_crop = np.concatenate([crop * weights, weights], axis=2)
    reduced_crop = cv2.resize(weighted_crop, (_INPAINTING_SIDE, _INPAINTING_SIDE), interpolation=cv2.INTER_AREA)
    smoothed_crop = cv2.resize(cv2.GaussianBlur(reduced_crop, (0, 0), _INPAINTING_SIGMA), is_hidden.shape)
    colors = smoothed_crop[..., :3] / np.maximum(smoothed_crop[..., 3:], 1e-9)
    return np.where(is_hidden[..., None], colors.clip(0, 255).astype(np.uint8), crop)


@cache
def _build_mask_region(alignment: Alignment) -> Bools:
    """Return a (size, size) array that is True inside `_MASK_OUTLINE`, mapped to `alignment`."""
    corners = np.array(align.DLIB.template, np.float32)
    reference_points = corners if alignment.landmarks == "corners" else predictor.estimate_points(corners)
    matrix = align.estimate_similarity_transform(reference_points, np.array(alignment.template, np.float32))
    outline = align.transform_points(matrix, np.array(_MASK_OUTLINE, np.float32))
    canvas = np.zeros((alignment.size, alignment.size), np.uint8)
    return np.asarray(cv2.fillPoly(canvas, [outline.round().astype(np.int32)], (1,)), np.bool_)
