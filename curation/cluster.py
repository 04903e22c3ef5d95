"""Coordinates a project directory with the PostgreSQL catalog and object storage that a cluster shares."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import delete, func, insert, select

from curation.catalog import keyed_hash
from curation.catalog.postgres import PostgresCatalog
from curation.catalog.tables.collection import Photo
from curation.catalog.tables.jobs import WorkItem
from curation.catalog.tables.provenance import Erasure, ProjectSecret
from curation.config import service_urls
from curation.errors import FacemillError
from curation.files import atomic
from curation.layout import CLUSTER_MARKER_FILE, DATASETS_DIRECTORY, RUNS_DIRECTORY
from curation.store.directory_sync import DirectorySync
from curation.store.factory import open_object_storage
from curation.store.object_storage import ObjectMissingError

WORK_ITEMS_PREFIX = "parcels"
"""The key prefix of workers' results, and the name of the shared lock that a worker holds while it runs an item."""
UPLOADS_PREFIX = "shipped"
"""The key prefix of the operator's local files that were uploaded for workers."""
_CATALOG_ID_KEY = "catalog-id"


class Cluster:
    """The shared services of the project directory `root`, and the synchronization of its datasets and runs."""

    def __init__(self, root: Path, catalog: PostgresCatalog, store_url: str) -> None:
        self._root = root
        self.catalog = catalog
        self.storage = open_object_storage(store_url)
        self.datasets = DirectorySync(self.storage, root, DATASETS_DIRECTORY)
        self.runs = DirectorySync(self.storage, root, RUNS_DIRECTORY)

    def check_store(self) -> None:
        """Raise FacemillError unless the store belongs to the catalog. A catalog without photos adopts a new store.

        With the wrong store, the catalog's photos would appear to be missing, and the store's to be orphans.
        """
        with self.catalog.read() as connection:
            key = connection.scalar(select(ProjectSecret.key))
            has_photos = connection.scalar(select(Photo.id).limit(1)) is not None
        expected_id = _compute_catalog_id(key) if key else b""
        try:
            is_owner = self.storage.get(_CATALOG_ID_KEY) == expected_id
        except ObjectMissingError:
            is_owner = not has_photos
            if is_owner:
                self.adopt_store()
        if not is_owner:
            raise FacemillError(
                f"The store {self.storage.url} does not belong to the catalog {self.catalog.location}. "
                f"Check {service_urls.STORE_URL_VARIABLE}: each catalog needs a bucket, or a prefix, of its own."
            )

    def adopt_store(self, key: bytes | None = None) -> None:
        """Mark the store as belonging to this catalog, which must be empty.

        `key` replaces the catalog's secret, for a caller that is about to copy in the catalog that has that key.
        """
        if key:
            self.storage.delete(_CATALOG_ID_KEY)
        with self.catalog.write() as connection:
            if key:
                connection.execute(delete(ProjectSecret))
                connection.execute(insert(ProjectSecret).values(id=1, key=key))
            key = keyed_hash.get_or_create_key(connection)
        self.storage.put(_CATALOG_ID_KEY, _compute_catalog_id(key))

    def has_unapplied_erasures(self) -> bool:
        """Return whether another machine has finished an erasure since the last `mark_erasures_applied`."""
        marker_path = self._root / CLUSTER_MARKER_FILE
        applied_erasure_id = marker_path.read_text() if marker_path.is_file() else ""
        return self._read_last_erasure_id() != applied_erasure_id

    def mark_erasures_applied(self) -> None:
        """Record that the local directory holds no data of any finished erasure."""
        atomic.write_bytes_atomically(self._root / CLUSTER_MARKER_FILE, self._read_last_erasure_id().encode())

    @contextmanager
    def pause_workers(self) -> Iterator[None]:
        """Delete the work items of dead commands, except training, and hold the workers' lock exclusively.

        Acquiring the lock waits for the items that are running.
        """
        with self.catalog.connect_autocommit() as connection:
            connection.execute(delete(WorkItem).where(WorkItem.queue != "train"))
        with self.catalog.acquire_lock(WORK_ITEMS_PREFIX, wait=True):
            yield

    @contextmanager
    def block_training(self, dataset_names: Collection[str], run_names: Collection[str]) -> Iterator[None]:
        """Lock the named datasets and runs against training. Raises FacemillError if a worker is using one."""
        with ExitStack() as locks:
            for kind, names in (("dataset", dataset_names), ("run", run_names)):
                for name in names:
                    if not locks.enter_context(self.catalog.acquire_lock(f"{kind}-{name}")):
                        raise FacemillError(f"A worker is training with the {kind} {name}. Stop that run first.")
            yield

    def publish_erasure(self, dataset_names: Collection[str], run_names: Collection[str]) -> None:
        """Upload the rewritten datasets and runs, and delete temporary objects and old versions from the store."""
        for sync, names in ((self.datasets, dataset_names), (self.runs, run_names)):
            for name in names:
                if (sync.directory / name).is_dir():
                    sync.push(name)
        self.datasets.delete_orphans()
        self.storage.delete_prefix(WORK_ITEMS_PREFIX)
        self.storage.delete_prefix(UPLOADS_PREFIX)
        self.storage.purge()

    def _read_last_erasure_id(self) -> str:
        with self.catalog.read() as connection:
            return str(connection.scalar(select(func.max(Erasure.id)).where(Erasure.finished)) or "")


def _compute_catalog_id(key: bytes) -> bytes:
    """Derive a public identifier from the catalog's secret `key`."""
    return keyed_hash.compute_keyed_hash(key, "store", "").hex().encode()
