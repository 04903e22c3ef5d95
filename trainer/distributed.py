"""Selects the device, precision and thread counts, and joins the process group that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed

from curation.errors import FacemillError
from curation.runtime import cpu
from curation.runtime.progress import print_notice
from curation.runtime.worker_process import count_cpus
from trainer import devices
from trainer.settings import MachineSettings

_AUTOCAST_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": None}


@dataclass(frozen=True)
class DistributedContext:
    """This process's device, execution options and rank. Its collectives are no-ops in a single process."""

    device: torch.device
    autocast_dtype: torch.dtype | None = None
    """None for float32."""
    compile: bool | None = False
    """None compiles the network only for a long phase."""
    capture_graphs: bool = False
    worker_count: int = 0
    """The number of data-loading processes."""
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, the only process that writes the run's files."""
        return self.rank == 0

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.autocast_dtype, enabled=self.autocast_dtype is not None)

    def describe_hardware(self) -> str:
        """Return the device, the process count and the precision, such as `2 x NVIDIA A100, bf16`."""
        device_name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"
        precision = next(name for name, dtype in _AUTOCAST_DTYPES.items() if dtype == self.autocast_dtype)
        return f"{self.world_size} x " * (self.world_size > 1) + f"{device_name}, {precision}"

    def seed_device(self, seed: int) -> None:
        """Seed the device's default generator. A replayed CUDA graph reads it too."""
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def synchronize(self) -> None:
        """Block until the device has finished its queued work."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def upload_array(self, values: NDArray[np.generic]) -> Tensor:
        """Convert `values` to a tensor on the device, without blocking the host."""
        return self.upload_tensor(torch.from_numpy(values))

    def upload_tensor(self, values: Tensor) -> Tensor:
        """Return `values` on the device, without blocking the host."""
        if values.device.type == self.device.type:
            return values
        return values.pin_memory().to(self.device, non_blocking=True)

    def all_reduce(self, values: Tensor) -> Tensor:
        """Sum `values` over all ranks in place, and return it."""
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values

    def broadcast(self, values: Tensor) -> Tensor:
        """Overwrite `values` in place with rank 0's, and return it."""
        if self.world_size > 1:
            distributed.broadcast(values, 0)
        return values

    def barrier(self) -> None:
        """Block until every rank has called this."""
        self.all_reduce(torch.zeros(1, device=self.device)).item()


@contextmanager
def init_distributed(settings: MachineSettings) -> Iterator[DistributedContext]:
    """Configure PyTorch from `settings` and torchrun's environment variables, and leave the process group on exit."""
    device = _select_device(settings)
    use_cuda = device.type == "cuda"
    if use_cuda:
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = not torch.are_deterministic_algorithms_enabled()
    else:
        cpu.configure_malloc(256 << 20, 1 << 30)
    core_count = max(1, count_cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    default_worker_count = min(core_count - 1, 12 if use_cuda else 1 + core_count // 8)
    context = DistributedContext(
        device=device,
        autocast_dtype=_select_autocast_dtype(settings, device),
        compile=False if settings.compile is None and not _can_compile_by_default(device) else settings.compile,
        capture_graphs=use_cuda and settings.cuda_graphs,
        worker_count=default_worker_count if settings.workers is None else settings.workers,
        rank=int(os.environ.get("RANK", 0)),
        world_size=int(os.environ.get("WORLD_SIZE", 1)),
    )
    # Float32 steps on a CPU are so slow that the loader workers are mostly idle, and need no reserved cores.
    reserved_core_count = context.worker_count if use_cuda or context.autocast_dtype else 0
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(settings.threads or max(1, core_count - reserved_core_count))
    if context.world_size > 1:
        distributed.init_process_group("nccl" if use_cuda else "gloo")
    try:
        yield context
    finally:
        torch.set_num_threads(previous_thread_count)
        if context.world_size > 1:
            distributed.destroy_process_group()


def _select_autocast_dtype(settings: MachineSettings, device: torch.device) -> torch.dtype | None:
    if settings.precision != "auto":
        return _AUTOCAST_DTYPES[settings.precision]
    if device.type == "cuda":
        return devices.select_autocast_dtype(device)
    return torch.bfloat16 if cpu.has_bfloat16() else None


def _can_compile_by_default(device: torch.device) -> bool:
    """The default depends on measured times, so it is off if PyTorch is set to be deterministic."""
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    return device.type == "cuda" and not is_deterministic and not devices.find_missing_compile_requirement(device)


def _select_device(settings: MachineSettings) -> torch.device:
    if settings.device != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        if (error := devices.find_cuda_error(device)) is None:
            return device
        problem = f"PyTorch cannot use {device} ({error}). Check that it is free and that this build supports it"
        if settings.device == "cuda" or "WORLD_SIZE" in os.environ:
            raise FacemillError(f"{problem}, or use --set machine.device=cpu.")
        print_notice(f"{problem}. Training uses the CPU.")
    if settings.device == "cuda":
        raise FacemillError("PyTorch finds no CUDA device. Check the driver, or use --set machine.device=cpu.")
    return torch.device("cpu")
