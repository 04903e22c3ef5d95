"""The dashboard's Vega-Lite charts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import streamlit as st

from app.dashboard import theme
from trainer.data.episodes import count_admitted_faces

type ChartRows = Sequence[Mapping[str, object]]
type VegaSpec = dict[str, Any]

_PACING_STEPS = 50
_MAX_POINT_MARKERS = 30
_BASE_SPEC = {
    "background": "transparent",
    "padding": 0,
    "config": {"legend": {"orient": "top", "offset": 6, "padding": 0}},
}


def render_pacing_chart(stage_sizes: Sequence[int], pace: float) -> None:
    """Plot how many faces of each curriculum stage are sampled from during the webly method's second stage."""
    rows = []
    for step in range(_PACING_STEPS + 1):
        progress = step / _PACING_STEPS
        remaining_count = count_admitted_faces(np.array(stage_sizes), progress, pace)
        for index, size in enumerate(stage_sizes):
            photo_count = min(size, remaining_count)
            remaining_count -= photo_count
            rows.append({"progress": progress, "stage": f"Stage {index + 1}", "index": index, "photos": photo_count})
    color_scale = {"scheme": {"name": "tealblues", "extent": [0.05, 0.95]}}
    progress_axis = {"format": "%", "tickCount": 4}
    encoding = {
        "x": _encode_quantitative("progress", "Progress of training on web photos", axis=progress_axis),
        "y": _encode_quantitative("photos", "Photos in use"),
        "color": {"field": "stage", "type": "ordinal", "title": None, "sort": {"field": "index"}, "scale": color_scale},
        "order": {"field": "index"},
    }
    _render_chart(rows, {"mark": "area", "encoding": encoding}, height=210)


def render_metric_chart(rows: ChartRows, metric_title: str, total_steps: int) -> None:
    """Plot one logged metric of a run. Each row has `step`, `phase` and `value`."""
    step_axis = {"format": ",d", "tickCount": 6}
    encoding = {
        "x": _encode_quantitative("step", "Step", axis=step_axis, scale={"domain": [0, total_steps]}),
        "y": _encode_quantitative("value", metric_title, scale={"zero": False}, axis={"format": ".3~g"}),
        "color": {"field": "phase", "title": None, "sort": None, "legend": {"columns": 3}},
        "tooltip": [{"field": "step"}, {"field": "value", "format": ".4~g", "title": metric_title}],
    }
    mark = {"type": "line", "point": len(rows) < _MAX_POINT_MARKERS}
    _render_chart(rows, {"mark": mark, "encoding": encoding}, height=250)


def render_roc_chart(rows: ChartRows, run_names: Sequence[str]) -> None:
    """Plot ROC curves. Each row has `run`, the kind of `pairs`, and the `false` and `true` match rates."""
    false_match_axis = {"format": ".2~p", "values": [1e-4, 1e-3, 0.01, 0.1, 1]}
    encoding = {
        "x": _encode_quantitative("false", "False matches", scale={"type": "log"}, axis=false_match_axis),
        "y": _encode_quantitative("true", "True matches", scale={"zero": False, "padding": 6}, axis={"format": "%"}),
        "color": _encode_run_color(run_names),
        "strokeDash": {"field": "pairs", "title": None},
        "tooltip": [{"field": "run"}, {"field": "false", "format": ".2%"}, {"field": "true", "format": ".1%"}],
    }
    _render_chart(rows, {"mark": {"type": "line", "interpolate": "step-after"}, "encoding": encoding}, height=340)


def render_group_error_chart(rows: ChartRows, run_names: Sequence[str], title: str) -> None:
    """Plot error rates with their intervals. Each row has `run`, `group`, `rate`, `low`, `high` and `pairs`."""
    shared_encoding = {
        "y": {"field": "group", "title": None},
        "yOffset": {"field": "run"},
        "color": _encode_run_color(run_names) | {"legend": None},
    }
    rate_encoding = _encode_quantitative("rate", title, axis={"format": ".1~%", "tickCount": 5})
    tooltip = [{"field": "run"}, {"field": "rate", "format": ".2%"}, {"field": "pairs"}]
    layers = [
        {"mark": "rule", "encoding": {"x": rate_encoding | {"field": "low"}, "x2": {"field": "high"}}},
        {"mark": {"type": "circle", "size": 70, "opacity": 1}, "encoding": {"x": rate_encoding, "tooltip": tooltip}},
    ]
    _render_chart(rows, {"encoding": shared_encoding, "layer": layers}, height=max(170, 70 + 14 * len(rows)))


def _encode_run_color(run_names: Sequence[str]) -> VegaSpec:
    return {"field": "run", "title": None, "scale": {"domain": list(run_names), "range": theme.SERIES_COLORS}}


def _encode_quantitative(field: str, title: str, **properties: object) -> VegaSpec:
    return {"field": field, "type": "quantitative", "title": title, **properties}


def _render_chart(rows: ChartRows, spec: VegaSpec, height: int) -> None:
    st.vega_lite_chart(list(rows), spec | _BASE_SPEC, width="stretch", height=height)
