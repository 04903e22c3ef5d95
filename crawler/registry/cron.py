"""Computes the next due time of a cron schedule."""

from datetime import UTC, datetime

from curation.catalog.tables.base import get_utc_now
from curation.errors import FacemillError

_CRON_ALIASES = {"hourly": "0 * * * *", "daily": "0 0 * * *", "weekly": "0 0 * * 0", "monthly": "0 0 1 * *"}


def compute_next_run(schedule: str, after: datetime | None = None) -> datetime:
    """Return the first time later than `after` (default: now) that matches `schedule` in the local time zone.

    `after` and the result are naive UTC datetimes, as in the catalog.
    """
    from cronsim import CronSim, CronSimError

    start = (after or get_utc_now()).replace(tzinfo=UTC)
    cron_expression = _CRON_ALIASES.get(schedule.strip().lstrip("@").lower(), schedule)
    try:
        local_times = CronSim(cron_expression, start.astimezone().replace(tzinfo=None))
        utc_times = (local_time.astimezone(UTC) for local_time in local_times)
        # In the repeated hour at the end of daylight saving time, a later local time may be in the past.
        return next(utc_time for utc_time in utc_times if utc_time > start).replace(tzinfo=None)
    except (CronSimError, StopIteration) as error:
        raise FacemillError(
            f"{schedule!r} is not a schedule. "
            "Give five cron fields, such as '0 3 * * *', or @hourly, @daily or @weekly."
        ) from error
