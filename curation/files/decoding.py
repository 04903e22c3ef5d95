"""Validates the name of an encoding, and locates invalid UTF-8, for error messages."""

import gzip
import re
from pathlib import Path

from curation.errors import FacemillError

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_CHUNK_CHARACTERS = 65_536


def find_undecodable_line(path: Path) -> int:
    """The number, from 1, of the first line that is not UTF-8, in a plain or gzip file that has one."""
    open_text = gzip.open if path.name.lower().endswith(".gz") else open
    line_number = 1
    with open_text(path, "rt", encoding="utf-8", errors="surrogateescape") as file:
        while text := file.readline(_CHUNK_CHARACTERS):
            if _ESCAPED_BYTE.search(text):
                break
            line_number += text.count("\n")
    return line_number


def validate_encoding(encoding: str) -> None:
    """Raise FacemillError unless `encoding` names a text encoding."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise FacemillError(f"--encoding {encoding!r} is unknown. Give one such as cp1252, utf-16 or gbk.") from None
