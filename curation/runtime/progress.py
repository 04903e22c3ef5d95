"""Progress bars and informational messages, on stderr."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TextColumn, TimeRemainingColumn
from rich.text import Text

from curation.text import names

_REFRESH_INTERVAL_SECONDS = 0.1
_LOG_INTERVAL_SECONDS = 10


@dataclass(frozen=True)
class ProgressUpdate:
    """The state of one `track_progress` block, as `listeners` receive it."""

    title: str
    completed: int
    total: int | None
    remaining_seconds: float | None


listeners: list[Callable[[ProgressUpdate], None]] = []
"""If there are any, they receive every update, and progress is neither drawn nor logged."""

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    """Prints above any active progress bar, with control characters escaped."""

    def emit(self, record: logging.LogRecord) -> None:
        _console.print(*map(names.escape_for_terminal, self.format(record).split("\n")), sep="\n")


_console_handler = _ConsoleHandler()
_logger = logging.getLogger("facemill.progress")
_logger.setLevel(logging.INFO)
_logger.addHandler(_console_handler)
_logger.propagate = False


def redirect_to_root_logger() -> None:
    """Send messages and progress to the root logger's handlers instead of the console, and draw no bars."""
    _logger.removeHandler(_console_handler)
    _logger.propagate = True


def print_notice(message: str) -> None:
    """Log `message` at level INFO. It appears on stderr even if logging is not configured."""
    _logger.info(message)


class _RateColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        rate = task.completed / task.elapsed if task.elapsed else 0
        decimals = 0 if rate >= 10 else 1
        return Text(f"{rate:,.{decimals}f} {task.fields['unit']}/s", style="progress.data.speed")


@contextmanager
def track_progress(title: str, total: int | None, unit: str = "photos") -> Iterator[Callable[[int], None]]:
    """Yield a function that adds to the completed count.

    A terminal gets a bar with the rate and the remaining time. A log gets a line every ten seconds, and a last one.
    """
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        _RateColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    is_visible = total != 0 and not listeners
    has_bar = is_visible and not _logger.propagate
    with Progress(*columns, console=_console, auto_refresh=False, redirect_stdout=False, disable=not has_bar) as bar:
        task_id = bar.add_task(title, total=total, unit=unit)
        completed_count = 0
        published_at = logged_at = time.monotonic()

        def publish_update() -> None:
            bar.update(task_id, completed=completed_count)
            if total != 0:
                for listener in listeners:
                    listener(ProgressUpdate(title, completed_count, total, bar.tasks[0].time_remaining))

        def log_progress() -> None:
            if has_bar:
                _console.print(bar.get_renderable())
            else:
                _logger.info("%s: %d/%s %s", title, completed_count, total or "?", unit)

        def advance_progress(increment: int) -> None:
            nonlocal completed_count, published_at, logged_at
            completed_count += increment
            now = time.monotonic()
            if now - published_at <= _REFRESH_INTERVAL_SECONDS:
                return
            published_at = now
            publish_update()
            if has_bar and _console.is_terminal:
                bar.refresh()
            elif is_visible and now - logged_at > _LOG_INTERVAL_SECONDS:
                logged_at = now
                log_progress()

        publish_update()
        try:
            yield advance_progress
        finally:
            publish_update()
            if is_visible and not has_bar:  # a bar prints its own final state
                log_progress()
