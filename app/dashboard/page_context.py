"""The argument of every page's `render_page`."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property

import streamlit as st

from app.dashboard.background_refresh import BackgroundRefresher
from app.dashboard.server_context import ServerContext
from app.settings import ProjectSettings
from app.tasks.queue import TaskStatus, list_active_tasks
from curation.datasets.format import FrozenDataset
from curation.enums import PhotoState
from curation.project import Project
from curation.reports.statistics import CatalogStatistics, read_statistics


class PageId(StrEnum):
    """Identifies a page. The value is its URL path."""

    OVERVIEW = auto()
    PEOPLE = auto()
    SOURCES = auto()
    REVIEW = auto()
    BROWSE = auto()
    BALANCE = auto()
    CURRICULUM = auto()
    DATASETS = auto()
    TRAIN = auto()
    SETTINGS = auto()


@dataclass
class PageContext:
    """The project's state during one run of Streamlit's script. Each property is loaded at most once."""

    server: ServerContext
    pages: dict[PageId, st.Page] = field(default_factory=dict)

    @property
    def project(self) -> Project:
        return self.server.project

    @property
    def refresher(self) -> BackgroundRefresher:
        return self.server.refresher

    @cached_property
    def settings(self) -> ProjectSettings:
        return self.server.load_settings()

    @cached_property
    def statistics(self) -> CatalogStatistics:
        with self.project.catalog.read() as connection:
            return read_statistics(connection)

    @cached_property
    def active_tasks(self) -> list[TaskStatus]:
        """The queued and running tasks, oldest first."""
        return list_active_tasks(self.project)

    @cached_property
    def datasets(self) -> dict[str, FrozenDataset]:
        """The frozen datasets by name, newest first."""
        datasets = [FrozenDataset(directory) for directory in self.project.list_dataset_directories()]
        datasets.sort(key=lambda dataset: (dataset.info["created"], dataset.directory.name), reverse=True)
        return {dataset.directory.name: dataset for dataset in datasets}

    def has_active_task(self, *kinds: str) -> bool:
        return any(task.kind in kinds for task in self.active_tasks)

    def has_kept_photos(self) -> bool:
        return self.statistics.funnel.count_state(PhotoState.KEPT) > 0

    def render_page_button(self, page_id: PageId, label: str, primary: bool = True) -> None:
        """Render a button that navigates to `page_id`."""
        if st.button(label, type="primary" if primary else "secondary"):
            st.switch_page(self.pages[page_id])
