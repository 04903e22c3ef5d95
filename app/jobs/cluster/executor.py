"""The executor for a cluster: it submits work items to Celery workers, and polls the catalog for their outcomes."""

import secrets
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, insert, select

from app.jobs.cluster import broker, work_items
from app.jobs.crash_isolation import MAX_CRASHES, Batch, BatchOutcome, run_with_crash_isolation
from curation.catalog.database import iter_chunks
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.jobs import WorkItem
from curation.cluster import UPLOADS_PREFIX, Cluster
from curation.errors import FacemillError, ServiceUnavailableError
from curation.files.hashing import compute_file_sha256
from curation.runtime.process_pool import IN_FLIGHT_PER_WORKER
from curation.runtime.progress import print_notice, track_progress
from curation.steps.base import BatchOperation, Step

_MIN_IN_FLIGHT = 64
_POLL_INTERVAL_SECONDS = 0.15
_RECOVERY_INTERVAL_SECONDS = 2
_MAX_FAILED_RECOVERIES = 15
_IDLE_WARNING_SECONDS = 30
_IDLE_WARNING_REPEAT_SECONDS = 300
_MEMORY_ADVICE = "Start the workers with a lower --processes, and run the command again."


@dataclass(frozen=True)
class WorkItemOutcome:
    input_index: int
    has_crashed: bool
    """Whether the function killed its worker MAX_CRASHES times, in which case `result` is None."""
    result: Any


class _WorkItemState(NamedTuple):
    id: int
    lease_token: str | None
    crash_count: int
    result_digest: str | None
    error_message: str | None
    is_retryable: bool

    @property
    def is_finished(self) -> bool:
        return bool(self.result_digest or self.error_message) or self.crash_count >= MAX_CRASHES


