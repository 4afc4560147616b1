"""The default method: CRFs that are warm-started from the weak model and the dictionary, and trained on the reviews."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.arrays import Arrays, BoolArray, FloatArray, IntArray, is_member, sum_in_ranges
from crf_al.config import StackedConfig
from crf_al.config.solvers import AdagradConfig
from crf_al.features.matrix import FeatureTable, HashedWeights
from crf_al.models.crf import bagging
from crf_al.models.crf.adagrad import AdagradSolver
from crf_al.models.crf.crfsuite import CRFsuiteSolver
from crf_al.models.crf.decoder import Decoder, find_probable_spans
from crf_al.models.crf.inference import Posterior
from crf_al.models.crf.spans import BEGIN_TAGS, INSIDE_TAGS, OUTSIDE_TAG, TokenSpans
from crf_al.models.crf.weights import PartialLabels, SequenceFeatures, Solver, TrainingData, Weights
from crf_al.pipeline import Pipeline, TextBatch
from crf_al.schemas import Review, ReviewStore, Round
from crf_al.tagger import Tagger, build_document_context
from crf_al.training.augmentation import augment_by_entity_replacement
from crf_al.training.committee import Committee, Trainer
from crf_al.training.corpus import Corpus, get_text_indices, list_annotations
from crf_al.training.label_sources import CorpusSources
from crf_al.training.match_evidence import MatchEvidence, compute_rejected_keys
from crf_al.training.sharding import split_into_shards, train_on_shards
from crf_al.training.source_model import SourceModel, train_source_model
from crf_al.training.weak_model import compute_weak_labels, train_weak_model
from crf_al.weak_supervision.match_features import build_match_weights
from crf_al.weak_supervision.term_features import remove_rejected_spans


class HashedFeatures(Struct, frozen=True):
    """A feature matrix whose sparse column c is the feature `keys[c]`."""

    keys: IntArray
    matrix: SequenceFeatures

    @classmethod
    def from_table(cls, table: FeatureTable) -> HashedFeatures:
        return cls(table.keys, table.build_matrix(table.keys))

    def select_weights(self, model: HashedWeights) -> Weights:
        """Return the model's weights for these features."""
        return model.select_features(self.keys, self.matrix.dense.shape[1])


class EncodedReviews(Struct, frozen=True):
    reviews: Sequence[Review]
    features: HashedFeatures
    data: TrainingData
    sample_weight: FloatArray | None = None
    """Set if `data` has augmented copies after the reviews."""


def _compute_shrinkage(reviews: Sequence[Review], pseudo_count: float) -> float:
    """Return a factor in [0, 1). It is quadratic, so it is near 0 for a few reviews, and near 1 soon after."""
    evidence = len(reviews) / 2 + sum(len(review.spans) for review in reviews)
    return evidence**2 / (evidence**2 + pseudo_count**2)


