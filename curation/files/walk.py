"""Walks a user's directory tree, following symbolic links safely."""

import os
from collections.abc import Iterator
from pathlib import Path

from curation.errors import FacemillError, make_unreadable_error

MAX_DEPTH = 100


def walk_directory(root: Path, *excluded_directories: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory that has files, relative to `root`, with its sorted file names.

    Hidden entries and `excluded_directories` are skipped. A symbolic link is followed unless it points to an
    ancestor of `root` or to a directory that was already visited.
    """
    excluded_paths = {directory.resolve() for directory in excluded_directories}
    visited_paths = {root.resolve(), *root.resolve().parents}

    def raise_unreadable(error: OSError) -> None:
        raise make_unreadable_error(error.filename, error)

    for directory, subdirectories, filenames in os.walk(root, onerror=raise_unreadable, followlinks=True):
        relative_path = Path(directory).relative_to(root)
        if len(relative_path.parts) > MAX_DEPTH:
            top_directory = root / relative_path.parts[0]
            raise FacemillError(f"{top_directory} nests directories over {MAX_DEPTH} deep. Move it away.")
        visible_directories = sorted(name for name in subdirectories if not name.startswith("."))
        subdirectories.clear()  # os.walk descends only into the names that are added back
        for name in visible_directories:
            path = Path(directory, name)
            resolved_path = path.resolve()
            if resolved_path not in excluded_paths and not (resolved_path in visited_paths and path.is_symlink()):
                visited_paths.add(resolved_path)
                subdirectories.append(name)
        if visible_files := sorted(name for name in filenames if not name.startswith(".")):
            yield relative_path, visible_files
