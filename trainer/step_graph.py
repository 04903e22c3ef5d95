"""Captures a training step as a CUDA graph, which replaces its thousands of kernel launches with one."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from trainer.methods.base import TrainingBatch
from trainer.weight_update import Metrics, WeightUpdater


class EagerStep:
    """Runs a step operation by operation."""

    def __init__(self, updater: WeightUpdater) -> None:
        self._updater = updater

    def run_batch(self, batch: TrainingBatch, is_local: bool = False) -> Metrics:
        """Run one step. If `is_local` is true, the gradients are not averaged over the ranks."""
        metrics = self._updater.compute_gradients(batch)
        if not is_local:
            self._updater.average_gradients()
        self._updater.apply_gradients()
        return metrics


class CapturedStep(EagerStep):
    """Replays the step for batches with the shapes of `example_batch`. Constructing it changes the weights.

    With `is_distributed`, the optimizer is a second graph, so that no collective is captured.
    """

    def __init__(self, updater: WeightUpdater, example_batch: TrainingBatch, is_distributed: bool) -> None:
        super().__init__(updater)
        self._inputs = {name: tensor.clone() for name, tensor in _get_tensors(example_batch).items()}
        static_batch = replace(example_batch, **self._inputs)  # type: ignore[arg-type]
        self._metric_names: list[str] = []
        self._metric_values = torch.empty(0)

        def run_first_graph() -> None:
            metrics = updater.compute_gradients(static_batch)
            self._metric_names = list(metrics)
            self._metric_values = torch.stack(list(metrics.values()))
            if not is_distributed:
                updater.apply_gradients()

        functions = [run_first_graph, updater.apply_gradients] if is_distributed else [run_first_graph]
        warm_up_functions(functions)
        with updater.allow_capture():
            self._replay_functions = [capture_graph(function) for function in functions]

    def run_batch(self, batch: TrainingBatch, is_local: bool = False) -> Metrics:
        tensors = _get_tensors(batch)
        if _get_shapes(tensors) != _get_shapes(self._inputs):
            return super().run_batch(batch, is_local)
        for name, tensor in tensors.items():
            self._inputs[name].copy_(tensor)
        for graph_index, replay_graph in enumerate(self._replay_functions):
            if graph_index and not is_local:
                self._updater.average_gradients()
            replay_graph()
        return dict(zip(self._metric_names, self._metric_values.clone(), strict=True))


def _get_tensors(batch: TrainingBatch) -> dict[str, Tensor]:
    return {name: value for name, value in vars(batch).items() if isinstance(value, Tensor)}


def _get_shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def warm_up_functions(functions: list[Callable[[], None]]) -> None:
    """Run `functions` on the capture stream, so that libraries allocate their workspaces for it outside the graph.

    Raises RuntimeError if one waits for the device. Within a capture, that would leave the allocator inconsistent.
    """
    with _use_capture_stream(), forbid_synchronization():
        for function in functions:
            function()


def capture_graph(function: Callable[[], None]) -> Callable[[], None]:
    """Record the kernels of `function` without running them, and return a function that replays them."""
    graph = torch.cuda.CUDAGraph()
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    generator_state = generator.clone_state()
    try:
        # In the default mode, a CUDA call from another thread, such as NCCL's watchdog, invalidates the capture.
        with _use_capture_stream() as stream, torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            function()
    except Exception:
        generator.graphsafe_set_state(generator_state)  # an invalidated capture leaves the generator in capture mode
        raise
    return graph.replay


@contextmanager
def forbid_synchronization() -> Iterator[None]:
    """Make each operation that waits for the GPU raise RuntimeError."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


@contextmanager
def _use_capture_stream() -> Iterator[torch.cuda.Stream]:
    stream = _get_capture_stream(torch.cuda.current_device())
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            yield stream
    finally:
        torch.cuda.synchronize()


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Captures share a stream, because cuBLAS keeps a workspace for each one."""
    return torch.cuda.Stream(device_index)  # type: ignore[no-untyped-call]
