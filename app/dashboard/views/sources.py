"""The Sources page: adds sources, and runs, schedules, pauses, retries and removes them."""

from collections import Counter

import streamlit as st

from app.dashboard import formatting
from app.dashboard.page_context import PageContext, PageId
from app.dashboard.widgets import elements, task_status
from app.dashboard.widgets.elements import Badge, BarSegment
from app.tasks import launch
from app.tasks.queue import TaskStatus, start_task, stop_task
from crawler.registry import manage
from crawler.registry.add import add_source
from curation.enums import PhotoState, Reason, SourceRole
from curation.errors import FacemillError
from curation.reports.sources import SourceStatus, list_source_statuses
from curation.text import plurals

_COLLECT_TASK_KINDS = ("collect", "schedule", "remove")
_PAGE_SIZE = 10
_MAX_NOTES = 10
_TEXT_FIELDS = ("location", "schedule", "license", "person", "hosts")
_ROLE_LABELS = {
    SourceRole.WEB: "Web: check the tags",
    SourceRole.CLEAN: "Clean: trust the tags",
    SourceRole.UNLABELED: "Unlabelled: for VirFace",
    SourceRole.TEST: "Test: keep out of training",
}
_SCHEDULE_HELP = "@hourly, @daily, @weekly or five cron fields, in local time. It runs while the dashboard does."


def get_signature(context: PageContext) -> object:
    return context.statistics.counts_by_source, _list_newest_sources(context)


def render_page(context: PageContext) -> None:
    subtitle = "Where the photos come from. Whatever is collected is curated straight afterwards."
    elements.render_title("Sources", subtitle)
    sources = _list_newest_sources(context)
    with st.expander("Add a source", expanded=not sources):
        _render_add_form(context)
    if not sources:
        return
    with elements.create_row():
        st.header(plurals.format_count(len(sources), "source"), anchor=False)
        on_collect = elements.create_callback(start_task, context.project, "collect")
        st.button("Collect all", on_click=on_collect, disabled=context.has_active_task(*_COLLECT_TASK_KINDS))
    task_status.render_last_outcome(context, *_COLLECT_TASK_KINDS, "curate")
    offset = elements.render_pagination(len(sources), _PAGE_SIZE) if len(sources) > _PAGE_SIZE else 0
    for source in sources[offset : offset + _PAGE_SIZE]:
        with elements.create_card(f"source-{source.id}"):
            _render_source(context, source)


def _list_newest_sources(context: PageContext) -> list[SourceStatus]:
    with context.project.catalog.read() as connection:
        return list_source_statuses(connection)[::-1]


def _render_add_form(context: PageContext) -> None:
    with st.form("source", border=False):
        location_column, role_column = st.columns([3, 1])
        placeholder = "/data/photos, urls.csv, https://example.org/team, commons, openverse or flickr"
        location_column.text_input("Path, address or service", key="source-location", placeholder=placeholder)
        role_column.selectbox("Role", _ROLE_LABELS, format_func=_ROLE_LABELS.__getitem__, key="source-role")
        elements.render_caption(
            "A path is on the machine that runs the dashboard: a folder or archive with a subfolder for each person, "
            "a list with url and person columns, a Takeout, WebDataset shards or a RecordIO file."
        )
        schedule_column, license_column, person_column, hosts_column = st.columns(4)
        schedule_column.text_input("Schedule", key="source-schedule", placeholder="Once", help=_SCHEDULE_HELP)
        license_column.text_input("Licence", key="source-license", placeholder="As each photo gives it")
        person_column.text_input("Person", key="source-person", placeholder="For photos that name nobody")
        hosts_help = "Private and loopback addresses are refused unless they are named here, separated by spaces."
        hosts_column.text_input("Allowed private hosts", key="source-hosts", placeholder="None", help=hosts_help)
        with elements.create_row():
            is_busy = context.has_active_task(*_COLLECT_TASK_KINDS)
            on_collect = elements.create_callback(_submit_source, context, should_collect=True)
            on_add = elements.create_callback(_submit_source, context, should_collect=False)
            st.form_submit_button("Add and collect", type="primary", on_click=on_collect, disabled=is_busy)
            st.form_submit_button("Add only", on_click=on_add, disabled=is_busy)
            if is_busy:
                elements.render_caption("A source can be added once this collection ends.")


def _submit_source(context: PageContext, should_collect: bool) -> str:
    values = {name: st.session_state[f"source-{name}"].strip() for name in _TEXT_FIELDS}
    if not values["location"]:
        raise FacemillError("Give a path, an address or a service's name.")
    with st.spinner("Reading the source…"):
        report = add_source(
            context.project,
            values["location"],
            st.session_state["source-role"],
            allow_hosts=values["hosts"].replace(",", " ").split(),
            every=values["schedule"] or None,
            license=values["license"] or None,
            person=values["person"] or None,
        )
    st.session_state.update({f"source-{name}": "" for name in _TEXT_FIELDS})
    context.refresher.request_refresh()
    if should_collect:
        start_task(context.project, "collect", sources=[report.source_id])
    _, _, report_body = str(report).partition("\n")
    return "\n".join([f"Added. {report_body}".strip(), *report.notes[:_MAX_NOTES]])


