"""Atomic writes: a file or directory is built under a temporary name, then renamed."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL_SUFFIX = ".partial"
PRIVATE_FILE_MODE = 0o600
PRIVATE_DIRECTORY_MODE = 0o700


@contextmanager
def open_staging_path(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a new file or directory. It becomes `target` on success, and is removed on error."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        yield temporary_path
        temporary_path.replace(target)
    except BaseException as error:
        _remove_path(temporary_path)
        if isinstance(error, OSError) and error.errno and temporary_path.name in str(error):
            error.filename = str(target)  # the temporary name would mean nothing to the user
        raise


@contextmanager
def stage_private_file(target: Path) -> Iterator[Path]:
    """Like `open_staging_path`, but create an empty file that only its owner can read, for faces or embeddings."""
    with open_staging_path(target) as temporary_path:
        temporary_path.touch(PRIVATE_FILE_MODE)
        yield temporary_path


def write_bytes_atomically(target: Path, data: bytes) -> None:
    """Replace `target` with `data`, flushed to the disk first."""
    with open_staging_path(target) as temporary_path, temporary_path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def remove_partial_files(directory: Path) -> None:
    """Remove what killed writers left in `directory`. The caller must be its only writer."""
    for partial_path in directory.glob(f".*{PARTIAL_SUFFIX}"):
        _remove_path(partial_path)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()
