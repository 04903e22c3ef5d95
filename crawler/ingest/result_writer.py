"""Saves the results of fetching sightings: photos to the store, and statuses to the catalog."""

import hashlib
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, insert, select, update

from crawler.ingest.blocklist import block_sightings
from crawler.ingest.validation import FetchedPhoto, validate_and_store
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import FetchStatus, Photo, Sighting
from curation.catalog.tombstones import PHOTO, Tombstones
from curation.enums import Reason
from curation.errors import Unusable
from curation.files.tables import sanitize_text
from curation.maintenance.deletion import guard_photo_deletion
from curation.project import Project, ProjectStorage
from curation.runtime import worker_process
from curation.runtime.process_pool import open_process_pool
from curation.runtime.progress import track_progress

_BATCH_BYTES = 2_000_000
_MAX_IN_FLIGHT_BATCHES = 4
"""When the executor has this many unfinished batches, further batches are validated in this process."""
_MIN_SIGHTINGS_FOR_EXECUTOR = 5_000
"""For fewer sightings, starting a worker process takes longer than it saves."""
_SAVE_BATCH_SIZE = 2_000
_SAVE_INTERVAL_SECONDS = 1
_MAX_DETAIL_LENGTH = 300


class _PhotoMetadata(NamedTuple):
    sighting_id: int
    attempts: int
    size: int


class _FetchResult(NamedTuple):
    sighting_id: int
    attempts: int
    size: int
    outcome: str | Unusable
    """The stored photo's SHA-256 digest, or the rejection."""


class ResultWriter:
    """Buffers fetch results and saves them in batches. Files are stored first, so no row refers to a missing file."""

    def __init__(
        self, project: ProjectStorage, advance: Callable[[int], None] = lambda _: None, executor: Executor | None = None
    ) -> None:
        """`advance` receives the number of results saved. `executor` validates photos while the next are fetched."""
        self.stored_count = 0
        self.failure_counts: Counter[Reason] = Counter()
        self.advance = advance
        self._project = project
        self._executor = executor
        self._buffered_photos: list[FetchedPhoto] = []
        self._buffered_metadata: list[_PhotoMetadata] = []
        self._buffered_bytes = 0
        self._in_flight: deque[tuple[list[_PhotoMetadata], Future[list[str | Unusable]]]] = deque()
        self._unsaved_results: list[_FetchResult] = []
        self._saved_at = time.monotonic()
        with project.catalog.read() as connection:
            self._tombstones = Tombstones.load(connection, [PHOTO])
        self._blocked_ids: list[int] = []

    def add(self, sighting_id: int, outcome: FetchedPhoto | Unusable, attempts: int = 1) -> None:
        """Buffer the outcome of `attempts` fetches. The sighting of an erased photo is deleted and blocked."""
        if isinstance(outcome, Unusable):
            self._unsaved_results.append(_FetchResult(sighting_id, attempts, 0, outcome))
        elif self._tombstones and self._tombstones.contains(PHOTO, hashlib.sha256(outcome.data).hexdigest()):
            self._blocked_ids.append(sighting_id)
        else:
            self._buffered_photos.append(outcome)
            self._buffered_metadata.append(_PhotoMetadata(sighting_id, attempts, len(outcome.data)))
            self._buffered_bytes += len(outcome.data)
            if self._buffered_bytes > _BATCH_BYTES:
                self._submit_batch()
        self.save_if_due()

    def save_if_due(self) -> None:
        """Save once `_SAVE_INTERVAL_SECONDS` have passed, or `_SAVE_BATCH_SIZE` results have accumulated."""
        is_due = time.monotonic() - self._saved_at > _SAVE_INTERVAL_SECONDS
        if is_due:
            self._submit_batch()
        if is_due or len(self._unsaved_results) >= _SAVE_BATCH_SIZE:
            self._save_results()

    def flush(self) -> None:
        """Wait for all buffered photos to be stored, and save every result."""
        try:
            self._submit_batch()
            self._save_results()
            self._collect_completed(wait=True)
        finally:
            self._save_results()

    def _submit_batch(self) -> None:
        """Validate and store the buffered photos, in the executor if it has capacity."""
        photos, self._buffered_photos = self._buffered_photos, []
        metadata, self._buffered_metadata = self._buffered_metadata, []
        self._buffered_bytes = 0
        self._collect_completed(wait=False)
        if photos and self._executor and len(self._in_flight) < _MAX_IN_FLIGHT_BATCHES:
            self._in_flight.append((metadata, self._executor.submit(validate_and_store, self._project.store, photos)))
        elif photos:
            self._append_results(metadata, validate_and_store(self._project.store, photos))

    def _collect_completed(self, wait: bool) -> None:
        while self._in_flight and (wait or self._in_flight[0][1].done()):
            metadata, future = self._in_flight.popleft()
            self._append_results(metadata, future.result())

    def _append_results(self, metadata: list[_PhotoMetadata], outcomes: list[str | Unusable]) -> None:
        self._unsaved_results += [
            _FetchResult(*entry, outcome) for entry, outcome in zip(metadata, outcomes, strict=True)
        ]

    def _save_results(self) -> None:
        batch, self._unsaved_results = self._unsaved_results, []
        if blocked_ids := self._blocked_ids:
            self._blocked_ids = []
            with self._project.catalog.write() as connection:
                block_sightings(connection, blocked_ids)
            self.failure_counts[Reason.ERASED] += len(blocked_ids)
            self.advance(len(blocked_ids))
        if batch:
            with self._project.catalog.write() as connection:
                _write_results(connection, batch)
        failures = [result.outcome.reason for result in batch if isinstance(result.outcome, Unusable)]
        self.failure_counts.update(failures)
        self.stored_count += len(batch) - len(failures)
        self._saved_at = time.monotonic()
        self.advance(len(batch))


