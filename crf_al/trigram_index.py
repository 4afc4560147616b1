"""Nearest-neighbor search over strings, by the cosine of TF-IDF vectors of character trigrams."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from crf_al.arrays import (
    FloatArray,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    encode_hashes,
    is_member,
    sort_unique,
)

_BUCKET_BITS = 20
_INDEX_BITS = 32
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CHUNK_STRINGS = 50_000
"""Trigrams are computed for this many strings at a time, which bounds the temporary arrays."""
_MAX_POSTINGS = 10_000
"""Candidates come from a query's rarest trigrams, up to this many postings, so a search takes bounded time."""
_CANDIDATE_COUNT = 50


class TrigramIndex:
    """An inverted index. The strings that have trigram t are `_postings[_offsets[t] : _offsets[t + 1]]`."""

    def __init__(self, strings: Sequence[str]) -> None:
        self._strings = strings
        chunk_starts = range(0, len(strings), _CHUNK_STRINGS)
        chunks = [_hash_trigrams(strings[start : start + _CHUNK_STRINGS]) for start in chunk_starts]
        frequencies = np.zeros(2**_BUCKET_BITS, np.int64)
        for trigrams, _ in chunks:
            frequencies += np.bincount(trigrams, minlength=len(frequencies))
        self._offsets = compute_offsets(frequencies)
        self._squared_weights = (1 + np.log((1 + len(strings)) / (1 + frequencies))).astype(np.float32) ** 2
        self._postings = np.empty(self._offsets[-1], np.int32)
        self._norms = np.empty(len(strings), np.float32)
        next_offsets = self._offsets[:-1].copy()
        for start, (trigrams, string_indices) in zip(chunk_starts, chunks, strict=True):
            distinct_trigrams, counts = np.unique(trigrams, return_counts=True)
            offsets = next_offsets[distinct_trigrams]
            self._postings[concatenate_ranges(offsets, offsets + counts)] = start + string_indices
            next_offsets[distinct_trigrams] += counts
            squared_norms = np.bincount(string_indices, self._squared_weights[trigrams])
            self._norms[start : start + len(squared_norms)] = np.sqrt(squared_norms)

    def find_nearest(self, query: str) -> tuple[IntArray, FloatArray]:
        """Return the indices of the strings that are most similar to `query`, in ascending order, and their cosines."""
        trigrams, _ = _hash_trigrams([query])
        frequencies = self._offsets[trigrams + 1] - self._offsets[trigrams]
        order = frequencies.argsort(kind="stable")
        order = order[frequencies[order].cumsum() - frequencies[order] < _MAX_POSTINGS]
        offsets = self._offsets[trigrams[order]]
        postings = self._postings[concatenate_ranges(offsets, offsets + frequencies[order])]
        if not len(postings):
            return postings, np.zeros(0)
        indices, posting_rows = encode_hashes(postings.astype(np.int64))
        products = np.bincount(posting_rows, self._squared_weights[trigrams[order]].repeat(frequencies[order]))
        scores = products / self._norms[indices]
        # Only the best scores and their ties need the slow stable sort.
        best_rows = (scores >= np.sort(scores)[-_CANDIDATE_COUNT:][0]).nonzero()[0]
        indices = np.sort(indices[best_rows[(-scores[best_rows]).argsort(kind="stable")[:_CANDIDATE_COUNT]]])

        candidate_trigrams, rows = _hash_trigrams([self._strings[index] for index in indices.tolist()])
        products = np.bincount(
            rows, self._squared_weights[candidate_trigrams] * is_member(candidate_trigrams, trigrams)
        )
        return indices, products / self._norms[indices] / np.sqrt(self._squared_weights[trigrams].sum())


def _hash_trigrams(strings: Sequence[str]) -> tuple[IntArray, IntArray]:
    """Return the distinct pairs of a trigram's bucket and a string's index, sorted. No string may be empty."""
    padded_text = "".join(f" {string} " for string in strings)
    code_points = np.frombuffer(padded_text.encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.uint64)
    hashes = ((code_points[:-2] << 42) + (code_points[1:-1] << 21) + code_points[2:]) * _HASH_MULTIPLIER
    buckets = (hashes >> (64 - _BUCKET_BITS)).astype(np.int64)
    string_indices = np.arange(len(strings)).repeat([len(string) + 2 for string in strings])
    keys = sort_unique(((buckets << _INDEX_BITS) + string_indices[2:])[string_indices[:-2] == string_indices[2:]])
    return (keys >> _INDEX_BITS).astype(np.int32), (keys % 2**_INDEX_BITS).astype(np.int32)
