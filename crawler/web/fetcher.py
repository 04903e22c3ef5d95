"""Fetches a URL, applying robots.txt, opt-outs, per-host limits and the address policy to every redirect."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from crawler.settings import CollectSettings
from crawler.web import optouts, urls, wikimedia
from crawler.web.address_policy import AddressPolicy
from crawler.web.robots import RobotsRules
from crawler.web.throttle import Throttle, parse_retry_after
from crawler.web.transport import CurlTransport, HttpRequest, HttpResponse
from crawler.web.urls import Site
from curation.enums import Reason
from curation.errors import Unusable

_MAX_POLICY_BYTES = 512_000
_MAX_POLICY_REDIRECTS = 5
_POLICY_TTL_SECONDS = 24 * 3600
_MAX_CACHED_POLICIES = 20_000
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_REASONS_BY_STATUS = {
    204: Reason.EMPTY,
    404: Reason.NOT_FOUND,
    408: Reason.TIMEOUT,
    410: Reason.NOT_FOUND,
    429: Reason.RATE_LIMITED,
}

# Wikimedia's media hosts share one limit: two concurrent downloads and 25 Mbit/s in total.
_WIKIMEDIA_HOSTS = ("upload.wikimedia.org", "thumb.wikimedia.org")
_WIKIMEDIA_MAX_CONCURRENCY = 2
_WIKIMEDIA_BYTES_PER_SECOND = 25_000_000 / 8


@dataclass
class _SitePolicy:
    """The cached robots.txt and tdmrep.json of a site. A field is None until its file has been fetched."""

    robots: RobotsRules | None = None
    reservations: optouts.TdmReservations | None = None
    failure: Unusable | None = None
    fetched_at: float | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(slots=True)
class _ThrottleSlot:
    delay_seconds: float = 0
    """The pause that starts when the slot is released."""


class Fetcher:
    """An asynchronous HTTP client for one address policy. Use it in one event loop, and `close` it afterwards."""

    def __init__(
        self, settings: CollectSettings, address_policy: AddressPolicy, throttle: Throttle, max_connections: int
    ) -> None:
        self._settings = settings
        self._throttle = throttle
        self._transport = CurlTransport(address_policy, settings.contact, max_connections)
        self._connection_semaphore = asyncio.Semaphore(max_connections)
        self._policies: dict[str, _SitePolicy] = {}

    async def get(
        self, url: str, per_host: int, since: float = 0, is_document: bool = False, page_url: str | None = None
    ) -> HttpResponse:
        """Return a complete, successful response that its publisher has not opted out. Raises Unusable.

        `per_host` limits concurrent requests to a host. `is_document` is for pages and sitemaps, and accepts gzip.
        `page_url`, the page that shows a photo, is sent as the Referer. A cached failure to fetch robots.txt is raised
        again, unless it occurred before the monotonic time `since`.
        """

        async def check_permission(site: Site, path: str) -> None:
            await self._check_permission(site, path, per_host, since)

        settings = self._settings
        response = await self._follow_redirects(
            url, per_host, settings.max_bytes, settings.max_redirects, is_document, check_permission, page_url
        )
        if response.status not in (200, 203):
            raise _create_http_error(response)
        _check_opt_out_headers(response, is_document and optouts.is_sitemap(response.body))
        if not response.is_complete:
            raise Unusable(Reason.TOO_MANY_BYTES, f"the limit is {settings.max_bytes:,} bytes")
        return response

    async def close(self) -> None:
        await self._transport.close()

    async def _follow_redirects(
        self,
        url: str,
        per_host: int,
        max_bytes: int,
        max_redirects: int,
        compressed: bool = True,
        check_permission: Callable[[Site, str], Awaitable[None]] | None = None,
        page_url: str | None = None,
    ) -> HttpResponse:
        """Return the final response, of any status. All hops share one `settings.deadline`."""
        timeout_seconds = self._settings.deadline
        for _ in range(max_redirects + 1):
            site, path = urls.split_url(url)
            if check_permission:
                await check_permission(site, path)
            referer = urls.format_referer(page_url, site) if page_url else None
            request = HttpRequest(site, path, max_bytes, timeout_seconds, compressed, referer)
            response = await self._send_request(request, per_host)
            location = response.get_first_header("location") if response.status in _REDIRECT_STATUSES else None
            if location is None:
                return response
            url = urls.join_url(response.url, location)
            timeout_seconds -= response.elapsed_seconds
        raise Unusable(Reason.TOO_MANY_REDIRECTS, f"the limit is {max_redirects}")

    async def _send_request(self, request: HttpRequest, concurrency: int) -> HttpResponse:
        policy = self._policies.get(request.site.root)
        crawl_delay = policy.robots.crawl_delay if policy and policy.robots else 0
        host, concurrency = _get_host_limit(request.site, 1 if crawl_delay else concurrency)
        if not wikimedia.is_original_url(request.site.root + request.path):
            return await self._send_throttled(request, host, concurrency, crawl_delay)
        # Originals count against the host's limits, but their Retry-After does not apply to its thumbnails.
        async with self._hold_slot(f"{host}/originals", concurrency) as originals_slot:
            return await self._send_throttled(request, host, concurrency, crawl_delay, originals_slot)

    async def _send_throttled(
        self,
        request: HttpRequest,
        host: str,
        concurrency: int,
        crawl_delay: float,
        retry_slot: _ThrottleSlot | None = None,
    ) -> HttpResponse:
        """Send `request` in a slot of `host`. A Retry-After pauses `retry_slot`, by default the host's own."""
        async with self._hold_slot(host, concurrency) as host_slot:
            host_slot.delay_seconds = crawl_delay
            async with self._connection_semaphore:
                response = await self._transport.get(request)
            if host == _WIKIMEDIA_HOSTS[0]:
                min_seconds = len(response.body) * _WIKIMEDIA_MAX_CONCURRENCY / _WIKIMEDIA_BYTES_PER_SECOND
                host_slot.delay_seconds = max(crawl_delay, min_seconds - response.elapsed_seconds)
            retry_slot = retry_slot or host_slot
            retry_slot.delay_seconds = max(retry_slot.delay_seconds, self._get_retry_delay(response))
            return response

    @asynccontextmanager
    async def _hold_slot(self, throttle_key: str, concurrency: int) -> AsyncIterator[_ThrottleSlot]:
        await self._throttle.acquire(throttle_key, concurrency)
        slot = _ThrottleSlot()
        try:
            yield slot
        finally:
            self._throttle.release(throttle_key, slot.delay_seconds)

    def _get_retry_delay(self, response: HttpResponse) -> float:
        """Return the seconds of the pause that `response` requests."""
        if response.status not in (429, 503):
            return 0
        retry_after_seconds = parse_retry_after(response.get_first_header("retry-after"))
        if retry_after_seconds is not None:
            return retry_after_seconds
        return self._settings.backoff if response.status == 429 else 0

    async def _check_permission(self, site: Site, path: str, per_host: int, since: float) -> None:
        """Raise Unusable if the site's robots.txt or tdmrep.json forbids `path`."""
        policy = self._get_cached_policy(site)
        if policy.reservations is None:
            async with policy.lock:
                await self._load_policy(policy, site, path, per_host, since)
        if policy.robots and not policy.robots.is_allowed(site.root + path):
            raise Unusable(Reason.ROBOTS)
        if policy.reservations and policy.reservations.is_reserved(path):
            raise Unusable(Reason.OPTED_OUT, "tdmrep.json")

    def _get_cached_policy(self, site: Site) -> _SitePolicy:
        policy = self._policies.pop(site.root, None)
        if not policy or (policy.fetched_at is not None and time.monotonic() - policy.fetched_at > _POLICY_TTL_SECONDS):
            policy = _SitePolicy()
            if len(self._policies) >= _MAX_CACHED_POLICIES:
                del self._policies[next(iter(self._policies))]
        self._policies[site.root] = policy  # reinserted, so that the dict is in least-recently-used order
        return policy

    async def _load_policy(self, policy: _SitePolicy, site: Site, path: str, per_host: int, since: float) -> None:
        """Fetch the files that `policy` lacks. tdmrep.json is fetched only once robots.txt allows a `path`."""
        if policy.failure and (policy.fetched_at or 0) >= since:
            raise Unusable(policy.failure.reason, policy.failure.detail)
        try:
            if not policy.robots:
                robots_body = await self._fetch_policy_file(site, "/robots.txt", per_host, is_required=True)
                policy.robots = RobotsRules(robots_body)
                policy.fetched_at = time.monotonic()
                if policy.robots.crawl_delay:  # the delay also applies after the robots.txt request
                    host, concurrency = _get_host_limit(site, per_host)
                    await self._throttle.acquire(host, concurrency)
                    self._throttle.release(host, min(policy.robots.crawl_delay, self._settings.max_wait))
            if policy.reservations is None and policy.robots.is_allowed(site.root + path):
                tdm_body = await self._fetch_policy_file(site, "/.well-known/tdmrep.json", per_host, is_required=False)
                policy.reservations = optouts.TdmReservations(tdm_body)
            policy.failure = None
        except Unusable as error:
            policy.failure = Unusable(error.reason, error.detail)
            policy.fetched_at = time.monotonic()
            raise

    async def _fetch_policy_file(self, site: Site, path: str, per_host: int, is_required: bool) -> bytes:
        """Return the file, or b"" if the site has none. Raises Unusable for 429, and for 5xx if `is_required`.

        RFC 9309 treats a server error for robots.txt as disallowing everything.
        """
        try:
            response = await self._follow_redirects(
                site.root + path, per_host, _MAX_POLICY_BYTES, _MAX_POLICY_REDIRECTS
            )
        except Unusable as error:
            if error.reason is Reason.TOO_MANY_REDIRECTS:
                return b""
            raise
        if response.status == 429 or (is_required and response.status >= 500):
            raise Unusable(_create_http_error(response).reason, f"HTTP {response.status} for {path}")
        return response.body if 200 <= response.status < 300 else b""


