"""Parses the cells of a user's list: labels, boxes, checksums and splits. A bad value raises ValueError."""

import html
import math
import re
import unicodedata
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache

from curation.catalog.annotations import SourceBox
from curation.roster import Roster
from curation.text.splits import classify_split

_MISSING_VALUES = {"", "nan", "NaN", "NA", "N/A", "n/a", "<NA>", "null", "NULL", "None", "-", "--", "?", r"\N"}
_UNNAMED_LABELS = {"-1", "inf", "-inf", "none", "unknown", "unlabeled", "unlabelled"}
_SPREADSHEET_ERROR_PATTERN = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!)")
_DECIMAL_PATTERN = re.compile(r"[+-]?\d+([.,]\d+([eE][+-]?\d+)?|[eE][+-]\d+)")
_GROUPED_DIGITS_PATTERN = re.compile(r"-?[1-9]\d{0,2}([,. ']\d{3})+")
_ALGORITHMS_BY_LENGTH = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_CHECKSUM_PATTERN = re.compile(r"(?:\w+:)?([\da-f]{32,128})", re.IGNORECASE)
_CELEBA_PARTITIONS = {"0": "train", "1": "val", "2": "test"}


class BoxFormat(StrEnum):
    CORNERS = "left, top, right, bottom"
    SIZE = "left, top, width, height"


def is_missing(cell: str) -> bool:
    """Whether `cell` is empty, or is how pandas, R, SQL or a spreadsheet writes a missing value."""
    return cell in _MISSING_VALUES or (cell[0] == "#" and bool(_SPREADSHEET_ERROR_PATTERN.fullmatch(cell)))


def is_number(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal() or bool(_DECIMAL_PATTERN.fullmatch(cell))


@lru_cache(maxsize=4096)
def parse_label(cell: str) -> str | None:
    """Return the label in `cell`, or None if it names nobody. `17.0` and `1.7e+01` are `17`; `0017` stays."""
    if is_missing(cell):
        return None
    if cell.isdecimal():
        return unicodedata.normalize("NFKC", cell)
    if _GROUPED_DIGITS_PATTERN.fullmatch(cell):
        if cell.count(".") == 1 or (cell.count(",") == 1 and cell.endswith(",000")):
            raise ValueError(f"the label {cell!r} may be a decimal or have a thousands separator; write digits only")
        cell = re.sub(r"[,. ']", "", cell)
    elif _DECIMAL_PATTERN.fullmatch(cell):
        number = float(cell.replace(",", "."))
        if not number.is_integer() or abs(number) >= 1e11:  # a spreadsheet rounds longer ids, as in 1.23457E+11
            raise ValueError(f"the label {cell!r} is not an exact whole number")
        cell = str(int(number))
    return None if cell.casefold() in _UNNAMED_LABELS else cell


def split_names(cell: str, roster: Roster) -> list[str]:
    """Split `cell` at `;` and `|`, unless they are part of a roster name or of an HTML entity such as `&#39;`."""
    if ";" not in cell and "|" not in cell:
        return [cell]
    cell = html.unescape(cell)
    if roster.find_ids(cell):
        return [cell]
    return [name.strip() for name in re.split("[;|]", cell) if name.strip()]


def is_checksum(cell: str) -> bool:
    match = _CHECKSUM_PATTERN.fullmatch(cell)
    return match is not None and len(match[1]) in _ALGORITHMS_BY_LENGTH


def parse_checksum(cell: str) -> str | None:
    """Return `ALGORITHM:HEX`. The algorithm follows from the digest's length."""
    if is_missing(cell):
        return None
    if not is_checksum(cell):
        raise ValueError(f"{cell[:40]!r} is not an MD5, SHA-1, SHA-256 or SHA-512 digest")
    digest = cell.rpartition(":")[2].lower()
    return f"{_ALGORITHMS_BY_LENGTH[len(digest)]}:{digest}"


@lru_cache(maxsize=256)
def parse_split(cell: str, is_partition: bool = False) -> str | None:
    """Return the split in `cell`. With `is_partition`, 0, 1 and 2 are train, val and test, as in CelebA."""
    if is_missing(cell):
        return None
    split = unicodedata.normalize("NFKC", cell).rstrip(".")
    if is_partition:
        split = _CELEBA_PARTITIONS.get(split.removesuffix(".0"), split)
    if not classify_split(split):
        raise ValueError(f"the split {cell[:40]!r} is not train, val, test or unlabeled")
    return split


def split_numbers(cell: str) -> list[str]:
    """Split a cell such as `[1, 2, 3, 4]` or `1 2 3 4`."""
    return re.findall(r"[^\s,;|()\[\]{}]+", cell)


def parse_coordinates(cells: Sequence[str]) -> list[float] | None:
    """Return the four numbers of a box, or None if all of `cells` are missing."""
    try:
        numbers = [float(int(cell)) for cell in cells]
    except ValueError:
        if all(map(is_missing, cells)):
            return None
        has_only_integers = all(
            re.fullmatch(r"-?\d+", cell) or _GROUPED_DIGITS_PATTERN.fullmatch(cell) for cell in cells
        )
        numbers = [_parse_coordinate(cell, has_only_integers) for cell in cells]
    except OverflowError:
        raise ValueError("the box has a number that is too large") from None
    if numbers and len(numbers) != 4:
        raise ValueError(f"the box has {len(numbers)} numbers, not 4")
    return numbers or None


def parse_box(cells: Sequence[str], box_format: BoxFormat) -> SourceBox | None:
    """Return the box in four `cells`, or None if they are missing or all 0 or -1, as lists write "no box"."""
    numbers = parse_coordinates(cells)
    if numbers is None or max(numbers) <= 0:
        return None
    left, top, right, bottom = numbers
    if box_format is BoxFormat.SIZE:
        right, bottom = left + right, top + bottom
    if right <= left or bottom <= top:
        raise ValueError(f"the box {', '.join(cells)} is empty as {box_format}")
    return SourceBox(left, top, right, bottom)


def _parse_coordinate(cell: str, may_have_grouped_digits: bool) -> float:
    if _GROUPED_DIGITS_PATTERN.fullmatch(cell) and ("." not in cell or may_have_grouped_digits):
        raise ValueError(f"the box value {cell!r} may be a decimal or have a thousands separator")
    try:
        number = float(unicodedata.normalize("NFKC", cell).replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"the box value {cell[:40]!r} is not a number")
    return number
