"""The pipeline's stages, as the command line and the background tasks call them.

Each stage imports its own dependencies, so that a command loads only those that it uses.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from app.jobs.backend import select_backend
from app.jobs.retry import retry_with_backoff
from curation.project import Project, validate_name
from curation.runtime.progress import print_notice

if TYPE_CHECKING:
    from app.settings import ProjectSettings
    from crawler.collect import CollectReport
    from crawler.settings import CollectSettings
    from curation.config.settings import CurateSettings
    from curation.datasets.format import FrozenDataset
    from curation.datasets.freeze import Recipe
    from curation.erasure.service import ErasurePreview, SubjectKind
    from curation.steps.executor import Executor
    from trainer.runs import Run


def collect_sources(
    project: Project, settings: CollectSettings, source_ids: Collection[int] | None = None, refresh: bool = False
) -> CollectReport:
    """Collect pending photos. Even on a cluster, this process lists the sources and reads local files."""
    from crawler.collect import collect_sources

    download_sightings = select_backend(project).download_sightings
    return retry_with_backoff(partial(collect_sources, project, settings, source_ids, refresh, download_sightings))


def curate_project(project: Project, settings: ProjectSettings) -> int:
    """Curate, apply `curate.retention_days`, and return the number of photos that were analyzed."""
    from curation.erasure import retention
    from curation.steps.pipeline import run_curation

    def run_stage() -> int:
        curate_settings = prepare_embedder(project, settings.curate)
        with open_curate_executor(project, curate_settings) as executor:
            analyzed_count = run_curation(project, curate_settings, settings.groups, executor)
        expired_count = retention.expire_dropped_photos(project, settings.curate.retention_days)
        if expired_count:
            print_notice(f"Deleted {expired_count:,} dropped photos that were past curate.retention_days.")
        return analyzed_count

    return retry_with_backoff(run_stage)


def freeze_dataset(
    project: Project, name: str | None, settings: ProjectSettings, curated: bool = False
) -> FrozenDataset:
    """Freeze a dataset. Unless the caller has just `curated`, curate first, so that it reflects every change."""
    from curation.datasets.freeze import freeze_dataset

    def run_stage() -> FrozenDataset:
        input_files = [settings.mask.texture] if settings.mask.texture else []
        with select_backend(project).open_executor(settings.curate.workers, input_files) as executor:
            embedder = resolve_embedder(project, settings.curate).embedder
            embedder_path = None if embedder == "dlib" else Path(embedder)
            return freeze_dataset(project, name, build_freeze_config(project, settings), executor, embedder_path)

    if name:
        validate_name(name, "dataset")
    if not curated:
        curate_project(project, settings)
    return retry_with_backoff(run_stage)


def train_model(
    project: Project, method: str, dataset_name: str, run_name: str, preset: str | None, overrides: Mapping[str, Any]
) -> Run:
    """Train or resume the run `run_name`, on a worker if the project is on a cluster."""
    return select_backend(project).train_model(method, dataset_name, run_name, preset, overrides)


def preview_erasure(
    project: Project,
    subject_text: str,
    settings: ProjectSettings,
    kind: SubjectKind | None = None,
    by_face: bool = True,
) -> ErasurePreview:
    """Return what erasing `subject_text` would remove, which `curation.erasure.service.execute_erasure` takes."""
    from curation.erasure import service

    search_settings = prepare_embedder(project, settings.curate) if by_face else None
    with open_curate_executor(project, search_settings or settings.curate) as executor:
        return service.preview_erasure(project, subject_text, kind, search_settings, executor)


def build_freeze_config(project: Project, settings: ProjectSettings) -> Recipe:
    """Return the settings that determine a dataset, with the embedder resolved to its model name."""
    from curation.datasets.freeze import Recipe
    from curation.faces.embedding import embedders

    model = embedders.get_model_name(resolve_embedder(project, settings.curate).embedder)
    return Recipe(model, settings.freeze, settings.groups, settings.mask)


def resolve_embedder(project: Project, settings: CurateSettings) -> CurateSettings:
    """Replace an `embedder` that is a name, or a path relative to the project, with its ONNX file's path."""
    from curation.faces.embedding import embedders

    if settings.embedder == embedders.DLIB_MODEL_NAME:
        return settings
    from trainer.evaluation.models import resolve_model

    project_path = project.root / settings.embedder
    embedder = str(project_path) if project_path.is_file() else settings.embedder
    return replace(settings, embedder=resolve_model(embedder, project.get_run_directory))


def prepare_embedder(project: Project, settings: CurateSettings) -> CurateSettings:
    """Return the result of `resolve_embedder`. Raises FacemillError if the embedder fails its self-test."""
    from curation.faces.embedding import embedders, model_cache

    resolved_settings = resolve_embedder(project, settings)
    if settings.embedder != embedders.DLIB_MODEL_NAME:
        embedders.run_self_test(resolved_settings.embedder).require_pass(settings.embedder)
        model_cache.ensure_fastest_runtime(Path(resolved_settings.embedder))  # once, before the workers need it
    return resolved_settings


@contextmanager
def open_curate_executor(project: Project, settings: CurateSettings) -> Iterator[Executor]:
    """Yield an executor whose workers can read `settings.embedder`, which must be resolved already.

    Local workers run an ONNX embedder on the GPU if there is one. A cluster's workers have their own GPU processes.
    """
    from curation.faces.embedding.gpu_server import serve_embedders

    input_files = [] if settings.embedder == "dlib" else [settings.embedder]
    with (
        serve_embedders() if input_files and project.cluster is None else nullcontext(),
        select_backend(project).open_executor(settings.workers, input_files) as executor,
    ):
        yield executor
