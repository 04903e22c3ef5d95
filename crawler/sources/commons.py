"""Wikimedia Commons: files that depict a person, those in the person's category, and a text search."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from html import unescape

from crawler.settings import CollectSettings
from crawler.sources.base import PersonRow, SourceItem
from crawler.sources.search_service import (
    MALFORMED_RESPONSE_ERRORS,
    JsonObject,
    SearchService,
    parse_results,
    require_list,
    to_optional_text,
)
from crawler.sources.wikidata import WIKIMEDIA_POLICY, WikidataClient, WikimediaError
from crawler.web import wikimedia
from crawler.web.api_client import ApiClient, QueryError
from curation.project import Project

_BASE_PARAMS = {"action": "query", "format": "json", "formatversion": 2, "maxlag": 5, "prop": "imageinfo"}
_UNSCALABLE_FILE_CODE = "urlparamnormal"
_END_OF_RESULTS_CODE = "cirrussearch-offset-too-large"
_MAX_REQUESTS = 400
"""Per query: twice the number that the search's maximum of 10,000 hits needs."""
_PHOTO_MIME_TYPES = ("image/jpeg", "image/png", "image/webp", "image/tiff")
_METADATA_FIELDS = (
    "License|LicenseShortName|Artist|Attribution|Categories|Restrictions|ImageDescription|DateTimeOriginal"
)
_HTML_TAG_PATTERN = re.compile(r"<[^<>]*>")


def create_service(api: ApiClient, project: Project, settings: CollectSettings) -> SearchService:
    return _CommonsService(api, project, settings)


class _CommonsService:
    def __init__(self, api: ApiClient, project: Project, settings: CollectSettings) -> None:
        self._api = api
        self._url = settings.commons_url
        self._wikidata = WikidataClient(api, project, settings)

    def create_search_streams(self, person: PersonRow, queries: Sequence[str]) -> list[Iterator[SourceItem]]:
        item_id, categories = self._wikidata.resolve_person(person)
        streams = [self._search_files(f"haswbstatement:P180={item_id}")] if item_id else []
        return [*streams, *map(self._list_category_files, categories), *map(self._search_files, queries)]

    def _list_category_files(self, category: str) -> Iterator[SourceItem]:
        """Subcategories are not traversed, because they contain signatures, graves and relatives."""
        title = f"Category:{category}"
        return self._query_files(generator="categorymembers", gcmtitle=title, gcmtype="file", gcmlimit=50)

    def _search_files(self, query: str) -> Iterator[SourceItem]:
        return self._query_files(generator="search", gsrsearch=f"{query} filetype:bitmap", gsrnamespace=6, gsrlimit=50)

    def _query_files(self, **generator_params: str | int) -> Iterator[SourceItem]:
        """Yield the photos of a MediaWiki generator query in rank order."""
        for pages in self._iter_page_batches(generator_params):
            self._add_thumbnail_urls(pages)
            yield from parse_results(sorted(pages, key=lambda page: page.get("index") or 0), _parse_item)

    def _iter_page_batches(self, generator_params: dict[str, str | int]) -> Iterator[list[JsonObject]]:
        """Yield each batch of file pages once it is complete, following the continuation tokens."""
        params = {
            **_BASE_PARAMS,
            **generator_params,
            "iiprop": "url|size|mime|user|extmetadata",
            "iiurlwidth": wikimedia.MAX_THUMBNAIL_WIDTH,
            "iiextmetadatafilter": _METADATA_FIELDS,
        }
        pages: dict[object, JsonObject] = {}
        continuation = None
        for _ in range(_MAX_REQUESTS):
            try:
                response = self._api.request_json(WIKIMEDIA_POLICY, self._url, params | (continuation or {}))
            except WikimediaError as error:
                if error.code == _END_OF_RESULTS_CODE:
                    break
                # One file that cannot be scaled, such as a PDF in a category, fails its whole batch.
                if error.code != _UNSCALABLE_FILE_CODE or not params.pop("iiurlwidth", None):
                    raise
                continue
            if "batchcomplete" not in response and "continue" not in response:
                raise KeyError("batchcomplete")
            # A page's imageinfo may come in a later response than the page itself. The first is the current file: for a
            # batch of one page, the continuation goes through its upload history.
            for page in _list_pages(response):
                pages[page.get("pageid")] = page | pages.get(page.get("pageid"), {})
            if "batchcomplete" in response:
                if len(pages) > 1 and not any("imageinfo" in page or "filemissing" in page for page in pages.values()):
                    raise KeyError("imageinfo")
                yield list(pages.values())
                pages = {}
            if response.get("continue") in (None, continuation):
                break
            continuation = response["continue"]
        yield list(pages.values())

    def _add_thumbnail_urls(self, pages: list[JsonObject]) -> None:
        """Set `thumburl` where it is absent or the original, as for a file no wider than the requested thumbnail."""
        infos_by_width: dict[int, dict[int, JsonObject]] = defaultdict(dict)
        for page in pages:
            with suppress(*MALFORMED_RESPONSE_ERRORS):  # `parse_results` counts the page
                info = _get_photo_info(page) or {}
                width = wikimedia.select_thumbnail_width(info.get("width"))
                if width and (width < wikimedia.MAX_THUMBNAIL_WIDTH or not info.get("thumburl")):
                    infos_by_width[width][page["pageid"]] = info
        for width, infos in infos_by_width.items():
            thumbnail_urls = self._fetch_thumbnail_urls(list(infos), width)
            for page_id, info in infos.items():
                fallback_url = wikimedia.to_thumbnail_url(to_optional_text(info.get("url")) or "", info["width"])
                info["thumburl"] = thumbnail_urls.get(page_id) or fallback_url

    def _fetch_thumbnail_urls(self, page_ids: list[int], width: int) -> dict[int, str]:
        """Return the thumbnail URLs that the API gives, by page id. `page_ids` is part of one batch."""
        params = _BASE_PARAMS | {"pageids": "|".join(map(str, page_ids)), "iiprop": "url", "iiurlwidth": width}
        thumbnail_urls = {}
        with suppress(QueryError, *MALFORMED_RESPONSE_ERRORS):
            for page in _list_pages(self._api.request_json(WIKIMEDIA_POLICY, self._url, params)):
                if page.get("imageinfo"):
                    thumbnail_urls[page["pageid"]] = page["imageinfo"][0].get("thumburl")
        return thumbnail_urls


