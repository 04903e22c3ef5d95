"""A project directory: its catalog, photo store, datasets, runs and locks."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from curation import layout
from curation.catalog.database import Catalog
from curation.catalog.sqlite import SqliteCatalog
from curation.config.service_urls import DATABASE_URL_VARIABLE, ServiceUrls
from curation.errors import FacemillError
from curation.runtime.progress import print_notice
from curation.store.base import PhotoStore
from curation.store.local import LocalStore

if TYPE_CHECKING:
    from curation.catalog.postgres import PostgresCatalog
    from curation.cluster import Cluster


class ProjectStorage(Protocol):
    """The part of a project that a cluster's worker also has."""

    @property
    def catalog(self) -> Catalog: ...

    @property
    def store(self) -> PhotoStore: ...


class Project:
    """An open project. `postgres` and `cluster` are None for the embedded default of SQLite and a local store."""

    def __init__(self, root: Path, urls: ServiceUrls | None = None) -> None:
        """Open a directory that has a settings file, and migrate its catalog. `urls` defaults to the environment's.

        Entry points call `app.services.projects.open_project`, which also finishes interrupted erasures.
        """
        if not (root / layout.SETTINGS_FILE).is_file():
            raise FacemillError(
                f"{root.resolve()} is not a Facemill project. Run `facemill init` there, or name a project with -C."
            )
        self.root = root.resolve()
        self.store: PhotoStore = LocalStore(self.root / layout.STORE_DIRECTORY)
        self.datasets_directory = self.root / layout.DATASETS_DIRECTORY
        self.index_directory = self.root / layout.INDEX_DIRECTORY
        self.urls = urls or ServiceUrls.from_environment()
        self.postgres = self._open_postgres_catalog()
        self.catalog = self.postgres or self._open_sqlite_catalog()
        if not self.catalog.is_current():
            with self.lock("migrate"):
                self.catalog.migrate()
        self.cluster = self._join_cluster(self.postgres) if self.postgres and self.urls.store else None
        """On a cluster, `datasets_directory` and `runs_directory` hold copies of what is in the store."""

    def close(self) -> None:
        self.catalog.close()

    @property
    def runs_directory(self) -> Path:
        """The parent directory of the runs. On a cluster, each access first updates the local copies."""
        if self.cluster:
            self.cluster.runs.pull()
        return self.root / layout.RUNS_DIRECTORY

    def get_dataset_directory(self, name: str) -> Path:
        """Return the path of the dataset `name`, which need not exist. On a cluster, update its local copy first."""
        validate_name(name, "dataset")
        if self.cluster:
            self.cluster.datasets.pull(name)
        return self.datasets_directory / name

    def list_dataset_directories(self) -> list[Path]:
        """Return the directory of every complete dataset, sorted by name."""
        if self.cluster:
            self.cluster.datasets.pull()
        return layout.list_datasets(self.datasets_directory)

    def get_run_directory(self, name: str) -> Path:
        """Return the path of the run `name`, which need not exist."""
        return self.runs_directory / validate_name(name, "run")

    @contextmanager
    def lock(self, stage: str, quiet: bool = False) -> Iterator[None]:
        """Hold the exclusive lock `stage` for the block. It is released if the process dies.

        If another process holds it, print a notice (unless `quiet`) and wait. On PostgreSQL it spans all machines.
        """

        def report_wait() -> None:
            if not quiet:
                print_notice(f"Waiting for another `{stage}` in this project to finish.")

        if self.postgres and not stage.startswith("task"):  # tasks are local to the machine that has their log
            for wait in (False, True):
                with self.postgres.acquire_lock(stage, wait) as is_acquired:
                    if is_acquired:
                        yield
                        return
                report_wait()
        from filelock import FileLock, Timeout

        lock = FileLock(self.root / layout.LOCKS_DIRECTORY / stage)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            report_wait()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _open_sqlite_catalog(self) -> Catalog:
        """Refuse to create a catalog next to a store that has photos, since all of them would become orphans."""
        path = self.root / layout.CATALOG_FILE
        has_catalog = path.is_file() and path.stat().st_size > 0
        if not has_catalog and any(self.root.glob(f"{layout.STORE_DIRECTORY}/??/*")):
            raise FacemillError(
                f"{path} is missing or empty, though the project has photos. Restore it from a backup, "
                "or start a new project and add the sources again."
            )
        return SqliteCatalog(path)

    def _open_postgres_catalog(self) -> "PostgresCatalog | None":
        """Return None if no database URL is set.

        Raises FacemillError if the URLs would switch the directory to another kind of catalog, and so hide its data.
        """
        if not self.urls.database:
            if (self.root / layout.CLUSTER_MARKER_FILE).exists():
                raise FacemillError(f"The catalog of {self.root} is on PostgreSQL. Set {DATABASE_URL_VARIABLE}.")
            return None
        if (self.root / layout.CATALOG_FILE).exists():
            raise FacemillError(
                f"{self.root} has a catalog of its own, but {DATABASE_URL_VARIABLE} is set. "
                "Unset the cluster's URLs, or put the project on the cluster with `facemill move`."
            )
        from curation.catalog.postgres import PostgresCatalog

        (self.root / layout.CLUSTER_MARKER_FILE).touch()
        return PostgresCatalog(self.urls.database)

    def _join_cluster(self, postgres: "PostgresCatalog") -> "Cluster":
        """Open the cluster's object storage, and replace `self.store` with the remote store."""
        from curation.cluster import Cluster
        from curation.store.remote import RemoteStore

        cluster = Cluster(self.root, postgres, self.urls.store)
        cluster.check_store()
        self.store = RemoteStore(cluster.storage)
        return cluster


def validate_name(name: str, kind: str) -> str:
    """Return `name` if it is safe as a directory name, and otherwise raise FacemillError. `kind` is for the message."""
    if not re.fullmatch(r"\w[\w.-]{0,79}", name):
        raise FacemillError(
            f"{name!r} cannot name a {kind}. Use up to 80 letters, digits, dots, dashes and underscores, "
            "starting with a letter or a digit."
        )
    return name
