"""Lists a source, and synchronizes its sightings in the catalog with the result."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from sqlalchemy import delete, update

from crawler.ingest.sighting_writer import ScanStats, SightingWriter
from crawler.settings import CollectSettings
from crawler.sources import SOURCE_CATEGORIES, SourceCategory, filesystem, is_local_kind, side_tables
from crawler.sources.base import ScanContext, SourceItem, SourceRow, get_source_options
from crawler.sources.interfaces import load_listable_source
from curation.catalog.tables.collection import FetchStatus, Sighting, Source
from curation.enums import Reason
from curation.project import Project
from curation.roster import Roster, format_near_name_message
from curation.runtime.progress import track_progress
from curation.text import plurals

_UNVERSIONED_MARKER = "listed"
"""The value of `source.listed` for a directory or a site, which has no version."""
_PROGRESS_THRESHOLD = 20_000
_PROGRESS_INTERVAL = 1_000


@dataclass
class _LocalCoverage:
    """Tracks the parts of a local source that a listing cannot read, so that an unmounted disk is not a deletion."""

    has_photos: bool = False
    unreadable_origins: list[str] = field(default_factory=list)

    def observe_items(self, items: Iterator[SourceItem]) -> Iterator[SourceItem]:
        for item in items:
            if item.version == "":
                if not item.line_number and not filesystem.is_image_name(item.origin):
                    self.unreadable_origins.append(item.origin)
            elif not self.has_photos:
                self.has_photos = bool(item.names) or filesystem.is_image_name(item.origin)
            yield item

    def get_unlisted_prefixes(self) -> tuple[str, ...]:
        """Return the origin prefixes under which a missing file proves nothing. The empty prefix matches all."""
        if not self.has_photos:
            return ("",)
        return tuple(f"{origin}/" for origin in self.unreadable_origins)


def is_listing_current(source: SourceRow) -> bool:
    """Whether listing `source` can be skipped. A directory has no version, so it is always listed."""
    version = _get_source_version(source)
    is_site = SOURCE_CATEGORIES[source.kind] is SourceCategory.SITE
    return source.listed == version and (is_site or version != _UNVERSIONED_MARKER)


def list_source(project: Project, source: SourceRow, settings: CollectSettings) -> tuple[ScanStats, list[str]]:
    """Write the sightings and tags of `source`, and return the counts and the notes for the user.

    The caller must hold the project's `collect` lock.
    """
    with project.catalog.read() as connection:
        roster = Roster(connection)
    version = _get_source_version(source)
    scan_context = ScanContext(
        location=source.location,
        role=source.role,
        options=get_source_options(source),
        settings=settings,
        roster=roster,
        catalog=project.catalog,
        is_first_scan=not source.listed,
    )
    writer = SightingWriter(project.catalog, source, roster)
    items = load_listable_source(source.kind).list_items(scan_context)
    items = _track_progress(side_tables.apply_side_tables(scan_context, items))
    if is_local_kind(source.kind):
        coverage = _LocalCoverage()
        writer.write_items(coverage.observe_items(items))
        writer.finalize_scan(coverage.get_unlisted_prefixes())
        if not coverage.has_photos and source.collected_at:
            scan_context.notes.append(f"{source.location} holds no photos now. What was collected from it is kept.")
    else:
        writer.write_items(items)
        writer.finalize_scan()
    # A source with undecided names is listed, and reports them, on every collection.
    _mark_listed(project, source, None if writer.stats.near_names else version)
    _report_skipped_names(scan_context, writer.stats)
    writer.stats.summary = scan_context.summary
    return writer.stats, scan_context.get_notes()


def _mark_listed(project: Project, source: SourceRow, version: str | None) -> None:
    """Save the listed `version`. Unstored sightings that are gone fail as missing if local, and else are deleted."""
    gone_filter = (Sighting.source_id == source.id, Sighting.gone, Sighting.status != FetchStatus.STORED)
    with project.catalog.write() as connection:
        if is_local_kind(source.kind):
            missing_values = {"status": FetchStatus.FAILED, "reason": Reason.MISSING, "detail": None}
            connection.execute(update(Sighting).where(*gone_filter).values(missing_values))
        else:
            connection.execute(delete(Sighting).where(*gone_filter))
        connection.execute(update(Source).where(Source.id == source.id).values(listed=version))


def _report_skipped_names(scan_context: ScanContext, stats: ScanStats) -> None:
    """Add notes about names that are ambiguous, erased, or similar to an erased name."""
    for name, photo_count in sorted(stats.near_names.items()):
        photos = plurals.format_photo_count(photo_count)
        scan_context.report_problem(f"Waiting for your answer: {photos}. {format_near_name_message(name)}")
    for name in sorted(stats.ambiguous_names):
        scan_context.report_problem(
            f"Several people are called {name}, so it tags nobody. Write it as `{name} (WIKIDATA_ID)`."
        )
    if stats.mixed_group_count:
        people = plurals.format_person_count(stats.mixed_group_count)
        scan_context.notes.append(f"Listed under several groups, and so given none: {people}.")
    if stats.earlier_splits:
        photos = plurals.format_photo_count(len(stats.earlier_splits))
        scan_context.notes.append(f"Listed in several splits, and so counted for the later one: {photos}.")
    if stats.erased_count:
        photos = plurals.format_photo_count(stats.erased_count)
        scan_context.notes.append(f"Left out, as `facemill forget` blocks them: {photos}.")


def _track_progress(items: Iterator[SourceItem]) -> Iterator[SourceItem]:
    """Yield `items`, showing a progress bar only after the first `_PROGRESS_THRESHOLD`."""
    yield from islice(items, _PROGRESS_THRESHOLD)
    if first_item := next(items, None):
        with track_progress("Listing", None) as advance:
            advance(_PROGRESS_THRESHOLD)
            for item_count, item in enumerate(chain([first_item], items), 1):
                yield item
                if item_count % _PROGRESS_INTERVAL == 0:
                    advance(_PROGRESS_INTERVAL)
            advance(item_count % _PROGRESS_INTERVAL)


def _get_source_version(source: SourceRow) -> str:
    """A label file has no version, because its images can change without it."""
    options = get_source_options(source)
    paths = [Path(location) for location in (source.location, options.names, *options.join) if location]
    is_versioned = SOURCE_CATEGORIES[source.kind] is not SourceCategory.SITE and source.kind != "labels"
    if is_versioned and all(path.is_file() for path in paths):
        return " ".join(map(filesystem.get_file_version, paths))
    return _UNVERSIONED_MARKER
