"""The registry of source kinds.

To add a kind, add the module `crawler.sources.KIND` and one line in `SOURCE_CATEGORIES`. The module must satisfy its
category's protocol in `crawler.sources.interfaces`.
"""

from enum import Enum, auto


class SourceCategory(Enum):
    LOCAL = auto()
    """Local files that contain the photos, or list their paths."""
    LIST = auto()
    """A local file that lists the photos' URLs."""
    SITE = auto()
    """A URL whose content links to the photos."""
    SEARCH = auto()
    """A search API that is queried for each person in the roster."""


SOURCE_CATEGORIES = {
    "folder": SourceCategory.LOCAL,
    "labels": SourceCategory.LOCAL,
    "takeout": SourceCategory.LOCAL,
    "webdataset": SourceCategory.LOCAL,
    "recordio": SourceCategory.LOCAL,
    "pack": SourceCategory.LOCAL,
    "export": SourceCategory.LOCAL,
    "dataset": SourceCategory.LOCAL,
    "urls": SourceCategory.LIST,
    "page": SourceCategory.SITE,
    "sitemap": SourceCategory.SITE,
    "commons": SourceCategory.SEARCH,
    "openverse": SourceCategory.SEARCH,
    "flickr": SourceCategory.SEARCH,
}
"""The category of each kind. A kind is a module name, a value of `--kind` and a value stored in `source.kind`."""


def list_kinds(category: SourceCategory) -> list[str]:
    return [kind for kind in SOURCE_CATEGORIES if SOURCE_CATEGORIES[kind] is category]


def is_local_kind(kind: str) -> bool:
    return SOURCE_CATEGORIES[kind] is SourceCategory.LOCAL
