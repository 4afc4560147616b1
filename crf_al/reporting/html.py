"""The project report, as one self-contained HTML file."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from crf_al.evaluation import NO_LABEL
from crf_al.reporting import render_template
from crf_al.reporting.charts import Points, render_figure, render_line_chart
from crf_al.version import __version__

JsonObject = Mapping[str, Any]
_ESTIMATE_SERIES_NAMES = {"f1": "Estimated F1", "high": "90% interval, top", "low": "90% interval, bottom"}


def render_report(report_data: JsonObject) -> str:
    """Return the report as an HTML document.

    `report_data` has the keys that `crfal report --json` prints: `name`, `time`, `status`, `coverage`, `growth`,
    `training_words`, `team`, `conflicts`, and `evaluation`, which is None without gold texts.
    """
    rounds = report_data["status"]["rounds"]
    evaluation = report_data["evaluation"]
    term_counts = [step["user"] + step["accepted"] + step["learnt"] for step in report_data["growth"]]
    return render_template(
        "report.html",
        **report_data,
        version=__version__,
        no_label=NO_LABEL,
        f1_chart=_render_f1_chart(rounds),
        review_chart=_render_review_chart(rounds),
        term_counts=term_counts,
        growth_chart=_render_chart("Active terms", {"Terms": list(enumerate(term_counts))}, "Step", "Terms"),
        confusion=_build_confusion_matrix(evaluation["confusion"]) if evaluation else None,
    )


def _render_chart(title: str, series: Mapping[str, Points], x_label: str, y_label: str) -> str:
    """Return an inline SVG of the series that have points, or "" if none has."""
    nonempty_series = {name: points for name, points in series.items() if points}
    if not nonempty_series:
        return ""
    return render_figure([render_line_chart(title, nonempty_series, x_label, y_label)], standalone=False)


def _render_f1_chart(rounds: Sequence[JsonObject]) -> str:
    gold_points = [(round_["round"], 100 * round_["gold_f1"]) for round_ in rounds if round_["gold_f1"] is not None]
    series = {"F1 on the gold texts": gold_points}
    for key, name in _ESTIMATE_SERIES_NAMES.items():
        series[name] = [(round_["round"], 100 * round_["estimate"][key]) for round_ in rounds if round_["estimate"]]
    return _render_chart("F1 per round", series, "Round", "F1")


def _render_review_chart(rounds: Sequence[JsonObject]) -> str:
    # The last round has no reviews until its batch is imported, and would plot as a drop to zero.
    if rounds and not rounds[-1]["answered"]:
        rounds = rounds[:-1]
    series = {
        "Reviewed": [(round_["round"], round_["answered"]) for round_ in rounds],
        "Corrected": [(round_["round"], round_["corrected"]) for round_ in rounds],
    }
    return _render_chart("Reviews and corrections per round", series, "Round", "Texts")


def _build_confusion_matrix(label_pairs: Sequence[JsonObject]) -> JsonObject:
    """Return `labels`, with NO_LABEL last, and the `counts` and color `intensities` by `(gold, predicted)` pair."""
    counts = {(pair["gold"], pair["predicted"]): pair["count"] for pair in label_pairs if pair["count"]}
    entity_labels = {label for pair in counts for label in pair} - {NO_LABEL}
    # A logarithmic scale keeps rare confusions visible next to the diagonal.
    max_log_count = math.log1p(max(counts.values(), default=1))
    return {
        "labels": [*sorted(entity_labels), NO_LABEL],
        "counts": counts,
        "intensities": {pair: math.log1p(count) / max_log_count for pair, count in counts.items()},
    }
