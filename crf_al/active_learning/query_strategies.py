"""Query strategies, which score texts by how much a review of each would teach."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.arrays import BoolArray, FloatArray, IntArray, look_up_values
from crf_al.models.crf import bagging
from crf_al.models.crf.bagging import SpanVotes
from crf_al.models.crf.spans import TokenSpans
from crf_al.pipeline import TextBatch
from crf_al.schemas import Review, Round, get_training_reviews
from crf_al.tokens import FUNCTION, UNIT
from crf_al.training.classic import ClassicTrainer
from crf_al.training.committee import Committee
from crf_al.training.match_evidence import MatchEvidence
from crf_al.training.stacked import StackedTrainer


class ScoredSpans(TokenSpans, frozen=True, kw_only=True):
    """Spans with the gain from resolving each one, which is discounted once a batch covers its word."""

    gains: FloatArray


class QueryScores(Struct, frozen=True, kw_only=True):
    """The result of a strategy for one batch. `text_scores` and `is_disputed` have shape (text_count,)."""

    pre_annotations: TokenSpans
    text_scores: FloatArray
    is_disputed: BoolArray
    scored_spans: ScoredSpans = ScoredSpans.concatenate_rows([])


class QueryStrategy(Protocol):
    def score_texts(
        self, text_indices: IntArray, batch: TextBatch, committee: Committee, votes: SpanVotes, round_: Round
    ) -> QueryScores: ...


class SpanDisagreementStrategy:
    """Query by committee: each span scores the fraction of the members that disagree with the majority about it.

    All members omit a label that no review covers, so its matches are scored and pre-annotated directly. They also
    omit entities that resemble nothing that they know, so unseen words have a small score.
    """

    def __init__(self, trainer: StackedTrainer) -> None:
        self._trainer = trainer
        self._corpus = trainer.corpus
        self._config = trainer.corpus.config.selection
        self._get_reviews = functools.lru_cache(maxsize=1)(functools.partial(get_training_reviews, trainer.store))

    def _find_novel_matches(self, batch: TextBatch, reviews: Sequence[Review]) -> ScoredSpans:
        novelty = MatchEvidence.from_reviews(self._corpus, reviews).compute_label_novelty()
        matches = batch.matches.select_unambiguous()
        gains = novelty[matches.labels] * min(1, len(reviews) / self._config.novelty_review_count)
        return ScoredSpans.from_keys(matches.compute_keys(), gains=gains).select_rows(gains > 0)

    def _find_unseen_words(self, batch: TextBatch, reviews: Sequence[Review]) -> ScoredSpans:
        """Return the first token of each unmatched content word that is in none of `reviews`."""
        column_name = self._corpus.language.unit_column
        review_batch, _ = self._corpus.get_review_batch(reviews)
        seen_words = set(review_batch.tokens.get_column(column_name).values)
        tokens = batch.tokens
        is_known = tokens.get_column(column_name).compute_mask(seen_words.__contains__)
        is_known |= tokens.has(FUNCTION) | batch.matches.select_accepted().to_mask(len(tokens))
        starts = np.flatnonzero(tokens.has(UNIT) & ~is_known)
        config = self._config
        decay = math.exp(-len(reviews) / config.unseen_word_review_count)
        gains = np.full(len(starts), max(config.unseen_word_score, config.initial_unseen_word_score * decay))
        return ScoredSpans(token_starts=starts, token_ends=starts + 1, labels=np.zeros_like(starts), gains=gains)

    def score_texts(
        self, text_indices: IntArray, batch: TextBatch, committee: Committee, votes: SpanVotes, round_: Round
    ) -> QueryScores:
        config = self._config
        member_count = len(committee)
        dissent = bagging.compute_span_dissent(votes, member_count)
        max_dissent = bagging.compute_max_per_sequence(dissent, dissent.dissent_counts, batch.tokens.text_offsets)
        gains = dissent.dissent_counts / member_count + config.unanimous_span_score
        reviews = self._get_reviews(round_.revision)
        novel_matches = self._find_novel_matches(batch, reviews)
        # A gain of at most 1 ranks a match below every span that has a vote.
        voted_spans = ScoredSpans.from_keys(votes.compute_keys(), gains=votes.vote_counts)
        pre_annotation_spans = voted_spans.select_rows(
            votes.vote_counts >= config.min_pre_annotation_fraction * member_count
        )
        candidates = ScoredSpans.concatenate_rows([pre_annotation_spans, novel_matches])
        scores = QueryScores(
            pre_annotations=candidates.remove_overlaps(candidates.gains),
            text_scores=np.zeros(len(batch.texts)),
            is_disputed=max_dissent >= max(1, config.disputed_fraction * member_count),
            scored_spans=ScoredSpans.concatenate_rows(
                [
                    ScoredSpans.from_keys(dissent.compute_keys(), gains=gains),
                    novel_matches,
                    self._find_unseen_words(batch, reviews),
                ]
            ),
        )
        if not (source_model := self._trainer.fit_source_model(reviews)):
            return scores
        sources = self._trainer.sources.find_spans(text_indices, batch)
        source_spans = committee.decoder.decode_spans(source_model.build_lattice(committee.pipeline, batch, sources))
        is_covered = np.any([source.is_covered for source in sources], 0)
        return self._add_source_disagreements(scores, source_spans, is_covered, votes, member_count)

    def _add_source_disagreements(
        self, scores: QueryScores, source_spans: TokenSpans, is_covered: BoolArray, votes: SpanVotes, member_count: int
    ) -> QueryScores:
        """Score the members that disagree with the label model's spans, on the tokens that a source covers.

        The label model also pre-annotates those tokens, unless all members agree on a span that it leaves out.
        """
        dissent = bagging.compute_span_dissent(votes, member_count, source_spans)
        gains = self._config.source_disagreement_weight * dissent.dissent_counts / member_count
        disagreements = ScoredSpans.from_keys(dissent.compute_keys(), gains=gains)
        disagreements = disagreements.select_rows(is_covered[dissent.token_starts] & (gains > 0))
        own_spans = scores.pre_annotations
        vote_counts = look_up_values(votes.compute_keys(), votes.vote_counts, own_spans.compute_keys(), 0)
        keys = np.append(
            source_spans.compute_keys()[is_covered[source_spans.token_starts]],
            own_spans.compute_keys()[~is_covered[own_spans.token_starts] | (vote_counts == member_count)],
        )
        return replace(
            scores,
            pre_annotations=TokenSpans.from_keys(keys).remove_overlaps(-np.arange(len(keys))),
            scored_spans=ScoredSpans.concatenate_rows([scores.scored_spans, disagreements]),
        )


class MaxDisagreementStrategy(Struct, frozen=True):
    """Park and Kim's score: the most members that disagree with a text's weak labels about one span."""

    trainer: ClassicTrainer

    def score_texts(
        self, text_indices: IntArray, batch: TextBatch, committee: Committee, votes: SpanVotes, round_: Round
    ) -> QueryScores:
        tags, is_ambiguous = self.trainer.compute_weak_tags(batch, round_)
        weak_spans = TokenSpans.from_tags(tags)
        dissent = bagging.compute_span_dissent(votes, len(committee), weak_spans)
        scores = bagging.compute_max_per_sequence(dissent, dissent.dissent_counts, batch.tokens.text_offsets)
        if round_.phase == 1:
            scores[is_ambiguous] = -1  # These wait for the second phase, unless a batch has room for all texts.
        is_disputed = scores >= self.trainer.config.disputed_fraction * len(committee)
        return QueryScores(pre_annotations=weak_spans, text_scores=scores, is_disputed=is_disputed)


class BaselineStrategy(Struct, frozen=True):
    """Uncertainty or random sampling, with the pre-annotations of `base_strategy`, for comparison in a simulation."""

    base_strategy: QueryStrategy
    use_uncertainty: bool
    """Whether a text scores its mean token uncertainty. Otherwise all scores tie, and ties are broken at random."""

    def score_texts(
        self, text_indices: IntArray, batch: TextBatch, committee: Committee, votes: SpanVotes, round_: Round
    ) -> QueryScores:
        text_scores = committee.compute_uncertainties(batch) if self.use_uncertainty else np.zeros(len(batch.texts))
        scores = self.base_strategy.score_texts(text_indices, batch, committee, votes, round_)
        return replace(scores, text_scores=text_scores, scored_spans=ScoredSpans.concatenate_rows([]))
