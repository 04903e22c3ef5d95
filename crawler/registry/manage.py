"""Lists, pauses, reschedules, retries and removes sources."""

import json
import os
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from datetime import datetime

from sqlalchemy import delete, func, select, update

from crawler.ingest.result_writer import delete_orphans_on_commit
from crawler.ingest.truncation import reset_truncated_downloads
from crawler.registry import cron
from crawler.sources import is_local_kind
from curation.catalog.tables.collection import CompletedSearch, FetchStatus, Person, Sighting, Source
from curation.enums import Reason, SourceRole
from curation.errors import FacemillError
from curation.project import Project


@dataclass(frozen=True)
class SourceOverview:
    """A source with its sighting counts. The field names are the keys of `sources --json`. Times are UTC."""

    id: int
    kind: str
    location: str
    role: SourceRole
    paused: bool
    every: str | None
    next_run: datetime | None
    collected_at: datetime | None
    error: str | None
    stored: int
    pending: int
    failed: dict[Reason, int]
    short: dict[str, int]
    """The number of photos by name, for the people whose search returned fewer than `per_person`."""

    def __str__(self) -> str:
        failures = "".join(f", {count:,} {reason}" for reason, count in self.failed.items())
        paused_label = ", paused" if self.paused else ""
        lines = [
            f"{self.id}  {self.location} ({self.kind}, {self.role}{paused_label})",
            f"{self.stored:,} stored, {self.pending:,} pending{failures}",
        ]
        if self.short:
            lines.append(f"{len(self.short):,} people have fewer photos than wanted")
        if self.next_run:
            lines.append(f"every {self.every}; next at {self.next_run:%Y-%m-%d %H:%M} UTC")
        if self.error:
            lines.append(self.error)
        return "\n   ".join(lines)

    def as_json(self) -> str:
        return json.dumps(asdict(self), default=lambda timestamp: f"{timestamp:%Y-%m-%dT%H:%M:%SZ}")


def list_sources(project: Project) -> list[SourceOverview]:
    """Return every source in id order."""
    status_counts: dict[int, Counter[FetchStatus]] = defaultdict(Counter)
    failure_counts: dict[int, dict[Reason, int]] = defaultdict(dict)
    shortfalls_by_source: dict[int, dict[str, int]] = defaultdict(dict)
    group_columns = (Sighting.source_id, Sighting.status, Sighting.reason)
    with project.catalog.read() as connection:
        count_query = select(*group_columns, func.count()).group_by(*group_columns)
        for source_id, status, reason, count in connection.execute(count_query):
            status_counts[source_id][status] += count
            if status is FetchStatus.FAILED and reason:
                failure_counts[source_id][reason] = count
        shortfall_query = (
            select(CompletedSearch.source_id, Person.name, CompletedSearch.found)
            .join(Person)
            .where(CompletedSearch.found < CompletedSearch.wanted)
        )
        for source_id, name, photo_count in connection.execute(shortfall_query):
            shortfalls_by_source[source_id][name] = photo_count
        base_columns = (Source.id, Source.kind, Source.location, Source.role, Source.paused)
        schedule_columns = (Source.every, Source.next_run, Source.collected_at, Source.error)
        return [
            SourceOverview(
                **row,
                stored=status_counts[row["id"]][FetchStatus.STORED],
                pending=status_counts[row["id"]][FetchStatus.PENDING],
                failed=failure_counts[row["id"]],
                short=shortfalls_by_source[row["id"]],
            )
            for row in connection.execute(select(*base_columns, *schedule_columns).order_by(Source.id)).mappings()
        ]


def find_source_id(project: Project, reference: str) -> int:
    """Return the id of the source whose id, path, URL or service name is `reference`. Raises FacemillError."""
    with project.catalog.read() as connection:
        ids_by_reference = dict(connection.execute(select(Source.location, Source.id)).all())
    ids_by_reference |= {str(source_id): source_id for source_id in ids_by_reference.values()}
    resolved_path = os.path.realpath(os.path.expanduser(reference))  # noqa: PTH111
    if matched_id := ids_by_reference.get(reference) or ids_by_reference.get(resolved_path):
        return matched_id
    raise FacemillError(f"This project has no source {reference}. `facemill sources` lists them.")


def set_paused(project: Project, source_id: int, paused: bool) -> None:
    """`collect` and the scheduler skip a paused source. A running collection is not interrupted."""
    _update_source(project, source_id, paused=paused)


def set_schedule(project: Project, source_id: int, schedule: str | None) -> None:
    """Set the source's cron schedule. None or an empty string clears it."""
    next_run = cron.compute_next_run(schedule) if schedule else None
    _update_source(project, source_id, every=schedule or None, next_run=next_run)


def retry_failures(project: Project, source_id: int) -> int:
    """Reset the source's failed fetches to pending, permanent failures included, and return their number."""
    with project.catalog.write() as connection:
        kind = connection.scalar(select(Source.kind).where(Source.id == source_id))
        # A sighting that the listing rejected has neither a version nor a host, and cannot be fetched.
        attempt_column = Sighting.version if kind and is_local_kind(kind) else Sighting.host
        failure_filter = (
            Sighting.source_id == source_id,
            Sighting.status == FetchStatus.FAILED,
            attempt_column.is_not(None),
        )
        statement = update(Sighting).where(*failure_filter).values(status=FetchStatus.PENDING, reason=None, detail=None)
        failed_count = connection.execute(statement).rowcount
        return failed_count + reset_truncated_downloads(connection, Sighting.source_id == source_id)


def remove_source(project: Project, source_id: int) -> None:
    """Delete a source with its tags, and the stored photos that no other source has. People and decisions stay."""
    with project.lock("collect"), delete_orphans_on_commit(project) as connection:
        connection.execute(delete(Source).where(Source.id == source_id))


def _update_source(project: Project, source_id: int, **values: object) -> None:
    with project.catalog.write() as connection:
        connection.execute(update(Source).where(Source.id == source_id).values(values))
