"""A photo store in a local directory."""

import hashlib
import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from curation.store.base import PhotoMissingError, PhotoStore

_MIN_BYTES_FOR_THREADS = 100_000
"""The mean photo size above which threads are faster, because hashing and writing release the GIL."""


class LocalStore(PhotoStore):
    """Stores each photo at `root/<first two digits of the digest>/<digest>`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._incoming_directory = root / "incoming"

    def put(self, data: bytes) -> str:
        """Store `data` without fsync, which would dominate collection time. `get` verifies the digest instead."""
        digest = hashlib.sha256(data).hexdigest()
        target_path = self._format_path(digest)
        if os.access(target_path, os.F_OK) and Path(target_path).read_bytes() == data:
            return digest
        temporary_path = f"{self._incoming_directory}/{os.getpid()}-{threading.get_ident()}"
        try:
            _write_atomically(data, temporary_path, target_path)
        except FileNotFoundError:
            self._incoming_directory.mkdir(parents=True, exist_ok=True)
            Path(target_path).parent.mkdir(exist_ok=True)
            _write_atomically(data, temporary_path, target_path)
        return digest

    def put_all(self, photos: Sequence[bytes]) -> list[str]:
        if sum(map(len, photos)) <= _MIN_BYTES_FOR_THREADS * len(photos):
            return [self.put(data) for data in photos]
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(self.put, photos))

    def get(self, digest: str) -> bytes:
        try:
            with open(self._format_path(digest), "rb", buffering=0) as file:  # noqa: PTH123
                data = file.read()
        except FileNotFoundError:
            raise PhotoMissingError(digest) from None
        if hashlib.sha256(data).hexdigest() != digest:
            raise PhotoMissingError(digest)
        return data

    def delete(self, digest: str) -> None:
        self.get_path(digest).unlink(missing_ok=True)

    def iter_digests(self) -> Iterator[str]:
        for directory in self.root.glob("??"):
            yield from os.listdir(directory)  # noqa: PTH208

    def get_path(self, digest: str) -> Path:
        return Path(self._format_path(digest))

    def get_location(self, digest: str) -> str:
        return str(self.get_path(digest))

    def delete_partial_files(self) -> None:
        shutil.rmtree(self._incoming_directory, ignore_errors=True)

    def _format_path(self, digest: str) -> str:
        """Return a `str`, for unbuffered I/O: `Path` objects and buffered files each cost as much as the write."""
        return f"{self.root}/{digest[:2]}/{digest}"


def _write_atomically(data: bytes, temporary_path: str, target_path: str) -> None:
    with open(temporary_path, "wb", buffering=0) as file:  # noqa: PTH123
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[file.write(remaining) :]
    os.replace(temporary_path, target_path)  # noqa: PTH105
