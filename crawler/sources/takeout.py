"""A Google Photos Takeout: a directory, an archive, or a directory of archives. Names come from JSON sidecars."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from crawler.sources import filesystem
from crawler.sources.base import ScanContext, SourceItem
from curation.enums import Reason, SourceRole
from curation.errors import Unusable
from curation.files.tables import sanitize_text

_MAX_STEM_LENGTH = 46
"""Takeout truncates a sidecar's name to this many UTF-16 code units, before the counter and `.json`."""
_SUPPLEMENTAL_SUFFIX = ".supplemental-metadata"
_CLIPPED_CHARACTERS = "_?\ufffd"
_VIDEO_EXTENSIONS = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".3gp", ".mp")
_COUNTER_PATTERN = re.compile(r"(.*)(\(\d+\))(\.\w+)")
_EDITED_SUFFIX_PATTERN = re.compile(
    r"-(edited|effects|bearbeitet|bewerkt|edytowane|editado|editat|ha editado|modifié|modificato|redigerad|redigert"
    r"|redigeret|muokattu|upraveno|измененный|編集済み|已修改|已编辑|편집됨)(?=(\(\d+\))?\.\w+$)",
    re.IGNORECASE,
)

type _PathParts = tuple[str, ...]


class _Sidecar(NamedTuple):
    """The fields that are read from a sidecar. Its GPS position is deliberately not among them."""

    title: str
    people: list[str]
    caption: str | None
    taken_at: str | None
    trashed: bool


_EMPTY_SIDECAR = _Sidecar(title="", people=[], caption=None, taken_at=None, trashed=False)


def list_items(scan_context: ScanContext) -> Iterator[SourceItem]:
    """Yield every photo that is not in the trash. An edited photo shares the sidecar of its original."""
    sidecars: dict[_PathParts, _Sidecar] = {}
    photos: list[tuple[_PathParts, str, str]] = []
    for file in filesystem.walk_files(scan_context.path, expand_archives=True):
        path = tuple(unicodedata.normalize("NFC", part) for part in file.parts)
        if filesystem.is_image_name(path[-1]):
            unedited_path = (*path[:-1], _EDITED_SUFFIX_PATTERN.sub("", path[-1]))
            photos.append((unedited_path, file.origin, file.version))
        elif path[-1].lower().endswith(".json") and (sidecar := _read_sidecar(file, scan_context)):
            sidecars[path] = sidecar
    sidecars_by_photo = _match_sidecars({path for path, _, _ in photos}, sidecars)
    for path, origin, version in photos:
        sidecar = sidecars_by_photo.get(path, _EMPTY_SIDECAR)
        if sidecar.trashed:
            continue
        if sidecar.people or scan_context.options.person or scan_context.role is SourceRole.UNLABELED:
            yield SourceItem(
                origin, sidecar.people, version=version, caption=sidecar.caption, taken_at=sidecar.taken_at
            )
        else:  # the other photos of a private library must not be copied
            detail = "" if path in sidecars_by_photo else "no sidecar is its own"
            yield SourceItem(origin, rejection=Unusable(Reason.UNTAGGED, detail))


def read_items(path: Path, origins: Collection[str]) -> Iterator[tuple[str, bytes | Unusable]]:
    return filesystem.read_files(path, origins, expand_archives=True)


def _read_sidecar(file: filesystem.SourceFile, scan_context: ScanContext) -> _Sidecar | None:
    """Parse `file`. Returns None for album metadata, and for a malformed sidecar, which is reported."""
    try:
        fields = file.read_json()
        if "photoTakenTime" not in fields:  # an album's description
            return None
        taken_at = datetime.fromtimestamp(int(fields["photoTakenTime"]["timestamp"]), UTC).isoformat()
        people = [name for person in fields.get("people") or () if (name := sanitize_text(person.get("name")))]
        title = unicodedata.normalize("NFC", sanitize_text(fields.get("title")))
        caption = sanitize_text(fields.get("description"))
        return _Sidecar(title, people, caption or None, taken_at, bool(fields.get("trashed")))
    except Unusable as error:
        scan_context.report_problem(f"{file.origin} is left out: {error}.")
    except AttributeError, KeyError, TypeError, ValueError, OverflowError, OSError:
        scan_context.report_problem(f"{file.origin} is left out: it is not a sidecar as Takeout writes them.")
    return None


