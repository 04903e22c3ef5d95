"""Concurrent GET requests on a pool of libcurl handles. The caller handles redirects, robots.txt and throttling."""

import asyncio
import os
import re
import socket
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import pycurl

from crawler.web.address_policy import AddressPolicy
from crawler.web.urls import Site
from crawler.web.user_agent import build_user_agent
from curation.enums import Reason
from curation.errors import Unusable

MAX_IN_FLIGHT_BYTES = 1_000_000_000
"""The limit on the total size of all unfinished downloads."""

_CONNECT_TIMEOUT_SECONDS = 15
_IDLE_TIMEOUT_SECONDS = 20
_DESCRIPTORS_PER_CONNECTION = 3
"""A connection may be trying two addresses while an idle socket remains in the pool."""
_RESERVED_DESCRIPTORS = 64
_HEADER_PATTERN = re.compile(rb"\n(location|retry-after|x-robots-tag|tdm-reservation|content-type):(.*)", re.IGNORECASE)


class DeadlineExceededError(Unusable):
    """The body was still arriving at the deadline, so an immediate retry would also time out."""


class HttpRequest(NamedTuple):
    site: Site
    path: str
    max_bytes: int
    """The response is truncated after about this many decoded bytes."""
    timeout_seconds: float
    accepts_gzip: bool = False
    referer: str | None = None


@dataclass(slots=True)
class HttpResponse:
    url: str
    status: int
    raw_headers: bytes
    body: bytes
    is_complete: bool
    """False if the body was truncated at `max_bytes`."""
    elapsed_seconds: float

    def get_header_values(self, name: str) -> list[str]:
        """Return every value of the header `name`, which must be lowercase and be listed in `_HEADER_PATTERN`."""
        encoded_name = name.encode()
        return [
            value.strip().decode(errors="replace")
            for header_name, value in _HEADER_PATTERN.findall(self.raw_headers)
            if header_name.lower() == encoded_name
        ]

    def get_first_header(self, name: str) -> str | None:
        return next(iter(self.get_header_values(name)), None)


class CurlTransport:
    """A connection pool. Reused connections skip the address check, so a pool serves only one `AddressPolicy`."""

    def __init__(self, address_policy: AddressPolicy, contact: str, max_connections: int) -> None:
        self.in_flight_bytes = 0
        self._address_policy = address_policy
        self._user_agent = build_user_agent(contact, pycurl.version.split()[1])
        self._multi = pycurl.AsyncCurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, max_connections)
        self._idle_handles: list[_CurlHandle] = []
        self._handles: list[_CurlHandle] = []

    async def get(self, request: HttpRequest) -> HttpResponse:
        """Return the response, of any status. Raises Unusable if the connection fails or times out."""
        if not self._idle_handles:
            self._handles.append(_CurlHandle(self, self._address_policy, self._user_agent))
            self._idle_handles.append(self._handles[-1])
        handle = self._idle_handles.pop()
        handle.prepare_request(request)
        url = request.site.root + request.path
        try:
            await self._multi.add_handle(handle.curl)
        except pycurl.error as error:
            if handle.received_bytes <= request.max_bytes:
                failure = handle.build_error(error.args[0], request.timeout_seconds)
                self._release_handle(handle)
                raise failure from None
            response = handle.build_response(url, is_complete=False)
        else:
            response = handle.build_response(url, is_complete=True)
        self._release_handle(handle)
        return response

    async def close(self) -> None:
        await self._multi.aclose()
        for handle in self._handles:
            handle.curl.close()

    def _release_handle(self, handle: _CurlHandle) -> None:
        self.in_flight_bytes -= handle.received_bytes
        handle.chunks.clear()
        self._idle_handles.append(handle)


