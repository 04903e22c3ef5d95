"""Operations that the roster's tests share."""

from dataclasses import replace

from app.services import stages
from crawler import collect
from crawler.settings import CollectSettings
from curation import roster
from curation.datasets.freeze import freeze_dataset
from curation.enums import SourceRole
from curation.review import questions
from tests.support import http_server, projects
from tests.support.erasure_project import DEFAULT_SETTINGS


def add_photos(project, directory, relative_paths, role=SourceRole.WEB):
    """Write a distinct small image at each path, then add and collect `directory`."""
    files = {path: http_server.make_photo_bytes((directory.name, path)) for path in relative_paths}
    projects.add_and_collect(project, http_server.write_file_tree(directory, files), role)


def collect_sources(project):
    collect.collect_sources(project, CollectSettings())


def freeze_locally(project, name):
    """Curate and freeze in this process, also where the project is on a cluster."""
    projects.run_curation(project)
    settings = replace(DEFAULT_SETTINGS, freeze=replace(DEFAULT_SETTINGS.freeze, holdout=0, balance="none"))
    return freeze_dataset(
        project, name, stages.build_freeze_config(project, settings), projects.InlineExecutor(project)
    )


def get_person_id(project, name):
    with project.catalog.read() as connection:
        return roster.require_person_id(connection, name)


def list_names(project):
    return [person.name for person in http_server.list_person_rows(project)]


def get_owners(project):
    """Return each photo's current person, keyed by its directory and file name."""
    return {path: row["name"] for path, row in projects.get_rows_by_path(project).items()}


def decide_photos(project, paths, action, target_name=None):
    rows = projects.get_rows_by_path(project)
    with project.catalog.write() as connection:
        target_id = roster.get_or_create_person(connection, target_name) if target_name else None
        for path in paths:
            questions.decide_by_tag_id(connection, rows[path]["id"], action, target_id, "rita")
