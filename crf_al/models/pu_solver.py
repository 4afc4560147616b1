"""A linear one-versus-rest model that minimizes a `Risk`, by Adagrad with feature dropout."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from msgspec import Struct
from scipy.sparse import csr_array

from crf_al.arrays import FloatArray, IntArray, compact_ids, put_rows
from crf_al.config.solvers import LinearSolverConfig
from crf_al.models.pu_risk import Risk


class _Minibatch(Struct, frozen=True, kw_only=True):
    """Some examples, restricted to the sparse features that occur in them."""

    example_indices: IntArray
    feature_indices: IntArray
    sparse: Any
    dense: FloatArray


class LinearSolver:
    """Holds a random partition of the examples into minibatches, which serves any number of fits."""

    def __init__(self, config: LinearSolverConfig, sparse: Any, dense: FloatArray, seed: int) -> None:
        """`sparse` is a CSR matrix, and `dense` an array, each with one row for each example."""
        self._config = config
        self._seed = seed
        self._example_count, self._sparse_count = sparse.shape
        order = np.random.default_rng(seed).permutation(self._example_count)
        batch_count = min(len(order), max(config.min_batches, round(len(order) / config.batch_size)))
        self._batches = []
        for example_indices in map(np.sort, np.array_split(order, batch_count)):
            rows = sparse[example_indices]
            feature_indices, columns = compact_ids(rows.indices, self._sparse_count)
            batch = _Minibatch(
                example_indices=example_indices,
                feature_indices=feature_indices,
                sparse=csr_array((rows.data, columns, rows.indptr), (len(example_indices), len(feature_indices))),
                dense=dense[example_indices],
            )
            self._batches.append(batch)

    def fit_weights(self, risk: Risk) -> tuple[FloatArray, FloatArray]:
        """Return the weights of the sparse features and of the dense ones, each with one column for each class."""
        config = self._config
        rng = np.random.default_rng(self._seed)
        class_count = risk.positive_weights.shape[1]
        state = np.zeros((self._sparse_count, class_count), np.float32)
        projection = np.zeros((self._batches[0].dense.shape[1], class_count), np.float32)
        state_accumulators = np.zeros_like(state)
        projection_accumulators = np.zeros_like(projection)
        # The scale of the gradient depends on the risk, so the initial accumulator value is relative to it.
        first_gradient = risk.compute_gradient(
            np.zeros(risk.positive_weights.shape, np.float32), np.arange(self._example_count)
        )
        squared_norms = np.einsum("ij,ij->j", first_gradient, first_gradient)
        initial_accumulators = (config.initial_accumulator_value * squared_norms).clip(1e-12).astype(np.float32)
        # Broadcasting a row of a few classes is ten times slower than adding an array of the same shape.
        max_row_count = max(len(projection), *(len(batch.feature_indices) for batch in self._batches))
        initial_accumulators = np.tile(initial_accumulators, (max_row_count, 1))

        def take_step(weights: FloatArray, accumulators: FloatArray, gradient: FloatArray) -> None:
            accumulators += np.square(gradient)
            gradient *= np.float32(config.learning_rate)
            gradient /= np.sqrt(accumulators + initial_accumulators[: len(accumulators)])
            weights -= gradient

        dropout_scale = 1 / np.float32(1 - config.dropout)
        for _ in range(max(config.epochs, math.ceil(config.min_steps / len(self._batches)))):
            for batch_index in rng.permutation(len(self._batches)).tolist():
                batch = self._batches[batch_index]
                # A feature is dropped from a whole minibatch, which is far cheaper than from single examples.
                columns = np.flatnonzero(rng.random(len(batch.feature_indices), np.float32) >= config.dropout)
                feature_indices = batch.feature_indices.take(columns)
                retained_state = state.take(feature_indices, 0)
                batch_state = np.zeros((len(batch.feature_indices), class_count), np.float32)
                put_rows(batch_state, columns, retained_state * dropout_scale)
                logits = batch.sparse @ batch_state + batch.dense @ projection
                gradient = risk.compute_gradient(logits, batch.example_indices).astype(np.float32, copy=False)
                accumulators = state_accumulators.take(feature_indices, 0)
                take_step(retained_state, accumulators, (batch.sparse.T @ gradient).take(columns, 0) * dropout_scale)
                take_step(projection, projection_accumulators, batch.dense.T @ gradient)
                put_rows(state, feature_indices, retained_state)
                put_rows(state_accumulators, feature_indices, accumulators)
        return state, projection

    def compute_logits(self, state: FloatArray, projection: FloatArray) -> FloatArray:
        """Return the logits of the training examples, with shape (example_count, class_count)."""
        logits = np.empty((self._example_count, state.shape[1]), np.float32)
        for batch in self._batches:
            logits[batch.example_indices] = (
                batch.sparse @ state.take(batch.feature_indices, 0) + batch.dense @ projection
            )
        return logits
