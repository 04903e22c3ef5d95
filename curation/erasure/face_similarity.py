"""Scores faces against one person's reference faces. It reads no catalog."""

import math
from collections.abc import Iterator

import numpy as np

from curation.arrays import Bools, Floats, Ints
from curation.matching.cohort_prior import CohortPrior
from curation.matching.identity_cohort import IdentityCohort, compute_mean_vectors
from curation.matching.lookalikes import estimate_genuine_score
from curation.matching.representatives import select_representatives_in_batches

SUBJECT_ID = 0
"""The owner id of the reference faces."""

_MAX_CANDIDATES = 20_000
_MIN_SCORE = 3.5
_MIN_LOWER_BOUND = 1.5
_CERTAIN_RELATIVE_SCORE = 0.65
"""Of the score that two photos of the person get."""


def find_similar_faces(
    vectors: Floats, owner_ids: Ints, is_masked: Bools, prior: CohortPrior, are_references_verified: bool = True
) -> Iterator[tuple[int, bool]]:
    """Yield `(row, is_certain)` for each row of `vectors` that resembles the reference faces. Zero rows are skipped.

    An owner id is SUBJECT_ID for a reference face, positive for another person, and negative for an unnamed face.
    The threshold of certainty rises with the number of faces, as chance matches do, and with the scores that the
    embedder gives one person. Unverified references may include a mislabeled face, so certainty then also requires a
    match with most of them. Two masks look alike, so a match of masked faces is never certain.
    """
    has_embedding = np.asarray(vectors.any(axis=1))
    other_rows = np.flatnonzero(has_embedding & (owner_ids != SUBJECT_ID))
    if not has_embedding[owner_ids == SUBJECT_ID].any() or not len(other_rows):
        return
    # The cohort has named people only: the subject's own unnamed faces would count as impostors, and lower all scores.
    named_rows = np.flatnonzero(has_embedding & (owner_ids >= SUBJECT_ID))
    representative_rows = select_representatives_in_batches(vectors.__getitem__, owner_ids, is_masked, named_rows)
    cohort = IdentityCohort(vectors, owner_ids, prior, representative_rows)
    reference_rows = representative_rows[owner_ids[representative_rows] == SUBJECT_ID]
    similarities = vectors @ vectors[reference_rows].sum(axis=0)
    candidate_rows = other_rows[np.argsort(-similarities[other_rows])[:_MAX_CANDIDATES]]

    (member_id,) = cohort.resolve_member_ids(
        compute_mean_vectors(vectors, [reference_rows]), np.array([len(reference_rows) == 1]), np.array([SUBJECT_ID])
    )
    reference_stats = cohort.compute_stats(vectors[reference_rows], np.full(len(reference_rows), member_id))
    subject_ids = np.full(len(candidate_rows), member_id)
    candidate_stats = cohort.compute_stats(vectors[candidate_rows], owner_ids[candidate_rows], subject_ids)
    pair_scores, pair_lower_bounds = candidate_stats.compute_scores(reference_stats)
    scores = pair_scores.mean(axis=1)
    lower_bounds = pair_lower_bounds.mean(axis=1)

    certainty_threshold = 3 + 0.25 * math.log(len(other_rows))
    is_certain = lower_bounds >= certainty_threshold
    is_certain &= scores >= _CERTAIN_RELATIVE_SCORE * estimate_genuine_score(reference_stats)
    is_certain &= ~(is_masked[candidate_rows] & is_masked[reference_rows].any())
    if not are_references_verified:
        is_certain &= (pair_lower_bounds >= certainty_threshold).mean(axis=1) > 0.5
    for position in np.flatnonzero((scores >= _MIN_SCORE) & (lower_bounds >= _MIN_LOWER_BOUND)):
        yield int(candidate_rows[position]), bool(is_certain[position])
