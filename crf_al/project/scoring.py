"""The F1 estimate and the gold F1 of a revision, computed on first use. Reading stored ones loads no NumPy."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import structs

from crf_al.project.language_detection import check_project_language
from crf_al.project.tagger_state import compute_tagger_key, load_tagger_info
from crf_al.project.training import build_learner
from crf_al.project.workspace import Workspace
from crf_al.schemas import METHODS, Estimate, Round, get_gold_reviews, get_training_reviews
from crf_al.stopping_criteria import can_estimate_f1
from crf_al.storage.scores import GoldScore, Scores, get_scores_by_revision, store_scores
from crf_al.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from crf_al.evaluation import EvaluationReport


class Scorer:
    """The scores of `snapshot`. A new one is stored, unless the project is read-only."""

    def __init__(self, workspace: Workspace, snapshot: Snapshot) -> None:
        self._workspace = workspace
        self._snapshot = snapshot
        self._tagger_key = compute_tagger_key(snapshot, load_tagger_info(workspace))
        scores = get_scores_by_revision(snapshot.database).get(snapshot.revision, Scores(snapshot.revision))
        if scores.tagger_key != self._tagger_key:
            scores = Scores(snapshot.revision, scores.estimate)
        self.scores = scores
        """The scores that are known so far."""
        self.key = (snapshot.revision, self._tagger_key)
        """Identifies all that the scores depend on."""

    def needs_estimate(self) -> bool:
        if self.scores.estimate or not METHODS[self._snapshot.settings.method].estimates_f1:
            return False
        return can_estimate_f1(get_training_reviews(self._snapshot))

    def needs_gold_score(self) -> bool:
        return not self.scores.gold and bool(get_gold_reviews(self._snapshot))

    def compute_estimate(self) -> Estimate | None:
        """Return the cross-validated estimate, or None for too few reviews or a method that has none."""
        if self.needs_estimate():
            self._update_scores(estimate=build_learner(self._workspace, self._snapshot).estimate_f1())
        return self.scores.estimate

    def compute_gold_score(self) -> GoldScore | None:
        """Return the F1 of the up-to-date tagger on the gold texts, or None if there are none."""
        if self.needs_gold_score():
            from crf_al.evaluation import evaluate_on_reviews
            from crf_al.project.tagger_update import compute_current_tagger

            tagger = compute_current_tagger(self._workspace, self._snapshot).tagger
            self.set_gold_report(evaluate_on_reviews(tagger, get_gold_reviews(self._snapshot)))
        return self.scores.gold

    def set_gold_report(self, report: EvaluationReport) -> None:
        """Take the gold score from `report`, an evaluation of the up-to-date tagger on the gold texts."""
        gold_score = GoldScore(
            f1=report["spans"]["f1"],
            low=report["interval"]["low"],
            high=report["interval"]["high"],
            text_count=report["texts"],
            entity_count=report["spans"]["gold"],
            source=get_gold_source_name(self._snapshot),
        )
        self._update_scores(gold=gold_score, tagger_key=self._tagger_key)

    def _update_scores(self, **changes: Any) -> None:
        self.scores = structs.replace(self.scores, **changes)
        if not self._workspace.is_read_only:
            store_scores(self._snapshot.database, self.scores)


def get_gold_source_name(snapshot: Snapshot) -> str:
    """Return the name of the texts of `get_gold_reviews`."""
    return "the holdout" if any(review.is_holdout for review in snapshot.get_reviews()) else "the dev set"


def update_scores(workspace: Workspace) -> None:
    """Compute and store the missing scores of the latest revision."""
    scorer = Scorer(workspace, workspace.load_snapshot())
    scorer.compute_estimate()
    scorer.compute_gold_score()


@dataclass(frozen=True)
class ScoredRound:
    """A `Round`, with all its attributes, whose `estimate` and `gold_f1` are computed on first access."""

    round: Round
    _workspace: Workspace = field(repr=False, compare=False)
    _snapshot: Snapshot = field(repr=False, compare=False)

    def __getattr__(self, name: str) -> Any:
        if name not in Round.__struct_fields__:
            raise AttributeError(f"A round has no attribute {name!r}.")
        return getattr(self.round, name)

    @cached_property
    def estimate(self) -> Estimate | None:
        return self._build_scorer().compute_estimate()

    @property
    def gold_f1(self) -> float | None:
        return self._gold_score.f1 if self._gold_score else None

    @property
    def gold_text_count(self) -> int:
        return self._gold_score.text_count if self._gold_score else 0

    @cached_property
    def _gold_score(self) -> GoldScore | None:
        return self._build_scorer().compute_gold_score()

    def _build_scorer(self) -> Scorer:
        # The caller may be another thread, which needs its own connection.
        return Scorer(self._workspace, structs.replace(self._snapshot, database=self._workspace.database))


def run_round(workspace: Workspace, member_count: int, *, jobs: int | None, next_phase: bool) -> ScoredRound:
    """Train a committee on the latest revision, and store the round."""
    snapshot = workspace.load_snapshot()
    check_project_language(snapshot)
    learner = build_learner(workspace, snapshot, jobs)
    round_ = learner.run_round(member_count, next_phase=next_phase)
    info = load_tagger_info(workspace)
    if learner.gold_report and (not info or info.command == "train"):
        Scorer(workspace, snapshot).set_gold_report(learner.gold_report)
    return ScoredRound(round_, workspace, snapshot)
