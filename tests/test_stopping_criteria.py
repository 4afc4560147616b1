import pytest

from crf_al import Span
from crf_al.schemas import Estimate, Review, Round
from crf_al.stopping_criteria import check_convergence, check_expected_gain


@pytest.mark.parametrize(
    ("review_count", "gain", "max_gain", "expected"),
    [(100, 0.01, 0.02, True), (100, 0.02, 0.025, False), (100, 0.01, 0.04, False), (30, 0.0, 0.0, False)],
)
def test_check_expected_gain_stops_only_on_small_certain_gain(review_count, gain, max_gain, expected):
    estimate = Estimate(0.8, 0.75, 0.85, review_count, 0.1, review_count, gain, max_gain)
    reviews = [Review(0, "lamp", [Span(0, 4, "DEVICE")])] * review_count
    assert check_expected_gain(estimate, reviews, 1000).stop == expected


@pytest.mark.parametrize(
    ("f1_scores", "batch_size", "gold_text_count", "expected"),
    [
        ([0.6, 0.7, 0.701, 0.702], 50, 100, True),
        ([0.6, 0.7, 0.701, 0.72], 50, 100, False),
        ([0.6, 0.7, 0.65, 0.6], 50, 100, False),
        ([0.7] * 4, 1, 100, False),
        ([0.7] * 4, 50, 2, False),
    ],
)
def test_check_convergence_requires_flat_f1_and_evidence(f1_scores, batch_size, gold_text_count, expected):
    rounds = [
        Round("", number, 10, reviews=batch_size * number, disputed=5, gold_f1=f1, gold_text_count=gold_text_count)
        for number, f1 in enumerate(f1_scores, 1)
    ]
    assert check_convergence(rounds, 1000).stop == expected
