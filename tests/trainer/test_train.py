import os
import shutil
from itertools import combinations

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from curation.datasets.format import Subset
from curation.errors import FacemillError
from curation.faces.embedding import embedders
from tests.support.small_runs import SMALL_RUN_OVERRIDES, train_small_run
from trainer import inference, presets, runs
from trainer.distributed import DistributedContext
from trainer.evaluation import models, relation
from trainer.evaluation.holdout import evaluate_holdout
from trainer.evaluation.protocols.base import BenchmarkConfig
from trainer.evaluation.suite import EvaluationSuite
from trainer.registry import METHODS
from trainer.train import build_method_and_loader, train_model
from trainer.train_step import StepRunner

NO_AUGMENTATION = dict.fromkeys(("masks", "jitter", "colour", "blur", "erase"), 0)


@pytest.fixture(scope="module")
def webly_run(dataset, tmp_path_factory):
    overrides = {"steps": 40, "epochs": 12, "webly.ways": 5, "data": NO_AUGMENTATION, "machine.precision": "fp32"}
    return train_small_run("webly", dataset, tmp_path_factory.mktemp("runs") / "webly", overrides)


def test_train_model_reduces_loss(webly_run):
    losses = [record["margin_loss"] for record in webly_run.metrics() if record["phase"] == "stage I"]
    assert np.mean(losses[-8:]) < np.mean(losses[:3]) / 2


def test_train_model_writes_record_events_and_card(webly_run, dataset):
    assert (webly_run.dataset_hash, webly_run.settings["seed"]) == (dataset.hash, 0)
    assert (webly_run.step, webly_run.total) == (40, 40)
    events = EventAccumulator(str(webly_run.folder / "tensorboard"), {"tensors": 0}).Reload()
    logged_steps = [event.step for tag in ("stage I/loss", "stage II/loss") for event in events.Tensors(tag)]
    assert logged_steps == list(range(1, 41))
    card_text = (webly_run.folder / runs.MODEL_CARD_FILE).read_text()
    assert dataset.hash in card_text
    assert f"{models.read_threshold(str(webly_run.model)):.4f}" in card_text
    holdout = evaluate_holdout(str(webly_run.model), dataset.directory)
    assert holdout.accuracy == webly_run.result["holdout"]["accuracy"]


def test_train_model_exports_onnx_that_matches_pytorch(webly_run, dataset):
    settings = presets.resolve_preset("webly", "quick", SMALL_RUN_OVERRIDES)
    method, _ = build_method_and_loader("webly", settings, dataset, DistributedContext(torch.device("cpu")))
    weights = load_file(webly_run.folder / runs.WEIGHTS_FILE)
    assert not method.eval().load_state_dict(weights, strict=False).unexpected_keys
    embedder = embedders.OnnxEmbedder(webly_run.model, 1)
    alignment = embedder.alignment
    assert alignment == method.network.alignment
    crops = np.stack([alignment.crop_face(dataset.read_pixels(row), dataset.read_face(row)) for row in (0, 2, 7)])
    images = torch.from_numpy(crops).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.no_grad():
        expected_embeddings, features = method.network.embed_images(images, settings.mirror)
        expected_scores = method.relation.compute_logits(features, features.roll(-1, 0)).sigmoid()

    np.testing.assert_allclose(embedder(crops), expected_embeddings, atol=1e-5)
    scorer = relation.load_relation_scorer(str(webly_run.model))
    vectors = relation.FeatureEmbedder(str(webly_run.model))(crops)
    vectors = np.concatenate([vectors, np.full_like(vectors[:1], np.nan)])
    scores = scorer(vectors, np.array([0, 1, 2, 0]), np.array([1, 2, 0, 3]))
    np.testing.assert_allclose(scores, [*expected_scores, np.nan], atol=1e-4)
    assert scorer.threshold == 0.5


def test_relation_scorer_decides_match_and_evaluation(webly_run, portraits, tmp_path):
    model = str(webly_run.model)
    photos = portraits[0][0], portraits[1][0]
    score = inference.match_photos(model, *photos, None).relation
    assert inference.match_photos(model, *photos, score - 1e-4, scorer="relation").match
    assert not inference.match_photos(model, *photos, score + 1e-4, scorer="relation").match

    for person_index, paths in enumerate(portraits[:4]):
        (tmp_path / str(person_index)).mkdir()
        for path in paths[:3]:
            shutil.copy(path, tmp_path / str(person_index))
    (tmp_path / "pairs.txt").write_text(
        "".join(
            f"{first.relative_to(tmp_path)} {second.relative_to(tmp_path)} {int(first.parent == second.parent)}\n"
            for first, second in combinations(sorted(tmp_path.glob("*/*")), 2)
        )
    )
    suite = EvaluationSuite(
        [
            BenchmarkConfig(protocol="paths", pairs=tmp_path / "pairs.txt", images=tmp_path),
            BenchmarkConfig(protocol="all-pairs", images=tmp_path),
        ]
    )
    listed, all_pairs = (entry.result for entry in suite.measure_models({"run": model}, scorer="relation"))
    assert "a relation score of" in str(listed)
    assert all_pairs.roc == listed.roc
    assert listed.threshold != next(suite.measure_models({"run": model})).result.threshold
    with pytest.raises(FacemillError, match="Only a webly run"):
        next(suite.measure_models({"run": model, "dlib": "dlib"}, scorer="relation"))


