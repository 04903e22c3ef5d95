"""The rules of a robots.txt that apply to Facemill."""

import re

from protego import Protego

from crawler.web.user_agent import ROBOTS_TOKEN

_AGENT_LINE_PATTERN = re.compile(
    rf"(?<![^\r\n])[ \t]*user[- ]?agent[ \t:]+\*?{ROBOTS_TOKEN}(?![a-z_-])[^\r\n]*", re.IGNORECASE
)


class RobotsRules:
    """The groups for the whole product token, as RFC 9309 matches it, or else the groups for `*`."""

    def __init__(self, body: bytes) -> None:
        # Protego would apply `User-agent: face` to `facemill`, and would not apply `User-agent: Facemill/1.0`.
        text, match_count = _AGENT_LINE_PATTERN.subn(f"User-agent: {ROBOTS_TOKEN}", body.decode("utf-8-sig", "replace"))
        self._agent = ROBOTS_TOKEN if match_count else "*"
        self._parser = Protego.parse(text)
        self.crawl_delay = max(0, self._parser.crawl_delay(self._agent) or 0)

    def is_allowed(self, url: str) -> bool:
        return self._parser.can_fetch(url, self._agent)
