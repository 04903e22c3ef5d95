"""Per-host concurrency limits and pauses."""

import asyncio
import time
from collections import defaultdict, deque
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime
from typing import Protocol

from sqlalchemy import delete, insert, select

from curation.catalog.database import Catalog
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import HostPause
from curation.enums import Reason
from curation.errors import Unusable

_MAX_PAUSE_SECONDS = 7 * 24 * 3600


class Throttle(Protocol):
    """Limits the requests to each host, across all fetchers of a project."""

    async def acquire(self, host: str, limit: int) -> None:
        """Wait until `host` has under `limit` requests and is not paused. Raises Unusable if a pause is too long."""

    def release(self, host: str, delay_seconds: float = 0) -> None:
        """End a request, and pause `host` for `delay_seconds`."""


class LocalThrottle:
    """A throttle for a single event loop. The project's `collect` lock ensures that there is no other."""

    def __init__(self, host_pauses: HostPauses) -> None:
        self._host_pauses = host_pauses
        self._active_counts: dict[str, int] = defaultdict(int)
        self._waiters: dict[str, deque[asyncio.Future[None]]] = defaultdict(deque)

    async def acquire(self, host: str, limit: int) -> None:
        while True:
            if self._active_counts[host] >= limit:
                waiter = asyncio.get_running_loop().create_future()
                self._waiters[host].append(waiter)
                await waiter
            elif (wait_seconds := self._host_pauses.get_remaining_seconds(host)) > self._host_pauses.max_wait:
                self._notify_next_waiter(host)
                raise Unusable(Reason.RATE_LIMITED, f"for {wait_seconds / 60:,.0f} more minutes")
            elif wait_seconds > 0:
                await asyncio.sleep(wait_seconds)
            else:
                self._active_counts[host] += 1
                return

    def release(self, host: str, delay_seconds: float = 0) -> None:
        self._active_counts[host] -= 1
        if delay_seconds:
            self._host_pauses.extend_pause(host, delay_seconds)
        self._notify_next_waiter(host)

    def _notify_next_waiter(self, host: str) -> None:
        queue = self._waiters.get(host)
        while queue:
            waiter = queue.popleft()
            if not waiter.done():
                waiter.set_result(None)
                return


class HostPauses:
    """The time at which each host may be requested again. A pause over `max_wait` seconds is saved for later runs."""

    def __init__(self, catalog: Catalog, max_wait: float) -> None:
        self.max_wait = max_wait
        self._catalog = catalog
        with catalog.read() as connection:
            rows = connection.execute(select(HostPause.host, HostPause.until).where(HostPause.until > get_utc_now()))
            self._resume_times = {
                host: time.monotonic() + (until - get_utc_now()).total_seconds() for host, until in rows
            }

    def get_remaining_seconds(self, host: str) -> float:
        """Return the seconds until `host` may be requested; zero or negative if it is not paused."""
        return self._resume_times[host] - time.monotonic() if host in self._resume_times else 0

    def extend_pause(self, host: str, seconds: float) -> None:
        """Pause `host` for `seconds` from now, unless it is already paused for longer."""
        seconds = min(seconds, _MAX_PAUSE_SECONDS)
        if seconds <= self.get_remaining_seconds(host):
            return
        self._resume_times[host] = time.monotonic() + seconds
        if seconds > self.max_wait:
            now = get_utc_now()
            with self._catalog.write() as connection:
                connection.execute(delete(HostPause).where((HostPause.host == host) | (HostPause.until < now)))
                connection.execute(insert(HostPause).values(host=host, until=now + timedelta(seconds=seconds)))


def parse_retry_after(value: str | None) -> float | None:
    """Return a Retry-After header, a number or an HTTP date, as seconds from now. None if absent or malformed."""
    if value is None:
        return None
    try:
        if value.replace(".", "", 1).isdecimal():
            return float(value)
        retry_time = parsedate_to_datetime(value)
        return max(0, retry_time.replace(tzinfo=retry_time.tzinfo or UTC).timestamp() - time.time())
    except ValueError, OverflowError:
        return None
