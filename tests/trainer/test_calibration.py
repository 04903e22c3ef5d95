import pytest
import torch
from safetensors.torch import load_file

from curation.datasets.format import Split, write_dataset
from tests.support.small_runs import train_small_run
from trainer import calibration, presets, runs
from trainer.backbones.dlib import DlibBackbone
from trainer.distributed import DistributedContext
from trainer.evaluation import models
from trainer.evaluation.holdout import TooFewPeopleError, evaluate_holdout
from trainer.lineage import TrainingDigests
from trainer.train import build_method_and_loader


def test_calibrate_threshold_restores_more_accurate_initial_weights(dataset):
    settings = presets.resolve_preset("arcface", "quick", {})
    method, _ = build_method_and_loader("arcface", settings, dataset, DistributedContext(torch.device("cpu")))
    initial_weights = calibration.snapshot_weights(method)
    method.network.projection.weight.data[2:] = 0
    assert calibration.calibrate_threshold(method, dataset, initial_weights, TrainingDigests(), [])["kept_start"]
    assert torch.equal(method.network.projection.weight, initial_weights["projection.weight"])


@pytest.fixture(scope="module")
def dataset_without_holdout(samples, tmp_path_factory):
    training_samples = [sample for sample in samples if sample.split == Split.TRAIN]
    return write_dataset(tmp_path_factory.mktemp("datasets") / "train", training_samples, {})


@pytest.fixture(scope="module")
def blended_run(dataset_without_holdout, tmp_path_factory):
    """Without a holdout, calibration cannot restore the initial weights."""
    overrides = {"backbone": "dlib", "steps": 2, "lr": 5, "blend": 0.25, "mirror": False}
    return train_small_run("arcface", dataset_without_holdout, tmp_path_factory.mktemp("runs") / "run", overrides)


def test_calibrate_threshold_falls_back_to_training_split(blended_run, dataset_without_holdout):
    assert blended_run.result["holdout"] is None
    assert models.read_threshold(str(blended_run.model)) == blended_run.result["threshold"]
    with pytest.raises(TooFewPeopleError, match=r"freeze\.holdout"):
        evaluate_holdout("dlib", dataset_without_holdout.directory)


def test_blend_weights_interpolates_exported_weights(blended_run):
    trained_weight = load_file(blended_run.folder / runs.CHECKPOINT_FILE)["network.projection.weight"]
    exported_weight = load_file(blended_run.folder / runs.WEIGHTS_FILE)["network.projection.weight"]
    initial_weight = DlibBackbone().projection.weight.detach()
    assert (trained_weight - initial_weight).abs().max() > 1e-4
    assert torch.allclose(exported_weight, initial_weight + 0.25 * (trained_weight - initial_weight), atol=1e-6)
