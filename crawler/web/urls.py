"""Normalizes URLs, so that the address policy, robots.txt and the request all use the same host and path."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urljoin

from curation.enums import Reason
from curation.errors import Unusable

MAX_URL_BYTES = 2_600
"""In UTF-8. PostgreSQL cannot index longer values."""

_URL_PATTERN = re.compile(r"(https?://[^/?#]*)([^#]*)", re.IGNORECASE)
_SITE_PATTERN = re.compile(r"(https?)://(\[[\da-f:.]+\]|[\w.-]+?)\.?(?::(\d{1,5})?)?")
_SAFE_PATH_PATTERN = re.compile(r"[\w!$&'()*+,/:;=?@%~.\[\]-]*", re.ASCII)
_USERINFO_PATTERN = re.compile(r"(?<=://)[^/?#]*@")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Site(NamedTuple):
    root: str
    """`https://example.org:8443`"""
    host: str
    """`example.org:8443`, without the port if it is the scheme's default."""
    name: str
    """`example.org`"""
    port: int


def split_url(url: str) -> tuple[Site, str]:
    """Return the site, and the percent-encoded path and query with dot segments resolved. Raises Unusable."""
    if len(url.encode(errors="replace")) > MAX_URL_BYTES:
        raise Unusable(Reason.BAD_URL, f"over {MAX_URL_BYTES:,} bytes")
    if not (match := _URL_PATTERN.match(url)):
        raise Unusable(Reason.BAD_URL)
    path = match[2] if match[2].startswith("/") else f"/{match[2]}"
    if not _SAFE_PATH_PATTERN.fullmatch(path):
        path = quote(path, safe="!$&'()*+,/:;=?@%~[]", errors="replace")
    if "/." in path or "%2e" in path or "%2E" in path:
        base_path, separator, query = path.partition("?")
        base_path = urljoin("http://site/", "/." + re.sub("%2[eE]", ".", base_path)).removeprefix("http://site")
        path = base_path + separator + query
    return _parse_site(match[1]), path


def join_url(base: str, link: str) -> str:
    """Resolve `link` against `base`. A malformed `link` is returned unchanged, for `split_url` to reject."""
    try:
        return urljoin(base, link.strip())
    except ValueError:
        return link


def format_referer(page_url: str, target: Site) -> str | None:
    """Return the Referer of a request to `target`. None if `page_url` is invalid, or is HTTPS and `target` is not."""
    try:
        site, path = split_url(page_url)
    except Unusable:
        return None
    is_downgrade = site.root.startswith("https:") and not target.root.startswith("https:")
    return None if is_downgrade else site.root + path


def redact_credentials(url: str) -> str:
    """Return `url` without its username and password, truncated to `MAX_URL_BYTES`."""
    return _USERINFO_PATTERN.sub("***@", url, count=1).encode(errors="replace")[:MAX_URL_BYTES].decode(errors="ignore")


@lru_cache(4096)
def _parse_site(text: str) -> Site:
    if "@" in text:
        raise Unusable(Reason.BAD_URL, "Facemill does not log in")
    if not (match := _SITE_PATTERN.fullmatch(text.lower())):
        raise Unusable(Reason.BAD_URL)
    scheme, hostname, port_text = match.groups()
    if not hostname.isascii():
        import idna

        try:
            hostname = idna.encode(hostname, uts46=True).decode()
        except UnicodeError:
            raise Unusable(Reason.BAD_URL) from None
    port = int(port_text or _DEFAULT_PORTS[scheme])
    if not 0 < port < 65536:
        raise Unusable(Reason.BAD_URL)
    host = hostname if port == _DEFAULT_PORTS[scheme] else f"{hostname}:{port}"
    return Site(f"{scheme}://{host}", host, hostname.strip("[]"), port)
