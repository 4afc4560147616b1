"""The stacked method with a pretrained encoder, which encodes only a sample of the corpus."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from crf_al.arrays import Arrays, IntArray
from crf_al.features.lexical import BIAS
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.adagrad import AdagradSolver
from crf_al.models.crf.spans import OUTSIDE_TAG
from crf_al.models.crf.weights import PartialLabels, SequenceFeatures, TrainingData
from crf_al.pipeline import convert_to_character_spans
from crf_al.schemas import Review, ReviewStore, Round
from crf_al.tagger import Tagger
from crf_al.training.committee import Committee
from crf_al.training.corpus import Corpus, get_text_indices
from crf_al.training.distillation import distill_tagger
from crf_al.training.stacked import EncodedReviews, StackedTrainer
from crf_al.training.weak_model import build_initial_weights, compute_weak_labels


class EncoderStackedTrainer(StackedTrainer):
    def __init__(self, corpus: Corpus, store: ReviewStore) -> None:
        super().__init__(corpus, store)
        self.encoder_config = corpus.config.encoder
        self.base_trainer = StackedTrainer(corpus, store, corpus.statistics_pipeline)
        """The same method without the encoder."""

    @cached_property
    def _vector_model(self) -> HashedWeights:
        return HashedWeights.from_arrays(self.corpus.get_or_compute("encoder-weak", self._train_vector_model))

    def _train_vector_model(self) -> Arrays:
        """Return a weak model of the encoder's vectors alone, which is added to the scaled base model.

        In each iteration, the sum of the two labels the sample. Those labels say where the entities are, but only the
        matches fix a class. The vectors cannot memorize a word, so an unlisted entity gets the class of similar terms.
        """
        from scipy.sparse import csr_array  # Every method imports this module.

        config = self.encoder_config
        pipeline = self.pipeline
        assert pipeline.encoder is not None
        batch = self.corpus.get_batch(self.corpus.sample_texts(config.sample_tokens))
        token_count = len(batch.tokens)
        base_model = self.base_trainer.build_dictionary_model([])
        all_features = pipeline.extract_features(batch).build_matrix(base_model.keys)
        base_lattice = all_features.build_lattice(base_model.weights, pipeline.constraints)
        # The only sparse feature is the bias.
        bias_model = HashedWeights.from_outside_bias(len(pipeline.labels), 1)
        bias_column = csr_array(np.full((token_count, 1), BIAS.weight, np.float32))
        hidden_size = pipeline.encoder.hidden_size
        features = SequenceFeatures(bias_column, all_features.dense[:, -hidden_size:], all_features.offsets)
        initial_weights = build_initial_weights(pipeline, bias_model.keys, hidden_size, self.corpus.config.weak_model)
        weak_labels, _ = compute_weak_labels(pipeline, batch, self.corpus.config.weak_model.partial_labels)
        matched_tokens = batch.matches.select_accepted().token_indices
        any_tag_row = np.ones((1, pipeline.constraints.tag_count))
        any_entity_row = any_tag_row.copy()
        any_entity_row[0, OUTSIDE_TAG] = config.span_outside_potential
        base_scale = np.float32(config.base_model_scale)
        lattice = base_lattice
        for _ in range(config.weak_iterations):
            marginals = (
                replace(lattice, emissions=lattice.emissions.copy()).compute_posterior().compute_token_marginals()
            )
            spans = self.decoder.decode_spans(replace(lattice, emissions=lattice.emissions.copy()))
            labels = PartialLabels(np.zeros_like(weak_labels.row_ids), weak_labels.tag_weights)
            labels = labels.allow_tags(marginals[:, OUTSIDE_TAG] < config.min_outside_probability, any_tag_row)
            labels = labels.allow_tags(spans.to_mask(token_count), any_entity_row)
            labels.row_ids[matched_tokens] = weak_labels.row_ids[matched_tokens]
            weights = AdagradSolver(config.weak_solver).fit_weights(
                TrainingData(features, labels, pipeline.constraints),
                initial_weights=initial_weights,
                seed=self.corpus.settings.seed,
            )
            lattice = features.build_lattice(weights, pipeline.constraints)
            lattice = replace(
                lattice,
                emissions=lattice.emissions + base_lattice.emissions * base_scale,
                transitions=lattice.transitions + base_lattice.transitions * base_scale,
            )
        projection = np.pad(weights.projection, ((all_features.dense.shape[1] - hidden_size, 0), (0, 0)))
        return HashedWeights(bias_model.keys, weights._replace(projection=projection)).to_arrays()

    @property
    def _max_source_tokens(self) -> int:
        return self.encoder_config.sample_tokens

    def build_dictionary_model(self, reviews: Sequence[Review]) -> HashedWeights:
        base_model = self.base_trainer.build_dictionary_model(reviews)
        return base_model * self.encoder_config.base_model_scale + self._vector_model

    def train_committee(self, reviews: Sequence[Review], round_: Round) -> Committee:
        if reviews:
            return super().train_committee(reviews, round_)
        committee = self.base_trainer.train_committee(reviews, round_)
        return replace(committee, pipeline=self.pipeline, shared_model=self.build_warm_start(reviews))

    def _augment_reviews(self, encoded: EncodedReviews, shard_index: int) -> EncodedReviews:
        return encoded  # Every copy would have to be encoded.

    def train_light_model(self, reviews: Sequence[Review], round_: Round) -> Tagger:
        """Distill the final model into a CRF without the encoder."""
        corpus = self.corpus
        config = self.encoder_config
        teacher = self.train_final_model(reviews, round_)
        student = Tagger(self.base_trainer.pipeline, self.base_trainer.build_warm_start(reviews), self.decoder)
        text_indices = self._select_distillation_texts(student, reviews)
        teacher_spans = []
        for _, batch in corpus.iter_batches(text_indices, "Labeling the corpus", config.batch_tokens):
            teacher_spans += convert_to_character_spans(batch.tokens, teacher.predict_spans(batch), corpus.labels)
        return distill_tagger(student, corpus.get_batch(text_indices), teacher_spans, config, corpus.settings.seed)

    def _select_distillation_texts(self, student: Tagger, reviews: Sequence[Review]) -> IntArray:
        """Return a corpus sample without reserved texts.

        Encoding takes most of the time. So of the texts that training does not encode, the sample keeps only those
        about which `student` is most uncertain.
        """
        corpus = self.corpus
        config = self.encoder_config
        review_indices = get_text_indices(reviews)
        sample = np.append(corpus.sample_texts(config.distillation_tokens), review_indices)
        sample = np.setdiff1d(sample, list(self.store.get_reserved_indices()))
        training_indices = np.concatenate(
            [corpus.sample_texts(config.sample_tokens), self._sample_unreviewed_records(reviews), review_indices]
        )
        candidates = np.setdiff1d(sample, training_indices)
        if not len(candidates):
            return sample
        committee = Committee.from_tagger(student)
        uncertainties = np.concatenate(
            [committee.compute_uncertainties(batch) for _, batch in corpus.iter_batches(candidates, "Scoring texts")]
        )
        max_tokens = round(config.distillation_encoded_fraction * int(corpus.count_tokens(candidates).sum()))
        uncertain_indices = corpus.truncate_to_tokens(candidates[(-uncertainties).argsort(kind="stable")], max_tokens)
        return np.union1d(np.intersect1d(sample, training_indices), uncertain_indices)
