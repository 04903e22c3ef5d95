"""Invariants of splits and sampling, on generated projects without a catalog."""

import hashlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from curation.config.settings import FreezeSettings, GroupSettings
from curation.datasets.candidates import ENTRY_DTYPE, NO_PERSON_ID
from curation.datasets.format import UNLABELED_LABEL, Subset
from curation.datasets.plan import PlanInputs, build_plan
from curation.datasets.sampling import MAX_CHANGED_FACES
from curation.datasets.splits import SplitAssignment, SplitCandidate, SplitHistory, assign_splits, compute_person_rank

GROUP_NAMES = GroupSettings().names
SAMPLE_SETTINGS = FreezeSettings(balance="sample", holdout=0)
TRAIN = SplitAssignment(is_holdout=False, rank=1)
HOLDOUT = SplitAssignment(is_holdout=True, rank=2)

rosters = st.lists(st.tuples(st.sampled_from([*GROUP_NAMES, None]), st.integers(1, 9)), min_size=2, max_size=30)
"""Each person's group and number of faces."""


def list_faces(roster):
    return [(person_id, index) for person_id, (_, count) in enumerate(roster, 1) for index in range(count)]


def make_plan_inputs(roster, faces, previous_plan=None, name_prefix="Person"):
    entries = np.zeros(len(faces), ENTRY_DTYPE).view(np.recarray)
    entries.face_id = entries.tag_id = [100 * person_id + index for person_id, index in faces]
    entries.person = entries.verdict_person = [person_id for person_id, _ in faces]
    entries.photo = [hashlib.sha256(repr(face).encode()).digest() for face in faces]
    entries.subset[:] = [Subset.WEB] * len(faces)
    entries.label = UNLABELED_LABEL
    return PlanInputs(
        entries=entries,
        names={person_id: f"{name_prefix} {person_id}" for person_id, _ in faces},
        group_by_person={person_id: group for person_id, (group, _) in enumerate(roster, 1) if group},
        split_history=SplitHistory(previous_plan.splits if previous_plan else {}),
        previous_cutoffs=previous_plan.cutoffs if previous_plan else {},
        has_clean_source=False,
        pins={},
        stage_order=[0, 1],
        load_embeddings=lambda face_ids: np.ones((len(face_ids), 2), np.float32),
    )


def make_plan(roster, faces, settings, previous_plan=None, name_prefix="Person"):
    return build_plan(make_plan_inputs(roster, faces, previous_plan, name_prefix), settings, GroupSettings())


def get_selected_faces(plan):
    return {divmod(face_id, 100) for face_id in plan.entries.face_id.tolist()}


def make_candidates(person_ids):
    return [SplitCandidate(person_id, compute_person_rank(0, str(person_id)), None, 5) for person_id in person_ids]


def get_holdout_ids(assignments):
    return {person_id for person_id, assignment in assignments.items() if assignment.is_holdout}


@pytest.mark.parametrize("balance", ["sample", FreezeSettings().balance])
@given(roster=rosters, seed=st.integers(0, 3), holdout=st.sampled_from([0, 0.1]), face_index=st.integers(0, 300))
@example(roster=[(GROUP_NAMES[0], 1), *((group, 6) for group in GROUP_NAMES * 2)], seed=0, holdout=0, face_index=0)
def test_plan_after_dropping_one_photo_differs_only_by_that_photo(balance, roster, seed, holdout, face_index):
    settings = FreezeSettings(balance=balance, seed=seed, holdout=holdout)
    faces = list_faces(roster)
    first_plan = make_plan(roster, faces, settings)
    dropped_face = faces.pop(face_index % len(faces))
    second_plan = make_plan(roster, faces, settings, first_plan)
    assert get_selected_faces(second_plan) == get_selected_faces(first_plan) - {dropped_face}


@given(rosters)
def test_default_balance_keeps_every_face(roster):
    faces = list_faces(roster)
    assert get_selected_faces(make_plan(roster, faces, FreezeSettings())) == set(faces)


@given(rosters)
def test_sampling_and_splits_survive_renaming_everyone(roster):
    settings = FreezeSettings(balance="sample")
    first_plan = make_plan(roster, list_faces(roster), settings)
    second_plan = make_plan(roster, list_faces(roster), settings, replace(first_plan, cutoffs={}), "Renamed")
    assert second_plan.splits == first_plan.splits
    assert get_selected_faces(second_plan) == get_selected_faces(first_plan)


