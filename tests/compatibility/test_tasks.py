"""Task rows in the format of release 0.1 run. The `train` and `curves` kinds are in test_runs.py."""

import json

import pytest

pytestmark = pytest.mark.usefixtures("yunet")


def test_killed_task_reruns(old_project):
    ((kind, arguments),) = old_project.execute_sql("SELECT kind, arguments FROM task WHERE state = 'running'")
    assert not (old_project.root / "datasets/v2").exists()
    old_project.run_task(kind, **json.loads(arguments))
    assert old_project.read_json("datasets/v2/dataset.json")["samples"] > 0


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [("collect", {"sources": [1], "refresh": False}), ("schedule", {}), ("curate", {}), ("preview", {"stamp": "0"})],
)
def test_task_accepts_released_arguments(old_project, release_directory, kind, arguments):
    old_project.execute_sql("UPDATE source SET location = ? WHERE id = 1", str(release_directory / "photos/clean"))
    old_project.run_cli("sources", "pause", 1)
    assert isinstance(old_project.run_task(kind, **arguments), dict)


def test_remove_task_deletes_source(old_project):
    old_project.run_task("remove", source=old_project.query_scalar("SELECT id FROM source WHERE role = 'test'"))
    assert old_project.query_scalar("SELECT count(*) FROM source WHERE role = 'test'") == 0


def test_export_task_records_export(old_project, tmp_path):
    arguments = {"name": "v1", "format": "webdataset", "recipient": "B lab", "pseudonyms": True, "groups": False}
    old_project.run_task("export", out=str(tmp_path / "export"), **arguments)
    statement = "SELECT dataset, format, recipient, pseudonyms FROM export WHERE path = ?"
    assert old_project.execute_sql(statement, str(tmp_path / "export")) == [("v1", "webdataset", "B lab", 1)]


def test_erase_task_accepts_stamp_of_reach_task(old_project):
    person_id = old_project.get_person_id("volunteer 12")
    progress = old_project.run_task("reach", person=person_id)
    old_project.run_task("erase", person=person_id, stamp=progress["stamp"])
    assert old_project.query_scalar("SELECT count(*) FROM person WHERE name = 'volunteer 12'") == 0
