"""Validates the arguments of a collect, freeze, export or training task, and starts it."""

import itertools
import os
from collections.abc import Mapping, Sequence

from app.settings import ProjectSettings
from app.tasks.queue import list_recent_tasks, start_task
from crawler.sources import SOURCE_CATEGORIES, SourceCategory
from curation.datasets import preview
from curation.errors import FacemillError
from curation.project import Project
from curation.reports.sources import SourceStatus
from trainer import presets, runs


def start_collection(project: Project, source: SourceStatus) -> None:
    """Collect `source`. A site or search service that was collected before is listed again, to find new photos."""
    is_remote_listing = SOURCE_CATEGORIES[source.kind] in (SourceCategory.SITE, SourceCategory.SEARCH)
    start_task(project, "collect", sources=[source.id], refresh=is_remote_listing and source.collected_at is not None)


def find_unused_dataset_name(project: Project) -> str:
    """Return the first of v1, v2, ... that names no dataset."""
    names = (f"v{number}" for number in itertools.count(1))
    return next(name for name in names if not project.get_dataset_directory(name).exists())


def find_current_dataset(project: Project, settings: ProjectSettings) -> str | None:
    """Return the name of the dataset that the last freeze task wrote, or None if the project has changed since."""
    tasks = list_recent_tasks(project, "freeze", count=1)
    if not tasks:
        return None
    with project.catalog.read() as connection:
        fingerprint = preview.compute_dataset_fingerprint(connection, settings)
    return str(tasks[0].arguments["name"]) if tasks[0].progress.fingerprint == fingerprint else None


def start_freeze(project: Project, name: str, overrides: Mapping[str, object]) -> None:
    """Freeze the new dataset `name`. `overrides` replace keys of the `[freeze]` settings."""
    if project.get_dataset_directory(name).exists():
        raise FacemillError(f"The dataset {name} exists, and never changes. Choose another name.")
    start_task(project, "freeze", name=name, options=dict(overrides))


def start_export(
    project: Project,
    name: str,
    export_format: str,
    *,
    output_directory: str | None,
    recipient: str | None,
    use_pseudonyms: bool,
    include_groups: bool,
) -> None:
    """Export the dataset `name`. `output_directory` is relative to the project, and defaults to one in exports/."""
    # Path.expanduser raises for an unknown user.
    expanded_directory = os.path.expanduser(output_directory or f"exports/{name}-{export_format}")  # noqa: PTH111
    start_task(
        project,
        "export",
        name=name,
        format=export_format,
        out=str(project.root / expanded_directory),
        recipient=recipient,
        pseudonyms=use_pseudonyms,
        groups=include_groups,
    )


def start_training(
    project: Project, methods: Sequence[str], dataset_name: str | None, preset: str, assignments: Sequence[str]
) -> None:
    """Start one task for each of `methods`, or none if the `KEY=VALUE` `assignments` are invalid for any of them.

    Without `dataset_name` the project is frozen first.
    """
    overrides = runs.resolve_init_path(presets.parse_overrides(None, assignments), project.runs_directory)
    for method in methods:
        presets.resolve_preset(method, preset, overrides)
    for method in methods:
        start_task(project, "train", method=method, dataset=dataset_name, preset=preset, overrides=overrides)


def resume_training(project: Project, run: runs.Run) -> None:
    """Continue `run` from its checkpoint, with its stored settings."""
    start_task(
        project,
        "train",
        method=run.method,
        dataset=run.dataset,
        preset=run.preset,
        overrides=run.settings,
        run=run.name,
    )
