"""The Datasets page: freezes, lists, exports and compares datasets."""

from datetime import datetime

import streamlit as st

from app.dashboard import formatting, theme
from app.dashboard.page_context import PageContext, PageId
from app.dashboard.widgets import elements, task_status
from app.dashboard.widgets.elements import Badge, BarSegment
from app.tasks import launch
from curation.datasets.diff_history import diff_project_datasets
from curation.datasets.export_formats import ExportFormat
from curation.datasets.format import FrozenDataset, MaskKind, Subset

_BALANCE_LABELS = {
    "weights": "Weight smaller groups up",
    "sample": "Sample larger groups down",
    "none": "Leave as it is",
}
_FORMAT_LABELS = {export_format.value: export_format.label for export_format in ExportFormat}
_SUBSET_COLORS = {
    Subset.CLEAN: theme.TEAL,
    Subset.WEB: theme.BLUE,
    Subset.DOUBTFUL: theme.AMBER,
    Subset.UNLABELED: theme.PLUM,
}
_MAX_DISPLAYED_DATASETS = 8
_MAX_HOLDOUT = 0.99


def render_page(context: PageContext) -> None:
    subtitle = "A dataset is a frozen version of the project: balanced, masked and in order. Training reads only these."
    elements.render_title("Datasets", subtitle)
    datasets = context.datasets
    if context.has_kept_photos():
        with elements.create_card("freeze"):
            _render_freeze_form(context)
    elif not datasets:
        hint = "A dataset is made of kept faces, and none is kept so far."
        with elements.render_empty_state("Nothing to freeze yet", hint):
            context.render_page_button(PageId.SOURCES, "Go to the sources")
    task_status.render_last_outcome(context, "freeze", show_success=False)
    if not datasets:
        return
    versions_tab, export_tab, compare_tab = st.tabs(["Versions", "Export", "Compare"])
    with versions_tab:
        _render_versions(list(datasets.values()))
    with export_tab:
        _render_export_form(context)
    with compare_tab:
        _render_comparison(context)


def _render_freeze_form(context: PageContext) -> None:
    defaults = context.settings.freeze
    default_name = launch.find_unused_dataset_name(context.project)
    default_holdout = min(float(defaults.holdout), _MAX_HOLDOUT)
    with st.form("freeze", border=False), elements.create_row(vertical_alignment="bottom"):
        st.text_input("Name", key="freeze-name", placeholder=default_name)
        st.selectbox(
            "Balance",
            _BALANCE_LABELS,
            index=list(_BALANCE_LABELS).index(defaults.balance),
            format_func=_BALANCE_LABELS.__getitem__,
            key="freeze-balance",
            width=250,
        )
        st.number_input("Share masked", 0.0, 1.0, float(defaults.mask_share), step=0.05, key="freeze-mask_share")
        st.number_input("Share of people held out", 0.0, _MAX_HOLDOUT, default_holdout, step=0.05, key="freeze-holdout")
        on_freeze = elements.create_callback(_submit_freeze, context, default_name)
        st.form_submit_button("Freeze", type="primary", on_click=on_freeze, disabled=context.has_active_task("freeze"))


def _submit_freeze(context: PageContext, default_name: str) -> None:
    name = st.session_state["freeze-name"].strip() or default_name
    overrides = {key: st.session_state[f"freeze-{key}"] for key in ("balance", "mask_share", "holdout")}
    launch.start_freeze(context.project, name, overrides)
    st.session_state["freeze-name"] = ""


def _render_versions(datasets: list[FrozenDataset]) -> None:
    if len(datasets) > _MAX_DISPLAYED_DATASETS and not st.toggle("Show older ones"):
        datasets = datasets[:_MAX_DISPLAYED_DATASETS]
    for dataset in datasets:
        with elements.create_card(f"dataset-{dataset.directory.name}"):
            _render_dataset(dataset)


