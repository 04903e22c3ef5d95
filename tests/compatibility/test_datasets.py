"""Datasets and exports of release 0.1 verify, and new ones keep the released schema."""

import json

import pyarrow.parquet as pq
import pytest

from tests.compatibility.golden_files import assert_includes_golden, list_key_paths
from tests.support import released_api


def test_verify_accepts_released_dataset(old_project):
    (report,) = old_project.run_json("verify")
    assert (report["datasets"], report["problems"]) == (1, [])
    assert_includes_golden("dataset_hash", [old_project.read_json("datasets/v1/dataset.json")["hash"]])


def test_verify_rejects_modified_shard(old_project):
    shard_path = old_project.root / "datasets/v1/shard-00000.bin"
    shard_path.write_bytes(shard_path.read_bytes()[:-1] + b"\0")
    result = released_api.invoke_cli("-C", old_project.root, "verify", "--json")
    assert result.exit_code == 1
    assert len(json.loads(result.stdout)["problems"]) == 1


@pytest.mark.usefixtures("yunet")
def test_freeze_writes_released_schema(old_project):
    old_project.run_cli("freeze", "v2", "--balance", "weights", "--mask-share", 0.1, "--holdout", 0.3, "--seed", 1)
    old_schema = pq.read_schema(old_project.root / "datasets/v1/manifest.parquet")
    new_schema = pq.read_schema(old_project.root / "datasets/v2/manifest.parquet")
    assert [field for field in new_schema if field.name in old_schema.names] == list(old_schema)
    assert_includes_golden("dataset_json", list_key_paths(old_project.read_json("datasets/v2/dataset.json")))
    assert_includes_golden("diff_json", list_key_paths(old_project.run_json("diff", "v1", "v2")))


def test_export_reproduces_pseudonyms_and_fields(old_project, tmp_path):
    old_directory, new_directory = old_project.root / "exports/v1", tmp_path / "export"
    old_project.run_cli("export", "v1", new_directory, "--pseudonyms", "--groups", "--size", 32)
    old_pseudonyms, new_pseudonyms = (
        {path.name for path in directory.rglob("person-*") if path.is_dir()}
        for directory in (old_directory, new_directory)
    )
    assert old_pseudonyms
    assert new_pseudonyms == old_pseudonyms
    old_record, new_record = (
        json.loads((path / "export.json").read_bytes()) for path in (old_directory, new_directory)
    )
    assert set(list_key_paths(old_record)) <= set(list_key_paths(new_record))


def test_freeze_seed_matches_release():
    assert_includes_golden("freeze_seed", [str(released_api.derive_freeze_seed(3, "volunteer 01"))])
