"""Templates (sets of photos pooled into one embedding) and cosine scores of pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from curation.arrays import Bools, Floats, Ints
from curation.faces.embedding.embedders import normalize_vectors
from trainer.evaluation.embedding_provider import EmbedFunction
from trainer.evaluation.photo_embedding import PhotoInput

type PairScorer = Callable[[Floats, Ints, Ints], Floats]
"""Takes unit vectors and the two rows of each pair, and returns a score for each pair: NaN if either row is NaN."""

_CHUNK_SIZE = 8192
_MAX_MATRIX_CELLS = 200_000_000


@dataclass(frozen=True)
class TemplateSet:
    views: Sequence[PhotoInput]
    template_indices: Ints
    """Each view's template. They are numbered from 0 without gaps."""
    weights: Floats

    @classmethod
    def from_views(cls, views: Sequence[PhotoInput]) -> "TemplateSet":
        return cls(views, np.arange(len(views)), np.ones(len(views), np.float32))

    def embed_templates(
        self, embed_views: EmbedFunction, requested_indices: Ints, is_masked: Bools
    ) -> tuple[Floats, NDArray[Any]]:
        """Vectors, and the row in them of each `requested_indices` template, masked or not. Each is embedded once.

        A template is the weighted sum of its faces, made unit; or NaN if it has none.
        """
        codes = 2 * requested_indices + is_masked
        is_needed = np.zeros(2 * int(self.template_indices.max()) + 2, bool)
        is_needed[codes] = True
        row_by_code = np.cumsum(is_needed, dtype=np.int32) - 1
        mask_flags, view_indices = np.nonzero(
            [is_needed[2 * self.template_indices], is_needed[2 * self.template_indices + 1]]
        )
        views = [
            replace(self.views[index], mask=True) if mask_flag else self.views[index]
            for mask_flag, index in zip(mask_flags, view_indices.tolist(), strict=True)
        ]
        target_rows = row_by_code[2 * self.template_indices[view_indices] + mask_flags]
        weights = self.weights[view_indices]
        sums = np.zeros((0, 0), np.float32)
        offset = 0
        for block in embed_views(views):
            sums = sums if offset else np.zeros((is_needed.sum(), block.shape[1]), np.float32)
            block_slice = slice(offset, offset + len(block))
            offset += len(block)
            for target_row, vector in zip(
                target_rows[block_slice].tolist(), np.nan_to_num(block) * weights[block_slice, None], strict=True
            ):
                sums[target_row] += vector
        vectors = np.where(sums.any(axis=1, keepdims=True), normalize_vectors(sums), np.float32(np.nan))
        return vectors, row_by_code[codes]


def compute_pair_cosines(vectors: Floats, first_indices: Ints, second_indices: Ints) -> Floats:
    """Return the dot product of each pair of rows. Dense pair lists, like IJB, use one matrix product."""
    unique_first, unique_second = (np.flatnonzero(np.bincount(indices)) for indices in (first_indices, second_indices))
    if len(unique_first) * len(unique_second) <= min(_MAX_MATRIX_CELLS, 30 * len(first_indices)):
        rows, columns = (
            np.searchsorted(unique_indices, np.arange(len(vectors))).astype(np.int32)
            for unique_indices in (unique_first, unique_second)
        )
        return np.asarray(
            (vectors[unique_first] @ vectors[unique_second].T)[rows[first_indices], columns[second_indices]]
        )
    chunks = (slice(start, start + _CHUNK_SIZE) for start in range(0, len(first_indices), _CHUNK_SIZE))
    return np.concatenate(
        [np.vecdot(vectors[first_indices[chunk]], vectors[second_indices[chunk]]) for chunk in chunks]
    )
