"""An incremental FAISS index of the tagged faces.

It is an inverted file (IVF) with short lists and an HNSW quantizer. Unlike HNSW over all faces, it supports removal.
"""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from curation.arrays import Bools, Floats, Ints, VectorRows, split_batches
from curation.files import atomic
from curation.matching.score_normalization import group_by_person

_TARGET_LIST_LENGTH = 100
_PROBE_COUNT = 6
_REBUILD_FACTOR = 4
"""The index is rebuilt once its mean list length exceeds the target by this factor."""
_PEOPLE_PER_BATCH = 256
_NEIGHBOR_COUNT = 5
_BATCH_SIZE = 4096


class FaceIndex:
    """The index stored at `path`. The file is a cache: if it is missing or damaged, every face counts as new."""

    def __init__(self, path: Path, dimension: int) -> None:
        self._path = path
        try:
            self._index: Any = faiss.read_index(str(path))
        except RuntimeError:
            self._index = _create_index(np.zeros((1, dimension), np.float32))

    @property
    def ids(self) -> Ints:
        return _read_ids(self._index)

    def update(self, ids: Ints, vectors: VectorRows, person_ids: Ints, radius: float) -> Iterator[Ints]:
        """Make the index contain exactly `ids`. Yield (n, 2) arrays of a new face id and an id within `radius` of it.

        The search is approximate, so each person's faces, where most duplicates are, are also compared exhaustively.
        """
        indexed_ids = self.ids
        is_new = ~np.isin(ids, indexed_ids)
        new_rows = np.flatnonzero(is_new)
        inserted_rows = new_rows
        if len(ids) > _REBUILD_FACTOR * _TARGET_LIST_LENGTH * self._index.nlist:
            self._index = _create_index(_sample_centroids(vectors))
            inserted_rows = np.arange(len(ids))
        elif len(stale_ids := np.setdiff1d(indexed_ids, ids)):
            self._index.remove_ids(stale_ids)
        for rows in split_batches(inserted_rows, _BATCH_SIZE):
            self._index.add_with_ids(vectors[rows], ids[rows])
        for rows in split_batches(new_rows, _BATCH_SIZE):
            squared_distances, neighbor_ids = self._index.search(vectors[rows], _NEIGHBOR_COUNT + 1)
            yield _select_close_pairs(ids[rows], squared_distances, neighbor_ids, radius)
        person_groups = [
            rows for rows in group_by_person(person_ids) if 1 < len(rows) <= _BATCH_SIZE and is_new[rows].any()
        ]
        for batch in batched(person_groups, _PEOPLE_PER_BATCH):
            yield np.concatenate([_search_exhaustively(ids, vectors, rows, is_new[rows], radius) for rows in batch])

    def save(self) -> None:
        _write_index(self._index, self._path)


def prune_index_file(path: Path, face_ids: Ints) -> None:
    """Remove every face that is not in `face_ids`. An index that is unreadable or left empty is deleted."""
    try:
        index: Any = faiss.read_index(str(path))
    except RuntimeError:
        path.unlink()
        return
    deleted_ids = np.setdiff1d(_read_ids(index), face_ids)
    if len(deleted_ids) == index.ntotal:
        path.unlink()
    elif len(deleted_ids):
        index.remove_ids(deleted_ids)
        _write_index(index, path)


def _read_ids(index: Any) -> Ints:
    lists = index.invlists
    sizes = [lists.list_size(number) for number in range(index.nlist)]
    id_arrays = [faiss.rev_swig_ptr(lists.get_ids(number), size) for number, size in enumerate(sizes) if size]
    return np.concatenate([np.zeros(0, np.int64), *id_arrays])


def _write_index(index: Any, path: Path) -> None:
    atomic.remove_partial_files(path.parent)
    with atomic.open_staging_path(path) as temporary_path:
        faiss.write_index(index, str(temporary_path))


def _select_close_pairs(ids: Ints, squared_distances: Floats, neighbor_ids: Ints, radius: float) -> Ints:
    query_ids = np.broadcast_to(ids[:, None], neighbor_ids.shape)
    is_close = (squared_distances <= radius**2) & (neighbor_ids >= 0) & (neighbor_ids != query_ids)
    return np.column_stack([query_ids[is_close], neighbor_ids[is_close]])


def _sample_centroids(vectors: VectorRows) -> Floats:
    """Return IVF centroids, each the mean of four random faces, so that none retains a removed face's embedding."""
    rows = np.random.default_rng(0).integers(len(vectors), size=(len(vectors) // _TARGET_LIST_LENGTH, 4))
    sample_means = vectors[rows].mean(axis=1)
    mean = sample_means.mean(axis=0)
    offsets = sample_means - mean
    # Centroids that are equidistant from the mean get lists of similar length.
    lengths = np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1e-9)
    return np.asarray(mean + offsets * lengths.mean() / lengths, np.float32)


def _create_index(centroids: Floats) -> Any:
    list_count, dimension = centroids.shape
    index: Any = faiss.index_factory(dimension, f"IVF{list_count}_HNSW16,SQfp16")
    quantizer: Any = faiss.downcast_index(index.quantizer)
    thread_count = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)  # several threads would build a different graph each time
    quantizer.add(centroids)
    faiss.omp_set_num_threads(thread_count)
    quantizer.hnsw.efSearch = 32
    index.nprobe = _PROBE_COUNT
    index.by_residual = False
    index.is_trained = True
    return index


def _search_exhaustively(ids: Ints, vectors: VectorRows, rows: Ints, is_new: Bools, radius: float) -> Ints:
    """Return (n, 2) ids: each of `rows` that `is_new` selects, with its nearest among `rows` within `radius`."""
    new_rows = rows[is_new]
    squared_distances = 2 - 2 * vectors[new_rows] @ vectors[rows].T
    # Search only earlier faces, so that the first of many identical copies links to the less similar ones.
    squared_distances[is_new & (ids[rows] >= ids[new_rows, None])] = np.inf
    nearest_indices = np.argsort(squared_distances, axis=1)[:, :_NEIGHBOR_COUNT]
    nearest_distances = np.take_along_axis(squared_distances, nearest_indices, 1)
    return _select_close_pairs(ids[new_rows], nearest_distances, ids[rows][nearest_indices], radius)
