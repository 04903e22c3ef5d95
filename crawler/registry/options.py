"""Validates the options of a source."""

import os
from pathlib import Path

from sqlalchemy import select

from crawler.sources import SOURCE_CATEGORIES, SourceCategory, filesystem, label_columns, layout, list_kinds
from crawler.sources.base import SourceOptions
from crawler.web.address_policy import AddressPolicy
from curation.catalog.tables.collection import Person
from curation.enums import SourceRole
from curation.errors import FacemillError
from curation.project import Project
from curation.roster import MAX_NAME_LENGTH, Roster, check_not_erased, is_valid_name
from curation.text.names import escape_undecodable, is_numeric_label

_MAX_LIMIT = 1_000_000_000
_LISTED_KINDS = (*list_kinds(SourceCategory.LOCAL), *list_kinds(SourceCategory.LIST))
_KINDS_BY_OPTION = {
    "images": ("labels",),
    "columns": ("labels",),
    "person_level": ("folder", "labels"),
    "encoding": ("folder", "labels", "urls"),
    "names": _LISTED_KINDS,
    "join": _LISTED_KINDS,
    "aligned": _LISTED_KINDS,
}


def resolve_path_option(option: str, text: str) -> str:
    """Return the absolute path that `option` gives. An empty `text`, which clears the option, stays empty."""
    if not text:
        return text
    path = Path(os.path.expanduser(text))  # noqa: PTH111  (pathlib's raises for an unknown user)
    is_valid = (
        path.is_dir() or (path.is_file() and filesystem.is_archive(path)) if option == "--images" else path.is_file()
    )
    if not is_valid:
        expected = "a directory, a zip or a tar" if option == "--images" else "a file"
        raise FacemillError(f"{option} must be {expected}, and {escape_undecodable(text)} is not.")
    location = str(path.resolve())
    if escape_undecodable(location) != location:
        raise FacemillError(f"The path {escape_undecodable(location)} is not UTF-8. Rename it.")
    return location


def validate_options(project: Project, kind: str, role: SourceRole, options: SourceOptions) -> None:
    """Raise FacemillError if `options` are malformed, or do not apply to a source of `kind` and `role`."""
    _validate_layout_options(kind, options)
    category = SOURCE_CATEGORIES[kind]
    AddressPolicy(options.allow_hosts)  # raises for a malformed entry
    if role is SourceRole.UNLABELED and category is not SourceCategory.LOCAL:
        raise FacemillError("An unlabeled source must be local: Facemill does not gather unnamed faces from the web.")
    for name in ("per_host", "per_person", "per_owner"):
        value = getattr(options, name)
        if value is not None and not 1 <= value <= _MAX_LIMIT:
            raise FacemillError(f"--{name.replace('_', '-')} must be from 1 to {_MAX_LIMIT:,}, got {value}.")
    for query in options.queries or ():
        if "{name}" not in query:
            raise FacemillError(f"--query must contain {{name}}, as in '{{name}} wearing a mask', got {query!r}.")
    if category is not SourceCategory.SEARCH and (options.queries or options.per_person or options.per_owner):
        search_kinds = ", ".join(list_kinds(SourceCategory.SEARCH))
        raise FacemillError(f"--query, --per-person and --per-owner apply only to search services: {search_kinds}.")
    if options.person and not is_valid_name(options.person):
        raise FacemillError(f"--person takes a name of 1 to {MAX_NAME_LENGTH} characters.")
    if options.person and not is_numeric_label(options.person):
        with project.catalog.read() as connection:
            check_not_erased(Roster(connection), options.person)
    if options.person and category is SourceCategory.SEARCH:
        raise FacemillError("--person does not apply to a search service. Leave it out.")
    if category in (SourceCategory.SITE, SourceCategory.SEARCH) and not options.person:
        with project.catalog.read() as connection:
            if connection.scalar(select(Person.id).limit(1)) is None:
                raise FacemillError("This source matches roster names, but the roster is empty. Run `facemill people`.")


def _validate_layout_options(kind: str, options: SourceOptions) -> None:
    for name, kinds in _KINDS_BY_OPTION.items():
        if getattr(options, name) and kind not in kinds:
            option = "--column" if name == "columns" else f"--{name.replace('_', '-')}"
            raise FacemillError(
                f"{option} applies to the kinds {', '.join(kinds)}, and this source is of the kind {kind}."
            )
    if options.person_level:
        layout.validate_person_level(options.person_level)
    for text in options.columns:
        label_columns.parse_column_option(text)
