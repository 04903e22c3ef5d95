"""Decides what goes into a dataset: splits, balance, clean and web sets, and the curriculum. It reads no catalog."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from curation.arrays import Bools, Floats, Ints
from curation.config.settings import FreezeSettings, GroupSettings
from curation.datasets import curriculum
from curation.datasets.balance import GroupMember, GroupReport, build_group_reports
from curation.datasets.candidates import NO_PERSON_ID, FaceEntries, filter_by_license, is_in_curriculum, is_kept
from curation.datasets.format import Subset
from curation.datasets.holdout import find_holdout_lookalikes
from curation.datasets.sampling import SamplingCutoff, compute_face_ranks, select_cutoffs
from curation.datasets.splits import SplitAssignment, SplitCandidate, SplitHistory, assign_splits, compute_person_rank
from curation.matching.score_normalization import group_by_person

type _RowsByPerson = dict[int, Ints]
"""The rows of each person's kept faces, in descending order of confidence."""


@dataclass(frozen=True)
class PlanInputs:
    """The state of a project. Mappings are by person id, except `pins`: by person id and photo hash."""

    entries: FaceEntries
    names: dict[int, str]
    group_by_person: dict[int, str]
    split_history: SplitHistory
    previous_cutoffs: Mapping[int, SamplingCutoff]
    has_clean_source: bool
    pins: Mapping[tuple[int, str], int]
    stage_order: list[int]
    load_embeddings: Callable[[list[int]], Floats]
    """Returns one row for each face id."""
    evaluation_tag_ids: Collection[int] = ()
    """The faces that a source's validation or test split keeps out of the dataset."""


@dataclass(frozen=True)
class DatasetPlan:
    entries: FaceEntries
    names: dict[int, str]
    group_by_person: dict[int, str]
    """Both are by person id."""
    group_reports: dict[str, GroupReport]
    stage_order: list[int]
    excluded_counts: Counter[str]
    """Excluded faces, by reason. The keys are stored and displayed."""
    splits: dict[int, SplitAssignment]
    cutoffs: dict[int, SamplingCutoff]
    """`freeze` records both, by person id."""


