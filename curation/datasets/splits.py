"""Assigns people to the training or the holdout split, without changing an earlier assignment."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from curation.datasets.seeds import derive_seed
from curation.matching import union_find

_MIN_HOLDOUT_PEOPLE = 3
_MIN_TRAINING_PEOPLE = 3


@dataclass(frozen=True, slots=True)
class SplitAssignment:
    is_holdout: bool
    rank: int
    """People with a lower rank come first in random selections."""


@dataclass(frozen=True, slots=True)
class SplitCandidate:
    person_id: int
    rank: int
    """Used only if the person has no assignment yet."""
    group: str | None
    face_count: int
    """Kept faces only."""
    has_label_conflict: bool = False


@dataclass(frozen=True)
class SplitHistory:
    assignments: Mapping[int, SplitAssignment] = field(default_factory=dict)
    merge_targets: Mapping[int, int] = field(default_factory=dict)
    """For each merged person's id, the id of the person who now has their faces."""
    suggested_merges: Collection[tuple[int, int]] = ()


def compute_person_rank(seed: int, name: str) -> int:
    return derive_seed(seed, name)


def assign_splits(
    candidates: Sequence[SplitCandidate], history: SplitHistory, holdout_fraction: float
) -> dict[int, SplitAssignment]:
    """Return the assignments of `history` and one for each new candidate, by person id.

    Only a merge changes an assignment: if any of the merged people is in training, all of them are.
    """
    assignments = _apply_merges(history.assignments, history.merge_targets)
    new_candidates = [candidate for candidate in candidates if candidate.person_id not in assignments]
    new_candidates.sort(key=lambda candidate: candidate.rank)

    # Someone who may be another person under a second name follows that person's split, so no face is on both sides.
    components = union_find.find_component_roots(history.suggested_merges)
    components = {
        person_id: components.get(person_id, person_id) for pair in history.suggested_merges for person_id in pair
    }
    component_splits = defaultdict(set)
    for person_id in components.keys() & assignments.keys():
        component_splits[components[person_id]].add(assignments[person_id].is_holdout)
    eligible_candidates = []
    for candidate in new_candidates:
        component = components.get(candidate.person_id)
        is_holdout = component is not None and component_splits[component] == {True}
        assignments[candidate.person_id] = SplitAssignment(is_holdout, candidate.rank)
        if component is None and candidate.face_count > 1 and not candidate.has_label_conflict:
            eligible_candidates.append(candidate)

    population = [candidate for candidate in candidates if candidate.face_count]
    holdout_people = [candidate for candidate in population if assignments[candidate.person_id].is_holdout]
    additions = _select_holdout_additions(population, holdout_people, eligible_candidates, holdout_fraction)
    # One person makes no pairs. A project that grows by one person a freeze must still start its holdout.
    if len(additions) > 1 or history.assignments:
        assignments |= {candidate.person_id: SplitAssignment(True, candidate.rank) for candidate in additions}
    return _apply_merges(assignments, history.merge_targets)


def _apply_merges(
    assignments: Mapping[int, SplitAssignment], merge_targets: Mapping[int, int]
) -> dict[int, SplitAssignment]:
    """Give merged people one split. Each keeps an assignment, which applies if the merge is undone."""
    merged_ids = defaultdict(list)
    for person_id, target_id in merge_targets.items():
        merged_ids[target_id].append(person_id)
    result = dict(assignments)
    for target_id, source_ids in merged_ids.items():
        person_ids = [target_id, *source_ids]
        existing = [assignments[person_id] for person_id in person_ids if person_id in assignments]
        if existing:
            is_holdout = all(assignment.is_holdout for assignment in existing)
            for person_id in person_ids:
                result[person_id] = replace(assignments.get(person_id, existing[0]), is_holdout=is_holdout)
    return result


def _select_holdout_additions(
    population: Sequence[SplitCandidate],
    holdout_people: Sequence[SplitCandidate],
    eligible_candidates: Sequence[SplitCandidate],
    holdout_fraction: float,
) -> list[SplitCandidate]:
    """Return the `eligible_candidates` who bring the holdout to `holdout_fraction`, in proportion from each group."""
    if not holdout_fraction:
        return []
    target_count = max(round(holdout_fraction * len(population)), _MIN_HOLDOUT_PEOPLE)
    target_count = min(target_count, len(population) - _MIN_TRAINING_PEOPLE)
    group_sizes = Counter(candidate.group for candidate in population)
    holdout_counts = Counter(candidate.group for candidate in holdout_people)
    group_fractions = {}
    for candidate in eligible_candidates:
        holdout_counts[candidate.group] += 1
        group_fractions[candidate] = (holdout_counts[candidate.group] - 0.5) / group_sizes[candidate.group]
    return sorted(group_fractions, key=group_fractions.__getitem__)[: max(target_count - len(holdout_people), 0)]
