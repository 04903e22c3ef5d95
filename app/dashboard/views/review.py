"""The Review page: the review queues."""

import streamlit as st

from app.dashboard.page_context import PageContext, PageId
from app.dashboard.widgets import components, elements
from app.tasks.queue import start_task
from curation.enums import PhotoState
from curation.review.queues import ReviewQueue


def render_page(context: PageContext) -> None:
    funnel = context.statistics.funnel
    nonempty_queues = [queue for queue, length in context.statistics.queue_lengths.items() if length]
    if funnel.total_count == funnel.count_state(PhotoState.PENDING) and not nonempty_queues:
        elements.render_title("Review")
        hint = "Whatever curation is unsure of comes here, once photos are collected."
        with elements.render_empty_state("Nothing to review yet", hint):
            context.render_page_button(PageId.SOURCES, "Go to the sources")
        return
    with elements.create_row(vertical_alignment="top"):
        elements.render_title("Review")
        st.button(
            "Curate again",
            help="Curation learns from your decisions, and may then settle other doubts by itself.",
            on_click=elements.create_callback(start_task, context.project, "curate"),
            disabled=context.has_active_task("curate"),
        )
    default_queue = nonempty_queues[0] if nonempty_queues else ReviewQueue.LABELS
    # Fixed for the session, because the grid reloads and loses its undo stack whenever its data changes.
    components.render_review_grid(st.session_state.setdefault("initial-queue", default_queue))
