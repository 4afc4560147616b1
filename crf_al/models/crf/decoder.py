"""Decoding a CRF's scores into spans with calibrated probabilities."""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.arrays import BoolArray, FloatArray, compute_logit, compute_sigmoid, look_up_values
from crf_al.models.crf.inference import Lattice, Posterior
from crf_al.models.crf.spans import (
    BEGIN_TAGS,
    PredictedSpans,
    SpanCandidates,
    TokenSpans,
    get_begin_tag,
    get_inside_tag,
)

_MIN_VITERBI_PROBABILITY = 0.01
"""The probability that is reported for a span of the best path whose marginal is lower."""


def find_probable_spans(posterior: Posterior, min_probability: float) -> PredictedSpans:
    """Return every span whose marginal probability is at least `min_probability`. The spans may overlap."""
    packing = posterior.packing
    next_rows = np.full(len(posterior.beta), -1)
    next_rows[packing.previous_rows] = np.arange(packing.sequence_count, len(posterior.beta))
    begin_marginals = posterior.alpha[:, BEGIN_TAGS] * posterior.beta[:, BEGIN_TAGS]
    rows, labels = np.divmod((begin_marginals >= min_probability).ravel().nonzero()[0], begin_marginals.shape[1])
    token_starts = packing.token_indices[rows]
    tags = get_begin_tag(labels)
    # The probability that a span starts at `token_starts` and has at least `length` tokens.
    prefix_probabilities = begin_marginals[rows, labels]
    length = 1
    spans_by_length = []
    while True:
        tags_after, rows_after = get_inside_tag(labels), next_rows[rows]
        continuation = (
            posterior.transition_potentials[tags, tags_after] * posterior.backward_messages[rows_after, tags_after]
        )
        longer_probabilities = prefix_probabilities * (rows_after >= 0) * (continuation / posterior.beta[rows, tags])
        spans_by_length.append(
            PredictedSpans(
                token_starts=token_starts,
                token_ends=token_starts + length,
                labels=labels,
                probabilities=prefix_probabilities - longer_probabilities,
            )
        )
        continuing = (longer_probabilities >= min_probability).nonzero()[0]
        if not len(continuing):
            spans = PredictedSpans.concatenate_rows(spans_by_length)
            return spans.select_rows(spans.probabilities >= min_probability)
        rows = rows_after[continuing]
        tags = tags_after[continuing]
        token_starts = token_starts[continuing]
        labels = labels[continuing]
        prefix_probabilities = longer_probabilities[continuing]
        length += 1


class Decoder(Struct, frozen=True, kw_only=True):
    """Selects the most probable non-overlapping spans whose marginal reaches `threshold`; with None, the Viterbi path.

    A span raises the expected F1 if its probability exceeds half the F1, so a threshold below 0.5 beats Viterbi.
    The reported probability is Platt-scaled: sigmoid(slope * logit(marginal) + intercept).
    """

    threshold: float | None
    slope: float = 1.0
    intercept: float = 0.0

    def decode_spans(self, lattice: Lattice) -> PredictedSpans:
        """Return the spans sorted by first token. This overwrites the lattice's emissions."""
        spans, _ = self._decode_lattice(lattice, self.threshold or _MIN_VITERBI_PROBABILITY)
        return spans

    def decode_candidates(self, lattice: Lattice, min_probability: float) -> SpanCandidates:
        """Return the spans of `decode_spans`, followed by all others whose marginal reaches `min_probability` < 1."""
        spans, candidates = self._decode_lattice(
            lattice, min(min_probability, self.threshold or _MIN_VITERBI_PROBABILITY)
        )
        all_spans = spans
        if min_probability < 1:
            is_alternative = (candidates.probabilities >= min_probability) & ~candidates.is_contained_in(spans)
            alternatives = candidates.select_rows(is_alternative)
            alternatives = replace(alternatives, probabilities=self._calibrate_marginals(alternatives.probabilities))
            all_spans = PredictedSpans.concatenate_rows([spans, alternatives])
        return SpanCandidates(**all_spans.to_arrays(), is_decoded=np.arange(len(all_spans)) < len(spans))

    def _decode_lattice(self, lattice: Lattice, min_probability: float) -> tuple[PredictedSpans, PredictedSpans]:
        """Return the decoded spans with calibrated probabilities, and the candidates with their marginals."""
        spans: TokenSpans
        if self.threshold is None:
            spans = TokenSpans.from_tags(lattice.decode_best_tags())
            candidates = find_probable_spans(lattice.compute_posterior(), min_probability)
            candidates = candidates.select_rows(candidates.compute_keys().argsort())
            marginals = look_up_values(
                candidates.compute_keys(), candidates.probabilities, spans.compute_keys(), _MIN_VITERBI_PROBABILITY
            )
        else:
            candidates = find_probable_spans(lattice.compute_posterior(), min_probability)
            probable_spans = candidates.select_rows(candidates.probabilities >= self.threshold)
            spans = probable_spans.remove_overlaps(probable_spans.probabilities)
            marginals = spans.probabilities
        decoded_spans = PredictedSpans(
            token_starts=spans.token_starts,
            token_ends=spans.token_ends,
            labels=spans.labels,
            probabilities=self._calibrate_marginals(marginals),
        )
        return decoded_spans, candidates

    def _calibrate_marginals(self, marginals: FloatArray) -> FloatArray:
        probabilities: FloatArray = 1 / (1 + np.exp(-self.slope * compute_logit(marginals) - self.intercept))
        return probabilities

    def fit_calibration(
        self,
        probabilities: FloatArray,
        is_correct: BoolArray | FloatArray,
        prior_intercept: float = 0.0,
        prior_precisions: tuple[float, float] = (40.0, 10.0),
    ) -> Decoder:
        """Return a decoder that is Platt-scaled on held-out spans, for which this decoder returned `probabilities`.

        The additional slope and intercept have Gaussian priors with the means 1 and `prior_intercept`.
        """
        inputs = np.column_stack([compute_logit(probabilities), np.ones(len(probabilities))])
        coefficients, _ = fit_logistic_regression(
            inputs, is_correct, np.array([1.0, prior_intercept]), np.array(prior_precisions)
        )
        slope, intercept = coefficients.tolist()
        slope = max(slope, 0.1)  # Calibration must not reverse the order of the spans.
        return replace(self, slope=self.slope * slope, intercept=self.intercept * slope + intercept)


def fit_logistic_regression(
    inputs: FloatArray, targets: FloatArray, prior_means: FloatArray, prior_precisions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the MAP coefficients under a Gaussian prior, and the Hessian of the loss, by damped Newton steps.

    `inputs` has shape (example_count, feature_count), and `targets` holds probabilities.
    """
    coefficients = prior_means.copy()
    for _ in range(30):
        predictions = compute_sigmoid(inputs @ coefficients)
        gradient = (predictions - targets) @ inputs + prior_precisions * (coefficients - prior_means)
        hessian = inputs.T * (predictions * (1 - predictions)) @ inputs + np.diag(prior_precisions)
        step = np.linalg.solve(hessian, gradient)
        coefficients -= step / max(1, 4 * abs(step).max())
    return coefficients, hessian
