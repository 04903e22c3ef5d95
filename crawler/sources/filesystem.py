"""Walks and reads the files of a directory, a zip or a tar through one interface. Nothing is extracted to disk."""

import json
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from curation.enums import Reason
from curation.errors import FacemillError, Unusable, make_unreadable_error
from curation.files.images import IMAGE_EXTENSIONS, MAX_BYTES
from curation.layout import DATA_DIRECTORIES, LOCKS_DIRECTORY, SETTINGS_FILE
from curation.text.names import escape_undecodable

MAX_EXPANSION_RATIO = 100
MIN_EXPANSION_LIMIT_BYTES = 500_000_000
"""An archive may unpack to `MAX_EXPANSION_RATIO` times its size, or to this many bytes if that is more."""

ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_SIDECAR_BYTES = 5_000_000
MAX_PATH_LENGTH = 1_024
_ZIP_UTF8_FLAG = 0x800
_IGNORED_NAMES = {
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "icon\r",
}
_PROJECT_ENTRY_NAMES = {SETTINGS_FILE, LOCKS_DIRECTORY, *DATA_DIRECTORIES}
_READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
)


type _Opener = Callable[[], IO[bytes] | None]
"""Opens a file for reading. Returns None if it is not a regular file."""


@dataclass(slots=True)
class SourceFile:
    """A file in a directory, or a member of an archive."""

    origin: str
    """An absolute path. For an archive member, it is the archive's path followed by the member's name."""
    parts: tuple[str, ...]
    """The path components relative to the directory or the archive."""
    size: int
    version: str
    """Changes when the content does. Empty if the file cannot be opened, such as a broken symlink."""
    opener: _Opener
    has_legacy_name: bool = False
    """True for a zip member whose name is not UTF-8, and was decoded as code page 437."""

    def read_bytes(self, max_bytes: int = MAX_BYTES) -> bytes:
        """Return the content. Raises Unusable. An archive member must be read before the walk advances."""
        if self.size > max_bytes:
            raise Unusable(Reason.TOO_MANY_BYTES, f"{self.size:,} bytes; the limit is {max_bytes:,}")
        try:
            file = self.opener()
            if file is None:
                raise Unusable(Reason.UNREADABLE, "not a regular file")
            with file:
                return file.read(self.size + 1 if self.size else max_bytes + 1)
        except FileNotFoundError, KeyError:
            raise Unusable(Reason.MISSING) from None
        except _READ_ERRORS as error:
            detail = getattr(error, "strerror", None) or escape_undecodable(str(error))
            raise Unusable(Reason.UNREADABLE, detail) from error

    def read_json(self) -> dict[str, Any]:
        """Return the fields of a JSON sidecar, or {} if it is not an object. Raises Unusable."""
        try:
            fields = json.loads(self.read_bytes(MAX_SIDECAR_BYTES))
        except ValueError, RecursionError:
            raise Unusable(Reason.UNREADABLE, "not JSON") from None
        return fields if isinstance(fields, dict) else {}


def walk_files(root: Path, expand_archives: bool = False, encoding: str | None = None) -> Iterator[SourceFile]:
    """Yield every non-hidden file of the directory or archive `root`, in a deterministic order.

    With `expand_archives`, each archive in the directory is replaced by its members. `encoding` decodes the `parts` of
    names that are not UTF-8. Origins do not depend on it.
    """
    if not root.is_dir():
        yield from _walk_archive(root, encoding)
        return
    for file, path in _walk_directory(root):
        if expand_archives and is_archive(path):
            yield from _walk_archive(Path(path), encoding)
        else:
            if encoding and file.origin != path:
                raw_parts = os.fsencode(path.removeprefix(str(root))).strip(b"/").split(b"/")
                file.parts = tuple(_decode_name(part, encoding, root) for part in raw_parts)
            yield file


def read_files(
    root: Path, origins: Collection[str], expand_archives: bool = False
) -> Iterator[tuple[str, bytes | Unusable]]:
    """Yield each of `origins` that exists under `root`, with its bytes or its read error, in a single walk."""
    for file in walk_files(root, expand_archives):
        if file.origin in origins:
            try:
                yield file.origin, file.read_bytes()
            except Unusable as error:
                yield file.origin, error


