"""Parameter mixing: shards train independently, one on each core, and their weight updates are averaged.

The number of shards is a hyperparameter, so a model does not depend on the number of cores.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from crf_al import parallel
from crf_al.arrays import IntArray, sort_unique
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.weights import average_weights
from crf_al.training.corpus import Corpus

Shard = TypeVar("Shard")


def split_into_shards(corpus: Corpus, text_indices: IntArray) -> list[IntArray]:
    """Return consecutive parts of `text_indices`, cut between records. A small sample stays whole."""
    config = corpus.config
    shard_count = int(corpus.count_tokens(text_indices).sum()) // config.min_shard_tokens
    record_starts = np.flatnonzero(np.diff(corpus.get_record_ids(text_indices), prepend=-1))
    shard_count = max(1, min(shard_count, config.shard_count, len(record_starts)))
    return np.split(text_indices, record_starts[np.arange(1, shard_count) * len(record_starts) // shard_count])


def train_on_shards(
    train_update: Callable[[Shard], HashedWeights], shards: Sequence[Shard], jobs: int | None
) -> HashedWeights:
    """Return the mean of the shards' updates. A feature's mean is over the shards in which it occurs."""
    import scipy.sparse  # noqa: F401  Otherwise every process would import it.

    updates = parallel.map_in_processes(train_update, shards, jobs)
    if len(updates) == 1:
        return updates[0]
    keys = sort_unique(np.concatenate([update.keys for update in updates]))
    update_rows = [keys.searchsorted(update.keys) for update in updates]
    shares = 1 / np.bincount(np.concatenate(update_rows)).astype(np.float32)
    state = np.zeros((len(keys), updates[0].weights.state.shape[1]), np.float32)
    for update, rows in zip(updates, update_rows, strict=True):
        state[rows] += update.weights.state
    state *= shares[:, None]
    mean_weights = average_weights([update.weights._replace(state=state[:0]) for update in updates])
    return HashedWeights(keys, mean_weights._replace(state=state))
