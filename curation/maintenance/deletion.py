"""Guards deletions of stored photos other than erasure: it takes locks, checks the catalog and prunes the index."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select

from curation.catalog.tables.analysis import FaceRow
from curation.errors import FacemillError
from curation.files import atomic
from curation.maintenance.generation import is_catalog_stale
from curation.project import Project


class StaleCatalogError(FacemillError):
    """The catalog is older than the store, so it cannot say which photos are unused."""


@contextmanager
def guard_photo_deletion(project: Project) -> Iterator[None]:
    """Exclude the stages that read photos, and afterwards remove the deleted faces from the index.

    Raises StaleCatalogError.
    """
    with project.lock("curate"), project.lock("freeze"):
        if is_catalog_stale(project):
            raise StaleCatalogError(
                "The catalog is older than the photo store, so no photo is deleted. Restore a newer catalog, "
                "or run `facemill verify --mend` to continue with this one."
            )
        yield
        _prune_face_indexes(project)


def _prune_face_indexes(project: Project) -> None:
    atomic.remove_partial_files(project.index_directory)
    index_paths = list(project.index_directory.glob("*.faiss"))
    if not index_paths:
        return
    # NumPy and FAISS are slow to import, and `collect` imports this module.
    import numpy as np

    from curation.duplicates.index import prune_index_file

    with project.catalog.read() as connection:
        face_ids = np.fromiter(connection.scalars(select(FaceRow.id)), np.int64)
    for path in index_paths:
        prune_index_file(path, face_ids)
