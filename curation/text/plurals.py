"""Counts with their nouns, for messages."""


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return, for example, `1,200 photos`. `plural` defaults to `singular` with an s."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_person_count(count: int) -> str:
    return format_count(count, "person", "people")


def format_photo_count(count: int) -> str:
    return format_count(count, "photo")
