"""Reads the `.dat` files of dlib's landmark models. Their hashes are checked beforehand, so their layout is known.

A file is a sequence of integers, encoded as `embedding.dlib_reader` describes: a version, the mean shape, each stage's
trees (splits, then leaves), each stage's anchors, and each stage's offsets. A list starts with its length, and a matrix
with its two sizes. There are up to 33 million integers, so thousands of leaves are decoded in each vectorized step.
"""

import re
from pathlib import Path

import numpy as np

from curation.arrays import Floats, Ints

STAGE_COUNT = 15
TREE_COUNT = 500
"""Per stage."""
SPLIT_COUNT = 15
"""Per tree."""
LEAF_COUNT = SPLIT_COUNT + 1


def _build_stage_dtype(landmark_count: int, sample_count: int) -> np.dtype[np.void]:
    """Return the record type of one stage.

    A split compares the samples at indices `first` and `second`. A leaf's value is `step * (byte - 128)`.
    """
    fields = [
        ("mean", "c8", landmark_count),
        ("anchors", "i8", sample_count),
        ("offsets", "c8", sample_count),
        ("first", "i8", (SPLIT_COUNT, TREE_COUNT)),
        ("second", "i8", (SPLIT_COUNT, TREE_COUNT)),
        ("thresholds", "i2", (SPLIT_COUNT, TREE_COUNT)),
        ("leaves", "u1", (TREE_COUNT * LEAF_COUNT, 2 * landmark_count)),
        ("step", "f4", 2 * landmark_count),
    ]
    return np.dtype(fields, align=True)


class _VectorCursor:
    """Reads dlib's serialized values at many byte offsets at once."""

    def __init__(self, data: bytes, offsets: Ints) -> None:
        self._words = np.ndarray(len(data) - 7, "<i8", data, strides=(1,))
        self.offsets = offsets.copy()

    def read_integers(self) -> Ints:
        """Return the integer at each offset, and advance past it."""
        words = self._words[self.offsets]
        length = words & 0x0F
        self.offsets += length + 1
        magnitudes = (words >> 8) & ((1 << 8 * length) - 1)
        signs = 1 - (words >> 6 & 2)
        values: Ints = magnitudes * signs
        return values

    def read_floats(self, count: int) -> Floats:
        """Return the next `count` floats at each offset, as (offsets, count). Each is a mantissa and an exponent."""
        columns = [np.ldexp(self.read_integers().astype("f4"), self.read_integers().astype("i4")) for _ in range(count)]
        return np.array(columns).T


def read_shape_predictor(path: Path, landmark_count: int, sample_count: int) -> np.ndarray:
    """Parse the model at `path` into one `_build_stage_dtype` record per stage, with leaves quantized to 8 bits."""
    data = path.read_bytes() + bytes(8)
    shape_header = bytes([0x81, 2 * landmark_count, 0x81, 1])  # of a shape's matrix; these bytes occur nowhere else
    shape_offsets = np.array([match.end() for match in re.finditer(re.escape(shape_header), data)])
    stages = np.zeros(STAGE_COUNT, _build_stage_dtype(landmark_count, sample_count))
    cursor = _VectorCursor(data, shape_offsets[:1])
    stages["mean"] = cursor.read_floats(2 * landmark_count).view(np.complex64)
    cursor.read_integers()
    for stage, leaf_offsets in zip(stages, shape_offsets[1:].reshape(STAGE_COUNT, -1), strict=True):
        leaf_cursor = _VectorCursor(data, leaf_offsets)
        values = leaf_cursor.read_floats(2 * landmark_count)
        stage["step"] = abs(values).max(axis=0) / 127
        stage["leaves"] = np.rint(values / stage["step"] + 128)
        cursor.read_integers()
        # Each tree starts where the previous tree's last leaf ends.
        tree_offsets = np.append(cursor.offsets, leaf_cursor.offsets[LEAF_COUNT - 1 : -1 : LEAF_COUNT])
        _read_splits(stage, _VectorCursor(data, tree_offsets))
        cursor.offsets = leaf_cursor.offsets[-1:]
    trailing_integers = _decode_integers(data[cursor.offsets[0] : -8])
    anchors, offsets = np.split(trailing_integers, [1 + STAGE_COUNT * (1 + sample_count)])
    stages["anchors"] = anchors[1:].reshape(STAGE_COUNT, -1)[:, 1:]
    float_components = offsets[1:].reshape(STAGE_COUNT, -1)[:, 1:]
    stages["offsets"] = np.ldexp(float_components[:, ::2], float_components[:, 1::2]).view(complex)
    return stages


def _read_splits(stage: np.void, tree_cursor: _VectorCursor) -> None:
    """Fill in the splits of `stage`. `tree_cursor` is at the start of each of its trees."""
    tree_cursor.read_integers()
    for split in range(SPLIT_COUNT):
        stage["first"][split] = tree_cursor.read_integers()
        stage["second"][split] = tree_cursor.read_integers()
        # Pixel differences are integers, so rounding a threshold down changes no comparison.
        stage["thresholds"][split] = np.floor(tree_cursor.read_floats(1)[:, 0])


def _decode_integers(data: bytes) -> Ints:
    """Decode `data`, which must contain only integers."""
    starts = [0]
    while starts[-1] < len(data):
        starts.append(starts[-1] + 1 + (data[starts[-1]] & 0x0F))
    return _VectorCursor(data + bytes(8), np.array(starts[:-1])).read_integers()
