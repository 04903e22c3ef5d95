"""Finds the same person under another name, or in another set of photos.

A match has two conditions, and neither depends on the embedder. Its normalized score must be too high for chance, and
it must be a large enough fraction of the score that two photos of one person get.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import faiss
import numpy as np

from curation.arrays import Bools, Floats, Ints, VectorRows
from curation.faces.embedding.embedders import normalize_vectors
from curation.matching.identity_cohort import IdentityCohort, compute_mean_vectors
from curation.matching.score_normalization import NeighborhoodStats

_CHUNK_SIZE = 512
_MAX_FACES_PER_SET = 5
_NEIGHBOR_COUNT = 8
_MIN_RELATIVE_SCORE = 0.4
_CERTAIN_RELATIVE_SCORE = 0.7


@dataclass(frozen=True)
class LookalikeMatch:
    """Two sets of faces that appear to show one person, by their indices in the query and the target sets."""

    query_index: int
    target_index: int
    score: float
    relative_score: float
    """`score` as a fraction of the score within the sets. One person gets about 1."""
    is_certain: bool


class _SetPair(NamedTuple):
    query_index: int
    target_index: int
    query_rows: Ints
    target_rows: Ints


def find_lookalikes(
    cohort: IdentityCohort,
    vectors: VectorRows,
    person_ids: Ints,
    is_masked: Bools,
    query_sets: Sequence[Ints],
    gallery_sets: Sequence[Ints] | None = None,
) -> Iterator[LookalikeMatch]:
    """Yield each query set's matches in `gallery_sets`, or among the other `query_sets`, nearest first.

    A set holds the rows of one person's faces. The thresholds grow with the log of the target count, to limit chance
    matches. A mask lowers one person's scores, so with one, any match that is too high for chance is yielded.
    """
    target_sets = query_sets if gallery_sets is None else gallery_sets
    if not query_sets or len(target_sets) < (2 if gallery_sets is None else 1):
        return
    log_target_count = math.log(len(target_sets))
    for pairs in batched(_iter_candidate_pairs(cohort, vectors, query_sets, gallery_sets), _CHUNK_SIZE):
        for pair, query_stats, target_stats in _iter_pair_stats(cohort, vectors, person_ids, pairs):
            score, lower_bound = (float(values.mean()) for values in query_stats.compute_scores(target_stats))
            if score < 3.5 + 0.25 * log_target_count or lower_bound < 1.5 + 0.25 * log_target_count:
                continue
            relative_score = score / estimate_genuine_score(query_stats, target_stats)
            has_mask = is_masked[pair.query_rows[0]] or is_masked[pair.target_rows[0]]
            if has_mask or relative_score >= _MIN_RELATIVE_SCORE:
                is_certain = relative_score >= _CERTAIN_RELATIVE_SCORE and lower_bound >= 2.5 + 0.5 * log_target_count
                yield LookalikeMatch(pair.query_index, pair.target_index, score, relative_score, is_certain)


def estimate_genuine_score(*set_stats: NeighborhoodStats) -> float:
    """Return the score to expect between two photos of one person who is like the faces of `set_stats`.

    It is the embedder's typical value, lowered by up to half if the faces within a set agree less.
    """
    typical_score = float(
        np.mean([((stats.mean - stats.prior.genuine_distance) / stats.std).mean() for stats in set_stats])
    )
    within_set_scores = [
        float(stats.compute_scores(stats)[0][np.triu_indices(len(stats), 1)].mean())
        for stats in set_stats
        if len(stats) > 1
    ]
    return max(min([typical_score, *within_set_scores]), typical_score / 2, 1)


def _iter_candidate_pairs(
    cohort: IdentityCohort, vectors: VectorRows, query_sets: Sequence[Ints], gallery_sets: Sequence[Ints] | None
) -> Iterator[_SetPair]:
    """Yield each query set with the target whose centroid is nearest, and with further ones that it is linked to."""
    target_sets = query_sets if gallery_sets is None else gallery_sets
    query_means = compute_mean_vectors(vectors, query_sets)
    target_means = query_means if gallery_sets is None else compute_mean_vectors(vectors, gallery_sets)
    neighbor_count = min(_NEIGHBOR_COUNT, len(target_sets))
    neighbors = faiss.knn(normalize_vectors(query_means), normalize_vectors(target_means), neighbor_count)[1]
    is_single_target = np.array([len(rows) == 1 for rows in target_sets])
    for query_index, query_rows in enumerate(query_sets):
        target_indices = neighbors[query_index]
        if gallery_sets is None:
            target_indices = target_indices[target_indices != query_index]
        mean_cosines: Floats = target_means[target_indices] @ query_means[query_index]
        is_candidate = cohort.check_links(
            mean_cosines, is_single_target[target_indices], np.array(len(query_rows) == 1)
        )
        is_candidate[0] = True
        for target_index in target_indices[is_candidate].tolist():
            target_rows = target_sets[target_index]
            yield _SetPair(query_index, target_index, query_rows[:_MAX_FACES_PER_SET], target_rows[:_MAX_FACES_PER_SET])


def _iter_pair_stats(
    cohort: IdentityCohort, vectors: VectorRows, person_ids: Ints, pairs: Sequence[_SetPair]
) -> Iterator[tuple[_SetPair, NeighborhoodStats, NeighborhoodStats]]:
    """Yield each pair with the statistics of its two sets, with both people left out of the cohort."""
    row_sets = [rows for pair in pairs for rows in (pair.query_rows, pair.target_rows)]
    set_sizes = np.array([len(rows) for rows in row_sets])
    set_person_ids = person_ids[[rows[0] for rows in row_sets]]
    member_ids = cohort.resolve_member_ids(compute_mean_vectors(vectors, row_sets), set_sizes == 1, set_person_ids)
    pair_sizes = set_sizes.reshape(-1, 2).sum(axis=1)
    excluded_ids = [np.repeat(side_ids, pair_sizes) for side_ids in member_ids.reshape(-1, 2).T]
    stats = cohort.compute_stats(vectors[np.concatenate(row_sets)], *excluded_ids)
    for pair, end in zip(pairs, pair_sizes.cumsum().tolist(), strict=True):
        middle = end - len(pair.target_rows)
        yield pair, stats[middle - len(pair.query_rows) : middle], stats[middle:end]
