"""The People page: imports, searches and edits the roster."""

import tempfile
from pathlib import Path
from typing import cast

import streamlit as st

from app.dashboard.api.routes import build_face_url
from app.dashboard.page_context import PageContext, PageId
from app.dashboard.widgets import elements
from curation.catalog.groups import UNKNOWN_GROUP
from curation.enums import PhotoState
from curation.errors import FacemillError
from curation.reports import photo_details
from curation.reports.search import PersonRow, search_people
from curation.roster import (
    MAX_NAME_LENGTH,
    ImportReport,
    PersonEdit,
    PersonRecord,
    edit_people,
    import_records,
    import_roster,
    split_cell,
)
from curation.text import plurals

_PAGE_SIZE = 25
_MAX_PROBLEMS = 10
_MAX_SUFFIX_LENGTH = 12
_TABLE_VERSION_KEY = "roster-version"
_COLUMNS = {
    "face": st.column_config.ImageColumn("", width=50),
    "name": st.column_config.TextColumn("Name", max_chars=MAX_NAME_LENGTH, required=True),
    "aliases": st.column_config.TextColumn("Aliases", help="Separated by semicolons"),
    "declared_group": st.column_config.TextColumn("Declared group"),
    "nationality": st.column_config.TextColumn("Nationality"),
    "wikidata": st.column_config.TextColumn("Wikidata id"),
    "group": st.column_config.TextColumn("Group in use", disabled=True),
    "kept": st.column_config.NumberColumn("Kept", disabled=True),
    "review": st.column_config.NumberColumn("To review", disabled=True),
}


def render_page(context: PageContext) -> None:
    subtitle = "Facemill collects photos of these people only. A folder or a URL list adds its own names."
    elements.render_title("People", subtitle)
    person_count = context.statistics.person_count
    with st.expander("Add people", expanded=not person_count):
        _render_import_forms(context)
    if not person_count:
        hint = "Add people above, or go straight to a source that names them."
        with elements.render_empty_state("Nobody is on the roster yet", hint):
            context.render_page_button(PageId.SOURCES, "Add a source", primary=False)
        return
    with elements.create_row(vertical_alignment="bottom"):
        label = f"Find among {plurals.format_person_count(person_count)}"
        name_query = st.text_input(label, placeholder="Name", width=320)
        offset = elements.render_pagination(person_count, _PAGE_SIZE, key=f"roster-page-{name_query}")
        elements.render_caption("Double-click a cell to change it. The change is saved at once.")
    _render_roster_table(context, name_query, offset)


def _render_roster_table(context: PageContext, name_query: str, offset: int) -> None:
    with context.project.catalog.read() as connection:
        people = search_people(connection, name_query, _PAGE_SIZE, offset)
        photo_counts = photo_details.count_photos_by_state(connection, [person.id for person in people])
        face_ids = {person.id: photo_details.list_person_faces(connection, person.id, 1) for person in people}
    if not people:
        elements.render_notice("Nobody of that name is on this page.")
        return
    rows = [
        {
            "face": build_face_url(face_ids[person.id][0]) if face_ids[person.id] else "",
            "name": person.name,
            "aliases": "; ".join(person.aliases),
            "declared_group": person.declared_group or "",
            "nationality": person.nationality or "",
            "wikidata": person.wikidata or "",
            "group": context.refresher.groups.get(person.id, UNKNOWN_GROUP),
            "kept": photo_counts.get((person.id, PhotoState.KEPT), 0),
            "review": photo_counts.get((person.id, PhotoState.REVIEW), 0),
        }
        for person in people
    ]
    key = f"roster-{st.session_state.setdefault(_TABLE_VERSION_KEY, 0)}"
    on_change = elements.create_callback(_save_edits, context, people, key)
    st.data_editor(
        rows, column_config=_COLUMNS, key=key, on_change=on_change, row_height=42, height="content", placeholder=""
    )


def _save_edits(context: PageContext, people: list[PersonRow], key: str) -> str:
    st.session_state[_TABLE_VERSION_KEY] += 1  # A new key clears the table's pending edits, even if saving fails.
    edited_rows = st.session_state[key]["edited_rows"]
    edit_people(context.project, {people[index].id: _parse_cells(cells) for index, cells in edited_rows.items()})
    context.refresher.request_refresh()
    return "Saved."


def _parse_cells(cells: dict[str, str | None]) -> PersonEdit:
    """Convert a row's edited `cells`. The editable columns are named for the keys of `PersonEdit`."""
    edit = cast(PersonEdit, {column: text or "" for column, text in cells.items()})
    if "aliases" in cells:
        edit["aliases"] = split_cell(cells["aliases"] or "")
    return edit


def _render_import_forms(context: PageContext) -> None:
    upload_column, text_column = st.columns(2, gap="large")
    with upload_column.form("upload", clear_on_submit=True, border=False):
        label = "A table with the column name, and optionally aliases, group, nationality and wikidata"
        st.file_uploader(label, key="roster-file")
        st.form_submit_button("Import the file", on_click=elements.create_callback(_import_file, context))
    with text_column.form("typed", clear_on_submit=True, border=False):
        st.text_area("Or names, one on each line", key="roster-names", height=68)
        st.form_submit_button("Add the names", on_click=elements.create_callback(_import_names, context))


def _import_file(context: PageContext) -> str:
    upload = st.session_state["roster-file"]
    if not upload:
        raise FacemillError("Choose a file first.")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "roster" + Path(upload.name).suffix[:_MAX_SUFFIX_LENGTH])
        path.write_bytes(upload.getvalue())
        try:
            report = import_roster(context.project, path)
        except FacemillError as error:
            raise FacemillError(str(error).replace(str(path), "The file")) from error
    return _finish_import(context, report)


def _import_names(context: PageContext) -> str:
    lines = enumerate(st.session_state["roster-names"].splitlines(), 1)
    records = [PersonRecord(line, line_number=line_number) for line_number, line in lines if line.strip()]
    if not records:
        raise FacemillError("Type a name first.")
    return _finish_import(context, import_records(context.project, records))


def _finish_import(context: PageContext, report: ImportReport) -> str:
    """Refresh the statistics, and return the flash message for `report`."""
    context.refresher.request_refresh()
    lines = [str(report), *report.problems[:_MAX_PROBLEMS]]
    if len(report.problems) > _MAX_PROBLEMS:
        lines.append(f"{len(report.problems) - _MAX_PROBLEMS:,} more are left out.")
    return "\n".join(lines)
