"""Forward-backward and Viterbi over many sequences at once."""

from __future__ import annotations

import functools
import threading
from itertools import pairwise

import numpy as np
from msgspec import Struct

from crf_al.arrays import Array, BoolArray, FloatArray, IntArray, compute_offsets
from crf_al.models.crf.spans import TransitionConstraints

# No tag's potential is below e^-25 times the largest one of its token, so float32 sums cannot underflow.
_MIN_LOG_POTENTIAL = np.float32(-25)
_MIN_POTENTIALS_TO_PREFAULT = 20_000


class PackedSequences:
    """The layout of sequences that are sorted by descending length and stored time step by time step.

    The rows from `step_offsets[t]` to `step_offsets[t + 1]` hold token t of every sequence that has one, so each step
    of a recurrence is one operation on a contiguous block.
    """

    def __init__(self, starts: IntArray, lengths: IntArray) -> None:
        """Pack the sequences that have `lengths[i]` tokens from token `starts[i]`."""
        length_order = (-lengths).argsort(kind="stable")
        step_sizes = np.bincount(lengths)[:0:-1].cumsum()[::-1]
        step_offsets = compute_offsets(step_sizes)
        time_steps = np.arange(len(step_sizes)).repeat(step_sizes)
        ranks = np.arange(step_offsets[-1]) - step_offsets[time_steps]
        self.step_offsets: list[int] = step_offsets.tolist()
        self.sequence_indices: IntArray = length_order[ranks]
        """The sequence of each row."""
        self.token_indices: IntArray = starts[self.sequence_indices] + time_steps
        """The token of each row."""
        self.sequence_count = int(step_sizes[0]) if len(step_sizes) else 0
        """The number of non-empty sequences, whose first tokens are the first rows."""
        self.previous_rows: IntArray = (step_offsets[time_steps - 1] + ranks)[self.sequence_count :]
        """For each row from `sequence_count` on, the row of the preceding token."""

    @classmethod
    def from_offsets(cls, sequence_offsets: IntArray) -> PackedSequences:
        return cls(sequence_offsets[:-1], sequence_offsets[1:] - sequence_offsets[:-1])

    def unpack_rows(self, rows: Array) -> Array:
        """Return packed rows in token order, with zeros for tokens that belong to no packed sequence."""
        unpacked = np.zeros((self.token_indices.max(initial=-1) + 1, *rows.shape[1:]), rows.dtype)
        unpacked[self.token_indices] = rows
        return unpacked


def exponentiate_in_place(emissions: FloatArray) -> FloatArray:
    """Convert emission scores of shape (row_count, tag_count) to potentials whose maximum in each row is 1."""
    # A reduction along a short last axis is several times slower than transposing first.
    emissions -= emissions.T.copy().max(0)[:, None]
    np.maximum(emissions, _MIN_LOG_POTENTIAL, out=emissions)
    return np.exp(emissions, out=emissions)


class Posterior(Struct, frozen=True, kw_only=True):
    """The distribution over tag sequences. `alpha`, `beta` and `backward_messages` have shape (row_count, tag_count).

    P(y_t = j) = alpha_t[j] beta_t[j]
    P(y_t-1 = i, y_t = j) = alpha_t-1[i] transition_potentials[i, j] backward_messages_t[j]
    """

    packing: PackedSequences
    transition_potentials: FloatArray
    alpha: FloatArray
    beta: FloatArray
    backward_messages: FloatArray

    def compute_marginals(self) -> FloatArray:
        """Return the probability of each tag in each packed row."""
        marginals: FloatArray = self.alpha * self.beta
        return marginals

    def compute_token_marginals(self) -> FloatArray:
        """Return the probability of each tag at each token, in token order."""
        return self.packing.unpack_rows(self.compute_marginals())

    def compute_transition_counts(self, row_weights: FloatArray) -> FloatArray:
        """Return the weighted expected count of each transition, with shape (tag_count, tag_count)."""
        later_rows = slice(self.packing.sequence_count, None)
        previous_alpha = self.alpha.take(self.packing.previous_rows, 0)
        weighted_messages = self.backward_messages[later_rows] * row_weights[later_rows, None]
        counts: FloatArray = self.transition_potentials * (previous_alpha.T @ weighted_messages)
        return counts


@functools.lru_cache(maxsize=16)
def _prefault_blas_buffer(native_thread_id: int) -> None:
    """OpenBLAS prefetches past the used part of its buffer, and runs at half speed if those pages are unmapped."""
    matrix = np.ones((320, 320), np.float32)
    np.dot(matrix, matrix[:, :8])


