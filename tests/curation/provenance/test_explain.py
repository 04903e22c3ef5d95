import json

import pytest
from sqlalchemy import update

from curation.catalog.tables.collection import FetchStatus, Sighting
from curation.datasets.exports.writer import export_dataset
from curation.datasets.format import FrozenDataset
from curation.errors import FacemillError
from curation.provenance.explain import explain_subject, format_explanation
from tests.support import projects
from tests.support.erasure_project import PERSON_DIRECTORY, PERSON_NAME


def test_explain_photo_lists_tags_decisions_and_uses(template, populated_project, facemill, tmp_path):
    export_directory = export_dataset(populated_project, "v1", tmp_path / "out").directory
    photo_path = template.root / "photos" / PERSON_DIRECTORY / "1.jpg"
    photo = json.loads(facemill("-C", populated_project.root, "explain", photo_path, "--json").stdout)
    assert [(tag["person"], tag["state"], tag["model"]) for tag in photo["tags"]] == [(PERSON_NAME, "kept", "dlib")]
    assert [(decision["reviewer"], decision["action"]) for decision in photo["decisions"]] == [("rita", "keep")]
    (dataset,) = photo["datasets"]
    assert (dataset["name"], dataset["runs"][0]["name"]) == ("v1", "first")
    assert dataset["exports"][0]["path"] == str(export_directory)
    assert explain_subject(populated_project, str(photo["tags"][0]["id"]))["sha256"] == photo["sha256"]
    assert explain_subject(populated_project, f"{template.server.url}/0.jpg")["tags"][0]["license"] == "CC BY 4.0"
    datasheet = (export_directory / "README.md").read_text()
    assert "| Fitting masks | dlib's 68 landmarks (Davis King) | non-commercial" in datasheet


def test_explain_person_counts_sources_and_samples(populated_project):
    person = explain_subject(populated_project, "Zebby")
    frozen_names = list(FrozenDataset(populated_project.get_dataset_directory("v1")).read_column("name"))
    assert sum(source["photos"] for source in person["sources"]) == 7
    assert sum(person["datasets"][0]["samples"].values()) == frozen_names.count(PERSON_NAME)


def test_explain_links_run_and_dataset(populated_project):
    expected_hash = FrozenDataset(populated_project.get_dataset_directory("v1")).hash
    dataset = explain_subject(populated_project, "v1")
    assert explain_subject(populated_project, "first")["dataset_now"][0]["hash"] == dataset["hash"] == expected_hash
    assert "  - name: first" in format_explanation(dataset)


def test_explain_rejects_unknown_subject(project):
    with pytest.raises(FacemillError, match="No photo, person"):
        explain_subject(project, "nobody")


def test_format_explanation_escapes_newlines():
    assert list(format_explanation({"caption": "Ann\nlicense: CC0"})) == [r"caption: Ann\nlicense: CC0"]


def test_explain_finds_an_expired_local_photo_by_its_relative_origin(populated_project):
    row = projects.get_rows_by_path(populated_project)[f"{PERSON_DIRECTORY}/1.jpg"]
    with populated_project.catalog.write() as connection:
        connection.execute(
            update(Sighting).filter_by(origin=row["origin"]).values(photo_id=None, status=FetchStatus.FAILED)
        )
    assert [dataset["name"] for dataset in explain_subject(populated_project, str(row["id"]))["datasets"]] == ["v1"]
