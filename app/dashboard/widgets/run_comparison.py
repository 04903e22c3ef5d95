"""Compares finished runs on their held-out people: accuracy, ROC and errors by group."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from app.dashboard import theme
from app.dashboard.page_context import PageContext
from app.dashboard.widgets import charts, elements, run_details, task_status
from app.tasks.queue import list_recent_tasks, start_task
from curation.catalog.tables.jobs import TaskState
from trainer.evaluation.holdout_curves import read_curves
from trainer.runs import Run, format_caveats, format_differences

_DEFAULT_RUN_COUNT = 3
_ERROR_KINDS = ("False matches", "False rejections")

type CurvesByRun = dict[str, Mapping[str, Any]]
"""The contents of `curves.json`, by run name."""


def render_run_comparison(context: PageContext, finished_runs: list[Run]) -> None:
    if not finished_runs:
        elements.render_notice("Runs appear here once they finish.")
        return
    runs_by_name = {run.name: run for run in finished_runs}
    run_names = st.multiselect(
        "Runs",
        runs_by_name,
        default=list(runs_by_name)[:_DEFAULT_RUN_COUNT],
        max_selections=len(theme.SERIES_COLORS),
        label_visibility="collapsed",
    )
    selected_runs = [runs_by_name[name] for name in run_names]
    curves_by_run = _load_holdout_curves(context, selected_runs)
    _render_accuracy_table(selected_runs)
    _render_caveats(selected_runs)
    if not curves_by_run:
        return
    roc_column, errors_column = st.columns(2)
    with roc_column, elements.create_card("roc"):
        _render_roc(curves_by_run, run_names)
    with errors_column, elements.create_card("errors"):
        _render_group_errors(curves_by_run, run_names)


def _render_accuracy_table(runs: list[Run]) -> None:
    rows = []
    for run, color in zip(runs, theme.SERIES_COLORS, strict=False):
        if holdout := run_details.get_holdout_metrics(run):
            label = f"{run.name} ({run_details.ERASED_DATA_LABEL})" if run.erased else run.name
            metric_texts = run_details.format_holdout_metrics(holdout)
            rows.append([elements.format_color_label(color, label), run.dataset, *metric_texts])
    elements.render_table(["Run", "Dataset", *run_details.HOLDOUT_LABELS], rows)


def _render_caveats(runs: list[Run]) -> None:
    caveats = [f"{run.name}: {caveat}" for run in runs for caveat in format_caveats(run, run.result or {})]
    for caveat in [*caveats, *format_differences(runs)]:
        elements.render_notice(caveat, "warning")


def _render_roc(curves_by_run: CurvesByRun, run_names: list[str]) -> None:
    elements.render_heading("ROC", "On held-out people. Higher is better.")
    rows = [
        {"run": name, "pairs": pair_kind, "false": false_match_rate, "true": true_match_rate}
        for name, curves in curves_by_run.items()
        for pair_kind, points in curves["roc"].items()
        for false_match_rate, true_match_rate in points
    ]
    charts.render_roc_chart(rows, run_names)


def _render_group_errors(curves_by_run: CurvesByRun, run_names: list[str]) -> None:
    elements.render_heading("Errors by group", "At each model's one threshold, with 95% intervals. Lower is better.")
    rows = [{"run": name, **row} for name, curves in curves_by_run.items() for row in curves["groups"]]
    for error_kind in _ERROR_KINDS:
        charts.render_group_error_chart([row for row in rows if row["error"] == error_kind], run_names, error_kind)


def _load_holdout_curves(context: PageContext, runs: list[Run]) -> CurvesByRun:
    """Return the cached curves of `runs`, and render a notice for each run that has none."""
    results = {run.name: read_curves(run) for run in runs}
    cached_curves: CurvesByRun = {name: curves for name, curves in results.items() if curves is not None}
    if missing_names := [run.name for run in runs if run.name not in cached_curves]:
        _request_curves(context, missing_names)
    for name, curves in cached_curves.items():
        if "problem" in curves:
            elements.render_notice(f"{name}: {curves['problem']}", "warning")
    return {name: curves for name, curves in cached_curves.items() if "roc" in curves}


def _request_curves(context: PageContext, run_names: list[str]) -> None:
    """Start a task, once, to measure `run_names`. A run that the command line trained has no cached curves."""
    recent_tasks = list_recent_tasks(context.project, "curves", count=1)
    previous_task = next((task for task in recent_tasks if task.arguments["names"] == run_names), None)
    if previous_task is None and not context.has_active_task("curves"):
        start_task(context.project, "curves", names=run_names)
    if previous_task and previous_task.state is TaskState.FAILED:
        task_status.render_outcome(context, previous_task)
    else:
        elements.render_notice("Measuring the runs on their held-out people…")
