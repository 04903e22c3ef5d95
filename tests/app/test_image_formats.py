"""Ordinary files of every format, of which those named hopper are one portrait and no other shows a person's face."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from curation.enums import SourceRole
from tests.support import projects, requirements

pytestmark = pytest.mark.usefixtures("yunet")


@pytest.fixture
def image_directory():
    return requirements.require_shared_path("image-formats")


@pytest.fixture
def expected_reasons(image_directory):
    """Return the rejection reason for each file name, or None for a portrait."""
    names = [path.name for path in image_directory.glob("*/*")]
    return {name: None if "hopper" in name else "not_an_image" if "LICENSE" in name else "no_face" for name in names}


@pytest.fixture
def rows_by_name(project, image_directory):
    projects.add_and_collect(project, image_directory, SourceRole.CLEAN)
    return {Path(row["origin"]).name: row for row in projects.run_curation(project).values()}


def test_curate_finds_faces_only_in_portraits(rows_by_name, expected_reasons):
    copies = {name: row["other"] for name, row in rows_by_name.items() if row["reason"] == "duplicate"}
    assert len(copies) > 15
    assert set(copies.values()) == {row["id"] for row in rows_by_name.values() if row["state"] == "kept"}
    for name, row in rows_by_name.items():
        assert (None if name in copies else row["reason"]) == expected_reasons[name], name


def test_curate_keeps_one_copy_of_the_portrait(rows_by_name):
    assert sum(row["state"] == "kept" for row in rows_by_name.values()) == 1


def test_mask_writes_each_portrait(facemill, image_directory, expected_reasons, tmp_path):
    rows = [
        json.loads(line) for line in facemill("mask", image_directory, tmp_path / "out", "--json").stdout.splitlines()
    ]
    assert {Path(row["origin"]).name: row["reason"] for row in rows} == expected_reasons
    assert len(list(tmp_path.glob("out/*/*"))) == sum(row["masks"] for row in rows) == 19


def test_embed_gives_similar_vectors_for_all_formats(facemill, image_directory, expected_reasons, tmp_path):
    facemill("embed", "dlib", image_directory, tmp_path / "faces.parquet")
    rows = {Path(row["path"]).name: row["embedding"] for row in pq.read_table(tmp_path / "faces.parquet").to_pylist()}
    assert rows.keys() == {name for name, reason in expected_reasons.items() if reason != "not_an_image"}
    cosines = {
        name: sum(a * b for a, b in zip(row, rows["hopper.png"], strict=True)) for name, row in rows.items() if row
    }
    assert cosines.keys() == {name for name, reason in expected_reasons.items() if not reason}
    assert min(cosines.values()) > 0.98
