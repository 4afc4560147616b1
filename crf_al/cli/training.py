"""The commands bag-train and train."""

from __future__ import annotations

from pathlib import Path

import click
from msgspec import Struct, to_builtins

from crf_al.cli import options
from crf_al.cli.output import format_count, format_scores, print_message, print_next_step, print_result
from crf_al.cli.startup import prepare_array_work
from crf_al.project import Project


class TrainOutput(Struct):
    model: str
    labels: list[str]
    method: str
    reviews: int


@click.command("bag-train")
@options.member_count
@click.option("--next-phase", is_flag=True, help="For the classic method: advance to the ambiguous terms.")
@options.jobs
@options.scheduler
@options.project_and_json
def train_committee(
    member_count: int, next_phase: bool, jobs: int | None, scheduler: str | None, project: Project, as_json: bool
) -> None:
    """Train the committee, and score texts by its disagreement.

    \b
    Example:
      crfal bag-train --n 10
    """
    from crf_al.parallel import connect_cluster
    from crf_al.project.scoring import update_scores
    from crf_al.project.status import get_status

    prepare_array_work()
    with connect_cluster(scheduler):
        round_ = project.bag_train(member_count, jobs=jobs, next_phase=next_phase)
    if as_json:  # Computing the scores takes longer than the round.
        update_scores(project.workspace)
    status = get_status(project.workspace)
    advice_fields = {"stop": status.should_stop, "advice": status.stopping_reason}
    print_result(to_builtins(status.rounds[-1]) | advice_fields, as_json)
    phase = f" (phase {round_.phase} of {status.phase_count})" if status.phase_count > 1 else ""
    print_message(
        f"Round {len(status.rounds)}{phase}: trained {format_count(member_count, 'member')} "
        f"with {format_count(round_.reviews, 'review')}."
    )
    for line in format_scores(status):
        print_message(line)
    next_step = "crfal select --m 50 --out batch.jsonl"
    if status.should_stop:
        next_step = f"crfal train. {status.stopping_reason}"
    elif round_.reviews and not status.estimate:
        next_step += ", or crfal status for F1 and whether to stop"
    print_next_step(
        f"Scored {format_count(round_.scored_count, 'text')}, of which {round_.disputed:,} are disputed.", next_step
    )


@click.command("train")
@options.model_output
@click.option("--light", is_flag=True, help="With an encoder: distill into a CRF that runs without it.")
@options.jobs
@options.project_and_json
def train_tagger(out: Path | None, force: bool, light: bool, jobs: int | None, project: Project, as_json: bool) -> None:
    """Train the tagger on the dictionary and the reviews.

    It also works with no reviews. The result becomes the project's current tagger.

    \b
    Example:
      crfal train --out model.crfal
    """
    prepare_array_work()
    tagger = project.train(out, light=light, jobs=jobs, force=force)
    output = TrainOutput(
        model=str(out or project.tagger_path),
        labels=list(tagger.labels),
        method=tagger.metadata["method"],
        reviews=tagger.metadata["reviews"],
    )
    print_result(output, as_json)
    print_next_step(
        f"Trained a tagger with {format_count(output.reviews, 'review')}: {output.model}",
        "crfal tag FILE, or crfal evaluate GOLD",
    )
