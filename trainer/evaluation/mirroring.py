"""Averaging a face's embedding with its mirror image's. It changes accuracy, so compared models must agree on it."""

import numpy as np

from curation.arrays import Floats, Pixels
from curation.faces.embedding import embedders

_RELATIVE_TOLERANCE = 1e-2


class MirroredEmbedder:
    def __init__(self, embedder: embedders.Embedder) -> None:
        self.alignment = embedder.alignment
        self._embedder = embedder

    def __call__(self, crops: Pixels) -> Floats:
        return embedders.normalize_vectors(
            self._embedder(crops) + self._embedder(np.ascontiguousarray(crops[:, :, ::-1]))
        )


def is_mirror_invariant(embedder: embedders.Embedder) -> bool:
    """Whether `embedder` averages by itself. It is probed, since a third-party ONNX file does not say."""
    size = embedder.alignment.size
    blocks = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    block_indices = np.arange(size) * 8 // size
    image, unrelated_image = blocks[:, block_indices][:, :, block_indices]
    original, mirrored, unrelated = embedder(np.stack([image, image[:, ::-1], unrelated_image]))
    return bool(np.linalg.norm(original - mirrored) <= _RELATIVE_TOLERANCE * np.linalg.norm(original - unrelated))
