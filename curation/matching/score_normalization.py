"""Adaptive symmetric score normalization (AS-norm), which makes match scores comparable across kinds of face.

An embedder packs some groups' faces far more tightly than others', so no raw distance threshold suits them all. Each
face is therefore compared with a cohort of the project's other people. A pair's score is the number of standard
deviations by which its distance lies below each face's distances to its nearest cohort faces. Two different people
score over 3 about once in a thousand pairs, whatever the embedder. A better embedder gives one person higher scores.
"""

import math
from dataclasses import dataclass

import numpy as np

from curation.arrays import Floats, Ints, VectorRows, split_batches
from curation.matching.cohort_prior import CohortPrior, estimate_cohort_prior, to_euclidean_distance

MAX_COHORT_SIZE = 1000
_MAX_FACES_PER_PERSON = 5
_NEIGHBOR_FRACTION = 0.1
"""The fraction of the cohort that forms a face's neighborhood."""
_PRIOR_PEOPLE = 4
"""A cohort of this many people has the same weight as the `CohortPrior`."""
_WORST_CASE_FRACTION = 0.3
"""For `CohortPrior.interpolate_distance`: how close the strangers of a group that the cohort lacks may be."""
_ISOLATION_PENALTY = 4.2
_SMALL_COHORT_PENALTY = 4
_CHUNK_SIZE = 256


@dataclass(frozen=True)
class NeighborhoodStats:
    """Unit `vectors`, with the `mean` and `std` of each one's distances to its nearest cohort faces."""

    vectors: VectorRows
    mean: Floats
    std: Floats
    penalty: Floats
    """How far a score may overstate a match, because the cohort has too few faces like this one."""
    prior: CohortPrior

    def __getitem__(self, rows: Ints | slice) -> "NeighborhoodStats":
        return NeighborhoodStats(self.vectors[rows], self.mean[rows], self.std[rows], self.penalty[rows], self.prior)

    def __len__(self) -> int:
        return len(self.mean)

    def compute_scores(self, other_stats: "NeighborhoodStats") -> tuple[Floats, Floats]:
        """Return the normalized scores and their lower bounds, both (len(self), len(other_stats))."""
        distances = to_euclidean_distance(self.vectors[:] @ other_stats.vectors[:].T)
        scores = (
            (self.mean[:, None] - distances) / self.std[:, None] + (other_stats.mean - distances) / other_stats.std
        ) / 2
        worst_case_scores = (self.prior.interpolate_distance(_WORST_CASE_FRACTION) - distances) / self.prior.std
        penalized_scores = scores - (self.penalty[:, None] + other_stats.penalty) / 2
        return scores, np.minimum(scores, np.maximum(penalized_scores, worst_case_scores))


