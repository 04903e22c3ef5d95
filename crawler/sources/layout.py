"""Resolves the layout of a source's directory tree. The roles are stored, so that new files never change old tags."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select

from crawler.sources import directory_names
from crawler.sources.base import ScanContext
from crawler.sources.directory_names import NameKind, classify_name
from crawler.sources.layout_detection import (
    CONTAINER_ROLES,
    Directory,
    DirectoryRole,
    LayoutDetector,
    PathParts,
    assign_roles_by_level,
)
from curation.catalog import keyed_hash
from curation.catalog.tables.collection import Sighting, Source, Tag
from curation.catalog.tables.storage import SourceLayout
from curation.enums import SourceRole, SplitKind
from curation.errors import FacemillError
from curation.text import plurals
from curation.text.splits import classify_split

_NAMED_PERSON_LEVELS = {"parent": None, "filename": 0, "none": 0}
_MAX_DESCRIBED_DIRECTORIES = 3


class DirectoryContext(NamedTuple):
    """What the directories of a path say about a file."""

    person: str | None = None
    split: str | None = None
    group: str | None = None


@dataclass
class TreeLayout:
    """The tree under `root`, whose roles are assigned."""

    root: Directory
    scan_context: ScanContext
    has_splits_below_people: bool

    def resolve_directory(self, parts: PathParts) -> DirectoryContext:
        person = split = group = None
        directory = self.root
        for name in parts:
            if name not in directory.children:
                return DirectoryContext(person, split, group)
            directory = directory.children[name]
            if directory.role is DirectoryRole.PERSON:
                person = name
            elif directory.role is DirectoryRole.GROUP:
                group = name
            elif directory.role is DirectoryRole.SPLIT:
                split = directory_names.find_split(name)
            elif person and self.has_splits_below_people and classify_split(name):
                split = name
        if self.scan_context.options.is_legacy:
            return DirectoryContext(person)
        return DirectoryContext(person, split, group)

    def find_person_in_file_name(self, file_name: str) -> str | None:
        """Return the name in `Ann_Lee_3.jpg`, if the roster has it or `--person-level` is `filename`."""
        options = self.scan_context.options
        name = directory_names.strip_counter(file_name)
        if options.person_level == "filename":
            return name
        if options.is_legacy or options.person or options.person_level == "none":
            return None
        candidates = (file_name.rpartition(".")[0], name, directory_names.strip_counter(f"{name}.jpg"))
        return next(
            (text for text in candidates if not text.isdecimal() and self.scan_context.roster.find_ids(text)), None
        )

    def list_people(self) -> list[Directory]:
        return [directory for directory in self.root.iter_descendants() if directory.role is DirectoryRole.PERSON]

    def describe_people(self) -> str | None:
        """Return a sentence that says where the person directories are, or None if there are none."""
        people = self.list_people()
        if not people:
            return None
        parents = list(dict.fromkeys(directory.parts[:-1] for directory in people))
        levels = " or ".join(map(str, sorted({len(parts) + 1 for parts in parents})))
        location = "" if parents == [()] else f", inside {_format_directories(parents)}"
        return f"The people are the directories at level {levels}{location}. --person-level chooses another."

    def describe_unnamed_directories(self) -> str | None:
        unnamed = [
            directory.parts
            for directory in self.root.iter_descendants()
            if directory.role is DirectoryRole.UNNAMED
            or (directory.role in CONTAINER_ROLES and not directory.is_nested)
        ]
        return f"Not read as people: {_format_directories(unnamed)}." if unnamed else None


def validate_person_level(person_level: str) -> None:
    if person_level not in _NAMED_PERSON_LEVELS and not re.fullmatch(r"[1-9][0-9]?", person_level):
        raise FacemillError(
            f"--person-level must be a number from 1, parent, filename, none or auto, got {person_level!r}."
        )


def resolve_layout(scan_context: ScanContext, root: Directory) -> TreeLayout:
    """Assign the roles of the tree under `root`. Raises FacemillError if it is ambiguous, or lacks `--person-level`."""
    if not scan_context.options.is_legacy:
        _prune_housekeeping(scan_context, root)
    if person_level := scan_context.options.person_level:
        level = int(person_level) if person_level.isdecimal() else _NAMED_PERSON_LEVELS[person_level]
        assign_roles_by_level(root, level)
        depth = max((len(directory.parts) for directory in root.iter_descendants()), default=0)
        if level and level > depth and root.total_count and scan_context.is_first_scan:
            levels = plurals.format_count(depth, "level")
            raise FacemillError(f"--person-level is {level}, but {scan_context.location} has {levels} of directories.")
    elif root.children:
        _assign_stored_roles(scan_context, root)
    has_splits_below_people = any(
        directory.role is None and classify_split(directory.name) is SplitKind.TRAIN
        for directory in root.iter_descendants()
    )
    return TreeLayout(root, scan_context, has_splits_below_people)


def is_pruned(root: Directory, parts: PathParts) -> bool:
    """Whether the directory `parts` is, or is inside, a housekeeping directory that `resolve_layout` removed."""
    directory = root
    for name in parts:
        if name not in directory.children:
            return classify_name(name) is NameKind.HOUSEKEEPING
        directory = directory.children[name]
    return False


def delete_stored_layout(connection: Connection, source_id: int) -> None:
    connection.execute(delete(SourceLayout).where(SourceLayout.source_id == source_id))


def _format_directories(paths: list[PathParts]) -> str:
    text = ", ".join(f"{'/'.join(parts) or '.'}/" for parts in paths[:_MAX_DESCRIBED_DIRECTORIES])
    omitted_count = len(paths) - _MAX_DESCRIBED_DIRECTORIES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def _prune_housekeeping(scan_context: ScanContext, root: Directory) -> None:
    """Remove directories such as `thumbnails` from the tree, unless they hold all of its photos."""
    pruned_paths = []
    stack: list[tuple[Directory, tuple[Directory, ...]]] = [(root, ())] if root.children else []
    while stack:
        parent, ancestors = stack.pop()
        for directory in list(parent.children.values()):
            if classify_name(directory.name) is NameKind.HOUSEKEEPING and directory.total_count < root.total_count:
                pruned_paths.append(parent.children.pop(directory.name).parts)
                for ancestor in (*ancestors, parent):
                    ancestor.total_count -= directory.total_count
            elif directory.children:
                stack.append((directory, (*ancestors, parent)))
    if pruned_paths:
        scan_context.summary.append(f"Skipped as housekeeping: {_format_directories(sorted(pruned_paths))}.")


def _assign_stored_roles(scan_context: ScanContext, root: Directory) -> None:
    """Apply the stored roles, detect those of new directories, and store them under keyed hashes of their paths.

    The keys are hashes because a name may be erased later.
    """
    with scan_context.catalog.write() as connection:
        key = keyed_hash.get_or_create_key(connection)

    def compute_digest(parts: PathParts) -> str:
        return keyed_hash.compute_keyed_hash(key, "layout", "/".join(parts))[:8].hex()

    with scan_context.catalog.read() as connection:
        source_id = connection.scalars(select(Source.id).where(Source.location == scan_context.location)).one()
        stored_roles = connection.scalar(
            select(SourceLayout.directory_roles).where(SourceLayout.source_id == source_id)
        )
        roles = dict(stored_roles or {})
        if stored_roles is None and scan_context.options.is_legacy:
            tagged_roles = _iter_tagged_roles(connection, source_id, scan_context.location)
            roles = {compute_digest(parts): role for parts, role in tagged_roles}
    for directory in root.iter_descendants() if roles else ():
        if role := roles.get(compute_digest(directory.parts)):
            directory.role = DirectoryRole(role)
    needs_names = scan_context.role in (SourceRole.WEB, SourceRole.CLEAN)
    detector = LayoutDetector(
        is_on_roster=lambda name: bool(scan_context.roster.find_ids(name)),
        is_strict=needs_names and not scan_context.options.is_legacy,
        is_archive=scan_context.path.is_file(),
    )
    detector.assign_roles(root)
    roles |= {
        compute_digest(directory.parts): directory.role for directory in root.iter_descendants() if directory.role
    }
    if roles != stored_roles and scan_context.role is not SourceRole.UNLABELED:
        with scan_context.catalog.write() as connection:
            delete_stored_layout(connection, source_id)
            connection.execute(insert(SourceLayout).values(source_id=source_id, directory_roles=roles))


def _iter_tagged_roles(
    connection: Connection, source_id: int, location: str
) -> Iterator[tuple[PathParts, DirectoryRole]]:
    """Yield the roles that the existing tags of a source without a stored layout imply."""
    query = select(Sighting.origin, Tag.text).join(Tag).where(Sighting.source_id == source_id, ~Sighting.gone)
    people_by_parent: dict[PathParts, set[str]] = defaultdict(set)
    for origin, name in connection.execute(query.execution_options(yield_per=10_000)):
        parts = tuple(origin.removeprefix(location).strip("/").split("/"))[:-1]
        if name in parts:
            depth = len(parts) - 1 - parts[::-1].index(name)
            people_by_parent[parts[:depth]].add(name)
    for parent, people in people_by_parent.items():
        yield from (((*parent, name), DirectoryRole.PERSON) for name in people)
    for parent in people_by_parent:
        yield from ((parent[:depth], DirectoryRole.WRAPPER) for depth in range(1, len(parent) + 1))
