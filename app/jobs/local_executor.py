"""The executor for one machine: a process pool computes results, and only this process writes to the catalog."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Self

from sqlalchemy import delete, insert, select

from app.jobs.crash_isolation import Batch, BatchOutcome, run_with_crash_isolation
from curation.catalog.database import Catalog
from curation.catalog.tables.jobs import StepJob
from curation.runtime import worker_process
from curation.runtime.process_pool import IN_FLIGHT_PER_WORKER, map_in_processes, open_process_pool
from curation.runtime.progress import track_progress
from curation.steps.base import Step


class _RecordedBatch(NamedTuple):
    job_id: int
    batch: Batch


class LocalExecutor:
    """An `Executor` and a context manager. Its workers, and the models that they have loaded, persist across steps.

    Each batch is a row of `job`. The caller holds the stage's lock, so existing rows were left by a run that died.
    """

    def __init__(self, catalog: Catalog, worker_count: int | None = None) -> None:
        self._catalog = catalog
        self._worker_count = worker_count or worker_process.count_cpus()
        self._pool: ProcessPoolExecutor | None = None
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_pool()

    def run_step(self, step: Step[Any]) -> int:
        batches = self._plan_batches(step)
        id_count = sum(len(batch.ids) for batch in batches)
        with track_progress(step.title, id_count, step.unit) as on_progress:
            run_with_crash_isolation(
                step.name,
                batches,
                run_batches=partial(self._run_batches, step),
                mark_failed=partial(self._mark_failed, step),
                on_progress=on_progress,
                memory_advice=f"Lower curate.workers (now {self._worker_count}), and run the command again.",
            )
        if batches:
            self._delete_jobs(step)
        return id_count

    def map_batches[Input, Result](
        self, function: Callable[[Input], Result], batches: Iterable[Input], max_processes: int
    ) -> Generator[Result]:
        return map_in_processes(function, batches, min(self._worker_count, max_processes))

    def _plan_batches(self, step: Step[Any]) -> list[Batch]:
        """Batch the pending ids. One that crashed a worker in an earlier run keeps its count, and is batched alone."""
        with self._catalog.read() as connection:
            pending_ids = step.list_pending_ids(connection)
            query = select(StepJob.ids, StepJob.crashes).where(StepJob.step == step.name).order_by(StepJob.crashes)
            stale_jobs = connection.execute(query).all()
        if stale_jobs:
            self._delete_jobs(step)
        crash_counts = {job.ids[0]: job.crashes for job in stale_jobs if job.crashes}
        healthy_ids = [item_id for item_id in pending_ids if item_id not in crash_counts]
        batches = [Batch(ids) for ids in _split_tapering(healthy_ids, step.batch_size, self._worker_count)]
        return batches + [Batch([item_id], crash_counts[item_id]) for item_id in pending_ids if item_id in crash_counts]

    def _run_batches(self, step: Step[Any], batches: Sequence[Batch]) -> Generator[BatchOutcome]:
        """Yield outcomes in batch order. One dead worker breaks the pool, so every batch in flight counts a crash."""
        unfinished = deque(self._insert_jobs(step, batches))
        futures: deque[Future[Any]] = deque()  # of the first batches of `unfinished`
        while unfinished:
            try:
                while self._can_submit(unfinished, len(futures)):
                    futures.append(self._submit_batch(step, unfinished[len(futures)].batch))
                result = futures[0].result()
            except BrokenProcessPool:
                self._close_pool()
                while futures:
                    futures.popleft()
                    yield BatchOutcome(unfinished.popleft().batch, new_crash_count=1)
                continue
            futures.popleft()
            job_id, batch = unfinished.popleft()
            with self._catalog.write() as connection:
                step.save_result(connection, batch.ids, result)
                connection.execute(delete(StepJob).where(StepJob.id == job_id))
            yield BatchOutcome(batch)

    def _can_submit(self, unfinished: deque[_RecordedBatch], in_flight_count: int) -> bool:
        """A batch that has been in a crash runs alone, so that its next crash is attributable to it."""
        if in_flight_count == len(unfinished) or in_flight_count > IN_FLIGHT_PER_WORKER * self._worker_count:
            return False
        return in_flight_count == 0 or not (
            unfinished[0].batch.crash_count or unfinished[in_flight_count].batch.crash_count
        )

    def _submit_batch(self, step: Step[Any], batch: Batch) -> Future[Any]:
        if self._pool is None:
            self._pool = self._exit_stack.enter_context(open_process_pool(self._worker_count))
        with self._catalog.read() as connection:
            return self._pool.submit(step.prepare_batch(connection, batch.ids))

    def _close_pool(self) -> None:
        self._pool = None
        self._exit_stack.close()

    def _insert_jobs(self, step: Step[Any], batches: Sequence[Batch]) -> list[_RecordedBatch]:
        if not batches:
            return []
        rows = [{"step": step.name, "ids": batch.ids, "crashes": batch.crash_count} for batch in batches]
        with self._catalog.write() as connection:
            job_ids = connection.scalars(insert(StepJob).returning(StepJob.id, sort_by_parameter_order=True), rows)
            return [_RecordedBatch(job_id, batch) for job_id, batch in zip(job_ids, batches, strict=True)]

    def _delete_jobs(self, step: Step[Any]) -> None:
        with self._catalog.write() as connection:
            connection.execute(delete(StepJob).where(StepJob.step == step.name))

    def _mark_failed(self, step: Step[Any], item_id: int) -> None:
        with self._catalog.write() as connection:
            step.mark_failed(connection, item_id)


def _split_tapering(ids: list[int], max_size: int, worker_count: int) -> Iterator[list[int]]:
    """Split `ids` into batches that shrink toward the end, so that all workers finish together, even in a small job."""
    min_size = max(max_size // 6, 1)
    start = 0
    while start < len(ids):
        size = min(max_size, max((len(ids) - start) // (2 * worker_count), min_size))
        yield ids[start : start + size]
        start += size
