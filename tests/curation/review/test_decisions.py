"""Decisions and answers, and their effect on a later `curate`."""

import pytest
from PIL import Image, ImageOps
from sqlalchemy import select

from app import settings
from app.demo.orl_faces import list_orl_faces
from app.services import stages
from crawler.collect import collect_sources
from crawler.registry.add import add_source
from curation.catalog import funnel
from curation.catalog.tables.verdicts import Decision
from curation.enums import PhotoState, ReviewAction
from curation.errors import FacemillError
from curation.project import Project
from curation.review import audit, decisions, questions
from curation.review.decisions import DecisionRequest
from tests.support.decisions import commit_decisions
from tests.support.projects import get_rows_by_path


@pytest.fixture(scope="module")
def curated_project(yunet, tmp_path_factory):
    """Three people with four photos each, a mirrored copy and an identical copy. Each test uses different photos."""
    root = tmp_path_factory.mktemp("review")
    people = [paths for paths in list_orl_faces().values() if len(paths) >= 8][:3]
    for name, paths in zip("abc", people, strict=True):
        (root / "photos" / name).mkdir(parents=True)
        for index, path in enumerate(paths[:4]):
            Image.open(path).save(root / "photos" / name / f"{index}.png")
    ImageOps.mirror(Image.open(people[0][0])).save(root / "photos" / "a" / "copy.jpg", quality=90)
    Image.open(people[1][3]).save(root / "photos" / "b" / "again.png")
    settings.create_settings_file(root / "project", "[curate]\nworkers = 1\n")
    project = Project(root / "project")
    add_source(project, str(root / "photos"))
    collect_sources(project, settings.ProjectSettings().collect)
    stages.curate_project(project, settings.load_settings(project.root))
    return project


def test_save_decisions_saves_nothing_if_one_request_is_outdated(curated_project):
    rows = get_rows_by_path(curated_project)
    first_id = rows["b/0.png"]["id"]
    second_id = rows["b/1.png"]["id"]
    commit_decisions(curated_project, [DecisionRequest(second_id, ReviewAction.DROP)], "Ada")
    requests = [DecisionRequest(first_id, ReviewAction.DROP), DecisionRequest(second_id, ReviewAction.KEEP)]
    with pytest.raises(decisions.ConcurrentUpdateError, match="Ada"):
        commit_decisions(curated_project, requests, "Grace")
    with curated_project.catalog.read() as connection:
        assert connection.scalar(select(Decision.id).where(Decision.reviewer == "Grace")) is None


def test_undo_request_restores_previous_decision_and_then_automatic_verdict(curated_project):
    original_row = get_rows_by_path(curated_project)["c/0.png"]
    tag_id = original_row["id"]
    (drop_id,) = commit_decisions(curated_project, [DecisionRequest(tag_id, ReviewAction.DROP)], "Ada")
    reassignment = DecisionRequest(tag_id, ReviewAction.REASSIGN, drop_id, to_person_id=1)
    (reassign_id,) = commit_decisions(curated_project, [reassignment], "Ada")
    latest_id = reassign_id
    for decision_id, expected_state in ((reassign_id, PhotoState.DROPPED), (drop_id, original_row["state"])):
        with curated_project.catalog.write() as connection:
            request = DecisionRequest(tag_id, ReviewAction.UNDO, latest_id)
            undo_request = decisions.create_undo_request(connection, request, decision_id)
            (latest_id,) = decisions.save_decisions(connection, [undo_request], "Ada")
        row = get_rows_by_path(curated_project)["c/0.png"]
        assert (row["state"], row["name"]) == (expected_state, "c")


def test_decide_by_tag_id_keeps_duplicate_and_best_copy_until_undone(curated_project):
    paths = ("a/0.png", "a/copy.jpg")
    rows = get_rows_by_path(curated_project)
    (duplicate_id,) = (rows[path]["id"] for path in paths if rows[path]["reason"] == "duplicate")
    expected_states = {
        ReviewAction.KEEP: [PhotoState.KEPT, PhotoState.KEPT],
        ReviewAction.UNDO: [rows[path]["state"] for path in paths],
    }
    for action, states in expected_states.items():
        with curated_project.catalog.write() as connection:
            questions.decide_by_tag_id(connection, duplicate_id, action, None, "Ada")
        stages.curate_project(curated_project, settings.load_settings(curated_project.root))
        assert [get_rows_by_path(curated_project)[path]["state"] for path in paths] == states


def test_decide_by_tag_id_refuses_to_keep_identical_file(curated_project):
    tag_id = get_rows_by_path(curated_project)["b/again.png"]["id"]
    with curated_project.catalog.write() as connection, pytest.raises(FacemillError, match="very same file"):
        questions.decide_by_tag_id(connection, tag_id, ReviewAction.KEEP, None, "Ada")


def test_sample_audit_tags_covers_exactly_the_unreviewed_kept_faces(curated_project):
    with curated_project.catalog.read() as connection:
        kept_ids = [row["id"] for row in funnel.iter_photo_records(connection, PhotoState.KEPT)]
        decision_ids = decisions.read_latest_decision_ids(connection, kept_ids)
        expected_ids = {tag_id for tag_id, decision_id in decision_ids.items() if decision_id is None}
        assert expected_ids
        assert {tag_id for _ in range(200) for tag_id in audit.sample_audit_tags(connection, 2)} == expected_ids
        assert set(audit.sample_audit_tags(connection, 99)) == expected_ids