def test_sampling_levels_groups_again_after_a_larger_change_and_removes_only_counterweights():
    roster = [("Asian", 20)] * 3 + [("African", 10)] * 3
    faces = list_faces(roster)
    first_plan = make_plan(roster, faces, SAMPLE_SETTINGS)
    dropped_count = MAX_CHANGED_FACES + 1
    second_plan = make_plan(roster, faces[:-dropped_count], SAMPLE_SETTINGS, first_plan)
    selected_faces = get_selected_faces(second_plan)
    assert selected_faces < get_selected_faces(first_plan)
    assert Counter(roster[person_id - 1][0] for person_id, _ in selected_faces) == {"Asian": 24, "African": 24}


def test_sampling_levels_groups_again_after_an_erased_person_loses_their_row():
    roster = [("Asian", 10)] * 3 + [("African", 10)] * 3
    faces = list_faces(roster)
    first_plan = make_plan(roster, faces, SAMPLE_SETTINGS)
    del first_plan.cutoffs[6]
    assert make_plan(roster, faces[:-10], SAMPLE_SETTINGS, first_plan).group_reports["Asian"].people == 2


@given(st.lists(st.sets(st.integers(1, 60)), min_size=2, max_size=8))
def test_assign_splits_never_changes_an_assignment_as_people_come_and_go(populations):
    assignments = {}
    for person_ids in populations:
        updated_assignments = assign_splits(make_candidates(person_ids), SplitHistory(assignments), 0.2)
        assert updated_assignments.items() >= assignments.items()
        assert updated_assignments.keys() >= person_ids
        assignments = updated_assignments


@pytest.mark.parametrize("step", [1, 7, 100])
def test_assign_splits_reaches_the_holdout_share_as_the_project_grows(step):
    assignments = {}
    for person_count in [*range(1, 100, step), 100]:
        assignments = assign_splits(make_candidates(range(1, person_count + 1)), SplitHistory(assignments), 0.1)
    assert len(get_holdout_ids(assignments)) == 10


@pytest.mark.parametrize("merge_targets", [{1: 2}, {2: 1}, {1: 3, 2: 3}])
def test_assign_splits_puts_merged_people_in_training_if_one_was_trained_on(merge_targets):
    candidates = make_candidates(set(merge_targets.values()))
    assignments = assign_splits(candidates, SplitHistory({1: TRAIN, 2: HOLDOUT}, merge_targets), 0.9)
    assert get_holdout_ids(assignments) == set()
    assert assign_splits(make_candidates([1, 2]), SplitHistory(assignments), 0.9) == assignments


def test_assign_splits_keeps_a_held_out_person_who_is_merged_into_a_new_one():
    assert get_holdout_ids(assign_splits(make_candidates([2]), SplitHistory({1: HOLDOUT}, {1: 2}), 0.1)) == {1, 2}


def test_assign_splits_gives_a_possible_second_name_the_split_of_the_first():
    history = SplitHistory({1: TRAIN, 2: HOLDOUT}, suggested_merges=[(3, 1), (4, 2), (6, 5)])
    assert get_holdout_ids(assign_splits(make_candidates(range(1, 7)), history, 0.5)) == {2, 4}


@pytest.mark.parametrize(("resembles_holdout", "expected_holdout_ids"), [(True, {1, 41}), (False, set())])
def test_plan_keeps_holdout_after_merge_only_if_pool_face_was_excluded(resembles_holdout, expected_holdout_ids):
    """Person 1 is held out. Person 41 has one face, which is in the unlabeled pool, and is then merged into them."""
    roster = [(None, 4)] * 40 + [(None, 1)]
    faces = list_faces(roster)
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((42, 64))
    if resembles_holdout:
        centers[41] = centers[1]
    vectors = centers.repeat(100, axis=0) + 0.3 * rng.standard_normal((4200, 64))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    settings = FreezeSettings(holdout=0)

    inputs = replace(
        make_plan_inputs(roster, faces), split_history=SplitHistory({1: HOLDOUT}), load_embeddings=vectors.__getitem__
    )
    inputs.entries.person[-1] = NO_PERSON_ID
    inputs.entries.subset[-1] = Subset.UNLABELED
    first_plan = build_plan(inputs, settings, GroupSettings())
    assert ((41, 0) in get_selected_faces(first_plan)) is not resembles_holdout

    merged_inputs = replace(
        make_plan_inputs(roster, [*faces[:4], (1, 4), *faces[4:-1]]),
        split_history=SplitHistory(first_plan.splits, merge_targets={41: 1}),
    )
    assert get_holdout_ids(build_plan(merged_inputs, settings, GroupSettings()).splits) == expected_holdout_ids
