"""Seeded random orders of texts, which stay the same when the pool grows."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from crf_al.arrays import IntArray


class RandomStream(IntEnum):
    """Independent random orders of the pool."""

    HOLDOUT = 1
    CORPUS = 2


def compute_random_keys(text_indices: IntArray, seed: int, stream: RandomStream) -> IntArray:
    """Return a fixed pseudo-random uint64 for each text, by SplitMix64."""
    stream_offset = np.uint64((seed * 1009 + stream + 1) * 2**32 % 2**64)
    keys: IntArray = (text_indices.astype(np.uint64) + stream_offset) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(multiplier)
    keys ^= keys >> np.uint64(31)
    return keys


def sample_indices(text_indices: IntArray, count: int, seed: int, stream: RandomStream) -> IntArray:
    """Return the first `count` of `text_indices` in the stream's random order."""
    keys = compute_random_keys(text_indices, seed, stream)
    smallest = keys.argpartition(count)[:count] if count < len(keys) else np.arange(len(keys))
    sample: IntArray = text_indices[smallest[keys[smallest].argsort()]]
    return sample
