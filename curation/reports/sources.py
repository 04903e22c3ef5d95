"""The registered sources without their photo counts, which `statistics` caches."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, select

from curation.catalog.tables.collection import Source
from curation.enums import SourceRole


@dataclass(frozen=True)
class SourceStatus:
    id: int
    kind: str
    location: str
    role: SourceRole
    is_paused: bool
    schedule: str | None
    """A cron expression."""
    next_run: datetime | None
    collected_at: datetime | None
    error: str | None
    """Why the last collection failed."""


def list_source_statuses(connection: Connection) -> list[SourceStatus]:
    """Return every source, oldest first."""
    query = select(
        Source.id,
        Source.kind,
        Source.location,
        Source.role,
        Source.paused.label("is_paused"),
        Source.every.label("schedule"),
        Source.next_run,
        Source.collected_at,
        Source.error,
    )
    return [SourceStatus(**row) for row in connection.execute(query.order_by(Source.id)).mappings()]
