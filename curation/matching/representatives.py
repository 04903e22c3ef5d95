"""Selects a few representative faces per person."""

from collections.abc import Callable
from itertools import batched

import numpy as np

from curation.arrays import Bools, Floats, Ints, VectorRows
from curation.matching.score_normalization import group_by_person, select_representatives

_PEOPLE_PER_BATCH = 50


def select_representatives_in_batches(
    load_embeddings: Callable[[Ints], Floats], person_ids: Ints, is_masked: Bools, rows: Ints
) -> Ints:
    """Apply `select_preferred_representatives` to `rows`, calling `load_embeddings` for a few people at a time."""
    row_batches = map(np.concatenate, batched(group_by_person(person_ids, rows), _PEOPLE_PER_BATCH))
    selected_rows = [
        batch_rows[
            select_preferred_representatives(load_embeddings(batch_rows), person_ids[batch_rows], is_masked[batch_rows])
        ]
        for batch_rows in row_batches
    ]
    return np.concatenate([rows[:0], *selected_rows])


def select_preferred_representatives(vectors: VectorRows, person_ids: Ints, is_masked: Bools) -> Ints:
    """Return each person's representative rows, using masked faces only for people who have no unmasked one."""
    return select_representatives(
        vectors, person_ids, np.flatnonzero(~is_masked | ~np.isin(person_ids, person_ids[~is_masked]))
    )
