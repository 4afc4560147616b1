"""Objectives of one-versus-rest classifiers on positive and unlabeled (PU) data, and the class priors they need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np
from msgspec import Struct

from crf_al.arrays import BoolArray, FloatArray, IntArray, compute_sigmoid

PRIOR_FOLD_COUNT = 3


class Risk(Protocol):
    """A function of logits of shape (example_count, class_count)."""

    @property
    def positive_weights(self) -> FloatArray:
        """Shape (example_count, class_count); greater than 0 for the labeled positives."""

    def compute_gradient(self, logits: FloatArray, example_indices: IntArray) -> FloatArray:
        """Return the gradient of the minibatch estimate of the risk, for the `logits` of the given examples."""


class PURisk(Struct, frozen=True, kw_only=True):
    """The non-negative PU risk: class_weight · mean_P l(s, 1) + max(0, mean_U l(s, 0) - prior · mean_P l(s, 0)).

    The loss l is the absolute error |y - sigmoid(s)|. It is bounded, so an unlabeled positive costs at most 1.
    """

    positive_weights: FloatArray
    unlabeled_weights: FloatArray
    """The weights of the two means, with shape (example_count, class_count). A column sums to 1, or is all 0."""
    prior: FloatArray
    class_weight: FloatArray

    @classmethod
    def from_weights(
        cls, positives: FloatArray, unlabeled: FloatArray, prior: FloatArray | float, class_weight: float = 1.0
    ) -> PURisk:
        """Normalize masks, or weights on any scale."""
        return cls(
            positive_weights=(positives / positives.sum(0).clip(1e-9)).astype(np.float32),
            unlabeled_weights=(unlabeled / unlabeled.sum(0).clip(1e-9)).astype(np.float32),
            prior=np.asarray(prior, np.float32),
            class_weight=np.asarray(class_weight, np.float32),
        )

    def compute_risk(self, logits: FloatArray) -> FloatArray:
        """Return the risk of each class on all examples."""
        probabilities = compute_sigmoid(logits)
        positive_risk = (self.positive_weights * (1 - probabilities)).sum(0)
        negative_risk = ((self.unlabeled_weights - self.prior * self.positive_weights) * probabilities).sum(0)
        risks: FloatArray = self.class_weight * positive_risk + negative_risk.clip(0)
        return risks

    def compute_gradient(self, logits: FloatArray, example_indices: IntArray) -> FloatArray:
        probabilities = compute_sigmoid(logits)
        positive_weights = self.positive_weights.take(example_indices, 0)
        negative_weights = self.unlabeled_weights.take(example_indices, 0) - self.prior * positive_weights
        negative_weights *= np.einsum("ij,ij->j", negative_weights, probabilities) > 0
        net_weights = negative_weights - self.class_weight * positive_weights
        batch_scale = len(self.positive_weights) / len(example_indices)
        gradient: FloatArray = net_weights * probabilities * (1 - probabilities) * batch_scale
        return gradient


class CrossEntropyRisk(Struct, frozen=True):
    """Mean cross-entropy, with every example that is not a labeled positive treated as a negative."""

    positive_weights: FloatArray

    def compute_gradient(self, logits: FloatArray, example_indices: IntArray) -> FloatArray:
        is_positive = self.positive_weights.take(example_indices, 0) > 0
        gradient: FloatArray = (compute_sigmoid(logits) - is_positive) / len(example_indices)
        return gradient


class PriorEstimate(Struct, frozen=True, kw_only=True):
    upper_bounds: FloatArray
    """For each class, the largest fraction of the unlabeled examples that can belong to it; 1 if nothing is known."""
    mean_logits: FloatArray
    """Shape (example_count, class_count): the mean over the folds."""


def cross_validate_positives(
    fit_and_score: Callable[[FloatArray], FloatArray],
    positives: FloatArray,
    is_unlabeled: BoolArray,
    fold_ids: IntArray,
) -> PriorEstimate:
    """Bound the class priors by holding out each fold of the positives in turn.

    `positives` holds weights of shape (example_count, class_count). `fit_and_score` trains on such weights, and returns
    the logits of all examples. Half of the unlabeled positives score above the median held-out positive, so they are
    at most twice as many as the unlabeled examples that score above it.
    """
    example_indices, class_indices = positives.nonzero()
    fractions_above = np.ones(len(example_indices))
    logit_sums = np.zeros(positives.shape, np.float32)
    for fold in range(PRIOR_FOLD_COUNT):
        training_positives = positives * (fold_ids != fold)[:, None]
        logits = fit_and_score(training_positives)
        logit_sums += logits
        for class_index in training_positives.any(0).nonzero()[0]:
            unlabeled_logits = np.sort(logits[is_unlabeled, class_index])
            is_held_out = (class_indices == class_index) & (fold_ids[example_indices] == fold)
            ranks = unlabeled_logits.searchsorted(logits[example_indices[is_held_out], class_index])
            fractions_above[is_held_out] = 1 - ranks / max(len(unlabeled_logits), 1)
    upper_bounds = np.ones(positives.shape[1])
    for class_index in np.unique(class_indices):
        in_class = class_indices == class_index
        weights = positives[example_indices[in_class], class_index]
        median = np.quantile(fractions_above[in_class], 0.5, weights=weights, method="inverted_cdf")
        upper_bounds[class_index] = min(1, 2 * median)
    return PriorEstimate(upper_bounds=upper_bounds, mean_logits=logit_sums / PRIOR_FOLD_COUNT)


def compute_quantile_thresholds(logits: FloatArray, fractions: FloatArray) -> FloatArray:
    """Return, for each class, the logit that the class's fraction of the examples exceeds."""
    if not len(logits):
        return np.zeros(len(fractions), np.float32)
    ranks = (len(logits) - 1 - fractions * len(logits)).round().astype(np.int64).clip(0)
    return np.array([np.partition(column, rank)[rank] for column, rank in zip(logits.T, ranks, strict=True)])
