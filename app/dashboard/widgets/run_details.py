"""Renders the list of runs, and the selected run with its controls, accuracy and training curves."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

import streamlit as st

from app.dashboard import formatting
from app.dashboard.api.routes import DOWNLOAD_LABELS
from app.dashboard.page_context import PageContext
from app.dashboard.widgets import charts, elements
from app.dashboard.widgets.elements import Badge
from app.tasks.launch import resume_training
from app.tasks.queue import stop_task
from trainer.runs import Run, RunState, format_caveats

HOLDOUT_LABELS = ("Accuracy", "95% interval", "Bare faces", "One side masked", "Held-out people")
ERASED_DATA_LABEL = "saw erased data"
_STATE_STYLES: dict[RunState, elements.Style] = {
    RunState.RUNNING: "warning",
    RunState.STOPPED: "plain",
    RunState.FAILED: "bad",
    RunState.FINISHED: "good",
}
_MAX_CHART_POINTS = 400

type HoldoutMetrics = Mapping[str, Any]
"""The `holdout` object of a run's stored result, whose keys vary with the version that wrote it."""


def render_run_list(context: PageContext, runs: list[Run]) -> None:
    """Render a menu of `runs`, newest first, beside the details of the selected one."""
    menu_column, detail_column = st.columns([1, 3.4])
    runs_by_name = {run.name: run for run in runs}
    selected_name = menu_column.radio(
        "Run",
        runs_by_name,
        format_func=elements.escape_markdown,
        captions=[_format_run_status(run) for run in runs],
        key=f"run-{runs[0].name}",  # A new run changes the key, and so becomes the selection.
        label_visibility="collapsed",
    )
    with detail_column, elements.create_card("run"):
        _render_run(context, runs_by_name[selected_name])


def get_holdout_metrics(run: Run) -> HoldoutMetrics | None:
    """Return None if `run` is unfinished, or if too few people were held out."""
    return run.result.get("holdout") if run.result else None


def format_holdout_metrics(holdout: HoldoutMetrics) -> list[str]:
    """Return one value for each of HOLDOUT_LABELS."""
    low, high = holdout["interval"]
    subset_texts = [
        f"{holdout[subset]['accuracy']:.1%}" if holdout[subset] else "Not measured" for subset in ("bare", "masked")
    ]
    return [f"{holdout['accuracy']:.1%}", f"{low:.0%} to {high:.0%}", *subset_texts, f"{holdout['people']:,}"]


def _format_run_status(run: Run) -> str:
    phrases = [run.state.title()]
    if holdout := get_holdout_metrics(run):
        phrases.append(f"{holdout['accuracy']:.1%}")
    if run.result and run.result.get("kept_start"):
        phrases.append("starting weights")
    if run.erased:
        phrases.append(ERASED_DATA_LABEL)
    return ", ".join(phrases)


def _render_run(context: PageContext, run: Run) -> None:
    with elements.create_row(vertical_alignment="top"):
        _render_run_heading(run)
        _render_controls(context, run)
    if run.erased:
        message = f"Data that this run saw was erased on {run.erased}. It cannot resume: train a new model."
        elements.render_notice(message, "bad")
    if run.failure:
        elements.render_notice(run.failure, "bad")
    if not run.model:
        elements.render_html("{}", elements.format_progress_bar(run.step, run.total))
    elif holdout := get_holdout_metrics(run):
        elements.render_metrics(zip(HOLDOUT_LABELS, format_holdout_metrics(holdout), strict=True), borderless=True)
    else:
        message = "Too few people were held out to measure accuracy. Add people, and freeze again."
        elements.render_notice(message, "warning")
    for caveat in format_caveats(run, run.result or {}):
        elements.render_notice(caveat, "warning")
    _render_metric_charts(run)


def _render_run_heading(run: Run) -> None:
    phrases = [
        f"{formatting.format_method(run.method)}, {run.preset} preset, on {run.dataset}",
        f"started {formatting.format_relative_time(datetime.fromisoformat(run.started))}",
    ]
    if run.total:
        phrases.append(f"step {run.step:,} of {run.total:,}")
    badges = [Badge(run.state, _STATE_STYLES[run.state])]
    if run.erased:
        badges.append(Badge(ERASED_DATA_LABEL, "bad"))
    elements.render_heading(run.name, " · ".join(phrases), badges)


def _render_controls(context: PageContext, run: Run) -> None:
    run_tasks = [
        task
        for task in context.active_tasks
        if task.kind == "train" and run.name in (task.progress.run_name, task.arguments.get("run"))
    ]
    if run.model:
        _render_download_links(run)
    elif run_tasks:
        on_stop = elements.create_callback(stop_task, context.project, run_tasks[0].id)
        st.button("Stop", key="stop-run", on_click=on_stop, disabled=run_tasks[0].stop_requested)
    elif run.state is not RunState.RUNNING and not run.erased:
        st.button("Resume", type="primary", on_click=elements.create_callback(resume_training, context.project, run))


def _render_download_links(run: Run) -> None:
    template = '<a class="fm-download" href="/run/{}/{}" download>{}</a>'
    links = (
        elements.format_markup(template, quote(run.name), file_name, label)
        for file_name, label in DOWNLOAD_LABELS.items()
        if (run.folder / file_name).exists()
    )
    st.html(str(elements.join_markup(links)), width="content")


def _render_metric_charts(run: Run) -> None:
    """Render two charts side by side, each with a menu of the logged metrics. The first starts with the loss."""
    records = run.metrics()
    if not records:
        return
    stride = max(1, len(records) // _MAX_CHART_POINTS)
    records = records[(len(records) - 1) % stride :: stride]  # The offset keeps the latest record.
    logged_names = dict.fromkeys(name for record in records for name in record)
    other_metrics = [name for name in logged_names if name not in ("step", "phase", "loss")]
    menus = (["loss", *other_metrics], [*other_metrics, "loss"])
    for column, metrics in zip(st.columns(2, gap="medium"), menus, strict=True):
        with column:
            metric = st.selectbox(
                "Curve",
                metrics,
                format_func=_format_metric_name,
                key=f"metric-{run.name}-{metrics[0]}",
                label_visibility="collapsed",
                width=220,
            )
            rows = [
                {"step": record["step"], "phase": record["phase"], "value": record[metric]}
                for record in records
                if metric in record
            ]
            charts.render_metric_chart(rows, _format_metric_name(metric), run.total)


def _format_metric_name(metric: str) -> str:
    return "Learning rate" if metric == "lr" else metric.replace("_", " ").capitalize()