class _CurlHandle:
    """A reusable libcurl easy handle, with the state of its current request."""

    def __init__(self, transport: CurlTransport, address_policy: AddressPolicy, agent_header: str) -> None:
        self._transport = transport
        self._address_policy = address_policy
        self.chunks: list[bytes] = []
        self.received_bytes = 0
        self._max_bytes = 0
        self._header_lines: list[bytes] = []
        self._site = Site("", "", "", 0)
        self._options: tuple[float, bool, str | None] | None = None
        self._blocked_address = ""
        self._is_socket_open = False
        self.curl = pycurl.Curl()
        for option, value in (
            (pycurl.USERAGENT, agent_header),
            (pycurl.PROXY, ""),  # a proxy would hide the address from the address policy
            (pycurl.NOSIGNAL, 1),
            (pycurl.CAINFO, _get_ca_bundle_path()),
            (pycurl.CONNECTTIMEOUT, _CONNECT_TIMEOUT_SECONDS),
            (pycurl.LOW_SPEED_LIMIT, 1),
            (pycurl.LOW_SPEED_TIME, _IDLE_TIMEOUT_SECONDS),
            (pycurl.BUFFERSIZE, 65_536),
            (pycurl.OPENSOCKETFUNCTION, self._open_socket),
            (pycurl.HEADERFUNCTION, self._header_lines.append),
            (pycurl.WRITEFUNCTION, self._write_chunk),
        ):
            self.curl.setopt(option, value)

    def prepare_request(self, request: HttpRequest) -> None:
        self._site = request.site
        self._max_bytes = request.max_bytes
        self.received_bytes = 0
        self._blocked_address = ""
        self._is_socket_open = False
        self._header_lines.clear()
        self.curl.setopt(pycurl.URL, request.site.root + request.path)
        options = (request.timeout_seconds, request.accepts_gzip, request.referer)
        if self._options != options:
            self._options = options
            self.curl.setopt(pycurl.TIMEOUT_MS, max(1, int(request.timeout_seconds * 1000)))
            self.curl.setopt(pycurl.ACCEPT_ENCODING, "gzip" if request.accepts_gzip else "identity")
            self.curl.setopt(pycurl.HTTPHEADER, [f"Referer: {request.referer}"] if request.referer else [])

    def build_response(self, url: str, is_complete: bool) -> HttpResponse:
        return HttpResponse(
            url=url,
            status=self.curl.getinfo(pycurl.RESPONSE_CODE),
            raw_headers=b"".join(self._header_lines),
            body=b"".join(self.chunks),
            is_complete=is_complete,
            elapsed_seconds=self.curl.getinfo(pycurl.TOTAL_TIME),
        )

    def build_error(self, code: int, timeout_seconds: float) -> Unusable:
        """Translate the libcurl error `code` of the current request."""
        if self._blocked_address and not self._is_socket_open:
            return Unusable(Reason.PRIVATE_ADDRESS, self._blocked_address)
        if code == pycurl.E_OPERATION_TIMEDOUT:
            if self.received_bytes and self.curl.getinfo(pycurl.TOTAL_TIME) > 0.9 * timeout_seconds:
                detail = f"{self.received_bytes:,} bytes in {timeout_seconds:.0f} s"
                return DeadlineExceededError(Reason.TIMEOUT, detail)
            return Unusable(Reason.TIMEOUT, "the server fell silent")
        if code == pycurl.E_WRITE_ERROR:
            return Unusable(Reason.UNREACHABLE, "too many large downloads at once")
        return Unusable(Reason.BAD_URL if code == pycurl.E_URL_MALFORMAT else Reason.UNREACHABLE, self.curl.errstr())

    def _open_socket(self, _purpose: int, target: Any) -> Any:
        """libcurl's open-socket callback, which enforces the address policy after DNS resolution."""
        if not self._address_policy.is_allowed(self._site, target.addr[0]):
            self._blocked_address = target.addr[0]
            return pycurl.SOCKET_BAD
        self._is_socket_open = True
        try:
            return socket.socket(target.family, target.socktype, target.protocol)
        except OSError:
            return pycurl.SOCKET_BAD

    def _write_chunk(self, chunk: bytes) -> int | None:
        """libcurl's write callback. Returning 0 aborts the transfer."""
        self.chunks.append(chunk)
        self.received_bytes += len(chunk)
        self._transport.in_flight_bytes += len(chunk)
        is_too_large = self.received_bytes > self._max_bytes
        if is_too_large or self._transport.in_flight_bytes > MAX_IN_FLIGHT_BYTES + self._max_bytes:
            return 0
        return None


def create_async_runner() -> asyncio.Runner:
    """Return a runner whose event loop can poll libcurl's sockets: uvloop, which Windows lacks, or a selector loop."""
    if sys.platform == "win32":
        return asyncio.Runner(loop_factory=asyncio.SelectorEventLoop)  # the default loop there lacks add_reader()
    import uvloop

    return asyncio.Runner(loop_factory=uvloop.new_event_loop)


def get_connection_limit(requested_connections: int) -> int:
    """Raise the soft limit on open files as needed, and return how many of `requested_connections` fit under it."""
    if sys.platform == "win32":
        return min(requested_connections, 150)  # select() takes 512 sockets there
    import resource

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    required_descriptors = _DESCRIPTORS_PER_CONNECTION * requested_connections + _RESERVED_DESCRIPTORS
    if hard_limit != resource.RLIM_INFINITY:
        required_descriptors = min(required_descriptors, hard_limit)
    if 0 <= soft_limit < required_descriptors:
        resource.setrlimit(resource.RLIMIT_NOFILE, (required_descriptors, hard_limit))
    return max(1, (required_descriptors - _RESERVED_DESCRIPTORS) // _DESCRIPTORS_PER_CONNECTION)


@cache
def _get_ca_bundle_path() -> str:
    import certifi

    return os.environ.get("SSL_CERT_FILE") or certifi.where()
