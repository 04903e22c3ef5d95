"""What a function that runs on a worker can access: the cluster's services, and its own work item's lease."""

from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sqlalchemy import update

from curation.catalog.postgres import PostgresCatalog
from curation.catalog.tables.jobs import WorkItem
from curation.cluster import UPLOADS_PREFIX
from curation.config.service_urls import ServiceUrls
from curation.files import atomic
from curation.store.factory import open_object_storage
from curation.store.object_storage import ObjectStorage
from curation.store.remote import RemoteStore


@dataclass(frozen=True)
class WorkerContext:
    """A worker process's connections. A worker has no project directory and no settings."""

    working_directory: Path
    broker_url: str
    catalog: PostgresCatalog
    object_storage: ObjectStorage
    store: RemoteStore

    @classmethod
    def from_urls(cls, working_directory: Path, urls: ServiceUrls) -> Self:
        object_storage = open_object_storage(urls.store)
        return cls(
            working_directory, urls.broker, PostgresCatalog(urls.database), object_storage, RemoteStore(object_storage)
        )

    def fetch_input_file(self, object_name: str) -> str:
        """Return the local path of a model or texture that the command uploaded, downloading it on first use."""
        path = self.working_directory / UPLOADS_PREFIX / object_name
        if not path.is_file():
            with atomic.open_staging_path(path) as temporary_path:
                self.object_storage.download(f"{UPLOADS_PREFIX}/{object_name}", temporary_path)
        return str(path)


@dataclass(frozen=True)
class Lease:
    """A worker's exclusive right to a work item. Its methods return False if the item was canceled or reassigned."""

    context: WorkerContext
    work_item_id: int
    token: str
    """The name of an advisory lock, which is released when the worker dies."""

    def is_valid(self) -> bool:
        self.context.catalog.check_locks()
        return self._update_work_item(lease=self.token)

    def record_result(self, result_digest: str) -> bool:
        return self._update_work_item(result=result_digest)

    def record_error(self, message: str, is_retryable: bool) -> bool:
        return self._update_work_item(failure=message, passing=is_retryable)

    def _update_work_item(self, **values: object) -> bool:
        statement = (
            update(WorkItem).where(WorkItem.id == self.work_item_id, WorkItem.lease == self.token).values(values)
        )
        with self.context.catalog.connect_autocommit() as connection:
            return bool(connection.execute(statement).rowcount)


current_lease: ContextVar[Lease] = ContextVar("current_lease")
"""Set while a work item's function runs."""
