"""Locates a photo's bytes in a file, a zip, an uncompressed tar or a RecordIO file, for random access."""

import os
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from curation.errors import FacemillError
from curation.files.recordio import FRAME_STRUCT, read_index

_ZIP_HEADER_STRUCT = struct.Struct("<26xHH")
"""A local file header, which ends with the lengths of the name and the extra field that precede the data."""
_LOCATION_ERRORS = (
    OSError,
    EOFError,
    LookupError,
    ValueError,
    struct.error,
    zlib.error,
    zipfile.BadZipFile,
    FacemillError,
    tarfile.TarError,
)


class ByteRange(NamedTuple):
    path: str
    offset: int
    size: int
    is_deflated: bool = False

    def read_bytes(self) -> bytes:
        """Return the range's content, decompressed. Raises OSError or zlib.error."""
        with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
            data = os.pread(file.fileno(), self.size, self.offset)
        return zlib.decompress(data, -zlib.MAX_WBITS) if self.is_deflated else data


type _MemberLocator = Callable[[str, bytes], ByteRange]
"""Takes a member's name and content. Raises LookupError if the container has no such member."""


def locate_bytes(origin: str, data: bytes) -> ByteRange | None:
    """Return the range that contains exactly `data`, or None if `origin` does not allow random access.

    `origin` is the path of a file, or that of a container followed by a member's name.
    """
    try:
        is_file = os.path.isfile(origin)  # noqa: PTH113
        byte_range = ByteRange(origin, 0, len(data)) if is_file else _locate_member(Path(origin), data)
        return byte_range if byte_range and byte_range.read_bytes() == data else None
    except _LOCATION_ERRORS:
        return None


def _locate_member(origin: Path, data: bytes) -> ByteRange | None:
    container = next((parent for parent in origin.parents if parent.is_file()), None)
    if container and (locate_member := _index_container(container, container.stat().st_mtime_ns)):
        return locate_member(origin.relative_to(container).as_posix(), data)
    return None


@lru_cache(maxsize=2)
def _index_container(path: Path, _modification_time: int) -> _MemberLocator | None:
    """Members are located in their stored order, so only the current container's index needs to stay in memory."""
    create_locator = {".zip": _index_zip, ".tar": _index_tar, ".rec": _index_recordio}.get(path.suffix.lower())
    try:
        return create_locator(path) if create_locator else None
    except _LOCATION_ERRORS:
        return None


def _index_zip(path: Path) -> _MemberLocator:
    """Members are identified by checksum and size, because their names may have any encoding."""
    with zipfile.ZipFile(path) as archive:
        members = {(member.CRC, member.file_size): member for member in archive.infolist()}

    def locate_member(_: str, data: bytes) -> ByteRange:
        member = members[zlib.crc32(data), len(data)]
        header = ByteRange(str(path), member.header_offset, _ZIP_HEADER_STRUCT.size).read_bytes()
        offset = member.header_offset + len(header) + sum(_ZIP_HEADER_STRUCT.unpack(header))
        return ByteRange(str(path), offset, member.compress_size, member.compress_type == zipfile.ZIP_DEFLATED)

    return locate_member


def _index_tar(path: Path) -> _MemberLocator:
    with tarfile.open(path, "r:", encoding="utf-8") as archive:
        offsets = {os.path.normpath(member.name).lstrip("/"): member.offset_data for member in archive}
    return lambda name, data: ByteRange(str(path), offsets[name], len(data))


def _index_recordio(path: Path) -> _MemberLocator:
    offsets = read_index(path.with_suffix(".idx"))

    def locate_record(key: str, data: bytes) -> ByteRange:
        offset = offsets[int(key)]
        _, payload_size = FRAME_STRUCT.unpack(ByteRange(str(path), offset, FRAME_STRUCT.size).read_bytes())
        return ByteRange(str(path), offset + FRAME_STRUCT.size + payload_size - len(data), len(data))

    return locate_record