@pytest.mark.usefixtures("without_export")
def test_train_model_with_init_loads_network_and_creates_head(webly_run, write_filtered_dataset, tmp_path):
    smaller_dataset = write_filtered_dataset(lambda sample: sample.label not in (0, 1, 6))
    overrides = {"init": str(webly_run.folder), "steps": 2, "lr": 0, "webly.lr": 0}
    tuned_run = train_small_run("webly", smaller_dataset, tmp_path / "tuned", overrides)
    checkpoint = load_file(tuned_run.folder / runs.CHECKPOINT_FILE)
    assert len(checkpoint["centres.active"]) == 8
    key = "network.projection.0.weight"
    assert torch.equal(checkpoint[key], load_file(webly_run.folder / runs.WEIGHTS_FILE)[key])
    with pytest.raises(FacemillError, match="another kind of network"):
        train_small_run("arcface", smaller_dataset, tmp_path / "incompatible", overrides)


def test_train_model_allows_only_machine_changes_on_resume(webly_run, dataset, write_filtered_dataset):
    resumed_run = train_model("webly", dataset.directory, webly_run.folder, overrides={"machine.threads": 2})
    assert resumed_run == runs.read(webly_run.folder)
    other_dataset = write_filtered_dataset(lambda sample: sample.label != 0)
    with pytest.raises(FacemillError, match="another method and dataset and lr"):
        train_model("arcface", other_dataset.directory, webly_run.folder, overrides={"lr": 1})


def test_train_model_rejects_directory_with_other_files(dataset):
    with pytest.raises(FacemillError, match="holds other files"):
        train_model("arcface", dataset.directory, dataset.directory)


@pytest.mark.usefixtures("without_export")
def test_train_model_defaults_to_quick_preset(dataset, tmp_path):
    run = train_model("arcface", dataset.directory, tmp_path / "run", overrides=SMALL_RUN_OVERRIDES | {"steps": 1})
    assert run.preset == "quick"


def test_train_model_reports_damaged_shard_from_loader_worker(write_filtered_dataset, tmp_path):
    damaged_dataset = write_filtered_dataset(lambda sample: True)
    os.truncate(damaged_dataset.directory / "shard-00000.bin", 100)
    with pytest.raises(FacemillError, match=r"^\S+shard-00000.bin is damaged"):
        train_small_run("arcface", damaged_dataset, tmp_path / "run", {"machine.workers": 1})


@pytest.mark.parametrize(
    ("method", "predicate", "message"),
    [
        ("arcface", lambda sample: sample.label < 1, "at least 2 people"),
        ("virface", lambda sample: sample.subset != Subset.UNLABELED, "--role unlabeled"),
        ("webly", lambda sample: sample.subset == Subset.CLEAN, "2 web photos each.*webly.web=false"),
        ("webly", lambda sample: sample.subset != Subset.CLEAN, "2 clean photos each"),
    ],
)
def test_train_model_reports_insufficient_data(write_filtered_dataset, tmp_path, method, predicate, message):
    with pytest.raises(FacemillError, match=message) as error_info:
        train_small_run(method, write_filtered_dataset(predicate), tmp_path / "run")
    run = runs.read(tmp_path / "run")
    assert (run.state, run.failure, run.model) == ("failed", str(error_info.value), None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "expected_phases"),
    [("virface", ["supervised", "generator 1", "refine 1"]), ("webly", ["stage I", "stage II"])],
)
def test_train_model_runs_paper_preset_at_full_size(dataset, tmp_path, method, expected_phases):
    # An untrained network's softmax over 11 people cannot detect overlaps, so the threshold is disabled.
    overrides = {"steps": 2, "machine.log_steps": 1, "virface.rounds": 1, "virface.overlap": 1}
    run = train_model(method, dataset.directory, tmp_path / "run", "paper", overrides)
    assert [record["phase"] for record in run.metrics()] == expected_phases
    assert all(0 < record["loss"] < 1000 for record in run.metrics())
    assert run.model.stat().st_size > 150e6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("method", METHODS)
def test_train_model_on_cuda_does_not_synchronize_in_steps(dataset, tmp_path, monkeypatch, method):
    run_step = StepRunner.run_step

    def run_checked_step(self, phase, first_step, step_index, *arguments):
        torch.cuda.set_sync_debug_mode("error" if step_index else "default")  # a phase's first step compiles
        try:
            return run_step(self, phase, first_step, step_index, *arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(StepRunner, "run_step", run_checked_step)
    overrides = {"machine.device": "cuda", "steps": 30, "machine.workers": 2, "margin.sample_rate": 0.1}
    run = train_small_run(method, dataset, tmp_path / "run", overrides)
    holdout = evaluate_holdout(str(run.model), dataset.directory)
    assert holdout.accuracy == pytest.approx(run.result["holdout"]["accuracy"], abs=0.15)
