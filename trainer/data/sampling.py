"""Samples the faces of each step. A batch depends only on the seed and its index, so a resumed run reproduces it."""

import zlib
from dataclasses import dataclass, field

import numpy as np

from curation.arrays import Bools, Ints
from trainer.data.training_set import TrainingSet


@dataclass(frozen=True)
class BatchIndices:
    """The faces of one step on one rank."""

    faces: Ints
    """(n,) indices into the `TrainingSet`."""
    epochs: Ints
    """(n,) the epoch of the phase in which each face was sampled, which selects its mask."""
    stats: dict[str, int] = field(default_factory=dict)
    """Statistics to log. A record has the maximum of each since the previous record."""
    masked: Bools | None = None
    """(n,) whether each face has a synthetic mask. The loader sets it."""


def create_rng(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """Return an independent generator for each `seed`, `purpose` and `position`. Renaming a purpose changes results."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *position])


class WeightedEpochSampler:
    """An infinite sequence of shuffled epochs of `face_indices`.

    Epochs use systematic resampling: a face's count is within 1 of its weight divided by the mean weight.
    """

    def __init__(self, training_set: TrainingSet, face_indices: Ints, seed: int, purpose: str) -> None:
        self._face_indices = face_indices
        self._seed = seed
        self._purpose = purpose
        weights = training_set.weights[face_indices]
        self._cumulative_weights = np.cumsum(weights) * (len(face_indices) / weights.sum())
        self._cached_epoch: int | None = None
        self._cached_order = face_indices

    def __len__(self) -> int:
        return len(self._face_indices)

    def sample_batch(self, batch_index: int, batch_size: int) -> BatchIndices:
        """Return batch `batch_index` of the sequence. A batch may span epochs."""
        sequence_indices = np.arange(batch_index * batch_size, (batch_index + 1) * batch_size)
        epochs, positions = np.divmod(sequence_indices, len(self))
        chunks = [self._get_epoch_order(int(epoch))[positions[epochs == epoch]] for epoch in np.unique(epochs)]
        return BatchIndices(np.concatenate(chunks), epochs)

    def _get_epoch_order(self, epoch: int) -> Ints:
        if epoch != self._cached_epoch:
            rng = create_rng(self._seed, self._purpose, epoch)
            positions = np.searchsorted(self._cumulative_weights, np.arange(len(self)) + rng.random(), side="right")
            self._cached_order = rng.permutation(self._face_indices[positions.clip(max=len(self) - 1)])
            self._cached_epoch = epoch
        return self._cached_order
