"""Serialization of work items and their results, and recovery of those whose command or worker has died.

A work item's function is pickled into the catalog. Its result is pickled into object storage, and is unpickled only if
its SHA-256 matches the one in the catalog.
"""

import hashlib
import io
import pickle
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, delete, select, update

from app.jobs.cluster import broker
from app.jobs.crash_isolation import MAX_CRASHES
from curation.catalog.postgres import compute_lock_id
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.jobs import WorkItem
from curation.cluster import WORK_ITEMS_PREFIX, Cluster
from curation.store.object_storage import ObjectMissingError, ObjectStorage

UNFINISHED_CONDITIONS = (WorkItem.result.is_(None), WorkItem.failure.is_(None), WorkItem.crashes < MAX_CRASHES)
_RESEND_DELAY_IF_QUEUE_EMPTY = timedelta(seconds=3)
_RESEND_DELAY_IF_QUEUE_BUSY = timedelta(minutes=10)


def serialize_function(function: Callable[[], Any], object_names: Mapping[str, str]) -> bytes:
    """Pickle `function`, replacing each local path in `object_names` with the name of its uploaded copy."""

    class PathReplacingPickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> bytes | None:
            return object_names[value].encode() if type(value) is str and value in object_names else None

    buffer = io.BytesIO()
    pickler_class = PathReplacingPickler if object_names else pickle.Pickler
    pickler_class(buffer).dump(function)
    return buffer.getvalue()


def deserialize_function(data: bytes, fetch_input_file: Callable[[str], str]) -> Any:
    """Invert `serialize_function`. `fetch_input_file` returns the local path for an uploaded file's name."""

    class PathResolvingUnpickler(pickle.Unpickler):
        def persistent_load(self, object_name: bytes) -> str:
            return fetch_input_file(object_name.decode())

    return PathResolvingUnpickler(io.BytesIO(data)).load()


def get_result_key(work_item_id: int, lease_token: str) -> str:
    return f"{WORK_ITEMS_PREFIX}/{work_item_id}-{lease_token}"


def put_result(storage: ObjectStorage, result_key: str, result: Any) -> str:
    """Upload the pickled `result`, and return its SHA-256."""
    data = pickle.dumps(result)
    storage.put(result_key, data)
    return hashlib.sha256(data).hexdigest()


def pop_result(storage: ObjectStorage, result_key: str, expected_digest: str) -> Any:
    """Download, delete and return a result. Raises `ServiceUnavailableError` if it is missing or corrupt."""
    try:
        data = storage.get(result_key)
    except ObjectMissingError:
        data = b""
    if hashlib.sha256(data).hexdigest() != expected_digest:
        raise storage.create_error(f"the worker's result {result_key} is missing or corrupt")
    storage.delete(result_key)
    return pickle.loads(data)


def recover_work_items(cluster: Cluster, broker_url: str) -> None:
    """Delete the work items of dead commands, release the leases of dead workers, and resend lost messages."""
    with cluster.catalog.connect_autocommit() as connection:
        # A lock is acquired before its token is written. So rows are read first: a token without a lock is then dead.
        owner_tokens = connection.scalars(select(WorkItem.owner).distinct()).all()
        lease_query = select(WorkItem.lease).where(WorkItem.lease.is_not(None), *UNFINISHED_CONDITIONS)
        lease_tokens = connection.scalars(lease_query).all()
        active_locks = cluster.catalog.list_active_locks()
        dead_owners = [token for token in owner_tokens if compute_lock_id(token) not in active_locks]
        dead_leases = [token for token in lease_tokens if token and compute_lock_id(token) not in active_locks]
        if dead_owners:
            connection.execute(delete(WorkItem).where(WorkItem.owner.in_(dead_owners)))
        if dead_leases:
            _release_leases(connection, broker_url, dead_leases)
        for queue in broker.QUEUES:
            _resend_overdue_messages(connection, broker_url, queue)


def delete_orphaned_results(cluster: Cluster) -> None:
    """Delete the results whose work item no longer exists."""
    object_names = [name for name, _ in cluster.storage.list_objects(WORK_ITEMS_PREFIX)]
    with cluster.catalog.connect_autocommit() as connection:
        work_item_ids = set(map(str, connection.scalars(select(WorkItem.id))))
    for object_name in object_names:
        if object_name.partition("-")[0] not in work_item_ids:
            cluster.storage.delete(f"{WORK_ITEMS_PREFIX}/{object_name}")


def _release_leases(connection: Connection, broker_url: str, lease_tokens: list[str]) -> None:
    """Count a crash for each work item with one of these leases, and offer it to the workers again."""
    statement = (
        update(WorkItem)
        .where(WorkItem.lease.in_(lease_tokens), *UNFINISHED_CONDITIONS)
        .values(lease=None, crashes=WorkItem.crashes + 1)
        .returning(WorkItem.id, WorkItem.queue)
    )
    for work_item_id, queue in connection.execute(statement):
        broker.notify_workers(broker_url, queue, work_item_id)


def _resend_overdue_messages(connection: Connection, broker_url: str, queue: str) -> None:
    is_busy = broker.get_queue_length(broker_url, queue) > 0
    cutoff = get_utc_now() - (_RESEND_DELAY_IF_QUEUE_BUSY if is_busy else _RESEND_DELAY_IF_QUEUE_EMPTY)
    statement = (
        update(WorkItem)
        .where(WorkItem.queue == queue, WorkItem.lease.is_(None), WorkItem.sent_at < cutoff, *UNFINISHED_CONDITIONS)
        .values(sent_at=get_utc_now())
        .returning(WorkItem.id)
    )
    for work_item_id in sorted(connection.scalars(statement)):
        broker.notify_workers(broker_url, queue, work_item_id)
