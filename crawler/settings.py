"""The `[collect]` table of `facemill.toml`."""

from dataclasses import dataclass

from curation.config.loader import require_setting


@dataclass(frozen=True)
class CollectSettings:
    contact: str = ""
    """The operator's email address or site, for the User-Agent."""
    per_person: int = 200
    """The maximum number of photos that a search source collects of one person."""
    per_owner: int = 5
    """The maximum number of those photos from one account."""
    queries: tuple[str, ...] = ("{name}", "{name} wearing a mask")
    noncommercial: bool = False
    """Also take photos whose licence allows adaptation for non-commercial use only."""
    language: str = "en"

    per_host: int = 8
    """Concurrent requests to one host."""
    connections: int = 1024
    """Concurrent requests in total."""
    deadline: float = 60
    """Seconds for one download, redirects included."""
    max_bytes: int = 50_000_000
    max_redirects: int = 5
    retries: int = 2
    backoff: float = 1
    """Seconds before the first retry. The delay doubles with each retry."""
    max_wait: float = 120
    """Seconds. If a server requests a longer delay, its downloads are deferred to a later run."""

    commons_url: str = "https://commons.wikimedia.org/w/api.php"
    wikidata_url: str = "https://www.wikidata.org/w/api.php"
    openverse_url: str = "https://api.openverse.org/v1/"
    flickr_url: str = "https://api.flickr.com/services/rest/"

    def __post_init__(self) -> None:
        for name in ("per_person", "per_owner", "per_host", "connections", "deadline", "max_bytes"):
            value = getattr(self, name)
            require_setting(value > 0, f"collect.{name}", "more than 0", value)
        for name in ("max_redirects", "retries", "backoff", "max_wait"):
            value = getattr(self, name)
            require_setting(value >= 0, f"collect.{name}", "0 or more", value)
        for name in ("deadline", "backoff", "max_wait"):
            value = getattr(self, name)
            require_setting(value <= 86_400, f"collect.{name}", "at most 86400 seconds", value)
        for name in ("commons_url", "wikidata_url", "openverse_url", "flickr_url"):
            is_http_url = getattr(self, name).startswith(("http://", "https://"))
            require_setting(is_http_url, f"collect.{name}", "an http or https URL")  # the value may contain a password
        is_valid_contact = self.contact.isascii() and self.contact.isprintable()
        require_setting(is_valid_contact, "collect.contact", "one line of ASCII text", self.contact)
        has_placeholders = bool(self.queries) and all("{name}" in query for query in self.queries)
        require_setting(
            has_placeholders, "collect.queries", "a list of strings that contain {name}", list(self.queries)
        )
