"""The collect stage: lists every source, and fetches the pending sightings."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, delete, exists, func, select, update
from sqlalchemy.orm import aliased

from crawler.ingest import listing, placeholders, truncation
from crawler.ingest.result_writer import ResultWriter, open_result_writer
from crawler.ingest.validation import FetchedPhoto
from crawler.settings import CollectSettings
from crawler.sources import SOURCE_CATEGORIES, SourceCategory, is_local_kind, list_kinds
from crawler.sources.base import SourceRow
from crawler.sources.interfaces import load_local_source
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import CompletedSearch, FetchStatus, Sighting, Source
from curation.enums import RETRYABLE_REASONS, Reason, SourceRole
from curation.errors import FacemillError, Unusable
from curation.maintenance.orphan_recovery import RECOVERED_LOCATION, track_store_writes
from curation.project import Project
from curation.runtime.progress import print_notice
from curation.text import plurals


@dataclass
class CollectReport:
    stored_count: int = 0
    failure_counts: Counter[Reason] = field(default_factory=Counter)
    errors: dict[int, str] = field(default_factory=dict)
    """The error message of each source that could not be listed or read, by source id."""
    removed_counts: dict[str, int] = field(default_factory=dict)
    """The number of stored photos whose files have been deleted from a local source, by its location."""

    def __str__(self) -> str:
        lines = [f"Collected {plurals.format_photo_count(self.stored_count)}; {self.failure_counts.total():,} failed."]
        for reason, count in self.failure_counts.most_common():
            retry_note = "; the next `collect` tries again" if reason in RETRYABLE_REASONS else ""
            lines.append(f"{count:>8,}  {reason}: {reason.explanation}{retry_note}")
        for location, count in self.removed_counts.items():
            lines.append(
                f"Deleted from {location}, and so left out of new datasets: {plurals.format_photo_count(count)}."
            )
        return "\n".join(lines)


class SourcesFailedError(FacemillError):
    """One or more sources failed. Raised after the others are collected; `report` has the full result."""

    def __init__(self, report: CollectReport) -> None:
        super().__init__("\n".join(report.errors.values()))
        self.report = report


type DownloadFunction = Callable[[Sequence[SourceRow], CollectSettings, ResultWriter], None]
"""Downloads the pending sightings of the given sources, in this process, or on a cluster's workers."""


def download_locally(
    project: Project, sources: Sequence[SourceRow], settings: CollectSettings, writer: ResultWriter
) -> None:
    """Download the pending sightings of `sources` in this process."""
    from crawler.ingest.download import download_pending  # libcurl is not needed for local sources

    download_pending(project, sources, settings, writer)


def collect_sources(
    project: Project,
    settings: CollectSettings,
    source_ids: Collection[int] | None = None,
    refresh: bool = False,
    download: DownloadFunction | None = None,
) -> CollectReport:
    """List and fetch the sources `source_ids` (default: all that are not paused). Raises SourcesFailedError.

    Local files are checked for changes on every call. A site or a search service is listed once, and again only with
    `refresh`. `download` defaults to `download_locally`.
    """
    report = CollectReport()
    download = download or partial(download_locally, project)
    with project.lock("collect"), track_store_writes(project):
        project.store.delete_partial_files()
        selected_sources = _prepare_sources(project, source_ids, refresh)
        for source in selected_sources:
            with _record_source_errors(source, report):
                _scan_source(project, source, settings)
        pending_counts = _count_pending(project)
        pending_sources = [source for source in selected_sources if source.id in pending_counts]
        with open_result_writer(project, sum(pending_counts[source.id] for source in pending_sources)) as writer:
            _fetch_pending(project, pending_sources, settings, writer, report, download)
        has_remote_source = not all(is_local_kind(source.kind) for source in selected_sources)
        placeholder_count = placeholders.reject_placeholders(project) if has_remote_source else 0
        report.stored_count = max(0, writer.stored_count - placeholder_count)
        report.failure_counts = writer.failure_counts + Counter({Reason.PLACEHOLDER: placeholder_count})
        _finalize_sources(project, selected_sources, report)
    if report.errors:
        raise SourcesFailedError(report)
    return report


def _prepare_sources(project: Project, source_ids: Collection[int] | None, refresh: bool) -> list[SourceRow]:
    """Return the sources to collect, after resetting their retryable failures and, with `refresh`, their listings."""
    is_selected = ~Source.paused if source_ids is None else Source.id.in_(source_ids)
    source_filter = is_selected & (Source.location != RECOVERED_LOCATION)
    id_query = select(Source.id).where(source_filter)
    with project.catalog.write() as connection:
        if connection.scalar(select(Source.id).limit(1)) is None:
            raise FacemillError("This project has no sources yet. Run `facemill add SOURCE`.")
        retryable_filter = (
            Sighting.status == FetchStatus.FAILED,
            Sighting.reason.in_(RETRYABLE_REASONS),
            Sighting.source_id.in_(id_query),
        )
        connection.execute(
            update(Sighting).where(*retryable_filter).values(status=FetchStatus.PENDING, reason=None, detail=None)
        )
        truncation.reset_truncated_downloads(connection, Sighting.source_id.in_(id_query))
        if refresh:
            site_kinds = list_kinds(SourceCategory.SITE)
            connection.execute(update(Source).where(source_filter, Source.kind.in_(site_kinds)).values(listed=None))
            connection.execute(delete(CompletedSearch).where(CompletedSearch.source_id.in_(id_query)))
        return list(connection.execute(select(Source.__table__).where(source_filter).order_by(Source.id)))


