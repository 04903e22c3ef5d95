"""Openverse, anonymously or with an application's credentials."""

import os
import time
from collections.abc import Iterator, Sequence

from crawler.settings import CollectSettings
from crawler.sources.base import PersonRow, SourceItem
from crawler.sources.search_service import JsonObject, SearchService, parse_results, to_optional_text
from crawler.web import wikimedia
from crawler.web.api_client import ApiClient, ApiPolicy, QueryError
from curation.errors import FacemillError
from curation.project import Project

CLIENT_ID_VARIABLE = "FACEMILL_OPENVERSE_ID"
CLIENT_SECRET_VARIABLE = "FACEMILL_OPENVERSE_SECRET"

_MAX_RESULTS = 240
"""Per query. A request for a later page gets HTTP 401."""
_ANONYMOUS_PAGE_SIZE = 20
_REGISTERED_PAGE_SIZE = 48
"""The limit is 50, but a size that divides `_MAX_RESULTS` reaches all 240 results instead of 200."""
_MAX_QUERY_LENGTH = 200


def _check_response(status: int, body: JsonObject) -> None:
    message = body.get("detail") or body.get("error")
    if status == 400 and "error" not in body:  # OAuth reports wrong credentials in `error`
        raise QueryError(f"Openverse refused a request ({message})")
    if status in (400, 401, 403):
        raise FacemillError(
            f"Openverse refused a request ({message}). Check {CLIENT_ID_VARIABLE} and {CLIENT_SECRET_VARIABLE}, if set."
        )


_ANONYMOUS_POLICY = ApiPolicy("Openverse", rate_limits=((20, 60), (200, 86_400)), check_response=_check_response)
_REGISTERED_POLICY = ApiPolicy("Openverse", rate_limits=((100, 60), (10_000, 86_400)), check_response=_check_response)


def create_service(api: ApiClient, project: Project, settings: CollectSettings) -> SearchService:
    client_id = os.environ.get(CLIENT_ID_VARIABLE, "").strip()
    client_secret = os.environ.get(CLIENT_SECRET_VARIABLE, "").strip()
    if bool(client_id) != bool(client_secret):
        raise FacemillError(f"Set both {CLIENT_ID_VARIABLE} and {CLIENT_SECRET_VARIABLE}, or neither.")
    api.secrets += filter(None, (client_id, client_secret))
    return _OpenverseService(api, settings, client_id, client_secret)


class _OpenverseService:
    def __init__(self, api: ApiClient, settings: CollectSettings, client_id: str, client_secret: str) -> None:
        """An empty `client_id` selects anonymous access, which has lower limits."""
        self._api = api
        self._url = settings.openverse_url.rstrip("/")
        self._license_types = "modification" if settings.noncommercial else "commercial,modification"
        self._client_id = client_id
        self._client_secret = client_secret
        self._policy = _REGISTERED_POLICY if client_id else _ANONYMOUS_POLICY
        self._page_size = _REGISTERED_PAGE_SIZE if client_id else _ANONYMOUS_PAGE_SIZE
        self._token = ""
        self._token_expires_at = 0.0

    def create_search_streams(self, person: PersonRow, queries: Sequence[str]) -> list[Iterator[SourceItem]]:
        return [self._search_images(query) for query in queries]

    def _search_images(self, query: str) -> Iterator[SourceItem]:
        url = f"{self._url}/images/"
        params = {
            "q": query[:_MAX_QUERY_LENGTH],
            "license_type": self._license_types,
            "mature": "false",
            "page_size": self._page_size,
        }
        for page in range(1, _MAX_RESULTS // self._page_size + 1):
            headers = self._get_auth_headers()
            response = self._api.request_json(self._policy, url, params | {"page": page}, headers=headers)
            yield from parse_results(response["results"], _parse_item)
            if not response["results"] or page >= response["page_count"]:
                return

    def _get_auth_headers(self) -> dict[str, str]:
        """Return the Authorization header, if any, requesting a new access token shortly before expiry."""
        if self._client_id and time.monotonic() >= self._token_expires_at:
            form = {
                "grant_type": "client_credentials",
                "client_id": self._client_id,
                "client_secret": self._client_secret,
            }
            response = self._api.request_json(self._policy, f"{self._url}/auth_tokens/token/", form=form)
            self._token = response["access_token"]
            self._token_expires_at = time.monotonic() + 0.9 * response["expires_in"]
            self._api.secrets.append(self._token)
        return {"Authorization": f"Bearer {self._token}"} if self._token else {}


def _parse_item(result: JsonObject) -> SourceItem | None:
    """Convert a search result to an item. Returns None if it has no URL."""
    if not (url := to_optional_text(result["url"])):
        return None
    code = result["license"].upper()
    version = result.get("license_version") or ""
    # A tag that has an accuracy is machine-generated.
    tags = [tag["name"] for tag in result.get("tags") or () if tag.get("accuracy") is None]
    return SourceItem(
        wikimedia.to_thumbnail_url(url, result.get("width")),
        item=to_optional_text(result["id"]),
        owner=to_optional_text(result.get("creator_url") or result.get("creator")),
        author=to_optional_text(result.get("creator")),
        license=to_optional_text(f"CC {code} {version}" if code.startswith("BY") else f"{code} {version}"),
        page=to_optional_text(result.get("foreign_landing_url")),
        caption=to_optional_text(result.get("title")),
        keywords=to_optional_text("|".join(tags)),
    )
