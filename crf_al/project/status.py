"""The status of a project. It loads NumPy only to compute scores that are not stored yet."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from msgspec import Struct, field, structs

from crf_al.project.scoring import Scorer
from crf_al.project.tagger_state import is_tagger_current, load_tagger_info
from crf_al.project.training import list_sources
from crf_al.project.workspace import Workspace
from crf_al.schemas import METHODS, Estimate, Round, Settings, SourceStatistics, get_training_reviews
from crf_al.stopping_criteria import can_estimate_f1, check_convergence, check_expected_gain
from crf_al.storage import changes
from crf_al.storage.reviews import count_open_queries, count_reviews_by_change
from crf_al.storage.rounds import get_last_round_id
from crf_al.storage.scores import GoldScore, Scores, get_scores_by_revision
from crf_al.storage.snapshot import Snapshot


class RoundStatus(Struct, frozen=True, kw_only=True):
    """The public fields of a `Round`, and the reviews that were stored between it and the next round."""

    number: int = field(name="round")
    member_count: int = field(name="members")
    phase: int
    review_count: int = field(name="reviews")
    word_count: int = field(name="words")
    scored_count: int = field(name="scored")
    disputed_count: int = field(name="disputed")
    agreement: float
    estimate: Estimate | None
    gold_f1: float | None
    gold_text_count: int = field(name="gold_texts")
    answered_count: int = field(name="answered")
    corrected_count: int = field(name="corrected")


class TaggerStatus(Struct, frozen=True):
    method: str
    review_count: int = field(name="reviews")
    revision: int
    is_current: bool = field(name="current")


class ProjectStatus(Struct, frozen=True, kw_only=True):
    project_path: str = field(name="project")
    settings: Settings
    span_counts: dict[str, int] = field(name="labels")
    """The number of reviewed spans of each label."""
    text_count: int = field(name="texts")
    review_count: int = field(name="reviews")
    """The number of training reviews."""
    word_count: int = field(name="words")
    holdout_count: int = field(name="holdout")
    unreviewed_count: int = field(name="unreviewed")
    partial_review_count: int = field(name="before_new_labels")
    """The number of reviews that predate one of the labels."""
    open_query_count: int = field(name="open_batch")
    phase: int
    phase_count: int = field(name="phases")
    rounds: list[RoundStatus]
    is_committee_current: bool = field(name="members_current")
    estimate: Estimate | None
    gold_score: GoldScore | None = field(name="gold")
    should_stop: bool = field(name="stop")
    stopping_reason: str = field(name="advice")
    tagger: TaggerStatus | None
    sources: list[SourceStatistics]
    """Empty without `compute_scores`."""

    @property
    def has_current_tagger(self) -> bool:
        return self.tagger is not None and self.tagger.is_current


def get_status(workspace: Workspace, *, compute_scores: bool = False, allow_outdated: bool = False) -> ProjectStatus:
    """Return the status with the stored scores of the latest revision.

    With `compute_scores`, missing ones are computed if there are enough reviews for an estimate.
    With `allow_outdated`, the newest stored ones stand in for missing ones.
    """
    snapshot = workspace.load_snapshot()
    reviews = snapshot.get_reviews()
    training_reviews = get_training_reviews(snapshot)
    rounds = snapshot.get_rounds()
    last_round = rounds[-1] if rounds else None
    phase = last_round.phase if last_round else 1
    method_spec = METHODS[snapshot.settings.method]
    scorer = Scorer(workspace, snapshot)
    if compute_scores and can_estimate_f1(training_reviews):
        scorer.compute_estimate()
        scorer.compute_gold_score()
    stored_scores = get_scores_by_revision(snapshot.database)
    scores = scorer.scores
    if allow_outdated and stored_scores:
        newest_scores = stored_scores[max(stored_scores)]
        if scorer.needs_estimate():
            scores = structs.replace(scores, estimate=newest_scores.estimate)
        if scorer.needs_gold_score():
            scores = structs.replace(scores, gold=newest_scores.gold)
    open_query_count = count_open_queries(snapshot.database, snapshot.revision)
    # The texts of an open holdout batch cannot be selected, but still await their reviews.
    open_text_count = _count_open_texts(snapshot) or open_query_count
    if method_spec.estimates_f1:
        stopping_decision = check_expected_gain(scores.estimate, training_reviews, open_text_count)
    else:
        stopping_decision = check_convergence(rounds, open_text_count)
    span_counts = Counter(span.label for review in reviews for span in review.spans)
    return ProjectStatus(
        project_path=str(workspace.path),
        settings=snapshot.settings,
        span_counts={label: span_counts[label] for label in snapshot.labels},
        text_count=snapshot.pool_size,
        review_count=sum(not review.is_holdout for review in reviews),
        word_count=sum(len(review.text.split()) for review in reviews),
        holdout_count=sum(review.is_holdout for review in reviews),
        unreviewed_count=snapshot.pool_size - sum(review.text_index < snapshot.pool_size for review in reviews),
        partial_review_count=sum(bool(review.unannotated_labels) for review in reviews),
        open_query_count=open_query_count,
        phase=phase,
        phase_count=method_spec.phase_count,
        rounds=_summarize_rounds(snapshot, rounds, stored_scores | {snapshot.revision: scorer.scores}),
        is_committee_current=last_round is not None and last_round.revision == snapshot.revision,
        estimate=scores.estimate,
        gold_score=scores.gold,
        should_stop=stopping_decision.stop and phase >= method_spec.phase_count,
        stopping_reason=stopping_decision.reason,
        tagger=_get_tagger_status(workspace, snapshot),
        sources=list_sources(workspace, snapshot) if compute_scores else [],
    )


def get_status_key(workspace: Workspace) -> Hashable:
    """Return a value that changes whenever the result of `get_status` does, and is much cheaper to compute."""
    database = workspace.database
    scores = tuple(get_scores_by_revision(database).values())
    return changes.get_revision(database), get_last_round_id(database), load_tagger_info(workspace), scores


def _count_open_texts(snapshot: Snapshot) -> int:
    """Return the number of texts that can be selected: unreviewed ones, and those with unannotated labels."""
    closed_indices = {review.text_index for review in snapshot.get_reviews() if not review.unannotated_labels}
    closed_indices.update(snapshot.get_reserved_indices())
    return snapshot.pool_size - sum(text_index < snapshot.pool_size for text_index in closed_indices)


def _get_tagger_status(workspace: Workspace, snapshot: Snapshot) -> TaggerStatus | None:
    info = load_tagger_info(workspace)
    if not info:
        return None
    return TaggerStatus(info.method, info.review_count, info.revision, is_tagger_current(snapshot, info))


def _attach_scores(round_: Round, scores: Scores | None) -> Round:
    """Return `round_` with `scores`, those of its revision. A gold F1 that the round measured itself stays."""
    if scores and scores.estimate:
        round_ = structs.replace(round_, estimate=scores.estimate)
    if scores and scores.gold and round_.gold_f1 is None:
        round_ = structs.replace(round_, gold_f1=scores.gold.f1, gold_text_count=scores.gold.text_count)
    return round_


def _summarize_rounds(
    snapshot: Snapshot, rounds: Sequence[Round], scores_by_revision: Mapping[int, Scores]
) -> list[RoundStatus]:
    rounds = [_attach_scores(round_, scores_by_revision.get(round_.revision)) for round_ in rounds]
    round_revisions = [round_.revision for round_ in rounds]
    answered_counts: Counter[int] = Counter()
    corrected_counts: Counter[int] = Counter()
    for counts in count_reviews_by_change(snapshot.database, snapshot.revision):
        # The 1-based number of the last round before the change, or 0 if there is none.
        round_number = bisect_left(round_revisions, counts.change_id)
        answered_counts[round_number] += counts.review_count
        corrected_counts[round_number] += counts.corrected_count
    return [
        RoundStatus(
            number=round_number,
            member_count=round_.member_count,
            phase=round_.phase,
            review_count=round_.reviews,
            word_count=round_.word_count,
            scored_count=round_.scored_count,
            disputed_count=round_.disputed,
            agreement=round_.agreement,
            estimate=round_.estimate,
            gold_f1=round_.gold_f1,
            gold_text_count=round_.gold_text_count,
            answered_count=answered_counts[round_number],
            corrected_count=corrected_counts[round_number],
        )
        for round_number, round_ in enumerate(rounds, 1)
    ]
