"""Small real projects for tests."""

import shutil
from dataclasses import replace
from pathlib import Path

from app.settings import ProjectSettings, create_settings_file
from crawler.collect import collect_sources
from crawler.registry.add import add_source
from curation.catalog.database import iter_chunks
from curation.catalog.funnel import iter_photo_records
from curation.enums import SourceRole
from curation.project import Project
from curation.steps import pipeline
from tests.support import requirements


class InlineExecutor:
    """An `Executor` that works in the test's own process. `counts` receives how many ids each step had."""

    def __init__(self, project, counts=None):
        self._catalog = project.catalog
        self._counts = {} if counts is None else counts

    def run_step(self, step):
        with self._catalog.read() as connection:
            pending_ids = step.list_pending_ids(connection)
        for ids in iter_chunks(pending_ids, step.batch_size):
            with self._catalog.write() as connection:
                step.save_result(connection, ids, step.prepare_batch(connection, ids)())
        self._counts[step.name] = len(pending_ids)
        return len(pending_ids)

    def map_batches(self, function, batches, max_processes):
        yield from map(function, batches)


def add_and_collect(project, source_directory, role=SourceRole.WEB):
    add_source(project, str(source_directory), role)
    collect_sources(project, ProjectSettings().collect)


def run_curation(project, groups=None, counts=None, **overrides):
    """Curate with `overrides` of the [curate] settings, and return the photo records by `DIRECTORY/FILE`."""
    defaults = ProjectSettings()
    executor = InlineExecutor(project, counts)
    pipeline.run_curation(project, replace(defaults.curate, **overrides), groups or defaults.groups, executor)
    return get_rows_by_path(project)


def create_curated_project(root, roles_by_directory):
    """Create, collect and curate `root / "project"` from subdirectories of `root`, and close it for copying."""
    create_settings_file(root / "project")
    project = Project(root / "project")
    for directory_name, role in roles_by_directory.items():
        add_and_collect(project, root / directory_name, role)
    run_curation(project)
    project.catalog.engine.dispose()


def get_rows_by_path(project):
    with project.catalog.read() as connection:
        return {"/".join(Path(row["origin"]).parts[-2:]): row for row in iter_photo_records(connection)}


def copy_lfw_people(output_directory, person_count, photo_count=6, start=0):
    """Copy people of lfw/deep to `output_directory`, as `NAME/0.jpg` and so on, and return their names."""
    person_directories = [
        path
        for path in sorted(requirements.require_shared_path("faces/lfw/deep").iterdir())
        if len(list(path.iterdir())) >= 10
    ]
    selected_directories = person_directories[start : start + person_count]
    for person_directory in selected_directories:
        (output_directory / person_directory.name).mkdir(parents=True, exist_ok=True)
        for index, path in enumerate(sorted(person_directory.iterdir())[:photo_count]):
            shutil.copyfile(path, output_directory / person_directory.name / f"{index}.jpg")
    return [person_directory.name for person_directory in selected_directories]


def get_lfw_photo_path(name, index):
    return sorted(requirements.require_shared_path("faces/lfw/deep", name).iterdir())[index]
