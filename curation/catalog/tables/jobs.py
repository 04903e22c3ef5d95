"""Pending and running work."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from curation.catalog.tables.base import Base, get_utc_now


class StepJob(Base):
    """One batch of ids for one step. The row is deleted in the transaction that saves its results."""

    __tablename__ = "job"

    id: Mapped[int] = mapped_column(primary_key=True)
    step: Mapped[str] = mapped_column(index=True)
    ids: Mapped[list[int]]
    crashes: Mapped[int] = mapped_column(default=0)


class WorkItem(Base):
    """A batch for a cluster's workers. Broker messages carry only its id, so they can be lost or repeated safely."""

    __tablename__ = "parcel"

    id: Mapped[int] = mapped_column(primary_key=True)
    queue: Mapped[str]
    owner: Mapped[str] = mapped_column(index=True)
    """The name of the advisory lock that the submitting command holds while it is alive."""
    work: Mapped[bytes]
    sent_at: Mapped[datetime]
    lease: Mapped[str | None]
    """The name of the advisory lock that the worker holds while it runs the item."""
    crashes: Mapped[int] = mapped_column(default=0)
    result: Mapped[str | None]
    """The SHA-256 of the result, which is in the object storage."""
    failure: Mapped[str | None]
    passing: Mapped[bool] = mapped_column(default=False)
    """`failure` is retryable: the database, the broker or the store was unavailable."""


class TaskState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"
    FAILED = "failed"


class TaskErrorKind(StrEnum):
    EXPECTED = "expected"
    """The user can fix the cause, which the message names."""
    INTERNAL = "internal"
    """An unexpected exception, whose traceback is in the task's log."""
    KILLED = "killed"
    """The process died without recording an outcome."""


class Task(Base):
    """A command that runs in a detached process. Its output is in the project's `logs`."""

    __tablename__ = "task"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(index=True)
    arguments: Mapped[dict[str, Any]]
    state: Mapped[TaskState] = mapped_column(default=TaskState.QUEUED, index=True)
    stopping: Mapped[bool] = mapped_column(default=False)
    progress: Mapped[dict[str, Any]] = mapped_column(default=dict)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    ended_at: Mapped[datetime | None]
    error_kind: Mapped[TaskErrorKind | None]
    error: Mapped[str | None]
    """The message. It may quote a name, a path or a URL, so every erasure clears it."""
