"""Finds the files that a label file lists, inside its images directory or archive and nowhere else."""

import os
import posixpath
import re
import stat
import unicodedata
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from crawler.sources import directory_names, filesystem
from curation.errors import FacemillError
from curation.text.names import escape_undecodable

_MAX_LISTED_ENTRIES = 300_000
"""In a larger directory, a name must match exactly or lack only its extension."""
_MAX_SEARCH_DEPTH = 3
_MAX_SEARCH_BRANCHES = 12
"""A directory with more subdirectories holds people, not wrappers."""
_MAX_SEARCHED_DIRECTORIES = 60
_OUTSIDE_PATTERN = re.compile(r"/|\.\.(/|$)|[A-Za-z]:/|~/|\w+:/")
_IRREGULAR_PATTERN = re.compile(r"\\|//|(^|/)\.|^file:")


class FoundImage(NamedTuple):
    relative_path: str
    origin: str
    version: str
    is_linked_outside: bool = False


class ListedImage(NamedTuple):
    """The cells of a row that may say where its file is."""

    path: str
    """The result of `normalize_path`."""
    label: str | None
    split: str | None


class ImageIndex(Protocol):
    root: str

    def find_image(self, relative_path: str) -> FoundImage | None:
        """Return the file, tolerating another case, Unicode form or image extension if only one file fits."""

    def list_subdirectories(self, relative_path: str) -> list[str]:
        """Return the names of the visible subdirectories, or of the first few if there are many entries."""


def open_image_index(root: Path, encoding: str | None) -> ImageIndex:
    return _DirectoryIndex(str(root)) if root.is_dir() else _ArchiveIndex(root, encoding)


def normalize_path(text: str) -> str:
    """Return a POSIX, Windows or `file:` path with forward slashes, and without `.` or inner `..` components."""
    if not _IRREGULAR_PATTERN.search(text):
        return text
    if text.startswith("file:"):
        text = unquote(re.sub(r"^file:(//(localhost)?)?", "", text))
    return posixpath.normpath(text.replace("\\", "/"))


def is_outside(path: str) -> bool:
    """Whether the normalized `path` is absolute, a URL, or above its base directory."""
    return bool(_OUTSIDE_PATTERN.match(path))


def fold_path(path: str) -> str:
    """Return a key that ignores case, Unicode form and an image extension."""
    folded = unicodedata.normalize("NFC", path).casefold()
    return folded.rpartition(".")[0] if filesystem.is_image_name(folded) else folded


@dataclass(frozen=True)
class PathMapping:
    """Turns a listed path into one that is relative to the images directory."""

    removed_prefix: str = ""
    """Such as the directory in which the list was written on another machine."""
    subdirectory: str = ""
    template: str = "{path}"
    """May put the row's `split`, `label` or file name `stem` before the path."""

    def map_path(self, image: ListedImage, root: str) -> str | None:
        """Return the relative path of `image`, or None if it lies outside `root`."""
        path = image.path.removeprefix(self.removed_prefix)
        if is_outside(path):
            path = posixpath.normpath(posixpath.join(root, path)).removeprefix(f"{root}/")
            return None if is_outside(path) else path
        if self.template != "{path}":
            stem = directory_names.strip_counter(path)
            path = self.template.format(path=path, label=image.label or "", split=image.split or "", stem=stem)
            path = normalize_path(path)
        return None if is_outside(path) else self.subdirectory + path

    def describe_changes(self) -> str:
        clauses = []
        if self.removed_prefix:
            clauses.append(f"without their prefix {self.removed_prefix}")
        if self.subdirectory or self.template != "{path}":
            template = re.sub(r"\{(\w+)\}", lambda match: match[1].upper(), self.template)
            clauses.append(f"as {self.subdirectory}{template}")
        return "".join(f", {clause}" for clause in clauses)


def find_path_mapping(index: ImageIndex, sample: Sequence[ListedImage]) -> PathMapping | None:
    """Return the simplest mapping under which the most of `sample` exists, or None if no file is found.

    Raises FacemillError if two subdirectories fit equally.
    """
    best_mapping, best_count = None, 0
    for mappings in _iter_mapping_tiers(index, sample):
        counts = {mapping: _count_found(index, mapping, sample) for mapping in mappings}
        count = max(counts.values(), default=0)
        if count > best_count:
            best_mapping, *tied_mappings = (mapping for mapping in mappings if counts[mapping] == count)
            best_count = count
            if rivals := [mapping for mapping in tied_mappings if mapping.subdirectory != best_mapping.subdirectory]:
                raise FacemillError(
                    f"The listed files are in both {best_mapping.subdirectory} and {rivals[0].subdirectory} of "
                    f"{index.root}. Give --images the one that the list describes."
                )
        if 2 * best_count >= len(sample):
            break
    return best_mapping


def _count_found(index: ImageIndex, mapping: PathMapping, sample: Sequence[ListedImage]) -> int:
    paths = (mapping.map_path(image, index.root) for image in sample)
    return sum(1 for path in paths if path and index.find_image(path))


