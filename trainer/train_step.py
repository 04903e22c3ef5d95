"""Turns sampled batches into optimizer steps, in one process or in each of several."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from curation.arrays import Ints
from curation.datasets.format import UNLABELED_LABEL
from curation.errors import FacemillError
from trainer.data.loader import BatchLoader
from trainer.data.sampling import BatchIndices, create_rng
from trainer.methods.base import TrainingBatch, TrainingMethod
from trainer.schedule import Phase
from trainer.step_graph import CapturedStep, EagerStep
from trainer.step_selection import StepSelector
from trainer.weight_update import Metrics, WeightUpdater

_OUT_OF_MEMORY_ADVICE = (
    "Stop other programs on it, choose a smaller backbone, lower margin.sample_rate, or use --set machine.device=cpu."
)
_MIN_GROUP_COUNT = 2


@contextmanager
def translate_out_of_memory() -> Iterator[None]:
    """Raise FacemillError if the GPU runs out of memory. Within a step, `StepRunner` raises a more specific one."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise FacemillError(f"The GPU ran out of memory outside a training step. {_OUT_OF_MEMORY_ADVICE}") from error


class StepRunner:
    """Call `start_phase`, then `run_step` with each batch that it yields.

    In both, `first_step` is the run-wide index of the phase's first step.
    """

    def __init__(self, method: TrainingMethod, loader: BatchLoader) -> None:
        self._method = method
        self._loader = loader
        self._context = method.context
        self._updater = WeightUpdater(method)
        self._selector = StepSelector(method, self._updater)
        self._step: EagerStep | None = None
        self.optimizer = self._updater.optimizer
        self.scaler = self._updater.scaler

    def start_phase(
        self, phase: Phase, first_step: int, completed_steps: int
    ) -> Iterator[tuple[BatchIndices, Tensor | None]]:
        """Freeze all but `phase.trained_modules`, and return the phase's batches after its `completed_steps`.

        A batch is its face indices and their augmented crops, which are None unless `phase.needs_images`.
        """
        self.release_graph()
        self._method.prepare_phase(phase, self._loader)
        self._updater.start_phase(phase)
        rank = self._context.rank
        step_indices = range(completed_steps, phase.steps)
        index_batches = (self._sample_batch(phase, step_index, rank) for step_index in step_indices)
        if phase.needs_images:
            return self._loader.iter_training_batches(index_batches, first_step, first_step + completed_steps, rank)
        return ((batch_indices, None) for batch_indices in index_batches)

    def run_step(
        self, phase: Phase, first_step: int, step_index: int, batch_indices: BatchIndices, crops: Tensor | None
    ) -> Metrics:
        """Run step `step_index` of `phase`, and return its metrics. Only a phase's first call waits for the device.

        If the GPU runs out of memory, this raises FacemillError naming a batch size that fits.
        """
        method = self._method
        context = self._context
        targets = self._get_labels(batch_indices.faces)
        if method.centres.is_sampled:
            sampled_classes = self._load_sampled_centers(phase, first_step, step_index)
            targets = np.searchsorted(sampled_classes, targets)
        progress = step_index / phase.steps
        self._updater.set_learning_rate(phase.lr_schedule(progress))
        batch = TrainingBatch(
            phase=phase.name,
            progress=torch.full((), progress, device=context.device),
            face_indices=context.upload_array(batch_indices.faces),
            targets=context.upload_array(targets),
            crops=crops,
            masked=None if batch_indices.masked is None else context.upload_array(batch_indices.masked),
        )
        step_rng = create_rng(method.settings.seed, "step", first_step + step_index, context.rank)
        try:
            if self._step is None:
                self._step = self._selector.select_step(batch, phase.steps - step_index)
            context.seed_device(int(step_rng.integers(2**62)))
            metrics = self._step.run_batch(batch)
        except torch.OutOfMemoryError:
            pass  # handled below, once the traceback has released the step's activations
        else:
            if method.centres.is_sampled:
                method.centres.store_rows(self.optimizer)
            return metrics
        raise self._create_out_of_memory_error(batch)

    def release_graph(self) -> None:
        """Free the memory of the phase's CUDA graph, if it has one."""
        self._step = None

    def list_optimizations(self) -> list[str]:
        """Return which of `compiled` and `CUDA graph` apply to the current phase's steps."""
        is_used_by_name = {
            "compiled": self._method.compiled_network is not None,
            "CUDA graph": isinstance(self._step, CapturedStep),
        }
        return [name for name, is_used in is_used_by_name.items() if is_used]

    def _create_out_of_memory_error(self, batch: TrainingBatch) -> FacemillError:
        """Halve `batch` until a step fits, and return an error that names that size. The weights become invalid."""
        self.release_graph()
        self._method.compiled_network = None
        group_size = self._method.get_batch_group_size()
        group_count = len(batch.face_indices) // group_size
        while group_count > _MIN_GROUP_COUNT:
            group_count = max(_MIN_GROUP_COUNT, group_count // 2)
            self._updater.clear_gradients()
            gc.collect()
            try:
                self._updater.compute_gradients(_truncate_batch(batch, group_count * group_size))
            except torch.OutOfMemoryError:
                continue
            return FacemillError(
                f"The GPU ran out of memory with {len(batch.face_indices):,} faces in a step. Start a new run with "
                f"--set {self._method.format_batch_setting(group_count * group_size)}, which fits."
            )
        return FacemillError(f"The GPU ran out of memory, even with the smallest batch. {_OUT_OF_MEMORY_ADVICE}")

    def _load_sampled_centers(self, phase: Phase, first_step: int, step_index: int) -> Ints:
        """Sample the step's Partial FC classes, load their centers, and return the classes in ascending order."""
        # Sampling is deterministic, so each rank computes the others' batches and all agree without communicating.
        faces_by_rank = [self._sample_batch(phase, step_index, rank).faces for rank in range(self._context.world_size)]
        rng = create_rng(self._method.settings.seed, "centres", first_step + step_index)
        sampled_classes = self._method.centres.sample_classes(self._get_labels(np.concatenate(faces_by_rank)), rng)
        self._method.centres.load_rows(self._context.upload_array(sampled_classes), self.optimizer)
        return sampled_classes

    def _get_labels(self, face_indices: Ints) -> Ints:
        """Return the classes of those `face_indices` that are labeled."""
        labels = self._method.labels[face_indices]
        return labels[labels != UNLABELED_LABEL]

    def _sample_batch(self, phase: Phase, step_index: int, rank: int) -> BatchIndices:
        return phase.sample_batch(step_index * self._context.world_size + rank, step_index / phase.steps)


def _truncate_batch(batch: TrainingBatch, face_count: int) -> TrainingBatch:
    """Return `face_count` faces of `batch`, with the same share of labeled ones."""
    labeled_count = len(batch.targets) * face_count // len(batch.face_indices)
    # The labeled faces come first, so the selected ones are the last of those and the first of the others.
    start = len(batch.targets) - labeled_count
    selection = slice(start, start + face_count)
    return replace(
        batch,
        face_indices=batch.face_indices[selection],
        targets=batch.targets[start:],
        crops=None if batch.crops is None else batch.crops[selection],
        masked=None if batch.masked is None else batch.masked[selection],
    )
