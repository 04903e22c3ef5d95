"""The interface of a store of original photos, which are addressed by their SHA-256."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence


class PhotoMissingError(Exception):
    """A photo's file is missing or does not match its digest, as after a power failure or a manual deletion."""


class PhotoStore(ABC):
    """Content-addressed storage. A digest is a photo's SHA-256 in lowercase hexadecimal."""

    @abstractmethod
    def put(self, data: bytes) -> str:
        """Store `data` atomically, and return its digest."""

    @abstractmethod
    def put_all(self, photos: Sequence[bytes]) -> list[str]:
        """Store `photos`, possibly concurrently, and return their digests in order."""

    def put_from_origins(self, photos: Sequence[bytes], origins: Sequence[str | None]) -> list[str]:
        """Like `put_all`, with the local path of each photo that has one. A store may refer to it instead."""
        return self.put_all(photos)

    @abstractmethod
    def get(self, digest: str) -> bytes:
        """Return a photo. Raises `PhotoMissingError` if it is missing or does not match `digest`."""

    def prefetch_photos(self, digests: Iterable[str]) -> "PhotoStore":
        """Return a store from which to get `digests` in this order. A remote store prefetches them."""
        return self

    @abstractmethod
    def delete(self, digest: str) -> None:
        """Delete a photo if it exists."""

    @abstractmethod
    def iter_digests(self) -> Iterator[str]:
        """Yield the digest of every stored photo."""

    @abstractmethod
    def get_location(self, digest: str) -> str:
        """Return a photo's path or URL, for messages."""

    @abstractmethod
    def delete_partial_files(self) -> None:
        """Delete the partial files of killed writers. The caller must hold the project's `collect` lock."""
