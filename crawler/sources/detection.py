"""Detects the kind of a source from its location."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from crawler.sources import (
    SOURCE_CATEGORIES,
    SourceCategory,
    filesystem,
    label_records,
    list_kinds,
    own_formats,
    side_tables,
)
from crawler.web import urls
from curation.errors import FacemillError, Unusable
from curation.files.images import IMAGE_EXTENSIONS
from curation.files.tables import HEADER_SEARCH_LINES, is_comment, normalize_heading
from curation.text.names import escape_undecodable

_SAMPLE_FILE_COUNT = 40
_SITEMAP_PATTERN = re.compile(r"\.xml(\.gz)?($|\?)", re.IGNORECASE)
_URL_PATTERN = re.compile(r"\b(?!file:)\w+://", re.IGNORECASE)
_PATH_HEADINGS = {"path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img", "imageid", "nameid"}
_URL_HEADINGS = {"url", "urls", "imageurl", "photourl", "imgurl", "link"}
_TAKEOUT_PATTERN = re.compile(r"/(Takeout|Google [FP]h?otos|takeout-\d{8}T[^/]*)(/|$)|\.supplemental-metadata\.json$")


def detect_source_kind(location: str, kind: str | None = None, encoding: str | None = None) -> tuple[str, str]:
    """Return the kind and the normalized location: an absolute path, a URL or a search service's name.

    `kind` overrides detection. Raises FacemillError if `location` does not exist or cannot be of that kind.
    """
    if kind is not None and kind not in SOURCE_CATEGORIES:
        raise FacemillError(f"Unknown source kind {kind!r}. --kind must be one of {', '.join(SOURCE_CATEGORIES)}.")
    category = SOURCE_CATEGORIES[kind] if kind else None
    path = Path(os.path.expanduser(location))  # noqa: PTH111  (pathlib's raises for an unknown user)
    search_kinds = list_kinds(SourceCategory.SEARCH)
    if re.match(r"https?://", location, re.IGNORECASE):
        _validate_site_url(location)
        if kind and category is SourceCategory.SITE:
            return kind, location
        detected_kind = "sitemap" if _SITEMAP_PATTERN.search(location) else "page"
    elif location.lower() in search_kinds and (kind == location.lower() or not path.exists()):
        detected_kind = location = location.lower()
    elif location and path.exists():
        location = str(path.resolve())
        if escape_undecodable(location) != location:
            raise FacemillError(f"The path {escape_undecodable(location)} is not UTF-8. Rename it.")
        if kind == "labels" and (not path.is_file() or filesystem.is_archive(path)):
            raise FacemillError(f"--images and --column go with a label file, and {location} is not one.")
        if kind and category in (SourceCategory.LOCAL, SourceCategory.LIST):
            return kind, location
        detected_kind = _detect_local_kind(Path(location), encoding)
    else:
        raise FacemillError(
            f"{location!r} does not exist. A source is a directory, an archive, a label file, a URL list, "
            f"an http or https URL, or one of {', '.join(search_kinds)}."
        )
    if kind and kind != detected_kind:
        raise FacemillError(f"{location} cannot be a source of the kind {kind}. Leave out --kind.")
    return detected_kind, location


def find_label_file(root: Path) -> Path | None:
    """Return a table of image paths in the directory `root`, preferring one whose name suggests identities."""
    label_files = [path for path in side_tables.list_table_files(root) if _is_label_file(path, None)]
    return min(label_files, key=lambda path: not re.search("ident|label", path.name, re.IGNORECASE), default=None)


def _is_label_file(path: Path, encoding: str | None) -> bool:
    """Whether the table at `path` lists local images. One that lists URLs as well is a URL list."""
    with suppress(FacemillError):  # listing the file reports the error
        for records in label_records.iter_tables(path, encoding, lambda *_: None):
            rows = [cells for _, cells in islice(records, label_records.SAMPLE_SIZE) if not is_comment(cells)]
            url_count = sum(any(map(_URL_PATTERN.search, cells)) for cells in rows)
            path_count = sum(any(map(filesystem.is_image_name, cells)) for cells in rows)
            headings = {normalize_heading(cell) for cells in rows[:HEADER_SEARCH_LINES] for cell in cells}
            has_path_column = bool(headings & _PATH_HEADINGS)
            if (
                url_count
                and not (has_path_column and headings.isdisjoint(_URL_HEADINGS))
                and 2 * url_count >= path_count
            ):
                return False
            if path_count or has_path_column:
                return True
    return False


def _is_takeout_sidecar(file: filesystem.SourceFile) -> bool:
    with suppress(Unusable):
        return file.origin.lower().endswith(".json") and "photoTakenTime" in file.read_json()
    return False


def _validate_site_url(location: str) -> None:
    try:
        urls.split_url(location)
    except Unusable as error:
        raise FacemillError(f"{urls.redact_credentials(location)} is {error}. Correct it.") from None


def _detect_local_kind(path: Path, encoding: str | None) -> str:
    """Detect the kind from the extension of `path` and from the names of its first `_SAMPLE_FILE_COUNT` files."""
    if facemill_format := own_formats.detect_facemill_format(path):
        return facemill_format
    name = path.name.lower()
    if name.endswith(".rec") or (path / "train.rec").is_file():
        return "recordio"
    if name.endswith(".bin") and path.is_file():
        return "pack"
    if path.is_file() and filesystem.is_image_name(name):
        raise FacemillError(f"{path} is one photo. Add a directory that has a subdirectory for each person.")
    if path.is_file() and name.endswith((".7z", ".rar")):
        raise FacemillError(f"Facemill reads zip and tar archives. Unpack {path} and add the directory.")
    if not (path.is_file() or path.is_dir()):
        raise FacemillError(f"{path} is a pipe or a device, and a source is read more than once. Save it as a file.")
    if path.is_file() and not filesystem.is_archive(path):
        return "labels" if _is_label_file(path, encoding) else "urls"
    sample_files = []
    for file in islice(filesystem.walk_files(path), _SAMPLE_FILE_COUNT):
        if _is_takeout_sidecar(file):
            return "takeout"
        sample_files.append(file)
    takeout_extensions = (".json", *filesystem.ARCHIVE_EXTENSIONS)
    candidate_origins = [file.origin for file in sample_files if file.origin.lower().endswith(takeout_extensions)]
    if any(map(_TAKEOUT_PATTERN.search, candidate_origins)):
        return "takeout"
    shard = next((path.joinpath(*file.parts) for file in sample_files if file.origin.lower().endswith(".tar")), None)
    if path.is_dir():
        has_images = any(filesystem.is_image_name(file.origin) for file in sample_files)
        return "webdataset" if shard and not has_images and _is_shard(shard) else "folder"
    return "webdataset" if not name.endswith(".zip") and _is_shard(path) else "folder"


def _is_shard(path: Path) -> bool:
    """Whether the tar at `path` is a WebDataset shard: an image in it has a label file with the same stem."""
    members = [member.parts for member in islice(filesystem.walk_files(path), _SAMPLE_FILE_COUNT)]
    label_extensions = (".cls", ".json", ".txt") if all(len(parts) == 1 for parts in members) else (".cls",)

    def collect_stems(extensions: tuple[str, ...]) -> set[tuple[str, ...]]:
        return {
            (*parts[:-1], parts[-1].partition(".")[0]) for parts in members if parts[-1].lower().endswith(extensions)
        }

    return bool(collect_stems(label_extensions) & collect_stems(IMAGE_EXTENSIONS))
