"""A pool of single-threaded worker processes that exit with their parent.

This module needs Python 3.14, so `python -m trainer` must not import it.
"""

import multiprocessing
import signal
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import override

from curation.errors import FacemillError
from curation.runtime import worker_process

IN_FLIGHT_PER_WORKER = 2
"""Batches submitted per worker, so that each has its next batch ready while memory stays bounded."""


class _InterruptSafePool(ProcessPoolExecutor):
    @override
    def submit[**P, Result](self, fn: Callable[P, Result], /, *args: P.args, **kwargs: P.kwargs) -> Future[Result]:
        """Workers are spawned here and inherit the signal mask, so Ctrl-C cannot reach one before its initializer."""
        with _block_sigint():
            return super().submit(fn, *args, **kwargs)


@contextmanager
def _block_sigint() -> Iterator[None]:
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


@contextmanager
def open_process_pool(worker_count: int) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool whose workers are killed when the block ends, discarding any unfinished work.

    Workers are spawned, because forking is unsafe with CUDA and OpenMP.
    """
    pool = _InterruptSafePool(worker_count, multiprocessing.get_context("spawn"), worker_process.init_worker)
    try:
        yield pool
    finally:
        pool.kill_workers()  # workers have no state, and PyTorch's clean exit takes longer than a small job


def map_in_processes[Batch, Result](
    function: Callable[[Batch], Result], batches: Iterable[Batch], worker_count: int
) -> Generator[Result]:
    """Yield `function(batch)` in the order of `batches`. With `worker_count` <= 1 it runs in this process."""
    if worker_count <= 1:
        yield from map(function, batches)
        return
    with open_process_pool(worker_count) as pool:
        try:
            yield from pool.map(function, batches, buffersize=IN_FLIGHT_PER_WORKER * worker_count)
        except BrokenProcessPool:
            raise FacemillError("A worker was killed, perhaps for lack of memory. Run the command again.") from None
