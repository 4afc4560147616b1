"""A model-assisted, cross-validated estimate of the tagger's F1 on new records, and of its learning curve.

Reviews are the hardest texts, so their own out-of-fold F1 is far too low. They instead calibrate the probability
that a candidate span is correct, which yields the expected F1 on a random sample of the pool.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from crf_al.arrays import BoolArray, FloatArray, IntArray, compute_logit, compute_sigmoid
from crf_al.config import EstimationConfig
from crf_al.evaluation import Z_90_PERCENT
from crf_al.models.crf.decoder import fit_logistic_regression
from crf_al.schemas import Estimate, Review
from crf_al.training.corpus import get_text_indices
from crf_al.training.cross_validation import OutOfFoldSpans, assign_folds, predict_out_of_fold
from crf_al.training.stacked import StackedTrainer


class _Replicates(Struct, frozen=True, kw_only=True):
    """A Bayesian bootstrap over the records of the sorted `text_indices`."""

    text_indices: IntArray
    gold_counts: IntArray
    """The number of reviewed spans in each text."""
    weights: FloatArray
    """Shape (replicate_count, text_count). Replicate 0 has all weights 1, and is the point estimate."""

    def sum_by_text(self, spans: OutOfFoldSpans, values: FloatArray) -> FloatArray:
        return np.bincount(self.text_indices.searchsorted(spans.text_indices), values, len(self.text_indices))

    def count_errors(self, spans: OutOfFoldSpans) -> FloatArray:
        """Return each text's false positives plus false negatives, as far as it is reviewed."""
        is_scored = spans.is_decoded & spans.is_reviewed
        error_counts: FloatArray = self.gold_counts + self.sum_by_text(
            spans, np.where(spans.is_correct, -1, 1) * is_scored
        )
        return error_counts


def estimate_f1(trainer: StackedTrainer, reviews: Sequence[Review], gold_reviews: Sequence[Review]) -> Estimate:
    """Estimate the F1 of a tagger that is trained on `reviews`. `gold_reviews` are only predicted, never trained on."""
    corpus = trainer.corpus
    config = corpus.config.estimation
    rng = corpus.create_rng(len(reviews))
    # With many reviews, the first folds already predict enough of them.
    used_fold_count = min(config.fold_count, math.ceil(config.fold_count * config.sufficient_reviews / len(reviews)))
    sample_tokens = config.sample_tokens * config.fold_count // used_fold_count
    training_indices = get_text_indices(reviews)
    # The pool sample includes reviewed texts, because without them it would lack the hardest ones.
    pool_sample = corpus.sample_texts(sample_tokens)
    gold_sample = corpus.truncate_to_tokens(rng.permutation(get_text_indices(gold_reviews)), sample_tokens)
    text_indices = np.unique(np.concatenate([training_indices, pool_sample, gold_sample]))
    record_ids = np.array(corpus.source.get_record_ids(text_indices.tolist()))
    training_rows = text_indices.searchsorted(training_indices)
    if len(np.unique(record_ids[training_rows])) < config.min_records:
        record_ids = text_indices
    fold_ids = assign_folds(record_ids, np.isin(text_indices, training_indices), config.fold_count, rng)
    training_masks = fold_ids[training_rows] != np.arange(used_fold_count)[:, None]
    random_ranks = rng.permuted(np.indices(training_masks.shape)[1], axis=1)
    subset_masks = training_masks & (random_ranks < config.subset_fraction * len(reviews))
    is_predicted = fold_ids < used_fold_count
    text_indices, record_ids, fold_ids = text_indices[is_predicted], record_ids[is_predicted], fold_ids[is_predicted]

    reviews_by_text = {review.text_index: review for review in (*gold_reviews, *reviews)}
    is_reviewed = np.isin(text_indices, list(reviews_by_text))
    # A model that was trained on the sources' labels of a text would overestimate the F1 on new texts.
    source_models = [
        trainer.fit_source_model(reviews, held_out=text_indices[fold_ids == fold]) for fold in range(used_fold_count)
    ]
    fold_models = trainer.train_fold_models(reviews, training_masks, source_models)
    spans = predict_out_of_fold(
        corpus, fold_models, text_indices, fold_ids, reviews_by_text, config.min_candidate_probability
    )
    subset_spans = predict_out_of_fold(
        corpus,
        trainer.train_fold_models(reviews, subset_masks, source_models),
        text_indices[is_reviewed],
        fold_ids[is_reviewed],
        reviews_by_text,
        config.min_candidate_probability,
    )
    _, record_indices = np.unique(record_ids, return_inverse=True)
    weights = rng.exponential(size=(config.replicate_count, record_indices.max() + 1))[:, record_indices]
    weights[0] = 1
    gold_counts = np.array(
        [len(reviews_by_text[index].spans) if index in reviews_by_text else 0 for index in text_indices.tolist()]
    )
    replicates = _Replicates(text_indices=text_indices, gold_counts=gold_counts, weights=weights)

    in_pool_sample = np.isin(text_indices, pool_sample)
    f1, expected_errors = _compute_expected_f1(
        spans, replicates, in_pool_sample | np.isin(text_indices, gold_sample), config
    )
    errors = replicates.count_errors(spans)
    exponent, exponent_deviation = _fit_exponent(
        weights @ errors, weights @ replicates.count_errors(subset_spans), config
    )
    # The tagger is further along the learning curve: it trains on all folds, and on unreviewed texts.
    self_training_factor = 1 + config.self_training_data_gain * trainer.compute_self_training_weight(reviews)
    error_ratio = ((1 - 1 / config.fold_count) / self_training_factor) ** exponent
    f1 = (1 - (1 - f1) * error_ratio).clip(1e-3, 1 - 1e-3)
    margin = Z_90_PERCENT * math.hypot(config.deviation_inflation * compute_logit(f1).std(), config.model_deviation)
    low, high = compute_sigmoid(compute_logit(f1[:1]) + np.array([-margin, margin])).tolist()

    # A review is informative as far as it corrects errors, so in a depleted pool more reviews add less than a doubling.
    is_training_text = np.isin(text_indices, training_indices)
    remaining_errors = expected_errors[in_pool_sample].sum() * corpus.pool_size / max(in_pool_sample.sum(), 1)
    corrected_errors = (errors[is_training_text].sum() + 1) * len(reviews) / is_training_text.sum()
    growth = 1 + min(1, remaining_errors / corrected_errors / config.min_remaining_error_ratio)
    exponents = np.array([exponent, exponent + Z_90_PERCENT * exponent_deviation])
    gain, max_gain = ((1 - f1[0]) * (1 - growth**-exponents)).tolist()
    return Estimate(
        f1=float(f1[0]),
        low=low,
        high=high,
        text_count=int(is_reviewed.sum()),
        bootstrap_width=float(np.ptp(np.quantile(f1, [0.05, 0.95]))),
        entity_count=int(gold_counts.sum()),
        doubling_gain=gain,
        max_doubling_gain=max_gain,
    )


