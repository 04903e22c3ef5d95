"""Erases data from the photo store, the index and the logs, and finds the name in the user's own files."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select

from curation.catalog.tables.collection import Sighting, Source
from curation.catalog.tables.provenance import Export
from curation.catalog.tombstones import Tombstones
from curation.datasets.exports import records
from curation.layout import LOGS_DIRECTORY, STORE_DIRECTORY
from curation.maintenance import orphan_recovery
from curation.project import Project

if TYPE_CHECKING:
    from curation.cluster import Cluster

_TEXT_EXTENSIONS = (".csv", ".html", ".json", ".jsonl", ".log", ".md", ".toml", ".tsv", ".txt")
_LOCATION_START_PATTERN = re.compile(r"(?i:https?://)|(?<!\w)/|\b[A-Za-z]:\\|[0-9a-f]{64}")
_JSON_ESCAPE_PATTERN = re.compile(r"\\u([0-9a-fA-F]{4})")


def erase_project_files(
    project: Project, tombstones: Tombstones, locations: Collection[str], words: Collection[str]
) -> None:
    """Delete orphaned photos and the index, and filter the logs. The caller must hold the `collect` lock.

    A log line is removed if it contains an erased name, one of `locations` (URLs, paths and hashes) or one of `words`.
    """
    project.store.delete_partial_files()
    orphan_recovery.reconcile_store(project)
    for digest in orphan_recovery.find_orphans(project):
        project.store.delete(digest)
    _erase_index_and_logs(project, tombstones, locations, words)


def apply_remote_erasures(project: Project, cluster: "Cluster") -> None:
    """Apply erasures that ran on another machine to this machine's cached copies, exports, index and logs."""
    with project.catalog.read() as connection:
        _erase_index_and_logs(project, Tombstones.load(connection), (), ())
    with project.catalog.read() as connection:
        erased_exports = records.list_exports(project, connection, Export.erased_at.is_not(None))
    for directory in {export.directory for export in erased_exports if export.is_inside_project}:
        shutil.rmtree(directory)
    cluster.datasets.refresh_copies()
    cluster.runs.refresh_copies()
    cluster.mark_erasures_applied()


def _erase_index_and_logs(
    project: Project, tombstones: Tombstones, locations: Collection[str], words: Collection[str]
) -> None:
    if project.index_directory.exists():
        shutil.rmtree(project.index_directory)
    is_erased = _create_line_matcher(tombstones, locations, words)
    for log_path in filter(Path.is_file, (project.root / LOGS_DIRECTORY).rglob("*")):
        # Rewritten in place, because a running job may have it open. Writes never overtake reads, so an interruption
        # loses no line.
        with log_path.open("rb") as source, log_path.open("r+b") as target:
            target.writelines(line for line in source if not is_erased(_decode_line(line)))
            target.truncate()


def _create_line_matcher(
    tombstones: Tombstones, locations: Collection[str], words: Collection[str]
) -> Callable[[str], bool]:
    """Return a predicate for the log lines to remove. Its cost grows with the distinct lengths of `locations` only."""
    location_set = set(locations)
    lengths = {len(location) for location in locations}

    def is_erased(line: str) -> bool:
        starts = (match.start() for match in _LOCATION_START_PATTERN.finditer(line))
        return (
            tombstones.redact(line) != line
            or any(word.casefold() in line.casefold() for word in words)
            or any(line[start : start + length] in location_set for start in starts for length in lengths)
        )

    return is_erased


def find_remaining_mentions(project: Project, tombstones: Tombstones) -> list[str]:
    """Return the source locations, origins and project files that still contain an erased name. The user owns them."""
    with project.catalog.read() as connection:
        locations = [*connection.scalars(select(Source.location).order_by(Source.id))]
        matches = [location for location in locations if tombstones.redact(location) != location]
        origins = connection.scalars(select(Sighting.origin).join(Source).where(Source.location.not_in(matches)))
        matches += [origin for origin in origins if tombstones.redact(origin) != origin]
    return matches + [str(path) for path in _iter_mentioning_paths(project, tombstones)]


def _iter_mentioning_paths(project: Project, tombstones: Tombstones) -> Iterator[Path]:
    for directory, subdirectories, file_names in os.walk(project.root):
        matching_names = {name for name in (*subdirectories, *file_names) if tombstones.redact(name) != name}
        yield from (Path(directory, name) for name in sorted(matching_names))
        skipped_names = {*matching_names, STORE_DIRECTORY}
        subdirectories[:] = [name for name in subdirectories if name not in skipped_names and not name.startswith(".")]
        text_names = [name for name in file_names if name.endswith(_TEXT_EXTENSIONS) and name not in matching_names]
        for name in text_names:
            path = Path(directory, name)
            if path.is_file() and _contains_erased_name(path, tombstones):
                yield path


def _contains_erased_name(path: Path, tombstones: Tombstones) -> bool:
    with path.open("rb") as file:
        return any(tombstones.redact(text, include_single_words=False) != text for text in map(_decode_line, file))


def _decode_line(line: bytes) -> str:
    """Decode UTF-8 and JSON's Unicode escapes, so that names match in JSON too."""
    return _JSON_ESCAPE_PATTERN.sub(lambda escape: chr(int(escape[1], 16)), line.decode(errors="replace"))
