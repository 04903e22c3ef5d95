"""Recognizes Facemill's own exports and frozen datasets, without loading the libraries that read them."""

import zipfile
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from curation import layout
from curation.errors import FacemillError

_EXPORT_FILES = (layout.EXPORT_RECEIPT_FILE, layout.EXPORT_SAMPLES_FILE)
_DATASET_FILES = (layout.DATASET_INFO_FILE, layout.DATASET_MANIFEST_FILE)
_SPLIT_DIRECTORIES = ("train", "holdout", "test", "unlabeled")
_MAX_WRAPPER_ENTRIES = 20


def detect_facemill_format(path: Path) -> str | None:
    """Return the source kind `export` or `dataset`, or None.

    Raises FacemillError for a zip or a directory that only contains one, since reading that as a tree of photos
    would lose its masks and attribution.
    """
    if find_export_root(path):
        return "export"
    if _has_files(path, _DATASET_FILES):
        return "dataset"
    if path.suffix.lower() == ".zip" and _is_zipped_output(path):
        raise FacemillError(f"{path} contains a Facemill export or dataset. Unpack it and add the directory.")
    if wrapped_directory := _find_wrapped_output(path):
        raise FacemillError(
            f"{path} contains a Facemill export or dataset. Add {wrapped_directory} itself, or give --kind folder."
        )
    return None


def find_export_root(path: Path) -> Path | None:
    """Return the export that `path` is, or of which it is a split, a person's directory, a shard or a `.rec` file."""
    candidates = [path]
    if path.name in _SPLIT_DIRECTORIES or path.suffix in (".tar", ".rec"):
        candidates.append(path.parent)
    if path.parent.name in _SPLIT_DIRECTORIES and path.is_dir():
        candidates.append(path.parent.parent)
    return next((candidate for candidate in candidates if _has_files(candidate, _EXPORT_FILES)), None)


def _has_files(directory: Path, file_names: tuple[str, ...]) -> bool:
    return all((directory / name).is_file() for name in file_names)


def _is_zipped_output(path: Path) -> bool:
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        file_names = {PurePosixPath(name).name for name in archive.namelist() if name.count("/") < 3}
        return file_names.issuperset(_EXPORT_FILES) or file_names.issuperset(_DATASET_FILES)
    return False


def _find_wrapped_output(path: Path) -> Path | None:
    with suppress(OSError):
        children = list(islice(path.iterdir(), _MAX_WRAPPER_ENTRIES + 1))
        for child in sorted(children) if len(children) <= _MAX_WRAPPER_ENTRIES else ():
            if _has_files(child, _EXPORT_FILES) or _has_files(child, _DATASET_FILES):
                return child
    return None
