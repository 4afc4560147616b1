import numpy as np
import pytest
from scipy.special import expit

from crf_al.models.crf.decoder import Decoder

DECODER = Decoder(threshold=None, slope=0.75, intercept=-0.2)


def test_fit_calibration_recovers_slope_and_intercept():
    rng = np.random.default_rng(0)
    logits = rng.normal(1, 2, 20_000)
    is_correct = rng.random(len(logits)) < expit(0.5 * logits - 0.7)
    calibrated = DECODER.fit_calibration(expit(DECODER.slope * logits + DECODER.intercept), is_correct)
    assert (calibrated.slope, calibrated.intercept) == pytest.approx((0.5, -0.7), abs=0.05)


def test_fit_calibration_without_spans_preserves_decoder():
    assert DECODER.fit_calibration(np.zeros(0), np.zeros(0, bool)) == DECODER