def _match_sidecars(photos: set[_PathParts], sidecars: dict[_PathParts, _Sidecar]) -> dict[_PathParts, _Sidecar]:
    """Return the sidecar of each photo. A truncated name that matches several photos is resolved by its title."""
    photos_by_sidecar = defaultdict(list)
    normalized_paths = {(*path[:-1], _normalize_extensions(path[-1])): path for path in sidecars}
    for photo in photos:
        for name in _iter_sidecar_names(photo[-1]):
            path = (*photo[:-1], name)
            if (
                sidecar_path := path
                if path in sidecars
                else normalized_paths.get((*photo[:-1], _normalize_extensions(name)))
            ):
                photos_by_sidecar[sidecar_path].append(photo)
                break
    return {
        photo: sidecars[path]
        for path, matching_photos in photos_by_sidecar.items()
        for photo in matching_photos
        if photo[-1] == sidecars[path].title
        or (len(matching_photos) == 1 and _is_sidecar_for(photo[-1], path[-1], sidecars[path].title))
    }


def _is_sidecar_for(photo_name: str, sidecar_name: str, title: str) -> bool:
    """Whether `sidecar_name` starts with the full `photo_name`, or `photo_name` may be `title` truncated."""
    name = _COUNTER_PATTERN.sub(r"\1\3", photo_name)
    prefixes = (name, photo_name, name.rpartition(".")[0] + _SUPPLEMENTAL_SUFFIX) if not title else (name, photo_name)
    if _normalize_extensions(sidecar_name).startswith(tuple(map(_normalize_extensions, prefixes))):
        return True
    # A sidecar without the photo's extension may be that of a video with the same stem.
    is_video_sidecar = title.lower().endswith(_VIDEO_EXTENSIONS)
    return not is_video_sidecar and title.startswith(name.rpartition(".")[0].rstrip(_CLIPPED_CHARACTERS))


def _normalize_extensions(name: str) -> str:
    """Lowercase the extensions in `name`, whose case may differ between a photo and its sidecar."""
    return re.sub(r"\.[A-Za-z]{1,4}(?![A-Za-z])", lambda match: match[0].lower(), name)


def _iter_clipped_stems(stem: str) -> Iterator[str]:
    """Yield `stem`, then its first `_MAX_STEM_LENGTH` characters, then as many UTF-16 code units."""
    yield stem
    yield stem[:_MAX_STEM_LENGTH]
    code_units = stem.encode("utf-16-le")[: 2 * _MAX_STEM_LENGTH]
    clipped_stem = code_units.decode("utf-16-le", errors="ignore")
    yield clipped_stem
    if len(clipped_stem.encode("utf-16-le")) < len(code_units):  # half of a surrogate pair is replaced
        yield from (clipped_stem + character for character in _CLIPPED_CHARACTERS)


def _iter_sidecar_names(photo_name: str) -> Iterator[str]:
    """Yield the possible sidecar names of a photo, the most specific first.

    `IMG(1).jpg` is either a literal name or the second `IMG.jpg`, whose counter is appended after truncation.
    """
    variants = [(photo_name, "")]
    if match := _COUNTER_PATTERN.fullmatch(photo_name):
        variants.append((match[1] + match[3], match[2]))
    variants += [(name.rpartition(".")[0], counter) for name, counter in variants]
    for name, counter in variants:
        for stem in (*_iter_clipped_stems(name + _SUPPLEMENTAL_SUFFIX), *_iter_clipped_stems(name)):
            yield f"{stem}{counter}.json"
