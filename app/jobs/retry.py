"""Retries a stage while the database, broker or store restarts."""

import time
from collections.abc import Callable

from curation.errors import ServiceUnavailableError
from curation.runtime.progress import print_notice

RETRY_TIMEOUT_SECONDS = 300
MAX_BACKOFF_SECONDS = 15
BACKOFF_RESET_SECONDS = 120
"""An attempt that ran this long made progress, so its failure counts as a new outage."""


def retry_with_backoff[Result](operation: Callable[[], Result]) -> Result:
    """Call the idempotent `operation`, retrying on `ServiceUnavailableError` with exponential backoff.

    Re-raises once the delays total RETRY_TIMEOUT_SECONDS.
    """
    delay = total_delay = 0
    while True:
        started_at = time.monotonic()
        try:
            return operation()
        except ServiceUnavailableError as error:
            if time.monotonic() - started_at > BACKOFF_RESET_SECONDS:
                delay = total_delay = 0
            if total_delay >= RETRY_TIMEOUT_SECONDS:
                raise
            delay = min(max(2 * delay, 1), MAX_BACKOFF_SECONDS)
            print_notice(f"{error} Trying again in {delay} s.")
        time.sleep(delay)
        total_delay += delay
