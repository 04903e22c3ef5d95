"""Opens a project for an entry point: recovers from interrupted erasures, and closes the catalog on exit."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from curation.config.service_urls import ServiceUrls
from curation.maintenance.permissions import restrict_project_permissions
from curation.project import Project


@contextmanager
def open_project(root: Path, urls: ServiceUrls | None = None) -> Iterator[Project]:
    """Yield the project in `root`, with every erasure applied. `urls` defaults to those of the environment.

    On exit, with or without an exception, the catalog is checkpointed, so `root` can be copied or moved.
    """
    with closing(Project(root, urls)) as project:
        _recover_erasures(project)
        restrict_project_permissions(project)
        yield project


def _recover_erasures(project: Project) -> None:
    """The imports are deferred, because they are slow and most commands have nothing to recover."""
    if project.cluster and project.cluster.has_unapplied_erasures():
        from curation.erasure import files

        files.apply_remote_erasures(project, project.cluster)
    if project.catalog.has_unfinished_erasure():
        from curation.erasure import service

        service.resume_erasures(project)
