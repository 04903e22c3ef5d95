"""Flickr's photo search, authenticated with the user's API key."""

import os
from collections.abc import Iterator, Sequence

from crawler.settings import CollectSettings
from crawler.sources.base import PersonRow, SourceItem
from crawler.sources.search_service import JsonObject, SearchService, parse_results, to_optional_text
from crawler.web.api_client import ApiClient, ApiPolicy, QueryError, RetryableApiError
from curation.errors import FacemillError
from curation.project import Project
from curation.text.licenses import is_adaptation_allowed

API_KEY_VARIABLE = "FACEMILL_FLICKR_KEY"

_PAGE_SIZE = 500
_MAX_RESULTS = 4_000
_INVALID_KEY_CODE = 100
_RETRYABLE_ERROR_CODES = (0, 10, 105, 201)
_URL_FIELDS = ("url_l", "url_c", "url_m")
"""Up to 1,024 pixels. Flickr restricts larger ones, and blocks clients that take many originals."""
_LICENSES = {
    "1": "CC BY-NC-SA 2.0",
    "2": "CC BY-NC 2.0",
    "4": "CC BY 2.0",
    "5": "CC BY-SA 2.0",
    "7": "No known copyright restrictions",
    "8": "United States Government Work",
    "9": "CC0 1.0",
    "10": "PDM 1.0",
    "11": "CC BY 4.0",
    "12": "CC BY-SA 4.0",
    "14": "CC BY-NC 4.0",
    "15": "CC BY-NC-SA 4.0",
}


def _check_response(status: int, body: JsonObject) -> None:
    """Raise the error that Flickr reports in `body`, which it sends with HTTP 200."""
    if body.get("stat") == "fail":
        if (code := int(body["code"])) in _RETRYABLE_ERROR_CODES:
            raise RetryableApiError(f"error {code}")
        message = f"Flickr refused a request: error {code} ({body.get('message')})"
        if code == _INVALID_KEY_CODE:
            raise FacemillError(f"{message}. Check {API_KEY_VARIABLE}.")
        raise QueryError(message)


_API_POLICY = ApiPolicy("Flickr", rate_limits=((60, 60),), check_response=_check_response)


def create_service(api: ApiClient, project: Project, settings: CollectSettings) -> SearchService:
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not api_key:
        raise FacemillError(f"Flickr requires an API key. Set the environment variable {API_KEY_VARIABLE}.")
    api.secrets.append(api_key)
    return _FlickrService(api, settings, api_key)


class _FlickrService:
    def __init__(self, api: ApiClient, settings: CollectSettings, api_key: str) -> None:
        self._api = api
        self._url = settings.flickr_url
        license_ids = [
            license_id for license_id, name in _LICENSES.items() if is_adaptation_allowed(name, settings.noncommercial)
        ]
        self._params = {
            "method": "flickr.photos.search",
            "api_key": api_key,
            "format": "json",
            "nojsoncallback": 1,
            "license": ",".join(license_ids),
            "media": "photos",
            "safe_search": 1,
            "sort": "relevance",
            "per_page": _PAGE_SIZE,
            "extras": ",".join(("license", "owner_name", "tags", "description", "date_taken", *_URL_FIELDS)),
        }

    def create_search_streams(self, person: PersonRow, queries: Sequence[str]) -> list[Iterator[SourceItem]]:
        return [self._search_photos(query) for query in queries]

    def _search_photos(self, query: str) -> Iterator[SourceItem]:
        seen_ids: set[str | None] = set()
        for page in range(1, _MAX_RESULTS // _PAGE_SIZE + 1):
            params = self._params | {"text": query, "page": page}
            photos = self._api.request_json(_API_POLICY, self._url, params)["photos"]
            items = [item for item in parse_results(photos["photo"], _parse_item) if item.item not in seen_ids]
            yield from items
            # After the last real page Flickr repeats results, regardless of `pages`.
            seen_ids.update(item.item for item in items if item.item)
            is_repeated = bool(seen_ids) and all(item.rejection for item in items)
            if not items or is_repeated or page >= int(photos["pages"]):
                return


def _parse_item(photo: JsonObject) -> SourceItem:
    """Convert a search result to an item. Raises KeyError if it has none of `_URL_FIELDS`."""
    url_field = next((field for field in _URL_FIELDS if photo.get(field)), _URL_FIELDS[-1])
    url = to_optional_text(photo[url_field]) or ""
    title = to_optional_text(photo.get("title"))
    description = to_optional_text((photo.get("description") or {}).get("_content"))
    return SourceItem(
        url,
        item=to_optional_text(photo["id"]),
        owner=to_optional_text(photo["owner"]),
        author=to_optional_text(photo.get("ownername") or photo["owner"]),
        license=_LICENSES.get(str(photo["license"])),
        page=to_optional_text(f"https://www.flickr.com/photos/{photo['owner']}/{photo['id']}"),
        caption=to_optional_text(" | ".join(filter(None, (title, description)))),
        keywords=to_optional_text("|".join(str(photo.get("tags", "")).split())),
        taken_at=to_optional_text(photo.get("datetaken")),
    )
