"""Learning curves of active learning, with gold spans as the oracle.

python benchmarks/accuracy.py curves DATA/*/ --split test       F1 by review effort
python benchmarks/accuracy.py baseline DATA/*/ --split test     the same for the hand-built loop on sklearn-crfsuite
python benchmarks/accuracy.py strategies DATA/*/ --split test   F1 by query strategy
python benchmarks/accuracy.py estimate DATA/*/                  the estimate beside F1 on a held-out fifth of the pool
python benchmarks/accuracy.py plot docs/accuracy.md FIGURE.svg  plots that page's table of curves
"""

import argparse
import random
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import mean

from baseline import Baseline
from msgspec import structs
from sets import BenchmarkSet, print_table

from crf_al import Dictionary, Span
from crf_al.config import DEFAULT_CONFIG
from crf_al.evaluation import compute_span_scores
from crf_al.project.settings import create_settings
from crf_al.reporting import charts
from crf_al.schemas import METHODS, QUERY_STRATEGIES
from crf_al.simulation import Simulation, compute_mean_curves

ROUND_EFFORTS = (25, 50, 75, 100, 150, 200, 250, 300, 400, 500, 600, 800, 1000)
SHORT_ROUND_EFFORTS = (25, 50, 100, 200, 300)
REPORTED_EFFORTS = (0, 50, 100, 200, 300, 600, 1000)
MIN_COMPARED_EFFORT = 50
ESTIMATED_EFFORTS = (50, 100, 200)
MAX_REVIEWED_FRACTION = 0.75


def limit_efforts(dataset, efforts, max_effort):
    """Return the `efforts` that exceed neither `max_effort` nor MAX_REVIEWED_FRACTION of the pool."""
    return [effort for effort in efforts if effort <= min(max_effort, MAX_REVIEWED_FRACTION * len(dataset.pool))]


def build_simulation(dataset, efforts, max_effort=float("inf"), config=DEFAULT_CONFIG):
    return Simulation(
        gold_records=dataset.pool,
        test_records=dataset.evaluation_records,
        dictionary=dataset.load_dictionary(),
        settings=create_settings(dataset.pool_texts, {"language": dataset.language}),
        efforts=limit_efforts(dataset, efforts, max_effort),
        config=config,
    )


def compute_curve(dataset, arguments):
    """Return crfal's mean F1 at each reported effort."""
    simulation = build_simulation(dataset, ROUND_EFFORTS, arguments.up_to)
    if arguments.no_dictionary:
        simulation = structs.replace(simulation, dictionary=Dictionary())
    points = simulation.run_all([arguments.method], ["disagreement"], arguments.seeds, arguments.jobs)
    return [point["f1"] for point in compute_mean_curves(points) if point["effort"] in REPORTED_EFFORTS]


def compute_baseline_curve(dataset, arguments):
    """Return the hand-built loop's mean F1 at each reported effort."""
    efforts = [0, *limit_efforts(dataset, ROUND_EFFORTS, arguments.up_to)]
    curves = [list(iter_baseline_scores(dataset, efforts, seed)) for seed in range(arguments.seeds)]
    return list(map(mean, zip(*curves, strict=True)))


def iter_baseline_scores(dataset, efforts, seed):
    """Run a round up to each of `efforts`, and yield the F1 after those in REPORTED_EFFORTS."""
    baseline = Baseline(dataset, seed)
    mean_word_count = mean(len(text.split()) for text in dataset.pool_texts)
    gold_spans = [record.spans for record in dataset.evaluation_records]
    spent_effort = 0
    for effort in efforts:
        while spent_effort < effort:
            batch = []
            for text in baseline.select_texts(len(dataset.pool)):
                if spent_effort < effort:
                    batch.append(text)
                    spent_effort += len(text.split()) / mean_word_count
            baseline.review_texts(batch)
        if effort in REPORTED_EFFORTS:
            spans = [[Span(*span) for span in baseline.tag_text(record.text)] for record in dataset.evaluation_records]
            yield compute_span_scores(gold_spans, spans)["f1"]


