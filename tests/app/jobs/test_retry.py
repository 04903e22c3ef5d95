from types import SimpleNamespace

import pytest

from app.jobs import retry
from curation.errors import ServiceUnavailableError


@pytest.fixture
def delays(monkeypatch):
    recorded_delays = []
    monkeypatch.setattr(retry, "time", SimpleNamespace(monotonic=lambda: 0, sleep=recorded_delays.append))
    return recorded_delays


def test_retry_with_backoff_doubles_delay_up_to_maximum(delays):
    def run_operation():
        if len(delays) < 6:
            raise ServiceUnavailableError("The store is unavailable.")
        return "result"

    assert retry.retry_with_backoff(run_operation) == "result"
    assert delays == [1, 2, 4, 8, 15, 15]


def test_retry_with_backoff_reraises_after_timeout(delays):
    def run_operation():
        raise ServiceUnavailableError("The store is unavailable.")

    with pytest.raises(ServiceUnavailableError):
        retry.retry_with_backoff(run_operation)
    assert sum(delays) == retry.RETRY_TIMEOUT_SECONDS
