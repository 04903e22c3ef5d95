"""Finds which directories of a tree are people, and which are splits, groups or wrappers. It needs no catalog.

Levels are decided from the root down. A directory is decided by its own name or contents where those are conclusive,
and otherwise together with the other directories of its level.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain, islice

from crawler.sources import directory_names
from crawler.sources.directory_names import NameKind, classify_name
from curation.errors import FacemillError
from curation.text.names import to_name_key

type PathParts = tuple[str, ...]

_PERSON_NAME_KINDS = (NameKind.FULL_NAME, NameKind.IDENTITY_ID)
_LEVEL_NAME_KINDS = (NameKind.SPLIT, NameKind.GROUP, NameKind.GENERIC)
_MIN_DIRECTORIES_FOR_FAN_OUT = 20
"""From this many directories on one level, few subdirectories in each indicate people and not categories."""
_MAX_SAMPLE_SIZE = 2_000
_MAX_UNNAMED_SIBLINGS = 2
_MAX_ALBUMS_PER_PERSON = 3


class DirectoryRole(StrEnum):
    """The values are stored."""

    PERSON = "person"
    WRAPPER = "wrapper"
    SPLIT = "split"
    GROUP = "group"
    UNNAMED = "unnamed"
    """Nothing in it names a person."""


CONTAINER_ROLES = (DirectoryRole.WRAPPER, DirectoryRole.SPLIT, DirectoryRole.GROUP)


@dataclass(slots=True, eq=False)
class Directory:
    """A directory that has photos, directly or in its descendants."""

    parts: PathParts = ()
    children: dict[str, Directory] = field(default_factory=dict)
    direct_count: int = 0
    total_count: int = 0
    first_file_name: str = ""
    role: DirectoryRole | None = None
    """None below a person."""

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def is_nested(self) -> bool:
        """Whether most of its photos are in subdirectories."""
        return 2 * self.direct_count < self.total_count

    def add_photo(self, parts: PathParts) -> None:
        """Count the file at `parts`, relative to this root."""
        directory = self
        for depth, name in enumerate(parts[:-1], 1):
            directory.total_count += 1
            if name not in directory.children:
                directory.children[name] = Directory(parts[:depth], first_file_name=parts[-1])
            directory = directory.children[name]
        directory.total_count += 1
        directory.direct_count += 1

    def iter_descendants(self) -> Iterator[Directory]:
        stack = list(reversed(self.children.values()))
        while stack:
            directory = stack.pop()
            yield directory
            stack.extend(reversed(directory.children.values()))


class AmbiguousLayoutError(FacemillError):
    """Either of two directory levels may hold the people."""


@dataclass(frozen=True)
class LayoutDetector:
    is_on_roster: Callable[[str], bool]
    is_strict: bool = True
    """If true, an ambiguous level raises AmbiguousLayoutError. Otherwise the upper level holds the people."""
    is_archive: bool = False

    def assign_roles(self, root: Directory) -> None:
        """Set the role of each directory down to the people. Roles that are already set are kept."""
        parents = [root]
        new_parents = []
        while parents:
            undecided = []
            for parent in parents:
                siblings = list(parent.children.values())
                new_directories = [directory for directory in siblings if directory.role is None]
                stored_roles = {directory.role for directory in siblings} - {None}
                self._classify_by_name(new_directories, siblings)
                for directory in new_directories:
                    directory.role = directory.role or self._classify_by_contents(directory, len(siblings))
                    if directory.role is None and stored_roles:
                        directory.role = self._classify_added_directory(directory, stored_roles)
                undecided += [directory for directory in new_directories if directory.role is None]
                if not stored_roles:
                    new_parents.append(parent)
            level = list(chain.from_iterable(parent.children.values() for parent in parents))
            self._classify_level(undecided, sum(directory.role is DirectoryRole.PERSON for directory in level))
            parents = [directory for directory in level if directory.role in CONTAINER_ROLES]
        for parent in new_parents:
            self._mark_unnamed_siblings(parent)

    def _is_known_person(self, directory: Directory) -> bool:
        return not directory.name.isdecimal() and self.is_on_roster(directory.name)

    def _classify_by_name(self, directories: Sequence[Directory], siblings: Sequence[Directory]) -> None:
        if not directories:
            return
        kind_counts = Counter(classify_name(sibling.name) for sibling in siblings)
        is_date_level = all(directory_names.is_date(sibling.name) for sibling in siblings)
        for directory in directories:
            kind = classify_name(directory.name)
            is_level_of_kind = 2 * kind_counts[kind] > len(siblings)
            if directory_names.is_ambiguous_word(directory.name):
                is_conclusive = kind_counts[kind] > 1 and (
                    is_level_of_kind or (kind is NameKind.SPLIT and directory.is_nested)
                )
            else:
                is_conclusive = True
            if kind in (NameKind.SPLIT, NameKind.GROUP) and is_conclusive:
                directory.role = DirectoryRole.SPLIT if kind is NameKind.SPLIT else DirectoryRole.GROUP
            elif self._is_known_person(directory) and not (kind is NameKind.GENERIC and directory.is_nested):
                directory.role = DirectoryRole.PERSON
            elif kind is NameKind.UNNAMED:
                directory.role = DirectoryRole.UNNAMED
            elif kind is NameKind.GENERIC or is_date_level:
                directory.role = DirectoryRole.WRAPPER

    def _classify_by_contents(self, directory: Directory, sibling_count: int) -> DirectoryRole | None:
        if not directory.is_nested:
            is_dataset = sibling_count == 1 and directory_names.has_dataset_word(directory.name)
            return DirectoryRole.WRAPPER if is_dataset else DirectoryRole.PERSON
        children = _list_named_children(directory)
        if _is_majority(children, self._is_known_person):
            return _select_container_role(directory)
        if _is_majority(children, lambda child: _has_person_name(child) and _has_files_named_after_it(child)):
            return _select_container_role(directory)
        if _is_majority(children, _is_album) or (_has_person_name(directory) and _has_files_named_after_it(directory)):
            return DirectoryRole.PERSON
        has_split_level = any(
            classify_name(child.name) in (NameKind.SPLIT, NameKind.GROUP) and child.is_nested
            for child in directory.children.values()
        )
        if children and (has_split_level or directory_names.find_split(directory.name)):
            return _select_container_role(directory)
        if children and directory_names.has_dataset_word(directory.name):
            return DirectoryRole.WRAPPER
        if sibling_count == 1 and len(directory.parts) == 1:
            return self._classify_only_child(directory, children)
        if sibling_count == 1 and len(children) > 1 and not _has_person_name(directory):
            return DirectoryRole.WRAPPER
        return None if children else DirectoryRole.PERSON

    def _classify_only_child(self, directory: Directory, children: Sequence[Directory]) -> DirectoryRole:
        """Outside an archive, `Ann/beach/` is likelier than one wrapped person."""
        if not children:
            return DirectoryRole.PERSON if _has_person_name(directory) else DirectoryRole.WRAPPER
        is_one_album = len(children) == 1 and not children[0].is_nested and not _has_person_name(children[0])
        return DirectoryRole.PERSON if is_one_album and not self.is_archive else DirectoryRole.WRAPPER

    def _classify_added_directory(
        self, directory: Directory, sibling_roles: set[DirectoryRole | None]
    ) -> DirectoryRole:
        """Decide a nested directory that was added beside directories with stored roles."""
        is_beside_container = not sibling_roles.isdisjoint(CONTAINER_ROLES)
        is_container = is_beside_container and not _has_person_name(directory)
        return DirectoryRole.WRAPPER if is_container else DirectoryRole.PERSON

    def _classify_level(self, directories: Sequence[Directory], person_count: int) -> None:
        """Decide nested directories of one level together: they are people with albums, or categories of people.

        `person_count` is the number of directories of that level that are known to be people.
        """
        if not directories:
            return
        child_count = sum(len(directory.children) for directory in directories)
        is_outnumbered = person_count >= len(directories) and child_count <= _MAX_ALBUMS_PER_PERSON * person_count
        role = _infer_level_role(directories)
        if is_outnumbered and (role is None or child_count <= person_count):
            role = DirectoryRole.PERSON
        if role is None and self.is_strict:
            raise _make_ambiguity_error(directories)
        for directory in directories:
            directory.role = role or DirectoryRole.PERSON

    def _mark_unnamed_siblings(self, parent: Directory) -> None:
        """Mark a few flat directories beside the containers of many more people, such as `viz/`, as unnamed."""
        people = [child for child in parent.children.values() if child.role is DirectoryRole.PERSON]
        if not 0 < len(people) <= _MAX_UNNAMED_SIBLINGS:
            return
        nested_names = {
            directory.name
            for directory in parent.iter_descendants()
            if directory.role is DirectoryRole.PERSON and directory not in people
        }
        for directory in people if len(nested_names) > len(people) else ():
            is_person = directory.name in nested_names or self._is_known_person(directory)
            if not is_person and classify_name(directory.name) is NameKind.OTHER and not directory.name.istitle():
                directory.role = DirectoryRole.UNNAMED


def assign_roles_by_level(root: Directory, person_level: int | None) -> None:
    """Make the directories at depth `person_level` (from 1) the people. None means those that hold the photos.

    At level 0, no directory is a person.
    """
    parents = [root]
    while parents:
        parent = parents.pop()
        for directory in parent.children.values():
            is_person = len(directory.parts) == person_level if person_level is not None else not directory.is_nested
            directory.role = DirectoryRole.PERSON if is_person else _select_container_role(directory)
            if not is_person:
                parents.append(directory)


def _select_container_role(directory: Directory) -> DirectoryRole:
    if directory_names.find_split(directory.name) and directory.name.casefold() != "gallery":
        return DirectoryRole.SPLIT
    return DirectoryRole.GROUP if classify_name(directory.name) is NameKind.GROUP else DirectoryRole.WRAPPER


def _list_named_children(directory: Directory) -> list[Directory]:
    """Return a sample of the nearest descendants that are not splits, groups or generic levels."""
    named_children: list[Directory] = []
    parents = [directory]
    while parents and len(named_children) < _MAX_SAMPLE_SIZE:
        for child in islice(parents.pop().children.values(), _MAX_SAMPLE_SIZE):
            is_level = classify_name(child.name) in _LEVEL_NAME_KINDS or child.name == directory.name
            (parents if is_level else named_children).append(child)
    return named_children


def _infer_level_role(directories: Sequence[Directory]) -> DirectoryRole | None:
    """Return the role of all `directories`, or None if the evidence is inconclusive."""
    children = [child for directory in directories[:_MAX_SAMPLE_SIZE] for child in _list_named_children(directory)]
    has_person_names = _is_majority(directories, _has_person_name)
    has_person_children = _is_majority(children, _has_person_name)
    are_numbers = _is_majority(directories, lambda directory: directory.name.isdecimal())
    name_counts = Counter(child.name for child in children)
    if _is_majority(directories, _has_files_named_after_it) or _is_majority(
        directories, lambda entry: entry.direct_count > 0
    ):
        return None if has_person_children and not has_person_names else DirectoryRole.PERSON
    if _is_majority(directories, lambda entry: classify_name(entry.name) is NameKind.ALBUM) and not are_numbers:
        return DirectoryRole.WRAPPER
    if has_person_names and not has_person_children:
        return DirectoryRole.PERSON
    if has_person_children and not has_person_names:
        has_id_children = _is_majority(children, lambda child: classify_name(child.name) is NameKind.IDENTITY_ID)
        # `Ann/New York/` is as likely as `Judges/Ann Lee/`.
        are_first_names = _is_majority(directories, lambda entry: len(entry.name) > 1 and entry.name.istitle())
        if has_id_children or not (are_first_names or are_numbers):
            return DirectoryRole.WRAPPER
    is_numbering_restarted = _is_majority(children, lambda child: child.name.isdecimal() and len(child.name) <= 2)
    if are_numbers and is_numbering_restarted and 2 * len(name_counts) <= len(children):
        return DirectoryRole.PERSON
    if _is_majority(directories, lambda entry: len(entry.name) == 1 and entry.name.isalpha()) and _is_majority(
        children, lambda child: child.name[0].casefold() == child.parts[-2].casefold()
    ):
        return DirectoryRole.WRAPPER
    sampled_count = min(len(directories), _MAX_SAMPLE_SIZE)
    if sampled_count >= _MIN_DIRECTORIES_FOR_FAN_OUT and len(children) < sampled_count**2 / 4 and not are_numbers:
        return DirectoryRole.PERSON if has_person_names or not has_person_children else None
    return None


def _is_majority(directories: Sequence[Directory], predicate: Callable[[Directory], bool]) -> bool:
    return 2 * sum(map(predicate, directories)) > len(directories)


def _has_person_name(directory: Directory) -> bool:
    return classify_name(directory.name) in _PERSON_NAME_KINDS


def _is_album(directory: Directory) -> bool:
    return classify_name(directory.name) is NameKind.ALBUM and not directory.is_nested


def _has_files_named_after_it(directory: Directory) -> bool:
    """Whether files are named for the directory, as in `Ann_Lee/Ann_Lee_0001.jpg`. Frames are named for a video too."""
    if directory.name.isdecimal():
        return False
    return to_name_key(directory_names.strip_counter(directory.first_file_name)) == to_name_key(directory.name)


def _make_ambiguity_error(directories: Sequence[Directory]) -> AmbiguousLayoutError:
    children = list(islice(chain.from_iterable(map(_list_named_children, directories)), 3))
    upper_level, lower_level = len(directories[0].parts), len(children[0].parts)
    upper_names = ", ".join(repr(directory.name) for directory in directories[:3])
    lower_names = ", ".join(repr(child.name) for child in children)
    return AmbiguousLayoutError(
        f"The people may be the directories at level {upper_level} ({upper_names}) or those at level {lower_level} "
        f"({lower_names}). Give --person-level {upper_level} or --person-level {lower_level}."
    )
