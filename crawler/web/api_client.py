"""A sequential client for JSON search APIs, with rate limiting, retries and redaction of credentials."""

import json
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from crawler.settings import CollectSettings
from crawler.web.throttle import HostPauses, parse_retry_after
from crawler.web.user_agent import build_user_agent
from curation.errors import FacemillError
from curation.files.tables import sanitize_text
from curation.runtime.progress import print_notice

MAX_RESPONSE_BYTES = 20_000_000
_MAX_ERROR_LENGTH = 400
_SLOW_RESPONSE_SECONDS = 1
_MIN_REPORTED_WAIT_SECONDS = 10

logging.getLogger("httpx").setLevel(logging.WARNING)  # at INFO it logs each URL, and Flickr's contains the key


class RetryableApiError(Exception):
    """A transient API error."""


class ServiceBusyError(RetryableApiError):
    """A transient error that applies to every query, such as a rate limit."""


class QueryError(Exception):
    """A service refused or failed one query. Other queries may succeed."""


_SERVICE_ERRORS = (ServiceBusyError, httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_QUERY_ERROR_STATUSES = (400, 413, 414, 422)


@dataclass(frozen=True)
class ApiPolicy:
    """The limits and error format of one API. `name` appears in messages, and is its key in `HostPauses`."""

    name: str
    rate_limits: Sequence[tuple[int, float]]
    """Sliding-window limits, each `(max_requests, window_seconds)`."""
    check_response: Callable[[int, dict[str, Any]], None] = lambda status, body: None
    """Called with the HTTP status and the JSON body. Raises RetryableApiError, QueryError or FacemillError."""
    slow_response_delay_seconds: float = 0
    """The delay after a response that took longer than `_SLOW_RESPONSE_SECONDS`."""


class ApiClient:
    def __init__(self, settings: CollectSettings, host_pauses: HostPauses) -> None:
        self.secrets: list[str] = []
        """Credentials to redact from error messages."""
        self._settings = settings
        self._host_pauses = host_pauses
        self._request_times: dict[str, deque[float]] = {}
        agent_header = build_user_agent(settings.contact, f"httpx/{httpx.__version__}")
        headers = {"User-Agent": agent_header, "Accept": "application/json", "Accept-Encoding": "gzip"}
        try:
            self._client = httpx.Client(headers=headers, timeout=settings.deadline)
        except httpx.InvalidURL, ImportError, OSError, ValueError:  # the message may contain a proxy's password
            raise FacemillError(
                "a proxy or a certificate file in the environment cannot be used. "
                "Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE."
            ) from None

    def request_json(
        self,
        policy: ApiPolicy,
        url: str,
        params: Mapping[str, Any] | None = None,
        form: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Send a GET, or a POST if `form` is given, and return the parsed body.

        Transient errors are retried `settings.retries` times with exponential backoff. Raises QueryError if this
        query fails, and FacemillError if the service as a whole does.
        """
        method = "POST" if form else "GET"
        try:
            request = self._client.build_request(method, url, params=params, data=form, headers=headers)
        except httpx.InvalidURL as error:
            raise FacemillError(f"{policy.name}'s URL is invalid ({error}). Correct it under [collect].") from None
        for attempt in range(self._settings.retries + 1):
            self._wait_for_rate_limit(policy)
            try:
                return self._send_request(policy, request)
            except (RetryableApiError, httpx.HTTPError) as error:
                cause = self.redact_secrets(str(error) or type(error).__name__)
                is_service_error = isinstance(error, _SERVICE_ERRORS)
                if self._host_pauses.get_remaining_seconds(policy.name) <= 0:
                    self._host_pauses.extend_pause(policy.name, self._settings.backoff * 2**attempt)
            except FacemillError as error:
                raise FacemillError(self.redact_secrets(str(error))) from None
        if is_service_error:
            raise FacemillError(f"{policy.name} is not responding ({cause}). The next `collect` goes on from here.")
        raise QueryError(f"{policy.name} is not responding ({cause})")

    def redact_secrets(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return sanitize_text(text)[:_MAX_ERROR_LENGTH]

    def close(self) -> None:
        self._client.close()

    def _wait_for_rate_limit(self, policy: ApiPolicy) -> None:
        """Sleep until a request is allowed. Raises FacemillError if that is over `settings.max_wait` seconds away."""
        request_times = self._request_times.setdefault(policy.name, deque(maxlen=10_000))
        for max_requests, window_seconds in policy.rate_limits:
            if len(request_times) >= max_requests:
                window_end = request_times[-max_requests] + window_seconds
                self._host_pauses.extend_pause(policy.name, window_end - time.monotonic())
        wait_seconds = self._host_pauses.get_remaining_seconds(policy.name)
        if wait_seconds > self._settings.max_wait:
            raise FacemillError(
                f"{policy.name} takes no more requests for {wait_seconds / 60:,.0f} minutes. "
                "Run `facemill collect` after that, and it goes on from here."
            )
        if wait_seconds > _MIN_REPORTED_WAIT_SECONDS:
            print_notice(f"Waiting {wait_seconds:.0f} s for {policy.name}'s rate limit.")
        time.sleep(max(0, wait_seconds))

    def _send_request(self, policy: ApiPolicy, request: httpx.Request) -> Any:
        start_time = time.monotonic()
        try:
            response, data = self._read_response(request, start_time + self._settings.deadline)
        finally:
            # Record the end time, because only then has the service certainly counted the request.
            self._request_times[policy.name].append(time.monotonic())
        if time.monotonic() - start_time > _SLOW_RESPONSE_SECONDS:
            self._host_pauses.extend_pause(policy.name, policy.slow_response_delay_seconds)
        self._host_pauses.extend_pause(policy.name, parse_retry_after(response.headers.get("retry-after")) or 0)
        if response.status_code == 429:
            raise ServiceBusyError("HTTP 429")
        if response.is_server_error:
            raise RetryableApiError(f"HTTP {response.status_code}")
        try:
            body = json.loads(data)
        except ValueError, RecursionError:
            body = None
        if isinstance(body, dict):
            policy.check_response(response.status_code, body)
        if response.status_code in _QUERY_ERROR_STATUSES:
            raise QueryError(f"{policy.name} returned HTTP {response.status_code}")
        if not response.is_success:
            raise FacemillError(f"{policy.name} returned HTTP {response.status_code}. Check its URL under [collect].")
        if body is None:
            raise RetryableApiError("its response is not JSON")
        return body

    def _read_response(self, request: httpx.Request, deadline: float) -> tuple[httpx.Response, bytearray]:
        """Send `request` and read its body, up to `MAX_RESPONSE_BYTES` and until the monotonic time `deadline`."""
        response = self._client.send(request, stream=True)
        data = bytearray()
        try:
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > MAX_RESPONSE_BYTES:
                    raise FacemillError(
                        f"the response is over {MAX_RESPONSE_BYTES:,} bytes. Check the URL under [collect]."
                    )
                if time.monotonic() > deadline:
                    raise RetryableApiError(f"its response exceeded collect.deadline, {self._settings.deadline:g} s")
        finally:
            response.close()
        return response, data
