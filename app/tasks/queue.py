"""Starts, stops and reads tasks. A task is a catalog row and a detached process, which outlives its starter."""

import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from sqlalchemy import ColumnElement, Row, insert, select, update

from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.jobs import Task, TaskErrorKind, TaskState
from curation.errors import FacemillError
from curation.project import Project

ACTIVE_STATES = (TaskState.QUEUED, TaskState.RUNNING)
_STARTUP_TIMEOUT = timedelta(seconds=60)
_LOG_TAIL_BYTES = 16_000
_PROGRESS_KEYS = {
    "title": "title",
    "completed": "done",
    "total": "total",
    "remaining_seconds": "left",
    "run_name": "run",
    "fingerprint": "stamp",
}
"""The key in the `progress` column for each field of `TaskProgress`."""


@dataclass(frozen=True)
class TaskProgress:
    title: str | None = None
    """Of the current phase, which the three counts describe. None before the first."""
    completed: int = 0
    total: int | None = None
    remaining_seconds: float | None = None
    run_name: str | None = None
    """The run that a `train` task writes."""
    fingerprint: str | None = None
    """Of the project's state that a `freeze` or `reach` task saw."""

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(**{field: values[key] for field, key in _PROGRESS_KEYS.items() if key in values})

    def to_json(self) -> dict[str, Any]:
        return {_PROGRESS_KEYS[field]: value for field, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class TaskError:
    kind: TaskErrorKind
    message: str | None = None
    """None if the process was killed, or if an erasure has since cleared the message."""


@dataclass(frozen=True)
class TaskStatus:
    id: int
    kind: str
    arguments: dict[str, Any]
    """By the keys that `app.tasks.handlers.HANDLERS` lists for `kind`."""
    state: TaskState
    stop_requested: bool
    progress: TaskProgress
    error: TaskError | None
    created_at: datetime
    ended_at: datetime | None

    @classmethod
    def from_row(cls, row: Row[Any]) -> Self:
        return cls(
            id=row.id,
            kind=row.kind,
            arguments=row.arguments,
            state=row.state,
            stop_requested=row.stopping,
            progress=TaskProgress.from_json(row.progress),
            error=TaskError(row.error_kind, row.error) if row.error_kind else None,
            created_at=row.created_at,
            ended_at=row.ended_at,
        )

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE_STATES


def start_task(project: Project, kind: str, **arguments: Any) -> int:
    """Start a task and return its id, or return the id of an identical task that is still queued."""
    with project.lock("tasks", quiet=True):
        for task in list_active_tasks(project):
            is_pending = task.state is TaskState.QUEUED and not task.stop_requested
            if is_pending and task.kind == kind and task.arguments == arguments:
                return task.id
        with project.catalog.write() as connection:
            statement = insert(Task).values(kind=kind, arguments=arguments).returning(Task.id)
            task_id: int = connection.execute(statement).scalar_one()
    _spawn_runner(project, task_id)
    return task_id


def stop_task(project: Project, task_id: int) -> None:
    """Ask the task to stop as on Ctrl-C. Its completed work is kept, and an identical task resumes from there."""
    update_task(project, task_id, stopping=True)


def list_active_tasks(project: Project) -> list[TaskStatus]:
    """Return the queued and running tasks, oldest first."""
    return [task for task in reversed(_query_tasks(project, Task.state.in_(ACTIVE_STATES))) if task.is_active]


def list_recent_tasks(project: Project, *kinds: str, count: int = 10) -> list[TaskStatus]:
    """Return the last `count` tasks of `kinds`, newest first."""
    return _query_tasks(project, Task.kind.in_(kinds), count)


def get_task(project: Project, task_id: int) -> TaskStatus:
    tasks = _query_tasks(project, Task.id == task_id)
    if not tasks:
        raise FacemillError(f"There is no task {task_id}. Start one from the dashboard, with `facemill serve`.")
    return tasks[0]


def read_task_log(project: Project, task_id: int) -> str:
    """Return the tail of the task's stdout and stderr."""
    try:
        with _get_log_path(project, task_id).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _LOG_TAIL_BYTES))
            return file.read().decode(errors="replace").strip()
    except FileNotFoundError:
        return ""


def update_task(project: Project, task_id: int, **column_values: Any) -> None:
    with project.catalog.write() as connection:
        connection.execute(update(Task).where(Task.id == task_id).values(column_values))


def create_liveness_lock(project: Project, task_id: int, timeout: float) -> FileLock:
    """Return the lock that a task's process holds until it exits."""
    return FileLock(project.root / "locks" / f"task-{task_id}", timeout=timeout, poll_interval=0.002)


def _get_log_path(project: Project, task_id: int) -> Path:
    return project.root / "logs" / f"task-{task_id}.log"


def _spawn_runner(project: Project, task_id: int) -> None:
    # -P: a directory named `app` in the working directory must not shadow this package.
    command = [sys.executable, "-P", "-u", "-m", "app", "-C", str(project.root), "task", str(task_id)]
    log_path = _get_log_path(project, task_id)
    log_path.parent.mkdir(exist_ok=True)
    with log_path.open("ab") as log_file:
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file, start_new_session=True)


def _query_tasks(project: Project, condition: ColumnElement[bool], limit: int | None = None) -> list[TaskStatus]:
    """Return the matching tasks, newest first. An active task whose process has died is marked as failed."""
    query = select(Task.__table__).where(condition).order_by(Task.id.desc()).limit(limit)
    with project.catalog.read() as connection:
        tasks = [TaskStatus.from_row(row) for row in connection.execute(query)]
    return [
        _mark_killed(project, task.id) if task.is_active and not _is_process_alive(project, task) else task
        for task in tasks
    ]


def _is_process_alive(project: Project, task: TaskStatus) -> bool:
    if task.state is TaskState.QUEUED and get_utc_now() - task.created_at < _STARTUP_TIMEOUT:
        return True
    try:
        with create_liveness_lock(project, task.id, timeout=0):
            return False
    except Timeout:
        return True


def _mark_killed(project: Project, task_id: int) -> TaskStatus:
    """Mark the task as failed, unless it has recorded its end since it was read, and return its current status."""
    still_active = update(Task).where(Task.id == task_id, Task.state.in_(ACTIVE_STATES))
    with project.catalog.write() as connection:
        connection.execute(still_active.values(state=TaskState.FAILED, error_kind=TaskErrorKind.KILLED))
        return TaskStatus.from_row(connection.execute(select(Task.__table__).where(Task.id == task_id)).one())
