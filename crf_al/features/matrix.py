"""Feature matrices of tokens, and CRF weights that identify their features by key."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from crf_al.arrays import (
    Array,
    Arrays,
    FloatArray,
    IntArray,
    compute_offsets,
    put_rows,
    search_sorted_keys,
    sort_unique,
)
from crf_al.features.extractor import MAX_OFFSETS, Conjunction, Extractor, TokenContext
from crf_al.features.lexical import BIAS
from crf_al.models.crf.spans import OUTSIDE_TAG, count_tags
from crf_al.models.crf.weights import SequenceFeatures, Weights


class DenseBlock(Struct, frozen=True):
    """Dense features in which token t has the vector `vectors[row_ids[t]]`."""

    row_ids: IntArray
    vectors: FloatArray


class HashedWeights(Struct, frozen=True):
    """CRF weights whose state row r belongs to the feature key `keys[r]`, so that any two can be added.

    `keys` is sorted, and has a feature's keys for all offsets of its extractor, which are consecutive.
    """

    keys: IntArray
    weights: Weights

    @classmethod
    def create_empty(cls, tag_count: int) -> HashedWeights:
        return cls(np.zeros(0, np.int64), Weights.create_zeros(0, 0, tag_count))

    @classmethod
    def from_outside_bias(cls, label_count: int, score: float) -> HashedWeights:
        """Return weights that add `score` to the O tag at every token."""
        weights = Weights.create_zeros(1, 0, count_tags(label_count))
        weights.state[0, OUTSIDE_TAG] = score / BIAS.weight
        return cls(BIAS.compute_keys([""])[0], weights)

    def select_features(self, keys: IntArray, min_dense_count: int = 0) -> Weights:
        """Return a copy of the weights with one state row for each of `keys`. Missing features have weight 0."""
        dense_count = len(self.weights.projection)
        rows = search_sorted_keys(self.keys, keys)
        weights = Weights.create_zeros(len(keys), max(min_dense_count, dense_count), len(self.weights.transitions))
        if len(self.keys):
            self.weights.state.take(rows, axis=0, out=weights.state, mode="clip")
            weights.state[rows == len(self.keys)] = 0
        weights.projection[:dense_count] = self.weights.projection
        weights.transitions[:] = self.weights.transitions
        return weights

    def __mul__(self, factor: float) -> HashedWeights:
        return HashedWeights(self.keys, Weights(*(matrix * np.float32(factor) for matrix in self.weights)))

    def __add__(self, other: HashedWeights) -> HashedWeights:
        keys = sort_unique(np.append(self.keys, other.keys))
        total = self.select_features(keys, len(other.weights.projection))
        rows = keys.searchsorted(other.keys)
        put_rows(total.state, rows, total.state.take(rows, 0) + other.weights.state.astype(np.float32, copy=False))
        total.projection[: len(other.weights.projection)] += other.weights.projection
        total.transitions[:] += other.weights.transitions
        return HashedWeights(keys, total)

    def prune_weights(self, threshold: float) -> HashedWeights:
        """Drop the features whose state rows have a Euclidean norm below `threshold` at every offset."""
        is_large = np.einsum("ij,ij->i", self.weights.state, self.weights.state) >= threshold**2
        is_retained = mask_all_offsets(self.keys, is_large)
        state = self.weights.state.compress(is_retained, 0)
        return HashedWeights(self.keys[is_retained], self.weights._replace(state=state))

    def to_arrays(self) -> Arrays:
        weights = self.weights
        return {
            "keys": self.keys,
            "state": weights.state,
            "projection": weights.projection,
            "transitions": weights.transitions,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> HashedWeights:
        return cls(arrays["keys"], Weights(arrays["state"], arrays["projection"], arrays["transitions"]))


def mask_all_offsets(keys: IntArray, mask: Array) -> Array:
    """Extend a mask over sorted feature keys to all offsets of each feature that it marks."""
    feature_ids = keys // MAX_OFFSETS
    marked_ids = sort_unique(feature_ids[mask])
    return search_sorted_keys(marked_ids, feature_ids) < len(marked_ids)


class FeatureTable(Struct, frozen=True, dict=True):
    """The features of some tokens. They are extracted once for each distinct string, and gathered for each token."""

    context: TokenContext
    extractors: Sequence[Extractor | Conjunction]
    dense_blocks: Sequence[DenseBlock] = ()

    @cached_property
    def _string_keys(self) -> list[tuple[Extractor, IntArray]]:
        """Each extractor with the feature keys of its column's strings."""
        return [extractor.bind_to_context(self.context) for extractor in self.extractors]

    @cached_property
    def keys(self) -> IntArray:
        """The sorted keys of every feature that occurs, at each of its extractor's offsets."""
        extractor_keys = [
            (sort_unique(string_keys[string_keys != 0])[:, None] + np.arange(len(extractor.offsets))).ravel()
            for extractor, string_keys in self._string_keys
        ]
        return np.sort(np.concatenate(extractor_keys))

    def build_matrix(self, keys: IntArray, token_order: IntArray | slice = slice(None)) -> SequenceFeatures:
        """Return a matrix with a column for each of the sorted `keys`, and a row for each token in `token_order`."""
        string_matrix, string_rows = self._build_string_matrix(keys, token_order)
        token_count, slot_count = string_rows.shape
        rows = string_matrix[string_rows.ravel()]
        sparse = type(rows)((rows.data, rows.indices, rows.indptr[::slot_count].copy()), (token_count, len(keys)))
        return SequenceFeatures(sparse, self._build_dense_matrix(token_order), self.context.tokens.text_offsets)

    def prepare_scoring(self, keys: IntArray, token_order: IntArray) -> Callable[[Weights], FloatArray]:
        """Return a function that equals `build_matrix(keys, token_order).compute_emissions`, without that matrix.

        It sums the weights once for each distinct string, and skips the strings that have none of `keys`.
        """
        string_matrix, string_rows = self._build_string_matrix(keys, token_order)
        has_features = np.diff(string_matrix.indptr) > 0
        string_matrix = string_matrix[has_features]
        is_used = has_features.take(string_rows)
        columns = compute_offsets(has_features).astype(np.int32).take(string_rows[is_used])
        row_pointers = compute_offsets(is_used.sum(1)).astype(np.int32)
        occurrences = type(string_matrix)(
            (np.ones(len(columns), np.float32), columns, row_pointers), (len(string_rows), string_matrix.shape[0])
        )
        block_rows = [(block.vectors, block.row_ids[token_order]) for block in self.dense_blocks]

        def compute_emissions(weights: Weights) -> FloatArray:
            emissions: FloatArray = occurrences @ (string_matrix @ weights.state)
            projection = weights.projection
            for vectors, row_ids in block_rows:
                block_projection, projection = projection[: vectors.shape[1]], projection[vectors.shape[1] :]
                if len(block_projection):  # A model may lack the last blocks.
                    emissions += (vectors @ block_projection).take(row_ids, 0)
            return emissions

        return compute_emissions

    def _build_string_matrix(self, keys: IntArray, token_order: IntArray | slice) -> tuple[Any, IntArray]:
        """Return the CSR matrix of the strings' features, and its rows for each token: (token_count, slot_count)."""
        from scipy.sparse import csr_array  # Tagging builds no matrix, and must not pay for importing SciPy.

        # A slot is a column of strings at one offset. Each has the matrix columns and the value of its extractors.
        slots: dict[tuple[str, int, int], list[tuple[IntArray, float]]] = {}
        for extractor, string_keys in self._string_keys:
            columns = search_sorted_keys(keys, string_keys).astype(np.int32)
            for offset_index, offset in enumerate(extractor.offsets):
                slot = (extractor.column, extractor.step if offset else 0, offset)
                slots.setdefault(slot, []).append((columns + offset_index, extractor.weight))

        # The string matrix has a row for each string in each slot. A token's row concatenates its rows there.
        token_count = len(self.context.tokens)
        string_rows = np.empty((token_count, len(slots)), np.int32)
        column_indices, values, row_lengths = [], [], []
        row_count = 0
        for slot_index, (slot, slot_features) in enumerate(slots.items()):
            columns = np.hstack([columns for columns, _ in slot_features])
            weights = np.concatenate(
                [np.full(columns.shape[1], weight, np.float32) for columns, weight in slot_features]
            )
            is_present = columns < len(keys)
            column_indices.append(columns[is_present])
            values.append(np.broadcast_to(weights, columns.shape)[is_present])
            row_lengths.append(is_present.sum(1))
            string_rows[:, slot_index] = self.context.get_value_ids(*slot)[token_order] + row_count
            row_count += len(columns)
        row_pointers = compute_offsets(np.concatenate(row_lengths)).astype(np.int32)
        string_matrix = csr_array(
            (np.concatenate(values), np.concatenate(column_indices), row_pointers), (row_count, len(keys))
        )
        return string_matrix, string_rows

    def _build_dense_matrix(self, token_order: IntArray | slice) -> FloatArray:
        column_offsets = compute_offsets([block.vectors.shape[1] for block in self.dense_blocks])
        matrix = np.empty((len(self.context.tokens), column_offsets[-1]), np.float32)
        for block, start, end in zip(self.dense_blocks, column_offsets, column_offsets[1:], strict=False):
            matrix[:, start:end] = block.vectors.take(block.row_ids[token_order], 0)
        return matrix
