"""Renders tiles in worker processes, or in this process if there are none."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import cv2
import torch
from torch import Tensor

from curation.errors import FacemillError
from curation.runtime import worker_process
from trainer.data.tiles import TileMetadata, TileRenderer, TileRequest

type RenderedTiles = tuple[Tensor, TileMetadata]

_worker_renderer: TileRenderer
"""Set only in a worker process."""


class TileWorkerPool:
    """Runs `renderer` in `worker_count` processes, which start at the first request. `close` stops them."""

    def __init__(self, renderer: TileRenderer, worker_count: int) -> None:
        self._renderer = renderer
        self._executor = None
        if worker_count:
            # Forked workers share the manifest's columns. Python 3.14's default, forkserver, would copy them.
            process_context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
            self._executor = ProcessPoolExecutor(worker_count, process_context, _init_worker, (renderer,))

    def submit_request(self, request: TileRequest) -> Callable[[], RenderedTiles]:
        """Start rendering `request`, and return a function that waits for the result."""
        if self._executor is None:
            return partial(_render_tiles, self._renderer, request)
        future = _translate_broken_pool(partial(self._executor.submit, _render_in_worker, request))
        return partial(_translate_broken_pool, future.result)

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)


def _translate_broken_pool[T](function: Callable[[], T]) -> T:
    try:
        return function()
    except BrokenProcessPool as error:
        raise FacemillError(
            "A loader process was killed, probably for lack of memory or of space in /dev/shm. Resume the run with a "
            "lower machine.workers or machine.cache_mb."
        ) from error


def _render_tiles(renderer: TileRenderer, request: TileRequest) -> RenderedTiles:
    tiles, metadata = renderer.render_tiles(request)
    return torch.from_numpy(tiles), metadata  # a tensor crosses processes in shared memory, and an array in a pipe


def _render_in_worker(request: TileRequest) -> RenderedTiles:
    return _render_tiles(_worker_renderer, request)


def _init_worker(renderer: TileRenderer) -> None:
    global _worker_renderer
    _worker_renderer = renderer
    gc.freeze()  # collecting a CUDA object of the parent would abort a forked process
    worker_process.init_worker()  # a forked worker that outlived a killed trainer would keep the run's lock
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # a signal to the trainer's process group must not kill workers before it has saved
