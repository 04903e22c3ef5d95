"""Downloads pending sightings on the workers of the fetch queue."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import Connection, select, update

from app.jobs.cluster import broker
from app.jobs.cluster.executor import CeleryExecutor
from app.jobs.cluster.redis_throttle import RedisThrottle
from app.jobs.cluster.worker_context import current_lease
from crawler.ingest.download import download_pending
from crawler.ingest.result_writer import ResultWriter
from crawler.settings import CollectSettings
from crawler.web.throttle import HostPauses
from curation.catalog.database import Catalog, iter_chunks
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import FetchStatus, Sighting, Source
from curation.enums import Reason
from curation.steps.base import BatchOperation

BATCH_SIZE = 256


class DownloadCounts(NamedTuple):
    stored: int
    failed: Counter[Reason]


def download_on_workers(
    executor: CeleryExecutor, catalog: Catalog, source_ids: list[int], settings: CollectSettings, results: ResultWriter
) -> None:
    """Download every pending sighting of `source_ids`, and add the workers' counts to `results`."""
    with catalog.read() as connection:
        batches = _plan_batches(connection, source_ids)
    operation = DownloadOperation(source_ids, settings, results)
    executor.run_operation(operation, broker.FETCH_QUEUE, batches, results.advance, ordered=False)


def _plan_batches(connection: Connection, source_ids: list[int]) -> list[Sequence[int]]:
    """Batch the pending sighting ids by host, because a batch fetches the robots.txt of each of its hosts.

    The hosts' batches are interleaved, so that a slow host occupies few workers.
    """
    query = (
        select(Sighting.host, Sighting.id)
        .where(Sighting.status == FetchStatus.PENDING, Sighting.source_id.in_(source_ids), Sighting.host.is_not(None))
        .order_by("host", "id")
    )
    batches_with_round: list[tuple[int, Sequence[int]]] = []
    remainder_ids: list[int] = []
    for _, host_rows in groupby(connection.execute(query), key=lambda row: row.host):
        *full_batches, last_batch = iter_chunks([row.id for row in host_rows], BATCH_SIZE)
        batches_with_round += enumerate(full_batches)
        remainder_ids += last_batch
    batches_with_round += enumerate(iter_chunks(remainder_ids, BATCH_SIZE))
    batches_with_round.sort(key=lambda pair: pair[0])
    return [ids for _, ids in batches_with_round]


@dataclass(frozen=True)
class DownloadOperation(BatchOperation[DownloadCounts]):
    """The worker writes the catalog rows itself, so that a crash loses only the last second's downloads."""

    name = "download"

    source_ids: list[int]
    settings: CollectSettings
    results: ResultWriter

    def prepare_batch(self, connection: Connection, ids: Sequence[int]) -> Callable[[], DownloadCounts]:
        return partial(_download_batch, self.source_ids, self.settings, list(ids))

    def save_result(self, connection: Connection, ids: Sequence[int], result: DownloadCounts) -> None:
        self.results.stored_count += result.stored
        self.results.failure_counts += result.failed

    def mark_failed(self, connection: Connection, crashing_id: int) -> None:
        values = {"status": FetchStatus.FAILED, "reason": Reason.CRASHED, "photo_id": None, "fetched_at": get_utc_now()}
        connection.execute(update(Sighting).where(Sighting.id == crashing_id).values(values))
        self.results.failure_counts[Reason.CRASHED] += 1


def _download_batch(source_ids: list[int], settings: CollectSettings, sighting_ids: list[int]) -> DownloadCounts:
    """Runs on a worker."""
    context = current_lease.get().context
    with context.catalog.read() as connection:
        sources = connection.execute(select(Source.__table__).where(Source.id.in_(source_ids))).all()
    throttle = RedisThrottle(context.broker_url, HostPauses(context.catalog, settings.max_wait), settings.deadline)
    results = ResultWriter(context)
    download_pending(context, sources, settings, results, sighting_ids, throttle)
    results.flush()
    return DownloadCounts(results.stored_count, results.failure_counts)
