from datetime import UTC, datetime, timedelta

import pytest

from app.dashboard import formatting


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (1, "1 second"),
        (119, "119 seconds"),
        (170, "3 minutes"),
        (5400, "90 minutes"),
        (7300, "2 hours"),
        (200_000, "2 days"),
    ],
)
def test_format_duration_uses_largest_plural_unit(seconds, expected):
    assert formatting.format_duration(seconds) == expected


@pytest.mark.parametrize(
    ("offset_seconds", "expected"),
    [(-1, "just now"), (50, "in a moment"), (-3700, "1 hour ago"), (200_000, "in 2 days")],
)
def test_format_relative_time_handles_past_and_future(offset_seconds, expected):
    timestamp = datetime.now(UTC) + timedelta(seconds=offset_seconds)
    assert formatting.format_relative_time(timestamp) == expected
    assert formatting.format_relative_time(timestamp.replace(tzinfo=None)) == expected