@contextmanager
def open_result_writer(project: Project, total: int) -> Iterator[ResultWriter]:
    """Yield a writer with a progress bar for `total` sightings. It is flushed even if the block raises."""
    with ExitStack() as stack:
        executor = None
        if total >= _MIN_SIGHTINGS_FOR_EXECUTOR and worker_process.count_cpus() > 1:
            executor = stack.enter_context(open_process_pool(1))
            executor.submit(validate_and_store, project.store, [])  # spawns the worker ahead of the first batch
        writer = ResultWriter(project, stack.enter_context(track_progress("Collecting", total)), executor)
        stack.callback(writer.flush)
        yield writer


@contextmanager
def delete_orphans_on_commit(project: Project) -> Iterator[Connection]:
    """Yield a write transaction, and at its end delete the photos without a sighting, with their files.

    These include earlier versions of changed files. The caller must hold the project's `collect` lock.
    """
    delete_orphans = delete(Photo).where(~exists().where(Sighting.photo_id == Photo.id))
    with guard_photo_deletion(project):
        with project.catalog.write() as connection:
            yield connection
            digests = connection.scalars(delete_orphans.returning(Photo.sha256)).all()
        for digest in digests:
            project.store.delete(digest)


def _write_results(connection: Connection, batch: list[_FetchResult]) -> None:
    photo_ids = _upsert_photos(connection, {outcome: size for _, _, size, outcome in batch if isinstance(outcome, str)})
    statement = update(Sighting).where(Sighting.id == bindparam("sighting"))
    statement = statement.values(fetched_at=get_utc_now(), attempts=Sighting.attempts + bindparam("tries"))
    stored_rows = []
    failed_rows = []
    for sighting_id, attempts, _, outcome in batch:
        if isinstance(outcome, str):
            stored_rows.append({"sighting": sighting_id, "tries": attempts, "photo_id": photo_ids[outcome]})
        else:
            detail = sanitize_text(outcome.detail[:_MAX_DETAIL_LENGTH]) or None
            failed_rows.append({"sighting": sighting_id, "tries": attempts, "reason": outcome.reason, "detail": detail})
    if stored_rows:
        connection.execute(statement.values(status=FetchStatus.STORED, reason=None, detail=None), stored_rows)
    if failed_rows:
        connection.execute(statement.values(status=FetchStatus.FAILED, photo_id=None), failed_rows)


def _upsert_photos(connection: Connection, sizes: dict[str, int]) -> dict[str, int]:
    """Insert the missing photos of `sizes` (bytes by digest), and return the photo id of every digest."""
    query = select(Photo.sha256, Photo.id).where(Photo.sha256.in_(sizes))
    existing_digests = set(connection.scalars(query))
    new_rows = [{"sha256": digest, "bytes": size} for digest, size in sizes.items() if digest not in existing_digests]
    if new_rows:
        connection.execute(insert(Photo), new_rows)
    return dict(connection.execute(query).all())
