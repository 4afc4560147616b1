import numpy as np
from msgspec.structs import replace

from crf_al import Dictionary
from crf_al.cache import MemoryCache
from crf_al.config import Config
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.weights import Weights
from crf_al.schemas import Settings
from crf_al.simulation import InMemoryStore
from crf_al.training.corpus import Corpus
from crf_al.training.sharding import split_into_shards, train_on_shards


def build_update(weights_by_key):
    state = np.array(list(weights_by_key.values()), np.float32)[:, None]
    return HashedWeights(np.array(list(weights_by_key)), Weights(state, state[:1], state[-1:]))


def test_train_on_shards_averages_a_feature_over_the_shards_that_have_it():
    update = train_on_shards(build_update, [{8: 1, 16: 2}, {16: 4, 24: 5}], jobs=1)
    assert update.keys.tolist() == [8, 16, 24]
    assert [matrix.ravel().tolist() for matrix in update.weights] == [[1, 3, 5], [2.5], [3.5]]


def test_split_into_shards_cuts_between_records_and_keeps_small_samples_whole():
    store = InMemoryStore(Settings(), ["A"], [f"text {index}" for index in range(6)], Dictionary())

    def split_texts(record_ids, min_shard_tokens):
        corpus = Corpus(
            replace(store, record_ids=record_ids), MemoryCache(), config=Config(min_shard_tokens=min_shard_tokens)
        )
        return [shard.tolist() for shard in split_into_shards(corpus, np.arange(6))]

    assert split_texts([0, 0, 0, 0, 1, 1], 6) == [[0, 1, 2, 3], [4, 5]]
    assert split_texts([0, 0, 0, 0, 1, 1], 7) == split_texts([0] * 6, 6) == [[0, 1, 2, 3, 4, 5]]
