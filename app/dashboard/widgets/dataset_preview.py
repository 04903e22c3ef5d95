"""Loads the cached preview of the next dataset for a page, and starts a task to refresh it when it is stale."""

from typing import cast

import streamlit as st

from app.dashboard.page_context import PageContext, PageId
from app.dashboard.widgets import elements, task_status
from app.tasks.queue import list_recent_tasks, start_task
from curation.catalog.tables.jobs import TaskState
from curation.datasets.preview import PREVIEW_CACHE_KEY, DatasetPreview, compute_preview_fingerprint
from curation.reports.statistics import read_cached_result

_MAX_AUTO_REFRESH_SECONDS = 20
"""A preview that took longer than this to compute is refreshed only on request."""
_BLOCKING_TASK_KINDS = ("preview", "collect", "schedule", "curate", "erase")


class CachedPreview(DatasetPreview):
    """What the `preview` task stores."""

    stamp: str
    """The project's fingerprint when the preview was computed."""
    seconds: float
    """How long it took to compute."""
    removed: dict[str, dict[str, int]]
    """The result of `count_removals_by_group`."""


def get_preview_signature(context: PageContext) -> object:
    """Return a value that changes when the preview becomes stale or is refreshed."""
    preview, fingerprint = _read_preview(context)
    return fingerprint, preview["stamp"] if preview else None


def load_preview(context: PageContext) -> CachedPreview | None:
    """Return the cached preview, even a stale one. If there is none, render the reason and return None."""
    if not context.has_kept_photos():
        hint = "This page shows what a dataset of the kept faces would look like."
        with elements.render_empty_state("No face is kept yet", hint):
            context.render_page_button(PageId.SOURCES, "Go to the sources")
        return None
    preview, fingerprint = _read_preview(context)
    with st.container():
        if preview is None or preview["stamp"] != fingerprint:
            _refresh_preview(context, preview, fingerprint)
    return preview


def _read_preview(context: PageContext) -> tuple[CachedPreview | None, str]:
    """Return the cached preview, and the fingerprint that a current one has as its `stamp`."""
    with context.project.catalog.read() as connection:
        preview = cast(CachedPreview | None, read_cached_result(connection, PREVIEW_CACHE_KEY))
        return preview, compute_preview_fingerprint(connection, context.settings)


def _refresh_preview(context: PageContext, preview: CachedPreview | None, fingerprint: str) -> None:
    """Start a preview task if it is cheap and has not been tried for `fingerprint`. Otherwise render a button."""
    recent_tasks = list_recent_tasks(context.project, "preview", count=1)
    previous_task = next((task for task in recent_tasks if task.arguments["stamp"] == fingerprint), None)
    is_busy = context.has_active_task(*_BLOCKING_TASK_KINDS) or (previous_task is not None and previous_task.is_active)
    is_cheap = preview is None or preview["seconds"] < _MAX_AUTO_REFRESH_SECONDS
    if is_cheap and not is_busy and previous_task is None:
        start_task(context.project, "preview", stamp=fingerprint)
        is_busy = True
    if is_busy:
        if preview is None:
            elements.render_notice("Working out what a dataset would hold. This page fills in when that is done.")
        return
    if previous_task and previous_task.state is TaskState.FAILED:
        task_status.render_outcome(context, previous_task)
    caption = "The project has changed since these figures were worked out." if preview else "No figures yet."
    with elements.create_row():
        elements.render_caption(caption)
        on_click = elements.create_callback(start_task, context.project, "preview", stamp=fingerprint)
        st.button("Update the figures", on_click=on_click)
