"""The state that the server's pages, routes and background thread share."""

from app.dashboard.background_refresh import BackgroundRefresher
from app.settings import ProjectSettings, load_settings
from curation.project import Project


class ServerContext:
    """One for each server."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.refresher = BackgroundRefresher(project, self.load_settings)

    def load_settings(self) -> ProjectSettings:
        """Return the current settings. They are not cached, because the file can be edited while the server runs."""
        return load_settings(self.project.root)
