"""Options that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from crf_al.project import Project
from crf_al.schemas import MAX_SEED, SOLVERS

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]

FILE = click.Path(path_type=Path, allow_dash=True, readable=False)


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds the options in the given order."""

    def add_options(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return add_options


def _open_project(context: click.Context, _: click.Parameter, path: str | None) -> Project:
    return Project(path or context.find_root().obj)


def _validate_jobs(context: click.Context, _: click.Parameter, jobs: int | None) -> int | None:
    if jobs == 0:
        context.fail("--jobs cannot be 0.")
    return jobs


project_and_json = combine_options(
    click.option(
        "--project",
        metavar="DIR",
        callback=_open_project,
        help="The project directory.  [default: $CRFAL_PROJECT, else ./crfal-project]",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
)
jobs = click.option(
    "--jobs",
    type=int,
    callback=_validate_jobs,
    help="The number of worker processes; -1 for all cores.  [default: all cores for large workloads]",
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster (extra: dask).")
member_count = click.option(
    "--n",
    "member_count",
    type=click.IntRange(1, 100),
    default=10,
    show_default=True,
    help="The number of committee members.",
)
model_input = click.option(
    "--model", "model_path", type=FILE, help="A model file.  [default: the project's current tagger]"
)
force = click.option("--force", is_flag=True, help="Replace the output file even if it is edited or not crfal's.")
model_output = combine_options(click.option("--out", type=FILE, help="Also write the model to this file."), force)
record_output = combine_options(
    click.option("--out", type=FILE, help="The output file.  [default: standard output]"),
    click.option(
        "--format", "output_format", metavar="NAME", help="The output format.  [default: by the extension of --out]"
    ),
    force,
)
encoding = click.option(
    "--encoding", metavar="NAME", help="The main input's encoding, such as cp949.  [default: detected]"
)
patterns = click.option(
    "--patterns", "patterns_path", type=FILE, help="Regular expressions: regex<TAB>label on each line."
)
settings = combine_options(
    click.option(
        "--language",
        metavar="NAME",
        help="en, ko, generic, or a plug-in's language.  [default: by the corpus's script]",
    ),
    click.option(
        "--analyzer",
        metavar="NAME",
        help="For Korean: kiwi (extra: korean), mecab (extra: mecab) or komoran (needs Java).  "
        "[default: the first of these that is installed]",
    ),
    click.option(
        "--solver", type=click.Choice(SOLVERS), help="The CRF solver.  [default: minibatch; crfsuite for classic]"
    ),
    click.option(
        "--encoder",
        metavar="NAME",
        help="A pretrained encoder's hub name or directory (extra: neural), such as FacebookAI/roberta-base for "
        "English or FacebookAI/xlm-roberta-base for Korean; or none.",
    ),
    click.option("--seed", type=click.IntRange(0, MAX_SEED), help="The random seed.  [default: 0]"),
    click.option("--split/--no-split", default=None, help="Split every record into sentences, not only long ones."),
)


def build_read_options(format_flag: str = "--format") -> Decorator:
    """Return a decorator that adds the input options, and passes them to the command as `read_options`."""

    def add_options(callback: Callback) -> Callback:
        @click.option(format_flag, "input_format", metavar="NAME", help="The input format.  [default: detected]")
        @encoding
        @click.option("--text-column", metavar="NAME", help="The column or field that contains the text.")
        @functools.wraps(callback)
        def invoke_callback(
            input_format: str | None, encoding: str | None, text_column: str | None, **arguments: Any
        ) -> Any:
            from crf_al.formats import ReadOptions

            return callback(read_options=ReadOptions(input_format, encoding, text_column), **arguments)

        return invoke_callback

    return add_options


def build_server_options(default_port: int) -> Decorator:
    return combine_options(
        click.option(
            "--host",
            default="127.0.0.1",
            show_default=True,
            help="The address to bind. A non-loopback address requires a token.",
        ),
        click.option(
            "--port", type=click.IntRange(0, 65535), default=default_port, show_default=True, help="0 for a free port."
        ),
        click.option(
            "--token",
            envvar="CRFAL_TOKEN",
            help="The secret that every request must include.  [default: $CRFAL_TOKEN, else random unless loopback]",
        ),
    )
