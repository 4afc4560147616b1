"""Collecting the data of the HTML report."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from msgspec import Struct, structs, to_builtins

from crf_al.project.conflicts import list_conflicts
from crf_al.project.evaluation import ProjectEvaluation, score_project_tagger, score_tagger
from crf_al.project.reviewers import summarize_reviewers
from crf_al.project.scoring import Scorer, get_gold_source_name
from crf_al.project.status import get_status
from crf_al.project.tagger_state import load_tagger_info
from crf_al.project.tagger_update import load_current_tagger
from crf_al.project.training import build_learner
from crf_al.project.workspace import Workspace
from crf_al.schemas import get_gold_reviews
from crf_al.storage import changes, terms
from crf_al.storage.database import get_timestamp
from crf_al.storage.scores import get_scores_by_revision
from crf_al.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from crf_al.formats import ReadOptions
    from crf_al.tagger import Tagger
    from crf_al.weak_supervision.coverage import CoverageReport

_MAX_SCORED_ROUNDS = 5
"""Scoring a round takes seconds, so a report computes the missing scores of this many, evenly spaced."""


class DictionarySize(Struct, frozen=True):
    """The number of active terms from each source after the change that `step` names."""

    step: str
    user: int
    accepted: int
    learnt: int


class SourcedEvaluation(ProjectEvaluation):
    source: str
    """The name of the gold set."""
    reviews: int
    """The number of reviews that the tagger was trained on."""


class ReportData(TypedDict):
    """The input of the report renderer. All values consist of JSON types."""

    name: str
    time: str
    status: Mapping[str, Any]
    """A `ProjectStatus`."""
    evaluation: SourcedEvaluation | None
    """None if there are no gold texts."""
    coverage: CoverageReport
    growth: list[Mapping[str, Any]]
    """A list of `DictionarySize`."""
    training_words: int
    """The number of words in the reviews that are not in the holdout."""
    team: Mapping[str, Any]
    """A `ReviewerSummary`."""
    conflicts: int
    """The number of open conflicts."""


def collect_report_data(
    workspace: Workspace,
    gold_path: Path | None = None,
    tagger: Tagger | None = None,
    read_options: ReadOptions | None = None,
) -> ReportData:
    """Return the report's data. `tagger` defaults to the project's or, if there is none, to a temporary one."""
    snapshot = workspace.load_snapshot()
    learner = build_learner(workspace, snapshot)
    evaluation: SourcedEvaluation | None = None
    is_project_tagger = tagger is None
    if is_project_tagger and workspace.tagger_path.exists():
        tagger = load_current_tagger(workspace)
    if gold_path or get_gold_reviews(snapshot):
        tagger = tagger or learner.train_tagger()
        score_function = score_project_tagger if is_project_tagger else score_tagger
        evaluation = {
            **score_function(workspace, gold_path, tagger, read_options),
            "source": gold_path.name if gold_path else get_gold_source_name(snapshot),
            "reviews": tagger.metadata.get("reviews", 0),
        }
    if not workspace.is_read_only:
        _score_earlier_rounds(workspace, snapshot)
    return ReportData(
        name=workspace.name,
        time=get_timestamp(),
        status=to_builtins(get_status(workspace, compute_scores=True)),
        evaluation=evaluation,
        coverage=learner.corpus.compute_coverage(),
        growth=to_builtins(list(_iter_dictionary_sizes(snapshot))),
        training_words=sum(len(review.text.split()) for review in snapshot.get_reviews() if not review.is_holdout),
        team=to_builtins(summarize_reviewers(snapshot)),
        conflicts=len(list_conflicts(snapshot)),
    )


def _score_earlier_rounds(workspace: Workspace, snapshot: Snapshot) -> None:
    """Store the scores of some rounds for the learning curve, as far as only the reviews have changed since."""
    rounds = [round_ for round_ in snapshot.get_rounds() if round_.input_hash == snapshot.input_hash]
    stored_scores = get_scores_by_revision(snapshot.database)
    info = load_tagger_info(workspace)
    step = max(1, math.ceil(len(rounds) / _MAX_SCORED_ROUNDS))
    for round_ in rounds[::-step]:
        if round_.revision in stored_scores or round_.gold_f1 is not None:
            continue
        scorer = Scorer(workspace, structs.replace(snapshot, revision=round_.revision))
        scorer.compute_estimate()
        if not info or info.command == "train":  # The other kinds of tagger are too slow to train for each round.
            scorer.compute_gold_score()


def _iter_dictionary_sizes(snapshot: Snapshot) -> Iterator[DictionarySize]:
    """Yield the size after each change of the dictionary, and after each iteration of a bootstrap run."""
    for change in changes.get_dictionary_changes(snapshot.database, snapshot.revision):
        terms_by_source = structs.replace(snapshot, revision=change.id).terms_by_source
        counts = {source: len(entries) for source, entries in terms_by_source.items()}
        iteration_counts = terms.count_learned_terms(snapshot.database, change.id)
        if not iteration_counts:
            yield DictionarySize(change.kind, **counts)
        learned_count = counts["learnt"] - sum(iteration_counts.values())
        for iteration, term_count in iteration_counts.items():
            learned_count += term_count
            yield DictionarySize(f"{change.kind}, iteration {iteration}", **counts | {"learnt": max(0, learned_count)})
