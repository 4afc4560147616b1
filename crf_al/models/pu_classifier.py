"""The linear positive-unlabeled (PU) classifier as a scikit-learn estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from crf_al.arrays import Array, BoolArray, FloatArray
from crf_al.config.solvers import LinearSolverConfig
from crf_al.errors import InputError
from crf_al.models.pu_risk import PRIOR_FOLD_COUNT, PURisk, compute_quantile_thresholds, cross_validate_positives
from crf_al.models.pu_solver import LinearSolver

_DEFAULTS = LinearSolverConfig()


class PUClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Learns each class against the rest from its labeled positives and from unlabeled examples.

    `unlabelled` is the value in y that marks unlabeled examples, by default the smallest, such as 0 or -1. `predict`
    returns it for an example of no class. `prior` is each class's fraction of the unlabeled examples, as one number or
    one for each of `positive_classes_`; None estimates it, assuming that the labeled positives are a random sample.
    `weight` multiplies the positive term of the risk. `rate` is Adagrad's learning rate, and `damping` its initial
    accumulator value. The intercepts are set so that each class is predicted for its expected number of examples.
    """

    def __init__(
        self,
        prior: float | FloatArray | None = None,
        *,
        unlabelled: Any = None,
        weight: float = 1.0,
        epochs: int = _DEFAULTS.epochs,
        min_steps: int = _DEFAULTS.min_steps,
        rate: float = _DEFAULTS.learning_rate,
        damping: float = _DEFAULTS.initial_accumulator_value,
        dropout: float = _DEFAULTS.dropout,
        random_state: Any = 0,
    ) -> None:
        self.prior = prior
        self.unlabelled = unlabelled
        self.weight = weight
        self.epochs = epochs
        self.min_steps = min_steps
        self.rate = rate
        self.damping = damping
        self.dropout = dropout
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float32)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        unlabeled_value = self.classes_[0] if self.unlabelled is None else self.unlabelled
        if len(self.classes_) < 2 or unlabeled_value not in self.classes_.tolist():
            raise InputError(
                f"y needs more than one class: unlabeled examples, marked {unlabeled_value!r}, and positives."
            )
        self.positive_classes_ = self.classes_[self.classes_ != unlabeled_value]
        positives = y[:, None] == self.positive_classes_
        is_unlabeled = y == unlabeled_value
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        config = LinearSolverConfig(
            epochs=self.epochs,
            min_steps=self.min_steps,
            learning_rate=self.rate,
            initial_accumulator_value=self.damping,
            dropout=self.dropout,
        )
        solver = LinearSolver(config, csr_array(X), np.ones((len(y), 1), np.float32), seed)

        def build_risk(training_positives: BoolArray, prior: FloatArray | float) -> PURisk:
            return PURisk.from_weights(training_positives, ~training_positives, prior, self.weight)

        def fit_and_score(training_positives: BoolArray) -> FloatArray:
            return solver.compute_logits(*solver.fit_weights(build_risk(training_positives, 0.0)))

        if self.prior is None:
            fold_ids = np.random.default_rng(seed).permutation(len(y)) % PRIOR_FOLD_COUNT
            self.prior_ = cross_validate_positives(fit_and_score, positives, is_unlabeled, fold_ids).upper_bounds
        else:
            self.prior_ = self._validate_prior()
        unlabeled_positive_counts = self.prior_ * is_unlabeled.sum()
        labeled_positive_counts = positives.sum(0)
        # A class's rest also contains the other classes' positives, which lowers its prior there.
        risk = build_risk(positives, unlabeled_positive_counts / (len(y) - labeled_positive_counts))
        state, bias = solver.fit_weights(risk)
        logits = solver.compute_logits(state, bias)
        class_fractions = (labeled_positive_counts + unlabeled_positive_counts) / len(y)
        self.risk_ = risk.compute_risk(logits)
        self.coef_ = state.T
        self.intercept_ = bias[0] - compute_quantile_thresholds(logits, class_fractions)
        return self

    def _validate_prior(self) -> FloatArray:
        prior = np.asarray(self.prior, np.float64)
        class_count = len(self.positive_classes_)
        if prior.shape not in ((), (class_count,)):
            raise InputError(f"prior must be one number or {class_count}, got {self.prior!r}.")
        if not ((prior >= 0) & (prior < 1)).all():
            raise InputError(f"prior must be in the range [0, 1), got {self.prior!r}.")
        return np.full(class_count, prior)

    def _compute_scores(self, X: Any) -> FloatArray:
        """Return scores of shape (example_count, len(classes_)), where the unlabeled value scores 0."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        scores = np.zeros((X.shape[0], len(self.classes_)))
        scores[:, self.classes_.searchsorted(self.positive_classes_)] = X @ self.coef_.T + self.intercept_
        return scores

    def decision_function(self, X: Any) -> FloatArray:
        """Return a score for each of `classes_`; with two classes, the second score minus the first."""
        scores = self._compute_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        class_indices = self._compute_scores(X).argmax(1)
        predictions: Array = self.classes_[class_indices]
        return predictions
