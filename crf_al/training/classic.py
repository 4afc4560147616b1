"""The method of Park and Kim (2018): bagged CRFs on the weakly labeled corpus, in two phases."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from crf_al.arrays import Arrays, BoolArray, IntArray, sum_in_ranges
from crf_al.features.matrix import HashedWeights, mask_all_offsets
from crf_al.models.crf import bagging
from crf_al.models.crf.adagrad import AdagradSolver
from crf_al.models.crf.crfsuite import CRFsuiteSolver
from crf_al.models.crf.decoder import Decoder
from crf_al.models.crf.spans import OUTSIDE_TAG, TokenSpans
from crf_al.models.crf.weights import PartialLabels, Solver, TrainingData
from crf_al.pipeline import TextBatch
from crf_al.schemas import Review, ReviewStore, Round, get_training_reviews
from crf_al.tagger import Tagger
from crf_al.training.committee import Committee, Trainer
from crf_al.training.corpus import Corpus, get_text_indices, list_annotations

_VITERBI_DECODER = Decoder(threshold=None)


class ClassicTrainer(Trainer):
    def __init__(self, corpus: Corpus, store: ReviewStore) -> None:
        super().__init__(corpus, store)
        self.pipeline = corpus.dictionary_pipeline
        self.config = corpus.config.classic
        self._solver: Solver = CRFsuiteSolver(self.config.crfsuite_solver)
        if corpus.settings.solver == "minibatch":
            self._solver = AdagradSolver(self.config.minibatch_solver)

    def compute_weak_tags(self, batch: TextBatch, round_: Round) -> tuple[IntArray, BoolArray]:
        """Return each token's tag before any review, and which texts contain an ambiguous term.

        In the second phase, the final model of the first phase tags those texts.
        """
        tokens = batch.tokens
        tags = batch.matches.select_unambiguous().to_tags(len(tokens))
        accepted = batch.matches.select_accepted()
        is_ambiguous = np.zeros(tokens.text_count, np.bool_)
        is_ambiguous[tokens.text_indices[accepted.token_starts[accepted.label_counts > 1]]] = True
        if round_.phase > 1 and is_ambiguous.any():
            reviews = get_training_reviews(self.store, round_.phase_revision)
            tagger = self.train_final_model(reviews, structs.replace(round_, phase=1), "first-phase")
            (spans,) = Committee.from_tagger(tagger).predict_spans(batch)
            tags = np.where(is_ambiguous[tokens.text_indices], spans.to_tags(len(tokens)), tags)
        return tags, is_ambiguous

    def _build_training_data(self, reviews: Sequence[Review], round_: Round) -> tuple[IntArray, TrainingData]:
        """Return the feature keys and the weakly labeled corpus, in which a review replaces its text's weak labels."""
        batch = self.corpus.get_batch(np.append(get_text_indices(reviews), self.get_unreviewed_indices(reviews)))
        tags, is_ambiguous = self.compute_weak_tags(batch, round_)
        review_batch, review_spans = self.corpus.get_review_batch(reviews)
        review_tags = review_spans.to_tags(len(review_batch.tokens))
        # The weak spans of a label that a review did not annotate stay, unless they overlap a reviewed span.
        weak_spans = TokenSpans.from_tags(tags[: len(review_tags)])
        review_indices = batch.tokens.text_indices[weak_spans.token_starts]
        is_unannotated = self.corpus.mask_unannotated_labels(reviews)[review_indices, weak_spans.labels]
        has_no_overlap = sum_in_ranges(review_tags != OUTSIDE_TAG, weak_spans.token_starts, weak_spans.token_ends) == 0
        tags[: len(review_tags)] = review_tags + weak_spans.select_rows(is_unannotated & has_no_overlap).to_tags(
            len(review_tags)
        )
        is_ambiguous[: len(reviews)] = False
        skips_ambiguous = round_.phase == 1 and not is_ambiguous.all()
        training_texts = (~is_ambiguous).nonzero()[0] if skips_ambiguous else np.arange(len(is_ambiguous))
        table = self.pipeline.extract_features(batch)
        features = table.build_matrix(table.keys)
        constraints = self.pipeline.constraints
        labels = PartialLabels.from_tags(tags[features.get_token_indices(training_texts)], constraints.tag_count)
        return table.keys, TrainingData(features.select_sequences(training_texts), labels, constraints)

    def train_committee(self, reviews: Sequence[Review], round_: Round) -> Committee:
        keys, data = self._build_training_data(reviews, round_)
        text_count = data.features.sequence_count
        fraction = max(self.config.bag_fraction, min(1, self.config.min_bag_size / max(text_count, 1)))
        rng = self.corpus.create_rng(len(reviews), round_.phase)
        members = bagging.fit_members(
            self._solver,
            data,
            bagging.draw_bootstrap_counts(text_count, round_.member_count, fraction, rng),
            jobs=self.corpus.jobs,
            use_processes=data.features.token_count > self.config.min_tokens_for_processes,
        )
        is_used = mask_all_offsets(keys, np.any([weights.state.any(1) for weights in members], 0))
        return Committee(
            pipeline=self.pipeline,
            decoder=_VITERBI_DECODER,
            shared_model=HashedWeights.create_empty(data.constraints.tag_count),
            member_keys=keys[is_used],
            member_weights=[weights._replace(state=weights.state[is_used]) for weights in members],
        )

    def train_final_model(self, reviews: Sequence[Review], round_: Round, cache_name: str = "classic") -> Tagger:
        def train_arrays() -> Arrays:
            keys, data = self._build_training_data(reviews, round_)
            weights = self._solver.fit_weights(data, seed=self.corpus.settings.seed)
            return HashedWeights(keys, weights).prune_weights(self.config.pruning_threshold).to_arrays()

        phase_revision = round_.phase_revision if round_.phase > 1 else None
        arrays = self.corpus.get_or_compute(
            cache_name,
            train_arrays,
            list_annotations(reviews),
            sorted(self.store.get_reserved_indices()),
            phase_revision,
        )
        return Tagger(self.pipeline, HashedWeights.from_arrays(arrays), _VITERBI_DECODER)
