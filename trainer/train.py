"""Starts or resumes a run: trains it, calibrates its threshold and exports its model."""

import pkgutil
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from types import MappingProxyType

import torch

from curation.config import loader
from curation.datasets.format import FrozenDataset
from curation.errors import FacemillError
from curation.files import run_records
from curation.layout import list_datasets
from curation.runtime.progress import print_notice
from trainer import calibration, distributed, export, initialization, lineage, presets, runs, signals
from trainer.data.loader import BatchLoader
from trainer.data.training_set import TrainingSet
from trainer.distributed import DistributedContext
from trainer.loop import TrainingLoop
from trainer.methods.base import TrainingMethod
from trainer.registry import METHODS, Overrides
from trainer.runs import Run, RunState
from trainer.settings import TrainingSettings
from trainer.train_step import translate_out_of_memory


def train_model(
    method: str,
    dataset_directory: Path,
    run_directory: Path,
    preset: str | None = None,
    overrides: Overrides = MappingProxyType({}),
) -> Run:
    """Train `method` into `run_directory`, or resume the run there with its original settings, and return the run.

    For a new run, `preset` defaults to `quick`. After SIGINT or SIGTERM, this saves a checkpoint and raises
    KeyboardInterrupt. Under torchrun, only rank 0 exports the model and returns a finished run.
    """
    dataset = FrozenDataset(dataset_directory)
    run, settings = _prepare_run(method, dataset, run_directory, preset, overrides)
    if run.state == RunState.FINISHED:
        print_notice(f"The run {run_directory.name} has finished already. Choose another name to train again.")
        return run
    with (
        signals.raise_on_signals(),
        distributed.init_distributed(settings.machine) as context,
        ExitStack() as exit_stack,
    ):
        if run.step and run.processes != context.world_size:
            raise FacemillError(
                f"The run {run_directory.name} began on {run.processes} processes, not {context.world_size}. "
                "Resume it with the same number."
            )
        if context.is_main_process:
            exit_stack.enter_context(runs.lock_run(run_directory))
        context.barrier()
        run = replace(run, state=RunState.RUNNING, failure=None, processes=context.world_size)
        if context.is_main_process:
            if not (run_directory / runs.CHECKPOINT_FILE).exists():
                initialization.store_initial_model(run_directory, settings, dataset)
            run = _record_lineage(run, settings, dataset)
        context.barrier()
        try:
            with translate_out_of_memory():
                return _execute_run(run, settings, dataset, context)
        except BaseException as error:
            if context.is_main_process:
                _record_termination(run_directory, error)
            raise


def _record_lineage(run: Run, settings: TrainingSettings, dataset: FrozenDataset) -> Run:
    """Save and return `run` with its ancestors, and save the digests of its and their training data."""
    digests = lineage.TrainingDigests.from_dataset(dataset, run.method)
    ancestors = []
    if (run.folder / runs.CHECKPOINT_FILE).exists():
        ancestors = run_records.get_lineage(run)[1:]
        digests |= lineage.collect_run_digests(run, dataset)
    sibling_datasets = list_datasets(dataset.directory.parent)
    if settings.init is not None:
        # A resumed run reloads a parent run for anchoring and blending, and it may have been replaced since.
        init_path = Path(settings.init).absolute()
        ancestors += run_records.get_source_lineage(init_path)
        digests |= lineage.collect_source_digests(init_path, sibling_datasets)
    stored_lineage = initialization.read_stored_lineage(run.folder)
    digests |= lineage.collect_digests(stored_lineage, None, sibling_datasets)
    ancestors = list(dict.fromkeys(ancestors + stored_lineage))
    run = replace(run, ancestors=ancestors)
    run.save()
    digests.save(run.folder)
    return run


def build_method(
    method: str, settings: TrainingSettings, dataset: FrozenDataset, context: DistributedContext
) -> TrainingMethod:
    """Construct the method named `method`, on the CPU and without applying `settings.init`."""
    method_class: type[TrainingMethod] = pkgutil.resolve_name(METHODS[method].class_path)
    training_set = TrainingSet(dataset, method_class.get_subsets(settings), settings.data, settings.seed)
    return method_class(initialization.resolve_source(settings, dataset), training_set, context)


def build_method_and_loader(
    method: str, settings: TrainingSettings, dataset: FrozenDataset, context: DistributedContext
) -> tuple[TrainingMethod, BatchLoader]:
    """Return the method, with its seeded initial weights on `context.device`, and a loader that the caller closes."""
    torch.manual_seed(settings.seed)
    model = build_method(method, settings, dataset, context)
    model.load_initial_weights()
    model.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model, BatchLoader(dataset, model.training_set, model.network.alignment, settings, context)