def open_file(path: str) -> SourceFile:
    """Return the file at `path`, outside any walk. Its `version` is empty if it is not an existing regular file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return SourceFile(path, (), 0, "", partial(_open_file, path))
    if not stat.S_ISREG(status.st_mode):
        return SourceFile(path, (), 0, "", lambda: None)
    return SourceFile(path, (), status.st_size, format_version(status), partial(_open_file, path))


def is_archive(path: str | Path) -> bool:
    return str(path).lower().endswith(ARCHIVE_EXTENSIONS)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_EXTENSIONS)


def get_file_version(path: Path) -> str:
    """Return a string that changes when the size or modification time of `path` does."""
    return format_version(path.stat())


def format_version(stat_result: os.stat_result) -> str:
    return f"{stat_result.st_size}:{stat_result.st_mtime_ns}"


def _decode_name(raw_name: bytes, encoding: str, root: Path, prefers_utf8: bool = True) -> str:
    if prefers_utf8:
        with suppress(UnicodeDecodeError):
            return raw_name.decode()
    try:
        return raw_name.decode(encoding)
    except UnicodeDecodeError:
        raise FacemillError(f"The name {raw_name!r} in {root} is not {encoding} text. Correct --encoding.") from None


def _split_member_name(name: str) -> tuple[str, ...]:
    components = escape_undecodable(name).replace("\\", "/").split("/")
    return tuple(component for component in components if component not in ("", ".", ".."))


def is_visible(name: str) -> bool:
    return name[0] != "." and name.lower() not in _IGNORED_NAMES


def _walk_directory(root: Path) -> Iterator[tuple[SourceFile, str]]:
    """Yield each file under `root` with its unescaped path, following symlinks except to `root` and its ancestors.

    Unlike `curation.files.walk`, this yields an unreadable entry instead of raising, so that it is recorded as one
    failed sighting, and detects symlink loops per top-level directory, so that two people can link to one target.
    """
    ancestor_inodes = {(status.st_dev, status.st_ino) for status in map(os.stat, (root, *root.parents))}
    visited: set[tuple[str, tuple[int, int]]] = set()
    stack: list[tuple[str, tuple[str, ...]]] = [(str(root), ())]
    while stack:
        directory, parts = stack.pop()
        try:
            entries = _list_entries(directory, is_root=not parts)
        except OSError as error:
            if not parts:
                raise make_unreadable_error(root, error) from error
            opener = partial(_open_file, directory)
            yield SourceFile(escape_undecodable(directory), (*parts, ""), 0, "", opener), directory
            continue
        subdirectories = []
        for entry in entries:
            entry_parts = (*parts, escape_undecodable(entry.name))
            origin = escape_undecodable(entry.path)
            opener = partial(_open_file, entry.path)
            try:
                status = entry.stat()
            except OSError:
                yield SourceFile(origin, entry_parts, 0, "", opener), entry.path
                continue
            if stat.S_ISREG(status.st_mode):
                yield SourceFile(origin, entry_parts, status.st_size, format_version(status), opener), entry.path
            elif stat.S_ISDIR(status.st_mode):
                inode = (status.st_dev, status.st_ino)
                if inode not in ancestor_inodes and (entry_parts[0], inode) not in visited:
                    visited.add((entry_parts[0], inode))
                    subdirectories.append((entry.path, entry_parts))
            else:
                yield SourceFile(origin, entry_parts, 0, "", lambda: None), entry.path  # opening a pipe would block
        stack.extend(reversed(subdirectories))


def _list_entries(directory: str, is_root: bool) -> list[os.DirEntry[str]]:
    """Return the sorted non-hidden entries of `directory`.

    A nested Facemill project is skipped. If the root itself is a project, only the project's files are skipped.
    """
    with os.scandir(directory) as iterator:
        entries = sorted((entry for entry in iterator if is_visible(entry.name)), key=lambda entry: entry.name)
    if not any(entry.name == SETTINGS_FILE for entry in entries):
        return entries
    return [
        entry
        for entry in entries
        if is_root and entry.name not in _PROJECT_ENTRY_NAMES and not entry.name.startswith("catalog.sqlite")
    ]


def _open_file(path: str) -> IO[bytes]:
    return open(path, "rb")  # noqa: PTH123


def _walk_archive(path: Path, encoding: str | None) -> Iterator[SourceFile]:
    """Yield the non-hidden files of a zip or tar. Raises FacemillError if it is damaged or expands too much."""
    archive_origin = escape_undecodable(str(path))
    members = _iter_zip_members(path) if path.suffix.lower() == ".zip" else _iter_tar_members(path)
    try:
        max_bytes = max(MIN_EXPANSION_LIMIT_BYTES, MAX_EXPANSION_RATIO * path.stat().st_size)
        unpacked_bytes = 0
        for member in members:
            unpacked_bytes += member.size + tarfile.BLOCKSIZE
            if unpacked_bytes > max_bytes:
                raise FacemillError(
                    f"{path} unpacks to over {MAX_EXPANSION_RATIO} times its size. "
                    "If you trust it, unpack it and add the directory."
                )
            parts = _split_member_name(member.name)
            if member.opener and parts and all(map(is_visible, parts)):
                origin = "/".join((archive_origin, *parts))
                if encoding and member.raw_name:
                    parts = _split_member_name(_decode_name(member.raw_name, encoding, path, prefers_utf8=False))
                has_legacy_name = member.has_legacy_name and not encoding
                yield SourceFile(origin, parts, member.size, member.version, member.opener, has_legacy_name)
    except (FileNotFoundError, PermissionError) as error:
        raise make_unreadable_error(path, error) from error
    except _READ_ERRORS as error:
        raise FacemillError(f"The archive {path} is damaged or truncated. Download or create it again.") from error


class _ArchiveMember(NamedTuple):
    name: str
    size: int
    version: str
    opener: _Opener | None
    """None for a directory."""
    has_legacy_name: bool = False
    raw_name: bytes | None = None
    """The name's bytes, if the archive does not show that they are UTF-8."""