class StackedTrainer(Trainer):
    def __init__(self, corpus: Corpus, store: ReviewStore, pipeline: Pipeline | None = None) -> None:
        super().__init__(corpus, store)
        self.pipeline = pipeline or corpus.pipeline
        self.config = corpus.config.stacked
        self.sources = CorpusSources(corpus)
        self.decoder = Decoder(
            threshold=self.config.decoding_threshold,
            slope=self.config.calibration_slope,
            intercept=self.config.calibration_intercept,
        )
        self._uses_crfsuite = corpus.settings.solver == "crfsuite"
        self._weight_scale = 1 if self._uses_crfsuite else self.config.weight_scale

    def _get_solver(self, adagrad_config: AdagradConfig) -> Solver:
        return CRFsuiteSolver(self.config.crfsuite_solver) if self._uses_crfsuite else AdagradSolver(adagrad_config)

    @cached_property
    def _weak_model(self) -> tuple[HashedWeights, float]:
        """The weights and the O-tag bias."""

        def train_arrays() -> Arrays:
            model, outside_tag_bias = train_weak_model(self.corpus, self.decoder)
            return model.to_arrays() | {"outside_tag_bias": np.array(outside_tag_bias)}

        arrays = self.corpus.get_or_compute("weak", train_arrays)
        return HashedWeights.from_arrays(arrays), float(arrays["outside_tag_bias"])

    def _compute_prior_decay(self, reviews: Sequence[Review]) -> float:
        return math.exp(-sum(len(review.spans) for review in reviews) / self.config.prior_decay_entity_count)

    def build_warm_start(self, reviews: Sequence[Review]) -> HashedWeights:
        """Return the dictionary's model, plus what it learns from the other label sources."""
        model = self.build_dictionary_model(reviews)
        source_model = self.fit_source_model(reviews)
        return model + source_model.update if source_model else model

    def fit_source_model(self, reviews: Sequence[Review], held_out: IntArray | None = None) -> SourceModel | None:
        """Return None if the dictionary is the only source. The texts `held_out` and their reviews are not used."""
        if not self.sources.names:
            return None
        unreviewed_indices = self.get_unreviewed_indices(reviews)
        if held_out is not None:
            unreviewed_indices = np.setdiff1d(unreviewed_indices, held_out)
            reviews = list(compress(reviews, ~np.isin(get_text_indices(reviews), held_out)))
        sample = self.sources.sample_texts(self._max_source_tokens, unreviewed_indices)

        def train_arrays() -> Arrays:
            prior = self.build_dictionary_model(reviews)
            return train_source_model(self.sources, self.pipeline, prior, self.decoder, sample, reviews).to_arrays()

        cache_name = "sources" + ("-encoder" if self.pipeline.encoder else "") + ("" if held_out is None else "-fold")
        arrays = self.corpus.get_or_compute(cache_name, train_arrays, sample.tolist(), list_annotations(reviews))
        return SourceModel.from_arrays(arrays)

    @property
    def _max_source_tokens(self) -> int:
        config = self.corpus.config.label_model
        return min(config.sample_tokens, config.sample_emissions // self.pipeline.constraints.tag_count)

    def build_dictionary_model(self, reviews: Sequence[Review]) -> HashedWeights:
        """Return the weak model plus weights for the matches, except those of terms that the reviews contradict."""
        weak_model, outside_tag_bias = self._weak_model
        label_count = len(self.corpus.labels)
        decay = self._compute_prior_decay(reviews)

        def interpolate_value(initial_value: float, final_value: float) -> float:
            return final_value + decay * (initial_value - final_value)

        initial_match_weight = self.corpus.config.weak_model.dictionary_match_weight
        match_model = build_match_weights(label_count) * interpolate_value(
            initial_match_weight, self.config.dictionary_match_weight
        )
        outside_model = HashedWeights.from_outside_bias(label_count, interpolate_value(outside_tag_bias, 1))
        penalty_model = MatchEvidence.from_reviews(self.corpus, reviews).build_penalty_weights()
        return weak_model * interpolate_value(1, self.config.weak_model_scale) + (
            match_model + outside_model + penalty_model
        )

    def _build_match_bonus(self, reviews: Sequence[Review]) -> HashedWeights:
        """Return the weights that replace the part of the match weight that the warm start has lost."""
        bonus_model = MatchEvidence.from_reviews(self.corpus, reviews).build_bonus_weights(*self.corpus.term_counts)
        return bonus_model * (1 - self._compute_prior_decay(reviews))

    def _encode_reviews(self, reviews: Sequence[Review]) -> EncodedReviews:
        batch, spans = self.corpus.get_review_batch(reviews)
        constraints = self.pipeline.constraints
        features = HashedFeatures.from_table(self.pipeline.extract_features(batch))
        tags = spans.to_tags(len(batch.tokens))
        data = TrainingData(features.matrix, PartialLabels.from_tags(tags, constraints.tag_count), constraints)
        is_unannotated = self.corpus.mask_unannotated_labels(reviews)
        if is_unannotated.any():
            is_complete = np.array([not review.unannotated_labels for review in reviews])
            warm_start = self.build_dictionary_model(list(compress(reviews, is_complete)))
            weights = AdagradSolver(self.config.teacher_solver).fit_weights(
                data, sample_weight=is_complete, initial_weights=features.select_weights(warm_start)
            )
            posterior = features.matrix.build_lattice(weights, constraints).compute_posterior()
            data = replace(
                data, labels=_impute_labels(tags, is_unannotated[batch.tokens.text_indices], posterior, self.config)
            )
        return EncodedReviews(reviews, features, data)

    def train_committee(self, reviews: Sequence[Review], round_: Round) -> Committee:
        config = self.config
        warm_start = self.build_warm_start(reviews)
        rng = self.corpus.create_rng(len(reviews))
        if reviews:
            encoded = self._encode_reviews(reviews)
            features = encoded.features
            data = encoded.data
            solver = self._get_solver(config.member_solver)
            initial_weights = features.select_weights(warm_start)
            sample_weights = bagging.draw_bootstrap_counts(len(reviews), round_.member_count, 1, rng)
        else:
            batch = self.corpus.get_batch(self.corpus.sample_texts(config.weak_member_tokens))
            features = HashedFeatures.from_table(self.pipeline.extract_features(batch, use_dictionary_features=False))
            labels, _ = compute_weak_labels(self.pipeline, batch, self.corpus.config.weak_model.partial_labels)
            data = TrainingData(features.matrix, labels, self.pipeline.constraints)
            solver = AdagradSolver(config.weak_member_solver)
            weak_model, _ = self._weak_model
            initial_weights = features.select_weights(weak_model)
            sample_weights = bagging.draw_bootstrap_counts(
                len(batch.texts), round_.member_count, config.weak_member_fraction, rng
            )
        is_large = data.features.token_count * data.constraints.tag_count > config.min_emissions_for_processes
        members = bagging.fit_members(
            solver,
            data,
            sample_weights,
            initial_weights=initial_weights,
            seed=int(rng.integers(2**31)),
            jobs=self.corpus.jobs,
            use_processes=is_large or isinstance(solver, CRFsuiteSolver),
            prefer_forks=isinstance(solver, AdagradSolver),
        )
        return Committee(
            pipeline=self.pipeline,
            decoder=self.decoder,
            shared_model=warm_start,
            member_keys=features.keys,
            member_weights=members,
        )

    def _train_update(
        self,
        solver_config: AdagradConfig,
        model: HashedWeights,
        encoded: EncodedReviews,
        is_used: BoolArray | None = None,
        shard_index: int = 0,
    ) -> HashedWeights:
        """Return what `model` gains from training on the reviews, or on those of `is_used`, shrunk if they are few."""
        initial_weights = encoded.features.select_weights(model)
        sample_weight = encoded.sample_weight if is_used is None else is_used
        seed = self.corpus.settings.seed + shard_index
        weights = self._get_solver(solver_config).fit_weights(
            encoded.data, sample_weight=sample_weight, initial_weights=initial_weights, seed=seed
        )
        reviews = encoded.reviews if is_used is None else list(compress(encoded.reviews, is_used))
        # Only a model that already finds most entities has much to lose from a few reviews.
        recall = np.clip(self._measure_recall(initial_weights, encoded, is_used), *self.config.shrinkage_recall_range)
        relative_recall = float(recall / max(self.config.shrinkage_recall_range))
        shrinkage = _compute_shrinkage(reviews, self.config.shrinkage_pseudo_count * relative_recall**2)
        return HashedWeights(encoded.features.keys, weights.subtract_weights(initial_weights)) * shrinkage

    def _measure_recall(self, weights: Weights, encoded: EncodedReviews, is_used: BoolArray | None) -> float:
        """Return the smoothed fraction of the reviewed spans that overlap a prediction and have a predicted label."""
        batch, gold_spans = self.corpus.get_review_batch(encoded.reviews)
        if is_used is not None:
            gold_spans = gold_spans.select_rows(is_used[batch.tokens.text_indices[gold_spans.token_starts]])
        features = encoded.data.features.select_sequences(np.arange(len(encoded.reviews)))
        spans = self.decoder.decode_spans(features.build_lattice(weights, encoded.data.constraints))
        is_found = sum_in_ranges(spans.to_mask(len(batch.tokens)), gold_spans.token_starts, gold_spans.token_ends) > 0
        is_found &= is_member(gold_spans.labels, spans.labels)
        return float(is_found.sum() + self.config.found_pseudo_count) / (len(is_found) + self.config.found_pseudo_count)

    def train_fold_models(
        self, reviews: Sequence[Review], training_masks: BoolArray, source_models: Sequence[SourceModel | None] = ()
    ) -> Iterator[Committee]:
        """Yield a model for the reviews of each row of `training_masks`. It has no self-training, which is too slow.

        By default, all folds share one source model, which is trained on the unreviewed texts.
        """
        encoded = self._encode_reviews(reviews)
        source_models = source_models or [self.fit_source_model(reviews)] * len(training_masks)
        for is_used, source_model in zip(training_masks, source_models, strict=True):
            fold_reviews = list(compress(reviews, is_used))
            model = self.build_dictionary_model(fold_reviews)
            if source_model:
                model += source_model.update
            model += self._train_update(self.config.teacher_solver, model, encoded, is_used)
            model += self._build_match_bonus(fold_reviews)
            yield Committee.from_tagger(self._build_tagger(model, self._weight_scale, self.decoder, fold_reviews))

    def train_final_model(self, reviews: Sequence[Review], round_: Round) -> Tagger:
        """Self-train: a teacher labels unreviewed texts, a student trains on those, and then on the reviews."""
        config = self.config
        warm_start = self.build_warm_start(reviews)
        if not reviews:
            return self._build_tagger(warm_start, config.weight_scale, self.decoder, reviews)
        encoded = self._encode_reviews(reviews)
        is_calibration_review = np.arange(1, len(reviews) + 1) % config.calibration_interval == 0
        is_calibration_review &= ~self.corpus.mask_unannotated_labels(reviews).any(1)
        teacher = warm_start + self._train_update(config.teacher_solver, warm_start, encoded, ~is_calibration_review)
        decoder = self._calibrate_decoder(
            encoded.features.select_weights(teacher * self._weight_scale),
            encoded.data,
            is_calibration_review.nonzero()[0],
        )
        unreviewed_indices = self._sample_unreviewed_records(reviews)
        if len(unreviewed_indices):
            student_update = self._train_student(
                warm_start, teacher, unreviewed_indices, compute_rejected_keys(self.corpus, reviews)
            )
            warm_start += student_update * self.compute_self_training_weight(reviews)

        def train_shard(shard_index: int) -> HashedWeights:
            augmented = self._augment_reviews(encoded, shard_index)
            return self._train_update(config.final_solver, warm_start, augmented, shard_index=shard_index)

        self.corpus.get_review_batch(reviews)  # This fills its cache, because a fork must not read the store.
        shard_indices = range(1 if self._uses_crfsuite else self.corpus.config.shard_count)
        model = warm_start + (
            train_on_shards(train_shard, shard_indices, self.corpus.shard_jobs) + self._build_match_bonus(reviews)
        )
        return self._build_tagger(model, self._weight_scale, decoder, reviews)

    def _build_tagger(self, model: HashedWeights, scale: float, decoder: Decoder, reviews: Sequence[Review]) -> Tagger:
        min_norm = self.config.pruning_threshold * math.sqrt(self.pipeline.constraints.tag_count)
        if decoder.threshold is not None:
            threshold = self._interpolate_by_label_count(self.config.tagger_thresholds)
            reduction = self._interpolate_by_label_count(self.config.initial_threshold_reductions)
            decoder = replace(decoder, threshold=round(threshold - reduction * self._compute_prior_decay(reviews), 3))
        return Tagger(self.pipeline, model.prune_weights(min_norm / scale) * scale, decoder)

    def _interpolate_by_label_count(self, points: Sequence[tuple[int, float]]) -> float:
        label_counts, values = zip(*points, strict=True)
        return float(np.interp(math.log(len(self.corpus.labels)), np.log(label_counts), values))

    def compute_self_training_weight(self, reviews: Sequence[Review]) -> float:
        return _compute_shrinkage(reviews, self.config.self_training_pseudo_count)

    def _augment_reviews(self, encoded: EncodedReviews, shard_index: int) -> EncodedReviews:
        """Append copies of the reviews with replaced entities, so that the model relies on their contexts."""
        config = self.config
        copy_count = min(
            config.augmented_copies, round(config.max_augmented_tokens / max(encoded.data.features.token_count, 1))
        )
        if not copy_count or self._uses_crfsuite:  # CRFsuite has no fractional sample weights.
            return encoded
        batch, spans = self.corpus.get_review_batch(encoded.reviews)
        batch, source_indices = augment_by_entity_replacement(
            self.pipeline, batch, spans, copy_count, self.corpus.create_rng(shard_index)
        )
        features = HashedFeatures.from_table(self.pipeline.extract_features(batch))
        labels = replace(encoded.data.labels, row_ids=encoded.data.labels.row_ids[source_indices])
        copy_weights = [config.augmented_copy_weight * bool(review.spans) for review in encoded.reviews]
        sample_weight = np.append(np.ones(len(encoded.reviews)), copy_weights * copy_count)
        return EncodedReviews(
            encoded.reviews, features, replace(encoded.data, features=features.matrix, labels=labels), sample_weight
        )

    def _sample_unreviewed_records(self, reviews: Sequence[Review]) -> IntArray:
        corpus = self.corpus
        max_tokens = min(
            corpus.estimate_token_count(self.config.self_training_words), self.config.max_self_training_tokens
        )
        unreviewed_indices = self.get_unreviewed_indices(reviews)
        sample = corpus.sample_texts(max_tokens, unreviewed_indices, corpus.settings.seed)
        return corpus.truncate_to_tokens(corpus.group_by_record(sample, unreviewed_indices), max_tokens)

    def _train_student(
        self, warm_start: HashedWeights, teacher: HashedWeights, text_indices: IntArray, rejected_keys: IntArray
    ) -> HashedWeights:
        """Return what `warm_start` gains from training on the teacher's spans in the given texts."""
        corpus = self.corpus
        constraints = self.pipeline.constraints

        def train_shard(shard: tuple[TextBatch, IntArray]) -> HashedWeights:
            batch, record_ids = shard
            features = HashedFeatures.from_table(self.pipeline.extract_features(batch))
            lattice = features.matrix.build_lattice(features.select_weights(teacher), constraints)
            spans = build_document_context(self.pipeline, batch, record_ids).decode_spans(self.decoder, lattice)
            tags = remove_rejected_spans(batch.tokens, spans, rejected_keys).to_tags(len(batch.tokens))
            labels = PartialLabels.from_tags(tags, constraints.tag_count)
            initial_weights = features.select_weights(warm_start)
            weights = AdagradSolver(self.config.student_solver).fit_weights(
                TrainingData(features.matrix, labels, constraints), initial_weights=initial_weights
            )
            update = HashedWeights(features.keys, weights.subtract_weights(initial_weights))
            return update.prune_weights(self.config.student_pruning_threshold)

        shards = [
            (corpus.get_batch(indices), corpus.get_record_ids(indices))
            for indices in split_into_shards(corpus, text_indices)
        ]
        return train_on_shards(train_shard, shards, corpus.shard_jobs)

    def _calibrate_decoder(self, weights: Weights, data: TrainingData, held_out_indices: IntArray) -> Decoder:
        """Fit Platt scaling on held-out reviews. The prior mean of the intercept grows with their span count."""
        spans = self.decoder.decode_spans(
            data.features.select_sequences(held_out_indices).build_lattice(weights, data.constraints)
        )
        gold_spans = TokenSpans.from_tags(data.labels.row_ids[data.features.get_token_indices(held_out_indices)])
        growth_scale, growth_rate = self.config.intercept_prior_coefficients
        prior_intercept = growth_scale * math.log1p(growth_rate * len(spans))
        return self.decoder.fit_calibration(spans.probabilities, spans.is_contained_in(gold_spans), prior_intercept)


def _impute_labels(
    tags: IntArray, is_unannotated: BoolArray, posterior: Posterior, config: StackedConfig
) -> PartialLabels:
    """Return the reviewed `tags`, with O relaxed where `is_unannotated` (token_count, label_count) marks a label.

    `posterior` is that of a model that did not train on the incomplete reviews. Its probable spans are imputed, and
    its possible ones are left open. If every O were open, nothing would keep the label from spreading over all of them.
    """
    spans = find_probable_spans(posterior, config.min_imputed_probability)
    has_no_overlap = sum_in_ranges(tags != OUTSIDE_TAG, spans.token_starts, spans.token_ends) == 0
    spans = spans.select_rows(has_no_overlap & is_unannotated[spans.token_starts, spans.labels])
    tags = tags + spans.remove_overlaps(spans.probabilities).to_tags(len(tags))
    marginals = posterior.compute_token_marginals()
    is_possible = is_unannotated & (
        marginals[:, BEGIN_TAGS] + marginals[:, INSIDE_TAGS] >= config.min_unconstrained_probability
    )
    open_tokens = ((tags == OUTSIDE_TAG) & is_possible.any(1)).nonzero()[0]
    label_sets, label_set_ids = np.unique(is_possible[open_tokens], axis=0, return_inverse=True)
    tag_weights = np.column_stack([np.ones(len(label_sets)), label_sets.repeat(2, 1)])
    return PartialLabels.from_tags(tags, marginals.shape[1]).allow_tags(
        open_tokens, tag_weights, np.ravel(label_set_ids)
    )