class CeleryExecutor:
    """An `Executor`. Each batch is a row of `parcel`, which is retried whole if its worker dies."""

    def __init__(
        self, cluster: Cluster, broker_url: str, worker_count: int | None = None, input_files: Iterable[str] = ()
    ) -> None:
        """`worker_count` is the number of processes to keep busy. `input_files` are uploaded for the workers."""
        self._cluster = cluster
        self._broker_url = broker_url
        self._max_in_flight = max(_MIN_IN_FLIGHT, IN_FLIGHT_PER_WORKER * (worker_count or 0))
        self._object_names = {path: self._upload_input_file(Path(path)) for path in input_files if Path(path).is_file()}
        self._recovered_at = time.monotonic()
        self._failed_recovery_count = 0
        self._idle_warning_at = time.monotonic() + _IDLE_WARNING_SECONDS

    def run_step(self, step: Step[Any]) -> int:
        with self._cluster.catalog.read() as connection:
            pending_ids = step.list_pending_ids(connection)
        with track_progress(step.title, len(pending_ids), step.unit) as on_progress:
            self.run_operation(step, broker.CURATE_QUEUE, iter_chunks(pending_ids, step.batch_size), on_progress)
        return len(pending_ids)

    def map_batches[Input, Result](
        self, function: Callable[[Input], Result], batches: Iterable[Input], max_processes: int
    ) -> Generator[Result]:
        """`max_processes` has no effect, because the workers are already running."""
        functions = (partial(function, batch) for batch in batches)
        with closing(self.run_functions(broker.CURATE_QUEUE, functions)) as outcomes:
            for outcome in outcomes:
                if outcome.has_crashed:
                    raise FacemillError(
                        f"Worker processes crashed {MAX_CRASHES} times on batch {outcome.input_index}, "
                        f"so they may be out of memory. {_MEMORY_ADVICE}"
                    )
                yield outcome.result

    def run_operation(
        self,
        operation: BatchOperation[Any],
        queue: str,
        id_batches: Iterable[Sequence[int]],
        on_progress: Callable[[int], None],
        ordered: bool = True,
    ) -> None:
        """Run `operation` on `queue` with crash isolation. Unless `ordered`, results are saved as they arrive."""
        catalog = self._cluster.catalog

        def prepare_batch(batch: Batch) -> Callable[[], Any]:
            with catalog.read() as connection:
                return operation.prepare_batch(connection, batch.ids)

        def run_batches(batches: Sequence[Batch]) -> Generator[BatchOutcome]:
            with closing(self.run_functions(queue, map(prepare_batch, batches), ordered)) as outcomes:
                for outcome in outcomes:
                    batch = batches[outcome.input_index]
                    if outcome.has_crashed:
                        yield BatchOutcome(batch, new_crash_count=MAX_CRASHES)
                        continue
                    with catalog.write() as connection:
                        operation.save_result(connection, batch.ids, outcome.result)
                    yield BatchOutcome(batch)

        def mark_failed(item_id: int) -> None:
            with catalog.write() as connection:
                operation.mark_failed(connection, item_id)

        batches = [Batch(ids) for ids in id_batches]
        run_with_crash_isolation(operation.name, batches, run_batches, mark_failed, on_progress, _MEMORY_ADVICE)

    def run_functions(
        self,
        queue: str,
        functions: Iterable[Callable[[], Any]],
        ordered: bool = True,
        on_poll: Callable[[], None] = lambda: None,
    ) -> Generator[WorkItemOutcome]:
        """Call each function on a worker of `queue`. Closing the generator cancels the remaining ones.

        A function's exception is re-raised here. `on_poll` is called about every two seconds while this waits.
        """
        unsubmitted = enumerate(functions)
        in_flight: dict[int, int] = {}  # input index by work item id
        with self._acquire_owner_token() as owner_token, self._cluster.catalog.connect_autocommit() as connection:
            while True:
                for input_index, function in islice(unsubmitted, self._max_in_flight - len(in_flight)):
                    in_flight[self._submit_function(connection, queue, owner_token, function)] = input_index
                if not in_flight:
                    return
                awaited_ids = list(in_flight)[:1] if ordered else list(in_flight)
                for state in self._wait_for_any(connection, queue, awaited_ids, on_poll):
                    yield self._pop_outcome(connection, state, in_flight.pop(state.id))

    @contextmanager
    def _acquire_owner_token(self) -> Iterator[str]:
        """Yield the name of a lock that shows this command to be alive. Its work items are deleted on exit."""
        owner_token = secrets.token_hex(8)
        with self._cluster.catalog.acquire_lock(owner_token):
            try:
                yield owner_token
            finally:
                # If the catalog is unavailable, `recover_work_items` deletes them later.
                with suppress(ServiceUnavailableError), self._cluster.catalog.connect_autocommit() as connection:
                    if connection.execute(delete(WorkItem).where(WorkItem.owner == owner_token)).rowcount:
                        work_items.delete_orphaned_results(self._cluster)

    def _submit_function(
        self, connection: Connection, queue: str, owner_token: str, function: Callable[[], Any]
    ) -> int:
        data = work_items.serialize_function(function, self._object_names)
        row = {"queue": queue, "owner": owner_token, "work": data, "sent_at": get_utc_now()}
        work_item_id: int = connection.execute(insert(WorkItem).returning(WorkItem.id), row).scalar_one()
        with suppress(ServiceUnavailableError):  # `recover_work_items` resends the message
            broker.notify_workers(self._broker_url, queue, work_item_id)
        return work_item_id

    def _wait_for_any(
        self, connection: Connection, queue: str, work_item_ids: list[int], on_poll: Callable[[], None]
    ) -> list[_WorkItemState]:
        """Return those of `work_item_ids` that have finished, waiting until there is at least one."""
        columns = (WorkItem.id, WorkItem.lease, WorkItem.crashes, WorkItem.result, WorkItem.failure, WorkItem.passing)
        query = select(*columns).where(WorkItem.id.in_(work_item_ids))
        while True:
            if time.monotonic() - self._recovered_at > _RECOVERY_INTERVAL_SECONDS:
                self._recover_work_items()
                on_poll()
            states = [_WorkItemState(*row) for row in connection.execute(query)]
            if not states:
                raise ServiceUnavailableError(f"The work items on the {queue} queue were canceled.")
            self._warn_if_idle(queue, has_worker=any(state.lease_token for state in states))
            finished_states = [state for state in states if state.is_finished]
            if finished_states:
                return finished_states
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _warn_if_idle(self, queue: str, has_worker: bool) -> None:
        if has_worker:
            self._idle_warning_at = time.monotonic() + _IDLE_WARNING_SECONDS
        elif time.monotonic() > self._idle_warning_at:
            print_notice(
                f"Waiting for a free worker on the {queue} queue. `facemill worker --queue {queue}` starts one."
            )
            self._idle_warning_at = time.monotonic() + _IDLE_WARNING_REPEAT_SECONDS

    def _recover_work_items(self) -> None:
        """Tolerate a short broker outage, because raising would discard the results that are not saved yet."""
        self._cluster.catalog.check_locks()
        try:
            work_items.recover_work_items(self._cluster, self._broker_url)
            self._failed_recovery_count = 0
        except ServiceUnavailableError:
            self._failed_recovery_count += 1
            if self._failed_recovery_count > _MAX_FAILED_RECOVERIES:
                raise
        self._recovered_at = time.monotonic()

    def _pop_outcome(self, connection: Connection, state: _WorkItemState, input_index: int) -> WorkItemOutcome:
        """Delete a finished work item and return its outcome, or raise the error that its worker recorded."""
        if state.error_message:
            error_class = ServiceUnavailableError if state.is_retryable else FacemillError
            raise error_class(state.error_message)
        result = None
        if state.result_digest and state.lease_token:
            result_key = work_items.get_result_key(state.id, state.lease_token)
            result = work_items.pop_result(self._cluster.storage, result_key, state.result_digest)
        connection.execute(delete(WorkItem).where(WorkItem.id == state.id))
        return WorkItemOutcome(input_index, has_crashed=state.result_digest is None, result=result)

    def _upload_input_file(self, path: Path) -> str:
        """Upload `path` unless it is there already, and return its content-addressed name."""
        object_name = compute_file_sha256(path) + path.suffix
        if object_name not in dict(self._cluster.storage.list_objects(UPLOADS_PREFIX)):
            self._cluster.storage.upload(f"{UPLOADS_PREFIX}/{object_name}", path)
        return object_name
