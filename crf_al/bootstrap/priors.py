"""Class priors, each label's fraction of the unmatched tokens, and the thresholds and transitions that realize them."""

from __future__ import annotations

import numpy as np

from crf_al.arrays import BoolArray, FloatArray, IntArray
from crf_al.bootstrap.classifiers import TokenClassifier, TokenLabels, build_pu_risk
from crf_al.config.bootstrap import BootstrapConfig
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.inference import PackedSequences, run_viterbi
from crf_al.models.crf.spans import get_begin_tag, get_inside_tag
from crf_al.models.pu_risk import PRIOR_FOLD_COUNT, PriorEstimate, compute_quantile_thresholds, cross_validate_positives
from crf_al.pipeline import TextBatch
from crf_al.weak_supervision.match_features import build_match_weights

_ADJACENT_ENTITY_PENALTY = 20.0
"""What a B tag loses after a tag of its own label."""


def cross_validate_terms(
    classifier: TokenClassifier, seed_labels: TokenLabels, label_count: int, config: BootstrapConfig, seed: int
) -> PriorEstimate:
    """Hold out whole terms, not single matches, because an unlisted entity has no other match to learn from."""
    _, first_tokens, term_ids = np.unique(seed_labels.entry_indices, return_index=True, return_inverse=True)
    shuffled_terms = np.random.default_rng(seed).permutation(len(first_tokens))
    # The folds are stratified by label, so that even a label with two terms has them in different folds.
    stratified_terms = shuffled_terms[seed_labels.labels[first_tokens[shuffled_terms]].argsort(kind="stable")]
    fold_ids = stratified_terms.argsort() % PRIOR_FOLD_COUNT

    def compute_logits(positives: FloatArray) -> FloatArray:
        return classifier.minimize_risk(build_pu_risk(positives, 0.0, config, positives.max(1) > 0)).logits

    return cross_validate_positives(
        compute_logits,
        seed_labels.compute_positives(label_count),
        seed_labels.is_unmatched,
        fold_ids[term_ids],
    )


def estimate_priors(
    estimate: PriorEstimate,
    seed_labels: TokenLabels,
    is_name_candidate: BoolArray,
    is_name_label: BoolArray,
    config: BootstrapConfig,
) -> FloatArray:
    """Shrink the upper bounds towards the matched fractions, because terms are not a random sample of their label."""
    bounds = estimate.upper_bounds
    label_count = len(bounds)
    unmatched_count = max(1, int(seed_labels.is_unmatched.sum()))
    matched_fractions = seed_labels.compute_matched_fractions(label_count)
    geometric_means = bounds**config.prior_bound_exponent * matched_fractions ** (1 - config.prior_bound_exponent)
    max_priors = np.minimum(
        config.max_prior_to_bound_ratio * bounds, config.max_prior_to_matched_ratio * matched_fractions
    )
    # A bound near 1 means that held-out terms score like any other token, so predictions would only do harm.
    priors: FloatArray = np.minimum(geometric_means * (1 - bounds**2), max_priors)
    # Name candidates can be counted, so the logits only have to distribute them among the name labels.
    is_unmatched_name = is_name_candidate & seed_labels.is_unmatched
    is_name_label = is_name_label & (priors > 0)
    if is_unmatched_name.any() and is_name_label.any():
        best_labels = np.where(is_name_label, estimate.mean_logits[is_unmatched_name], -np.inf).argmax(1)
        priors[is_name_label] = np.bincount(best_labels, minlength=label_count)[is_name_label] / unmatched_count
    return priors


def compute_target_fractions(priors: FloatArray, seed_labels: TokenLabels, config: BootstrapConfig) -> FloatArray:
    """Return the fraction of the unmatched tokens that each label should tag."""
    missed_fractions = priors / (priors + seed_labels.compute_matched_fractions(len(priors))).clip(1e-9)
    target_fractions: FloatArray = priors * np.interp(missed_fractions, (0, 1), config.predicted_prior_fractions)
    return target_fractions


