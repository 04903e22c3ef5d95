"""Curation of real photos, through the catalog."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps
from sqlalchemy import func, select

from benchmarks.image_edits import EDITS, encode_jpeg
from curation.catalog.person_decisions import PersonDecisions
from curation.catalog.tables.analysis import Embedding, FaceRow
from curation.catalog.tables.people import PersonAction
from curation.catalog.tables.verdicts import Verdict
from curation.duplicates import registration
from curation.duplicates.index import FaceIndex
from curation.enums import ReviewAction, SourceRole
from curation.faces import pipeline
from curation.reports import people
from curation.review import decisions
from curation.roster import require_person_id
from curation.steps.load_photos import load_tagged_photos
from tests.support import projects, requirements
from tests.support.decisions import commit_decisions
from tests.support.erasure_project import compose_group_photo

pytestmark = pytest.mark.usefixtures("yunet")


@pytest.fixture
def photo_directory(tmp_path):
    return tmp_path / "photos"


def get_verdict(row):
    return row["state"], row["reason"]


def concatenate_images(target, *paths):
    Image.fromarray(np.hstack([Image.open(path) for path in paths])).save(target, quality=95)


def test_run_curation_gives_each_bad_photo_its_reason(project, photo_directory):
    first, second, *_ = projects.copy_lfw_people(photo_directory, 5)
    shutil.copyfile(projects.get_lfw_photo_path(second, 8), photo_directory / first / "wrong.jpg")
    shutil.copyfile(photo_directory / first / "0.jpg", photo_directory / first / "same.jpg")
    shutil.copyfile(requirements.require_shared_path("faces/groups/dogs.jpg"), photo_directory / first / "dogs.jpg")
    (photo_directory / first / "cut.jpg").write_bytes((photo_directory / first / "1.jpg").read_bytes()[:3000])
    Image.new("RGB", (200, 200), "white").save(photo_directory / first / "blank.png")
    Image.open(photo_directory / first / "2.jpg").resize((50, 50)).save(photo_directory / first / "tiny.png")
    shutil.copyfile(photo_directory / first / "3.jpg", photo_directory / "loose.jpg")
    projects.add_and_collect(project, photo_directory)
    assert {get_verdict(row) for row in projects.get_rows_by_path(project).values()} == {("pending", "not_curated")}

    rows = projects.run_curation(project)
    assert rows.pop(f"{first}/dogs.jpg")["state"] != "kept"
    planted = {name: get_verdict(row) for key, row in rows.items() if not (name := key.split("/")[1])[0].isdigit()}
    assert planted == {
        "wrong.jpg": ("dropped", "wrong_person"),
        "same.jpg": ("dropped", "duplicate"),
        "cut.jpg": ("failed", "truncated"),
        "blank.png": ("dropped", "no_face"),
        "tiny.png": ("dropped", "face_too_small"),
        "loose.jpg": ("dropped", "untagged"),
    }
    correct_states = [row["state"] for key, row in rows.items() if key[-5].isdigit()]
    assert correct_states.count("kept") >= 25
    assert "dropped" not in correct_states
    assert projects.run_curation(project) == projects.get_rows_by_path(project) | rows


@pytest.mark.parametrize("role", [SourceRole.CLEAN, SourceRole.UNLABELED])
def test_run_curation_does_not_keep_dogs_from_trusted_source(project, photo_directory, role):
    (photo_directory / "Rex").mkdir(parents=True)
    dogs = Image.open(requirements.require_shared_path("faces/groups/dogs.jpg"))
    for index, box in enumerate([(0, 0, 900, 916), (0, 450, 450, 916), (450, 450, 900, 916)]):
        dogs.crop(box).save(photo_directory / "Rex" / f"{index}.jpg")
    projects.add_and_collect(project, photo_directory, role)
    assert {row["reason"] for row in projects.run_curation(project).values()} <= {"unsure_face", "no_face", "duplicate"}


def test_run_curation_analyzes_only_new_photos(project, photo_directory):
    first, *_ = projects.copy_lfw_people(photo_directory, 3)
    projects.add_and_collect(project, photo_directory)
    projects.run_curation(project)
    projects.copy_lfw_people(photo_directory, 3, photo_count=9)
    ImageOps.mirror(Image.open(photo_directory / first / "0.jpg")).save(
        photo_directory / first / "mirrored.jpg", quality=50
    )
    projects.add_and_collect(project, photo_directory)
    rows = projects.run_curation(project, counts=(counts := {}))
    assert (counts["analyse"], counts["embed"]) == (10, 0)
    assert rows[f"{first}/mirrored.jpg"]["other"] == rows[f"{first}/0.jpg"]["id"]
    projects.run_curation(project, counts=counts)
    assert not any(counts.values())


def test_run_curation_matches_each_edit_to_its_original(project, photo_directory):
    names, rng = projects.copy_lfw_people(photo_directory, 2, photo_count=8), np.random.default_rng(0)
    for name in names:
        for index, (edit, apply) in enumerate(EDITS.items()):
            edited = apply(Image.open(photo_directory / name / f"{index}.jpg"), rng)
            (photo_directory / name / f"{index}-{edit}.jpg").write_bytes(encode_jpeg(edited, 70))
    projects.add_and_collect(project, photo_directory)
    rows = projects.run_curation(project)
    copies = {key: row["other"] for key, row in rows.items() if row["reason"] == "duplicate"}
    assert copies == {key: rows[key.rsplit("-", 1)[0] + ".jpg"]["id"] for key in rows if "-" in key.split("/")[1]}


def test_run_curation_finds_duplicates_of_masked_faces(project, photo_directory):
    for path in sorted(requirements.require_shared_path("faces/rmfrd").iterdir())[:40]:
        (photo_directory / path.stem).mkdir(parents=True)
        shutil.copyfile(path, photo_directory / path.stem / "0.jpg")
        Image.open(path).convert("L").save(photo_directory / path.stem / "grey.jpg", quality=60)
    projects.add_and_collect(project, photo_directory)
    assert sum(row["reason"] == "duplicate" for row in projects.run_curation(project).values()) >= 25


def test_patch_similarity_detects_captioned_duplicate_in_both_orders():
    rng, miss_counts = np.random.default_rng(0), [0, 0]
    for path in sorted(requirements.require_shared_path("faces/lfw/shallow").glob("*/*"))[:60]:
        detections = map(
            pipeline.find_faces, (path.read_bytes(), encode_jpeg(EDITS["captioned"](Image.open(path), rng)))
        )
        pair = [
            registration.extract_face_patch(image.pixels, pipeline.select_main_face(faces, image.pixels))
            for image, faces in detections
        ]
        for order in (0, 1):
            miss_counts[order] += (
                registration.compute_patch_similarity(pair[order], pair[1 - order]) < registration.DUPLICATE_THRESHOLD
            )
    assert max(miss_counts) <= 4


def test_run_curation_assigns_group_photo_and_deletes_bystander_embedding(project, photo_directory):
    first, second, *_ = projects.copy_lfw_people(photo_directory, 4)
    [bystander] = projects.copy_lfw_people(photo_directory.with_name("unused"), 1, start=9)
    concatenate_images(
        photo_directory / first / "group.jpg",
        *(projects.get_lfw_photo_path(name, 7) for name in (first, bystander, second)),
    )
    shutil.copyfile(photo_directory / first / "group.jpg", photo_directory / second / "group.jpg")
    projects.add_and_collect(project, photo_directory)
    rows = projects.run_curation(project)
    left, right = rows[f"{first}/group.jpg"], rows[f"{second}/group.jpg"]
    assert (left["state"], right["state"]) == ("kept", "kept")
    assert left["box"][2] < 250 < 500 < right["box"][0]
    with project.catalog.read() as connection:
        photo = select(Verdict.photo_id).where(Verdict.tag_id == left["id"]).scalar_subquery()
        faces = set(connection.scalars(select(FaceRow.id).where(FaceRow.photo_id == photo)))
        selected_ids = set(connection.scalars(select(Verdict.face_id)))
        embedded_ids = set(connection.scalars(select(Embedding.face_id)))
    assert faces - selected_ids
    assert faces & embedded_ids == faces & selected_ids
    assert set(FaceIndex(project.index_directory / "dlib.faiss", 128).ids) == selected_ids


def test_run_curation_embeds_background_only_if_subject_differs(project, photo_directory):
    first, second, third, *_ = projects.copy_lfw_people(photo_directory, 5)
    (photo_directory / first / "party.jpg").write_bytes(
        compose_group_photo(projects.get_lfw_photo_path(first, 7), projects.get_lfw_photo_path(second, 7))
    )
    projects.add_and_collect(project, photo_directory)
    row = projects.run_curation(project, counts=(counts := {}))[f"{first}/party.jpg"]
    assert (row["state"], counts["embed"]) == ("kept", 0)
    (photo_directory / third / "party.jpg").write_bytes(
        compose_group_photo(projects.get_lfw_photo_path(first, 8), projects.get_lfw_photo_path(third, 8))
    )
    projects.add_and_collect(project, photo_directory)
    row = projects.run_curation(project, counts=counts)[f"{third}/party.jpg"]
    assert (row["state"], row["box"][2] < 130) == ("kept", True)
    assert counts["embed"] > 0


def test_run_curation_flags_one_face_under_two_names(project, photo_directory):
    [name] = projects.copy_lfw_people(photo_directory, 1)
    for other in ("A", "B"):
        (photo_directory / other).mkdir()
        shutil.copyfile(
            requirements.require_shared_path("faces/cfp/Data/Images/009/frontal/01.jpg"),
            photo_directory / other / "0.jpg",
        )
    (photo_directory / "C").mkdir()
    shutil.copyfile(photo_directory / name / "0.jpg", photo_directory / "C/0.jpg")
    projects.add_and_collect(project, photo_directory)
    rows = projects.run_curation(project)
    assert {get_verdict(rows[f"{other}/0.jpg"]) for other in "ABC"} == {("review", "label_conflict")}
    assert rows[f"{name}/0.jpg"]["state"] == "kept"
    commit_decisions(project, [decisions.DecisionRequest(rows["A/0.jpg"]["id"], ReviewAction.KEEP)], "tester")
    rows = projects.run_curation(project)
    assert [get_verdict(rows[f"{other}/0.jpg"]) for other in "AB"] == [("kept", None), ("dropped", "label_conflict")]


def test_run_curation_drops_better_duplicate_of_rejected_photo(project, photo_directory):
    [name] = projects.copy_lfw_people(photo_directory, 1)
    Image.open(projects.get_lfw_photo_path(name, 7)).resize((170, 170)).save(photo_directory / name / "small.jpg")
    projects.add_and_collect(project, photo_directory)
    commit_decisions(
        project,
        [decisions.DecisionRequest(projects.run_curation(project)[f"{name}/small.jpg"]["id"], ReviewAction.DROP)],
        "tester",
    )
    shutil.copyfile(projects.get_lfw_photo_path(name, 7), photo_directory / name / "large.jpg")
    projects.add_and_collect(project, photo_directory)
    rows = projects.run_curation(project, detector="hog")
    assert (rows[f"{name}/small.jpg"]["reason"], rows[f"{name}/large.jpg"]["reason"]) == ("rejected", "duplicate")


def test_run_curation_excludes_test_people_by_name_and_face(project, photo_directory, tmp_path):
    same_name, same_face, *_ = projects.copy_lfw_people(photo_directory, 8)
    for directory_name, name in ((same_name.lower(), same_name), ("Someone else", same_face)):
        (tmp_path / "test" / directory_name).mkdir(parents=True)
        for index in (7, 8, 9):
            shutil.copyfile(
                projects.get_lfw_photo_path(name, index), tmp_path / "test" / directory_name / f"t{index}.jpg"
            )
    projects.add_and_collect(project, photo_directory)
    projects.add_and_collect(project, tmp_path / "test", SourceRole.TEST)
    removed = {
        key.split("/")[0] for key, row in projects.run_curation(project).items() if row["reason"] == "test_overlap"
    }
    assert removed == {same_name, same_face}
    with project.catalog.read() as connection:
        by_name, by_face = people.list_lookalikes(connection)
        pair = [require_person_id(connection, name) for name in (same_face, "Someone else")]
    assert (by_name["score"], by_face["other"]) == (None, "Someone else")
    assert by_face["score"] > 4

    decisions.commit_person_decision(project, pair[0], PersonAction.DISTINCT, "tester", pair[1])
    removed = {
        key.split("/")[0] for key, row in projects.run_curation(project).items() if row["reason"] == "test_overlap"
    }
    assert removed == {same_name}


def test_run_curation_excludes_test_name_without_usable_photo(project, photo_directory, tmp_path):
    name, other = projects.copy_lfw_people(photo_directory, 2)
    (tmp_path / "test" / name).mkdir(parents=True)
    Image.new("RGB", (99, 99)).save(tmp_path / "test" / name / "blank.png")
    projects.add_and_collect(project, photo_directory)
    projects.add_and_collect(project, tmp_path / "test", SourceRole.TEST)
    rows = projects.run_curation(project)
    assert (rows[f"{name}/0.jpg"]["reason"], rows[f"{other}/0.jpg"]["reason"]) == ("test_overlap", None)


def test_run_curation_suggests_applies_and_undoes_merge(project, photo_directory):
    name, *_ = projects.copy_lfw_people(photo_directory, 5)
    (photo_directory / "Zed").mkdir()
    for index in range(6, 10):
        shutil.copyfile(projects.get_lfw_photo_path(name, index), photo_directory / "Zed" / f"{index}.jpg")
    projects.add_and_collect(project, photo_directory)
    assert projects.run_curation(project)["Zed/6.jpg"]["name"] == "Zed"
    with project.catalog.read() as connection:
        [suggestion] = people.list_lookalikes(connection)
        alias, person = (require_person_id(connection, person_name) for person_name in ("Zed", name))
    assert {suggestion["person"], suggestion["other"]} == {"Zed", name.replace("_", " ")}
    for action, expected in ((PersonAction.MERGE, name.replace("_", " ")), (PersonAction.DISTINCT, "Zed")):
        decisions.commit_person_decision(project, alias, action, "tester", person)
        assert projects.run_curation(project)["Zed/6.jpg"]["name"] == expected
        with project.catalog.read() as connection:
            assert people.list_lookalikes(connection) == []


def test_run_curation_keeps_masked_faces_but_not_masked_strangers(project, photo_directory):
    people = sorted(requirements.require_shared_path("faces/rof").iterdir())
    for person in people[:24:2]:
        (photo_directory / person.name).mkdir(parents=True)
        for path in sorted(person.glob("bare*"))[:6] + sorted(person.glob("masked*"))[:5]:
            shutil.copyfile(path, photo_directory / person.name / path.name)
    for index, path in enumerate(sorted(requirements.require_shared_path("faces/rmfrd").iterdir())[:24]):
        shutil.copyfile(path, photo_directory / people[2 * (index % 12)].name / f"stranger{index}.jpg")
    projects.add_and_collect(project, photo_directory)
    rows = projects.run_curation(project)
    correct_states, strangers = (
        [row["state"] for key, row in rows.items() if kind in key and row["masked"]]
        for kind in ("/masked", "/stranger")
    )
    assert len(correct_states) > 25
    assert correct_states.count("kept") > len(correct_states) / 2
    assert correct_states.count("dropped") < len(correct_states) / 5
    assert "kept" not in strangers


def test_run_curation_is_idempotent_with_masked_bystanders(project, photo_directory):
    people = sorted(requirements.require_shared_path("faces/rof").iterdir())[:12:2]
    for person in people:
        (photo_directory / person.name).mkdir(parents=True)
        for path in sorted(person.glob("bare*"))[:4] + sorted(person.glob("masked*"))[:2]:
            shutil.copyfile(path, photo_directory / person.name / path.name)
    strangers = sorted(requirements.require_shared_path("faces/lfw/shallow").glob("*/*"))
    for name, wearer in zip(
        projects.copy_lfw_people(photo_directory, 4),
        sorted(requirements.require_shared_path("faces/mfr2/images").iterdir()),
        strict=False,
    ):
        images = [Image.open(path).convert("RGB").resize((250, 250)) for path in (strangers.pop(), *wearer.iterdir())]
        Image.fromarray(np.hstack(images[:4])).save(photo_directory / name / "party.jpg")
    projects.add_and_collect(project, photo_directory)
    first = projects.run_curation(project)
    with project.catalog.read() as connection:
        items = load_tagged_photos(connection, 24, "dlib", PersonDecisions())
    assert any(row["state"] == "review" for key, row in first.items() if "party" in key)
    assert max(len(item.candidates) + len(item.background_faces) for item in items) == 1
    assert projects.run_curation(project) == first


def test_run_curation_reselects_face_in_review_after_new_photos(project, photo_directory):
    *_, name, other = projects.copy_lfw_people(photo_directory, 6)
    for path in [*(photo_directory / name).iterdir(), *(photo_directory / other).iterdir()]:
        path.unlink()
    (photo_directory / name / "party.jpg").write_bytes(
        compose_group_photo(projects.get_lfw_photo_path(other, 7), projects.get_lfw_photo_path(name, 7))
    )
    projects.add_and_collect(project, photo_directory)
    assert projects.run_curation(project)[f"{name}/party.jpg"]["box"][0] > 130
    projects.copy_lfw_people(photo_directory, 5)
    projects.add_and_collect(project, photo_directory)
    row = projects.run_curation(project)[f"{name}/party.jpg"]
    assert (row["state"], row["box"][2] < 130) == ("kept", True)


def test_run_curation_resets_photo_missing_from_store(project, photo_directory):
    [name] = projects.copy_lfw_people(photo_directory, 1, photo_count=4)
    projects.add_and_collect(project, photo_directory)
    project.store.delete(projects.get_rows_by_path(project)[f"{name}/0.jpg"]["sha256"])
    assert get_verdict(projects.run_curation(project)[f"{name}/0.jpg"]) == ("pending", "not_collected")
    projects.add_and_collect(project, photo_directory)
    assert projects.run_curation(project)[f"{name}/0.jpg"]["state"] == "kept"
    with project.catalog.read() as connection:
        assert connection.scalar(select(func.count(Verdict.tag_id))) == 4
