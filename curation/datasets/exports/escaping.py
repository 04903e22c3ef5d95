"""Makes names and other text from the web safe in an export's paths, tables and documents."""

import re
import unicodedata
from collections.abc import Iterable
from typing import cast

from curation.text import names

_RESERVED_NAME_PATTERN = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_MAX_DIRECTORY_NAME_BYTES = 80


def create_directory_names(person_names: Iterable[str]) -> list[str]:
    """Return names that are valid on every file system, and distinct after case folding and Unicode normalization."""
    used_keys = set[str]()
    directory_names = list[str]()
    for name in person_names:
        stem = _sanitize_name(name)
        candidate = stem
        number = len(directory_names)
        while names.to_name_key(candidate) in used_keys:
            candidate = f"{stem}-{number}"
            number += 1
        used_keys.add(names.to_name_key(candidate))
        directory_names.append(candidate)
    return directory_names


def _sanitize_name(name: str) -> str:
    characters = (
        character if unicodedata.category(character)[0] in "LMN" or character in "-'" else " "
        for character in names.normalize_name(name)
    )
    stem = "_".join("".join(characters).split())
    stem = stem.encode()[:_MAX_DIRECTORY_NAME_BYTES].decode(errors="ignore").strip("-'_") or "person"
    return f"{stem}_" if _RESERVED_NAME_PATTERN.fullmatch(unicodedata.normalize("NFKC", stem)) else stem


def escape_control_characters(text: str) -> str:
    """Replace control characters other than tabs and newlines by `\\xNN`, so that a terminal does not execute them."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def escape_field[T](value: T) -> T:
    """Apply `escape_control_characters` to a string, and return any other value unchanged."""
    if isinstance(value, str) and not value.isprintable():
        return cast(T, escape_control_characters(value))
    return value