def _render_dataset(dataset: FrozenDataset) -> None:
    info = dataset.info
    age_text = formatting.format_relative_time(datetime.fromisoformat(info["created"]))
    caption = f"Frozen {age_text} · hash {dataset.hash[:16]}"
    elements.render_heading(dataset.directory.name, caption, _list_dataset_badges(dataset))
    counts = {
        "Samples": len(dataset),
        "Masked": sum(info["masks"].get(kind, 0) for kind in (MaskKind.SYNTHETIC, MaskKind.REAL)),
        "People in training": info["people"],
        "People held out": info["holdout"]["people"],
    }
    elements.render_metrics(((label, f"{count:,}") for label, count in counts.items()), borderless=True)
    segments = {
        subset.value: BarSegment(info["subsets"].get(subset, 0), color) for subset, color in _SUBSET_COLORS.items()
    }
    exclusions_text = "; ".join(f"{count:,} left out {reason}" for reason, count in info["left_out"].items())
    elements.render_labeled_bar(segments, exclusions_text)


def _list_dataset_badges(dataset: FrozenDataset) -> list[Badge]:
    info = dataset.info
    has_groups = any(summary["people"] for summary in info["groups"].values())
    is_balanced = has_groups and info["settings"]["freeze"]["balance"] != "none"
    badges = [Badge("balanced", "good") if is_balanced else Badge("not balanced")]
    if info["stage_order"] != sorted(info["stage_order"]):
        order_text = ", ".join(str(stage + 1) for stage in info["stage_order"])
        badges.append(Badge(f"stages in the order {order_text}", "warning"))
    return badges


def _render_export_form(context: PageContext) -> None:
    with st.form("export", border=False):
        with elements.create_row():
            st.selectbox("Dataset", list(context.datasets), key="export-name", width=160)
            st.selectbox(
                "Format", _FORMAT_LABELS, format_func=_FORMAT_LABELS.__getitem__, key="export-format", width=240
            )
            st.text_input("New folder", key="export-directory", placeholder="exports/DATASET-FORMAT in the project")
            st.text_input("Recipient", key="export-recipient", placeholder="Whom to tell after an erasure", width=250)
        with elements.create_row(gap="medium"):
            on_export = elements.create_callback(_submit_export, context)
            is_busy = context.has_active_task("export")
            st.form_submit_button("Export", type="primary", on_click=on_export, disabled=is_busy)
            st.checkbox("Replace names with pseudonyms", key="export-pseudonyms")
            st.checkbox("Include each person's group", key="export-groups")
    task_status.render_last_outcome(context, "export")


def _submit_export(context: PageContext) -> None:
    launch.start_export(
        context.project,
        st.session_state["export-name"],
        st.session_state["export-format"],
        output_directory=st.session_state["export-directory"].strip() or None,
        recipient=st.session_state["export-recipient"].strip() or None,
        use_pseudonyms=st.session_state["export-pseudonyms"],
        include_groups=st.session_state["export-groups"],
    )


def _render_comparison(context: PageContext) -> None:
    dataset_names = list(context.datasets)
    if len(dataset_names) < 2:
        elements.render_notice("Freeze a second version, and this shows what has changed.")
        return
    with st.form("compare", border=False), elements.create_row(vertical_alignment="bottom"):
        old_name = st.selectbox("From", dataset_names, index=1, width=200)
        new_name = st.selectbox("To", dataset_names, width=200)
        is_submitted = st.form_submit_button("Compare", type="primary")
    if is_submitted:
        with st.spinner("Comparing…"):
            st.session_state["diff"] = diff_project_datasets(context.project, old_name, new_name)
    diff = st.session_state.get("diff")
    # An erasure changes a dataset's hash, so a cached diff never shows an erased name.
    if diff is None or list(diff.hashes) != [context.datasets[old_name].hash, context.datasets[new_name].hash]:
        return
    counts = {
        "Faces added": sum(diff.added.values()),
        "Faces removed": sum(diff.removed.values()),
        "People added": len(diff.people_added),
        "People removed": len(diff.people_removed),
    }
    elements.render_metrics((label, f"{count:,}") for label, count in counts.items())
    elements.render_notice("\n".join(diff.lines()))
