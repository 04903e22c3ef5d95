"""The interface of object storage that all machines can reach, and its implementation on a shared directory."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from curation.errors import ServiceUnavailableError
from curation.files import atomic


class ObjectMissingError(Exception):
    """The key does not exist."""


class ObjectStorage(ABC):
    """Bytes addressed by slash-separated keys. Writes are atomic.

    Reading a key that does not exist raises `ObjectMissingError`. Any other failure raises `ServiceUnavailableError`.
    """

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    def __reduce__(self) -> tuple[object, tuple[type, str]]:
        return get_client, (type(self), self.url)  # pickles the URL only: each machine has its own credentials

    @abstractmethod
    def get(self, key: str) -> bytes:
        """Return the object's contents."""

    @abstractmethod
    def put(self, key: str, data: bytes) -> None:
        """Create or replace the object."""

    @abstractmethod
    def download(self, key: str, path: Path) -> None:
        """Stream the object to the local file `path`."""

    @abstractmethod
    def upload(self, key: str, path: Path) -> None:
        """Create or replace the object by streaming the local file `path`."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete the object if it exists."""

    @abstractmethod
    def list_objects(self, prefix: str) -> Iterator[tuple[str, str]]:
        """Yield (key relative to `prefix`, version) for each object under `prefix`. A write changes the version."""

    @abstractmethod
    def purge(self) -> None:
        """Delete old object versions and incomplete uploads, which `list_objects` does not show."""

    def delete_prefix(self, prefix: str) -> None:
        for name, _ in list(self.list_objects(prefix)):
            self.delete(f"{prefix}/{name}")

    def create_error(self, cause: object) -> ServiceUnavailableError:
        """Return the exception that reports this storage as unavailable because of `cause`."""
        return ServiceUnavailableError(
            f"The store {self.url} is unavailable ({cause}). `facemill doctor` says what to check."
        )


@cache
def get_client(storage_class: type[ObjectStorage], url: str) -> ObjectStorage:
    """Return this process's one client for `url`, so that its connections are reused."""
    return storage_class(url)


class DirectoryStorage(ObjectStorage):
    """Object storage at a `file://` URL that every machine mounts."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._root = Path(unquote(url.removeprefix("file://")))

    def get(self, key: str) -> bytes:
        with self._open_key(key) as path:
            return path.read_bytes()

    def put(self, key: str, data: bytes) -> None:
        with self._open_key(key, missing_ok=True) as path:
            atomic.write_bytes_atomically(path, data)

    def download(self, key: str, path: Path) -> None:
        with self._open_key(key) as source:
            shutil.copyfile(source, path)

    def upload(self, key: str, path: Path) -> None:
        with self._open_key(key, missing_ok=True) as target, atomic.open_staging_path(target) as temporary_path:
            shutil.copyfile(path, temporary_path)

    def delete(self, key: str) -> None:
        with self._open_key(key, missing_ok=True) as path:
            path.unlink(missing_ok=True)

    def list_objects(self, prefix: str) -> Iterator[tuple[str, str]]:
        with self._open_key(prefix, missing_ok=True) as directory:
            for path in directory.rglob("[!.]*"):
                try:
                    if path.is_file():
                        yield path.relative_to(directory).as_posix(), str(path.stat().st_mtime_ns)
                except FileNotFoundError:
                    continue

    def purge(self) -> None:
        for partial_path in list(self._root.rglob(f".*{atomic.PARTIAL_SUFFIX}")):
            partial_path.unlink(missing_ok=True)

    @contextmanager
    def _open_key(self, key: str, missing_ok: bool = False) -> Iterator[Path]:
        """Yield the path of `key`, and convert the block's OSError to this interface's exceptions."""
        if not self._root.is_dir():  # an unmounted volume must not be reported as missing photos
            raise self.create_error("the directory does not exist")
        try:
            yield self._root / key
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not missing_ok:
                raise ObjectMissingError(key) from None
            raise self.create_error(error.strerror) from error