def _execute_run(run: Run, settings: TrainingSettings, dataset: FrozenDataset, context: DistributedContext) -> Run:
    """Run the remaining steps. On rank 0, then blend, calibrate and export the model."""
    stored_settings = initialization.use_stored_model(run.folder, settings)
    model, data_loader = build_method_and_loader(run.method, stored_settings, dataset, context)
    if context.is_main_process:
        print_notice(_describe_choice(run, settings, model))
    initial_weights = calibration.snapshot_weights(model) if settings.anchor or settings.blend < 1 else None
    with closing(data_loader):
        training_loop = TrainingLoop(run, model, data_loader)
        training_loop.run_phases()
    if context.is_main_process:
        if initial_weights is not None:
            calibration.blend_weights(model, initial_weights)
        digests = lineage.collect_run_digests(run, dataset)
        result = calibration.calibrate_threshold(model, dataset, initial_weights, digests, run.ancestors)
        export.export_run(training_loop.run, model, result)
        training_loop.update_run(state=RunState.FINISHED, result=result)
    return training_loop.run


def _describe_choice(run: Run, settings: TrainingSettings, model: TrainingMethod) -> str:
    face_count = len(model.training_set)
    limit_note = ", the limit of data.most_faces" if face_count == settings.data.most_faces else ""
    return (
        f"Starting from {initialization.describe_source(settings)}: {run.method} with the preset {run.preset}, on "
        f"{face_count:,} faces{limit_note}."
    )


def _record_termination(run_directory: Path, error: BaseException) -> None:
    """Mark the run as stopped after a KeyboardInterrupt, or as failed after any other `error`."""
    if isinstance(error, KeyboardInterrupt):
        replace(runs.read(run_directory), state=RunState.STOPPED).save()
        print_notice(f"Stopped. The same command resumes {run_directory.name}.")
    else:
        failure = str(error) if isinstance(error, FacemillError) else f"{type(error).__name__}: {error}"
        replace(runs.read(run_directory), state=RunState.FAILED, failure=failure).save()


def _prepare_run(
    method: str, dataset: FrozenDataset, run_directory: Path, preset: str | None, overrides: Overrides
) -> tuple[Run, TrainingSettings]:
    """Return the run to resume or a new one, and its settings. A run without a checkpoint or a result is replaced."""
    if runs.is_run_directory(run_directory):
        existing_run = runs.read(run_directory)
        if existing_run.erased:
            raise FacemillError(
                f"The run {run_directory.name} trained on data that was erased on {existing_run.erased}, so it "
                "cannot resume. Choose a new name."
            )
        if existing_run.state == RunState.FINISHED or (run_directory / runs.CHECKPOINT_FILE).exists():
            return existing_run, _resolve_resume_settings(existing_run, method, dataset, preset, overrides)
    elif run_directory.exists() and any(not path.name.startswith(".") for path in run_directory.iterdir()):
        raise FacemillError(f"{run_directory} holds other files. Choose an empty or a new directory for the run.")
    preset = preset or presets.DEFAULT_PRESET
    settings = initialization.resolve_settings(method, preset, overrides, dataset)
    initialization.reject_erased_embedder(settings, dataset, run_directory.parent)
    run = Run(
        folder=run_directory,
        state=RunState.RUNNING,
        method=method,
        preset=preset,
        dataset=dataset.directory.name,
        dataset_hash=dataset.hash,
        settings=asdict(settings),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    return run, settings


def _resolve_resume_settings(
    run: Run, method: str, dataset: FrozenDataset, preset: str | None, overrides: Overrides
) -> TrainingSettings:
    """Return `run`'s settings with `overrides`. Raises FacemillError if the arguments change more than `machine`."""
    original_settings = loader.apply_overrides(TrainingSettings(), run.settings)
    settings = loader.apply_overrides(original_settings, presets.normalize_init(overrides))
    original = {"method": run.method, "preset": run.preset, "dataset": run.dataset_hash} | vars(original_settings)
    requested = {"method": method, "preset": preset or run.preset, "dataset": dataset.hash} | vars(settings)
    changed_names = [name for name in original if name != "machine" and requested[name] != original[name]]
    if changed_names:
        raise FacemillError(
            f"The run {run.name} began with another {' and '.join(changed_names)}. Choose a new name for a new run."
        )
    return settings
