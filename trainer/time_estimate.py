"""Estimates a run's remaining time from the duration of its first steps."""

import time

from trainer.distributed import DistributedContext

_WARMUP_STEP_COUNT = 2
"""These include the start of the workers, compiling and capturing."""
_MIN_MEASURED_SECONDS = 3


class TimeEstimator:
    """Measures consecutive steps, and extrapolates to the end of `step_count` steps of the same cost."""

    def __init__(self, step_count: int, context: DistributedContext) -> None:
        self._step_count = step_count
        self._context = context
        self._completed_count = 0
        self._start_time = 0.0

    def record_step(self, is_last_in_phase: bool) -> float | None:
        """Count a completed step. Return the remaining seconds if enough steps have been measured, or else None."""
        self._completed_count += 1
        measured_count = self._completed_count - _WARMUP_STEP_COUNT
        if measured_count == 0:
            self._start_time = self._read_device_time()
        is_complete = is_last_in_phase or time.monotonic() - self._start_time >= _MIN_MEASURED_SECONDS
        if measured_count <= 0 or not is_complete:
            return None
        step_seconds = (self._read_device_time() - self._start_time) / measured_count
        return step_seconds * (self._step_count - self._completed_count)

    def _read_device_time(self) -> float:
        self._context.synchronize()
        return time.monotonic()


def format_estimate(seconds: float) -> str:
    """Return `seconds` as a rough duration, such as `about 12 minutes`."""
    for unit, unit_seconds in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 1.5 * unit_seconds:
            return f"about {seconds / unit_seconds:.0f} {unit}"
    return "about a minute" if seconds >= 45 else "under a minute"
