"""Process-wide CPU settings: thread counts of numerical libraries, the allocator, and bfloat16 support."""

import gc
import os

# Parameters of glibc's mallopt
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def limit_array_threads() -> None:
    """Default NumPy and OpenCV to one thread, which is faster on face-sized arrays. Call it before importing them."""
    for variable in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(variable, "1")


def configure_worker_process() -> None:
    """Force one thread per numerical library, and tune memory management. Call it before importing those libraries."""
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ[variable] = "1"
    gc.set_threshold(200_000)  # imports make many objects, and little garbage
    configure_malloc(max_block_bytes=32 << 20, max_retained_bytes=256 << 20)


def configure_malloc(max_block_bytes: int, max_retained_bytes: int) -> None:
    """Make glibc retain freed blocks of up to `max_block_bytes`, and up to `max_retained_bytes` in total.

    By default it returns them to the kernel, and every batch page-faults them in again. Other allocators are unchanged.
    """
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, max_retained_bytes)
        mallopt(_M_MMAP_THRESHOLD, max_block_bytes)


def has_bfloat16() -> bool:
    """Return whether this CPU has the instructions that make bfloat16 faster than float32 in PyTorch."""
    import torch

    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
