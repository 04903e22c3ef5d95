"""The server's background thread: it refreshes the cached statistics, and starts scheduled collections."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from app.settings import ProjectSettings
from app.tasks.scheduler import start_scheduled_task
from curation.catalog.groups import load_known_groups
from curation.errors import FacemillError
from curation.project import Project
from curation.reports import statistics

_TICK_INTERVAL_SECONDS = 1
_ERROR_DELAY_SECONDS = 60
_MAX_INLINE_REFRESH_SECONDS = 0.5
_COOLDOWN_FACTOR = 20
"""The minimum time between refreshes, as a multiple of the last one's duration."""

_logger = logging.getLogger(__name__)


class BackgroundRefresher:
    """Recomputes the statistics and the people's groups after the catalog changes."""

    def __init__(self, project: Project, load_settings: Callable[[], ProjectSettings]) -> None:
        self._project = project
        self._load_settings = load_settings
        self._refreshed_version: object = None
        self._next_refresh_at = 0.0
        self._last_duration = 0.0
        self.group_names: set[str] = set()
        self.groups: dict[int, str] = {}
        """Each person's group by person id, as of the last refresh."""

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Run the thread until the block ends. If the catalog has no statistics yet, compute them before yielding."""
        with self._project.catalog.read() as connection:
            has_statistics = statistics.has_statistics(connection)
        if not has_statistics:
            self.refresh_statistics()
        stop_event = threading.Event()
        threading.Thread(target=self._run_loop, args=(stop_event,), daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()

    def refresh_statistics(self) -> None:
        """Recompute in the calling thread, and start the cooldown before the next automatic refresh."""
        started_at = time.monotonic()
        statistics.refresh_statistics(self._project)
        self._last_duration = time.monotonic() - started_at
        self._next_refresh_at = time.monotonic() + _COOLDOWN_FACTOR * self._last_duration
        try:
            group_settings = self._load_settings().groups
        except FacemillError:  # The pages report invalid settings.
            return
        with self._project.catalog.read() as connection:
            self.groups = load_known_groups(connection, group_settings)
        self.group_names = set(self.groups.values())

    def request_refresh(self) -> None:
        """Refresh now if the last refresh was fast, or else at the next tick. Call it after a user's change."""
        self._next_refresh_at = 0
        self._refreshed_version = None
        if self._last_duration < _MAX_INLINE_REFRESH_SECONDS:
            self.refresh_statistics()

    def _run_loop(self, stop_event: threading.Event) -> None:
        with self._project.catalog.watch_changes() as get_data_version:
            while not stop_event.is_set():
                try:
                    start_scheduled_task(self._project)
                    self._refresh_if_changed(get_data_version())
                except Exception:
                    _logger.exception("Refreshing the statistics or starting a scheduled task failed.")
                    stop_event.wait(_ERROR_DELAY_SECONDS)
                stop_event.wait(_TICK_INTERVAL_SECONDS)

    def _refresh_if_changed(self, data_version: object) -> None:
        if time.monotonic() >= self._next_refresh_at and data_version != self._refreshed_version:
            self.refresh_statistics()
            self._refreshed_version = data_version