def _iter_mapping_tiers(index: ImageIndex, sample: Sequence[ListedImage]) -> Iterator[list[PathMapping]]:
    yield [PathMapping()]
    prefix_counts = Counter(image.path[: match.end()] for image in sample for match in re.finditer("/", image.path))
    prefixes = sorted((prefix for prefix, count in prefix_counts.items() if 2 * count > len(sample)), key=len)
    yield [PathMapping(prefix) for prefix in prefixes]
    templates = ["{label}/{path}", "{stem}/{path}"]
    if any(image.split for image in sample):
        templates = ["{split}/{path}", "{split}/{label}/{path}", *templates]
    yield [PathMapping(template=template) for template in templates]
    subdirectories = list(islice(_iter_subdirectories(index), _MAX_SEARCHED_DIRECTORIES))
    labels = {image.label for image in sample}
    subdirectories = [path for path in subdirectories if labels.isdisjoint(path.split("/"))]
    yield [PathMapping(subdirectory=subdirectory) for subdirectory in subdirectories]
    yield [PathMapping("", subdirectory, template) for subdirectory in subdirectories for template in templates]


def _iter_subdirectories(index: ImageIndex) -> Iterator[str]:
    queue = deque([""])
    while queue:
        parent = queue.popleft()
        names = index.list_subdirectories(parent)
        for name in names if len(names) <= _MAX_SEARCH_BRANCHES else ():
            if directory_names.classify_name(name) is not directory_names.NameKind.HOUSEKEEPING:
                yield f"{parent}{name}/"
                if parent.count("/") + 1 < _MAX_SEARCH_DEPTH:
                    queue.append(f"{parent}{name}/")


class _DirectoryIndex:
    """Looks up each file with one system call. A directory is listed only for a name that does not match exactly."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._is_linked_outside = lru_cache(maxsize=20_000)(self._check_link)
        self._get_folded_names = lru_cache(maxsize=8)(self._read_folded_names)

    def find_image(self, relative_path: str) -> FoundImage | None:
        if image := self._find_exact(relative_path):
            return image
        if not filesystem.is_image_name(relative_path):
            for extension in (".jpg", ".png"):
                if image := self._find_exact(relative_path + extension):
                    return image
        parent = ""
        for component in relative_path.split("/"):
            if not os.path.lexists(f"{self.root}/{parent}{component}"):
                component = self._get_folded_names(parent).get(fold_path(component), "")
                if not component:
                    return None
            parent += f"{component}/"
        return self._find_exact(parent[:-1])

    def list_subdirectories(self, relative_path: str) -> list[str]:
        with suppress(OSError), os.scandir(f"{self.root}/{relative_path}") as entries:
            return sorted(
                entry.name for entry in islice(entries, 5_000) if filesystem.is_visible(entry.name) and entry.is_dir()
            )
        return []

    def _find_exact(self, relative_path: str) -> FoundImage | None:
        origin = f"{self.root}/{relative_path}"
        try:
            status = os.lstat(origin)
            is_link = stat.S_ISLNK(status.st_mode)
            if is_link:
                status = os.stat(origin)  # noqa: PTH116
        except OSError, ValueError:
            return None
        if not stat.S_ISREG(status.st_mode) or escape_undecodable(origin) != origin:
            return None
        is_linked_outside = self._is_linked_outside(origin if is_link else origin.rpartition("/")[0])
        return FoundImage(relative_path, origin, filesystem.format_version(status), is_linked_outside)

    def _check_link(self, path: str) -> bool:
        """Whether `path`, which is under the root, resolves to a location that is not."""
        if path == self.root:
            return False
        if os.path.islink(path):  # noqa: PTH114
            return not f"{os.path.realpath(path)}/".startswith(f"{self.root}/")
        return self._is_linked_outside(path.rpartition("/")[0])

    def _read_folded_names(self, relative_path: str) -> dict[str, str]:
        """Return the directory's names by `fold_path`. A key that several names share has an empty value."""
        names: dict[str, str] = {}
        with suppress(OSError, ValueError), os.scandir(f"{self.root}/{relative_path}") as entries:
            for entry in islice(entries, _MAX_LISTED_ENTRIES):
                key = fold_path(entry.name)
                names[key] = "" if key in names else entry.name
        return names if len(names) < _MAX_LISTED_ENTRIES else {}


class _ArchiveIndex:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.root = str(path)
        self._images: dict[str, list[FoundImage]] = {}
        self._subdirectories: dict[str, set[str]] = {}
        for file in filesystem.walk_files(path, encoding=encoding):
            relative_path = "/".join(file.parts)
            self._images.setdefault(fold_path(relative_path), []).append(
                FoundImage(relative_path, file.origin, file.version)
            )
            for depth, name in enumerate(file.parts[:-1][:_MAX_SEARCH_DEPTH]):
                self._subdirectories.setdefault("".join(f"{part}/" for part in file.parts[:depth]), set()).add(name)

    def find_image(self, relative_path: str) -> FoundImage | None:
        images = self._images.get(fold_path(relative_path), [])
        if len(images) == 1:
            return images[0]
        return next((image for image in images if image.relative_path == relative_path), None)

    def list_subdirectories(self, relative_path: str) -> list[str]:
        return sorted(self._subdirectories.get(relative_path, ()))