def _iter_zip_members(path: Path) -> Iterator[_ArchiveMember]:
    try:
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")  # macOS and Info-ZIP omit the UTF-8 flag
        is_utf8 = True
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(path, metadata_encoding="cp437")  # the format's default
        is_utf8 = False
    with archive:
        for member in archive.infolist():
            name, has_legacy_name = (member.filename, False) if is_utf8 else _decode_legacy_zip_name(member)
            opener = None if name.endswith(("/", "\\")) else partial(archive.open, member)
            version = f"{member.file_size}:{member.CRC}"
            raw_name = (
                None if _has_declared_encoding(member) else member.filename.encode("utf-8" if is_utf8 else "cp437")
            )
            yield _ArchiveMember(name, member.file_size, version, opener, has_legacy_name, raw_name)


def _has_declared_encoding(member: zipfile.ZipInfo) -> bool:
    has_unicode_path_field = member.filename != member.orig_filename
    return bool(member.flag_bits & _ZIP_UTF8_FLAG) or has_unicode_path_field


def _decode_legacy_zip_name(member: zipfile.ZipInfo) -> tuple[str, bool]:
    """Return the name of a member of a zip that was opened as cp437, and whether that decoding was kept.

    A name that is valid UTF-8 is read as such, so that its origin does not depend on the other members' names.
    """
    if _has_declared_encoding(member):
        return member.filename, False
    try:
        return member.filename.encode("cp437").decode(), False
    except UnicodeDecodeError:
        return member.filename, True


def _iter_tar_members(path: Path) -> Iterator[_ArchiveMember]:
    with tarfile.open(path, encoding="utf-8") as archive:
        for member in archive:
            opener = None if member.isdir() else partial(archive.extractfile, member)
            is_utf8 = escape_undecodable(member.name) == member.name
            raw_name = None if is_utf8 else member.name.encode(errors="surrogateescape")
            yield _ArchiveMember(member.name, member.size, f"{member.size}:{member.mtime}", opener, raw_name=raw_name)
