"""Runs dlib's landmark models (Kazemi and Sullivan's cascade of regression trees) from compact arrays.

dlib parses up to 100 MB in every process, and has a cache miss at each leaf. With one byte per leaf value, a model is
a fifth of that size, all processes share one memory-mapped file, and inference is vectorized across faces.
"""

import io
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from curation.arrays import Floats, Ints, Pixels, split_batches
from curation.faces import model_registry, onnx_sessions
from curation.faces.landmarks import dlib_reader
from curation.faces.landmarks.dlib_reader import LEAF_COUNT, SPLIT_COUNT, TREE_COUNT
from curation.faces.landmarks.mean_shape import ComplexPoints

_MODEL_DIMENSIONS = {model_registry.LANDMARKS_5: (5, 800), model_registry.LANDMARKS_68: (68, 500)}
"""Each model's number of landmarks, and the number of pixels that each of its stages samples."""
_SPLIT_BITS = (1 << np.arange(SPLIT_COUNT)).astype(np.uint16)[:, None, None]
_LEAF_OFFSETS = LEAF_COUNT * np.arange(TREE_COUNT)[:, None]
_BATCH_SIZE = 16


class _Stage(NamedTuple):
    """Views of one stage's record in the mapped file, with the field names of `dlib_reader.read_shape_predictor`."""

    anchors: Ints
    offsets: NDArray[np.complex64]
    first: Ints
    second: Ints
    thresholds: NDArray[np.int16]
    leaves: NDArray[np.uint8]
    step: Floats


class _Cascade(NamedTuple):
    mean_shape: ComplexPoints
    similarity_weights: ComplexPoints
    """Its dot product with a shape is that shape's rotation and scale relative to `mean_shape`."""
    leaf_table: NDArray[np.uint8]
    stages: list[_Stage]


def predict_shapes(
    model: model_registry.PretrainedModel, gray_images: Pixels, box_origin: float, box_side: float
) -> Floats:
    """Return (n, landmarks, 2) coordinates for (n, size, size) `gray_images`.

    Each face must fill the square of side `box_side` whose top left corner is (`box_origin`, `box_origin`).
    """
    cascade = _load_cascade(model)
    batches = split_batches(gray_images, _BATCH_SIZE)
    return np.concatenate([_predict_batch(cascade, batch, box_origin, box_side) for batch in batches])


def _predict_batch(cascade: _Cascade, gray_images: Pixels, box_origin: float, box_side: float) -> Floats:
    """Faces are the last axis. Shapes are in double precision, so that a result does not depend on its batch."""
    face_count, size = gray_images.shape[:2]
    # Each image has a black gap of its own height below it, which out-of-bounds samples read.
    stacked_images = np.concatenate([gray_images, np.zeros_like(gray_images)], axis=1).reshape(-1, size)
    image_offsets = 2j * size * np.arange(face_count)
    shape = np.repeat(cascade.mean_shape[:, None] * box_side + box_origin * (1 + 1j), face_count, axis=1)
    for stage in cascade.stages:
        anchor_points = (shape + image_offsets).take(stage.anchors, axis=0)
        sample_points = anchor_points + stage.offsets[:, None] * cascade.similarity_weights.dot(shape)
        pixel_coordinates = np.rint(sample_points.view(np.float64)).astype(np.int16).reshape(-1, face_count, 2)
        intensities = cv2.remap(stacked_images, pixel_coordinates, None, cv2.INTER_NEAREST).astype(np.int16)
        differences = intensities.take(stage.first, axis=0) - intensities.take(stage.second, axis=0)
        split_results = ((differences > stage.thresholds[..., None]) * _SPLIT_BITS).sum(axis=0, dtype=np.uint16)
        leaf_values = stage.leaves.take(cascade.leaf_table.take(split_results) + _LEAF_OFFSETS, axis=0)
        leaf_sums = cv2.reduce(leaf_values.reshape(TREE_COUNT, -1), 0, cv2.REDUCE_SUM, dtype=cv2.CV_32F)
        update = (leaf_sums.reshape(face_count, -1) - 128 * TREE_COUNT) * (stage.step * box_side)
        shape += update.view(np.complex64).T
    return np.stack([shape.real.T, shape.imag.T], axis=2, dtype=np.float32)


@cache
def _load_cascade(model: model_registry.PretrainedModel) -> _Cascade:
    convert = partial(_convert_model, *_MODEL_DIMENSIONS[model])
    path = onnx_sessions.ensure_converted_model(model, "landmarks.npy", convert)
    records = np.asarray(np.load(path, mmap_mode="r"))
    mean_shape = records["mean"][0].astype(np.complex128)
    centered_shape = mean_shape - mean_shape.mean()
    similarity_weights = centered_shape.conj() / np.vdot(centered_shape, centered_shape)
    stages = [_Stage(*(records[name][index] for name in _Stage._fields)) for index in range(len(records))]
    return _Cascade(mean_shape, similarity_weights, _build_leaf_table(), stages)


def _convert_model(landmark_count: int, sample_count: int, source_path: Path) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, dlib_reader.read_shape_predictor(source_path, landmark_count, sample_count))
    return buffer.getvalue()


def _build_leaf_table() -> NDArray[np.uint8]:
    """Return the index of the leaf that a tree reaches, for each bit mask of the results of all its splits."""
    split_results = np.arange(1 << SPLIT_COUNT)
    node = np.zeros(1 << SPLIT_COUNT, int)
    while node[0] < SPLIT_COUNT:
        node = 2 * node + 2 - (split_results >> node & 1)
    return (node - SPLIT_COUNT).astype(np.uint8)
