"""The "minibatch" solver: Adagrad on the marginal likelihood of partial labels, with dropout and weight averaging."""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct

from crf_al.arrays import FloatArray, IntArray, compact_ids, compute_offsets, put_rows
from crf_al.config.solvers import AdagradConfig, TagSharingConfig
from crf_al.models.crf.inference import PackedSequences, exponentiate_in_place, run_forward_backward
from crf_al.models.crf.spans import OUTSIDE_TAG, get_tag_labels, is_inside_tag
from crf_al.models.crf.weights import SequenceFeatures, TrainingData, Weights


class AdagradSolver(Struct, frozen=True):
    config: AdagradConfig

    def fit_weights(
        self,
        data: TrainingData,
        *,
        sample_weight: FloatArray | None = None,
        initial_weights: Weights | None = None,
        seed: int = 0,
    ) -> Weights:
        """Return the mean of the weights after each epoch of the second half of training."""
        config = self.config
        rng = np.random.default_rng(seed)
        initial_weights = initial_weights or data.features.create_zero_weights(data.constraints.tag_count)
        weights = Weights(*(matrix.copy() for matrix in initial_weights))
        if sample_weight is None:
            sample_weight = np.ones(data.features.sequence_count)
        batch_indices = self._partition_sequences(data.features.lengths, sample_weight, rng)
        batches = [Minibatch(data, sequence_indices, sample_weight) for sequence_indices in batch_indices]
        if not batches:
            return weights
        epoch_count = max(config.epochs, min(config.max_epochs, math.ceil(config.min_steps / len(batches))))
        learning_rate = np.float32(
            config.learning_rate or config.normalized_learning_rate / max(1, data.features.compute_rms_norm())
        )
        # One accumulator serves all tags of a feature, which halves the memory traffic.
        accumulators = Weights(
            *(np.full((len(matrix), 1), config.initial_accumulator_value, np.float32) for matrix in weights)
        )
        dropout = Dropout(config.dropout, max(batch.value_count for batch in batches), rng) if config.dropout else None
        cost_factors = self._compute_cost_factors(data.labels.tag_weights)
        preconditioner = config.tag_sharing and _build_preconditioner(config.tag_sharing, data.constraints.tag_count)
        weight_sums = Weights(*(np.zeros(matrix.shape, matrix.dtype) for matrix in weights))
        first_averaged_epoch = epoch_count // 2
        for epoch in range(epoch_count):
            for batch_index in rng.permutation(len(batches)).tolist():
                batch = batches[batch_index]
                if dropout:
                    batch.apply_dropout(dropout)
                batch.update_weights(weights, accumulators, learning_rate, cost_factors, preconditioner)
            if epoch_count <= 2 and epoch == first_averaged_epoch:  # The mean is over this epoch alone.
                return weights
            if epoch >= first_averaged_epoch:
                for matrix_sum, matrix in zip(weight_sums, weights, strict=True):
                    matrix_sum += matrix
        return Weights(*(np.divide(matrix, epoch_count - first_averaged_epoch, out=matrix) for matrix in weight_sums))

    def _partition_sequences(
        self, lengths: IntArray, sample_weight: FloatArray, rng: np.random.Generator
    ) -> list[IntArray]:
        """Return the sequence indices of each minibatch. Similar lengths share one, which minimizes its time steps."""
        indices = ((lengths > 0) & (sample_weight > 0)).nonzero()[0]
        if not len(indices):
            return []
        indices = indices[(lengths[indices] * rng.uniform(1, 2, len(indices))).argsort()]
        cumulative_tokens = lengths[indices].cumsum()
        batch_count = max(self.config.min_batches, round(cumulative_tokens[-1] / self.config.batch_tokens))
        boundaries = cumulative_tokens.searchsorted(np.linspace(0, cumulative_tokens[-1], batch_count + 1)[1:-1])
        return [batch_indices for batch_indices in np.split(indices, boundaries) if len(batch_indices)]

    def _compute_cost_factors(self, tag_weights: FloatArray) -> FloatArray | None:
        """Return exp(margin) of each tag for each row of `tag_weights`, or None if training has no margin."""
        if not (self.config.margin or self.config.false_negative_margin):
            return None
        cost_factors = np.where(tag_weights > 0, 1, np.exp(self.config.margin)).astype(np.float32)
        cost_factors[tag_weights[:, OUTSIDE_TAG] == 0, OUTSIDE_TAG] *= np.exp(self.config.false_negative_margin)
        return cost_factors


def _build_preconditioner(config: TagSharingConfig, tag_count: int) -> FloatArray:
    """Return a positive definite matrix of shape (tag_count, tag_count). It acts as a prior covariance of the tags."""

    def average_groups(group_ids: IntArray) -> FloatArray:
        is_same_group = group_ids[:, None] == group_ids
        means: FloatArray = is_same_group / is_same_group.sum(1, keepdims=True)
        return means

    entity_tags = np.arange(1, tag_count)
    matrix = np.eye(tag_count, dtype=np.float32)
    matrix[1:, 1:] = (
        config.tag_weight * np.eye(len(entity_tags))
        + config.label_weight * average_groups(get_tag_labels(entity_tags))
        + config.position_weight * average_groups(is_inside_tag(entity_tags).astype(np.int64))
    )
    return matrix


