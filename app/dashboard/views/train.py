"""The Train page: starts training, and lists and compares runs."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

import streamlit as st

from app.dashboard import formatting
from app.dashboard.page_context import PageContext, PageId
from app.dashboard.widgets import elements, task_status
from app.dashboard.widgets.run_comparison import render_run_comparison
from app.dashboard.widgets.run_details import render_run_list
from app.tasks import launch
from app.tasks.queue import list_recent_tasks
from curation.catalog.tables.jobs import TaskState
from trainer.registry import METHODS
from trainer.runs import Run, RunState, list_runs

_CURRENT_PROJECT = ""
"""The option of the Dataset menu that freezes the project first."""
_BASELINE_METHOD = "arcface"
_SAME_CLICK_WINDOW = timedelta(seconds=2)
_PRESETS_BY_LABEL = {"Quick": "quick", "As in the paper": "paper"}
_ASSIGNMENT_SEPARATOR = re.compile(r"\s+(?=[\w.]+\s*=)")
"""Whitespace before a `KEY=`, so that a value may contain spaces."""


def get_signature(context: PageContext) -> object:
    return [(run.name, run.state, run.step, run.erased) for run in list_runs(context.project.runs_directory)]


def render_page(context: PageContext) -> None:
    elements.render_title("Train")
    runs = list_runs(context.project.runs_directory)
    if not runs and not context.datasets and not context.has_kept_photos():
        hint = "Once some faces are kept, one click here freezes them and trains a model."
        with elements.render_empty_state("Nothing to train on yet", hint):
            context.render_page_button(PageId.SOURCES, "Go to the sources")
        return
    with elements.create_card("start"):
        _render_start_form(context)
    with st.container():
        _render_startup_failures(context, runs)
    if runs:
        _render_run_tabs(context, runs)
    elif context.has_active_task("train"):
        elements.render_notice("Training is starting.")
    else:
        elements.render_notice("No run yet. A run goes on if you close this page.")


def _render_run_tabs(context: PageContext, runs: list[Run]) -> None:
    runs_tab, compare_tab = st.tabs(["Runs", "Compare"], key="train-tab", on_change="rerun")
    if runs_tab.open:
        with runs_tab:
            render_run_list(context, runs)
    else:
        with compare_tab:
            render_run_comparison(context, [run for run in runs if run.model])


def _render_start_form(context: PageContext) -> None:
    current_name = launch.find_current_dataset(context.project, context.settings)
    options = [_CURRENT_PROJECT, *context.datasets]
    with elements.create_row():
        dataset_name = st.selectbox(
            "Dataset",
            options,
            index=options.index(current_name) if current_name in options else 0,
            format_func=lambda name: name or "The project as it is now",
            key=f"train-dataset-{current_name}",
            width=230,
        )
        st.selectbox("Preset", list(_PRESETS_BY_LABEL), key="train-preset", width=230)
        st.text_input("Changes to the preset", key="train-changes", placeholder="steps=200 margin.scale=32")
    with elements.create_row():
        _render_train_buttons(context, dataset_name or None)
        if dataset_name == _CURRENT_PROJECT:
            elements.render_caption("It is frozen first, with every decision so far.")
        else:
            created_at = datetime.fromisoformat(context.datasets[dataset_name].info["created"])
            freshness_text = "and up to date" if dataset_name == current_name else "so it holds no later decision"
            elements.render_caption(f"Frozen {formatting.format_relative_time(created_at)}, {freshness_text}.")


def _render_train_buttons(context: PageContext, dataset_name: str | None) -> None:
    """Render a button for each registered method, one for all of them but the baseline, and one for the baseline."""
    main_methods = [method for method in reversed(METHODS) if method != _BASELINE_METHOD]
    methods_by_label = {f"Train {METHODS[method].title}": [method] for method in main_methods}
    methods_by_label["Train both" if len(main_methods) == 2 else "Train all"] = main_methods
    for label, methods in methods_by_label.items():
        on_click = elements.create_callback(_submit_training, context, methods, dataset_name)
        st.button(label, type="primary", on_click=on_click)
    on_click = elements.create_callback(_submit_training, context, [_BASELINE_METHOD], dataset_name)
    st.button(f"{METHODS[_BASELINE_METHOD].title} baseline", on_click=on_click)


def _submit_training(context: PageContext, methods: Sequence[str], dataset_name: str | None) -> None:
    preset = _PRESETS_BY_LABEL[st.session_state["train-preset"]]
    overrides_text = st.session_state["train-changes"].strip()
    assignments = _ASSIGNMENT_SEPARATOR.split(overrides_text) if overrides_text else []
    launch.start_training(context.project, methods, dataset_name, preset, assignments)


def _render_startup_failures(context: PageContext, runs: list[Run]) -> None:
    """Show the errors of the last click's tasks, unless a run records the error itself."""
    reported_run_names = {run.name for run in runs if run.state is not RunState.STOPPED}
    tasks = list_recent_tasks(context.project, "train", count=len(METHODS))
    for task in tasks:
        is_from_last_click = tasks[0].created_at - task.created_at < _SAME_CLICK_WINDOW
        if is_from_last_click and task.state is TaskState.FAILED and task.progress.run_name not in reported_run_names:
            task_status.render_outcome(context, task)
