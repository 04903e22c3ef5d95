"""A counter that both the catalog and the photo store hold, and that every collection increments.

The catalog's copy is committed first, so the store is ahead only if the catalog is stale: restored from an older
backup, or copied without its WAL.
"""

from pathlib import Path

from sqlalchemy import delete, insert, select

from curation.catalog.tables.storage import StoreState
from curation.files import atomic
from curation.layout import STORE_DIRECTORY
from curation.project import Project
from curation.store.object_storage import ObjectMissingError

_GENERATION_KEY = "generation"


def is_catalog_stale(project: Project) -> bool:
    """Whether photos were collected that this catalog has no record of."""
    store_generation = read_store_generation(project)  # first, so that a concurrent increment is not misread
    return store_generation is not None and store_generation > _read_catalog_generation(project)


def increment_generation(project: Project) -> None:
    """Advance the counter in the catalog and then in the store. The caller must hold the `collect` lock."""
    generation = max(read_store_generation(project) or 0, _read_catalog_generation(project)) + 1
    with project.catalog.write() as connection:
        connection.execute(delete(StoreState))
        connection.execute(insert(StoreState).values(id=1, generation=generation))
    if project.cluster:
        project.cluster.storage.put(_GENERATION_KEY, str(generation).encode())
    else:
        atomic.write_bytes_atomically(_get_generation_path(project), str(generation).encode())


def read_store_generation(project: Project) -> int | None:
    """Return the store's counter, or None if it is missing or unreadable."""
    try:
        if project.cluster:
            return int(project.cluster.storage.get(_GENERATION_KEY))
        return int(_get_generation_path(project).read_bytes())
    except (ObjectMissingError, FileNotFoundError, ValueError):
        return None


def _read_catalog_generation(project: Project) -> int:
    with project.catalog.read() as connection:
        return connection.scalar(select(StoreState.generation)) or 0


def _get_generation_path(project: Project) -> Path:
    return project.root / STORE_DIRECTORY / _GENERATION_KEY
