"""Collects the sources that are due. The dashboard, or Celery beat on a cluster, calls `start_scheduled_task`."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock, Timeout
from sqlalchemy import select, update

from app.services.stages import collect_sources
from app.tasks.queue import list_recent_tasks, start_task
from crawler.registry import cron
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import Source
from curation.catalog.tables.jobs import TaskState
from curation.project import Project

if TYPE_CHECKING:
    from crawler.collect import CollectReport
    from crawler.settings import CollectSettings

_RETRY_DELAY = timedelta(minutes=10)


class _DueSource(NamedTuple):
    id: int
    cron_expression: str | None
    due_at: datetime


def start_scheduled_task(project: Project) -> None:
    """Start a `schedule` task if a source is due and no such task is active.

    A failed task is retried after ten minutes. The sources of a canceled task wait for their next scheduled time.
    """
    due_sources = _find_due_sources(project, get_utc_now())
    if not due_sources:
        return
    for last_task in list_recent_tasks(project, "schedule", count=1):
        if last_task.is_active:
            return
        if last_task.state is TaskState.FAILED and get_utc_now() - last_task.created_at < _RETRY_DELAY:
            return
        canceled_sources = [source for source in due_sources if source.due_at <= last_task.created_at]
        if last_task.stop_requested and canceled_sources:
            _advance_schedules(project, canceled_sources, get_utc_now())
            return
    start_task(project, "schedule")


def collect_due_sources(
    project: Project, settings: CollectSettings, current_time: datetime | None = None
) -> CollectReport | None:
    """Collect the sources that are due at `current_time` (UTC). Return None if none is, or another call is running.

    Missed runs of a source are coalesced into one. A source's error is in the report and in its row, and is not raised.
    """
    try:
        with FileLock(project.root / "locks" / "schedule", blocking=False):
            return _collect_and_advance(project, settings, current_time or get_utc_now())
    except Timeout:
        return None


def _collect_and_advance(project: Project, settings: CollectSettings, current_time: datetime) -> CollectReport | None:
    from crawler.collect import SourcesFailedError

    due_sources = _find_due_sources(project, current_time)
    if not due_sources:
        return None
    try:
        report = collect_sources(project, settings, [source.id for source in due_sources], refresh=True)
    except SourcesFailedError as error:
        report = error.report
    _advance_schedules(project, due_sources, current_time)  # only now, so that a killed run is still due
    return report


def _find_due_sources(project: Project, current_time: datetime) -> list[_DueSource]:
    query = select(Source.id, Source.every, Source.next_run).where(~Source.paused, Source.next_run <= current_time)
    with project.catalog.read() as connection:
        return [_DueSource(row.id, row.every, row.next_run) for row in connection.execute(query)]


def _advance_schedules(project: Project, sources: list[_DueSource], current_time: datetime) -> None:
    """Set each source's next run to its first scheduled time after `current_time`, unless its schedule was edited."""
    with project.catalog.write() as connection:
        for source in sources:
            next_run = cron.compute_next_run(source.cron_expression, current_time) if source.cron_expression else None
            unedited = update(Source).where(Source.id == source.id, Source.every == source.cron_expression)
            connection.execute(unedited.values(next_run=next_run))
