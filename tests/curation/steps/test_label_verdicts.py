"""Label verdicts on real photos that are hard to judge."""

import shutil
from collections import Counter

import pytest
from PIL import Image

from curation.enums import ReviewAction
from curation.review.decisions import DecisionRequest
from tests.support import projects, requirements
from tests.support.decisions import commit_decisions

pytestmark = pytest.mark.usefixtures("yunet")


@pytest.fixture(params=["dlib", pytest.param("models/mobilefacenet.onnx", marks=pytest.mark.slow)])
def embedder(request):
    return request.param if request.param == "dlib" else str(requirements.require_shared_path(request.param))


def test_run_curation_drops_no_correctly_tagged_profile(project, tmp_path, embedder):
    for path in requirements.require_shared_path("faces/cfp/Data/Images").glob("*/*/*.jpg"):
        person_directory = tmp_path / "photos" / f"Person {path.parts[-3]}"
        person_directory.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, person_directory / f"{path.parent.name}_{path.name}")
    projects.add_and_collect(project, tmp_path / "photos")
    rows = projects.run_curation(project, embedder=embedder, near_duplicates=False)
    profile_states = Counter(row["state"] for key, row in rows.items() if "profile" in key)
    assert profile_states.total() == 80
    assert profile_states["dropped"] == 0
    assert profile_states["kept"] >= 40


def test_run_curation_asks_once_about_placeholder(project, tmp_path):
    projects.copy_lfw_people(tmp_path / "photos", 3, 4)
    [portrait_name] = projects.copy_lfw_people(tmp_path / "portrait", 1, 1, start=3)
    portrait = Image.open(tmp_path / "portrait" / portrait_name / "0.jpg")
    for index in range(20):
        # The baseline has one copy, because any new face changes a cohort this small. The other 19 must not.
        person_directory = tmp_path / ("web" if index else "photos") / f"Name {index}"
        person_directory.mkdir(parents=True)
        portrait.save(person_directory / "placeholder.jpg", quality=70 + index)
    projects.add_and_collect(project, tmp_path / "photos")
    baseline_rows = projects.run_curation(project)
    expected_states = {key: row["state"] for key, row in baseline_rows.items() if "placeholder" not in key}
    projects.add_and_collect(project, tmp_path / "web")
    rows = projects.run_curation(project)
    assert {key: rows.pop(key)["state"] for key in expected_states} == expected_states
    [question] = [row for row in rows.values() if row["state"] != "dropped"]
    assert question["reason"] == "label_conflict"

    commit_decisions(project, [DecisionRequest(question["id"], ReviewAction.DROP)], "tester")
    assert {row["state"] for key, row in projects.run_curation(project).items() if key in rows} == {"dropped"}


@pytest.mark.slow
@pytest.mark.parametrize("stranger_count", [250, 1000])
def test_run_curation_retains_few_true_photos_among_many_strangers(project, tmp_path, embedder, stranger_count):
    name, *_ = projects.copy_lfw_people(tmp_path / "photos", 10)
    stranger_paths = sorted(requirements.require_shared_path("faces/lfw/shallow").glob("*/*.jpg"))[:stranger_count]
    for path in stranger_paths:
        shutil.copyfile(path, tmp_path / "photos" / name / f"stranger_{path.name}")
    projects.add_and_collect(project, tmp_path / "photos")
    rows = projects.run_curation(project, embedder=embedder, near_duplicates=False)
    assert "dropped" not in {rows[f"{name}/{index}.jpg"]["state"] for index in range(6)}
    assert "kept" not in {row["state"] for key, row in rows.items() if "/stranger_" in key}
