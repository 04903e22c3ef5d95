"""Selects where a project's work runs: on this machine, or on its cluster's workers."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from curation.project import Project

if TYPE_CHECKING:
    from crawler.ingest.result_writer import ResultWriter
    from crawler.settings import CollectSettings
    from crawler.sources.base import SourceRow
    from curation.steps.executor import Executor
    from trainer.runs import Run


class Backend(Protocol):
    def open_executor(
        self, worker_count: int | None, input_files: Sequence[str] = ()
    ) -> AbstractContextManager[Executor]:
        """Return an executor for `worker_count` processes. `input_files` are local paths that the work refers to."""

    def download_sightings(
        self, sources: Sequence[SourceRow], settings: CollectSettings, results: ResultWriter
    ) -> None:
        """Download the pending sightings of `sources`, which are rows of `Source`, and count them in `results`."""

    def train_model(
        self, method: str, dataset_name: str, run_name: str, preset: str | None, overrides: Mapping[str, Any]
    ) -> Run:
        """Train or resume the run `run_name`, as `trainer.train.train_model` does."""


class LocalBackend:
    """Each method imports its own dependencies, so that `collect` does not load PyTorch."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def open_executor(
        self, worker_count: int | None, input_files: Sequence[str] = ()
    ) -> AbstractContextManager[Executor]:
        from app.jobs.local_executor import LocalExecutor

        return LocalExecutor(self._project.catalog, worker_count)

    def download_sightings(
        self, sources: Sequence[SourceRow], settings: CollectSettings, results: ResultWriter
    ) -> None:
        """Downloads are I/O-bound, so one event loop in this process runs them, without an executor."""
        from crawler.collect import download_locally

        download_locally(self._project, sources, settings, results)

    def train_model(
        self, method: str, dataset_name: str, run_name: str, preset: str | None, overrides: Mapping[str, Any]
    ) -> Run:
        from trainer.train import train_model

        return train_model(
            method,
            self._project.get_dataset_directory(dataset_name),
            self._project.get_run_directory(run_name),
            preset,
            overrides,
        )


def select_backend(project: Project) -> Backend:
    if project.cluster is None:
        return LocalBackend(project)
    from app.jobs.cluster.backend import ClusterBackend  # Celery and Redis are optional dependencies

    return ClusterBackend(project.cluster, project.urls.broker)
