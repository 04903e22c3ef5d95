"""Formats states, reasons, probabilities and times for display."""

from datetime import UTC, datetime

from curation.enums import PhotoState, Reason
from curation.review.audit import NoiseEstimate
from curation.text.plurals import format_count
from trainer.registry import METHODS

STATE_LABELS = {
    PhotoState.PENDING: "Pending",
    PhotoState.FAILED: "Failed",
    PhotoState.DROPPED: "Dropped",
    PhotoState.REVIEW: "To review",
    PhotoState.KEPT: "Kept",
}
_SECONDS_BY_UNIT = {"day": 86400, "hour": 3600, "minute": 60}
_REASON_LABELS = {
    Reason.NOT_COLLECTED: "Not collected yet",
    Reason.NOT_CURATED: "Not curated yet",
    Reason.DOUBTFUL: "Unconfirmed",
    Reason.TWO_PEOPLE: "Two people, one name",
    Reason.UNSURE_FACE: "May not be a face",
    Reason.LABEL_CONFLICT: "Also under another name",
    Reason.TEST_OVERLAP: "In a test source",
    Reason.REJECTED: "Dropped in review",
    Reason.ROBOTS: "Forbidden by robots.txt",
    Reason.BAD_URL: "Bad URL",
}


def format_reason(reason: Reason) -> str:
    """Return a label of a few words."""
    return _REASON_LABELS.get(reason) or reason.replace("_", " ").capitalize()


def explain_reason(reason: Reason) -> str:
    """Return an uncapitalized phrase. For a pending photo it replaces the explanation that names a CLI command."""
    return "waiting for its turn" if reason in (Reason.NOT_COLLECTED, Reason.NOT_CURATED) else reason.explanation


def format_method(method: str) -> str:
    """Return the title of a training method, or `method` itself if this version does not have it."""
    return METHODS[method].title if method in METHODS else method


def format_probability(probability: float) -> str:
    """Return a percentage that is never rounded to 0% or 100%."""
    if probability > 0.99:
        return ">99%"
    if probability < 0.01:
        return "<1%"
    return f"{probability:.0%}"


def format_label_noise(estimate: NoiseEstimate) -> str:
    interval_text = f"{estimate.low:.1%} to {estimate.high:.1%}"
    return f"{estimate.wrong:,} of {estimate.audited:,} were wrong so far, so {interval_text} of kept faces may be."


def format_timestamp(timestamp: datetime) -> str:
    return f"{timestamp:%Y-%m-%d %H:%M} UTC"


def format_duration(seconds: float, min_count: int = 2) -> str:
    """Return `seconds` rounded to the largest unit of which it holds at least `min_count`, as in "90 minutes"."""
    for unit, unit_seconds in _SECONDS_BY_UNIT.items():
        if seconds >= min_count * unit_seconds:
            return format_count(round(seconds / unit_seconds), unit)
    return format_count(round(seconds), "second")


def format_relative_time(timestamp: datetime) -> str:
    """Return a phrase such as "3 hours ago" or "in 2 days" for a `timestamp` in UTC, naive or aware."""
    elapsed_seconds = (datetime.now(UTC) - timestamp.replace(tzinfo=UTC)).total_seconds()
    if abs(elapsed_seconds) < _SECONDS_BY_UNIT["minute"]:
        return "just now" if elapsed_seconds >= 0 else "in a moment"
    duration = format_duration(abs(elapsed_seconds), min_count=1)
    return f"{duration} ago" if elapsed_seconds > 0 else f"in {duration}"
