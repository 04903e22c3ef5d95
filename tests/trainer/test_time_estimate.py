from types import SimpleNamespace

import pytest
import torch

from trainer import time_estimate
from trainer.distributed import DistributedContext
from trainer.schedule import count_image_steps


def test_time_estimator_ignores_warmup_steps(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(time_estimate, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    estimator = time_estimate.TimeEstimator(104, DistributedContext(torch.device("cpu")))
    estimates = []
    for step_seconds in (90, 30, 2, 2):
        clock.seconds += step_seconds
        estimates.append(estimator.record_step(is_last_in_phase=False))
    assert estimates == [None, None, None, 200]


@pytest.mark.parametrize(("completed_steps", "expected_count"), [(0, 15), (4, 11), (50, 5), (113, 2)])
def test_count_image_steps_spans_phases(completed_steps, expected_count):
    phases = [SimpleNamespace(steps=steps, needs_images=steps != 100) for steps in (10, 100, 5)]
    assert count_image_steps(phases, completed_steps) == expected_count


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(3, "under a minute"), (80, "about a minute"), (5000, "about 83 minutes"), (200_000, "about 2 days")],
)
def test_format_estimate_rounds_to_one_unit(seconds, expected):
    assert time_estimate.format_estimate(seconds) == expected
