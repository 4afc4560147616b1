import numpy as np

from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.weights import Weights


def build_model(weights_by_key):
    state = np.array(list(weights_by_key.values()), np.float32)[:, None]
    return HashedWeights(np.array(list(weights_by_key)), Weights.create_zeros(0, 0, 1)._replace(state=state))


def test_hashed_weights_add_by_key():
    total = build_model({8: 1, 9: 0, 24: 2}) + build_model({16: 0.001, 24: 3}) * 2
    assert total.select_features(np.array([8, 24, 32])).state.ravel().tolist() == [1, 8, 0]


def test_prune_weights_keeps_all_offsets_of_retained_feature():
    # The keys 8 and 9 are one feature at two offsets.
    assert build_model({8: 1, 9: 0, 16: 0.002, 24: 8}).prune_weights(0.1).keys.tolist() == [8, 9, 24]
