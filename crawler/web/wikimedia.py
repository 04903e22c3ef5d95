"""The URLs of Wikimedia's media files. Originals are throttled far more than thumbnails of the standard widths."""

import re

MAX_THUMBNAIL_WIDTH = 1280
_THUMBNAIL_WIDTHS = (120, 250, 330, 500, 960, MAX_THUMBNAIL_WIDTH)
"""The servers refuse other widths, except those that are too small for a face or larger than needed."""
_ORIGINAL_URL_PATTERN = re.compile(
    r"(?P<wiki>https?://[^/]+/wikipedia/[\w-]+)/(?P<directory>[\da-f]/[\da-f]{2})/(?P<name>[^/?#]+)(?:[?#]|$)"
)


def is_original_url(url: str) -> bool:
    return "/wikipedia/" in url and bool(_ORIGINAL_URL_PATTERN.match(url))


def select_thumbnail_width(file_width: object) -> int | None:
    """Return the largest standard width below `file_width`, or None if there is none or it is not a number."""
    if not isinstance(file_width, int):
        return None
    return max((width for width in _THUMBNAIL_WIDTHS if width < file_width), default=None)


def to_thumbnail_url(url: str, file_width: object) -> str:
    """Return the thumbnail of a JPEG or PNG original that is `file_width` pixels wide, and any other `url` as is."""
    match = _ORIGINAL_URL_PATTERN.match(url)
    width = select_thumbnail_width(file_width)
    if not match or not width or not match["name"].lower().endswith((".jpg", ".jpeg", ".png")):
        return url
    return f"{match['wiki']}/thumb/{match['directory']}/{match['name']}/{width}px-{match['name']}"
