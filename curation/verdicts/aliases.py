"""Finds people who appear under several names."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from curation.labels.clustering import TrustLevel
from curation.matching.identity_cohort import IdentityCohort
from curation.matching.lookalikes import find_lookalikes
from curation.matching.representatives import select_preferred_representatives
from curation.matching.score_normalization import group_by_person
from curation.verdicts.duplicates import MAX_NAMES_PER_IMAGE
from curation.verdicts.records import FaceEmbeddings, TaggedPhoto, get_masked_flags, get_person_ids

_MIN_RELATIVE_SCORE = 0.65


@dataclass(frozen=True)
class AliasCandidate:
    """Two people who may be one. `person_id` is the larger id. The fields are columns of `Lookalike`."""

    person_id: int
    other_id: int
    score: float | None
    """The normalized score of their faces, or None if they matched by name."""
    certain: bool


def find_alias_candidates(
    items: list[TaggedPhoto], embeddings: FaceEmbeddings, duplicate_group_ids: Mapping[int, int] | None = None
) -> list[AliasCandidate]:
    """Return each pair of people among `items` whose faces match. Every item must have a `face`.

    `duplicate_group_ids` maps a photo id to its duplicate group; the photos of one group count as one.
    """
    items = _select_distinct_images(items, duplicate_group_ids or {})
    if not items:
        return []
    vectors = embeddings.get_vectors(items)
    person_ids = get_person_ids(items)
    is_masked = get_masked_flags(items)
    representative_rows = select_preferred_representatives(vectors, person_ids, is_masked)
    cohort = IdentityCohort(vectors, person_ids, embeddings.cohort_prior, representative_rows)
    # A single web photo that matches another person is more often a wrong tag than an alias.
    row_sets = [
        rows
        for rows in group_by_person(person_ids, representative_rows)
        if (len(rows) > 1 or items[rows[0]].trust > TrustLevel.WEB) and not is_masked[rows[0]]
    ]
    aliases_by_pair = {}
    for match in find_lookalikes(cohort, vectors, person_ids, is_masked, row_sets):
        pair_sets = row_sets[match.query_index], row_sets[match.target_index]
        has_single_face = min(map(len, pair_sets)) == 1
        if match.is_certain or (match.relative_score >= _MIN_RELATIVE_SCORE and not has_single_face):
            lower_id, higher_id = sorted(int(person_ids[rows[0]]) for rows in pair_sets)
            aliases_by_pair[lower_id, higher_id] = AliasCandidate(higher_id, lower_id, match.score, match.is_certain)
    return list(aliases_by_pair.values())


def group_alias_candidates(
    candidates: Iterable[AliasCandidate], distinct_pairs: Collection[frozenset[int]]
) -> list[AliasCandidate]:
    """Join the pairs of `candidates` into identities, and pair each person with the lowest id of their identity.

    The best pairs are joined first, and no identity includes one of `distinct_pairs`. A person's score is that of
    their best pair, and they are certain only if they match the lowest id directly.
    """
    members_by_person: dict[int, set[int]] = {}
    best_scores: dict[int, float | None] = {}
    certain_pairs = set()
    for pair in sorted(candidates, key=lambda candidate: -(candidate.score or 0)):
        person_ids = pair.person_id, pair.other_id
        first_members, second_members = (members_by_person.get(person_id, {person_id}) for person_id in person_ids)
        if first_members is not second_members:
            if any({first, second} in distinct_pairs for first in first_members for second in second_members):
                continue
            members = first_members | second_members
            members_by_person |= dict.fromkeys(members, members)
        for person_id in person_ids:
            best_scores.setdefault(person_id, pair.score)
        if pair.certain:
            certain_pairs.add(person_ids)
    return [
        AliasCandidate(person_id, root_id, best_scores[person_id], (person_id, root_id) in certain_pairs)
        for person_id, members in members_by_person.items()
        if (root_id := min(members)) != person_id
    ]


def _select_distinct_images(items: list[TaggedPhoto], duplicate_group_ids: Mapping[int, int]) -> list[TaggedPhoto]:
    """Return each person's first item of each image, without placeholders and faces that a reviewer dropped."""
    items = [item for item in items if item.trust is not TrustLevel.REJECTED]
    group_ids = np.array([duplicate_group_ids.get(item.photo_id, item.photo_id) for item in items], np.int64)
    _, first_rows = np.unique(np.column_stack([group_ids, get_person_ids(items)]), axis=0, return_index=True)
    _, group_indices, name_counts = np.unique(group_ids[first_rows], return_inverse=True, return_counts=True)
    return [items[row] for row in np.sort(first_rows[name_counts[group_indices] <= MAX_NAMES_PER_IMAGE])]
