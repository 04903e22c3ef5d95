"""The `Backend` of a project that is on a cluster."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from app.jobs.cluster.executor import CeleryExecutor
from app.jobs.retry import retry_with_backoff
from curation.cluster import Cluster
from curation.project import validate_name

if TYPE_CHECKING:
    from crawler.ingest.result_writer import ResultWriter
    from crawler.settings import CollectSettings
    from crawler.sources.base import SourceRow
    from trainer.runs import Run


class ClusterBackend:
    def __init__(self, cluster: Cluster, broker_url: str) -> None:
        self._cluster = cluster
        self._broker_url = broker_url

    def open_executor(
        self, worker_count: int | None, input_files: Sequence[str] = ()
    ) -> AbstractContextManager[CeleryExecutor]:
        return nullcontext(CeleryExecutor(self._cluster, self._broker_url, worker_count, input_files))

    def download_sightings(
        self, sources: Sequence[SourceRow], settings: CollectSettings, results: ResultWriter
    ) -> None:
        from app.jobs.cluster.download import download_on_workers

        executor = CeleryExecutor(self._cluster, self._broker_url)
        download_on_workers(executor, self._cluster.catalog, [source.id for source in sources], settings, results)

    def train_model(
        self, method: str, dataset_name: str, run_name: str, preset: str | None, overrides: Mapping[str, Any]
    ) -> Run:
        from app.jobs.cluster.trainer_process import TrainingRequest
        from app.jobs.cluster.training import train_on_worker

        validate_name(dataset_name, "dataset")
        validate_name(run_name, "run")
        request = TrainingRequest(method, dataset_name, run_name, preset, dict(overrides))
        executor = CeleryExecutor(self._cluster, self._broker_url)
        return retry_with_backoff(partial(train_on_worker, executor, self._cluster, request))