class IODecoding:
    """Turns a classifier's logits into IO tags, with a threshold and a self-transition weight for each label."""

    def __init__(self, batch: TextBatch, seed_labels: TokenLabels, label_count: int, config: BootstrapConfig) -> None:
        matches = batch.matches.select_unambiguous()
        match_weights = seed_labels.weights[matches.token_starts]
        non_initial_counts = np.bincount(matches.labels, (matches.lengths - 1) * match_weights, label_count)
        token_counts = np.bincount(matches.labels, matches.lengths * match_weights, label_count)
        self._self_transitions = (
            config.self_transition_weight
            + config.length_transition_weight * non_initial_counts / token_counts.clip(1e-9)
        )
        text_offsets = batch.tokens.text_offsets
        self._full_packing = PackedSequences.from_offsets(text_offsets)
        self._packing = PackedSequences.from_offsets(
            text_offsets[: text_offsets.searchsorted(config.threshold_tokens) + 1]
        )
        self._is_unmatched_row = seed_labels.is_unmatched[self._packing.token_indices]
        self._config = config

    def fit_thresholds(self, logits: FloatArray, token_labels: TokenLabels, target_fractions: FloatArray) -> FloatArray:
        """Return the thresholds at which each label tags its fraction of the tokens that no seed term matches."""
        config = self._config
        label_count = len(target_fractions)
        token_indices = self._packing.token_indices
        row_logits = logits.take(token_indices, 0)
        row_labels = token_labels.labels.take(token_indices)
        unmatched_logits = np.asfortranarray(row_logits[self._is_unmatched_row])
        target_counts = target_fractions * len(unmatched_logits)
        # A label that should tag no token must also overcome its self-transition.
        penalties = (target_counts < 0.5) * (self._self_transitions + 1)
        # Transitions and competing labels change the counts, so the quantiles are corrected iteratively.
        fractions = target_fractions
        for _ in range(config.threshold_iterations):
            thresholds = compute_quantile_thresholds(unmatched_logits, fractions) + penalties
            tags = self._decode_rows(self._packing, row_logits, row_labels, thresholds)
            tagged_counts = np.bincount(tags[self._is_unmatched_row], minlength=label_count + 1)[1:]
            fractions = fractions * ((target_counts + 1) / (tagged_counts + 1)) ** config.threshold_damping_exponent
        fitted_thresholds: FloatArray = compute_quantile_thresholds(unmatched_logits, fractions) + penalties
        return fitted_thresholds

    def predict_labels(self, logits: FloatArray, token_labels: TokenLabels, thresholds: FloatArray) -> IntArray:
        """Return the label of each token on the best path, or -1."""
        packing = self._full_packing
        row_logits, row_labels = logits.take(packing.token_indices, 0), token_labels.labels.take(packing.token_indices)
        labels: IntArray = packing.unpack_rows(self._decode_rows(packing, row_logits, row_labels, thresholds)) - 1
        return labels

    def _decode_rows(
        self, packing: PackedSequences, row_logits: FloatArray, row_labels: IntArray, thresholds: FloatArray
    ) -> IntArray:
        """Return 1 plus the label of each row of `packing`, or 0 for no label. `row_labels` are the matches'."""
        # The column-major layout is the one that `run_viterbi` works in.
        emissions = np.zeros((len(row_logits), len(thresholds) + 1), np.float32, order="F")
        np.subtract(row_logits.T, thresholds.astype(np.float32)[:, None], out=emissions.T[1:])
        match_tags = row_labels + 1
        matched_rows = match_tags.nonzero()[0]
        emissions[matched_rows, match_tags[matched_rows]] += self._config.dictionary_match_weight
        transitions = np.diag(np.append(0, self._self_transitions)).astype(np.float32)
        return run_viterbi(packing, emissions, transitions, np.ones(len(transitions), np.bool_))

    def build_weights(self, thresholds: FloatArray) -> HashedWeights:
        """Return the weights to add to a classifier's model. Adjacent tokens of one label form one entity."""
        model = HashedWeights.from_outside_bias(len(thresholds), 1)
        bias = model.weights.state[0]
        bias[:] = bias[0] * np.append(0, -thresholds.repeat(2))
        for label, self_transition in enumerate(self._self_transitions):
            label_tags = [get_begin_tag(label), get_inside_tag(label)]
            model.weights.transitions[label_tags, get_begin_tag(label)] = -_ADJACENT_ENTITY_PENALTY
            model.weights.transitions[label_tags, get_inside_tag(label)] = self_transition
        return model + build_match_weights(len(thresholds)) * self._config.dictionary_match_weight
