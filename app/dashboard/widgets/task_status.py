"""Shows the progress of active tasks, and the outcome of finished ones."""

from collections.abc import Callable

import streamlit as st

from app.dashboard import formatting
from app.dashboard.page_context import PageContext
from app.dashboard.widgets import elements
from app.tasks.queue import TaskError, TaskProgress, TaskStatus, list_recent_tasks, read_task_log, stop_task
from curation.catalog.tables.jobs import TaskErrorKind, TaskState

_TASK_TITLES = {
    "collect": "Collecting",
    "schedule": "Collecting",
    "remove": "Removing",
    "curate": "Curating",
    "preview": "Updating figures",
    "freeze": "Freezing",
    "export": "Exporting",
    "reach": "Finding their data",
    "erase": "Erasing",
    "train": "Training",
    "curves": "Measuring runs",
}
_NOTICE_STYLES: dict[TaskState, elements.Style] = {TaskState.FINISHED: "good", TaskState.STOPPED: "warning"}
_POLL_INTERVAL_SECONDS = 1
_MAX_LOG_LINES = 40


def render_active_tasks(context: PageContext, get_page_signature: Callable[[PageContext], object] | None) -> None:
    """Show the active tasks live. The page reruns when a task changes state, or when its signature changes."""

    def get_signature(current_context: PageContext) -> object:
        task_states = [(task.id, task.state, task.stop_requested) for task in current_context.active_tasks]
        return task_states, get_page_signature(current_context) if get_page_signature else None

    rendered_signature = get_signature(context)
    is_first_render = True

    @st.fragment(run_every=_POLL_INTERVAL_SECONDS)
    def render_panel() -> None:
        nonlocal is_first_render
        current_context = context if is_first_render else PageContext(context.server)
        if not is_first_render and get_signature(current_context) != rendered_signature:
            st.rerun()
        is_first_render = False
        for task in current_context.active_tasks:
            with elements.create_card(f"task-{task.id}"):
                _render_active_task(context, task)

    render_panel()


def render_last_outcome(context: PageContext, *kinds: str, show_success: bool = True) -> None:
    """Show the outcome of the latest task of `kinds`, if it has ended. Without `show_success`, only a failure."""
    with st.container():
        for task in list_recent_tasks(context.project, *kinds, count=1):
            if task.state is TaskState.FAILED or (show_success and not task.is_active):
                render_outcome(context, task)


def render_outcome(context: PageContext, task: TaskStatus) -> None:
    """Show how and when the inactive `task` ended, with its log."""
    log = read_task_log(context.project, task.id)
    time_text = formatting.format_relative_time(task.ended_at or task.created_at)
    heading = f"{get_task_title(task)} {task.state} {time_text}."
    if task.state is not TaskState.FAILED:
        elements.render_notice("\n".join([heading, *log.splitlines()[-_MAX_LOG_LINES:]]), _NOTICE_STYLES[task.state])
        return
    elements.render_notice(f"{heading} {_describe_error(task.error)}".strip(), "bad")
    if log:
        st.expander("Its log").code(log, language=None)


def get_task_title(task: TaskStatus) -> str:
    method_title = formatting.format_method(task.arguments.get("method", ""))
    return f"{_TASK_TITLES.get(task.kind, task.kind)} {method_title}".strip()


def _describe_error(error: TaskError | None) -> str:
    if error is None:
        return ""
    if error.kind is TaskErrorKind.KILLED:
        return "Its process was killed, perhaps for lack of memory or by a restart. Start it again, and it continues."
    return error.message or ""


def _render_active_task(context: PageContext, task: TaskStatus) -> None:
    with elements.create_row(gap="xxsmall"):
        elements.render_html('<span class="fm-name">{}</span>', get_task_title(task))
        if task.kind != "erase":
            label = "Stop" if task.kind == "train" else "Cancel"
            on_click = elements.create_callback(stop_task, context.project, task.id)
            st.button(label, key=f"stop-{task.id}", on_click=on_click, disabled=task.stop_requested, type="tertiary")
    if task.stop_requested:
        elements.render_caption("Stopping…")
    elif task.state is TaskState.QUEUED:
        elements.render_caption("Waiting…")
    elif task.progress.title is None:
        elements.render_caption("Working…")
    else:
        _render_progress(task.progress)


def _render_progress(progress: TaskProgress) -> None:
    count_text = f"{progress.completed:,} of {progress.total:,}" if progress.total else f"{progress.completed:,}"
    bar = elements.format_progress_bar(progress.completed, progress.total or progress.completed)
    time_text = ""
    if progress.remaining_seconds:
        time_text = f"About {formatting.format_duration(progress.remaining_seconds)} left"
    elements.render_html('{}<div class="fm-soft">{}<br>{}<br>{}</div>', bar, progress.title, count_text, time_text)
