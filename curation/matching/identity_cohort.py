"""A cohort that holds each identity once, however many names or unlabeled photos it has.

A cohort stands for strangers. If it held the faces of the person who is being scored, that person would match nobody.
"""

import math
from collections.abc import Sequence

import numpy as np

from curation.arrays import Bools, Floats, Ints, VectorRows
from curation.matching.cohort_prior import CohortPrior, estimate_cohort_prior, to_euclidean_distance
from curation.matching.score_normalization import MAX_COHORT_SIZE, Cohort, group_by_person

_MAX_FACES_PER_SET = 5
_MIN_NAMED_PEOPLE = 10
_LINK_SCORES = np.array([5, 6, 10])
"""In standard deviations of the prior, for a pair of sets of which 0, 1 or 2 are a single face.

Single faces resemble strangers more often, and linking strangers would thin out the cohort of a tightly packed group.
"""
_MAX_LINK_FRACTION = 0.5


class IdentityCohort(Cohort):
    """A `Cohort` of the people in `candidate_rows`, without those who are linked to an earlier one."""

    def __init__(self, vectors: VectorRows, person_ids: Ints, prior: CohortPrior | None, candidate_rows: Ints) -> None:
        """A `prior` of None is estimated. A negative value in `person_ids` marks a face of unknown identity."""
        row_sets = _sample_row_sets(person_ids, candidate_rows)
        if prior is None:
            rows = np.concatenate([candidate_rows[:0], *row_sets])
            prior = estimate_cohort_prior(vectors[rows], person_ids[rows])
        self.prior = prior
        mean_vectors = compute_mean_vectors(vectors, row_sets)
        is_single = np.array([len(rows) == 1 for rows in row_sets], np.bool_)
        is_linked = self.check_links(mean_vectors @ mean_vectors.T, is_single[:, None], is_single)
        is_member = np.zeros(len(row_sets), np.bool_)
        for index in range(len(row_sets)):
            is_member[index] = not (is_linked[index] & is_member).any()
        member_sets = [row_sets[index] for index in np.flatnonzero(is_member)]
        self._member_ids = np.array([person_ids[rows[0]] for rows in member_sets], np.int64)
        self._member_vectors = mean_vectors[is_member]
        self._is_single_member = is_single[is_member]
        super().__init__(vectors, person_ids, prior, np.concatenate([candidate_rows[:0], *member_sets]))

    def check_links(self, mean_cosines: Floats, is_first_single: Bools, is_second_single: Bools) -> Bools:
        """Return whether pairs of sets are close enough to be presumed one person, without asking the cohort."""
        link_scores = _LINK_SCORES[is_first_single.astype(np.int64) + is_second_single]
        max_distances = np.minimum(
            self.prior.mean - link_scores * self.prior.std, self.prior.interpolate_distance(_MAX_LINK_FRACTION)
        )
        return np.asarray(to_euclidean_distance(mean_cosines) < max_distances)

    def resolve_member_ids(self, mean_vectors: Floats, is_single: Bools, person_ids: Ints) -> Ints:
        """Return, for each set of faces, the id under which the cohort holds that person, or else its `person_ids`."""
        if not len(self._member_ids):
            return person_ids
        cosines = mean_vectors @ self._member_vectors.T
        nearest_indices = cosines.argmax(axis=1)
        is_linked = self.check_links(cosines.max(axis=1), is_single, self._is_single_member[nearest_indices])
        is_aliased = is_linked & ~np.isin(person_ids, self._member_ids)
        return np.where(is_aliased, self._member_ids[nearest_indices], person_ids)


def compute_mean_vectors(vectors: VectorRows, row_sets: Sequence[Ints]) -> Floats:
    """Return each set's mean, not normalized: the dot product of two is the mean cosine between the sets."""
    mean_vectors = np.zeros((len(row_sets), vectors[:1].shape[1]), np.float32)
    for index, rows in enumerate(row_sets):
        mean_vectors[index] = vectors[rows].mean(axis=0)
    return mean_vectors


def _sample_row_sets(person_ids: Ints, rows: Ints) -> list[Ints]:
    """Return the first rows of at most MAX_COHORT_SIZE people. Named people come first.

    Unnamed faces may all show one person, so they are used only if there are few named people.
    """
    unique_ids = np.unique(person_ids[rows])
    if (unique_ids >= 0).sum() >= _MIN_NAMED_PEOPLE:
        unique_ids = unique_ids[unique_ids >= 0]
    sampled_ids = unique_ids[:: max(math.ceil(len(unique_ids) / MAX_COHORT_SIZE), 1)]
    row_sets = group_by_person(person_ids, rows[np.isin(person_ids[rows], sampled_ids)])
    row_sets.sort(key=lambda person_rows: bool(person_ids[person_rows[0]] < 0))
    return [person_rows[:_MAX_FACES_PER_SET] for person_rows in row_sets]
