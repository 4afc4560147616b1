"""How the reviews confirm or contradict the dictionary's matches, and the weights that follow from that."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from crf_al.arrays import FloatArray, IntArray, look_up_values, sort_unique, sum_in_ranges
from crf_al.config import MatchEvidenceConfig
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.spans import OUTSIDE_TAG, TokenSpans, is_inside_tag
from crf_al.schemas import Review
from crf_al.training.corpus import Corpus
from crf_al.weak_supervision.match_features import build_match_weights
from crf_al.weak_supervision.term_features import build_term_weights, compute_term_keys, get_term_labels


class MatchEvidence(Struct, frozen=True, kw_only=True):
    """Counts for each term and label that matches in a review. All but `span_counts` have shape (term_count,)."""

    config: MatchEvidenceConfig
    term_keys: IntArray
    match_counts: IntArray
    error_counts: FloatArray
    """The matches that are neither a reviewed span of their label nor part of a longer span."""
    outside_counts: FloatArray
    """The matches that overlap no reviewed span."""
    span_counts: IntArray
    """The number of reviewed spans of each label."""

    @classmethod
    def from_reviews(cls, corpus: Corpus, reviews: Sequence[Review]) -> MatchEvidence:
        batch, gold_spans = corpus.get_review_batch(reviews)
        matches = batch.matches.select_accepted()
        review_indices = batch.tokens.text_indices[matches.token_starts]
        matches = matches.select_rows(~corpus.mask_unannotated_labels(reviews)[review_indices, matches.labels])
        tags = gold_spans.to_tags(len(batch.tokens) + 1)
        is_nested = is_inside_tag(tags[matches.token_starts]) | is_inside_tag(tags[matches.token_ends])
        is_error = ~is_nested & ~matches.is_contained_in(gold_spans)
        is_outside = sum_in_ranges(tags != OUTSIDE_TAG, matches.token_starts, matches.token_ends) == 0
        term_keys, term_ids, match_counts = np.unique(
            compute_term_keys(batch.tokens, matches), return_inverse=True, return_counts=True
        )
        return cls(
            config=corpus.config.match_evidence,
            term_keys=term_keys,
            match_counts=match_counts,
            error_counts=np.bincount(term_ids, is_error, len(term_keys)),
            outside_counts=np.bincount(term_ids, is_outside, len(term_keys)),
            span_counts=np.bincount(gold_spans.labels, minlength=len(corpus.labels)),
        )

    def _sum_by_label(self, term_values: FloatArray | None = None) -> FloatArray:
        return np.bincount(get_term_labels(self.term_keys), term_values, len(self.span_counts))

    def build_bonus_weights(self, pool_term_keys: IntArray, pool_term_counts: IntArray) -> HashedWeights:
        """Return match weights to add after training, reduced by each label's and each term's error rate.

        Training explains frequent terms by their words, and suppresses labels that it rarely sees. Without this
        bonus, the weight of a match is too small for a new term, or for a term of a rare label.
        """
        config = self.config
        term_error_rates = self.error_counts / self.match_counts
        label_error_rates = self._sum_by_label(term_error_rates) / (
            self._sum_by_label() + config.correct_term_pseudo_count
        )
        bonuses = config.match_bonus + config.rare_label_bonus * np.exp(
            -self.span_counts / config.rare_label_span_count
        )
        label_factors = (1 - 2 * label_error_rates).clip(0)
        bonuses *= label_factors
        model = build_match_weights(len(bonuses))
        model.weights.state[:, 1:] *= bonuses.repeat(2)
        keys = sort_unique(np.append(self.term_keys, pool_term_keys))
        labels = get_term_labels(keys)
        pool_counts = look_up_values(pool_term_keys, pool_term_counts, keys, 0)
        familiarity = pool_counts / (pool_counts + config.familiar_term_count)
        term_bonuses = bonuses[labels] - config.match_bonus * label_factors[labels] * familiarity
        term_bonuses *= 1 - look_up_values(self.term_keys, term_error_rates, keys, 0)
        return model + build_term_weights(keys, term_bonuses - bonuses[labels], len(bonuses))

    def build_penalty_weights(self) -> HashedWeights:
        """Return weights that cancel each term that the reviews repeatedly, and always, leave outside all spans."""
        keys = self.term_keys[self.outside_counts >= np.maximum(self.match_counts, self.config.min_contradictions)]
        return build_term_weights(keys, np.full(len(keys), -self.config.contradiction_penalty), len(self.span_counts))

    def compute_label_novelty(self) -> FloatArray:
        """Return a score for each label that falls from 1 to 0 as the reviews cover its spans or its matches."""
        span_coverage = self.span_counts / self.config.covered_span_count
        match_coverage = self._sum_by_label(self.match_counts) / self.config.covered_match_count
        novelty: FloatArray = (1 - np.maximum(span_coverage, match_coverage)).clip(0)
        return novelty


def compute_rejected_keys(corpus: Corpus, reviews: Sequence[Review]) -> IntArray:
    """Return the term keys of the rejected terms, except those that one of `reviews` marks as an entity."""
    entries = corpus.source.get_rejected_terms()
    if not entries:
        return np.zeros(0, np.int64)
    tokens = corpus.language.split([entry.term for entry in entries])
    labels = np.array([corpus.labels.index(entry.label) for entry in entries])
    terms = TokenSpans(token_starts=tokens.text_offsets[:-1], token_ends=tokens.text_offsets[1:], labels=labels)
    batch, gold_spans = corpus.get_review_batch(reviews)
    return np.setdiff1d(compute_term_keys(tokens, terms), compute_term_keys(batch.tokens, gold_spans))
