"""The weights of a CRF, its training data, and the protocol of its solvers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from msgspec import Struct

from crf_al.arrays import BoolArray, FloatArray, IntArray, compute_offsets, concatenate_ranges
from crf_al.models.crf.inference import Lattice, PackedSequences
from crf_al.models.crf.spans import TransitionConstraints


class Weights(NamedTuple):
    """A path scores the sum over t of (sparse · state + dense · projection)[t, y_t] + transitions[y_t-1, y_t].

    It is a tuple so that element-wise operations can iterate over the three matrices.
    """

    state: FloatArray
    """Shape (sparse_count, tag_count)."""
    projection: FloatArray
    """Shape (dense_count, tag_count)."""
    transitions: FloatArray
    """Shape (tag_count, tag_count)."""

    @classmethod
    def create_zeros(cls, sparse_count: int, dense_count: int, tag_count: int) -> Weights:
        row_counts = sparse_count, dense_count, tag_count
        return cls(*(np.zeros((row_count, tag_count), np.float32) for row_count in row_counts))

    def add_weights(self, other: Weights) -> Weights:
        return Weights(*map(np.add, self, other))

    def subtract_weights(self, other: Weights) -> Weights:
        return Weights(*map(np.subtract, self, other))


def average_weights(models: Sequence[Weights]) -> Weights:
    matrix_groups = zip(*models, strict=True)
    return Weights(*(sum(matrices[1:], matrices[0]) / np.float32(len(models)) for matrices in matrix_groups))


class SequenceFeatures(Struct, frozen=True):
    """One row of features for each token. Sequence i has the rows from `offsets[i]` to `offsets[i + 1]`."""

    sparse: Any
    """A SciPy CSR matrix of shape (token_count, sparse_count)."""
    dense: FloatArray
    """Shape (token_count, dense_count)."""
    offsets: IntArray

    @property
    def sequence_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def token_count(self) -> int:
        return int(self.offsets[-1])

    @property
    def lengths(self) -> IntArray:
        return np.diff(self.offsets)

    def compute_emissions(self, weights: Weights) -> FloatArray:
        """Return the score of each tag in each row. `weights` may lack rows for the last dense features."""
        emissions: FloatArray = self.sparse @ weights.state
        if len(weights.projection):
            emissions += self.dense[:, : len(weights.projection)] @ weights.projection
        return emissions

    def build_lattice(self, weights: Weights, constraints: TransitionConstraints) -> Lattice:
        packing = PackedSequences.from_offsets(self.offsets)
        return Lattice(
            self.compute_emissions(weights)[packing.token_indices], weights.transitions, constraints, packing
        )

    def create_zero_weights(self, tag_count: int) -> Weights:
        return Weights.create_zeros(self.sparse.shape[1], self.dense.shape[1], tag_count)

    def compute_rms_norm(self) -> float:
        """Return the root mean square of the Euclidean norms of the rows."""
        sum_of_squares = np.dot(self.sparse.data, self.sparse.data) + np.vdot(self.dense, self.dense)
        return float(np.sqrt(sum_of_squares / max(1, self.offsets[-1])))

    def get_token_indices(self, sequence_indices: IntArray) -> IntArray:
        return concatenate_ranges(self.offsets[sequence_indices], self.offsets[sequence_indices + 1])

    def select_sequences(self, sequence_indices: IntArray) -> SequenceFeatures:
        rows = self.get_token_indices(sequence_indices)
        return SequenceFeatures(self.sparse[rows], self.dense[rows], compute_offsets(self.lengths[sequence_indices]))


class PartialLabels(Struct, frozen=True):
    """The allowed tags of each token: token t has the non-negative weights `tag_weights[row_ids[t]]`.

    `tag_weights` starts with the identity matrix, so a row id below the tag count is a fully labeled tag.
    """

    row_ids: IntArray
    tag_weights: FloatArray

    @classmethod
    def from_tags(cls, tags: IntArray, tag_count: int) -> PartialLabels:
        return cls(tags, np.eye(tag_count, dtype=np.float32))

    def allow_tags(
        self, token_indices: IntArray | BoolArray, tag_weights: FloatArray, row_ids: IntArray | int = 0
    ) -> PartialLabels:
        """Return a copy in which the given tokens have the weights `tag_weights[row_ids]`."""
        new_row_ids = self.row_ids.copy()
        new_row_ids[token_indices] = len(self.tag_weights) + row_ids
        return PartialLabels(new_row_ids, np.vstack([self.tag_weights, tag_weights], dtype=np.float32))


class TrainingData(Struct, frozen=True):
    features: SequenceFeatures
    labels: PartialLabels
    constraints: TransitionConstraints


class Solver(Protocol):
    def fit_weights(
        self,
        data: TrainingData,
        *,
        sample_weight: FloatArray | None = None,
        initial_weights: Weights | None = None,
        seed: int = 0,
    ) -> Weights:
        """Train a CRF. `sample_weight` has shape (sequence_count,), and `initial_weights` is a warm start."""
