"""Measures how unlike a set of faces another face is, in the directions in which the set hardly varies."""

import numpy as np

from curation.arrays import Floats, Ints
from curation.matching.score_normalization import group_by_person

_RIDGE_RATIO = 0.3
"""The regularization, relative to the variance-weighted mean eigenvalue, which does not depend on the dimension."""


class NoveltyModel:
    """The regularized Mahalanobis distance from a set of vectors, which leaves out the measured person's own."""

    def __init__(self, centered_vectors: Floats, person_ids: Ints) -> None:
        scatter = centered_vectors.T.astype(np.float64) @ centered_vectors
        ridge = max(_RIDGE_RATIO * np.square(scatter).sum() / max(scatter.trace(), 1e-9), 1e-9)
        cholesky_factor = np.linalg.cholesky(scatter + ridge * np.eye(len(scatter)))
        self._whitening = np.linalg.inv(cholesky_factor).T.astype(np.float32)
        self._whitened_vectors = centered_vectors @ self._whitening
        self._rows_by_person = {int(person_ids[rows[0]]): rows for rows in group_by_person(person_ids)}
        distances = self._compute_distances(self._whitened_vectors, person_ids)
        self._median = float(np.median(distances))
        self._std = max(1.48 * float(np.median(np.abs(distances - self._median))), 1e-9)

    def compute_novelty(self, centered_vectors: Floats, person_ids: Ints) -> Floats:
        """Return the distances of `centered_vectors`, as robust z-scores among those of the set."""
        return (self._compute_distances(centered_vectors @ self._whitening, person_ids) - self._median) / self._std

    def _compute_distances(self, whitened_vectors: Floats, person_ids: Ints) -> Floats:
        """Return squared distances as if the set lacked each vector's person, by the Woodbury identity."""
        distances: Floats = np.vecdot(whitened_vectors, whitened_vectors)
        for rows in group_by_person(person_ids):
            if (excluded_rows := self._rows_by_person.get(int(person_ids[rows[0]]))) is None:
                continue
            excluded_vectors = self._whitened_vectors[excluded_rows]
            projections = excluded_vectors @ whitened_vectors[rows].T
            capacitance = np.eye(len(excluded_rows), dtype=np.float32) - excluded_vectors @ excluded_vectors.T
            distances[rows] += np.vecdot(projections, np.linalg.solve(capacitance, projections), axis=0)
        return distances
