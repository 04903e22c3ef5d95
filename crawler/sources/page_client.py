"""Fetches pages and sitemaps sequentially, under the same politeness and address rules as photos."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from crawler.sources.base import ScanContext
from crawler.web import transport
from crawler.web.address_policy import AddressPolicy
from crawler.web.fetcher import Fetcher
from crawler.web.throttle import HostPauses, LocalThrottle
from curation.enums import RETRYABLE_REASONS
from curation.errors import FacemillError, Unusable

type FetchFunction = Callable[[str], transport.HttpResponse]


@contextmanager
def open_page_client(scan_context: ScanContext) -> Iterator[FetchFunction]:
    """Yield a function that fetches a URL, retrying transient failures with backoff, and raises Unusable.

    An Unusable that leaves the block is raised as FacemillError, which fails the source.
    """
    settings = scan_context.settings
    throttle = LocalThrottle(HostPauses(scan_context.catalog, settings.max_wait))
    fetcher = Fetcher(settings, AddressPolicy(scan_context.options.allow_hosts), throttle, max_connections=1)

    def fetch_once(url: str) -> transport.HttpResponse:
        return runner.run(fetcher.get(url, per_host=1, since=time.monotonic(), is_document=True))

    def fetch_page(url: str) -> transport.HttpResponse:
        for attempt in range(settings.retries):
            try:
                return fetch_once(url)
            except Unusable as error:
                if error.reason not in RETRYABLE_REASONS:
                    raise
            time.sleep(settings.backoff * 2**attempt)
        return fetch_once(url)

    with transport.create_async_runner() as runner:
        try:
            yield fetch_page
        except Unusable as error:
            is_retryable = error.reason in RETRYABLE_REASONS
            hint = "The next `collect` tries again." if is_retryable else "Correct or remove the source."
            raise FacemillError(f"{error}. {hint}") from None
        finally:
            runner.run(fetcher.close())
