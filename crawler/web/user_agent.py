"""The User-Agent header, and the product token for robots rules."""

from importlib.metadata import version

ROBOTS_TOKEN = "facemill"
"""The name that robots.txt and X-Robots-Tag can address."""


def build_user_agent(contact: str, library: str) -> str:
    return f"Facemill/{version('facemill')} ({contact or 'face dataset collector; no contact given'}) {library}"
