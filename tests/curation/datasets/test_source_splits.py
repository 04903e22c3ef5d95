"""Plans of a synthetic catalog of 20 people, in which each of four sources has five."""

import pytest
from sqlalchemy import delete, update

from curation.catalog.tables.collection import Sighting, Source
from curation.catalog.tables.people import Lookalike, PersonAction
from curation.catalog.tables.verdicts import Verdict
from curation.config.settings import FreezeSettings, GroupSettings
from curation.datasets import planner
from curation.enums import PhotoState, Reason, SplitKind
from curation.review.decisions import commit_person_decision
from tests.support.synthetic_catalog import FACES_PER_PERSON, build_synthetic_project


@pytest.fixture
def project(tmp_path):
    project = build_synthetic_project(tmp_path, 20 * FACES_PER_PERSON)
    with project.catalog.write() as connection:
        connection.execute(update(Verdict).values(state=PhotoState.KEPT, reason=None, other_tag_id=None))
        connection.execute(delete(Lookalike))
    return project


def list_tag_ids(*person_ids, count=FACES_PER_PERSON):
    """Return the ids of the first `count` photos of each person."""
    return [(person_id - 1) * FACES_PER_PERSON + index + 1 for person_id in person_ids for index in range(count)]


def set_split(project, split_kind, tag_ids):
    with project.catalog.write() as connection:
        connection.execute(update(Sighting).where(Sighting.id.in_(tag_ids)).values(split_kind=split_kind))


def plan_dataset(project, **values):
    settings = FreezeSettings(**values)
    with project.catalog.read() as connection:
        plan = planner.plan_dataset(project, connection, "dlib", settings, GroupSettings())
    planner.record_plan(project, plan, settings)
    return plan


def get_holdout_ids(plan):
    return set(plan.entries.person[plan.entries.is_holdout].tolist())


def get_training_tag_ids(plan):
    return set(plan.entries.tag_id[~plan.entries.is_holdout].tolist())


def test_plan_holds_out_evaluation_people_and_trains_the_rest_of_their_source(project):
    set_split(project, SplitKind.TRAIN, list_tag_ids(1, 2, 3))
    set_split(project, SplitKind.VALIDATION, list_tag_ids(4))
    set_split(project, SplitKind.TEST, list_tag_ids(5, count=1))
    assert get_holdout_ids(plan_dataset(project, holdout=0)) == {4, 5}
    assert get_holdout_ids(plan_dataset(project, holdout=0.9)) == set(range(4, 21))


@pytest.mark.parametrize("is_added_in_parts", [False, True])
def test_plan_of_closed_set_excludes_evaluation_photos_and_their_copies(project, is_added_in_parts):
    evaluation_ids = list_tag_ids(1, 2, 3, 4, 5, count=4)
    set_split(project, SplitKind.TRAIN, list_tag_ids(1, 2, 3, 4, 5))
    set_split(project, SplitKind.VALIDATION, evaluation_ids)
    with project.catalog.write() as connection:
        duplicate_values = {"state": PhotoState.DROPPED, "reason": Reason.DUPLICATE, "other_tag_id": 10}
        connection.execute(update(Verdict).filter_by(tag_id=1).values(duplicate_values))
        if is_added_in_parts:
            connection.execute(update(Sighting).where(Sighting.id.in_(evaluation_ids)).values(source_id=2))
    plan = plan_dataset(project, holdout=0)
    assert get_training_tag_ids(plan) == set(list_tag_ids(*range(1, 21))) - {*evaluation_ids, 10}
    assert plan.excluded_counts == {"in their source's validation or test split": len(evaluation_ids)}
    assert get_holdout_ids(plan_dataset(project, holdout=0.9)) & {1, 2, 3, 4, 5}


def test_plan_holds_out_person_who_trained_before_or_under_a_merged_name(project):
    assert not get_holdout_ids(plan_dataset(project, holdout=0))
    set_split(project, SplitKind.TRAIN, list_tag_ids(1, 6))
    set_split(project, SplitKind.TEST, list_tag_ids(2, 7))
    commit_person_decision(project, 2, PersonAction.MERGE, "Ada", 6)
    plan = plan_dataset(project, holdout=0)
    assert get_holdout_ids(plan) == {6, 7}
    assert get_training_tag_ids(plan).isdisjoint(list_tag_ids(2, 6, 7))


def test_plan_adds_nobody_of_an_export_to_the_holdout(project):
    set_split(project, SplitKind.TRAIN, list_tag_ids(*range(1, 21)))
    assert get_holdout_ids(plan_dataset(project, seed=1))
    with project.catalog.write() as connection:
        connection.execute(update(Source).values(kind="export"))
    assert not get_holdout_ids(plan_dataset(project, seed=2))


def test_plan_without_source_splits_has_its_own_splits(project):
    set_split(project, SplitKind.TEST, list_tag_ids(1))
    for source_splits, expected_ids in ((True, {1}), (False, set()), (True, {1})):
        assert get_holdout_ids(plan_dataset(project, holdout=0, source_splits=source_splits)) == expected_ids
