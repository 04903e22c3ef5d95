"""One handler for each kind of task. Each is idempotent, so it resumes after a stop or a crash."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from app.services import stages
from app.tasks.context import TaskContext
from app.tasks.scheduler import collect_due_sources
from crawler.registry import manage
from curation.catalog.tables.provenance import SubjectKind
from curation.catalog.tombstones import Tombstones
from curation.config import loader
from curation.datasets import preview
from curation.datasets.planner import plan_dataset
from curation.datasets.summary import describe_dataset
from curation.errors import FacemillError
from curation.project import Project
from curation.reports import statistics
from curation.reports.person_names import find_qualified_name
from curation.reports.removals import count_removals_by_group
from curation.text import plurals
from trainer import runs

if TYPE_CHECKING:
    from curation.erasure.service import ErasurePreview

_CPU_LOG_INTERVAL_STEPS = 4
_MAX_RUN_STEM_LENGTH = 72


def handle_collect(context: TaskContext, source_ids: list[int] | None = None, refresh: bool = False) -> None:
    """Collect, and then curate the new photos, even if a source failed."""
    from crawler.collect import SourcesFailedError

    with _refresh_statistics_on_exit(context.project):
        try:
            print(stages.collect_sources(context.project, context.settings.collect, source_ids, refresh))
        except SourcesFailedError as error:
            print(error.report)
            handle_curate(context)
            raise
    handle_curate(context)


def handle_schedule(context: TaskContext) -> None:
    """Collect and curate the sources that are due."""
    with _refresh_statistics_on_exit(context.project):
        report = collect_due_sources(context.project, context.settings.collect)
    if report:
        print(report)
        if report.stored_count:
            handle_curate(context)


def handle_remove_source(context: TaskContext, source_id: int) -> None:
    with _refresh_statistics_on_exit(context.project):
        manage.remove_source(context.project, source_id)
    print("Removed the source.")
    handle_curate(context)


def handle_curate(context: TaskContext) -> None:
    with _refresh_statistics_on_exit(context.project):
        analyzed_count = stages.curate_project(context.project, context.settings)
        print(f"Analysed {plurals.format_count(analyzed_count, 'new photo')}.")


def handle_dataset_preview(context: TaskContext, fingerprint: str) -> None:
    """Store what `freeze` would produce. The dashboard compares `fingerprint`, so as not to retry a failed preview."""
    started_at = time.monotonic()
    freeze_config = stages.build_freeze_config(context.project, context.settings)
    with context.project.catalog.read() as connection:
        values: dict[str, object] = {
            "stamp": preview.compute_preview_fingerprint(connection, context.settings),
            "removed": count_removals_by_group(connection, freeze_config.groups),
        }
        dataset_plan = plan_dataset(
            context.project, connection, freeze_config.model, freeze_config.freeze, freeze_config.groups
        )
        values |= preview.build_preview(connection, dataset_plan)
    with context.project.catalog.write() as connection:
        statistics.save_cached_result(
            connection, preview.PREVIEW_CACHE_KEY, values | {"seconds": time.monotonic() - started_at}
        )


def handle_freeze(context: TaskContext, dataset_name: str, overrides: dict[str, Any]) -> None:
    """`overrides` apply to the `[freeze]` settings. The reported fingerprint shows whether the dataset is current."""
    with _refresh_statistics_on_exit(context.project):
        stages.curate_project(context.project, context.settings)
    with context.project.catalog.read() as connection:
        context.progress.set_fingerprint(preview.compute_dataset_fingerprint(connection, context.settings))
    settings = loader.apply_overrides(context.settings, {"freeze": overrides})
    print(describe_dataset(stages.freeze_dataset(context.project, dataset_name, settings, curated=True)))


def handle_export(
    context: TaskContext, dataset_name: str, output_directory: str, export_format: str, **options: Any
) -> None:
    from curation.datasets.exports.writer import export_dataset

    worker_count = context.settings.curate.workers
    print(
        export_dataset(
            context.project, dataset_name, Path(output_directory), export_format, workers=worker_count, **options
        )
    )


def handle_erasure_preview(context: TaskContext, person_id: int) -> None:
    """Print what erasing a person would remove, and report the fingerprint that `handle_erase` requires."""
    erasure_preview = _build_erasure_preview(context, person_id)
    print(*erasure_preview.format_lines(), sep="\n")
    context.progress.set_fingerprint(_hash_erasure_preview(erasure_preview))


def handle_erase(context: TaskContext, person_id: int, expected_fingerprint: str) -> None:
    from curation.erasure import service

    erasure_preview = _build_erasure_preview(context, person_id)
    if _hash_erasure_preview(erasure_preview) != expected_fingerprint:
        raise FacemillError(
            "The project has changed since you were shown what would go, so nothing is erased. Ask again."
        )
    with _refresh_statistics_on_exit(context.project):
        report = service.execute_erasure(context.project, erasure_preview)
    with context.project.catalog.read() as connection:
        tombstones = Tombstones.load(connection)
    print(*map(tombstones.redact, report.format_lines()), sep="\n")  # this log is written after the erasure


def handle_train(
    context: TaskContext,
    method: str,
    dataset_name: str | None = None,
    preset: str | None = None,
    overrides: dict[str, Any] | None = None,
    run_name: str | None = None,
) -> None:
    """Without a `dataset_name`, freeze the project first. Without a `run_name` to resume, start a new run."""
    import torch

    from trainer import presets
    from trainer.summary import format_summary

    if dataset_name is None:
        with _refresh_statistics_on_exit(context.project):
            dataset_name = stages.freeze_dataset(context.project, None, context.settings).directory.name
    run_name = run_name or _generate_run_name(context.project, method, dataset_name)
    context.progress.set_run_name(run_name)
    defaults = {} if torch.cuda.is_available() else {"machine.log_steps": _CPU_LOG_INTERVAL_STEPS}
    merged_overrides = presets.merge_overrides(defaults, overrides or {})
    run = stages.train_model(context.project, method, dataset_name, run_name, preset, merged_overrides)
    print(format_summary(run))
    handle_curves(context, [run_name])


def handle_curves(context: TaskContext, run_names: list[str]) -> None:
    from trainer.evaluation.holdout_curves import write_curves

    for run_name in run_names:
        run = runs.read(context.project.get_run_directory(run_name))
        write_curves(context.project.get_dataset_directory(run.dataset), run)


def _generate_run_name(project: Project, method: str, dataset_name: str) -> str:
    """Return the first unused name of METHOD-DATASET, METHOD-DATASET-2 and so on."""
    stem = f"{method}-{dataset_name}"[:_MAX_RUN_STEM_LENGTH]
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in candidates if not project.get_run_directory(name).exists())


def _build_erasure_preview(context: TaskContext, person_id: int) -> ErasurePreview:
    with context.project.catalog.read() as connection:
        subject_text = find_qualified_name(connection, person_id)
    if subject_text is None:
        raise FacemillError(f"The person with id {person_id} is no longer in the project.")
    return stages.preview_erasure(context.project, subject_text, context.settings, SubjectKind.PERSON)


def _hash_erasure_preview(erasure_preview: ErasurePreview) -> str:
    person_ids = sorted(erasure_preview.subject.person_ids)
    return statistics.hash_values(
        person_ids, erasure_preview.photo_count, erasure_preview.photo_version, erasure_preview.last_erasure_id
    )


@contextmanager
def _refresh_statistics_on_exit(project: Project) -> Iterator[None]:
    try:
        yield
    finally:
        statistics.refresh_statistics(project)


@dataclass(frozen=True)
class TaskHandler:
    function: Callable[..., None]
    parameter_names: Mapping[str, str] = field(default_factory=dict)
    """The parameter of `function` for each key of the task's stored `arguments`."""


