from dataclasses import replace

import pytest
import torch

from tests.support.small_runs import open_method
from trainer import checkpoints, weight_update
from trainer.distributed import DistributedContext
from trainer.train_step import StepRunner


def run_first_step(method, loader):
    """Return the step runner, and the change that its first step made to the class centers."""
    initial_centers = method.centres.all_centers.clone()
    step_runner = StepRunner(method, loader)
    (phase,) = method.build_phases()
    step_runner.run_step(phase, 0, 0, *next(step_runner.start_phase(phase, 0, 0)))
    return step_runner, method.centres.all_centers - initial_centers


def open_sgd_method(dataset, precision, clip=0):
    overrides = {"batch": 4, "optimizer": "sgd", "weight_decay": 0, "clip": clip, "machine.precision": precision}
    return open_method("arcface", dataset, overrides)


@pytest.mark.parametrize("clip", [0, 5])
def test_fp16_step_matches_fp32_step(dataset, clip):
    changes = []
    for precision in ("fp32", "fp16"):
        with open_sgd_method(dataset, precision, clip) as (method, loader):
            changes.append(run_first_step(method, loader)[1])
    expected, actual = changes
    assert (actual - expected).norm() < 0.05 * expected.norm()


def test_fp16_overflow_skips_update_and_checkpoint_keeps_scale(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(weight_update, "_INITIAL_LOSS_SCALE", 2.0**40)
    with open_sgd_method(dataset, "fp16") as (method, loader):
        step_runner, change = run_first_step(method, loader)
        assert not change.any()
        checkpoints.save_checkpoint(tmp_path / "checkpoint", 1, method, step_runner.optimizer, step_runner.scaler)
        resumed_runner = StepRunner(method, loader)
        checkpoints.restore_checkpoint(tmp_path / "checkpoint", method, resumed_runner.optimizer, resumed_runner.scaler)
    assert resumed_runner.scaler.get_scale() == 2.0**39


def test_ranks_with_equal_gradients_match_one_process(dataset, monkeypatch):
    with open_sgd_method(dataset, "fp32") as (method, loader):
        run_first_step(method, loader)
        expected = method.state_dict()
    monkeypatch.setattr(DistributedContext, "all_reduce", lambda _, values: values.mul_(2))
    with open_sgd_method(dataset, "fp32") as (method, loader):
        method.context = replace(method.context, world_size=2)
        run_first_step(method, loader)
    torch.testing.assert_close(method.state_dict(), expected)