def _get_host_limit(site: Site, concurrency: int) -> tuple[str, int]:
    """Return the throttle key of `site`, and its limit on concurrent requests."""
    if site.name in _WIKIMEDIA_HOSTS:
        return _WIKIMEDIA_HOSTS[0], min(concurrency, _WIKIMEDIA_MAX_CONCURRENCY)
    return site.host, concurrency


def _check_opt_out_headers(response: HttpResponse, is_sitemap: bool) -> None:
    """Raise Unusable if an X-Robots-Tag or TDM-Reservation header opts the response out."""
    raw_headers = response.raw_headers.lower()
    if b"robots" not in raw_headers and b"tdm-" not in raw_headers:  # skips parsing for most responses
        return
    if directive := optouts.find_opt_out_directive(response.get_header_values("x-robots-tag"), is_sitemap):
        raise Unusable(Reason.OPTED_OUT, f"X-Robots-Tag: {directive}")
    if "1" in response.get_header_values("tdm-reservation"):
        raise Unusable(Reason.OPTED_OUT, "tdm-reservation: 1")


def _create_http_error(response: HttpResponse) -> Unusable:
    default_reason = Reason.SERVER_ERROR if response.status >= 500 else Reason.REFUSED
    return Unusable(_REASONS_BY_STATUS.get(response.status, default_reason), f"HTTP {response.status}")
