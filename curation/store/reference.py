"""A photo store that refers to the photos where they are, instead of copying them."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from curation.files.byte_ranges import ByteRange, locate_bytes
from curation.store.base import PhotoMissingError
from curation.store.local import LocalStore


class ReferenceStore(LocalStore):
    """For a temporary project. It never writes to or deletes an original.

    A photo without random access, such as a download or a member of a compressed tar, is stored as in `LocalStore`.
    """

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._reference_directory = root / "references"
        self._reference_directory.mkdir(parents=True, exist_ok=True)

    def put_from_origins(self, photos: Sequence[bytes], origins: Sequence[str | None]) -> list[str]:
        return [self._put_reference(data, origin) for data, origin in zip(photos, origins, strict=True)]

    def get(self, digest: str) -> bytes:
        try:
            data = ByteRange(*json.loads((self._reference_directory / digest).read_bytes())).read_bytes()
        except (OSError, zlib.error):
            return super().get(digest)
        if hashlib.sha256(data).hexdigest() != digest:
            raise PhotoMissingError(digest)
        return data

    def delete(self, digest: str) -> None:
        (self._reference_directory / digest).unlink(missing_ok=True)
        super().delete(digest)

    def _put_reference(self, data: bytes, origin: str | None) -> str:
        byte_range = locate_bytes(origin, data) if origin else None
        if byte_range is None:
            return self.put(data)
        digest = hashlib.sha256(data).hexdigest()
        with suppress(FileExistsError), (self._reference_directory / digest).open("x") as file:
            file.write(json.dumps(byte_range))
        return digest
