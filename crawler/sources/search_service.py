"""The interface of a search API client, and validation of the JSON that the APIs return."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from crawler.sources.base import PersonRow, SourceItem
from curation.enums import Reason
from curation.errors import Unusable
from curation.files.tables import sanitize_text

MALFORMED_RESPONSE_ERRORS = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError)
"""What reading JSON of an unexpected shape raises."""
_MAX_TEXT_LENGTH = 2_000
_MIN_RESULTS_FOR_FORMAT_CHECK = 20
"""If a page has this many results and all are malformed, the response format has changed."""

type JsonObject = dict[str, Any]
"""Part of an API response. Its shape is not validated in advance."""


class PersonSkippedError(Exception):
    """A person cannot be searched for yet. The message is the heading under which such people are listed."""


class SearchService(Protocol):
    """A client for one search API."""

    def create_search_streams(self, person: PersonRow, queries: Sequence[str]) -> list[Iterator[SourceItem]]:
        """Return lazy result streams for `person`, the most reliable first. Raises PersonSkippedError.

        `queries` is empty if several people share the name. This method and the streams may raise QueryError, or one
        of `MALFORMED_RESPONSE_ERRORS`. An item with a `rejection` stands for a malformed result.
        """


def parse_results(results: object, parse_item: Callable[[JsonObject], SourceItem | None]) -> list[SourceItem]:
    """Return the items of a page of `results`, with a rejected item for each result that `parse_item` cannot read."""
    items = []
    errors = []
    for result in (result_list := require_list(results)):
        try:
            if item := parse_item(result):
                items.append(item)
        except MALFORMED_RESPONSE_ERRORS as error:
            errors.append(error)
            items.append(SourceItem("", rejection=Unusable(Reason.BAD_URL)))
    if len(errors) == len(result_list) >= _MIN_RESULTS_FOR_FORMAT_CHECK:
        raise errors[0]
    return items


def quote_phrase(name: str) -> str:
    """Quote `name` as a search phrase, so that none of its words is parsed as an operator."""
    return '"{}"'.format(" ".join(name.replace('"', " ").replace("\\", " ").split()))


def to_optional_text(value: object) -> str | None:
    """Return a JSON value as sanitized text of at most `_MAX_TEXT_LENGTH` characters, or None if it is empty."""
    return sanitize_text(value)[:_MAX_TEXT_LENGTH] or None


def require_list(value: object) -> list[Any]:
    """Return `value`. Raises TypeError if it is not a list."""
    if not isinstance(value, list):
        raise TypeError(f"expected a list, got {type(value).__name__}")
    return value
