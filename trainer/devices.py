"""Finds what this machine's GPU supports, and measures time on a device."""

import importlib.util
import os
import shutil
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

_MIN_TRITON_CAPABILITY = (8, 0)


def find_cuda_error(device: torch.device) -> str | None:
    """Return why PyTorch cannot run a kernel on the CUDA `device`, such as an unsupported architecture, or None."""
    try:
        torch.ones(1, device=device).sum().item()
    except RuntimeError as error:
        return format_error(error)
    return None


def find_missing_compile_requirement(device: torch.device) -> str | None:
    """Return what `torch.compile` lacks for the CUDA `device`, or None. Triton builds its kernel launchers from C."""
    if torch.cuda.get_device_capability(device) < _MIN_TRITON_CAPABILITY:
        return "a GPU of compute capability 8.0 or later"
    if importlib.util.find_spec("triton") is None:
        return "the triton package"
    if not any(shutil.which(name) for name in (os.environ.get("CC", "gcc"), "clang")):
        return "a C compiler"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's C headers"
    return None


def select_autocast_dtype(device: torch.device) -> torch.dtype:
    """Return the 16-bit type for the CUDA `device`: bfloat16 where the hardware has it, and otherwise float16."""
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


def format_error(error: BaseException) -> str:
    """Return the type and the first line of `error`. PyTorch's messages continue with debugging advice."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


class DeviceTimer:
    """Sums the durations of `measure_block` contexts on the device's timeline.

    A GPU runs behind the host, so a block counts for the time that the GPU spends on it or idle during it.
    """

    def __init__(self, device: torch.device) -> None:
        self._uses_events = device.type == "cuda"
        self._event_pairs: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []
        self._host_seconds = 0.0

    @contextmanager
    def measure_block(self) -> Iterator[None]:
        if self._uses_events:
            start_event = _record_event()
            yield
            self._event_pairs.append((start_event, _record_event()))
        else:
            start_time = time.perf_counter()
            yield
            self._host_seconds += time.perf_counter() - start_time

    def read_seconds(self) -> float:
        """Wait for the device to finish the measured blocks, and return their total duration."""
        if self._event_pairs:
            self._event_pairs[-1][1].synchronize()
        return self._host_seconds + float(sum(start.elapsed_time(end) for start, end in self._event_pairs)) / 1000


def _record_event() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record()
    return event
