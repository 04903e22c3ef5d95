"""Resolves a person's name to a Wikidata item, with its nationality and its Commons categories."""

from itertools import batched
from typing import Any

from sqlalchemy import insert, select

from crawler.settings import CollectSettings
from crawler.sources.base import PersonRow
from crawler.sources.search_service import JsonObject, PersonSkippedError, require_list
from crawler.web.api_client import ApiClient, ApiPolicy, QueryError, RetryableApiError, ServiceBusyError
from curation.catalog.tables.collection import WikidataCandidates
from curation.files.tables import sanitize_text
from curation.project import Project
from curation.roster import ErasedNameError, PersonEdit, parse_wikidata_id, update_person
from curation.text.tokenizer import tokenize_text

_HUMAN_ITEM_ID = "Q5"
_INSTANCE_OF_PROPERTY = "P31"
_CITIZENSHIP_PROPERTY = "P27"
_COMMONS_CATEGORY_PROPERTY = "P373"
_MAX_IDS_PER_REQUEST = 50
_BUSY_ERROR_CODES = ("maxlag", "ratelimited", "readonly", "cirrussearch-too-busy")
_RETRYABLE_ERROR_CODES = ("internal_api_error", "cirrussearch-backend")
_AMBIGUOUS_NAME_MESSAGE = "Wikidata knows several people by these names; choose with `facemill resolve`"


class WikimediaError(QueryError):
    def __init__(self, code: str, description: object) -> None:
        super().__init__(f"Wikimedia refused a request: {code} ({description})")
        self.code = code


class _ItemNotFoundError(ValueError):
    """Wikidata has no item with a requested id."""


def _check_response(status: int, body: JsonObject) -> None:
    if error := body.get("error"):
        if error["code"].startswith(_BUSY_ERROR_CODES):
            raise ServiceBusyError(error["code"])
        if error["code"].startswith(_RETRYABLE_ERROR_CODES):
            raise RetryableApiError(error["code"])
        if error["code"] == "no-such-entity":
            raise _ItemNotFoundError
        raise WikimediaError(error["code"], error.get("info"))


WIKIMEDIA_POLICY = ApiPolicy(
    "Wikimedia", rate_limits=((4, 1), (200, 60)), check_response=_check_response, slow_response_delay_seconds=5
)
"""Shared by Wikidata and Commons, because Wikimedia applies one rate limit to all its sites."""


class WikidataClient:
    def __init__(self, api: ApiClient, project: Project, settings: CollectSettings) -> None:
        self._api = api
        self._catalog = project.catalog
        self._settings = settings
        self._country_names: dict[str, str] = {}

    def resolve_person(self, person: PersonRow) -> tuple[str | None, list[str]]:
        """Return the Wikidata item id of `person`, or None, and the names of their Commons categories.

        A missing id or nationality is saved to the catalog. Raises PersonSkippedError if the name is ambiguous, the
        stored id does not exist, or the item is that of an erased person.
        """
        item = self._fetch_item(person.wikidata) if person.wikidata else self._find_item_by_name(person)
        if item is None:
            return None, []
        changes = PersonEdit() if person.wikidata else PersonEdit(wikidata=item["id"])
        if not person.nationality and (nationality := self._get_nationality(item)):
            changes["nationality"] = nationality
        if changes:
            try:
                with self._catalog.write() as connection:
                    update_person(connection, person.id, changes)
            except ErasedNameError:
                raise PersonSkippedError(
                    "Wikidata identifies these names with an erased person, so they were skipped"
                ) from None
        return item["id"], _get_claim_values(item, _COMMONS_CATEGORY_PROPERTY)

    def _fetch_item(self, item_id: str) -> JsonObject:
        try:
            [item] = self._fetch_items([item_id])
        except ValueError:
            raise PersonSkippedError(
                "Wikidata has no item with the id of these people; correct it with `facemill resolve`"
            ) from None
        return item

    def _find_item_by_name(self, person: PersonRow) -> JsonObject | None:
        """Return the only human with this name, or None. Several candidates are saved for `facemill resolve`."""
        query = select(WikidataCandidates.candidates).where(WikidataCandidates.person_id == person.id)
        with self._catalog.read() as connection:
            candidates = connection.scalar(query)
        if candidates is None:
            descriptions = self._search_exact_matches(person.name)
            items = self._fetch_items(list(descriptions))
            humans = [item for item in items if _HUMAN_ITEM_ID in _get_claim_ids(item, _INSTANCE_OF_PROPERTY)]
            if len(humans) == 1:
                return humans[0]
            candidates = {item["id"]: descriptions.get(item["id"], "") for item in humans}
            with self._catalog.write() as connection:
                connection.execute(insert(WikidataCandidates).values(person_id=person.id, candidates=candidates))
        if candidates:
            raise PersonSkippedError(_AMBIGUOUS_NAME_MESSAGE)
        return None

    def _search_exact_matches(self, name: str) -> dict[str, str]:
        """Return descriptions by item id for the exact label or alias `name`. The API also matches prefixes."""
        language = self._settings.language
        response = self._call_api(action="wbsearchentities", search=name, language=language, uselang=language, limit=50)
        name_tokens = tokenize_text(name)
        descriptions = {}
        for hit in require_list(response["search"]):
            labels = (hit.get("label", ""), hit.get("match", {}).get("text", ""))
            if name_tokens in map(tokenize_text, labels):
                descriptions[hit["id"]] = sanitize_text(hit.get("description"))
        return descriptions

    def _get_nationality(self, item: JsonObject) -> str:
        """Return the item's countries, separated by `;`, in English to match the nationality-to-group table."""
        country_ids = _get_claim_ids(item, _CITIZENSHIP_PROPERTY)
        uncached_ids = [country_id for country_id in country_ids if country_id not in self._country_names]
        for country in self._fetch_items(uncached_ids, "labels"):
            labels = country.get("labels") or {}
            label = labels.get("en") or labels.get("mul") or {}
            self._country_names[country["id"]] = sanitize_text(label.get("value"))
        return ";".join(dict.fromkeys(filter(None, map(self._country_names.get, country_ids))))

    def _fetch_items(self, item_ids: list[str], props: str = "claims") -> list[JsonObject]:
        items = []
        for batch in batched(item_ids, _MAX_IDS_PER_REQUEST, strict=False):
            response = self._call_api(action="wbgetentities", ids="|".join(batch), props=props, languages="en|mul")
            entities = response["entities"].values()
            items += [item for item in entities if "missing" not in item and parse_wikidata_id(item["id"])]
        return items

    def _call_api(self, **params: str | int) -> Any:
        # No maxlag: on Wikidata it counts the query service's lag, which has no bearing on these reads.
        return self._api.request_json(WIKIMEDIA_POLICY, self._settings.wikidata_url, params | {"format": "json"})


def _get_claim_values(item: JsonObject, property_id: str) -> list[Any]:
    """Return the values of the item's statements for `property_id`, except deprecated and unknown ones."""
    claims = (item["claims"] or {}).get(property_id, [])
    snaks = [claim["mainsnak"] for claim in claims if claim.get("rank") != "deprecated"]
    return [snak["datavalue"]["value"] for snak in snaks if snak["snaktype"] == "value"]


def _get_claim_ids(item: JsonObject, property_id: str) -> list[str]:
    return [value["id"] for value in _get_claim_values(item, property_id)]
