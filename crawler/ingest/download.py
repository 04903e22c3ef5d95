"""Downloads pending sightings. Each host has a separate queue, so that a slow or dead host blocks no other."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from sqlalchemy import bindparam, null, select

from crawler.ingest import placeholders, truncation
from crawler.ingest.result_writer import ResultWriter
from crawler.ingest.validation import FetchedPhoto
from crawler.settings import CollectSettings
from crawler.sources import SOURCE_CATEGORIES, SourceCategory
from crawler.sources.base import SourceRow, get_source_options
from crawler.web import transport, wikimedia
from crawler.web.address_policy import AddressPolicy
from crawler.web.fetcher import Fetcher
from crawler.web.throttle import HostPauses, LocalThrottle, Throttle
from curation.catalog.tables.collection import FetchStatus, Sighting
from curation.enums import RETRYABLE_REASONS, Reason
from curation.errors import Unusable
from curation.project import ProjectStorage

_PAGE_SIZE = 256
_MAX_CONCURRENT_HOSTS = 4_096
_MAX_CONSECUTIVE_STALLS = 16
"""After this many consecutive timeouts or 429s, the rest of a host's queue is deferred to the next round."""

_SAVE_POLL_SECONDS = 0.5


class _PendingDownload(NamedTuple):
    sighting_id: int
    url: str
    checksum: str | None
    page_url: str | None
    """The page on which a site's photo was found. The page that a list or a search service credits was not visited."""


def download_pending(
    project: ProjectStorage,
    sources: Sequence[SourceRow],
    settings: CollectSettings,
    writer: ResultWriter,
    sighting_ids: Collection[int] | None = None,
    throttle: Throttle | None = None,
) -> None:
    """Download the pending sightings of `sources`, and add each result to `writer`.

    `sighting_ids` restricts the sightings. `throttle` defaults to one that is local to this call.
    """
    throttle = throttle or LocalThrottle(HostPauses(project.catalog, settings.max_wait))
    # Sources that allow different private hosts must not share connections.
    allowlists = {frozenset(get_source_options(source).allow_hosts) for source in sources}
    connection_count = max(1, transport.get_connection_limit(settings.connections) // len(allowlists))

    async def download_all_hosts(fetchers: dict[frozenset[str], Fetcher]) -> None:
        host_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_HOSTS)
        async with asyncio.TaskGroup() as host_tasks:
            for source in sources:
                options = get_source_options(source)
                fetcher = fetchers[frozenset(options.allow_hosts)]
                concurrency = options.per_host or settings.per_host
                for queue in _iter_host_queues(project, source, sighting_ids):
                    await host_semaphore.acquire()
                    downloader = _HostDownloader(fetcher, concurrency, settings, writer)
                    task = host_tasks.create_task(downloader.process_queue(queue))
                    task.add_done_callback(lambda _: host_semaphore.release())

    async def run_downloads() -> None:
        fetchers = {
            allowlist: Fetcher(settings, AddressPolicy(allowlist), throttle, connection_count)
            for allowlist in allowlists
        }
        try:
            async with asyncio.TaskGroup() as tasks:
                save_task = tasks.create_task(_save_periodically(writer))
                await download_all_hosts(fetchers)
                save_task.cancel()
        finally:
            for fetcher in fetchers.values():
                await fetcher.close()

    with transport.create_async_runner() as runner:
        try:
            runner.run(run_downloads())
        except ExceptionGroup as group:  # an error such as a full disk fails many tasks; raise the first
            error: Exception = group
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise error from None


async def _save_periodically(writer: ResultWriter) -> None:
    """Save buffered results even while only slow hosts remain and nothing is added."""
    while True:
        await asyncio.sleep(_SAVE_POLL_SECONDS)
        writer.save_if_due()