class Dropout:
    """Removes random values from CSR matrices. Each call reads one mask at a random offset, and draws no new one."""

    def __init__(self, rate: float, max_value_count: int, rng: np.random.Generator) -> None:
        is_kept = rng.random(2 * max_value_count + 64, np.float32) >= rate
        self._kept_indices = is_kept.nonzero()[0]
        self._kept_counts = compute_offsets(is_kept).astype(np.int32)
        self._scale = np.float32(1 / (1 - rate))
        self._rng = rng

    def drop_values(
        self, values: FloatArray, columns: IntArray, row_offsets: IntArray
    ) -> tuple[FloatArray, IntArray, IntArray]:
        """Return the three arrays of the remaining, rescaled matrix. Zeros would cost as much time as other values."""
        offset = self._rng.integers(len(self._kept_counts) - 1 - len(values))
        kept_offsets = self._kept_counts[offset:].take(row_offsets)
        kept_indices = self._kept_indices[kept_offsets[0] : kept_offsets[-1]] - offset
        kept_values = values.take(kept_indices, mode="clip")
        kept_values *= self._scale
        return kept_values, columns.take(kept_indices, mode="clip"), kept_offsets - kept_offsets[0]


class Minibatch:
    """Some training sequences in packed rows, restricted to the sparse features that occur in them."""

    def __init__(self, data: TrainingData, sequence_indices: IntArray, sample_weight: FloatArray) -> None:
        from scipy.sparse import csr_array  # A model without reviews is built from the cache, without SciPy.

        offsets = data.features.offsets
        packing = PackedSequences(offsets[sequence_indices], offsets[sequence_indices + 1] - offsets[sequence_indices])
        rows = data.features.sparse[packing.token_indices]
        self.feature_indices, columns = compact_ids(rows.indices, rows.shape[1])
        self.value_count = len(rows.data)
        self._all_values = rows.data, columns, rows.indptr
        sparse = csr_array(self._all_values, (rows.shape[0], len(self.feature_indices)))
        # All rows count as one sequence here, because `packing` has the structure.
        self._features = SequenceFeatures(
            sparse, data.features.dense.take(packing.token_indices, 0), np.array([0, rows.shape[0]])
        )
        self._transposed_sparse = sparse.T
        self._packing = packing
        self._constraints = data.constraints
        self._row_weights = sample_weight[sequence_indices][packing.sequence_indices].astype(rows.dtype)
        self._label_ids = data.labels.row_ids[packing.token_indices]
        self._tag_weights = data.labels.tag_weights.astype(rows.dtype, copy=False)
        self._gold_transition_counts = self._count_gold_transitions()

    def _count_gold_transitions(self) -> FloatArray | None:
        """Return the weighted count of each transition, or None if some token is only partially labeled."""
        tag_count = self._constraints.tag_count
        if self._label_ids.max() >= tag_count:
            return None
        later_rows = slice(self._packing.sequence_count, None)
        transition_ids = self._label_ids[self._packing.previous_rows] * tag_count + self._label_ids[later_rows]
        return np.bincount(transition_ids, self._row_weights[later_rows], tag_count**2).reshape(tag_count, tag_count)

    def apply_dropout(self, dropout: Dropout) -> None:
        values, columns, row_offsets = dropout.drop_values(*self._all_values)
        for matrix in (self._features.sparse, self._transposed_sparse):  # Constructing them again takes longer.
            matrix.data = values
            matrix.indices = columns
            matrix.indptr = row_offsets

    def update_weights(
        self,
        weights: Weights,
        accumulators: Weights,
        learning_rate: np.float32,
        cost_factors: FloatArray | None,
        preconditioner: FloatArray | None,
    ) -> None:
        """Take one Adagrad step, changing `weights` and `accumulators` in place."""
        batch_weights = weights._replace(state=weights.state.take(self.feature_indices, 0))
        batch_accumulators = accumulators._replace(state=accumulators.state.take(self.feature_indices, 0))
        gradients = self.compute_gradient(batch_weights, cost_factors, preconditioner)
        for matrix, gradient, accumulator in zip(batch_weights, gradients, batch_accumulators, strict=True):
            accumulator += np.einsum("ij,ij->i", gradient, gradient)[:, None]
            gradient *= learning_rate / np.sqrt(accumulator)
            matrix -= gradient
        put_rows(weights.state, self.feature_indices, batch_weights.state)
        put_rows(accumulators.state, self.feature_indices, batch_accumulators.state)

    def compute_gradient(
        self, weights: Weights, cost_factors: FloatArray | None = None, preconditioner: FloatArray | None = None
    ) -> Weights:
        """Return the gradient of -log P(the path is allowed by the labels). `weights.state` has the batch's features.

        It is the expected feature counts over all paths, minus those over the allowed paths. The gradients of the
        state and the projection are multiplied by `preconditioner`.
        """
        potentials = exponentiate_in_place(self._features.compute_emissions(weights))
        transition_potentials = np.exp(weights.transitions) * self._constraints.allowed_transitions
        start_tags = self._constraints.allowed_start_tags
        gold_marginals = self._tag_weights.take(self._label_ids, 0)
        gold_transition_counts = self._gold_transition_counts
        if gold_transition_counts is None:
            constrained = run_forward_backward(
                self._packing, potentials * gold_marginals, transition_potentials, start_tags
            )
            gold_marginals = constrained.compute_marginals()
            gold_transition_counts = constrained.compute_transition_counts(self._row_weights)
        if cost_factors is not None:
            potentials *= cost_factors.take(self._label_ids, 0)
        posterior = run_forward_backward(self._packing, potentials, transition_potentials, start_tags)
        residuals = posterior.compute_marginals()
        residuals -= gold_marginals
        residuals *= self._row_weights[:, None]
        if preconditioner is not None:
            residuals = residuals @ preconditioner
        transition_gradient = posterior.compute_transition_counts(self._row_weights) - gold_transition_counts
        return Weights(
            state=self._transposed_sparse @ residuals,
            projection=self._features.dense.T @ residuals,
            transitions=transition_gradient.astype(residuals.dtype),
        )
