import json
import shutil

import pytest

from curation.errors import FacemillError
from curation.files import run_records
from curation.files.run_records import LineageEntry, RunRecord, RunState, find_affected_runs, get_lineage


def write_run(directory, dataset_hash, init=None, ancestors=None, started="2026-01-02"):
    """Without `ancestors`, the record is as version 0.1.0 wrote it."""
    settings = {"init": init and str(init)}
    record = RunRecord(
        directory, RunState.FINISHED, "arcface", "quick", "v1", dataset_hash, settings, started
    ).to_json()
    del record["ancestors"]
    if ancestors:
        record["ancestors"] = [{"dataset_hash": ancestor, "method": "arcface"} for ancestor in ancestors]
    directory.mkdir(parents=True, exist_ok=True)
    (directory / run_records.RECORD_FILE).write_text(json.dumps(record))
    return directory


def get_hashes(directory):
    return [training.dataset_hash for training in get_lineage(RunRecord.load(directory))]


@pytest.mark.parametrize("ancestors", [None, ["foreign"]])
def test_find_affected_runs_ignores_same_name_in_another_project(tmp_path, ancestors):
    foreign = write_run(tmp_path / "other/runs/arcface-v1", "foreign")
    local = write_run(tmp_path / "project/runs/arcface-v1", "erased")
    write_run(local.with_name("tuned"), "clean", foreign, ancestors)
    assert find_affected_runs(local.parent, {"erased"}, {"clean"}) == [local]


def test_find_affected_runs_follows_hashes_after_parent_is_deleted(tmp_path):
    grandchild = write_run(tmp_path / "runs/grandchild", "clean", tmp_path / "runs/deleted", ["clean", "erased"])
    assert find_affected_runs(tmp_path / "runs", {"erased"}, {"clean"}) == [grandchild]


def test_find_affected_runs_includes_runs_that_cannot_be_ruled_out(tmp_path):
    orphan = write_run(tmp_path / "runs/a", "deleted dataset")
    child = write_run(tmp_path / "runs/b", "clean", orphan, ["deleted dataset"])
    damaged = write_run(tmp_path / "runs/c", "clean")
    (damaged / run_records.RECORD_FILE).write_text("[]")
    write_run(tmp_path / "runs/d", "clean")
    assert find_affected_runs(tmp_path / "runs", set(), {"clean"}) == [orphan, child, damaged]


def test_get_lineage_follows_legacy_paths_after_project_moves(tmp_path):
    first = write_run(tmp_path / "old/runs/first", "1")
    write_run(first.with_name("second"), "2", first / run_records.CHECKPOINT_FILE)
    write_run(first.with_name("third"), "3", "runs/second")
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert get_hashes(tmp_path / "new/runs/third") == ["3", "2", "1"]


def test_get_lineage_is_unknown_when_legacy_parent_was_replaced(tmp_path):
    parent = write_run(tmp_path / "runs/parent", "newer", started="2026-06-01")
    assert get_hashes(write_run(parent.with_name("child"), "own", parent)) == ["own", None]


def test_get_lineage_ends_at_a_cycle(tmp_path):
    run = write_run(tmp_path / "runs/a", "own", tmp_path / "runs/a")
    assert get_hashes(run) == ["own", None]


def test_model_metadata_round_trips_lineage(tmp_path):
    record = RunRecord.load(write_run(tmp_path / "runs/a", "own", "/gone", ["parent"]))
    metadata = run_records.build_model_metadata(record, kept_start=False)
    assert run_records.parse_model_lineage(metadata) == [
        LineageEntry("own", "arcface"),
        LineageEntry("parent", "arcface"),
    ]
    assert run_records.parse_model_lineage({run_records.DATASET_KEY: "own"}) == [LineageEntry("own"), LineageEntry()]


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"state": "finished"}', '{"state": "finished", "ancestors": 3}'])
def test_load_names_damaged_record(tmp_path, text):
    (tmp_path / run_records.RECORD_FILE).write_text(text)
    with pytest.raises(FacemillError, match=r"run\.json is damaged"):
        RunRecord.load(tmp_path)
