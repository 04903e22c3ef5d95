"""The training loop: runs the phases, logs metrics, saves checkpoints and handles interruption."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from curation.errors import FacemillError
from curation.runtime.progress import print_notice, track_progress
from trainer import checkpoints, runs, schedule, signals
from trainer.data.loader import BatchLoader
from trainer.methods.base import TrainingMethod
from trainer.metrics_logger import MetricsAccumulator, MetricsLogger
from trainer.schedule import Phase
from trainer.time_estimate import TimeEstimator, format_estimate
from trainer.train_step import StepRunner


class TrainingLoop:
    """Trains `method` from the run's checkpoint, if any. Every rank runs it, and only rank 0 writes files."""

    def __init__(self, run: runs.Run, method: TrainingMethod, loader: BatchLoader) -> None:
        self.run = run
        """The run as of the last `update_run`."""
        self._method = method
        self._loader = loader
        self._context = method.context
        self._checkpoint_path = run.folder / runs.CHECKPOINT_FILE
        self._step_runner = StepRunner(method, loader)
        self._metrics_logger: MetricsLogger | None = None
        self._time_estimator: TimeEstimator | None = None
        self._step = 0
        self._saved_step = 0
        self._saved_at = time.monotonic()

    def run_phases(self) -> None:
        """Run the remaining steps. After SIGINT or SIGTERM, save a checkpoint and raise KeyboardInterrupt."""
        scaled_phases = schedule.scale_phases(self._method.build_phases(), self._method.settings)
        if self._checkpoint_path.exists():
            self._step = self._saved_step = checkpoints.restore_checkpoint(
                self._checkpoint_path, self._method, self._step_runner.optimizer, self._step_runner.scaler
            )
        self.update_run(step=self._step, total=sum(phase.steps for phase in scaled_phases))
        if self._context.is_main_process:
            self._metrics_logger = MetricsLogger(self.run, self._step)
            self._time_estimator = TimeEstimator(schedule.count_image_steps(scaled_phases, self._step), self._context)
            if self._step:
                print_notice(f"Resuming {self.run.name} after step {self._step:,} of {self.run.total:,}.")
        try:
            if not self._step and self._method.settings.pretrained:
                self._method.init_from_pretrained(self._loader)
            first_step = 0
            for phase_number, phase in enumerate(scaled_phases, 1):
                if self._step < first_step + phase.steps:
                    self._run_phase(phase, first_step, f"Training {phase_number}/{len(scaled_phases)}, {phase.name}")
                first_step += phase.steps
        finally:
            self._step_runner.release_graph()
            if self._metrics_logger:
                self._metrics_logger.close()

    def update_run(self, **changes: object) -> None:
        """Replace the fields of `run` that `changes` names, and save `run.json`."""
        self.run = replace(self.run, **changes)  # type: ignore[arg-type]
        if self._context.is_main_process:
            self.run.save()

    def _run_phase(self, phase: Phase, first_step: int, title: str) -> None:
        log_steps = self._method.settings.machine.log_steps
        completed_steps = self._step - first_step
        batches = self._step_runner.start_phase(phase, first_step, completed_steps)
        progress_total = phase.steps - completed_steps if self._context.is_main_process else 0
        with track_progress(title, progress_total, "steps") as advance, signals.defer_signals() as is_interrupted:
            accumulator = MetricsAccumulator(self._context)
            for step_index in range(completed_steps, phase.steps):
                with accumulator.data_timer.measure_block():
                    batch_indices, crops = next(batches)
                metrics = self._step_runner.run_step(phase, first_step, step_index, batch_indices, crops)
                accumulator.add(metrics, batch_indices.stats, len(batch_indices.faces))
                self._step += 1
                advance(1)
                is_last_step = step_index + 1 == phase.steps
                if phase.needs_images:
                    self._report_estimate(is_last_step)
                # Several ranks can agree to stop only at a logging step, where they all communicate.
                should_stop_now = self._context.world_size == 1 and is_interrupted()
                if is_last_step or self._step % log_steps == 0 or should_stop_now:
                    self._log_metrics(phase, phase.lr_schedule(step_index / phase.steps), accumulator)
                    self._save_or_stop(is_last_step, is_interrupted)
                    accumulator = MetricsAccumulator(self._context)

    def _report_estimate(self, is_last_step: bool) -> None:
        """Count a step that read images. Once enough have run, print the hardware and the run's remaining time."""
        if self._time_estimator and (seconds := self._time_estimator.record_step(is_last_step)) is not None:
            self._time_estimator = None
            setup = ", ".join([self._context.describe_hardware(), *self._step_runner.list_optimizations()])
            print_notice(f"The run's remaining steps will take {format_estimate(seconds)} ({setup}).")

    def _log_metrics(self, phase: Phase, lr: float, accumulator: MetricsAccumulator) -> None:
        """Log the accumulated means, which synchronizes with the device. Raises FacemillError if one is not finite."""
        metrics = accumulator.compute_means()
        if not all(map(math.isfinite, metrics.values())):
            raise self._create_divergence_error()
        if self._metrics_logger:
            self._metrics_logger.write_record({"step": self._step, "phase": phase.name, "lr": lr} | metrics)
        self.update_run(step=self._step, phase=phase.name)

    def _save_or_stop(self, is_last_step: bool, is_interrupted: Callable[[], bool]) -> None:
        """Save a checkpoint if any rank needs one, and raise KeyboardInterrupt if any rank was interrupted."""
        is_save_due = time.monotonic() - self._saved_at >= self._method.settings.machine.checkpoint_seconds
        flags = torch.tensor([is_interrupted(), is_save_due], dtype=torch.float32, device=self._context.device)
        should_stop, is_save_due = self._context.all_reduce(flags).tolist()
        if should_stop or is_save_due or is_last_step:
            self._save_checkpoint()
        # A signal that arrives while a phase's last checkpoint is being saved would otherwise be lost.
        if should_stop or (is_last_step and is_interrupted()):
            raise KeyboardInterrupt

    def _save_checkpoint(self) -> None:
        """Save a checkpoint, after verifying that the weights are finite and equal on all ranks."""
        context = self._context
        weight_sums = torch.stack([tensor.detach().sum(dtype=torch.float64) for tensor in self._method.parameters()])
        buffer_sums = [tensor.sum() for tensor in self._method.buffers() if tensor.is_floating_point()]
        if not context.all_reduce(weight_sums.sum() + torch.stack(buffer_sums).sum()).isfinite():
            raise self._create_divergence_error()
        main_weight_sums = context.broadcast(weight_sums.clone())
        if context.all_reduce((main_weight_sums != weight_sums).sum()):
            raise FacemillError("The processes' weights have drifted apart. Give them the same dataset and versions.")
        if context.is_main_process:
            checkpoints.save_checkpoint(
                self._checkpoint_path, self._step, self._method, self._step_runner.optimizer, self._step_runner.scaler
            )
        self._saved_step = self._step
        self._saved_at = time.monotonic()

    def _create_divergence_error(self) -> FacemillError:
        checkpoint_note = f"The checkpoint of step {self._saved_step:,} is kept. " if self._saved_step else ""
        init_hint = f", from that checkpoint with --set init={self.run.folder}" if self._saved_step else ""
        return FacemillError(
            f"The loss or the weights stopped being finite by step {self._step:,}. {checkpoint_note}"
            f"Start a new run with a lower lr{init_hint}."
        )
