"""One variant and seed as an ordinary run, on the comparison's budget."""

import hashlib
import json

from app.compare.plan import Variant
from app.services import stages
from curation.datasets.format import FrozenDataset
from curation.project import Project
from curation.runtime.progress import print_notice
from trainer import runs
from trainer.runs import Run, RunState
from trainer.settings import TrainingSettings, get_identifying_values


def train_variant(project: Project, variant: Variant, dataset: FrozenDataset, seed: int, budget: int) -> Run:
    """Train `variant` with `seed` on `budget` faces, or return the equivalent finished run."""
    from trainer import initialization

    overrides = runs.resolve_init_path(variant.settings | {"seed": seed}, project.runs_directory)
    settings = initialization.resolve_settings(variant.method, variant.preset, overrides, dataset)
    run_directory = project.get_run_directory(derive_run_name(variant.method, settings, dataset, budget))
    if runs.is_run_directory(run_directory) and (run := runs.read(run_directory)).state == RunState.FINISHED:
        return run
    print_notice(f"Training {variant.name!r}, seed {seed}, as {run_directory.name}.")
    overrides["steps"] = _compute_step_count(budget, variant.method, settings, dataset)
    return stages.train_model(
        project, variant.method, dataset.directory.name, run_directory.name, variant.preset, overrides
    )


def derive_run_name(method: str, settings: TrainingSettings, dataset: FrozenDataset, budget: int) -> str:
    """Hash everything that determines a run's result into its name, so that equivalent runs are shared."""
    hash_inputs = [dataset.hash, budget, get_identifying_values(settings) | {"machine": None, "seed": None}]
    return f"compare-{method}-{hashlib.sha256(json.dumps(hash_inputs).encode()).hexdigest()[:8]}-seed{settings.seed}"


def _compute_step_count(budget: int, method: str, settings: TrainingSettings, dataset: FrozenDataset) -> int:
    """The length of a run that reads `budget` faces. The generator's steps read none, and an episode is no batch."""
    import torch

    from trainer.distributed import DistributedContext
    from trainer.train import build_method

    phases = build_method(method, settings, dataset, DistributedContext(torch.device("cpu"))).build_phases()
    batch_sizes = [len(phase.sample_batch(0, 1).faces) if method == "webly" else settings.batch for phase in phases]
    faces_read_count = sum(
        phase.steps * batch_size for phase, batch_size in zip(phases, batch_sizes, strict=True) if phase.needs_images
    )
    return max(1, round(sum(phase.steps for phase in phases) * budget / faces_read_count))
