"""The protocols that source modules satisfy, and their loaders.

A module is imported on first use, so that collecting a directory loads no HTTP client or HTML parser.
"""

import importlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from crawler.settings import CollectSettings
from crawler.sources.base import ScanContext, SourceItem
from crawler.sources.search_service import SearchService
from curation.errors import Unusable
from curation.project import Project

if TYPE_CHECKING:
    from crawler.web.api_client import ApiClient


@runtime_checkable
class ListableSource(Protocol):
    """A module of the category LIST or SITE."""

    def list_items(self, scan_context: ScanContext) -> Iterator[SourceItem]:
        """Yield every photo of the source. Raises FacemillError if the source as a whole cannot be read."""


@runtime_checkable
class LocalSource(ListableSource, Protocol):
    """A module of the category LOCAL."""

    def read_items(self, path: Path, origins: Collection[str]) -> Iterator[tuple[str, bytes | Unusable]]:
        """Yield each of `origins` that exists under `path`, with its bytes or its read error."""


@runtime_checkable
class SearchSource(Protocol):
    """A module of the category SEARCH."""

    def create_service(self, api: ApiClient, project: Project, settings: CollectSettings) -> SearchService:
        """Return the client for one search run. Raises FacemillError if its credentials are incomplete."""


def load_listable_source(kind: str) -> ListableSource:
    module = _import_source_module(kind)
    if not isinstance(module, ListableSource):
        raise TypeError(f"The module of the source kind {kind!r} must define list_items().")
    return module


def load_local_source(kind: str) -> LocalSource:
    module = _import_source_module(kind)
    if not isinstance(module, LocalSource):
        raise TypeError(f"The module of the source kind {kind!r} must define list_items() and read_items().")
    return module


def load_search_source(kind: str) -> SearchSource:
    module = _import_source_module(kind)
    if not isinstance(module, SearchSource):
        raise TypeError(f"The module of the source kind {kind!r} must define create_service().")
    return module


def _import_source_module(kind: str) -> object:
    return importlib.import_module(f"crawler.sources.{kind}")
