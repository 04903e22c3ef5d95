"""Training runs that are small enough for tests."""

import json
from contextlib import closing, contextmanager
from typing import NamedTuple
from unittest import mock

import torch
from safetensors.torch import load_file

from trainer import distributed, export, presets, runs, schedule
from trainer.data.sampling import BatchIndices
from trainer.train import build_method_and_loader, train_model
from trainer.train_step import StepRunner

SMALL_RUN_OVERRIDES = {
    "backbone": "small",
    "batch": 8,
    "steps": 14,
    "epochs": 2,
    "virface": {"epochs": 2, "generator_epochs": 1, "overlap": 0.99},
    "webly": {"epochs": 2, "ways": 3, "queries": 2},
    "data": {"masks": 0.3, "mask_epochs": 1},
    "machine": {"device": "cpu", "threads": 1, "workers": 0, "log_steps": 1},
}


class CompletedStep(NamedTuple):
    phase_name: str
    batch_indices: BatchIndices
    metrics: dict


def train_small_run(method, dataset, run_directory, overrides=None):
    overrides = presets.merge_overrides(SMALL_RUN_OVERRIDES, overrides or {})
    return train_model(method, dataset.directory, run_directory, "quick", overrides)


def skip_export():
    """Return a context in which runs finish without model files or a card, which saves seconds per run."""
    return mock.patch.object(export, "export_run")


def build_trainer_arguments(method, dataset, run_directory, overrides=None):
    """Return the arguments with which `python -m trainer` does the same as `train_small_run`."""
    arguments = [method, "--dataset", str(dataset.directory), "--out", str(run_directory), "--preset", "quick"]
    for name, value in presets.merge_overrides(SMALL_RUN_OVERRIDES, overrides or {}).items():
        if isinstance(value, dict):
            arguments += [f"--set={name}.{key}={json.dumps(item)}" for key, item in value.items()]
        else:
            arguments.append(f"--set={name}={json.dumps(value)}")
    return arguments


def has_same_checkpoint(first_directory, second_directory):
    """Whether two runs' weights, buffers and optimizer state are bitwise equal."""
    first_state = load_file(first_directory / runs.CHECKPOINT_FILE)
    second_state = load_file(second_directory / runs.CHECKPOINT_FILE)
    return first_state.keys() == second_state.keys() and all(
        torch.equal(first_state[name], second_state[name]) for name in first_state
    )


@contextmanager
def open_method(method_name, dataset, overrides=None):
    """Yield a method with the settings of a 7-step run without masks, and its loader."""
    overrides = presets.merge_overrides(SMALL_RUN_OVERRIDES, {"steps": 7, "data.masks": 0}, overrides or {})
    settings = presets.resolve_preset(method_name, "quick", overrides)
    with distributed.init_distributed(settings.machine) as context:
        method, loader = build_method_and_loader(method_name, settings, dataset, context)
        with closing(loader):
            yield method, loader


def iter_steps(method, loader):
    """Run the steps of `method` without a run directory, and yield a `CompletedStep` after each."""
    step_runner = StepRunner(method, loader)
    for phase_index, phase in enumerate(schedule.scale_phases(method.build_phases(), method.settings)):
        first_step = 100 * phase_index
        for step_index, (batch_indices, crops) in enumerate(step_runner.start_phase(phase, first_step, 0)):
            metrics = step_runner.run_step(phase, first_step, step_index, batch_indices, crops)
            yield CompletedStep(phase.name, batch_indices, metrics)
