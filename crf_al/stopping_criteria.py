"""Deciding whether more reviews are worth the effort. `status` imports this module, so it loads no NumPy."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from crf_al.schemas import Estimate, Review, Round

MIN_DOUBLING_GAIN = 0.015
"""The smallest F1 gain for which doubling the reviews is worthwhile."""
MIN_STOPPING_REVIEWS = 50
"""No criterion stops on fewer reviews, or uses fewer gold texts."""
MIN_ESTIMATION_COUNT = 20
"""The F1 estimate needs this many training reviews, and as many entities in them."""
CONVERGENCE_TOLERANCE = 0.005


class StoppingDecision(Struct, frozen=True):
    stop: bool
    reason: str


_POOL_EXHAUSTED = StoppingDecision(True, "Every text has been reviewed.")


def can_estimate_f1(training_reviews: Sequence[Review]) -> bool:
    entity_count = sum(len(review.spans) for review in training_reviews)
    return min(len(training_reviews), entity_count) >= MIN_ESTIMATION_COUNT


def check_expected_gain(
    estimate: Estimate | None, training_reviews: Sequence[Review], open_text_count: int
) -> StoppingDecision:
    """Stop once doubling the reviews would gain little. `open_text_count` texts can still be selected."""
    if not open_text_count:
        return _POOL_EXHAUSTED
    # A review that left a label unannotated is no evidence about that label.
    complete_count = sum(not review.unannotated_labels for review in training_reviews)
    if complete_count < MIN_STOPPING_REVIEWS or not can_estimate_f1(training_reviews):
        return StoppingDecision(False, "There are too few reviews to tell what more would add.")
    if not estimate or estimate.doubling_gain is None or estimate.max_doubling_gain is None:
        return StoppingDecision(False, "The F1 estimate has not been computed yet.")
    additional_count = min(len(training_reviews), open_text_count)
    return StoppingDecision(
        estimate.doubling_gain < MIN_DOUBLING_GAIN and estimate.max_doubling_gain < 2 * MIN_DOUBLING_GAIN,
        f"About {additional_count:,} more reviews would add {100 * estimate.doubling_gain:.1f} points of F1.",
    )


def check_convergence(rounds: Sequence[Round], open_text_count: int) -> StoppingDecision:
    """Park and Kim's rule: a phase ends when gold F1 has converged or, with no gold texts, when no text is disputed."""
    if not open_text_count:
        return _POOL_EXHAUSTED
    if not rounds or rounds[-1].reviews < MIN_STOPPING_REVIEWS:
        return StoppingDecision(False, f"At least {MIN_STOPPING_REVIEWS} reviews are needed to assess convergence.")
    last_round = rounds[-1]
    if last_round.gold_f1 is None or last_round.gold_text_count < MIN_STOPPING_REVIEWS:
        return StoppingDecision(not last_round.disputed, f"Disputed texts: {last_round.disputed}.")
    f1_by_review_count = {
        round_.reviews: round_.gold_f1 or 0
        for round_ in rounds
        if round_.phase == last_round.phase
        and round_.gold_text_count == last_round.gold_text_count
        and round_.reviews <= last_round.reviews
    }
    # The comparison spans at least two rounds and MIN_STOPPING_REVIEWS reviews.
    earlier_counts = [
        count for count in sorted(f1_by_review_count)[:-2] if count <= last_round.reviews - MIN_STOPPING_REVIEWS
    ]
    if not earlier_counts:
        return StoppingDecision(False, "Convergence needs three rounds with the same gold texts.")
    added_count = last_round.reviews - earlier_counts[-1]
    change = last_round.gold_f1 - f1_by_review_count[earlier_counts[-1]]
    return StoppingDecision(
        abs(change) < CONVERGENCE_TOLERANCE,
        f"Gold F1 changed by {100 * change:+.1f} points over the last {added_count} reviews.",
    )
