"""The commands bootstrap and compare."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource
from msgspec import Struct

from crf_al.cli import options
from crf_al.cli.output import (
    format_count,
    format_table,
    print_excluded_counts,
    print_message,
    print_next_step,
    print_result,
)
from crf_al.cli.startup import prepare_array_work
from crf_al.project import Project
from crf_al.schemas import BOOTSTRAP_METHODS, CLASSIFIERS, EXPANSIONS, BootstrapOptions

if TYPE_CHECKING:
    from crf_al.formats import ReadOptions

_MAX_PRINTED_TERMS = 8
_DEFAULTS = BootstrapOptions()

_bootstrap_options = options.combine_options(
    click.option(
        "--method",
        type=click.Choice(BOOTSTRAP_METHODS),
        default=_DEFAULTS.method,
        show_default=True,
        help="paper is the algorithm of Zhang et al. as published.",
    ),
    click.option(
        "--iterations",
        type=click.IntRange(1),
        default=_DEFAULTS.iterations,
        show_default=True,
        help="The maximum number of training iterations.",
    ),
    click.option(
        "--min-count",
        type=click.IntRange(0),
        default=_DEFAULTS.min_count,
        show_default=True,
        help="An entity predicted more often than this becomes a term.",
    ),
    click.option(
        "--prior",
        type=float,
        default=_DEFAULTS.prior,
        help="Each label's fraction of the unmatched tokens; the paper uses 0.01.  [default: estimated]",
    ),
    click.option(
        "--expand",
        type=click.Choice(EXPANSIONS),
        default=_DEFAULTS.expand,
        show_default=True,
        help="Expand matches over noun sequences, or over compound dependencies (extra: spacy).",
    ),
    click.option(
        "--classifier",
        type=click.Choice(CLASSIFIERS),
        default=_DEFAULTS.classifier,
        show_default=True,
        help="bilstm is the paper's network; it requires a project with --encoder.",
    ),
)


def _validate_paper_options(bootstrap_options: Mapping[str, Any]) -> None:
    """Reject explicit options that `--method paper` would override."""
    if bootstrap_options["method"] != "paper":
        return
    for name in ("expand", "classifier"):
        is_explicit = click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT
        if is_explicit and bootstrap_options[name] == getattr(_DEFAULTS, name):
            raise click.UsageError(f"--{name} {bootstrap_options[name]} is not part of --method paper. Omit --{name}.")


def _print_substitutions(report: Mapping[str, Any]) -> None:
    for substitution in report.get("substitutions", ()):
        print_message(f"The paper's method ran with {substitution}.")


class UndoBootstrapOutput(Struct):
    tagger: bool
    """Whether the project still has a tagger."""


@click.command("bootstrap")
@_bootstrap_options
@options.model_output
@click.option("--undo", is_flag=True, help="Undo the last run: remove its terms, and restore the tagger.")
@options.project_and_json
def run_bootstrap(
    out: Path | None, force: bool, undo: bool, project: Project, as_json: bool, **bootstrap_options: Any
) -> None:
    """Expand the dictionary and train a tagger, with no reviews.

    It starts from your own and accepted terms, and its terms replace those of an earlier run. Its tagger
    becomes the project's, unless the one that is trained on the reviews is better.

    \b
    Examples:
      crfal bootstrap --out model.crfal
      crfal bootstrap --method paper
      crfal bootstrap --undo
    """
    if undo and out:
        raise click.UsageError("--undo writes no model. Omit --out.")
    if undo:
        project.undo_bootstrap()
        has_tagger = project.tagger_path.exists()
        print_result(UndoBootstrapOutput(has_tagger), as_json)
        tagger_note = "" if has_tagger else " The project has no tagger now."
        print_next_step(f"Removed the learned terms from the dictionary.{tagger_note}", "crfal train, or bootstrap")
        return
    _validate_paper_options(bootstrap_options)
    prepare_array_work()
    report = project.bootstrap(out=out, force=force, **bootstrap_options)
    print_result(report, as_json, _format_bootstrap_report(report))
    _print_substitutions(report)
    if unmatched_labels := [label for label, summary in report["labels"].items() if not summary["matches"]]:
        print_message(f"Nothing matches a term of {', '.join(unmatched_labels)}, so there was nothing to learn from.")
    tagger_note = f", and trained a tagger: {report['model']}"
    if not report["current"]:
        print_message("The tagger that is trained on the reviews is the project's, because bootstrapping uses none.")
        tagger_note = tagger_note if out else "."
    print_next_step(
        f"Learned {format_count(len(report['terms']), 'term')} "
        f"in {format_count(len(report['iterations']), 'iteration')}{tagger_note}",
        "crfal terms to check them, or crfal tag FILE",
    )


def _format_bootstrap_report(report: Mapping[str, Any]) -> Iterator[str]:
    rows = []
    for label, summary in report["labels"].items():
        terms = sorted((term for term in report["terms"] if term["label"] == label), key=lambda term: -term["count"])
        frequent_terms = ", ".join(term["term"] for term in terms[:_MAX_PRINTED_TERMS])
        rows.append([label, summary["matches"], summary["prior"], len(terms), frequent_terms])
    yield from format_table(("Label", "Seed matches", "Prior %", "Learned", "Most frequent"), rows)


@click.command("compare")
@click.argument("gold", type=options.FILE, required=False)
@_bootstrap_options
@click.option("--plot", type=options.FILE, help="Plot recall by iteration in this SVG file.")
@options.force
@options.build_read_options()
@options.project_and_json
def compare_methods(
    gold: Path | None,
    plot: Path | None,
    force: bool,
    read_options: ReadOptions,
    project: Project,
    as_json: bool,
    **bootstrap_options: Any,
) -> None:
    """Run an ablation of bootstrapping, and compare it with the CRF tagger.

    Prints token F1 for each label on gold texts, or on the holdout. It does not change the project.

    \b
    Example:
      crfal compare test.jsonl --expand dep --plot recall.svg
    """
    _validate_paper_options(bootstrap_options)
    report = project.compare(gold, plot=plot, force=force, read_options=read_options, **bootstrap_options)
    print_result(report, as_json, _format_comparison(report))
    print_excluded_counts(report["excluded"])
    _print_substitutions(report)
    if report["unknown_labels"]:
        print_message(f"The project does not have these gold labels: {', '.join(report['unknown_labels'])}.")
    if report["expand"] == "nouns":
        print_message("Dep denotes expansion over noun sequences here. For the paper's parser, pass --expand dep.")
    print_next_step(
        f"Compared {len(report['rows'])} taggers on {format_count(report['texts'], 'text')}.",
        "crfal bootstrap, or train",
    )


def _format_comparison(report: Mapping[str, Any]) -> Iterator[str]:
    rows = [
        [row["method"], *row["f1"].values(), row["macro_f1"], row["span_f1"], row["terms"], f"{row['seconds']:7.1f}"]
        for row in report["rows"]
    ]
    yield from format_table(("Method", *report["labels"], "Macro F1", "Span F1", "Learned", "Seconds"), rows)
