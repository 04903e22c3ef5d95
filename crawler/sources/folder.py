"""A directory, zip or tar with a directory for each person, at any level."""

import pickle
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import batched
from pathlib import Path
from typing import IO

from crawler.sources import filesystem, layout
from crawler.sources.base import ScanContext, SourceItem
from crawler.sources.layout_detection import Directory, PathParts
from curation.errors import FacemillError, Unusable
from curation.files.table_formats import get_table_format

_NON_PHOTO_EXTENSIONS = (
    *(".xml", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".log", ".md", ".rst", ".pdf", ".html", ".htm", ".doc"),
    *(".docx", ".py", ".pyc", ".ipynb", ".sh", ".m", ".mat", ".npy", ".npz", ".pkl", ".pickle", ".pt", ".pth", ".h5"),
    *(".onnx", ".pts", ".xmp", ".db", ".mp4", ".avi", ".mov", ".mkv", ".wav", ".md5", ".7z", ".rar"),
    *filesystem.ARCHIVE_EXTENSIONS,
)
_DOCUMENT_NAME_PATTERN = re.compile(r"readme|licen[cs]e|copying|makefile|(md5|sha\d+)sums?", re.IGNORECASE)
_CP437_WORD_PATTERN = re.compile(r"(?:[ -~]|(?<![^ -~])[À-ÖØ-öø-ÿ](?=[ -~]{2}|[ -~]?$))*")
"""Isolated accented Latin letters among ASCII. Text in another code page decodes to runs of them, or to symbols."""

type _Entry = tuple[str, PathParts, str]
"""A file's origin, relative path and version."""


def list_items(scan_context: ScanContext) -> Iterator[SourceItem]:
    """Yield the files, tagged with the person, split and group that their directories name.

    The layout depends on the whole tree, so the walk is buffered in a temporary file.
    """
    root = Directory()
    with tempfile.TemporaryFile() as buffer:
        for batch in batched(_walk_tree(scan_context, root), 10_000, strict=False):
            pickle.dump(batch, buffer)
        tree_layout = layout.resolve_layout(scan_context, root)
        yield from _tag_entries(scan_context, tree_layout, _iter_buffered_entries(buffer))


def read_items(path: Path, origins: Collection[str]) -> Iterator[tuple[str, bytes | Unusable]]:
    return filesystem.read_files(path, origins)


def _is_possible_photo(name: str) -> bool:
    """Photos are recognized by content, so only a name that shows another type rules one out."""
    if filesystem.is_image_name(name):
        return True
    is_other_type = name.lower().endswith(_NON_PHOTO_EXTENSIONS) or get_table_format(name)
    return not is_other_type and not _DOCUMENT_NAME_PATTERN.fullmatch(name)


def _walk_tree(scan_context: ScanContext, root: Directory) -> Iterator[_Entry]:
    """Yield every file, and count the photos in `root`. Raises FacemillError if a directory's name is undecodable."""
    options = scan_context.options
    legacy_name_count = 0
    example = ""
    for file in filesystem.walk_files(scan_context.path, encoding=options.encoding):
        if file.has_legacy_name:
            legacy_name_count += 1
            example = example or "/".join(file.parts)
            if not options.is_legacy and not all(map(_CP437_WORD_PATTERN.fullmatch, file.parts[:-1])):
                raise FacemillError(
                    f"{scan_context.location} has directory names that are not UTF-8, such as "
                    f"{'/'.join(file.parts[:-1])!r}. Give their --encoding: gbk, big5, cp932, cp949 or cp866 for a zip "
                    "from Chinese, Taiwanese, Japanese, Korean or Russian Windows, and cp850 for Western European."
                )
        if options.is_legacy or _is_possible_photo(file.parts[-1]):
            root.add_photo(file.parts)
        yield file.origin, file.parts, file.version
    if legacy_name_count:
        scan_context.notes.append(
            f"{scan_context.location} has file names that are not UTF-8 ({legacy_name_count:,}). They were read as "
            f"code page 437, as in {example!r}. If that is wrong, give their --encoding."
        )


def _iter_buffered_entries(buffer: IO[bytes]) -> Iterator[_Entry]:
    end = buffer.tell()
    buffer.seek(0)
    while buffer.tell() < end:
        yield from pickle.load(buffer)


def _tag_entries(
    scan_context: ScanContext, tree_layout: layout.TreeLayout, entries: Iterable[_Entry]
) -> Iterator[SourceItem]:
    options = scan_context.options
    resolve_directory = lru_cache(tree_layout.resolve_directory)
    file_name_count = 0
    for origin, parts, version in entries:
        person, split, group = resolve_directory(parts[:-1])
        if not options.is_legacy:
            if layout.is_pruned(tree_layout.root, parts[:-1]) or not (person or _is_possible_photo(parts[-1])):
                continue
            if not person and (person := tree_layout.find_person_in_file_name(parts[-1])):
                file_name_count += 1
        listed_path = "/".join(parts) if options.encoding else None
        names = (person,) if person else ()
        yield SourceItem(origin, names, version=version, split=split, group=group, listed_path=listed_path)
    if description := tree_layout.describe_people():
        scan_context.summary.append(description)
    if file_name_count:
        scan_context.summary.append(f"{file_name_count:,} photos are tagged by their file names.")
    elif description := tree_layout.describe_unnamed_directories():
        scan_context.summary.append(description)
