"""The Overview page: the next step, the funnel and the last failure."""

import streamlit as st

from app.dashboard import formatting
from app.dashboard.api.routes import build_face_url
from app.dashboard.page_context import PageContext, PageId
from app.dashboard.widgets import elements, task_status
from app.dashboard.widgets.elements import STATE_COLORS, BarSegment
from app.tasks.queue import start_task
from curation.catalog.funnel import Funnel
from curation.enums import PhotoState, Reason
from curation.reports import photo_details
from curation.text import plurals
from trainer.runs import list_runs

_EXAMPLE_FACE_COUNT = 8
_STATE_ORDER = (PhotoState.KEPT, PhotoState.REVIEW, PhotoState.DROPPED, PhotoState.FAILED, PhotoState.PENDING)
_PIPELINE_TASK_KINDS = ("collect", "schedule", "curate", "freeze", "train")


def get_signature(context: PageContext) -> object:
    return context.statistics


def render_page(context: PageContext) -> None:
    elements.render_title("Overview")
    funnel = context.statistics.funnel
    if not funnel.total_count and not context.active_tasks:
        hint = (
            "Add a folder of photos, a list of URLs, a web page or a search service. Facemill collects and checks them."
        )
        with elements.render_empty_state("Start with a source of photos", hint):
            context.render_page_button(PageId.SOURCES, "Add a source")
        return
    with elements.create_card("next"), elements.create_row():
        _render_next_step(context)
    _render_state_totals(funnel)
    with st.container(gap="xsmall"):
        for state in _STATE_ORDER:
            for (row_state, reason), count in funnel.counts.most_common():
                if row_state is state:
                    _render_reason_row(context, state, reason, count)
    if context.statistics.noise:
        elements.render_notice(str(context.statistics.noise))
    task_status.render_last_outcome(context, *_PIPELINE_TASK_KINDS, show_success=False)


def _render_state_totals(funnel: Funnel) -> None:
    counts = {state: funnel.count_state(state) for state in _STATE_ORDER}
    state_metrics = [
        (elements.format_color_label(STATE_COLORS[state], formatting.STATE_LABELS[state]), f"{count:,}")
        for state, count in counts.items()
        if count or state is not PhotoState.PENDING
    ]
    metrics = [("Found", f"{funnel.total_count:,}"), *state_metrics, ("People kept", f"{funnel.person_count:,}")]
    elements.render_metrics(metrics)
    bar = elements.format_stacked_bar(BarSegment(count, STATE_COLORS[state]) for state, count in counts.items())
    elements.render_html("{}", bar)


def _render_reason_row(context: PageContext, state: PhotoState, reason: Reason | None, count: int) -> None:
    """Render the `count` of photos with one verdict, a link to them under Browse, and example faces."""
    with context.project.catalog.read() as connection:
        face_ids = photo_details.list_example_faces(connection, state, reason, _EXAMPLE_FACE_COUNT)
    state_label = formatting.STATE_LABELS[state]
    query_params = {"state": state.value}
    if reason:
        query_params["reason"] = reason.value
    columns = st.columns([1.1, 2.5, 3.6, 4.6], vertical_alignment="center")
    count_column, link_column, caption_column, thumbnail_column = columns
    with count_column:
        count_label = elements.format_color_label(STATE_COLORS[state], f"{count:,}")
        elements.render_html('<span class="fm-name" title="{}">{}</span>', state_label, count_label)
    with link_column:
        link_label = formatting.format_reason(reason) if reason else "Kept"
        st.page_link(context.pages[PageId.BROWSE], label=link_label, query_params=query_params)
    with caption_column:
        elements.render_caption(f"{state_label}: {formatting.explain_reason(reason)}" if reason else "Ready to freeze")
    with thumbnail_column:
        elements.render_thumbnails(map(build_face_url, face_ids), size_pixels=48 if face_ids else 0)


def _render_next_step(context: PageContext) -> None:
    """Render the first step of the pipeline that has work left, with a button for it."""
    project = context.project
    counts = context.statistics.funnel.counts
    pipeline_tasks = [task for task in context.active_tasks if task.kind in _PIPELINE_TASK_KINDS]
    if pipeline_tasks:
        heading = f"{task_status.get_task_title(pipeline_tasks[0])} is under way"
        elements.render_heading(heading, "It goes on if you close this page or stop the dashboard.")
    elif count := counts[PhotoState.PENDING, Reason.NOT_COLLECTED]:
        elements.render_heading("Next: collect", f"{plurals.format_photo_count(count)} to fetch and check.")
        st.button("Collect now", type="primary", on_click=elements.create_callback(start_task, project, "collect"))
    elif count := counts[PhotoState.PENDING, Reason.NOT_CURATED]:
        elements.render_heading("Next: curate", f"{plurals.format_photo_count(count)} to search for faces and check.")
        st.button("Curate now", type="primary", on_click=elements.create_callback(start_task, project, "curate"))
    elif count := sum(context.statistics.queue_lengths.values()):
        caption = f"{plurals.format_count(count, 'question')} for you. Training need not wait for the answers."
        elements.render_heading("Next: review", caption)
        context.render_page_button(PageId.TRAIN, "Train", primary=False)
        context.render_page_button(PageId.REVIEW, "Review")
    elif not context.has_kept_photos():
        elements.render_heading("Next: add photos", "None is kept so far. The reasons are below.")
        context.render_page_button(PageId.SOURCES, "Add a source")
    elif not any(run.model for run in list_runs(project.runs_directory)):
        elements.render_heading("Next: train", "One click freezes a dataset and trains a model on it.")
        context.render_page_button(PageId.TRAIN, "Train")
    else:
        elements.render_heading("Your model is ready", "Download it, or compare it with other runs.")
        context.render_page_button(PageId.TRAIN, "See the runs")
