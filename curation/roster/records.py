"""The records that the roster service accepts, and their validation."""

import re
from dataclasses import dataclass
from typing import TypedDict

from curation.errors import FacemillError
from curation.text import names


@dataclass(frozen=True)
class PersonRecord:
    """A person to import. An empty field leaves the stored value unchanged."""

    name: str
    aliases: tuple[str, ...] = ()
    declared_group: str | None = None
    nationality: str | None = None
    """Countries, separated by semicolons."""
    wikidata: str | None = None
    line_number: int | None = None
    """The record's line in its file, for error messages."""


class PersonEdit(TypedDict, total=False):
    """New values for some columns of a person. None clears a column."""

    name: str
    aliases: list[str]
    declared_group: str | None
    nationality: str | None
    wikidata: str | None


def split_cell(cell: str) -> list[str]:
    """Split a cell of aliases or countries into its distinct, non-empty items."""
    items = map(names.normalize_name, re.split(r"[;|\n]", cell))
    return list(dict.fromkeys(filter(None, items)))


def normalize_edit(edit: PersonEdit) -> PersonEdit:
    """Return `edit` with its values in stored form. Raises FacemillError for an invalid name or Wikidata id."""
    normalized = PersonEdit()
    if "name" in edit:
        if not names.is_valid_name(edit["name"]):
            raise FacemillError(f"A name must have 1 to {names.MAX_NAME_LENGTH} characters.")
        normalized["name"] = names.normalize_name(edit["name"])
    if "aliases" in edit:
        normalized["aliases"] = list(dict.fromkeys(filter(None, map(names.normalize_name, edit["aliases"]))))
    if "declared_group" in edit:
        normalized["declared_group"] = " ".join((edit["declared_group"] or "").split()) or None
    if "nationality" in edit:
        normalized["nationality"] = ";".join(split_cell(edit["nationality"] or "")) or None
    if "wikidata" in edit:
        text = (edit["wikidata"] or "").strip()
        normalized["wikidata"] = names.parse_wikidata_id(text)
        if text and not normalized["wikidata"]:
            raise FacemillError(f"{text!r} is not a Wikidata id such as Q42.")
    return normalized
