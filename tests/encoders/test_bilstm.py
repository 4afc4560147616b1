import numpy as np
import pytest

from crf_al.config.solvers import BiLstmConfig
from crf_al.models.pu_risk import CrossEntropyRisk

torch = pytest.importorskip("torch", reason="This test needs the neural extra.")

from crf_al.encoders.bilstm import compute_states, train_bilstm  # noqa: E402

VECTORS = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)
TEXT_OFFSETS = np.array([0, 7, 7, 8, 12])


def train_lstm_weights():
    risk = CrossEntropyRisk(VECTORS[:, :2] > 0)
    lstm_weights, _, _ = train_bilstm(VECTORS, TEXT_OFFSETS, risk, BiLstmConfig(hidden_size=3, min_steps=3), seed=0)
    return lstm_weights


def test_train_bilstm_is_deterministic():
    np.testing.assert_equal(train_lstm_weights(), train_lstm_weights())


def test_states_equal_bidirectional_torch_lstm():
    lstm_weights = train_lstm_weights()
    reference = torch.nn.LSTM(5, 3, bidirectional=True)
    reference_weights = {}
    for name in reference.state_dict():
        direction = 1 if name.endswith("_reverse") else 0
        reference_weights[name] = torch.tensor(lstm_weights[f"ways.{direction}.{name.removesuffix('_reverse')}"])
    reference.load_state_dict(reference_weights)

    expected_states = []
    for text_vectors in np.split(VECTORS, [7, 8]):
        states, _ = reference(torch.tensor(text_vectors))
        expected_states.append(states.detach())
    assert compute_states(lstm_weights, VECTORS, TEXT_OFFSETS) == pytest.approx(
        np.concatenate(expected_states), abs=1e-5
    )
