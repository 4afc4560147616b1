"""Training committee members on bootstrap samples, and counting their votes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from crf_al import parallel, progress
from crf_al.arrays import IntArray, look_up_values
from crf_al.forks import can_fork
from crf_al.models.crf.spans import TokenSpans
from crf_al.models.crf.weights import Solver, TrainingData, Weights


class SpanVotes(TokenSpans, frozen=True, kw_only=True):
    """Spans sorted by key, with the number of members that predict each one."""

    vote_counts: IntArray


class SpanDissent(TokenSpans, frozen=True, kw_only=True):
    """Spans sorted by key, with the number of members that disagree about each one."""

    dissent_counts: IntArray


def draw_bootstrap_counts(
    sequence_count: int, member_count: int, fraction: float, rng: np.random.Generator
) -> IntArray:
    """Return how often each member draws each sequence, with shape (member_count, sequence_count)."""
    sample_size = max(1, round(fraction * sequence_count))
    sample_indices = rng.integers(sequence_count, size=(member_count, sample_size))
    return np.array([np.bincount(indices, minlength=sequence_count) for indices in sample_indices])


def fit_members(
    solver: Solver,
    data: TrainingData,
    sample_weights: IntArray,
    *,
    initial_weights: Weights | None = None,
    seed: int = 0,
    jobs: int | None = None,
    use_processes: bool = True,
    prefer_forks: bool = False,
) -> list[Weights]:
    """Return each member's change from `initial_weights`. Member i has row i of `sample_weights`, and `seed + i`.

    `use_processes` is that of `parallel.run_tasks`. With `prefer_forks`, it applies only if this process cannot fork.
    """
    tasks = [(solver, data, row, initial_weights, seed + index) for index, row in enumerate(sample_weights)]
    if prefer_forks and can_fork() and not parallel.is_cluster_active():
        return parallel.map_in_processes(lambda task: _fit_member(*task), tasks, jobs)
    members = parallel.run_tasks(_fit_member, tasks, jobs, use_processes=use_processes)
    return list(progress.track_progress(members, "Training members", len(sample_weights)))


def _fit_member(
    solver: Solver, data: TrainingData, sample_weight: IntArray, initial_weights: Weights | None, seed: int
) -> Weights:
    weights = solver.fit_weights(data, sample_weight=sample_weight, initial_weights=initial_weights, seed=seed)
    return weights.subtract_weights(initial_weights) if initial_weights else weights


def count_votes(predictions: Sequence[TokenSpans]) -> SpanVotes:
    """Return every span that some member predicts."""
    keys, vote_counts = np.unique(np.concatenate([spans.compute_keys() for spans in predictions]), return_counts=True)
    return SpanVotes.from_keys(keys, vote_counts=vote_counts)


def compute_span_dissent(votes: SpanVotes, member_count: int, reference: TokenSpans | None = None) -> SpanDissent:
    """Count the members that disagree with `reference` about each span, or with the majority if it is None."""
    if reference is None:
        minority_sizes = np.minimum(votes.vote_counts, member_count - votes.vote_counts)
        return SpanDissent.from_keys(votes.compute_keys(), dissent_counts=minority_sizes)
    keys = np.union1d(votes.compute_keys(), reference.compute_keys())
    vote_counts = look_up_values(votes.compute_keys(), votes.vote_counts, keys, 0)
    in_reference = np.isin(keys, reference.compute_keys())
    return SpanDissent.from_keys(keys, dissent_counts=np.where(in_reference, member_count - vote_counts, vote_counts))


def compute_max_per_sequence(spans: TokenSpans, values: IntArray, sequence_offsets: IntArray) -> IntArray:
    """Return the largest value among the spans of each sequence, or 0."""
    maxima = np.zeros(len(sequence_offsets) - 1, np.int64)
    np.maximum.at(maxima, sequence_offsets.searchsorted(spans.token_starts, "right") - 1, values)
    return maxima