def _list_pages(response: JsonObject) -> list[JsonObject]:
    pages = require_list(response["query"]["pages"]) if "query" in response else []
    return [page for page in pages if isinstance(page, dict)]


def _get_photo_info(page: JsonObject) -> JsonObject | None:
    """Return the imageinfo of the page's current file, or None if the file is missing or is not a photo."""
    info: JsonObject = page.get("imageinfo", [{}])[0]
    return info if info and "filemissing" not in info and info["mime"] in _PHOTO_MIME_TYPES else None


def _parse_item(page: JsonObject) -> SourceItem | None:
    """Convert a file page to an item. Returns None if the file is missing or is not a photo."""
    if not (info := _get_photo_info(page)):
        return None
    fields = {name: _strip_html(field["value"]) for name, field in (info["extmetadata"] or {}).items()}
    author = fields.get("Attribution") or fields.get("Artist")
    restrictions = (fields.get("Restrictions") or "").split("|")
    keywords = [fields.get("Categories"), *(f"restriction:{name}" for name in restrictions if name)]
    return SourceItem(
        to_optional_text(info.get("thumburl") or info["url"]) or "",
        item=str(page["pageid"]),
        owner=fields.get("Artist") or to_optional_text(info.get("user")),
        author=author,
        license=fields.get("LicenseShortName") or fields.get("License"),
        page=to_optional_text(info["descriptionurl"]),
        caption=fields.get("ImageDescription") or to_optional_text(page.get("title")),
        keywords="|".join(filter(None, keywords)) or None,
        taken_at=fields.get("DateTimeOriginal"),
    )


def _strip_html(value: object) -> str | None:
    return to_optional_text(" ".join(unescape(_HTML_TAG_PATTERN.sub(" ", str(value))).split()))