def _compute_expected_f1(
    spans: OutOfFoldSpans, replicates: _Replicates, is_sampled: BoolArray, config: EstimationConfig
) -> tuple[FloatArray, FloatArray]:
    """Return each replicate's F1 on the sampled texts, and each text's expected errors outside its review."""
    weights = replicates.weights
    probabilities = spans.probabilities.clip(1e-4, 1 - 1e-4)

    def sum_by_text(values: FloatArray) -> FloatArray:
        return replicates.sum_by_text(spans, values)

    inputs = np.column_stack([np.ones(len(spans)), compute_logit(probabilities), spans.is_decoded, spans.is_match])
    coefficients, hessian = fit_logistic_regression(
        inputs[spans.is_reviewed],
        spans.is_correct[spans.is_reviewed],
        np.array(config.calibration_prior_means),
        np.array(config.calibration_prior_precisions),
    )
    calibrated = compute_sigmoid(inputs @ coefficients)
    correctness = np.where(spans.is_reviewed, spans.is_correct, calibrated)
    # A replicate is linearized and not refitted: one Newton step, times the derivative of `correctness`.
    text_gradients = np.column_stack([sum_by_text(column * (calibrated - correctness)) for column in inputs.T])
    coefficient_changes = (1 - weights) @ text_gradients @ np.linalg.inv(hessian)
    is_sampled_span = is_sampled[replicates.text_indices.searchsorted(spans.text_indices)]
    derivatives = inputs.T * (correctness * (1 - correctness) * is_sampled_span)

    # The number of entities that are not candidates is assumed to be proportional to the candidates' variance.
    variances = probabilities * (1 - probabilities)
    missed_counts = replicates.gold_counts - sum_by_text(spans.is_correct)
    miss_rates = weights @ missed_counts / (weights @ sum_by_text(variances * spans.is_reviewed) + 1)
    unreviewed_variances = sum_by_text(variances * ~spans.is_reviewed)

    sample_weights = weights * is_sampled
    true_positives = sample_weights @ sum_by_text(correctness * spans.is_decoded)
    true_positives += coefficient_changes @ (derivatives @ spans.is_decoded)
    predicted_plus_gold = sample_weights @ (sum_by_text(spans.is_decoded + correctness) + missed_counts)
    predicted_plus_gold += coefficient_changes @ derivatives.sum(1) + miss_rates * (
        sample_weights @ unreviewed_variances
    )
    expected_errors = (
        sum_by_text(abs(spans.is_decoded - correctness) * ~spans.is_reviewed) + miss_rates[0] * unreviewed_variances
    )
    return 2 * true_positives / predicted_plus_gold.clip(1), expected_errors


def _fit_exponent(errors: FloatArray, subset_errors: FloatArray, config: EstimationConfig) -> tuple[float, float]:
    """Return the posterior mean and standard deviation of b in the power law `errors ∝ review_count ** -b`.

    The arguments are each replicate's errors after training on all reviews, and on `config.subset_fraction` of them.
    """
    exponents = np.log((errors + 1) / (subset_errors + 1)) / math.log(config.subset_fraction)
    prior_variance = config.exponent_prior_deviation**2
    data_weight = prior_variance / (prior_variance + exponents.var())
    mean = data_weight * max(exponents[0], 0) + (1 - data_weight) * config.exponent_prior_mean
    return mean, config.exponent_prior_deviation * math.sqrt(1 - data_weight)
