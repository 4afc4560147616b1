"""Line charts as self-contained SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from crf_al.atomic_write import write_atomically
from crf_al.errors import InputError
from crf_al.reporting import render_template

Points = Sequence[tuple[float, float]]

# In pixels. The y coordinate grows downward, and the legend is below the plot.
_CHART_WIDTH = 460
_PLOT_LEFT = 48
_PLOT_RIGHT = 444
_PLOT_TOP = 30
_PLOT_BOTTOM = 238
_LEGEND_TOP = 290
_LEGEND_ROW_HEIGHT = 16

_LEGEND_COLUMN_COUNT = 2
_MAX_FIGURE_COLUMN_COUNT = 2
_MAX_TICK_INTERVAL_COUNT = 6


class Chart(NamedTuple):
    """The SVG elements of one chart, without an enclosing `<svg>`, and their height in pixels."""

    elements: str
    height: int


def render_line_chart(title: str, series: Mapping[str, Points], x_label: str, y_label: str) -> Chart:
    """Return a chart with one line per entry of `series`, which maps a legend name to `(x, y)` points.

    If every y is an `int`, such as a count, so is every tick.
    """
    all_points = [point for points in series.values() for point in points]
    x_ticks = _compute_ticks([x for x, _ in all_points], integers_only=True)
    y_ticks = _compute_ticks([y for _, y in all_points], integers_only=all(isinstance(y, int) for _, y in all_points))

    def scale_x(x: float) -> float:
        return _scale_to_pixels(x, x_ticks, _PLOT_LEFT, _PLOT_RIGHT)

    def scale_y(y: float) -> float:
        return _scale_to_pixels(y, y_ticks, _PLOT_BOTTOM, _PLOT_TOP)

    elements = render_template(
        "line_chart.svg",
        title=title,
        x_label=x_label,
        y_label=y_label,
        x_ticks={tick: scale_x(tick) for tick in x_ticks},
        y_ticks={tick: scale_y(tick) for tick in y_ticks},
        series={name: [(scale_x(x), scale_y(y)) for x, y in points] for name, points in series.items()},
        plot={"left": _PLOT_LEFT, "right": _PLOT_RIGHT, "top": _PLOT_TOP, "bottom": _PLOT_BOTTOM},
        legend={"top": _LEGEND_TOP, "row_height": _LEGEND_ROW_HEIGHT, "column_count": _LEGEND_COLUMN_COUNT},
    )
    legend_row_count = math.ceil(len(series) / _LEGEND_COLUMN_COUNT)
    return Chart(elements, _LEGEND_TOP + legend_row_count * _LEGEND_ROW_HEIGHT)


def render_recall_charts(comparison: Mapping[str, Any]) -> list[Chart]:
    """Return one chart per label of token recall by iteration, from the result of `Project.compare`."""
    charts = []
    for label in comparison["labels"]:
        series = {
            method: [(iteration, 100 * (recalls[label] or 0)) for iteration, recalls in enumerate(curve, 1)]
            for method, curve in comparison["recall"].items()
        }
        charts.append(render_line_chart(label, series, "Iteration", "Token recall (%)"))
    return charts


def render_figure(charts: Sequence[Chart], *, standalone: bool = True) -> str:
    """Return an `<svg>` with `charts` in a grid. It is dark on white if `standalone`, else inherits its colors."""
    column_count = min(_MAX_FIGURE_COLUMN_COUNT, len(charts))
    return render_template(
        "figure.svg",
        charts=charts,
        column_count=column_count,
        row_count=math.ceil(len(charts) / column_count),
        chart_width=_CHART_WIDTH,
        chart_height=max(chart.height for chart in charts),
        standalone=standalone,
    )


def validate_chart_path(path: Path | None) -> None:
    """Raise an InputError unless `path` is None or ends in .svg. Call it before computing the data to plot."""
    if path and path.suffix.lower() != ".svg":
        raise InputError(f"Plots are SVG files, got {path}. Name it {path.with_suffix('.svg')}.")


def save_charts(path: Path, charts: Sequence[Chart]) -> None:
    with write_atomically(path) as stream:
        stream.write(render_figure(charts).encode())


def _compute_ticks(values: Sequence[float], *, integers_only: bool) -> list[float]:
    """Return at least two evenly spaced ticks that cover `values`, with a step of 1, 2 or 5 times a power of ten."""
    min_value = min(values, default=0)
    max_value = max(values, default=1)
    step_floor = 1 if integers_only or max_value == min_value else 1e-9
    min_step = max((max_value - min_value) / _MAX_TICK_INTERVAL_COUNT, step_floor)
    magnitude = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
    first_multiple = math.floor(min_value / step)
    last_multiple = max(math.ceil(max_value / step), first_multiple + 1)
    return [round(multiple * step, 9) for multiple in range(first_multiple, last_multiple + 1)]


def _scale_to_pixels(value: float, ticks: Sequence[float], first_pixel: int, last_pixel: int) -> float:
    fraction = (value - ticks[0]) / (ticks[-1] - ticks[0])
    return round(first_pixel + fraction * (last_pixel - first_pixel), 1)
