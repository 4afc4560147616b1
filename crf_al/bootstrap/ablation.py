"""Table 1 and Figure 3 of Zhang et al. (2020), with the CRF tagger for comparison."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from typing import TypedDict

from msgspec.structs import replace

from crf_al import progress
from crf_al.active_learning.learner import ActiveLearner
from crf_al.bootstrap.algorithm import Bootstrapper, Objective
from crf_al.bootstrap.presets import Preset, resolve_preset
from crf_al.evaluation import EvaluationReport, SpanAndTokenScores, evaluate_tagger
from crf_al.schemas import BootstrapOptions
from crf_al.text import Record

LabelValues = dict[str, float | None]

THRESHOLDS_ROW = "Plain with the same thresholds"
PAPER_ROW = "Paper"


class ComparisonRow(TypedDict):
    """`f1`, `recall` and `macro_f1` are token scores. `seconds` excludes the features that all rows share."""

    method: str
    f1: LabelValues
    recall: LabelValues
    macro_f1: float
    span_f1: float
    terms: int
    seconds: float


class ComparisonReport(TypedDict):
    texts: int
    labels: list[str]
    unknown_labels: list[str]
    expand: str
    rows: list[ComparisonRow]
    recall: dict[str, list[LabelValues]]
    """The token recall after each iteration, with and without the PU risk."""
    substitutions: list[str]
    """What replaced each part of the paper's method that is not available."""


def compare_methods(
    learner: ActiveLearner,
    gold_records: Sequence[Record],
    unannotated_labels: Sequence[frozenset[str]],
    options: BootstrapOptions,
    rejected_terms: Collection[tuple[str, str]],
) -> ComparisonReport:
    """Evaluate each ablation. An iterated row is that of the last iteration, not of the best one."""
    bootstrapper = Bootstrapper(learner.corpus, rejected_terms)
    labels = learner.corpus.labels

    def build_row(
        method: str, scores: EvaluationReport | SpanAndTokenScores, term_count: int, seconds: float
    ) -> ComparisonRow:
        label_scores = scores["tokens"]["labels"]
        return ComparisonRow(
            method=method,
            f1={label: label_scores[label]["f1"] if label in label_scores else None for label in labels},
            recall={label: label_scores[label]["recall"] if label in label_scores else None for label in labels},
            macro_f1=scores["tokens"]["macro_f1"],
            span_f1=scores["spans"]["f1"],
            terms=term_count,
            seconds=seconds,
        )

    def evaluate_iterations(method: str, preset: Preset, objective: Objective) -> list[ComparisonRow]:
        rows = []
        seconds = 0.0
        bootstrapper.prepare_inputs(preset)
        start_time = time.perf_counter()
        for iteration in bootstrapper.iter_iterations(preset, objective):
            seconds += time.perf_counter() - start_time
            report = evaluate_tagger(iteration.tagger, gold_records, unannotated_labels)
            rows.append(build_row(method, report, len(iteration.terms), seconds))
            start_time = time.perf_counter()
        return rows

    suffix = "" if options.expand == "none" else "+Dep"
    is_paper = options.method == "paper"
    preset = resolve_preset(options, learner.corpus)
    paper_options = BootstrapOptions(method="paper", iterations=options.iterations, min_count=options.min_count)
    paper_preset = preset if is_paper else resolve_preset(paper_options, learner.corpus)
    unexpanded = replace(preset, expand="none")
    single_training = replace(unexpanded, iterations=1)
    runs = {"Plain": (single_training, Objective.PLAIN), "PU": (unexpanded, Objective.PU)}
    runs |= {f"PU{suffix}": (preset, Objective.PU), f"Plain{suffix}": (preset, Objective.PLAIN)}
    # With the paper's method, these rows would repeat the rows "Plain" and "PU+Dep+Iter".
    if not is_paper:
        runs[THRESHOLDS_ROW] = single_training, Objective.PLAIN_WITH_THRESHOLDS
        runs[PAPER_ROW] = paper_preset, Objective.PU
    histories = {
        method: evaluate_iterations(method, *runs[method])
        for method in progress.track_progress(runs, "Comparing", len(runs))
    }

    start_time = time.perf_counter()
    tagger = learner.train_tagger()
    crf_seconds = time.perf_counter() - start_time
    crf_report = evaluate_tagger(tagger, gold_records, unannotated_labels)
    pu_histories = [history for method, history in histories.items() if method.startswith("PU")]
    return ComparisonReport(
        texts=len(gold_records),
        labels=labels,
        unknown_labels=crf_report["unknown_labels"],
        expand=preset.expand,
        rows=[
            build_row("Dictionary", crf_report["dictionary"], 0, 0.0),
            histories["Plain"][0],
            *histories.get(THRESHOLDS_ROW, []),
            *(history[0] for history in pu_histories),
            *(history[-1] | {"method": history[-1]["method"] + "+Iter"} for history in pu_histories),
            *histories.get(PAPER_ROW, [])[-1:],
            build_row("CRF", crf_report, 0, crf_seconds),
        ],
        recall={method: [row["recall"] for row in histories[method]] for method in (f"Plain{suffix}", f"PU{suffix}")},
        substitutions=paper_preset.substitutions,
    )