def build_plan(inputs: PlanInputs, settings: FreezeSettings, group_settings: GroupSettings) -> DatasetPlan:
    """Assign splits, balance the groups, exclude faces that could leak the holdout, and set labels and stages.

    The plan's entries are ordered by split, training first. This modifies `inputs.entries`.
    """
    excluded_counts = Counter[str]()
    entries = filter_by_license(inputs.entries, settings.licenses, excluded_counts)
    is_evaluation_face = np.isin(entries.tag_id, list(inputs.evaluation_tag_ids))
    if is_evaluation_face.any():
        excluded_counts["in their source's validation or test split"] = int(is_evaluation_face.sum())
        entries = entries[~is_evaluation_face]
    rows_by_person = _group_kept_rows(entries)
    splits = assign_splits(
        _list_split_candidates(entries, rows_by_person, inputs, settings), inputs.split_history, settings.holdout
    )
    holdout_ids = {person_id for person_id, split in splits.items() if split.is_holdout}
    entries.is_holdout = np.isin(entries.verdict_person, list(holdout_ids))
    # Quality filters are applied after the splits are assigned, so that they cannot change them.
    labeled_ids = set(rows_by_person)
    is_low_quality = entries.quality_reason.astype(np.bool_)
    excluded_counts.update(entries.quality_reason[is_low_quality].tolist())
    rows_by_person = {
        person_id: rows[~is_low_quality[rows]]
        for person_id, rows in rows_by_person.items()
        if not is_low_quality[rows].all()
    }

    members = [
        GroupMember(person_id, inputs.group_by_person[person_id], len(rows_by_person[person_id]))
        for person_id in sorted(rows_by_person, key=lambda person_id: splits[person_id].rank)
        if person_id in inputs.group_by_person and person_id not in holdout_ids
    ]
    cutoffs = {}
    if settings.balance == "sample":
        ranks = {member.id: compute_face_ranks(entries[rows_by_person[member.id]], settings.seed) for member in members}
        cutoffs = select_cutoffs(members, ranks, inputs.previous_cutoffs, settings)
        for person_id, cutoff in cutoffs.items():
            rows_by_person[person_id] = rows_by_person[person_id][ranks[person_id] <= cutoff.max_rank]
    # A roster that uses only custom groups has no shortfall in the default groups.
    expected_groups = group_settings.names if any(member.group in group_settings.names for member in members) else ()
    selected_counts = {person_id: len(rows) for person_id, rows in rows_by_person.items()}
    group_reports = build_group_reports(members, selected_counts, expected_groups, settings)

    is_excluded = _find_excluded_faces(entries, rows_by_person, is_low_quality, excluded_counts)
    if not inputs.has_clean_source:
        for rows in rows_by_person.values():
            entries.subset[rows[: (len(rows) + 1) // 2]] = Subset.CLEAN
    # A held-out person's low-quality faces remain until they have served as references for finding look-alikes.
    rows = np.flatnonzero(~is_excluded | (is_low_quality & entries.is_holdout & is_kept(entries)))
    entries = entries[rows[np.argsort(entries.is_holdout[rows], kind="stable")]]

    def load_row_embeddings(rows: Ints) -> Floats:
        return inputs.load_embeddings(entries.face_id[rows].tolist())

    resembles_holdout = find_holdout_lookalikes(entries, load_row_embeddings)
    excluded_counts["that look like a held-out person"] = int(resembles_holdout.sum())
    entries = entries[~resembles_holdout & ~entries.quality_reason.astype(np.bool_)]
    if not settings.check_labels:  # applied last, so that the splits and exclusions do not depend on this setting
        entries.subset[entries.subset == Subset.DOUBTFUL] = Subset.WEB
    is_named = entries.person != NO_PERSON_ID
    entries.label[is_named] = np.cumsum(np.diff(entries.person[is_named], prepend=NO_PERSON_ID) != 0) - 1
    _assign_stages(entries, load_row_embeddings, inputs.pins, inputs.stage_order)
    return DatasetPlan(
        entries,
        inputs.names,
        inputs.group_by_person,
        group_reports,
        inputs.stage_order,
        +excluded_counts,
        _remove_unused_assignments(splits, inputs.split_history, labeled_ids, entries),
        cutoffs,
    )


def get_pinned_stages(entries: FaceEntries, pins: Mapping[tuple[int, str], int]) -> Ints:
    """Return each entry's pinned stage, or -1. A photo's pin overrides its person's, whose hash in `pins` is empty."""
    stages = np.full(len(entries), -1)
    for row in np.flatnonzero(np.isin(entries.person, [person_id for person_id, _ in pins])):
        person_id = int(entries.person[row])
        sha256 = entries.photo[row].tobytes().hex()
        stages[row] = pins.get((person_id, sha256), pins.get((person_id, ""), -1))
    return stages


def _remove_unused_assignments(
    splits: Mapping[int, SplitAssignment], history: SplitHistory, labeled_ids: Collection[int], entries: FaceEntries
) -> dict[int, SplitAssignment]:
    """Return `splits` without the new assignments of people who are neither in `labeled_ids` nor in `entries`.

    Every pool face of such a person was excluded, so no model trains on them. Recording them as in training would
    move a held-out person to training if the two were merged later.
    """
    used_ids = {*labeled_ids, *np.unique(entries.verdict_person).tolist()}
    return {
        person_id: assignment
        for person_id, assignment in splits.items()
        if person_id in history.assignments or history.merge_targets.get(person_id, person_id) in used_ids
    }


def _group_kept_rows(entries: FaceEntries) -> _RowsByPerson:
    order = np.lexsort((-entries.match, entries.subset != Subset.CLEAN))
    person_ids = entries.person
    return {int(person_ids[rows[0]]): rows for rows in group_by_person(person_ids, order[is_kept(entries)[order]])}


def _list_split_candidates(
    entries: FaceEntries, rows_by_person: _RowsByPerson, inputs: PlanInputs, settings: FreezeSettings
) -> list[SplitCandidate]:
    """Everyone whom a model could train on: people with a kept face, or with a face in the unlabeled pool."""
    pool_ids = set(entries.verdict_person[entries.subset == Subset.UNLABELED].tolist()) - {NO_PERSON_ID}
    conflicted_ids = set(entries.person[entries.conflicted].tolist())
    return [
        SplitCandidate(
            person_id=person_id,
            rank=compute_person_rank(settings.seed, inputs.names[person_id]),
            group=inputs.group_by_person.get(person_id),
            face_count=len(rows_by_person.get(person_id, ())),
            has_label_conflict=person_id in conflicted_ids,
        )
        for person_id in sorted(rows_by_person.keys() | pool_ids)
    ]


def _find_excluded_faces(
    entries: FaceEntries, rows_by_person: _RowsByPerson, is_low_quality: Bools, excluded_counts: Counter[str]
) -> Bools:
    """Return a mask of the excluded faces, and count each in `excluded_counts` under the first reason that applies.

    The faces of `is_low_quality` are in the mask, and have been counted already.
    """
    kept_mask = is_kept(entries)
    is_excluded = is_low_quality.copy()
    removed_ids = [person_id for person_id, rows in rows_by_person.items() if not len(rows)]
    is_surplus = kept_mask.copy()
    for rows in rows_by_person.values():
        is_surplus[rows] = False
    masks_by_reason = {
        "of people with no kept photo": ~np.isin(entries.person, [NO_PERSON_ID, *rows_by_person]),
        "for balance": is_surplus | np.isin(entries.person, removed_ids),
        "waiting for review, of held-out people": entries.is_holdout & ~kept_mask,
    }
    for reason, applies in masks_by_reason.items():
        excluded_counts[reason] = int((applies & ~is_excluded).sum())
        is_excluded |= applies
    return is_excluded


def _assign_stages(
    entries: FaceEntries,
    load_embeddings: Callable[[Ints], Floats],
    pins: Mapping[tuple[int, str], int],
    stage_order: list[int],
) -> None:
    web_indices = np.flatnonzero(is_in_curriculum(entries))
    clean_indices = np.flatnonzero((entries.subset == Subset.CLEAN) & ~entries.is_holdout)
    easiness = curriculum.compute_easiness_scores(
        load_embeddings, entries.person, entries.match.astype(np.float32), web_indices, clean_indices
    )
    entries.stage[web_indices], entries.rank[web_indices] = curriculum.assign_stages(
        easiness, get_pinned_stages(entries, pins)[web_indices], stage_order
    )