HANDLERS = {
    "collect": TaskHandler(handle_collect, {"sources": "source_ids", "refresh": "refresh"}),
    "schedule": TaskHandler(handle_schedule),
    "remove": TaskHandler(handle_remove_source, {"source": "source_id"}),
    "curate": TaskHandler(handle_curate),
    "preview": TaskHandler(handle_dataset_preview, {"stamp": "fingerprint"}),
    "freeze": TaskHandler(handle_freeze, {"name": "dataset_name", "options": "overrides"}),
    "export": TaskHandler(
        handle_export,
        {
            "name": "dataset_name",
            "out": "output_directory",
            "format": "export_format",
            "recipient": "recipient",
            "pseudonyms": "pseudonyms",
            "groups": "groups",
            "size": "size",
        },
    ),
    "reach": TaskHandler(handle_erasure_preview, {"person": "person_id"}),
    "erase": TaskHandler(handle_erase, {"person": "person_id", "stamp": "expected_fingerprint"}),
    "train": TaskHandler(
        handle_train,
        {
            "method": "method",
            "dataset": "dataset_name",
            "preset": "preset",
            "overrides": "overrides",
            "run": "run_name",
        },
    ),
    "curves": TaskHandler(handle_curves, {"names": "run_names"}),
}
"""By `task.kind`. The kinds and argument keys are stored in catalogs, so they never change."""


def call_handler(context: TaskContext, kind: str, arguments: Mapping[str, Any]) -> None:
    """Call the handler for a task's stored `kind` with its stored `arguments`."""
    if kind not in HANDLERS:
        raise FacemillError(f"Unknown task kind {kind!r}. The kinds are {', '.join(HANDLERS)}.")
    handler = HANDLERS[kind]
    unknown_keys = sorted(arguments.keys() - handler.parameter_names.keys())
    if unknown_keys:
        raise FacemillError(f"Unknown arguments {unknown_keys} for a task of kind {kind!r}.")
    handler.function(context, **{handler.parameter_names[key]: value for key, value in arguments.items()})