def _count_pending(project: Project) -> dict[int, int]:
    """Return the number of pending sightings by source id."""
    query = select(Sighting.source_id, func.count()).where(Sighting.status == FetchStatus.PENDING)
    with project.catalog.read() as connection:
        return dict(connection.execute(query.group_by(Sighting.source_id)).all())


@contextmanager
def _record_source_errors(source: SourceRow, report: CollectReport) -> Iterator[None]:
    """Record a FacemillError in `report` instead of raising it, so that the other sources are still collected."""
    try:
        yield
    except FacemillError as error:
        report.errors.setdefault(source.id, f"Source {source.id} ({source.location}): {error}")


def _scan_source(project: Project, source: SourceRow, settings: CollectSettings) -> None:
    """List or search `source` unless its listing is current, and print the resulting notes."""
    category = SOURCE_CATEGORIES[source.kind]
    notes: list[str] = []
    if category is SourceCategory.SEARCH:
        from crawler.ingest.search import search_source

        notes = search_source(project, source, settings)
    elif category is not SourceCategory.SITE and not Path(source.location).exists():
        notes = [f"{source.location} is no longer there. What was collected from it is kept."]
    elif not listing.is_listing_current(source):
        _, notes = listing.list_source(project, source, settings)
    for line in notes:
        print_notice(line)


def _fetch_pending(
    project: Project,
    pending_sources: list[SourceRow],
    settings: CollectSettings,
    writer: ResultWriter,
    report: CollectReport,
    download: DownloadFunction,
) -> None:
    for source in pending_sources:
        if is_local_kind(source.kind):
            with _record_source_errors(source, report):
                _read_local_source(project, source, writer)
    remote_sources = [source for source in pending_sources if not is_local_kind(source.kind)]
    if remote_sources:
        download(remote_sources, settings, writer)


def _read_local_source(project: Project, source: SourceRow, writer: ResultWriter) -> None:
    """Read the pending sightings of `source` into `writer`. Those that it no longer contains fail as missing."""
    path = Path(source.location)
    if not path.exists():
        raise FacemillError(f"it is no longer there. Put it back, or run `facemill sources remove {source.id}`.")
    pending_filter = (Sighting.source_id == source.id, Sighting.status == FetchStatus.PENDING)
    with project.catalog.read() as connection:
        pending_ids = dict(connection.execute(select(Sighting.origin, Sighting.id).where(*pending_filter)).all())
        checksum_query = select(Sighting.id, Sighting.checksum).where(*pending_filter, Sighting.checksum.is_not(None))
        checksums = dict(connection.execute(checksum_query).all())
    for origin, result in load_local_source(source.kind).read_items(path, pending_ids):
        sighting_id = pending_ids.pop(origin)
        outcome = (
            FetchedPhoto(result, checksums.get(sighting_id), origin=origin) if isinstance(result, bytes) else result
        )
        writer.add(sighting_id, outcome)
        if not pending_ids:
            break
    for sighting_id in pending_ids.values():
        writer.add(sighting_id, Unusable(Reason.MISSING))


def _finalize_sources(project: Project, selected_sources: list[SourceRow], report: CollectReport) -> None:
    """Save each source's collection time and error, and count its deleted files in `report`."""
    with project.catalog.write() as connection:
        for source in selected_sources:
            values = {"collected_at": get_utc_now(), "error": report.errors.get(source.id)}
            connection.execute(update(Source).where(Source.id == source.id).values(values))
            _delete_moved_sightings(connection, source.id)
            if is_local_kind(source.kind) and source.role is not SourceRole.TEST:
                is_removed = (Sighting.source_id == source.id, Sighting.gone, Sighting.status == FetchStatus.STORED)
                if removed_count := connection.scalar(select(func.count()).where(*is_removed)):
                    report.removed_counts[source.location] = removed_count


def _delete_moved_sightings(connection: Connection, source_id: int) -> None:
    """Delete the gone sightings whose photo the source now has elsewhere, so that a moved file loses its old tag."""
    other_sighting = aliased(Sighting)
    is_moved = exists().where(
        other_sighting.photo_id == Sighting.photo_id,
        other_sighting.source_id + 0 == source_id,  # `+ 0` makes SQLite use the index on photo_id
        ~other_sighting.gone,
    )
    connection.execute(delete(Sighting).where(Sighting.source_id == source_id, Sighting.gone, is_moved))
