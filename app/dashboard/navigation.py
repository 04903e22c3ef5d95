"""The registry of pages, and the layout around them: navigation, styles and active tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import streamlit as st

from app.dashboard.page_context import PageContext, PageId
from app.dashboard.server_context import ServerContext
from app.dashboard.static_files import read_static_file
from app.dashboard.views import (
    balance,
    browse,
    curriculum,
    datasets,
    overview,
    people,
    review,
    settings,
    sources,
    train,
)
from app.dashboard.widgets import elements, task_status
from app.dashboard.widgets.dataset_preview import get_preview_signature
from curation.errors import explain_error

_SIDEBAR_WIDTH = 232
_CURRENT_PAGE_KEY = "page"


@dataclass(frozen=True)
class PageDefinition:
    id: PageId
    title: str
    icon: str
    """The name of a Material Symbol."""
    render: Callable[[PageContext], None]
    get_signature: Callable[[PageContext], object] | None = None
    """Is polled while the page is open. The page reruns when the result changes."""


PAGES_BY_SECTION = {
    "": [PageDefinition(PageId.OVERVIEW, "Overview", "space_dashboard", overview.render_page, overview.get_signature)],
    "Collect": [
        PageDefinition(PageId.PEOPLE, "People", "group", people.render_page),
        PageDefinition(PageId.SOURCES, "Sources", "cloud_download", sources.render_page, sources.get_signature),
    ],
    "Curate": [
        PageDefinition(PageId.REVIEW, "Review", "fact_check", review.render_page),
        PageDefinition(PageId.BROWSE, "Browse", "grid_view", browse.render_page),
        PageDefinition(PageId.BALANCE, "Balance and masks", "masks", balance.render_page, get_preview_signature),
        PageDefinition(PageId.CURRICULUM, "Curriculum", "stairs", curriculum.render_page, get_preview_signature),
    ],
    "Build": [
        PageDefinition(PageId.DATASETS, "Datasets", "inventory_2", datasets.render_page),
        PageDefinition(PageId.TRAIN, "Train", "model_training", train.render_page, train.get_signature),
        PageDefinition(PageId.SETTINGS, "Settings", "tune", settings.render_page),
    ],
}
_PAGES_BY_TITLE = {page.title: page for pages in PAGES_BY_SECTION.values() for page in pages}


def render_dashboard(server: ServerContext) -> None:
    """Streamlit's script: render the sidebar and the selected page."""
    icon = read_static_file("icon.svg")
    # Set before the navigation, or Streamlit fetches the page's Material icon from Google for the browser tab.
    st.set_page_config(page_icon=icon, layout="wide", initial_sidebar_state=_SIDEBAR_WIDTH)
    context = PageContext(server)
    page = _render_navigation(context)
    st.set_page_config(f"{page.title} · Facemill")
    st.logo(read_static_file("logo.svg"), size="large", icon_image=icon)
    st.html(f"<style>{read_static_file('page.css')}</style>")
    if st.session_state.get(_CURRENT_PAGE_KEY) != page.title:
        st.session_state[_CURRENT_PAGE_KEY] = page.title
        elements.clear_flash_message()
    with elements.handle_user_errors():
        with st.sidebar:
            task_status.render_active_tasks(context, _PAGES_BY_TITLE[page.title].get_signature)
            elements.render_caption(f"Project: {context.project.root.name}")
        page.run()


def render_script_error(error: Exception) -> bool:
    """Show a message for an uncaught `error`. Returns True, which suppresses Streamlit's own display of it."""
    message = explain_error(error)
    if message is None:
        message = "This page raised an internal error. The server's terminal has the traceback."
    elements.render_notice(message, "bad")
    return True


def _render_navigation(context: PageContext) -> st.Page:
    """Fill `context.pages`, render the menu and return the selected page."""
    for page in _PAGES_BY_TITLE.values():
        context.pages[page.id] = st.Page(
            partial(page.render, context),
            title=page.title,
            icon=f":material/{page.icon}:",
            url_path=page.id.value,
            default=page.id is PageId.OVERVIEW,
        )
    menu = {section: [context.pages[page.id] for page in pages] for section, pages in PAGES_BY_SECTION.items()}
    return st.navigation(menu, expanded=True)