def _iter_host_queues(
    project: ProjectStorage, source: SourceRow, sighting_ids: Collection[int] | None
) -> Iterator[Iterator[_PendingDownload]]:
    """Return one lazy queue of pending downloads per host. Each reads the catalog `_PAGE_SIZE` rows at a time."""
    pending_filter = [Sighting.status == FetchStatus.PENDING, Sighting.source_id == source.id]
    if sighting_ids is not None:
        pending_filter.append(Sighting.id.in_(sighting_ids))
    page_column = Sighting.page if SOURCE_CATEGORIES[source.kind] is SourceCategory.SITE else null()
    page_query = (
        select(Sighting.id, Sighting.origin, Sighting.checksum, page_column)
        .where(*pending_filter, Sighting.host == bindparam("host"), Sighting.id > bindparam("last_id"))
        .order_by(Sighting.id)
        .limit(_PAGE_SIZE)
    )

    def iter_host_queue(host: str) -> Iterator[_PendingDownload]:
        last_id = 0
        while True:
            with project.catalog.read() as connection:
                rows = connection.execute(page_query, {"host": host, "last_id": last_id}).all()
            yield from map(_PendingDownload._make, rows)
            if len(rows) < _PAGE_SIZE:
                return
            last_id = rows[-1].id

    with project.catalog.read() as connection:
        hosts = connection.scalars(select(Sighting.host).where(*pending_filter).distinct()).all()
    return (iter_host_queue(host) for host in hosts if host)


class _HostDownloader:
    """Downloads the queue of one host, then retries its transient failures in rounds with exponential backoff."""

    def __init__(self, fetcher: Fetcher, concurrency: int, settings: CollectSettings, writer: ResultWriter) -> None:
        self._fetcher = fetcher
        self._concurrency = concurrency
        self._settings = settings
        self._writer = writer
        self._attempts: dict[int, int] = {}
        self._failed_downloads: list[tuple[_PendingDownload, Unusable]] = []
        self._skipped_downloads: list[tuple[_PendingDownload, Unusable]] = []
        self._stalls: dict[bool, list[Unusable]] = defaultdict(list)
        """Consecutive stalls, by whether they are of Wikimedia's originals, which are paused separately."""

    async def process_queue(self, queue: Iterator[_PendingDownload]) -> None:
        await self._run_round(queue, since=0)
        for attempt in range(self._settings.retries):
            retry_items = [item for item, _ in self._skipped_downloads + self._failed_downloads]
            if not retry_items:
                return
            since = time.monotonic()
            await asyncio.sleep(self._settings.backoff * 2**attempt)
            await self._run_round(retry_items, since)
        for item, rejection in self._skipped_downloads + self._failed_downloads:
            self._writer.add(item.sighting_id, rejection, self._attempts.get(item.sighting_id, 0))

    async def _run_round(self, items: Iterable[_PendingDownload], since: float) -> None:
        """Try each of `items` once. A robots.txt that failed before the monotonic time `since` is fetched again."""
        self._failed_downloads = []
        self._skipped_downloads = []
        self._stalls.clear()
        queue = iter(items)

        async def run_worker(first_item: _PendingDownload) -> None:
            await self._attempt_download(first_item, since)
            for item in queue:
                await self._attempt_download(item, since)

        async with asyncio.TaskGroup() as worker_tasks:
            for first_item in islice(queue, self._concurrency):
                worker_tasks.create_task(run_worker(first_item))

    async def _attempt_download(self, item: _PendingDownload, since: float) -> None:
        sighting_id, url, checksum, page_url = item
        stalls = self._stalls[wikimedia.is_original_url(url)]
        if len(stalls) >= _MAX_CONSECUTIVE_STALLS + self._concurrency:
            self._skipped_downloads.append((item, stalls[-1]))
            return
        attempts = self._attempts.pop(sighting_id, 0) + 1
        try:
            response = await self._fetcher.get(url, self._concurrency, since, page_url=page_url)
            placeholders.check_redirect(url, response.url)
            truncation.check_complete(response.body)
        except Unusable as error:
            rejection = Unusable(error.reason, error.detail)  # without the traceback, which references the body
            if rejection.reason in (Reason.TIMEOUT, Reason.RATE_LIMITED):
                stalls.append(rejection)
            if rejection.reason in RETRYABLE_REASONS and not isinstance(error, transport.DeadlineExceededError):
                self._attempts[sighting_id] = attempts
                self._failed_downloads.append((item, rejection))
            else:
                self._writer.add(sighting_id, rejection, attempts)
            await asyncio.sleep(0)  # a rejection by a cached robots.txt never yields to the event loop
        else:
            stalls.clear()
            self._writer.add(sighting_id, FetchedPhoto(response.body, checksum, is_remote=True), attempts)
