"""Keeps the faces of held-out people out of training."""

from collections.abc import Callable

import numpy as np

from curation.arrays import Bools, Floats, Ints
from curation.datasets.candidates import FaceEntries, is_kept
from curation.matching import lookalikes
from curation.matching.identity_cohort import IdentityCohort
from curation.matching.representatives import select_representatives_in_batches
from curation.matching.score_normalization import group_by_person


def find_holdout_lookalikes(entries: FaceEntries, load_embeddings: Callable[[Ints], Floats]) -> Bools:
    """Return a mask of the unlabeled and doubtful `entries` that resemble a held-out person.

    `load_embeddings` takes row indices of `entries`. The embedder's typical distances are estimated from them.
    """
    kept_mask = is_kept(entries)
    is_lookalike = np.zeros(len(entries), np.bool_)
    if kept_mask.all() or not entries.is_holdout.any():
        return is_lookalike
    # Each unverified face counts as a separate person, with a negative id.
    owner_ids = np.where(kept_mask, entries.person, -1 - np.arange(len(entries)))
    candidate_rows = np.flatnonzero(~kept_mask)
    kept_rows = np.flatnonzero(kept_mask)
    representative_rows = select_representatives_in_batches(load_embeddings, owner_ids, entries.masked, kept_rows)
    rows = np.concatenate([candidate_rows, representative_rows])
    vectors = load_embeddings(rows)
    owner_ids = owner_ids[rows]
    face_groups = list(np.arange(len(candidate_rows))[:, None])
    holdout_groups = group_by_person(owner_ids, np.flatnonzero(entries.is_holdout[rows]))
    cohort = IdentityCohort(vectors, owner_ids, None, np.arange(len(candidate_rows), len(rows)))
    for match in lookalikes.find_lookalikes(
        cohort, vectors, owner_ids, entries.masked[rows], face_groups, holdout_groups
    ):
        is_lookalike[candidate_rows[match.query_index]] = True
    return is_lookalike
