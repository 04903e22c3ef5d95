import json
import shutil

import pytest
from PIL import Image, ImageFilter
from sqlalchemy import select, update

from curation.catalog.tables.analysis import FaceRow
from curation.catalog.tables.splits import PersonSplit
from curation.config.settings import FreezeSettings, GroupSettings
from curation.datasets.format import FrozenDataset
from curation.datasets.planner import plan_dataset
from curation.enums import SourceRole
from curation.errors import FacemillError
from curation.project import Project
from curation.reports.search import PhotoFilter, search_photos
from tests.support import projects
from tests.support.released_api import invoke_cli

BLUR_REASON = "that are blurred (freeze.max_blur = 0.82)"


@pytest.fixture(scope="module")
def template_root(tmp_path_factory, yunet):
    """A curated `project` of 7 people with 4 photos each. Every `0.jpg` is blurred, and all of the first person's."""
    root = tmp_path_factory.mktemp("quality")
    names = projects.copy_lfw_people(root / "photos", 7, 4)
    for path in {*root.glob("photos/*/0.jpg"), *root.glob(f"photos/{names[0]}/*")}:
        Image.open(path).filter(ImageFilter.GaussianBlur(2)).save(path, quality=90)
    projects.create_curated_project(root, {"photos": SourceRole.CLEAN})
    return root


@pytest.fixture
def project(template_root, tmp_path):
    return Project(shutil.copytree(template_root / "project", tmp_path / "project"))


def create_plan(project, **values):
    with project.catalog.read() as connection:
        return plan_dataset(project, connection, "dlib", FreezeSettings(**values), GroupSettings())


def list_blurred_ids(project):
    with project.catalog.read() as connection:
        return search_photos(connection, PhotoFilter(quality="Blurred"), 0, 100, {})[0]


def get_expected_blurred_ids(project):
    rows_by_path = projects.get_rows_by_path(project)
    first_name = min(rows_by_path).partition("/")[0]
    return sorted(row["id"] for path, row in rows_by_path.items() if path.endswith("/0.jpg") or first_name in path)


def test_curate_measures_blur_of_faces_from_earlier_release(project):
    expected_rows = projects.get_rows_by_path(project)
    assert list_blurred_ids(project) == get_expected_blurred_ids(project)
    with project.catalog.write() as connection:
        connection.execute(update(FaceRow).values(blur=None))
    assert len(set(list_blurred_ids(project)) ^ set(get_expected_blurred_ids(project))) <= 2  # by sharpness

    counts = {}
    for path, row in projects.run_curation(project, counts=counts).items():
        assert row["blur"] == pytest.approx(expected_rows[path]["blur"], abs=0.01)
        assert row["sharpness"] == expected_rows[path]["sharpness"]
    assert (counts["analyse"], counts["measure_blur"] >= len(expected_rows)) == (0, True)


@pytest.mark.parametrize(
    ("setting", "field"),
    [
        ("min_size", "size"),
        ("max_blur", "blur"),
        ("max_yaw", "yaw"),
        ("max_pitch", "pitch"),
        ("min_exposure", "exposure"),
        ("max_exposure", "exposure"),
    ],
)
def test_plan_dataset_applies_quality_limit_without_changing_splits(project, setting, field):
    values_by_id = {row["id"]: abs(row[field]) for row in projects.get_rows_by_path(project).values()}
    limit = sum(sorted(values_by_id.values())[13:15]) / 2
    unfiltered_plan = create_plan(project)
    plan = create_plan(project, **{setting: limit})
    excluded_ids = {
        tag_id
        for tag_id in unfiltered_plan.entries.tag_id.tolist()
        if (values_by_id[tag_id] > limit) == setting.startswith("max")
    }
    assert set(plan.entries.tag_id) == set(unfiltered_plan.entries.tag_id) - excluded_ids
    assert [count for reason, count in plan.excluded_counts.items() if setting in reason] == [len(excluded_ids)]
    assert plan.splits == unfiltered_plan.splits
    assert any(split.is_holdout for split in plan.splits.values())


def test_freeze_counts_and_explains_filtered_faces(project):
    result = invoke_cli("-C", project.root, "freeze", "sharp", "--max-blur", 0.82, "--mask-share", 0)
    blurred_ids = get_expected_blurred_ids(project)
    assert f"Left out: {len(blurred_ids)} faces {BLUR_REASON}" in result.stdout
    dataset = FrozenDataset(project.get_dataset_directory("sharp"))
    assert len(dataset) == 28 - len(blurred_ids)
    assert "max_yaw" not in dataset.info["settings"]["freeze"]  # it would change the fingerprints of old datasets
    with project.catalog.read() as connection:
        assert len(connection.scalars(select(PersonSplit.person_id)).all()) == 7

    record = json.loads(invoke_cli("-C", project.root, "explain", blurred_ids[-1], "--json").stdout)
    assert record["filtered_from"] == [
        {"dataset": "sharp", "id": blurred_ids[-1], "why": f"It leaves out faces {BLUR_REASON}."}
    ]
    (row,) = [row for row in projects.get_rows_by_path(project).values() if row["id"] == blurred_ids[-1]]
    assert record["tags"][0]["score"] == row["score"] > 2

    result = invoke_cli("-C", project.root, "freeze", "empty", "--min-size", 5000)
    assert "28 that are too small (freeze.min_size = 5000)" in str(result.exception)


@pytest.mark.parametrize(
    "values",
    [{"min_size": -1}, {"max_blur": 2}, {"max_yaw": float("nan")}, {"min_exposure": 0.6, "max_exposure": 0.4}],
)
def test_freeze_settings_reject_invalid_quality_limit(values):
    with pytest.raises(FacemillError, match=f"freeze.{next(iter(values))} must be"):
        FreezeSettings(**values)
