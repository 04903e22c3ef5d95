"""Parses publishers' opt-out signals: robots directives, TDMRep and the XMP data-mining field."""

import json
import re
from collections.abc import Iterable
from urllib.parse import unquote

from PIL import Image

from crawler.web.user_agent import ROBOTS_TOKEN

_OPT_OUT_DIRECTIVES = {"noai", "noimageai", "noindex", "noimageindex", "none"}
_VALUED_DIRECTIVES = {"unavailable_after", "max-snippet", "max-image-preview", "max-video-preview"}
_PROHIBITION_PATTERN = re.compile(rb"DMI-PROHIBITED[A-Z-]*")
_SITEMAP_PATTERN = re.compile(rb"<(\w+:)?(urlset|sitemapindex)\b|^\x1f\x8b")
_AGENT_PATTERN = re.compile(r"\s*([a-z*][\w*.-]*)\s*:")


def is_sitemap(body: bytes) -> bool:
    """Whether the document `body` is a plain or gzipped sitemap, and not a page."""
    return bool(_SITEMAP_PATTERN.search(body[:2_000]))


def find_opt_out_directive(values: Iterable[str], is_sitemap: bool = False) -> str | None:
    """Return the first opt-out that applies to Facemill in X-Robots-Tag or robots `<meta>` `values`, or None.

    On a sitemap, `noindex` keeps only the XML itself out of search results, so it is ignored if `is_sitemap`.
    """
    opt_out_directives = _OPT_OUT_DIRECTIVES - {"noindex"} if is_sitemap else _OPT_OUT_DIRECTIVES
    for value in values:
        is_applicable = True
        for segment in value.lower().split(","):
            if (agent_match := _AGENT_PATTERN.match(segment)) and agent_match[1] not in _VALUED_DIRECTIVES:
                is_applicable = agent_match[1] in (ROBOTS_TOKEN, "*")
                segment = segment[agent_match.end() :]
            # In `max-image-preview: none`, `none` is a value and not a directive.
            directives = re.sub(r":\s*none", "", segment).replace(";", " ").split()
            if is_applicable and (opt_outs := opt_out_directives.intersection(directives)):
                return min(opt_outs)
    return None


def find_xmp_prohibition(data: bytes, image: Image.Image) -> str | None:
    """Return the value of `plus:DataMining` if it is a prohibition, or None.

    Pillow has decompressed an XMP packet that precedes the pixel data; any other packet is plain text in `data`.
    """
    for packet in (data, image.info.get("xmp")):
        if isinstance(packet, bytes) and (offset := packet.find(b"DMI-PROHIBITED")) >= 0:
            match = _PROHIBITION_PATTERN.match(packet, offset)
            return match[0].decode() if match else None
    return None


class TdmReservations:
    """The rules of a site's `/.well-known/tdmrep.json`. A malformed file reserves nothing."""

    def __init__(self, body: bytes = b"") -> None:
        try:
            rules = json.loads(body)
        except ValueError, RecursionError:
            rules = []
        self._rules = [
            (unquote(rule["location"]), str(rule.get("tdm-reservation")) in ("1", "True"))
            for rule in (rules if isinstance(rules, list) else [rules])
            if isinstance(rule, dict) and isinstance(rule.get("location"), str)
        ]

    def is_reserved(self, path: str) -> bool:
        """Whether the first rule that matches `path` reserves it."""
        for pattern, is_reserved in self._rules:
            if _match_path_pattern(pattern, unquote(path)):
                return is_reserved
        return False


def _match_path_pattern(pattern: str, path: str) -> bool:
    """Whether `path` starts with `pattern`, which may use `*` and `$` as in robots.txt.

    The pattern is not compiled to a regular expression, which a site could make backtrack exponentially.
    """
    if not pattern.startswith(("/", "*")):
        pattern = f"/{pattern}"
    prefix, *segments = pattern.replace("$", "\0").split("*")
    path += "\0"  # what `$` matches
    if not path.startswith(prefix):
        return False
    offset = len(prefix)
    for segment in segments:
        offset = path.find(segment, offset)
        if offset < 0:
            return False
        offset += len(segment)
    return True
