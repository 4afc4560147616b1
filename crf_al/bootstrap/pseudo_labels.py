"""Positives beyond the matches: the classifier's most confident predictions, and the rest of their compounds."""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.arrays import BoolArray, FloatArray, IntArray
from crf_al.bootstrap import compounds
from crf_al.bootstrap.classifiers import TokenLabels
from crf_al.bootstrap.priors import IODecoding
from crf_al.config.bootstrap import BootstrapConfig
from crf_al.models.pu_risk import compute_quantile_thresholds
from crf_al.tokens import FUNCTION, Tokens


class PseudoLabeler(Struct, frozen=True):
    """Labels the training tokens. An array of labels has shape (token_count,), and -1 for an unlabeled token."""

    tokens: Tokens
    word_ids: IntArray
    is_unmatched: BoolArray
    """Whether no seed term matches the token."""
    is_linked: BoolArray | None
    decoding: IODecoding
    target_fractions: FloatArray
    """The fraction of the unmatched tokens that each label should tag."""
    config: BootstrapConfig

    def smooth_logits(self, logits: FloatArray) -> FloatArray:
        """Shrink logits towards their word's mean, so that a clear context helps the word's other occurrences."""
        is_smoothed = self.is_unmatched & ~self.tokens.has(FUNCTION)
        word_ids = self.word_ids[is_smoothed]
        counts = np.bincount(word_ids)[word_ids]
        smoothed_logits = logits.copy()
        for column in smoothed_logits.T:
            means = np.bincount(word_ids, column[is_smoothed])[word_ids] / counts
            column[is_smoothed] += self.config.word_mean_weight * (means - column[is_smoothed])
        return smoothed_logits

    def add_predictions(self, token_labels: TokenLabels, logits: FloatArray) -> IntArray:
        """Return the labels of the matches and of the best predictions, however rare their words are."""
        thresholds = self.decoding.fit_thresholds(
            logits, token_labels, self.config.pseudo_label_target_fraction * self.target_fractions
        )
        predicted_labels = self.decoding.predict_labels(logits, token_labels, thresholds)
        return np.where(token_labels.is_unmatched & ~self.tokens.has(FUNCTION), predicted_labels, token_labels.labels)

    def expand_labels(self, labels: IntArray, logits: FloatArray | None) -> IntArray:
        """Spread `labels` along their compounds, as far as `config.expansion_target_fraction` allows for `logits`."""
        if self.is_linked is None:
            return labels
        fraction = self.config.expansion_target_fraction
        if fraction is None or logits is None:
            return compounds.find_compound_labels(labels, self.is_linked)
        margins = logits - compute_quantile_thresholds(logits[self.is_unmatched], fraction * self.target_fractions)
        allowed_labels = np.where(self.is_unmatched & (margins.max(1) > 0), margins.argmax(1), -1)
        return compounds.expand_labels(labels, self.is_linked, allowed_labels)

    def compute_positives(self, token_labels: TokenLabels, labels: IntArray) -> FloatArray:
        """Return the weights of `labels` as positives, with shape (token_count, label_count)."""
        label_count = len(self.target_fractions)
        is_pseudo_label = (labels >= 0) & (token_labels.labels < 0)
        counts = np.bincount(labels[is_pseudo_label], minlength=label_count)
        pseudo_label_weights = np.minimum(1, self.config.max_pseudo_label_weight / counts.clip(1)).astype(np.float32)
        weights = np.where(is_pseudo_label, pseudo_label_weights[labels], token_labels.weights)
        return replace(token_labels, labels=labels, weights=weights).compute_positives(label_count)
