import time
from datetime import datetime

import pytest

from crawler.registry import cron
from curation.errors import FacemillError


@pytest.mark.parametrize("schedule", ["often", "61 * * * *", "0 0 31 2 *"])
def test_compute_next_run_rejects_invalid_schedule(schedule):
    with pytest.raises(FacemillError, match="cron fields"):
        cron.compute_next_run(schedule)


def test_compute_next_run_is_in_future_during_repeated_dst_hour(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        due_time = cron.compute_next_run("*/15 * * * *", datetime.fromisoformat("2026-10-25T01:10"))  # the second 02:10
    time.tzset()
    assert due_time.isoformat() == "2026-10-25T02:00:00"
