"""The geometry of a report's plots. `html/macros.html` draws them as inline SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from trainer.evaluation.result import Metric

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
_WIDTH = 520
_HEIGHT = 320
_LEFT_MARGIN = 52
_RIGHT_MARGIN = 22
_BOTTOM_MARGIN = 44
_ROW_HEIGHT = 22


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    text: str
    anchor: str = "middle"


@dataclass(frozen=True)
class Series:
    points: list[tuple[float, float]]
    color: str = _COLORS[0]
    dash_length: int = 0
    name: str | None = None
    """Its entry in the legend."""
    marker: tuple[float, float] | None = None


@dataclass
class Plot:
    """Coordinates are pixels from the top left corner."""

    title: str
    height: int
    width: int = _WIDTH
    grid_lines: list[tuple[float, float, float, float]] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)


def plot_curves(title: str, x_label: str, curves: Mapping[str, Sequence[tuple[float, float]]]) -> Plot | None:
    """Proportions against a logarithmic axis. None if no curve has a point."""
    points = [point for curve in curves.values() for point in curve]
    if not points:
        return None
    min_power = math.floor(math.log10(min(x for x, _ in points)))
    max_power = max(min_power + 1, math.ceil(math.log10(max(x for x, _ in points))))
    ticks = _compute_ticks(min(y for _, y in points), 1)
    scale_x = _create_linear_scale(min_power, max_power, _LEFT_MARGIN, _WIDTH - _RIGHT_MARGIN)
    scale_y = _create_linear_scale(ticks[0], 1, _HEIGHT - _BOTTOM_MARGIN, 10)
    plot = Plot(title, _HEIGHT, labels=[Label(_WIDTH / 2, _HEIGHT - 6, x_label)])
    for power in range(min_power, max_power + 1):
        plot.grid_lines.append((scale_x(power), 10, scale_x(power), scale_y(ticks[0])))
        plot.labels.append(Label(scale_x(power), _HEIGHT - 26, f"{10**power:g}" if power > -3 else f"1e{power}"))
    for tick in ticks:
        plot.grid_lines.append((_LEFT_MARGIN, scale_y(tick), scale_x(max_power), scale_y(tick)))
        plot.labels.append(Label(_LEFT_MARGIN - 6, scale_y(tick) + 4, _format_percent(tick), "end"))
    for index, (name, curve) in enumerate(curves.items()):
        cycle, color_index = divmod(index, len(_COLORS))
        pixels = [(scale_x(math.log10(x)), scale_y(y)) for x, y in curve]
        plot.series.append(Series(pixels, _COLORS[color_index], dash_length=3 * cycle, name=name))
    return plot


def plot_intervals(title: str, measures: Mapping[str, Metric]) -> Plot | None:
    """A marker for each value, on a bar for its interval. None without `measures`."""
    if not measures:
        return None
    intervals = {name: measure.interval or (measure.value,) * 2 for name, measure in measures.items()}
    ticks = _compute_ticks(min(low for low, _ in intervals.values()), max(high for _, high in intervals.values()))
    bottom = _ROW_HEIGHT * len(measures)
    left = min(270, 16 + 7 * max(map(len, measures)))
    scale_x = _create_linear_scale(ticks[0], ticks[-1], left, _WIDTH - _RIGHT_MARGIN)
    plot = Plot(title, bottom + _ROW_HEIGHT)
    for tick in ticks:
        plot.grid_lines.append((scale_x(tick), 0, scale_x(tick), bottom))
        plot.labels.append(Label(scale_x(tick), bottom + 16, _format_percent(tick)))
    for index, (name, (low, high)) in enumerate(intervals.items()):
        y = _ROW_HEIGHT * (index + 0.5)
        plot.labels.append(Label(left - 10, y + 4, name if len(name) <= 38 else f"{name[:17]}…{name[-20:]}", "end"))
        plot.series.append(Series([(scale_x(low), y), (scale_x(high), y)], marker=(scale_x(measures[name].value), y)))
    return plot


def _compute_ticks(low: float, high: float) -> list[float]:
    step = next(step for step in (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if high - low <= 5 * step)
    last_index = math.ceil(high / step - 1e-9)
    first_index = min(math.floor(low / step + 1e-9), last_index - 1)
    return [step * (n + (first_index < 0 <= low)) for n in range(first_index, last_index + 1)]


def _create_linear_scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: start + (value - low) / (high - low) * (end - start)


def _format_percent(fraction: float) -> str:
    return f"{round(100 * fraction, 1):g}%"
