"""Training phases, their step counts and their learning-rate schedules."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from torch import nn

from trainer.data.sampling import BatchIndices
from trainer.settings import TrainingSettings

type LrSchedule = Callable[[float], float]
"""Maps the completed fraction of a phase, from 0 to 1, to a learning rate."""


@dataclass(frozen=True)
class Phase:
    """Consecutive steps that train the same modules with the same loss."""

    name: str
    steps: int
    trained_modules: tuple[nn.Module, ...]
    """All other modules are frozen and in evaluation mode."""
    lr_schedule: LrSchedule
    sample_batch: Callable[[int, float], BatchIndices]
    """Takes the batch index (step index * world size + rank) and the completed fraction of the phase."""
    needs_images: bool = True
    """False if its steps use cached embeddings, so that no crops are loaded."""


def create_lr_schedule(
    settings: TrainingSettings, peak_lr: float, epochs: float, milestones: Sequence[float]
) -> LrSchedule:
    """Return a linear warmup to `peak_lr`, multiplied by the decay that `settings.schedule` names.

    `epochs` is the phase's length. A `step` schedule divides the rate by 10 at each epoch in `milestones`.
    """

    def compute_lr(progress: float) -> float:
        warmup_factor = min(1, (progress + 1e-3) / settings.warmup) if settings.warmup else 1
        if settings.schedule == "step":
            decay_factor = 0.1 ** sum(progress * epochs >= milestone for milestone in milestones)
        elif settings.schedule == "linear":
            decay_factor = 1 - progress
        else:
            decay_factor = (1 + math.cos(math.pi * progress)) / 2
        return warmup_factor * peak_lr * decay_factor

    return compute_lr


def compute_segment_lr(lr_schedule: LrSchedule, segment_index: int, segment_count: int, progress: float) -> float:
    """Return the rate at `progress` within one of `segment_count` equal phases that together span `lr_schedule`."""
    return lr_schedule((segment_index + progress) / segment_count)


def count_image_steps(phases: Sequence[Phase], completed_steps: int) -> int:
    """Return how many of the steps after the run's first `completed_steps` load images. The others take little time."""
    end_steps = accumulate(phase.steps for phase in phases)
    return sum(
        min(phase.steps, max(0, end_step - completed_steps))
        for phase, end_step in zip(phases, end_steps, strict=True)
        if phase.needs_images
    )


def scale_phases(phases: Sequence[Phase], settings: TrainingSettings) -> list[Phase]:
    """Scale the step counts of `phases` in proportion, leaving each phase at least one step.

    If `settings.steps` is set, it is their sum. Otherwise `settings.most_steps` limits the steps that load images.
    """
    if settings.steps is None:
        image_steps = sum(phase.steps for phase in phases if phase.needs_images)
        ratio = min(1, (settings.most_steps or image_steps) / image_steps)
        return [replace(phase, steps=max(1, int(phase.steps * ratio))) for phase in phases]
    extra_steps = max(0, settings.steps - len(phases))
    # Rounding the boundaries, rather than the lengths, keeps the sum exact.
    boundaries = list(accumulate((phase.steps for phase in phases), initial=0))
    scaled_boundaries = [extra_steps * boundary // boundaries[-1] for boundary in boundaries]
    return [
        replace(phase, steps=1 + end - start)
        for phase, (start, end) in zip(phases, pairwise(scaled_boundaries), strict=True)
    ]
