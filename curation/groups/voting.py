"""Aggregates per-photo group probabilities into one estimate per person."""

from dataclasses import dataclass

import numpy as np

from curation.arrays import Floats, Ints
from curation.matching.cohort_prior import CohortPrior, to_euclidean_distance
from curation.matching.score_normalization import group_by_person

MAX_VOTING_PHOTOS = 5
MIN_CONFIDENCE = 0.92

_MAX_REFERENCES = 2000
_NEIGHBOR_COUNT = 10
_FULL_WEIGHT_SCORE = 1
"""In standard deviations of the `CohortPrior`."""
_CHUNK_SIZE = 2048


@dataclass(frozen=True)
class GroupVote:
    group_index: int
    confidence: float
    photo_count: int
    accepted: bool


def aggregate_group_votes(
    probabilities: Floats, vectors: Floats, person_ids: Ints, cohort_prior: CohortPrior
) -> dict[int, GroupVote]:
    """Return a vote by person id from (faces, groups) `probabilities`.

    A vote is accepted with a majority of the photos and a joint confidence of MIN_CONFIDENCE. The probabilities of
    other people's faces within `cohort_prior.mean` of a face's embedding act as its prior.
    """
    log_scores = np.log(
        np.maximum(probabilities, 1e-6) * _compute_neighbor_prior(probabilities, vectors, person_ids, cohort_prior)
    )
    votes_by_person = {}
    for rows in group_by_person(person_ids):
        joint_scores = np.exp(log_scores[rows].mean(axis=0))
        group_index = int(joint_scores.argmax())
        confidence = float(joint_scores.max() / joint_scores.sum())
        has_majority = 2 * np.count_nonzero(log_scores[rows].argmax(axis=1) == group_index) > len(rows)
        votes_by_person[int(person_ids[rows[0]])] = GroupVote(
            group_index, confidence, len(rows), bool(has_majority) and confidence >= MIN_CONFIDENCE
        )
    return votes_by_person


def _compute_neighbor_prior(
    probabilities: Floats, vectors: Floats, person_ids: Ints, cohort_prior: CohortPrior
) -> Floats:
    """Return unnormalized (faces, groups) priors. A face with no close neighbor gets a uniform one."""
    reference_rows = np.linspace(0, len(person_ids) - 1, min(len(person_ids), _MAX_REFERENCES)).astype(int)
    prior = np.empty_like(probabilities)
    for start in range(0, len(person_ids), _CHUNK_SIZE):
        rows = slice(start, start + _CHUNK_SIZE)
        distances = to_euclidean_distance(vectors[rows] @ vectors[reference_rows].T)
        distances[person_ids[rows, None] == person_ids[reference_rows]] = 2
        neighbor_indices = np.argsort(distances, axis=1)[:, :_NEIGHBOR_COUNT]
        scores = (cohort_prior.mean - np.take_along_axis(distances, neighbor_indices, axis=1)) / cohort_prior.std
        weights = np.clip(scores / _FULL_WEIGHT_SCORE, 0, 1)
        prior[rows] = 0.5 + (probabilities[reference_rows][neighbor_indices] * weights[..., None]).sum(axis=1)
    return prior
