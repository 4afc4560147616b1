import numpy as np
import pytest
from scipy.special import logit

from crf_al.models.pu_risk import PURisk, compute_quantile_thresholds

IS_POSITIVE = np.array([[1], [1], [0], [0], [0]], bool)
LOGITS = logit([[0.9], [0.7], [0.5], [0.2], [0.2]])


@pytest.mark.parametrize(
    ("prior", "class_weight", "expected"),
    [(0.25, 1, 0.2 + (0.3 - 0.25 * 0.8)), (0.25, 2, 2 * 0.2 + (0.3 - 0.25 * 0.8)), (0.5, 1, 0.2 + 0)],
)
def test_risk_equals_formula(prior, class_weight, expected):
    """The positives have a mean loss of 0.2 as positives and 0.8 as negatives; the unlabeled examples have 0.3."""
    risk = PURisk.from_weights(IS_POSITIVE, ~IS_POSITIVE, prior, class_weight)
    assert risk.compute_risk(LOGITS) == pytest.approx([expected], abs=1e-6)


@pytest.mark.parametrize("prior", [0.25, 0.5], ids=["unclamped", "clamped"])
def test_gradient_equals_finite_differences(prior):
    risk = PURisk.from_weights(IS_POSITIVE, ~IS_POSITIVE, prior, class_weight=1.5)
    differences = [risk.compute_risk(LOGITS + step[:, None]) - risk.compute_risk(LOGITS) for step in 1e-6 * np.eye(5)]
    assert risk.compute_gradient(LOGITS, np.arange(5)) == pytest.approx(np.array(differences) / 1e-6, abs=1e-5)


def test_risk_is_bounded():
    risk = PURisk.from_weights(IS_POSITIVE, ~IS_POSITIVE, prior=0.0)
    assert risk.compute_risk(np.where(IS_POSITIVE, -1e9, 1e9)) == pytest.approx([2])


def test_quantile_thresholds_are_exceeded_by_given_fractions():
    logits = np.arange(30.0).reshape(10, 3)
    assert (logits > compute_quantile_thresholds(logits, np.array([0, 0.3, 0.9]))).sum(0).tolist() == [0, 3, 9]
