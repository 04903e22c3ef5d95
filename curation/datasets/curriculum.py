"""The order in which web photos enter training: those most like the clean set first."""

from collections.abc import Callable, Sequence

import numpy as np

from curation.arrays import Floats, Ints, split_batches

_MAX_REFERENCES = 2000
_NEIGHBOR_COUNT = 10
_CHUNK_SIZE = 2048
_FREQUENCY_WEIGHT = 0.6
"""The weight of feature frequency in the easiness score. The match score has the remainder."""


def compute_easiness_scores(
    load_embeddings: Callable[[Ints], Floats],
    person_ids: Ints,
    match_scores: Floats,
    web_indices: Ints,
    clean_indices: Ints,
) -> Floats:
    """Return a (len(web_indices),) array in [0, 1]; higher scores enter the curriculum earlier.

    score = 0.6 * percentile(mean cosine to the 10 nearest clean faces of other people) + 0.4 * percentile(match score)
    `load_embeddings` takes row indices, and is called with one batch at a time.
    """
    reference_count = min(len(clean_indices), _MAX_REFERENCES)
    reference_indices = clean_indices[np.linspace(0, len(clean_indices) - 1, reference_count).astype(int)]
    reference_vectors = load_embeddings(reference_indices)
    frequencies = np.zeros(len(web_indices), np.float32)
    if reference_count:
        for positions in split_batches(np.arange(len(web_indices)), _CHUNK_SIZE):
            rows = web_indices[positions]
            cosines = load_embeddings(rows) @ reference_vectors.T
            cosines[person_ids[rows, None] == person_ids[reference_indices]] = 0
            cosines.sort(axis=1)
            frequencies[positions] = cosines[:, -_NEIGHBOR_COUNT:].mean(axis=1)
    match_percentiles = _compute_percentiles(match_scores[web_indices])
    return _FREQUENCY_WEIGHT * _compute_percentiles(frequencies) + (1 - _FREQUENCY_WEIGHT) * match_percentiles


def assign_stages(easiness: Floats, pinned_stages: Ints, stage_order: Sequence[int]) -> tuple[Ints, Ints]:
    """Return each face's training stage and its rank within that stage, both from 0.

    Faces are divided into `len(stage_order)` equal difficulty levels, and `stage_order` lists the levels in training
    order. A value of 0 or more in `pinned_stages` sets the face's training stage, regardless of `stage_order`.
    """
    easiest_first = np.argsort(-easiness, kind="stable")
    stage = np.empty(len(easiness), np.int64)
    stage[easiest_first] = np.argsort(stage_order)[np.arange(len(easiness)) * len(stage_order) // max(len(easiness), 1)]
    stage = np.where(pinned_stages >= 0, np.minimum(pinned_stages, len(stage_order) - 1), stage)
    training_order = easiest_first[np.argsort(stage[easiest_first], kind="stable")]
    rank = np.empty_like(stage)
    rank[training_order] = np.arange(len(stage)) - np.searchsorted(stage[training_order], stage[training_order])
    return stage, rank


def _compute_percentiles(values: Floats) -> Floats:
    sorted_values = np.sort(values)
    rank_sums = np.searchsorted(sorted_values, values) + np.searchsorted(sorted_values, values, "right")
    return np.asarray(rank_sums / max(2 * len(values), 1), np.float32)
