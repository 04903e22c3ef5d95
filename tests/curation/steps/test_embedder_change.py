"""A project that changes from dlib to MobileFaceNet keeps its decisions, and can be previewed and erased from."""

import shutil
from dataclasses import replace

import pytest
from PIL import Image, ImageOps
from sqlalchemy import insert, select, update

from app import settings
from app.services import review, stages
from curation.catalog.tables.analysis import Embedding, FaceRow
from curation.catalog.tables.verdicts import QuestionKind, Verdict
from curation.datasets.planner import plan_dataset
from curation.enums import PhotoState, Reason, ReviewAction, SourceRole
from curation.erasure.service import execute_erasure
from curation.project import Project
from curation.review import questions, queues
from curation.roster import require_person_id
from tests.support import projects
from tests.support.embedders import resolve_embedder


@pytest.fixture(scope="module")
def template_root(tmp_path_factory, yunet):
    """A `project` curated with dlib. Of its 7 people, the second is a bystander in the first one's `pair.jpg`."""
    root = tmp_path_factory.mktemp("embedder")
    names = projects.copy_lfw_people(root / "photos", 7, 4)
    pair = Image.new("RGB", (500, 250))
    for index, name in enumerate(names[:2]):
        pair.paste(Image.open(projects.get_lfw_photo_path(name, 8)), (250 * index, 0))
    pair.save(root / "photos" / names[0] / "pair.jpg", quality=95)
    (root / "test/Test Person").mkdir(parents=True)
    shutil.copyfile(projects.get_lfw_photo_path("Al_Gore", 0), root / "test/Test Person/0.jpg")
    projects.create_curated_project(root, {"photos": SourceRole.WEB, "test": SourceRole.TEST})
    return root


@pytest.fixture
def names(template_root):
    return sorted(path.name for path in (template_root / "photos").iterdir())


@pytest.fixture
def project(template_root, tmp_path):
    return Project(shutil.copytree(template_root / "project", tmp_path / "project"))


@pytest.fixture
def new_settings():
    defaults = settings.ProjectSettings()
    return replace(defaults, curate=replace(defaults.curate, embedder=resolve_embedder("mobilefacenet"), workers=1))


def test_curate_keeps_decisions_and_revisits_automatic_choices(project, names, new_settings, tmp_path):
    rows = projects.get_rows_by_path(project)
    pair_row = rows[f"{names[0]}/pair.jpg"]
    review.decide_photos(project, [rows[f"{names[2]}/0.jpg"]["id"]], ReviewAction.DROP, None, "Ada")
    review.decide_photos(project, [rows[f"{names[3]}/0.jpg"]["id"]], ReviewAction.REASSIGN, names[4], "Ada")
    with project.catalog.write() as connection:
        # The reviewer confirms an overlap that the new embedder will not find.
        key = questions.QuestionKey(
            QuestionKind.PAIR, *(require_person_id(connection, name) for name in (names[5], "Test Person"))
        )
        questions.save_answer(connection, key, questions.SAME, "Ada")
        # The old embedder settled on the wrong face of the pair.
        photo_id, face_id = connection.execute(
            select(Verdict.photo_id, Verdict.face_id).filter_by(tag_id=pair_row["id"])
        ).one()
        other_faces = select(FaceRow.id).where(FaceRow.photo_id == photo_id, FaceRow.id != face_id)
        wrong_face_id = connection.scalar(other_faces.order_by(FaceRow.size.desc()))
        connection.execute(update(Verdict).filter_by(tag_id=pair_row["id"]).values(face_id=wrong_face_id, settled=True))
    (tmp_path / "copies" / names[6]).mkdir(parents=True)
    ImageOps.mirror(Image.open(projects.get_lfw_photo_path(names[6], 1))).resize((180, 180)).save(
        tmp_path / "copies" / names[6] / "copy.jpg"
    )
    projects.add_and_collect(project, tmp_path / "copies")

    rows = projects.run_curation(project, embedder=new_settings.curate.embedder)

    assert rows[f"{names[2]}/0.jpg"]["reason"] is Reason.REJECTED
    moved_row = rows[f"{names[3]}/0.jpg"]
    assert (moved_row["state"], moved_row["name"]) == (PhotoState.KEPT, names[4].replace("_", " "))
    assert {path.partition("/")[0] for path, row in rows.items() if row["reason"] is Reason.TEST_OVERLAP} == {names[5]}
    assert rows[f"{names[0]}/pair.jpg"]["box"] == pair_row["box"]
    assert rows[f"{names[6]}/copy.jpg"]["reason"] is Reason.DUPLICATE
    assert [path.stem[:5] for path in project.index_directory.glob("*.faiss")] == ["onnx-"]
    with project.catalog.read() as connection:
        assert not queues.read_merge_queue(connection, 10)


def test_plan_dataset_uses_stored_verdicts_until_next_curate(project, new_settings):
    new_model = stages.build_freeze_config(project, new_settings).model
    with project.catalog.write() as connection:
        face_id = connection.scalar(select(Verdict.face_id))
        connection.execute(update(Verdict).filter_by(tag_id=2).values(state=PhotoState.REVIEW, reason=Reason.DOUBTFUL))
        connection.execute(insert(Embedding).values(face_id=face_id, model=new_model, vector=[1.0, 0.0]))  # interrupted
        old_plan, new_plan = (
            plan_dataset(project, connection, model, new_settings.freeze, new_settings.groups)
            for model in ("dlib", new_model)
        )
    assert (
        new_plan.entries[["tag_id", "stage", "rank"]].tolist() == old_plan.entries[["tag_id", "stage", "rank"]].tolist()
    )


def test_forget_searches_with_new_embedder_before_curate(project, names, new_settings):
    preview = stages.preview_erasure(project, names[1], new_settings)
    assert preview.matches.certain_hashes == {projects.get_rows_by_path(project)[f"{names[0]}/pair.jpg"]["sha256"]}
    execute_erasure(project, preview)
    with project.catalog.read() as connection:
        assert not connection.scalars(select(Embedding.model).where(Embedding.face_id.not_in(select(FaceRow.id)))).all()
    assert len(projects.get_rows_by_path(project)) == 6 * 4 + 1


def test_forget_reports_faces_that_it_cannot_rule_out(project, names):
    defaults = settings.ProjectSettings()
    with project.catalog.write() as connection:
        bystander_ids = select(FaceRow.id).where(FaceRow.id.not_in(select(Verdict.face_id)))
        connection.execute(update(FaceRow).where(FaceRow.id.in_(bystander_ids)).values(masked=True))
    lines = stages.preview_erasure(project, names[6], defaults).format_lines()
    assert any("Not ruled out by face" in line and "with a mask" in line for line in lines)
    unusable_settings = replace(defaults, curate=replace(defaults.curate, min_face=500))
    lines = stages.preview_erasure(project, names[6], unusable_settings).format_lines()
    assert any("no usable face of this person" in line for line in lines)