class Cohort:
    """A deterministic sample of at most MAX_COHORT_SIZE reference faces, with a few per person."""

    def __init__(
        self, vectors: VectorRows, person_ids: Ints, prior: CohortPrior | None, candidate_rows: Ints | None = None
    ) -> None:
        """Sample each person's first faces from `candidate_rows`, or all rows. A `prior` of None is estimated."""
        candidate_rows = np.arange(len(person_ids)) if candidate_rows is None else candidate_rows
        order = candidate_rows[np.argsort(person_ids[candidate_rows], kind="stable")]
        unique_ids, starts, counts = np.unique(person_ids[order], return_index=True, return_counts=True)
        self.person_count = len(unique_ids)
        faces_per_person = int(np.clip(MAX_COHORT_SIZE // max(self.person_count, 1), 1, _MAX_FACES_PER_PERSON))
        rows = order[np.arange(len(order)) - np.repeat(starts, counts) < faces_per_person]
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_COHORT_SIZE)).astype(int)]
        self._vectors = vectors[rows]
        self._person_ids = person_ids[rows]
        self.prior = prior or estimate_cohort_prior(self._vectors, self._person_ids)
        self._faces_per_person = min(faces_per_person, int(counts.max(initial=0)))
        self._cohort_weight = self.person_count / (self.person_count + _PRIOR_PEOPLE)

    def compute_stats(
        self, vectors: VectorRows, *excluded_id_arrays: Ints, selected_rows: Ints | None = None
    ) -> NeighborhoodStats:
        """Return the neighborhood statistics of (n, dimension) unit `vectors`.

        Each of `excluded_id_arrays` gives, per vector, a person id to leave out of its neighborhood. Rows outside
        `selected_rows` get the prior's values.
        """
        selected_rows = np.arange(len(vectors)) if selected_rows is None else selected_rows
        cohort_size = len(self._person_ids)
        cohort_weight = self._cohort_weight
        neighbor_count = min(
            max(int(_NEIGHBOR_FRACTION * cohort_size), 10),
            (cohort_size - self._faces_per_person * len(excluded_id_arrays)) // 2,
        )
        mean = np.full(len(vectors), self.prior.mean, np.float32)
        std = np.full(len(vectors), self.prior.std, np.float32)
        penalty = np.full(len(vectors), _SMALL_COHORT_PENALTY * (1 - cohort_weight), np.float32)
        if neighbor_count < 2 or not len(selected_rows):
            return NeighborhoodStats(vectors, mean, std, penalty, self.prior)

        cohort_distances = to_euclidean_distance(
            -self._rank_neighbors(self._vectors, [self._person_ids])[1][:, :neighbor_count]
        )
        radii = cohort_distances[:, -1].copy()
        reference_std = (
            cohort_weight * float(np.median(cohort_distances.std(axis=1))) + (1 - cohort_weight) * self.prior.std
        )
        for rows in split_batches(selected_rows, _CHUNK_SIZE):
            negative_cosines, sorted_cosines = self._rank_neighbors(
                vectors[rows], [excluded_ids[rows] for excluded_ids in excluded_id_arrays]
            )
            distances = to_euclidean_distance(-sorted_cosines[:, :neighbor_count])
            local_mean = distances.mean(axis=1)
            # Only a high mean is shrunk toward the prior, because it may just reflect a small cohort.
            mean[rows] = np.minimum(local_mean, cohort_weight * local_mean + (1 - cohort_weight) * mean[rows])
            std[rows] = cohort_weight * distances.std(axis=1) + (1 - cohort_weight) * std[rows]
            # A face of a group that the cohort lacks has a much wider neighbourhood than its neighbours have.
            neighbor_mask = (
                (negative_cosines >= sorted_cosines[:, [neighbor_count // 2]])
                & (negative_cosines <= sorted_cosines[:, [2 * neighbor_count - 1]])
            ).astype(np.float32)
            isolation = (distances[:, -1] - neighbor_mask @ radii / neighbor_mask.sum(axis=1)).clip(0) / reference_std
            penalty[rows] += _ISOLATION_PENALTY * cohort_weight * isolation
        return NeighborhoodStats(vectors, mean, std, penalty, self.prior)

    def _rank_neighbors(self, vectors: Floats, excluded_id_arrays: list[Ints]) -> tuple[Floats, Floats]:
        """Return the negated cosines with the cohort faces, in cohort order and sorted nearest first."""
        negative_cosines = vectors @ -self._vectors.T
        for excluded_ids in excluded_id_arrays:
            negative_cosines[excluded_ids[:, None] == self._person_ids] = 1
        return negative_cosines, np.sort(negative_cosines, axis=1)


def group_by_person(person_ids: Ints, rows: Ints | None = None) -> list[Ints]:
    """Split `rows`, or all rows, into one array per person, in order of person id."""
    rows = np.arange(len(person_ids)) if rows is None else rows
    order = rows[np.argsort(person_ids[rows], kind="stable")]
    return np.split(order, np.flatnonzero(np.diff(person_ids[order])) + 1) if len(order) else []


def select_representatives(vectors: VectorRows, person_ids: Ints, rows: Ints) -> Ints:
    """Return, from `rows`, up to five faces per person near their robust centroid, so probably labeled correctly."""
    selected_rows = [rows[:0]]
    for person_rows in group_by_person(person_ids, rows):
        if len(person_rows) > 2:
            person_vectors = vectors[person_rows]
            central_count = math.ceil(0.4 * len(person_rows))
            central_indices = np.argsort(-(person_vectors @ person_vectors.sum(axis=0)))[:central_count]
            robust_centroid = person_vectors[central_indices].sum(axis=0)
            central_indices = np.argsort(-(person_vectors @ robust_centroid))[:central_count]
            # Sample with a stride, so that the result is not all duplicates of one photo.
            person_rows = person_rows[central_indices[:: math.ceil(central_count / _MAX_FACES_PER_PERSON)]]
        selected_rows.append(person_rows)
    return np.concatenate(selected_rows)
