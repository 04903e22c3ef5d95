"""Content hashes of files."""

import hashlib
from pathlib import Path


def compute_file_sha256(path: Path) -> str:
    """Return the SHA-256 of the file at `path` as 64 hexadecimal digits, without loading the file into memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
