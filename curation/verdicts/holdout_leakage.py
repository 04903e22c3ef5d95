"""Keeps the people of test sources out of training, by name and by face."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curation.arrays import Bools, Ints, VectorRows
from curation.enums import PhotoState, Reason, SourceRole
from curation.matching import lookalikes
from curation.matching.cohort_prior import CohortPrior
from curation.matching.identity_cohort import IdentityCohort
from curation.matching.representatives import select_preferred_representatives
from curation.matching.score_normalization import group_by_person
from curation.verdicts.records import FaceEmbeddings, TaggedPhoto, get_masked_flags, get_person_ids


@dataclass(frozen=True)
class HoldoutOverlap:
    """A training person who is also in a test source. The fields are columns of `Lookalike`."""

    person_id: int
    other_id: int | None
    """The person in the test source."""
    score: float | None
    """The normalized score, or None if they matched by name or a reviewer confirmed the match."""
    certain: bool


class CrossSetMatch(NamedTuple):
    """A query person who matches a gallery person, each identified by one of their rows."""

    row: int
    other_row: int
    score: float
    is_certain: bool


def remove_holdout_overlap(
    items: list[TaggedPhoto],
    embeddings: FaceEmbeddings,
    distinct_pairs: Collection[frozenset[int]],
    confirmed_overlaps: Mapping[int, int] | None = None,
) -> list[HoldoutOverlap]:
    """Drop the training items of people who are in a test source, and return those people.

    An uncertain match by face goes to review instead. `distinct_pairs` are the pairs of person ids that a reviewer has
    marked as different people. `confirmed_overlaps` maps a person id to the test person whom a reviewer confirmed
    them to be; that holds whether or not the embedder sees the likeness.
    """
    test_items = [item for item in items if item.role is SourceRole.TEST]
    if not test_items:
        return []
    training_items = [item for item in items if item.role is not SourceRole.TEST and item.is_active and item.candidates]
    test_items_by_person = {item.person_id: item for item in test_items if item.person_id is not None}
    for person_id, test_person_id in (confirmed_overlaps or {}).items():
        if test_person_id in test_items_by_person:
            test_items_by_person.setdefault(person_id, test_items_by_person[test_person_id])
    name_overlaps: dict[int, HoldoutOverlap] = {}
    remaining_items = []
    for item in training_items:
        if item.person_id is not None and item.person_id in test_items_by_person:
            test_item = test_items_by_person[item.person_id]
            name_overlaps[item.person_id] = HoldoutOverlap(item.person_id, test_item.person_id, None, certain=True)
            item.set_verdict(PhotoState.DROPPED, Reason.TEST_OVERLAP, test_item)
        else:
            remaining_items.append(item)
    usable_test_items = [item for item in test_items if item.is_active and item.candidates]
    face_overlaps = _remove_overlap_by_face(remaining_items, usable_test_items, embeddings, distinct_pairs)
    return [*name_overlaps.values(), *face_overlaps]


def _remove_overlap_by_face(
    training_items: list[TaggedPhoto],
    test_items: list[TaggedPhoto],
    embeddings: FaceEmbeddings,
    distinct_pairs: Collection[frozenset[int]],
) -> list[HoldoutOverlap]:
    items = training_items + test_items
    # The identity of a face in review is uncertain, so it is matched on its own, under a unique negative id.
    is_kept = [item.verdict[0] is PhotoState.KEPT for item in items]
    unique_ids = np.array([-item.tag_id for item in items], np.int64)
    identity_ids = np.where(is_kept, get_person_ids(items), unique_ids)
    items_by_identity = defaultdict(list)
    for item, identity_id in zip(training_items, identity_ids.tolist(), strict=False):
        items_by_identity[identity_id].append(item)
    matches = find_cross_set_matches(
        embeddings.get_vectors(items),
        identity_ids,
        get_masked_flags(items),
        query_rows=range(len(training_items)),
        gallery_rows=range(len(training_items), len(items)),
        cohort_prior=embeddings.cohort_prior,
    )
    overlaps_by_person: dict[int, HoldoutOverlap] = {}
    matched_identity_ids = set()
    for match in matches:
        person_id = items[match.row].person_id
        identity_id = identity_ids[match.row]
        test_item = items[match.other_row]
        if identity_id in matched_identity_ids or frozenset((person_id, test_item.person_id)) in distinct_pairs:
            continue
        matched_identity_ids.add(identity_id)
        # A match of the person's kept faces takes precedence over that of a single face in review.
        if person_id is not None and (person_id == identity_id or person_id not in overlaps_by_person):
            overlap = HoldoutOverlap(person_id, test_item.person_id, match.score, match.is_certain)
            overlaps_by_person[person_id] = overlap
        state = PhotoState.DROPPED if match.is_certain else PhotoState.REVIEW
        for item in items_by_identity[identity_id]:
            item.set_verdict(state, Reason.TEST_OVERLAP, test_item)
    return list(overlaps_by_person.values())


def find_cross_set_matches(
    vectors: VectorRows,
    person_ids: Ints,
    is_masked: Bools,
    query_rows: range,
    gallery_rows: range,
    cohort_prior: CohortPrior | None,
) -> Iterator[CrossSetMatch]:
    """Yield the matches of each person in `query_rows` with people in `gallery_rows`, nearest first.

    Other rows only add to the cohort. A negative value in `person_ids` marks a face of unknown identity.
    """
    if not query_rows or not gallery_rows:
        return
    rows = select_preferred_representatives(vectors, person_ids, is_masked)
    # Unlabeled gallery faces may all show one person. In the cohort, they would lower that person's scores.
    is_unlabeled_gallery = (gallery_rows.start <= rows) & (rows < gallery_rows.stop) & (person_ids[rows] < 0)
    cohort = IdentityCohort(vectors, person_ids, cohort_prior, rows[~is_unlabeled_gallery])
    query_sets, gallery_sets = (
        group_by_person(person_ids, rows[(row_range.start <= rows) & (rows < row_range.stop)])
        for row_range in (query_rows, gallery_rows)
    )
    for match in lookalikes.find_lookalikes(cohort, vectors, person_ids, is_masked, query_sets, gallery_sets):
        yield CrossSetMatch(
            int(query_sets[match.query_index][0]),
            int(gallery_sets[match.target_index][0]),
            match.score,
            match.is_certain,
        )
