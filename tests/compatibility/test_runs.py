"""Stopped runs of release 0.1 resume, and finished runs keep the released files and fields."""

import hashlib
import json
import zlib
from contextlib import chdir
from functools import cache
from unittest import mock

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest
from safetensors import safe_open

from tests.compatibility.golden_files import assert_includes_golden, list_key_paths
from tests.support import released_api

METHODS = ("arcface", "virface", "webly")
BACKBONES = ("small", "resnet50", "resnet101", "iresnet18", "iresnet50", "iresnet100")
RANDOM_STREAM_PURPOSES = {
    "arcface": ("supervised", "masks", "phase", "step", "centres"),
    "virface": ("pool", "generator 2", "refine 2, 0", "refine 2, 1"),
    "webly": ("stage I", "stage II"),
}


def read_checkpoint_shapes(path):
    with safe_open(path, "numpy") as checkpoint:
        keys = checkpoint.keys()
        return {(key, *checkpoint.get_slice(key).get_shape()) for key in keys}


def read_metrics(run_directory):
    return [json.loads(line) for line in (run_directory / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def trained_project(copy_project):
    return copy_project(with_checkpoints=True)


@pytest.fixture(scope="module")
def resume_run(trained_project, release_directory):
    """A function that finishes a method's run once, and returns the seeds that it passed to NumPy."""

    @cache
    def resume_method(method):
        # The runs' `init` paths are relative to `release_directory`.
        with chdir(release_directory), mock.patch.object(np.random, "default_rng", wraps=np.random.default_rng) as spy:
            trained_project.run_cli("train", method, "--dataset", "v1")
        return [call.args[0] for call in spy.call_args_list if call.args]

    return resume_method


@pytest.mark.parametrize("method", METHODS)
def test_train_resumes_stopped_run(trained_project, resume_run, release_directory, method):
    old_directory, new_directory = (
        root / "runs" / f"{method}-v1" for root in (release_directory / "project", trained_project.root)
    )
    old_record = json.loads((old_directory / "run.json").read_bytes())
    assert old_record["state"] == "stopped"
    assert 0 < old_record["step"] < old_record["total"]

    resume_run(method)

    new_record = json.loads((new_directory / "run.json").read_bytes())
    assert (new_record["state"], new_record["step"]) == ("finished", old_record["total"])
    old_metrics, new_metrics = read_metrics(old_directory), read_metrics(new_directory)
    assert new_metrics[: len(old_metrics)] == old_metrics  # a restart would log other timings
    old_shapes, new_shapes = (
        read_checkpoint_shapes(directory / "checkpoint.safetensors") for directory in (old_directory, new_directory)
    )
    assert old_shapes <= new_shapes


@pytest.mark.parametrize("method", METHODS)
def test_finished_run_keeps_released_names(trained_project, resume_run, method):
    resume_run(method)
    run_directory = trained_project.root / "runs" / f"{method}-v1"
    metrics = read_metrics(run_directory)
    lines = [
        *(f"file {path.name}" for path in run_directory.glob("[!.]*")),
        *(f"run.json {path}" for path in list_key_paths(json.loads((run_directory / "run.json").read_bytes()))),
        *(f"metrics.jsonl {path}" for path in list_key_paths(metrics)),
        *(f"phase {row['phase']}" for row in metrics),
    ]
    for path in run_directory.glob("*.onnx"):
        model = onnx.load(path)
        lines += [f"{path.name} input {value.name}" for value in model.graph.input]
        lines += [f"{path.name} output {value.name}" for value in model.graph.output]
        for entry in model.metadata_props:
            value = json.loads(entry.value) if entry.value.startswith("{") else None
            lines += [f"{path.name} metadata {key_path}" for key_path in list_key_paths({entry.key: value})]
    assert_includes_golden(f"run_{method}", lines)


@pytest.mark.parametrize("method", METHODS)
def test_resumed_run_keeps_random_stream_purposes(resume_run, method):
    checksums = {seed[1] for seed in resume_run(method) if isinstance(seed, list) and len(seed) > 1}
    assert [name for name in RANDOM_STREAM_PURPOSES[method] if zlib.crc32(name.encode()) not in checksums] == []


def test_backbones_keep_checkpoint_keys():
    """A checkpoint loads only if its keys and shapes match exactly, so one hash pins each network."""
    networks = [(backbone, streams) for backbone in BACKBONES for streams in (None, "both")]
    lines = []
    for backbone, streams in [*networks, ("small", "spatial"), ("small", "dct"), ("dlib", None)]:
        shapes = released_api.get_backbone_shapes(backbone, streams)
        digest = hashlib.sha256(json.dumps(shapes, sort_keys=True).encode()).hexdigest()[:16]
        lines.append(f"{backbone} streams={streams} tensors={len(shapes)} {digest}")
    assert_includes_golden("backbones", lines)


def test_train_and_curves_tasks_accept_released_arguments(trained_project, resume_run):
    resume_run("arcface")
    arguments = {"method": "arcface", "dataset": "v1", "preset": "quick", "overrides": {}, "run": "arcface-v1"}
    assert trained_project.run_task("train", **arguments)["run"] == "arcface-v1"
    trained_project.run_task("curves", names=["arcface-v1"])


def test_explain_keeps_json_fields(trained_project, resume_run):
    resume_run("arcface")
    subjects = {"run": "arcface-v1", "dataset": "v1", "person": "volunteer 08", "photo": "1"}
    records = {kind: trained_project.run_json("explain", subject, "--as", kind) for kind, subject in subjects.items()}
    assert_includes_golden("explain_json", list_key_paths(records))


@pytest.mark.usefixtures("yunet")
def test_match_keeps_json_fields(trained_project, resume_run, release_directory):
    resume_run("webly")
    photo_paths = sorted((release_directory / "photos/test/volunteer 12").iterdir())
    assert_includes_golden(
        "match_json", list_key_paths(trained_project.run_json("match", "webly-v1", *photo_paths[:2]))
    )


@pytest.mark.usefixtures("yunet")
def test_embed_populates_released_columns(old_project, release_directory, tmp_path):
    old_project.run_cli("embed", "dlib", release_directory / "photos/web/volunteer 11", tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet")
    lines = [f"{field.name} {field.type} nulls={table[field.name].null_count}" for field in table.schema]
    assert_includes_golden("embed_columns", lines + [f"metadata {key.decode()}" for key in table.schema.metadata])


def test_compare_keeps_run_names_and_json_fields(old_project, tmp_path):
    """`compare` reuses a finished run by its name, which hashes the dataset and every training setting."""
    (tmp_path / "plan.toml").write_text(
        'seeds = 1\nbudget = 4\nmethod = "arcface"\npreset = "quick"\ndataset = "v1"\nbackbone = "small"\nbatch = 4\n'
        'machine = { device = "cpu", threads = 1, workers = 0 }\n'
        '[variants.first]\n[variants.second]\nagainst = "first"\nshallow = { people = 1, photos = 2 }\n'
    )
    (output,) = old_project.run_json("compare", tmp_path / "plan.toml")
    variants = output["variants"]
    assert_includes_golden("compare_names", [*variants["first"]["runs"], variants["second"]["dataset"]])
    assert_includes_golden("compare_json", list_key_paths(output))
