"""The command simulate."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import click

from crf_al.cli import options
from crf_al.cli.output import format_table, print_next_step, print_result
from crf_al.project import Project
from crf_al.schemas import METHODS, QUERY_STRATEGIES

if TYPE_CHECKING:
    from crf_al.formats import ReadOptions

CurvePoints = Sequence[Mapping[str, Any]]


class SimulateOutput(TypedDict):
    unit: str
    curves: CurvePoints
    runs: Sequence[Mapping[str, Any]]


def _parse_choices(choices: Sequence[str], context: click.Context, option: click.Parameter, value: str) -> list[str]:
    return [click.Choice(choices).convert(name.strip(), option, context) for name in value.split(",")]


def _parse_efforts(context: click.Context, option: click.Parameter, value: str) -> list[int]:
    efforts = value.split(",")
    if not all(effort.strip().isdecimal() and int(effort) for effort in efforts):
        raise click.BadParameter(f"Expected positive integers, such as 50,100,300, got {value!r}.")
    return sorted(set(map(int, efforts)))


@click.command("simulate")
@click.argument("gold", type=options.FILE)
@click.option("--test", "test_path", type=options.FILE, required=True, help="The gold texts to score on.")
@click.option("--dictionary", "dictionary_path", type=options.FILE, help="The term list.  [default: none]")
@options.patterns
@click.option(
    "--method",
    "methods",
    default="stacked",
    show_default=True,
    callback=functools.partial(_parse_choices, list(METHODS)),
    help="The training methods, such as stacked,classic.",
)
@click.option(
    "--strategy",
    "strategies",
    default=",".join(QUERY_STRATEGIES),
    show_default=True,
    callback=functools.partial(_parse_choices, QUERY_STRATEGIES),
    help="The query strategies.",
)
@click.option(
    "--efforts",
    default="25,50,100,150,200,300",
    show_default=True,
    callback=_parse_efforts,
    help="The total effort at the end of each round.",
)
@click.option(
    "--unit",
    type=click.Choice(["words", "sentences"]),
    default="words",
    show_default=True,
    help="Measure effort in words, expressed as sentences of mean length, or in sentences of any length.",
)
@click.option(
    "--seeds",
    "seed_count",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="The number of runs per method and strategy.",
)
@options.member_count
@click.option("--plot", "plot_path", type=options.FILE, help="Plot the learning curves in this SVG file.")
@options.force
@options.settings
@options.build_read_options()
@options.jobs
@options.scheduler
@options.project_and_json
def run_simulation(
    gold: Path,
    test_path: Path,
    dictionary_path: Path | None,
    patterns_path: Path | None,
    methods: list[str],
    strategies: list[str],
    efforts: list[int],
    unit: str,
    seed_count: int,
    member_count: int,
    plot_path: Path | None,
    force: bool,
    read_options: ReadOptions,
    jobs: int | None,
    scheduler: str | None,
    project: Project,
    as_json: bool,
    **settings: Any,
) -> None:
    """Simulate active learning, with gold spans as the oracle.

    Prints learning curves by sentences and by words. It needs no project, and changes none.

    \b
    Example:
      crfal simulate train.jsonl --test test.jsonl --dictionary terms.tsv --plot curves.svg
    """
    from crf_al.dictionary import Dictionary
    from crf_al.parallel import connect_cluster
    from crf_al.project.inputs import RecordInput
    from crf_al.project.output_files import register_output, validate_output_path
    from crf_al.project.settings import create_settings
    from crf_al.reporting.charts import validate_chart_path
    from crf_al.simulation import Simulation, compute_mean_curves

    validate_output_path(
        project.workspace, plot_path, gold, test_path, dictionary_path, patterns_path, kind="chart", force=force
    )
    validate_chart_path(plot_path)
    gold_records = RecordInput(gold, read_options).read_gold_records()
    simulation = Simulation(
        gold_records,
        RecordInput(test_path, read_options).read_gold_records(),
        Dictionary.load(dictionary_path, patterns_path),
        create_settings([record.text for record in gold_records], settings),
        efforts,
        unit,
        member_count,
    )
    with connect_cluster(scheduler):
        runs = simulation.run_all(methods, strategies, seed_count, jobs)
    curves = compute_mean_curves(runs)
    print_result(SimulateOutput(unit=unit, curves=curves, runs=runs), as_json, _format_curves(curves))
    if plot_path:
        _plot_curves(curves, plot_path)
        register_output(project.workspace, plot_path, "chart")
    run_count = len(methods) * len(strategies) * seed_count
    print_next_step(f"Simulated {run_count} runs.", "crfal weak-label, to start on your own texts")


def _format_curves(curves: CurvePoints) -> Iterator[str]:
    columns = ("method", "strategy", "effort", "sentences", "words", "f1", "spread")
    rows = ([point[column] for column in columns] for point in curves)
    yield from format_table([column.title() for column in columns], rows)


def _plot_curves(curves: CurvePoints, plot_path: Path) -> None:
    from crf_al.reporting.charts import render_line_chart, save_charts

    charts = []
    for unit in ("sentences", "words"):
        series: dict[str, list[tuple[float, float]]] = {}
        for point in curves:
            series_name = f"{point['method']}, {point['strategy']}"
            series.setdefault(series_name, []).append((point[unit], 100 * point["f1"]))
        charts.append(render_line_chart(f"F1 by {unit} reviewed", series, unit.title(), "Exact-span F1"))
    save_charts(plot_path, charts)
