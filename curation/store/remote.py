"""A photo store in a cluster's object storage."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import islice

from curation.store.base import PhotoMissingError, PhotoStore
from curation.store.object_storage import ObjectMissingError, ObjectStorage

_THREAD_COUNT = 16
_PREFETCH_COUNT = 48


class RemoteStore(PhotoStore):
    """Reads and writes each photo as one object. It has no cache, so photos never reach a worker's disk."""

    def __init__(self, storage: ObjectStorage) -> None:
        self._storage = storage

    def put(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        self._storage.put(_get_object_key(digest), data)
        return digest

    def put_all(self, photos: Sequence[bytes]) -> list[str]:
        return list(_get_thread_pool().map(self.put, photos))

    def get(self, digest: str) -> bytes:
        try:
            data = self._storage.get(_get_object_key(digest))
        except ObjectMissingError:
            raise PhotoMissingError(digest) from None
        if hashlib.sha256(data).hexdigest() != digest:
            raise PhotoMissingError(digest)
        return data

    def prefetch_photos(self, digests: Iterable[str]) -> PhotoStore:
        return _PrefetchingStore(self._storage, digests)

    def delete(self, digest: str) -> None:
        self._storage.delete(_get_object_key(digest))

    def iter_digests(self) -> Iterator[str]:
        return (name.rpartition("/")[2] for name, _ in self._storage.list_objects("photos"))

    def get_location(self, digest: str) -> str:
        return f"{self._storage.url}/{_get_object_key(digest)}"

    def delete_partial_files(self) -> None:
        """Do nothing: an interrupted upload leaves no visible object."""


class _PrefetchingStore(RemoteStore):
    """Downloads `digests` in concurrent batches of `_PREFETCH_COUNT`, so that the round trips overlap.

    `get` waits for a whole batch: requests that ran during inference would evict model weights from the CPU cache.
    """

    def __init__(self, storage: ObjectStorage, digests: Iterable[str]) -> None:
        super().__init__(storage)
        self._store = RemoteStore(storage)
        self._remaining_digests = iter(dict.fromkeys(digests))
        self._futures: dict[str, Future[bytes]] = {}

    def get(self, digest: str) -> bytes:
        if not self._futures:
            self._futures = {
                next_digest: _get_thread_pool().submit(self._store.get, next_digest)
                for next_digest in islice(self._remaining_digests, _PREFETCH_COUNT)
            }
            wait(self._futures.values())
        future = self._futures.pop(digest, None)
        return future.result() if future else self._store.get(digest)


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    """Return the process's one pool. Its threads persist, so their thread-local connections are reused."""
    return ThreadPoolExecutor(_THREAD_COUNT)


def _get_object_key(digest: str) -> str:
    return f"photos/{digest[:2]}/{digest}"