def print_curves(datasets, arguments):
    compute_scores = compute_baseline_curve if arguments.command == "baseline" else compute_curve
    header = ["Set", *(effort for effort in REPORTED_EFFORTS if effort <= arguments.up_to)]
    print_table(
        header, ([dataset.name, *(100 * f1 for f1 in compute_scores(dataset, arguments))] for dataset in datasets)
    )


def print_strategies(datasets, arguments):
    f1_by_dataset = {}
    for dataset in datasets:
        simulation = build_simulation(dataset, SHORT_ROUND_EFFORTS)
        points_by_strategy = {strategy: [] for strategy in QUERY_STRATEGIES}
        for point in simulation.run_all(["stacked"], QUERY_STRATEGIES, arguments.seeds, arguments.jobs):
            if point["effort"] >= MIN_COMPARED_EFFORT:
                points_by_strategy[point["strategy"]].append(point)
        f1_by_dataset[dataset.name] = [
            100 * mean(point["f1"] for point in points) for points in points_by_strategy.values()
        ]
    f1_by_dataset["Mean"] = [mean(column) for column in zip(*f1_by_dataset.values(), strict=True)]
    print_table(["Set", *QUERY_STRATEGIES], ([name, *scores] for name, scores in f1_by_dataset.items()))


def measure_estimate(dataset, seed_count):
    """Return the estimate's mean absolute error, the mean width of its intervals, and their coverage."""
    estimates = []
    for seed in range(seed_count):
        records = random.Random(seed).sample(dataset.pool, len(dataset.pool))
        held_out_count = len(records) // 5
        split = replace(dataset, pool=records[held_out_count:], evaluation_records=records[:held_out_count])
        points = build_simulation(split, ROUND_EFFORTS, max(ESTIMATED_EFFORTS)).compute_curve(
            "stacked", "disagreement", seed
        )
        estimates += [(point["f1"], point["estimate"]) for point in points if point["effort"] in ESTIMATED_EFFORTS]
    covering_count = sum(estimate["low"] <= f1 <= estimate["high"] for f1, estimate in estimates)
    error = mean(abs(estimate["f1"] - f1) for f1, estimate in estimates)
    width = mean(estimate["high"] - estimate["low"] for _, estimate in estimates)
    return 100 * error, 100 * width, f"{covering_count} of {len(estimates)}"


def plot_curves(page_path, figure_path):
    """Plot the Markdown table whose columns are Set, System and the efforts, as one chart for each set."""
    table = re.search(r"^\| Set \| System \|.*?\n\n", page_path.read_text(), re.MULTILINE | re.DOTALL)[0]
    header, _, *rows = (re.findall(r"\| ([^|]+) ", line) for line in table.strip().splitlines())
    efforts = list(map(int, header[2:]))
    series_by_dataset = defaultdict(dict)
    for dataset_name, system, *scores in rows:
        series_by_dataset[dataset_name][system] = list(zip(efforts, map(float, scores), strict=False))
    line_charts = [
        charts.render_line_chart(name, series, "Effort", "Exact-span F1") for name, series in series_by_dataset.items()
    ]
    charts.save_charts(figure_path, line_charts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["curves", "baseline", "strategies", "estimate", "plot"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--split", choices=["dev", "test"], default="dev")
    parser.add_argument("--method", choices=METHODS, default="stacked")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--up-to", type=int, default=1000, help="the largest effort of a curve")
    parser.add_argument("--no-dictionary", action="store_true", help="start from the label names alone")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    if arguments.command == "plot":
        plot_curves(*arguments.paths)
        return
    datasets = (BenchmarkSet.load(directory, arguments.split) for directory in arguments.paths)
    if arguments.command == "strategies":
        print_strategies(datasets, arguments)
    elif arguments.command == "estimate":
        rows = ([dataset.name, *measure_estimate(dataset, arguments.seeds)] for dataset in datasets)
        print_table(["Set", "Mean error", "Mean width", "Intervals that cover F1"], rows)
    else:
        print_curves(datasets, arguments)


if __name__ == "__main__":
    main()
