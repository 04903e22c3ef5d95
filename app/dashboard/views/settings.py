"""The Settings page: edits the project's `facemill.toml`."""

import streamlit as st

from app.dashboard.page_context import PageContext
from app.dashboard.widgets import elements
from app.services.settings_file import read_settings_file, save_settings_file
from curation.layout import SETTINGS_FILE


def render_page(context: PageContext) -> None:
    text = read_settings_file(context.project.root)
    key = f"settings-{hash(text)}"  # A changed file changes the key, which resets the text area.
    with st.form("settings", border=False):
        # The button is beside the flash message, so both are visible in a window of any height.
        with elements.create_row(vertical_alignment="top"):
            subtitle = (
                f"The project's {SETTINGS_FILE}. It is checked before it is saved, and counts from the next task."
            )
            elements.render_title("Settings", subtitle)
            st.form_submit_button("Save", type="primary", on_click=elements.create_callback(_save_text, context, key))
        st.text_area(SETTINGS_FILE, text, key=key, label_visibility="collapsed")


def _save_text(context: PageContext, key: str) -> str:
    save_settings_file(context.project.root, st.session_state[key])
    context.refresher.request_refresh()
    return "Saved."
