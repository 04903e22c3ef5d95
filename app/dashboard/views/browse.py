"""The Browse page: filters photos, and erases a person."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app.dashboard import formatting
from app.dashboard.page_context import PageContext, PageId
from app.dashboard.widgets import components, elements, task_status
from app.tasks.queue import TaskStatus, get_task, read_task_log, start_task
from curation.catalog.groups import UNKNOWN_GROUP
from curation.catalog.tables.jobs import TaskState
from curation.reports.search import QUALITY_FILTERS, PersonRow, PhotoFilter, search_people
from curation.reports.sources import list_source_statuses

_MAX_NAME_MATCHES = 50
_MASK_LABELS = {False: "Bare", True: "Masked"}
_ERASURE_TASK_KEY = "erasure-task-id"


def render_page(context: PageContext) -> None:
    elements.render_title("Browse")
    if _ERASURE_TASK_KEY in st.session_state:
        _render_erasure(context, st.session_state[_ERASURE_TASK_KEY])
        return
    if not context.statistics.funnel.total_count:
        hint = "Every photo that a source lists appears here, with what became of it and why."
        with elements.render_empty_state("No photos yet", hint):
            context.render_page_button(PageId.SOURCES, "Add a source")
        return
    name_column, *filter_columns = st.columns([1.5, 1, 1.3, 1.2, 1, 0.9, 1], gap="xsmall")
    name_query = name_column.text_input("Person", placeholder="Find by name", key="browse-person").strip()
    photo_filter = _render_filters(context, filter_columns)
    with st.container():
        person = _render_person_picker(context, name_query) if name_query else None
    if person:
        components.render_browse_grid(replace(photo_filter, person=person.id))
    elif not name_query:
        components.render_browse_grid(photo_filter)


def _render_filters(context: PageContext, columns: Sequence[DeltaGenerator]) -> PhotoFilter:
    state_column, reason_column, source_column, group_column, mask_column, quality_column = columns
    verdicts = context.statistics.funnel.counts.keys()
    selected_state = _render_select(state_column, "State", formatting.STATE_LABELS)
    reason_labels = {
        reason: formatting.format_reason(reason)
        for state, reason in verdicts
        if reason and selected_state in (None, state)
    }
    selected_reason = _render_select(reason_column, "Reason", reason_labels)
    matching_states = [state for state, reason in verdicts if reason and reason is selected_reason]
    if len(matching_states) == 1:
        selected_state = matching_states[0]  # The search can use an index only if it has both.
    group_names = [*context.settings.groups.names, *sorted(context.refresher.group_names), UNKNOWN_GROUP]
    return PhotoFilter(
        state=selected_state,
        reason=selected_reason,
        source=_render_select(source_column, "Source", _get_source_labels(context)),
        group=_render_select(group_column, "Group", {name: name for name in group_names}),
        masked=_render_select(mask_column, "Mask", _MASK_LABELS),
        quality=_render_select(quality_column, "Quality", {name: name for name in QUALITY_FILTERS}),
    )


def _get_source_labels(context: PageContext) -> dict[int, str]:
    """Label each source with its id and the last component of its location."""
    with context.project.catalog.read() as connection:
        sources = list_source_statuses(connection)
    return {source.id: f"{source.id}: {source.location.rstrip('/').rpartition('/')[2]}" for source in sources}


def _render_select[T](column: DeltaGenerator, label: str, option_labels: Mapping[T, str]) -> T | None:
    """Render an optional filter. The URL query parameter named `label`, in lowercase, preselects an option."""
    key = f"browse-{label}"
    query_value = st.query_params.pop(label.lower(), None)
    for option in option_labels:
        if str(option) == query_value:
            st.session_state[key] = option
    return column.selectbox(
        label, list(option_labels), index=None, format_func=option_labels.__getitem__, key=key, placeholder="Any"
    )


def _render_person_picker(context: PageContext, name_query: str) -> PersonRow | None:
    """Render a menu of the people who match `name_query`, and return the selected one."""
    with context.project.catalog.read() as connection:
        people = {person.id: person for person in search_people(connection, name_query, _MAX_NAME_MATCHES)}
    if not people:
        elements.render_notice("Nobody on the roster has that in their name.")
        return None
    with elements.create_row():
        person_id = st.selectbox(
            "Matching people",
            list(people),
            format_func=lambda option: _format_person(people[option]),
            label_visibility="collapsed",
            width=320,
        )
        caption = f"Group: {context.refresher.groups.get(person_id, UNKNOWN_GROUP)}."
        if len(people) == _MAX_NAME_MATCHES:
            caption = f"At least {len(people)} names match. {caption}"
        elif len(people) > 1:
            caption = f"{len(people)} names match. {caption}"
        elements.render_caption(caption)
        st.button("Erase this person…", on_click=elements.create_callback(_start_erasure_preview, context, person_id))
    return people[person_id]


def _format_person(person: PersonRow) -> str:
    return f"{person.name} ({person.wikidata})" if person.wikidata else person.name


def _render_erasure(context: PageContext, task_id: int) -> None:
    """Render either task of an erasure: `reach`, which lists what would be erased, or `erase` after confirmation."""
    task = get_task(context.project, task_id)
    needs_confirmation = task.kind == "reach" and task.state is TaskState.FINISHED
    with elements.create_card("erasure"):
        st.header("Erase a person", anchor=False)
        if task.is_active:
            elements.render_notice(f"{task_status.get_task_title(task)}…")
        elif needs_confirmation:
            elements.render_notice(read_task_log(context.project, task_id), "warning")
        else:
            task_status.render_outcome(context, task)
        is_confirmed = needs_confirmation and st.checkbox("I understand that this cannot be undone.")
        with elements.create_row():
            if needs_confirmation:
                on_erase = elements.create_callback(_start_erasure, context, task)
                st.button("Erase for good", type="primary", disabled=not is_confirmed, on_click=on_erase)
            st.button("Back to the photos", on_click=elements.create_callback(_close_erasure))


def _start_erasure_preview(context: PageContext, person_id: int) -> None:
    st.session_state[_ERASURE_TASK_KEY] = start_task(context.project, "reach", person=person_id)


def _start_erasure(context: PageContext, preview_task: TaskStatus) -> None:
    arguments = preview_task.arguments | {"stamp": preview_task.progress.fingerprint}
    st.session_state[_ERASURE_TASK_KEY] = start_task(context.project, "erase", **arguments)


def _close_erasure() -> None:
    del st.session_state[_ERASURE_TASK_KEY]
