"""Queries a search service for each person in the roster, within the per-person and per-owner limits."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from sqlalchemy import delete, exists, func, insert, select

from crawler.ingest.sighting_writer import SightingWriter
from crawler.settings import CollectSettings
from crawler.sources.base import PersonRow, SourceItem, SourceRow, get_source_options, resolve_item_url
from crawler.sources.interfaces import load_search_source
from crawler.sources.search_service import MALFORMED_RESPONSE_ERRORS, PersonSkippedError, SearchService, quote_phrase
from crawler.web.api_client import ApiClient, QueryError
from crawler.web.throttle import HostPauses
from curation.catalog.tables.collection import CompletedSearch, FetchStatus, Person, Sighting, Tag
from curation.errors import FacemillError
from curation.project import Project
from curation.roster import Roster
from curation.runtime.progress import track_progress
from curation.text import plurals
from curation.text.licenses import is_adaptation_allowed
from curation.text.names import SCOPED_LABEL

_MAX_NAMES_PER_NOTE = 10
_MAX_CONSECUTIVE_FAILURES = 10
"""If no query succeeds for this many people in a row, the service as a whole has failed."""
_SHARED_NAME_MESSAGE = "A text search cannot tell apart the people who share these names, so they were not searched for"


def search_source(project: Project, source: SourceRow, settings: CollectSettings) -> list[str]:
    """Search for the people that `source` has not been searched for, and return notes for the user.

    Each person's results are saved in one transaction, so an interrupted run resumes with the next person. A failed
    query ends only itself, and its person is searched for again by the next run. Raises FacemillError if the service
    fails as a whole.
    """
    is_searched = exists().where(CompletedSearch.source_id == source.id, CompletedSearch.person_id == Person.id)
    with project.catalog.read() as connection:
        last_id = connection.scalar(select(func.max(CompletedSearch.person_id)).filter_by(source_id=source.id)) or 0
        # People whose search failed earlier come last, so that they cannot block the others.
        query = select(Person.__table__).where(~is_searched).order_by(Person.id < last_id, Person.id)
        people = [person for person in connection.execute(query) if not SCOPED_LABEL.search(person.name)]
    if not people:
        return []
    if not settings.contact:
        raise FacemillError('search services require collect.contact. Set contact = "YOUR EMAIL" under [collect].')
    with closing(ApiClient(settings, HostPauses(project.catalog, settings.max_wait))) as api:
        service = load_search_source(source.kind).create_service(api, project, settings)
        searcher = _PersonSearcher(project, source, settings, service)
        report = _SearchReport(source.kind, searcher.target_count, api, has_succeeded=bool(last_id))
        with track_progress(f"Searching {source.kind}", len(people), "people") as advance:
            for person in people:
                try:
                    report.add_result(person.name, searcher.search_person(person))
                except PersonSkippedError as skip_error:
                    report.names_by_heading[str(skip_error)].append(person.name)
                advance(1)
    if report.consecutive_failure_count and not report.has_succeeded:
        raise report.create_service_error()
    return report.format_notes()


@dataclass
class _SearchResult:
    """The outcome of the queries for one person."""

    photo_count: int = 0
    """Their sightings that have not failed, earlier ones included."""
    has_response: bool = False
    """Whether any query yielded a result or reached its end."""
    malformed_count: int = 0
    errors: list[str] = field(default_factory=list)

    @contextmanager
    def record_errors(self) -> Iterator[None]:
        try:
            yield
        except QueryError as error:
            self.errors.append(str(error))
        except MALFORMED_RESPONSE_ERRORS as error:
            cause = f"no {error}" if isinstance(error, KeyError) else error
            self.errors.append(f"the service's response has an unexpected shape ({cause})")

    def observe_stream(self, stream: Iterable[SourceItem]) -> Iterator[SourceItem]:
        """Yield the well-formed items of `stream`, up to its end or its error."""
        with self.record_errors():
            for source_item in stream:
                self.has_response = True
                if source_item.rejection:
                    self.malformed_count += 1
                else:
                    yield source_item
            self.has_response = True


@dataclass
class _SearchReport:
    """The notes of one run, and its count of failures."""

    kind: str
    target_count: int
    api: ApiClient
    has_succeeded: bool
    """Whether a query of the source has succeeded, in this run or an earlier one."""
    names_by_heading: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    malformed_count: int = 0
    consecutive_failure_count: int = 0
    last_error: str = ""

    def add_result(self, name: str, result: _SearchResult) -> None:
        """Raises FacemillError after `_MAX_CONSECUTIVE_FAILURES` people without a response."""
        self.malformed_count += result.malformed_count
        self.has_succeeded |= result.has_response
        if result.errors:
            self.last_error = self.api.redact_secrets(result.errors[0])
            heading = f"A query failed, and the next `collect` repeats it ({self.last_error})"
            self.names_by_heading[heading].append(name)
        elif result.photo_count < self.target_count:
            heading = f"{self.kind} has fewer than the {self.target_count:,} photos wanted of these people"
            self.names_by_heading[heading].append(f"{name} ({result.photo_count:,})")
        has_failed = result.errors and not result.has_response
        self.consecutive_failure_count = self.consecutive_failure_count + 1 if has_failed else 0
        if self.consecutive_failure_count == _MAX_CONSECUTIVE_FAILURES:
            raise self.create_service_error()

    def create_service_error(self) -> FacemillError:
        return FacemillError(
            f"{self.last_error}. The next `collect` tries again. If the error persists, check the service's URL under "
            "[collect]; if that is right, its API has changed."
        )

    def format_notes(self) -> list[str]:
        notes = [f"{heading}: {_format_names(names)}." for heading, names in self.names_by_heading.items()]
        if self.malformed_count:
            notes.append(f"Skipped {plurals.format_count(self.malformed_count, 'malformed result')} of {self.kind}.")
        return notes


class _PersonSearcher:
    def __init__(self, project: Project, source: SourceRow, settings: CollectSettings, service: SearchService) -> None:
        options = get_source_options(source)
        self.target_count = options.per_person or settings.per_person
        self._max_per_owner = options.per_owner or settings.per_owner
        self._queries = options.queries or settings.queries
        self._catalog = project.catalog
        self._source = source
        self._service = service
        self._noncommercial = settings.noncommercial
        shared_key_query = select(Person.key).group_by(Person.key).having(func.count() > 1)
        with project.catalog.read() as connection:
            self._writer = SightingWriter(project.catalog, source, Roster(connection))
            self._shared_name_keys = set(connection.scalars(shared_key_query))

    def search_person(self, person: PersonRow) -> _SearchResult:
        """Save new sightings of `person`, and the search itself if no query failed. Raises PersonSkippedError."""
        existing_query = (
            select(Sighting.item, Sighting.origin, Sighting.owner, Sighting.status)
            .join(Tag)
            .where(Tag.person_id == person.id, Sighting.source_id == self._source.id)
        )
        with self._catalog.read() as connection:
            existing_rows = connection.execute(existing_query).all()
        owner_counts = Counter(row.owner for row in existing_rows if row.status is not FetchStatus.FAILED)
        seen_keys = {row.item for row in existing_rows} | {row.origin for row in existing_rows}
        result = _SearchResult()
        streams = []
        with result.record_errors():
            streams = [result.observe_stream(stream) for stream in self._create_streams(person)]
        new_items = list(self._merge_within_limits(streams, owner_counts, seen_keys))
        result.photo_count = owner_counts.total()
        for source_item in new_items:
            source_item.names = [person.name]
        search_key = {"source_id": self._source.id, "person_id": person.id}
        with self._catalog.write() as connection:
            self._writer.write_batch(connection, new_items, person.id)
            connection.execute(delete(CompletedSearch).filter_by(**search_key))
            if not result.errors:
                values = search_key | {"found": result.photo_count, "wanted": self.target_count}
                connection.execute(insert(CompletedSearch).values(values))
        return result

    def _create_streams(self, person: PersonRow) -> list[Iterator[SourceItem]]:
        templates = () if person.key in self._shared_name_keys else self._queries
        queries = [template.replace("{name}", quote_phrase(person.name)) for template in templates]
        streams = self._service.create_search_streams(person, queries)
        if not streams:
            raise PersonSkippedError(_SHARED_NAME_MESSAGE)
        return streams

    def _merge_within_limits(
        self, streams: list[Iterator[SourceItem]], owner_counts: Counter[str | None], seen_keys: set[str | None]
    ) -> Iterator[SourceItem]:
        """Yield from `streams` round-robin up to `target_count`, so that every query gets a part of the limit.

        Updates `owner_counts` and `seen_keys`, which contains both service item ids and URLs.
        """
        rotation = deque(self._filter_items(stream, owner_counts, seen_keys) for stream in streams)
        while rotation and owner_counts.total() < self.target_count:
            if source_item := next(rotation[0], None):
                owner_counts[source_item.owner] += 1
                seen_keys.update((source_item.item, source_item.origin))
                rotation.rotate(-1)
                yield source_item
            else:
                rotation.popleft()

    def _filter_items(
        self, stream: Iterable[SourceItem], owner_counts: Counter[str | None], seen_keys: set[str | None]
    ) -> Iterator[SourceItem]:
        """Yield the items that are new, within their owner's limit, downloadable and licensed for adaptation."""
        for source_item in map(resolve_item_url, stream):
            is_new = source_item.item not in seen_keys and source_item.origin not in seen_keys
            is_under_limit = source_item.owner is None or owner_counts[source_item.owner] < self._max_per_owner
            is_usable = source_item.host and is_adaptation_allowed(source_item.license, self._noncommercial)
            if is_new and is_under_limit and is_usable:
                yield source_item


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_NAMES_PER_NOTE
    return ", ".join(names[:_MAX_NAMES_PER_NOTE]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
