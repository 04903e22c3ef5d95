"""A Celery worker: it leases a work item, calls its function, and records the outcome. It keeps no photo on disk."""

import logging
import secrets
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from sqlalchemy import select, update

from app.jobs.cluster import broker, training, work_items
from app.jobs.cluster.worker_context import Lease, WorkerContext, current_lease
from curation.catalog.tables.jobs import WorkItem
from curation.cluster import WORK_ITEMS_PREFIX
from curation.config.service_urls import ServiceUrls
from curation.errors import FacemillError, ServiceUnavailableError
from curation.faces.embedding.gpu_server import serve_embedders
from curation.runtime import worker_process

_logger = logging.getLogger("facemill.worker")


def run_worker(working_directory: Path, urls: ServiceUrls, queues: Sequence[str], process_count: int | None) -> None:
    """Serve `queues` until SIGTERM or Ctrl-C, either of which lets the running work items finish."""
    working_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    training.remove_stale_directories(working_directory)

    @cache
    def get_context() -> WorkerContext:
        """Connect on first use, because connections must not be inherited across the pool's fork."""
        return WorkerContext.from_urls(working_directory.resolve(), urls)

    def handle_message(work_item_id: int) -> None:
        process_work_item(get_context(), work_item_id)

    celery_app = broker.get_celery_app(urls.broker)
    celery_app.task(name=broker.WORK_ITEM_TASK_NAME)(handle_message)
    if process_count is None:
        process_count = 1 if list(queues) == [broker.TRAIN_QUEUE] else worker_process.count_cpus()
    options = (f"--queues={','.join(queues)}", f"--concurrency={process_count}", "--pool=prefork")
    with serve_embedders():
        broker.run_celery_worker(celery_app, "worker", *options)


def process_work_item(context: WorkerContext, work_item_id: int) -> None:
    """Run a work item unless it is leased, finished or canceled, so that duplicate messages are harmless."""
    catalog = context.catalog
    lease = Lease(context, work_item_id, secrets.token_hex(8))
    acquire_lease = (
        update(WorkItem)
        .where(WorkItem.id == work_item_id, WorkItem.lease.is_(None), *work_items.UNFINISHED_CONDITIONS)
        .values(lease=lease.token)
        .returning(WorkItem.work)
    )
    try:
        with catalog.acquire_lock(lease.token), ExitStack() as locks:
            with catalog.connect_autocommit() as connection:
                queue = connection.scalar(select(WorkItem.queue).where(WorkItem.id == work_item_id))
                if queue != broker.TRAIN_QUEUE:  # an erasure takes this lock exclusively to wait for the workers
                    locks.enter_context(catalog.acquire_lock(WORK_ITEMS_PREFIX, wait=True, shared=True))
                serialized_function = connection.scalar(acquire_lease)
            if serialized_function is None:
                _logger.debug("Skipped work item %d, which is leased, finished or canceled.", work_item_id)
                return
            _logger.info("Leased work item %d.", work_item_id)
            _run_function(lease, serialized_function)
    except ServiceUnavailableError as error:
        _logger.warning("Abandoned work item %d, which will be retried. %s", work_item_id, error)


def _run_function(lease: Lease, serialized_function: bytes) -> None:
    """Record the result or the error. An error message may name a person, so it goes to the command, not the log."""
    storage = lease.context.object_storage
    result_key = work_items.get_result_key(lease.work_item_id, lease.token)
    current_lease.set(lease)
    status = "failed"
    try:
        function = work_items.deserialize_function(serialized_function, lease.context.fetch_input_file)
        result_digest = work_items.put_result(storage, result_key, function())
    except (FacemillError, ServiceUnavailableError) as error:
        is_recorded = lease.record_error(str(error), is_retryable=isinstance(error, ServiceUnavailableError))
    except Exception as error:
        _logger.exception("Work item %d raised an unexpected exception.", lease.work_item_id)
        message = f"The worker on {socket.gethostname()} failed with {type(error).__name__}: {error}"
        is_recorded = lease.record_error(message, is_retryable=False)
    else:
        status = "succeeded"
        is_recorded = lease.record_result(result_digest)
    if is_recorded:
        _logger.info("Work item %d %s.", lease.work_item_id, status)
    else:
        storage.delete(result_key)
