"""One process that runs ONNX embedders on the GPU for a command and all its workers.

So the GPU holds one CUDA context and one batch, whatever the worker count, and no other process imports PyTorch. That
one imports it with its first request.
"""

import multiprocessing
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from multiprocessing.managers import BaseManager
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import ClassVar

from curation.arrays import Floats, Pixels
from curation.errors import FacemillError
from curation.faces.align import Alignment
from curation.faces.embedding import model_cache
from curation.faces.embedding.gpu_client import SERVER_VARIABLE, SERVICE_NAME
from curation.faces.embedding.runtimes import CropRunner, Runtime, create_crop_runner
from curation.runtime import worker_process
from curation.runtime.progress import print_notice

_DRIVER_PATHS = (Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so.1"))
_MAX_LOADED_MODELS = 2


class _ServerManager(BaseManager):
    service: ClassVar["EmbeddingService"]
    """Set only in the server's process."""

    @staticmethod
    def get_shared_service() -> "EmbeddingService":
        return _ServerManager.service


_ServerManager.register(SERVICE_NAME, _ServerManager.get_shared_service)


def find_gpu_device() -> str | None:
    """Return "cuda" if this process may use an NVIDIA driver, without importing PyTorch."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return "cuda" if not is_hidden and any(path.exists() for path in _DRIVER_PATHS) else None


@contextmanager
def serve_embedders(device: str | None = None) -> Iterator[None]:
    """Run the ONNX embedders of this process, and of those that it starts in the block, on `device` or else the GPU.

    Without either, or inside another such block, it does nothing.
    """
    device = device or find_gpu_device()
    if device is None or SERVER_VARIABLE in os.environ:
        yield
        return
    context = multiprocessing.get_context("spawn")
    notices: SimpleQueue[str | None] = context.SimpleQueue()
    notice_thread = threading.Thread(target=_print_notices, args=(notices,), daemon=True)
    key = secrets.token_bytes(32)
    manager = _ServerManager(authkey=key, ctx=context)
    with ExitStack() as cleanup:
        notice_thread.start()
        cleanup.callback(notice_thread.join)
        cleanup.callback(notices.put, None)
        manager.start(_initialize_server, (device, notices))
        cleanup.callback(manager.shutdown)
        os.environ[SERVER_VARIABLE] = f"{key.hex()}:{manager.address!s}"
        cleanup.callback(os.environ.pop, SERVER_VARIABLE, None)
        yield


class EmbeddingService:
    """Runs one request at a time on `device`. A model that fails there once is left to the clients' CPUs."""

    def __init__(self, device: str, report_notice: Callable[[str], None]) -> None:
        self._device = device
        self._report_notice = report_notice
        self._lock = threading.Lock()
        self._failed_file_ids: set[str] = set()
        self._get_runner = lru_cache(_MAX_LOADED_MODELS)(self._load_runner)

    def run_model(self, canonical_path: Path, alignment: Alignment, crops: Pixels) -> Floats | None:
        """The server's side of `gpu_client.try_run_model`."""
        with self._lock:
            file_id = model_cache.compute_file_id(canonical_path)
            if file_id in self._failed_file_ids:
                return None
            try:
                return self._get_runner(canonical_path, file_id, alignment)(crops)
            except Exception as error:  # noqa: BLE001  (PyTorch's errors, out of memory among them, have many types)
                self._failed_file_ids.add(file_id)
                cause = str(error).partition("\n")[0]
                self._report_notice(f"Embedding on the CPU, because the GPU cannot run the model. {cause}")
                return None

    def _load_runner(self, canonical_path: Path, file_id: str, alignment: Alignment) -> CropRunner:
        """`file_id` is part of the cache key, so that a replaced file is loaded again."""
        import onnx
        import torch

        from curation.faces.embedding import torch_runner

        if self._device == "cuda" and not torch.cuda.is_available():
            raise FacemillError("PyTorch finds no CUDA device: see `facemill doctor gpu`.")
        run_reference = create_crop_runner(Runtime.ONNXRUNTIME, canonical_path)
        runner = torch_runner.create_verified_runner(onnx.load(canonical_path), alignment, self._device, run_reference)
        device_name = torch.cuda.get_device_name() if self._device == "cuda" else self._device
        self._report_notice(f"Embedding in PyTorch on {device_name}.")
        return runner


def _initialize_server(device: str, notices: "SimpleQueue[str | None]") -> None:
    worker_process.init_worker()
    _ServerManager.service = EmbeddingService(device, notices.put)


def _print_notices(notices: "SimpleQueue[str | None]") -> None:
    """Print the server's notices in the command's process, which has the progress bar and the log format."""
    for message in iter(notices.get, None):
        print_notice(message)
