import signal

import pytest
import torch
from safetensors.torch import load_file

from curation.errors import FacemillError
from tests.support.small_runs import has_same_checkpoint, train_small_run
from trainer import runs
from trainer.distributed import DistributedContext
from trainer.train import train_model
from trainer.train_step import StepRunner

pytestmark = pytest.mark.usefixtures("without_export")

PARTIAL_FC = {"margin.sample_rate": 0.1}


def install_step_hook(monkeypatch, hook):
    """Call `hook` after each step, with the number of completed steps and the `StepRunner`."""
    run_step = StepRunner.run_step

    def run_step_with_hook(self, phase, first_step, step_index, *arguments):
        metrics = run_step(self, phase, first_step, step_index, *arguments)
        hook(first_step + step_index + 1, self)
        return metrics

    monkeypatch.setattr(StepRunner, "run_step", run_step_with_hook)


def list_losses(run):
    return [record["loss"] for record in run.metrics()]


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("virface", {"steps": 10, "optimizer": "sgd"} | PARTIAL_FC),
        ("virface", {"steps": 4, "virface.use": "cluster", "virface.cluster_cosine": 0.9} | PARTIAL_FC),
        ("webly", {"steps": 6} | PARTIAL_FC),
        ("arcface", {"steps": 2, "backbone": "dlib", "data.most_faces": 16}),
    ],
)
def test_loop_interrupted_after_every_step_matches_uninterrupted(dataset, tmp_path, monkeypatch, method, overrides):
    reference_run = train_small_run(method, dataset, tmp_path / "reference", overrides)
    install_step_hook(monkeypatch, lambda step, _: signal.raise_signal(signal.SIGTERM if step % 2 else signal.SIGINT))
    run_directory = tmp_path / "interrupted"
    for step in range(1, reference_run.total + 1):
        with pytest.raises(KeyboardInterrupt):
            train_small_run(method, dataset, run_directory, overrides)
        stopped_run = runs.read(run_directory)
        assert (stopped_run.state, stopped_run.step) == ("stopped", step)
    resumed_run = train_model(method, dataset.directory, run_directory)
    assert has_same_checkpoint(reference_run.folder, resumed_run.folder)
    assert list_losses(resumed_run) == list_losses(reference_run)


def test_loop_fails_when_weights_differ_between_ranks(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(DistributedContext, "broadcast", lambda _, values: values + 1)
    with pytest.raises(FacemillError, match="drifted apart"):
        train_small_run("arcface", dataset, tmp_path / "run", {"steps": 1})


def test_loop_keeps_last_finite_checkpoint(dataset, tmp_path, monkeypatch):
    def inject_nan(step, step_runner):
        if step == 5:
            step_runner.optimizer.param_groups[0]["params"][0].data.fill_(torch.nan)

    install_step_hook(monkeypatch, inject_nan)
    with pytest.raises(FacemillError, match=r"stopped being finite by step 5\. The checkpoint of step 4 is kept"):
        train_small_run("arcface", dataset, tmp_path / "run", {"machine.checkpoint_seconds": 0})
    checkpoint = load_file(tmp_path / "run" / runs.CHECKPOINT_FILE)
    assert checkpoint["step"] == 4
    assert all(tensor.isfinite().all() for tensor in checkpoint.values())


def test_loop_marks_diverged_run_failed(dataset, tmp_path):
    with pytest.raises(FacemillError, match="stopped being finite"):
        train_small_run("arcface", dataset, tmp_path / "run", {"lr": 1e18, "optimizer": "sgd", "steps": 4})
    assert runs.read(tmp_path / "run").state == "failed"
