"""The root command and the table of its subcommands.

`--help` executes all command modules, so they import anything slow, such as NumPy, the file formats or the web server,
inside the commands that use it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from crf_al import progress
from crf_al.cli.output import ProgressReporter
from crf_al.cli.startup import import_lazily
from crf_al.errors import CrfalError
from crf_al.version import __version__

if TYPE_CHECKING:
    from crf_al.cli import (
        annotation,
        bootstrapping,
        curation,
        ingestion,
        inspection,
        quality,
        reviewers,
        simulation,
        sources,
        tagging,
        training,
    )
else:
    annotation = import_lazily("crf_al.cli.annotation")
    bootstrapping = import_lazily("crf_al.cli.bootstrapping")
    curation = import_lazily("crf_al.cli.curation")
    ingestion = import_lazily("crf_al.cli.ingestion")
    inspection = import_lazily("crf_al.cli.inspection")
    quality = import_lazily("crf_al.cli.quality")
    reviewers = import_lazily("crf_al.cli.reviewers")
    simulation = import_lazily("crf_al.cli.simulation")
    sources = import_lazily("crf_al.cli.sources")
    tagging = import_lazily("crf_al.cli.tagging")
    training = import_lazily("crf_al.cli.training")


def get_command_factories() -> dict[str, Callable[[], click.Command]]:
    return {
        "weak-label": lambda: ingestion.ingest_corpus,
        "bag-train": lambda: training.train_committee,
        "select": lambda: annotation.select_batch,
        "review": lambda: annotation.serve_review_page,
        "import": lambda: annotation.import_reviews,
        "train": lambda: training.train_tagger,
        "tag": lambda: tagging.tag_file,
        "evaluate": lambda: tagging.evaluate_tagger,
        "status": lambda: inspection.show_status,
        "report": lambda: inspection.write_report,
        "export": lambda: inspection.export_data,
        "bootstrap": lambda: bootstrapping.run_bootstrap,
        "compare": lambda: bootstrapping.compare_methods,
        "labels": lambda: curation.manage_labels,
        "terms": lambda: curation.manage_terms,
        "explain": lambda: quality.explain_text,
        "search": lambda: quality.search_texts,
        "audit": lambda: quality.audit_reviews,
        "reviewers": lambda: reviewers.show_reviewers,
        "conflicts": lambda: reviewers.manage_conflicts,
        "sources": lambda: sources.manage_sources,
        "simulate": lambda: simulation.run_simulation,
        "serve": lambda: tagging.serve_tagger,
    }


class _RootGroup(click.Group):
    """Loads commands on demand, lists them in table order, and prints expected errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(get_command_factories())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        factories = get_command_factories()
        # Click suggests corrections of an unknown name from `self.commands`.
        for name in [cmd_name] if cmd_name in factories else factories:
            self.add_command(factories[name]())
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CrfalError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            raise  # Click exits silently on it.
        except OSError as error:
            location = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{location}{error.strerror or error}. No stored file was corrupted.") from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Try fewer --jobs.") from error


@click.group(cls=_RootGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="crfal")
@click.option("--project", metavar="DIR", help="The project directory. The option may also follow the command.")
@click.pass_context
def crfal(context: click.Context, project: str | None) -> None:
    """Turn raw text and a term list into a named-entity tagger, with as little reviewing as possible.

    \b
    Example:
      crfal weak-label corpus.txt --dictionary terms.tsv
      crfal bag-train --n 10
      crfal select --m 50 --out batch.jsonl    # then correct the batch
      crfal import batch.jsonl                 # and repeat from bag-train
      crfal train
      crfal tag new.txt
    """
    context.obj = project
    if sys.stderr.isatty():
        progress.current_reporter.set(ProgressReporter())