def _render_source(context: PageContext, source: SourceStatus) -> None:
    counts = context.statistics.counts_by_source.get(source.id, Counter())
    failure_counts = {reason: count for (state, reason), count in counts.items() if state is PhotoState.FAILED}
    collect_task = _find_collect_task(context, source.id)
    badges = [Badge(source.kind), Badge(source.role)]
    if source.is_paused:
        badges.append(Badge("paused", "warning"))
    if collect_task:
        badges.append(Badge("collecting", "good"))
    elements.render_heading(source.location, _format_collection_times(source), badges)
    if counts:
        _render_state_bar(counts)
    if source.error:
        elements.render_notice(source.error, "bad")
    if shortfall_count := context.statistics.shortfall_counts.get(source.id):
        message = f"Fewer photos than wanted were found of {plurals.format_person_count(shortfall_count)}."
        elements.render_notice(message, "warning")
    with elements.create_row():
        _render_collect_buttons(context, source, collect_task, has_failures=bool(failure_counts))
        _render_schedule_popover(context, source)
        _render_remove_popover(context, source.id)
        for reason, count in failure_counts.items():
            if reason:
                _render_failure_link(context, source.id, reason, count)


def _find_collect_task(context: PageContext, source_id: int) -> TaskStatus | None:
    """Return the oldest active task that collects the source. One without `sources` collects every source."""
    for task in context.active_tasks:
        if task.kind == "collect" and source_id in task.arguments.get("sources", [source_id]):
            return task
    return None


def _format_collection_times(source: SourceStatus) -> str:
    text = "Not collected yet"
    if source.collected_at:
        text = f"Collected {formatting.format_relative_time(source.collected_at)}"
    if source.next_run and not source.is_paused:
        text += f" · {source.schedule}, next {formatting.format_relative_time(source.next_run)}"
    return text


def _render_state_bar(counts: Counter[tuple[PhotoState, Reason | None]]) -> None:
    totals: Counter[PhotoState] = Counter()
    for (state, _), count in counts.items():
        totals[state] += count
    segments = {
        formatting.STATE_LABELS[state].lower(): BarSegment(totals[state], elements.STATE_COLORS[state])
        for state in reversed(PhotoState)
    }
    elements.render_labeled_bar(segments)


def _render_collect_buttons(
    context: PageContext, source: SourceStatus, collect_task: TaskStatus | None, has_failures: bool
) -> None:
    project = context.project
    if collect_task:
        on_cancel = elements.create_callback(stop_task, project, collect_task.id)
        st.button("Cancel", key=f"cancel-{source.id}", on_click=on_cancel)
    else:
        on_run = elements.create_callback(launch.start_collection, project, source)
        st.button("Run now", key=f"run-{source.id}", on_click=on_run)
    st.button(
        "Resume" if source.is_paused else "Pause",
        key=f"pause-{source.id}",
        help="A paused source is left out of “Collect all” and the schedule.",
        on_click=elements.create_callback(manage.set_paused, project, source.id, not source.is_paused),
    )
    if has_failures:
        on_retry = elements.create_callback(_retry_failures, context, source.id)
        st.button("Retry failures", key=f"retry-{source.id}", on_click=on_retry, disabled=collect_task is not None)


def _render_schedule_popover(context: PageContext, source: SourceStatus) -> None:
    input_key = f"schedule-text-{source.id}"
    with st.popover("Schedule", key=f"schedule-popover-{source.id}"), st.form(f"schedule-{source.id}", border=False):
        st.text_input("Collect again", source.schedule or "", key=input_key, placeholder="Never")
        elements.render_caption(_SCHEDULE_HELP)
        on_save = elements.create_callback(_save_schedule, context, source.id, input_key)
        st.form_submit_button("Save schedule", on_click=on_save)


def _render_remove_popover(context: PageContext, source_id: int) -> None:
    with st.popover("Remove", key=f"remove-popover-{source_id}"):
        caption = "The project's copies of its photos are deleted. People, decisions and frozen datasets stay."
        elements.render_caption(caption)
        on_remove = elements.create_callback(start_task, context.project, "remove", source=source_id)
        st.button("Remove this source", key=f"remove-{source_id}", on_click=on_remove)


def _render_failure_link(context: PageContext, source_id: int, reason: Reason, count: int) -> None:
    query_params = {"state": PhotoState.FAILED.value, "reason": reason.value, "source": str(source_id)}
    label = f"{formatting.format_reason(reason)}: {count:,}"
    st.page_link(context.pages[PageId.BROWSE], label=label, query_params=query_params)


def _retry_failures(context: PageContext, source_id: int) -> str:
    retry_count = manage.retry_failures(context.project, source_id)
    if not retry_count:
        return "None of these failures can be tried again."
    start_task(context.project, "collect", sources=[source_id])
    return f"Trying {plurals.format_photo_count(retry_count)} again."


def _save_schedule(context: PageContext, source_id: int, input_key: str) -> str:
    manage.set_schedule(context.project, source_id, st.session_state[input_key].strip())
    return "Schedule saved."
