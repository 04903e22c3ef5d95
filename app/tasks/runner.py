"""Runs one task in this process, and records its progress and outcome in its row."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from app import settings
from app.tasks.context import ProgressTracker, TaskContext
from app.tasks.handlers import call_handler
from app.tasks.queue import TaskError, TaskStatus, create_liveness_lock, get_task, update_task
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.jobs import TaskErrorKind, TaskState
from curation.catalog.tombstones import Tombstones
from curation.errors import FacemillError, ServiceUnavailableError, explain_error
from curation.project import Project
from curation.runtime import progress
from curation.text import names

_POLL_INTERVAL_SECONDS = 0.5
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_FREE_TEXT_ARGUMENTS = ("out", "recipient")
"""These may name a person, so they are deleted from the row when the task ends."""


def run_task(project: Project, task_id: int) -> None:
    """Run a queued task once no other task of its kind is running. An exception is recorded, and then re-raised."""
    with create_liveness_lock(project, task_id, timeout=5):
        task = get_task(project, task_id)
        if task.state is not TaskState.QUEUED:
            raise FacemillError(f"Task {task_id} has been started already: its state is {task.state}.")
        tracker = ProgressTracker()
        final_state = TaskState.FAILED
        task_error = None
        try:
            with _monitor_task(project, task_id, tracker), project.lock(f"task-{task.kind}", quiet=True):
                if get_task(project, task_id).stop_requested:
                    raise KeyboardInterrupt
                update_task(project, task_id, state=TaskState.RUNNING)
                call_handler(
                    TaskContext(project, settings.load_settings(project.root), tracker), task.kind, task.arguments
                )
            final_state = TaskState.FINISHED
        except KeyboardInterrupt:
            final_state = TaskState.STOPPED
        except Exception as error:
            task_error = _classify_error(error)
            raise
        finally:
            sys.stdout.flush()
            _record_outcome(project, task, final_state, tracker, task_error)


def _classify_error(error: Exception) -> TaskError:
    explanation = explain_error(error)
    if explanation is None:
        return TaskError(TaskErrorKind.INTERNAL, f"{type(error).__name__}: {error}")
    return TaskError(TaskErrorKind.EXPECTED, explanation)


def _record_outcome(
    project: Project, task: TaskStatus, state: TaskState, tracker: ProgressTracker, error: TaskError | None
) -> None:
    update_task(
        project,
        task.id,
        state=state,
        ended_at=get_utc_now(),
        progress=tracker.current.to_json(),
        arguments={key: value for key, value in task.arguments.items() if key not in _FREE_TEXT_ARGUMENTS},
        error_kind=error.kind if error else None,
        error=_sanitize_message(project, error.message) if error and error.message else None,
    )


def _sanitize_message(project: Project, message: str) -> str:
    """Redact erased names, and escape NUL and surrogates, which a text column rejects."""
    with project.catalog.read() as connection:
        tombstones = Tombstones.load(connection)
    return "\n".join(tombstones.redact(names.escape_for_terminal(line)) for line in message.split("\n"))


@contextmanager
def _monitor_task(project: Project, task_id: int, tracker: ProgressTracker) -> Iterator[None]:
    """In a background thread, write the progress to the task's row, and turn a stop request into SIGINT."""
    finished = threading.Event()

    def poll_row() -> None:
        is_interrupted = False
        while not finished.wait(_POLL_INTERVAL_SECONDS):
            with suppress(ServiceUnavailableError):
                task = get_task(project, task_id)
                if task.stop_requested and not is_interrupted:
                    is_interrupted = True
                    os.kill(os.getpid(), signal.SIGINT)
                elif task.progress != tracker.current:
                    update_task(project, task_id, progress=tracker.current.to_json())

    for signal_number in _STOP_SIGNALS:  # a server that was started in the background passes on an ignored SIGINT
        signal.signal(signal_number, signal.default_int_handler)
    progress.listeners.append(tracker.on_update)
    thread = threading.Thread(target=poll_row, daemon=True)
    thread.start()
    try:
        yield
    finally:
        for signal_number in _STOP_SIGNALS:  # a late signal must not interrupt the recording of the outcome
            signal.signal(signal_number, signal.SIG_IGN)
        finished.set()
        thread.join()
        progress.listeners.remove(tracker.on_update)
