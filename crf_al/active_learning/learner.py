"""The active learning loop that the commands, the review page and the simulation share.

Selecting from a finished round needs only a cached ranking, so the training modules are imported on first use.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from crf_al.active_learning.batch_selection import Ranking
from crf_al.arrays import BoolArray, IntArray, sort_unique
from crf_al.cache import ArrayCache
from crf_al.config import DEFAULT_CONFIG, Config
from crf_al.errors import InputError, StateError
from crf_al.schemas import (
    METHODS,
    CorpusSource,
    Estimate,
    Query,
    Review,
    ReviewStore,
    Round,
    SourceStatistics,
    compute_hash,
    get_gold_reviews,
    get_training_reviews,
)
from crf_al.stopping_criteria import can_estimate_f1, check_convergence
from crf_al.text import compute_variant_key
from crf_al.training.sampling import RandomStream, sample_indices

if TYPE_CHECKING:
    from crf_al.active_learning.ranking import Method
    from crf_al.evaluation import EvaluationReport
    from crf_al.tagger import Tagger
    from crf_al.training.committee import Committee
    from crf_al.training.corpus import Corpus


class ActiveLearner:
    def __init__(
        self,
        source: CorpusSource,
        store: ReviewStore,
        cache: ArrayCache,
        jobs: int | None = None,
        *,
        strategy_name: str = "disagreement",
        config: Config = DEFAULT_CONFIG,
    ) -> None:
        self.source = source
        self.store = store
        self.cache = cache
        self.jobs = jobs
        self.strategy_name = strategy_name
        self.config = config
        self.method_spec = METHODS[source.settings.method]
        self.gold_report: EvaluationReport | None = None
        """The evaluation behind the `gold_f1` of the latest round of this learner."""

    @cached_property
    def corpus(self) -> Corpus:
        from crf_al.training.corpus import Corpus

        return Corpus(self.source, self.cache, self.jobs, self.config)

    @cached_property
    def method(self) -> Method:
        from crf_al.active_learning.ranking import create_method

        return create_method(self.corpus, self.store, self.strategy_name)

    def _create_round(self, member_count: int = 0) -> Round:
        """Return a round on the current reviews, in the phase of the last round."""
        round_ = Round(self.source.input_hash, self.store.revision, member_count)
        for last_round in self.store.get_rounds()[-1:]:
            phase = min(last_round.phase, self.method_spec.phase_count)
            round_ = replace(round_, phase=phase, phase_revision=last_round.phase_revision)
        return round_

    def run_round(self, member_count: int = 10, *, next_phase: bool = False) -> Round:
        """Train a committee, score unreviewed texts and store the round. A converged phase is followed by the next."""
        if member_count < 1:
            raise InputError(f"The number of members must be at least 1, got {member_count}.")
        round_ = self._create_round(member_count)
        is_last_phase = round_.phase >= self.method_spec.phase_count
        if next_phase and is_last_phase:
            raise StateError(
                f"The method {self.source.settings.method!r} has no further phase. Leave out --next-phase."
            )
        if not next_phase:
            round_ = self._complete_round(round_)
            if is_last_phase or not check_convergence(self.store.get_rounds(), round_.scored_count).stop:
                return round_
        return self._complete_round(replace(round_, phase=round_.phase + 1, phase_revision=round_.revision))

    def _complete_round(self, round_: Round) -> Round:
        reviews = get_training_reviews(self.store, round_.revision)
        committee = self._train_committee(round_)
        ranking = self._rank_candidates(round_, committee)
        self.cache.put("ranking", self._hash_round(round_), ranking.to_arrays())
        vote_fractions = ranking.candidates.vote_fractions[ranking.candidates.vote_fractions > 0]
        round_ = replace(
            round_,
            reviews=len(reviews),
            word_count=sum(len(review.text.split()) for review in reviews),
            scored_count=len(ranking.texts),
            disputed=int(ranking.texts.is_disputed.sum()),
            agreement=float((vote_fractions**2).sum() / max(vote_fractions.sum(), 1e-9)),
        )
        if not self.method_spec.estimates_f1 and (gold_reviews := get_gold_reviews(self.store)):
            from crf_al.evaluation import evaluate_on_reviews

            self.gold_report = evaluate_on_reviews(self._train_tagger(round_), gold_reviews)
            round_ = replace(round_, gold_f1=self.gold_report["spans"]["f1"], gold_text_count=len(gold_reviews))
        self.store.add_round(round_)
        return round_

    def estimate_f1(self) -> Estimate | None:
        """Estimate the F1 of `train_tagger` on new records. Return None for too few reviews, or another method."""
        reviews = get_training_reviews(self.store)
        if not self.method_spec.estimates_f1 or not can_estimate_f1(reviews):
            return None
        from crf_al.active_learning.f1_estimation import estimate_f1
        from crf_al.training.stacked import StackedTrainer

        assert isinstance(self.method.trainer, StackedTrainer)
        holdout = [review for review in self.store.get_reviews() if review.is_holdout]
        return estimate_f1(self.method.trainer, reviews, [*self.store.get_dev_reviews(), *holdout])

    def compute_source_statistics(self) -> list[SourceStatistics]:
        """Return a row for each label source, or none if the method uses only the dictionary."""
        from crf_al.active_learning.source_statistics import compute_source_statistics
        from crf_al.training.stacked import StackedTrainer

        trainer = self.method.trainer
        if not isinstance(trainer, StackedTrainer):
            return []
        return compute_source_statistics(trainer, get_training_reviews(self.store))

    def _hash_round(self, round_: Round) -> str:
        return compute_hash(
            round_.input_hash, round_.revision, round_.member_count, round_.phase, round_.phase_revision, self.config
        )

    def _train_committee(self, round_: Round) -> Committee:
        return self.method.trainer.train_committee(get_training_reviews(self.store, round_.revision), round_)

    def _mask_open_texts(self, reviews: Sequence[Review]) -> BoolArray:
        """Return which texts can be queried: unreviewed ones of the pool, and those with unannotated labels."""
        is_open = np.arange(self.source.text_count) < self.source.pool_size
        for review in reviews:
            is_open[review.text_index] = bool(review.unannotated_labels) and not review.is_holdout
        return is_open

    def _rank_candidates(self, round_: Round, committee: Committee) -> Ranking:
        from crf_al.active_learning.ranking import pre_annotate_whole_records, rank_texts, select_candidates

        is_open = self._mask_open_texts(self.store.get_reviews(round_.revision))
        is_open[list(self.store.get_reserved_indices())] = False
        reviews = get_training_reviews(self.store, round_.revision)
        candidates = select_candidates(self.method, is_open.nonzero()[0], reviews, round_)
        ranking = rank_texts(self.corpus, self.method.strategy, committee, round_, candidates, reviews)
        return pre_annotate_whole_records(self.method, committee, round_, ranking, reviews)

    def query_texts(self, count: int, *, holdout: bool = False, excluded_indices: Collection[int] = ()) -> list[Query]:
        """Return up to `count` texts, best first, or in random order for the `holdout`."""
        if count < 1:
            raise InputError(f"A batch must have at least one text, got {count}.")
        seed = self.source.settings.seed
        reviews = self.store.get_reviews()
        is_available = self._mask_open_texts(reviews)
        is_available[list(excluded_indices)] = False
        if holdout:
            is_available[[review.text_index for review in reviews]] = False
            return self._query_holdout(sample_indices(is_available.nonzero()[0], count, seed, RandomStream.HOLDOUT))
        is_available[list(self.store.get_reserved_indices())] = False
        rounds = self.store.get_rounds()
        if not rounds:
            raise StateError("There is no committee yet. Run `crfal bag-train` first.")
        round_ = rounds[-1]
        if round_.input_hash != self.source.input_hash:
            round_ = self.run_round(round_.member_count)

        @cache
        def get_committee() -> Committee:
            # Training is deterministic and rarely needed here, so the committee is not stored.
            return self._train_committee(round_)

        def extend_ranking(ranking: Ranking, text_indices: IntArray) -> Ranking:
            if not len(text_indices):
                return ranking
            from crf_al.active_learning.ranking import rank_texts

            extension = rank_texts(self.corpus, self.method.strategy, get_committee(), round_, text_indices, reviews)
            return Ranking.concatenate_rankings([ranking, extension])

        ranking = Ranking.from_arrays(
            self.cache.get_or_compute(
                "ranking", self._hash_round(round_), lambda: self._rank_candidates(round_, get_committee()).to_arrays()
            )
        )
        if (shortfall := count - int(is_available[ranking.texts.text_indices].sum())) > 0:
            unscored = np.setdiff1d(is_available.nonzero()[0], ranking.texts.text_indices, assume_unique=True)
            ranking = extend_ranking(ranking, sample_indices(unscored, shortfall, seed, RandomStream.CORPUS))
        selected_texts = list(itertools.islice(ranking.iter_best_texts(is_available, self.config.selection), count))
        reviews_by_text = {review.text_index: review for review in reviews}
        queries = ranking.build_queries(selected_texts, self.source.labels)
        return [_add_reviewed_spans(query, reviews_by_text.get(query.text_index)) for query in queries]

    def _query_holdout(self, text_indices: IntArray) -> list[Query]:
        """Pre-annotate with the dictionary. The tagger's spans, if accepted too readily, would inflate its score."""
        from crf_al.pipeline import convert_to_character_spans

        batch = self.corpus.get_batch(text_indices)
        text_spans = convert_to_character_spans(batch.tokens, batch.matches.select_unambiguous(), self.source.labels)
        return [
            Query(text_index, spans, [], 0.0)
            for text_index, spans in zip(text_indices.tolist(), text_spans, strict=True)
        ]

    def train_tagger(self, *, light: bool = False) -> Tagger:
        """Train the final model on all training reviews. A `light` one needs no encoder."""
        return self._train_tagger(self._create_round(), light=light)

    def _train_tagger(self, round_: Round, *, light: bool = False) -> Tagger:
        from crf_al.tagger import hash_entities
        from crf_al.training.match_evidence import compute_rejected_keys

        reviews = get_training_reviews(self.store, round_.revision)
        trainer = self.method.trainer
        tagger = trainer.train_light_model(reviews, round_) if light else trainer.train_final_model(reviews, round_)
        entities = (review.text[span.start : span.end] for review in reviews for span in review.spans)
        return replace(
            tagger,
            always_split=self.source.settings.split,
            reviewed_entity_hashes=sort_unique(hash_entities(entities)),
            reviewed_text_keys=sort_unique(
                np.array([compute_variant_key(review.text) for review in reviews], np.int64)
            ),
            metadata={"method": self.source.settings.method, "reviews": len(reviews)},
            rejected_term_keys=compute_rejected_keys(self.corpus, reviews),
            uses_document_context=True,
            linker=self.corpus.build_linker(reviews),
        )


def _add_reviewed_spans(query: Query, review: Review | None) -> Query:
    """A text that is queried again, for a label that its review left unannotated, keeps the reviewed spans."""
    if review is None:
        return query
    new_spans = [span for span in query.pre_annotations if not any(map(span.overlaps_span, review.spans))]
    return replace(query, pre_annotations=sorted([*review.spans, *new_spans], key=lambda span: span.start))
