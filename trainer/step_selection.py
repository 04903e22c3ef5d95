"""Chooses how a phase runs its steps. A compiled or captured step is used only if it reproduces the eager step."""

import gc
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from curation.runtime.progress import print_notice
from trainer import devices
from trainer.methods.base import TrainingBatch, TrainingMethod
from trainer.step_graph import CapturedStep, EagerStep
from trainer.weight_update import WeightUpdater

MIN_COMPILE_SECONDS = 600
"""Compiling a ResNet takes minutes and saves a fraction of each step, so a shorter phase is not compiled."""

_TIMED_STEP_COUNT = 3
_MAX_CAPTURED_LOSS_ERROR = 0.01
_MAX_CAPTURED_CHANGE_ERROR = 0.25
"""Some kernels are not deterministic, and Adam's first update is the sign of the gradient."""
_MAX_COMPILED_LOSS_ERROR = 0.05
_MAX_COMPILED_NORM_ERROR = 0.5
"""In 16 bits, a deep network's gradient changes with the order of rounding, so only its norm can be compared."""


class StepMismatchError(Exception):
    """An optimized step's result differs from the eager step's."""


class _TrialResult(NamedTuple):
    loss: Tensor
    changes: dict[str, Tensor]
    """For each kind of state tensor, the concatenated change that the step made."""


class _TrialRunner:
    """Runs steps on `batch` and undoes them."""

    def __init__(self, method: TrainingMethod, updater: WeightUpdater, batch: TrainingBatch) -> None:
        self._context = method.context
        self._updater = updater
        self._batch = batch
        self._state = {kind: tensors for kind, tensors in updater.get_state_tensors().items() if tensors}
        self._initial_state = {kind: [tensor.clone() for tensor in tensors] for kind, tensors in self._state.items()}
        self._scaler_state = updater.scaler.state_dict()

    def run_trial(self, step: EagerStep) -> _TrialResult:
        """Run `step` twice from the initial state, and return the second result, which shows any leftover state."""
        for seed in range(2):
            self.restore_state()
            self._context.seed_device(seed)
            loss = step.run_batch(self._batch, is_local=True)["loss"]
        changes = {
            kind: torch.cat(
                [(new.float() - old).flatten() for new, old in zip(self._state[kind], tensors, strict=True)]
            )
            for kind, tensors in self._initial_state.items()
        }
        return _TrialResult(loss, changes)

    def measure_step_seconds(self, step: EagerStep) -> float:
        self.restore_state()
        timer = devices.DeviceTimer(self._context.device)
        with timer.measure_block():
            for _ in range(_TIMED_STEP_COUNT):
                step.run_batch(self._batch, is_local=True)
        return timer.read_seconds() / _TIMED_STEP_COUNT

    def restore_state(self) -> None:
        self._updater.clear_gradients()
        self._updater.reset_scaler(self._scaler_state)
        for kind, tensors in self._state.items():
            for tensor, initial_tensor in zip(tensors, self._initial_state[kind], strict=True):
                tensor.copy_(initial_tensor)


class StepSelector:
    """Selects each phase's step. After compiling or capturing has failed once, it does not try that again."""

    def __init__(self, method: TrainingMethod, updater: WeightUpdater) -> None:
        self._method = method
        self._updater = updater
        self._context = method.context
        self._should_compile = method.context.compile
        self._should_capture = method.context.capture_graphs

    def select_step(self, batch: TrainingBatch, step_count: int) -> EagerStep:
        """Return the step for `step_count` batches like `batch`. The weights and the optimizer are left unchanged."""
        step = EagerStep(self._updater)
        may_compile = self._should_compile is not False and batch.crops is not None
        if not (may_compile or self._should_capture):
            return step
        trial_runner = _run_or_report("check optimized steps", lambda: _TrialRunner(self._method, self._updater, batch))
        if trial_runner is None:
            return step
        try:
            if not (may_compile and self._should_compile):
                step = self._try_capture(trial_runner, batch)
                if not may_compile or step_count * self._measure_step(trial_runner, step) < MIN_COMPILE_SECONDS:
                    return step
                step = EagerStep(self._updater)  # releases the graph's memory
            self._try_compile(trial_runner)
            return self._try_capture(trial_runner, batch)
        finally:
            trial_runner.restore_state()

    def _measure_step(self, trial_runner: _TrialRunner, step: EagerStep) -> float:
        if not isinstance(step, CapturedStep):
            trial_runner.measure_step_seconds(step)  # the first steps include cuDNN's search for algorithms
        return trial_runner.measure_step_seconds(step)

    def _try_compile(self, trial_runner: _TrialRunner) -> None:
        """Set the method's `compiled_network`, or clear it if compiling fails."""

        def compile_network() -> bool:
            self._method.compiled_network = None
            expected = trial_runner.run_trial(EagerStep(self._updater))
            self._method.compiled_network = torch.compile(self._method.network.forward, dynamic=False)
            actual = trial_runner.run_trial(EagerStep(self._updater))
            _require_close("loss", actual.loss, expected.loss, _MAX_COMPILED_LOSS_ERROR)
            for kind, change in expected.changes.items():
                _require_close(kind, actual.changes[kind].norm(), change.norm(), _MAX_COMPILED_NORM_ERROR)
            return True

        if self._method.compiled_network is None and self._context.is_main_process:
            print_notice("Compiling the network, which can take a few minutes. --set machine.compile=false skips it.")
        self._should_compile = bool(_run_or_report("compile the network", compile_network))
        if not self._should_compile:
            self._method.compiled_network = None

    def _try_capture(self, trial_runner: _TrialRunner, batch: TrainingBatch) -> EagerStep:
        """Return the captured step, or the eager one if capturing is off or fails."""

        def capture_step() -> CapturedStep:
            expected = trial_runner.run_trial(EagerStep(self._updater))
            captured_step = CapturedStep(self._updater, batch, self._context.world_size > 1)
            actual = trial_runner.run_trial(captured_step)
            _require_close("loss", actual.loss, expected.loss, _MAX_CAPTURED_LOSS_ERROR)
            for kind, change in expected.changes.items():
                _require_close(kind, actual.changes[kind], change, _MAX_CAPTURED_CHANGE_ERROR)
            return captured_step

        step = _run_or_report("capture the step as a CUDA graph", capture_step) if self._should_capture else None
        self._should_capture = step is not None
        return step or EagerStep(self._updater)


def _run_or_report[T](action: str, function: Callable[[], T]) -> T | None:
    """Return the result of `function`. If it fails, print that training cannot do `action`, and return None."""
    try:
        return function()
    except Exception as error:  # noqa: BLE001 (compilers and drivers raise any type, and the eager step needs neither)
        print_notice(f"Could not {action} ({devices.format_error(error)}). Training continues without that.")
    gc.collect()  # the traceback's frames hold device memory
    return None


def _require_close(name: str, actual: Tensor, expected: Tensor, max_relative_error: float) -> None:
    error = float((actual - expected).norm())
    expected_norm = float(expected.norm())
    if not error <= max_relative_error * expected_norm:  # also for NaN
        raise StepMismatchError(f"{name} differs from the eager step's by {error:.3g} in {expected_norm:.3g}")
