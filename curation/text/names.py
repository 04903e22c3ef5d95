"""Normalizes, compares and escapes names."""

import re
import unicodedata
import zlib
from pathlib import Path

MAX_NAME_LENGTH = 200
SCOPED_LABEL = re.compile(r" #(\d+)$")
"""Matches the suffix of a name from `format_scoped_label`."""

_PUNCTUATION_TRANSLATION = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc", "'") | dict.fromkeys("\u2010\u2013", "-"))
"""The apostrophes and hyphens that word processors and phones substitute for the ASCII ones."""
_WIKIDATA_ID = re.compile(r"(?:https?://(?:\w+\.)?wikidata\.org/\w+/)?(Q[1-9]\d*)", re.IGNORECASE)
_INVISIBLE_CATEGORIES = ("Cc", "Cf")
_OTHER_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Fillers and variation selectors, which have no glyph but are not control or format characters."""
_SHAPING_JOINER = re.compile("(?<=[\u0600-\u0dff])([\u200c\u200d])(?=[\u0600-\u0dff])")
"""A zero-width joiner or non-joiner that changes how Arabic or Indic letters are drawn."""


def remove_invisible(text: str) -> str:
    """Remove the characters that have no glyph, other than whitespace."""
    if not text.isprintable():
        text = "".join(
            character
            for character in text
            if character.isspace() or unicodedata.category(character) not in _INVISIBLE_CATEGORIES
        )
    return text if text.isascii() else _OTHER_INVISIBLE.sub("", text)


def normalize_name(name: str) -> str:
    """Return the display form of `name`, in NFC and without invisible characters: `Ann_Lee` becomes `Ann Lee`."""
    parts = _SHAPING_JOINER.split(name)
    parts[::2] = map(remove_invisible, parts[::2])
    return _normalize_spacing("".join(parts))


def to_name_key(name: str) -> str:
    """Return a lookup key that ignores case, spacing, typography, Unicode form and invisible characters."""
    return fold_name(remove_invisible(name))


def fold_name(name: str) -> str:
    """Like `to_name_key`, but keep invisible characters. Catalog revision 0001 hashed this form for tombstones."""
    folded = unicodedata.normalize("NFKC", _normalize_spacing(name)).casefold()
    return folded if folded.isascii() else folded.translate(_PUNCTUATION_TRANSLATION)


def _normalize_spacing(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split())


def is_valid_name(text: str) -> bool:
    """Whether `text` has 1 to MAX_NAME_LENGTH characters after normalization."""
    return 0 < len(normalize_name(text)) <= MAX_NAME_LENGTH


def is_numeric_label(name: str) -> bool:
    """Whether `name` is a class number such as `17`, which identifies a person only within its source."""
    return to_name_key(name).isdecimal()


def format_scoped_label(source_path: Path, label: str) -> str:
    """Qualify a numeric `label` with its source, as in `glint-3fa2 #17`. The result is stored as a name."""
    return f"{escape_undecodable(source_path.name[:100])}-{zlib.crc32(bytes(source_path)) & 0xFFFF:04x} #{label}"


def parse_wikidata_id(text: str) -> str | None:
    """Return `Q42` for `Q42`, `q42` or the item's URL, and None for anything else."""
    match = _WIKIDATA_ID.fullmatch(text.strip())
    return match[1].upper() if match else None


def escape_for_terminal(text: str) -> str:
    """Backslash-escape unprintable characters, so that untrusted `text` cannot send control codes to a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def escape_undecodable(path: str) -> str:
    """Return `path` as valid Unicode, for a database or a file: each byte that is not UTF-8 becomes, say, `\\xe9`."""
    return path if path.isascii() else path.encode(errors="surrogateescape").decode(errors="backslashreplace")
