"""The Curriculum page: the order in which web photos enter the webly method's training."""

import streamlit as st

from app.dashboard.page_context import PageContext, PageId
from app.dashboard.widgets import charts, components, dataset_preview, elements
from app.dashboard.widgets.components import CurriculumEdit
from curation.catalog import curriculum
from curation.datasets.preview import list_stage_previews
from curation.reports.curriculum_edits import has_curriculum_edits
from curation.reports.search import search_people
from trainer import presets

_MAX_NAME_MATCHES = 20


def render_page(context: PageContext) -> None:
    _render_header(context)
    preview = dataset_preview.load_preview(context)
    if not preview:
        return
    if sum(preview["free"]) + sum(preview["pinned"]) == 0:
        hint = "The curriculum orders the photos of web sources. Clean ones are all used from the start."
        with elements.render_empty_state("No web photo to put in order", hint):
            context.render_page_button(PageId.SOURCES, "Add a web source")
        return
    with context.project.catalog.read() as connection:
        stages = list_stage_previews(connection, preview)
    components.render_curriculum_board(stages, lambda edit: elements.create_callback(_apply_edit, context, edit)())
    pacing_column, pin_column = st.columns([2, 1])
    with pacing_column, elements.create_card("pacing"):
        elements.render_heading("Pacing")
        default_pace = presets.resolve_preset("webly", "quick", {}).webly.pace
        charts.render_pacing_chart([stage.photo_count for stage in stages], default_pace)
    with pin_column, elements.create_card("pinning"):
        elements.render_heading("Pin a person", "Or drag a face above to another stage, or click it.")
        _render_pin_form(context, len(stages))


def _render_header(context: PageContext) -> None:
    with context.project.catalog.read() as connection:
        has_edits = has_curriculum_edits(connection)
    with elements.create_row(vertical_alignment="top"):
        subtitle = "The webly method takes in web photos stage by stage. A change counts from the next freeze."
        elements.render_title("Curriculum", subtitle)
        on_reset = elements.create_callback(_reset_curriculum, context)
        st.button("Reset", help="Back to easy first, with no pins.", on_click=on_reset, disabled=not has_edits)


def _render_pin_form(context: PageContext, stage_count: int) -> None:
    name_query = st.text_input("Name", placeholder="Find by name", label_visibility="collapsed").strip()
    if not name_query:
        return
    with context.project.catalog.read() as connection:
        names_by_id = {person.id: person.name for person in search_people(connection, name_query, _MAX_NAME_MATCHES)}
    person_id = st.selectbox(
        "Person",
        names_by_id,
        format_func=names_by_id.__getitem__,
        label_visibility="collapsed",
        placeholder="Nobody matches",
    )
    with elements.create_row():
        stage = st.selectbox(
            "Stage", range(stage_count), format_func=lambda index: f"Stage {index + 1}", label_visibility="collapsed"
        )
        on_pin = elements.create_callback(_apply_edit, context, CurriculumEdit(person=person_id, stage=stage))
        st.button("Pin", on_click=on_pin, disabled=not names_by_id)


def _apply_edit(context: PageContext, edit: CurriculumEdit) -> None:
    stage_count = context.settings.freeze.stages
    with context.project.catalog.write() as connection:
        if "order" in edit:
            curriculum.save_stage_order(connection, edit["order"], stage_count)
        elif "tag" in edit:
            person_id, sha256 = curriculum.find_pin_key(connection, edit["tag"])
            curriculum.save_pin(connection, person_id, sha256, edit["stage"], stage_count)
        else:
            curriculum.save_pin(connection, edit["person"], "", edit["stage"], stage_count)


def _reset_curriculum(context: PageContext) -> None:
    with context.project.catalog.write() as connection:
        curriculum.reset_curriculum(connection)