def run_forward_backward(
    packing: PackedSequences, potentials: FloatArray, transition_potentials: FloatArray, allowed_start_tags: BoolArray
) -> Posterior:
    """Return the posterior. `potentials` has shape (row_count, tag_count), and is overwritten."""
    if potentials.size >= _MIN_POTENTIALS_TO_PREFAULT:
        _prefault_blas_buffer(threading.get_native_id())
    alpha = np.empty_like(potentials)
    beta = np.ones_like(potentials)
    normalizers = np.empty((len(potentials), 1), potentials.dtype)
    ones = np.ones((len(transition_potentials), 1), potentials.dtype)
    potentials[: packing.sequence_count] *= allowed_start_tags
    steps = list(pairwise(packing.step_offsets))

    # alpha_t = (alpha_t-1 · transition_potentials) * potentials_t / normalizer_t, so that it sums to 1.
    previous_start = 0
    # With five tags, OpenBLAS's AVX-512 matrix-vector kernel can flag uninitialized lanes that it then discards.
    with np.errstate(invalid="ignore"):
        for start, end in steps:
            block = alpha[start:end]
            if start:
                np.dot(alpha[previous_start : previous_start + end - start], transition_potentials, out=block)
                block *= potentials[start:end]
            else:
                block[:] = potentials[:end]
            block /= np.dot(block, ones, out=normalizers[start:end])
            previous_start = start

    # backward_message_t = potentials_t * beta_t / normalizer_t, and beta_t-1 = transition_potentials · that.
    potentials /= normalizers
    transposed_transitions = np.ascontiguousarray(transition_potentials.T)
    for (previous_start, _), (start, end) in reversed(list(pairwise(steps))):
        block = potentials[start:end]
        block *= beta[start:end]
        np.dot(block, transposed_transitions, out=beta[previous_start : previous_start + end - start])
    return Posterior(
        packing=packing,
        transition_potentials=transition_potentials,
        alpha=alpha,
        beta=beta,
        backward_messages=potentials,
    )


def run_viterbi(
    packing: PackedSequences, emissions: FloatArray, transitions: FloatArray, allowed_start_tags: BoolArray
) -> IntArray:
    """Return the tag of each row on the best path. Scores are in log space, with -inf for a forbidden transition."""
    # Shape (tag_count, row_count), because NumPy is slow along an axis that is as short as the tags'.
    path_scores = emissions.T.copy()
    path_scores[~allowed_start_tags, : packing.sequence_count] = -np.inf
    step_pairs = list(pairwise(pairwise(packing.step_offsets)))
    # path_scores_t[j] = emissions_t[j] + max_i (path_scores_t-1[i] + transitions[i, j])
    for (previous_start, _), (start, end) in step_pairs:
        previous_scores = path_scores[:, previous_start : previous_start + end - start]
        best_scores = previous_scores[0] + transitions[0, :, None]
        for tag in range(1, len(transitions)):
            np.maximum(best_scores, previous_scores[tag] + transitions[tag, :, None], out=best_scores)
        path_scores[:, start:end] += best_scores
    tags: IntArray = path_scores.argmax(0)
    for (previous_start, _), (start, end) in reversed(step_pairs):
        rows = slice(previous_start, previous_start + end - start)
        tags[rows] = (path_scores[:, rows] + transitions.take(tags[start:end], 1)).argmax(0)
    return tags


class Lattice(Struct, frozen=True):
    """A CRF's scores for some sequences. `emissions` has shape (row_count, tag_count), in the rows of `packing`."""

    emissions: FloatArray
    transitions: FloatArray
    constraints: TransitionConstraints
    packing: PackedSequences

    def compute_posterior(self) -> Posterior:
        """Return the posterior. This overwrites `emissions`, so a lattice serves one call."""
        transition_potentials = np.exp(self.transitions) * self.constraints.allowed_transitions
        return run_forward_backward(
            self.packing,
            exponentiate_in_place(self.emissions),
            transition_potentials,
            self.constraints.allowed_start_tags,
        )

    def decode_best_tags(self) -> IntArray:
        """Return the tags of the most probable valid sequences, in token order."""
        transitions = np.where(self.constraints.allowed_transitions, self.transitions, -np.inf)
        tags = run_viterbi(self.packing, self.emissions, transitions, self.constraints.allowed_start_tags)
        return self.packing.unpack_rows(tags)
