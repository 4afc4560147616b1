"""Selecting the predicted entities that are frequent and consistent enough to become terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct, field

from crf_al.arrays import FloatArray, sum_in_ranges
from crf_al.config.bootstrap import BootstrapConfig
from crf_al.models.crf.spans import PredictedSpans, get_tag_labels, is_inside_tag
from crf_al.pipeline import Pipeline, TextBatch, convert_to_character_spans
from crf_al.schemas import LearnedTerm
from crf_al.tagger import Tagger
from crf_al.text import Span, format_example, make_term_key
from crf_al.tokens import CLOSES, FUNCTION, OPENS
from crf_al.weak_supervision.aggregation import aggregate_matches
from crf_al.weak_supervision.sources import TermSource

Predictions = list[tuple[TextBatch, PredictedSpans]]


class _MentionCounts(Struct):
    first_text: str
    first_span: Span
    spellings: Counter[str] = field(default_factory=Counter)
    probability_sum: float = 0.0


def extract_new_terms(
    tagger: Tagger,
    batches: Sequence[TextBatch],
    *,
    iteration: int,
    min_count: int,
    is_excluded: Callable[[str, str], bool],
    config: BootstrapConfig,
) -> list[LearnedTerm]:
    """Return the terms with more than `min_count` predictions, most confident first, each with one label.

    `is_excluded` receives a term's key and its label.
    """
    predictions = [(batch, tagger.predict_spans(batch)) for batch in batches]
    candidates: list[tuple[float, LearnedTerm]] = []
    for (key, label), mentions in _count_new_mentions(predictions, tagger.labels, config).items():
        count = mentions.spellings.total()
        is_frequent = count > min_count and mentions.probability_sum >= config.fallback_min_confidence * count
        has_valid_length = config.min_term_characters <= len(key) <= config.max_term_characters
        if is_frequent and has_valid_length and not is_excluded(key, label):
            spelling = " ".join(max(mentions.spellings, key=mentions.spellings.__getitem__).split())
            example = format_example(mentions.first_text, mentions.first_span)
            candidates.append(
                (mentions.probability_sum / count, LearnedTerm(spelling, label, iteration, count, example))
            )
    consistencies = _compute_consistency([term for _, term in candidates], tagger.pipeline, predictions)
    consistent = [
        candidate
        for candidate, consistency in zip(candidates, consistencies, strict=True)
        if consistency >= config.min_consistency
    ]
    terms_by_key: dict[str, LearnedTerm] = {}
    for rank, (confidence, term) in enumerate(sorted(consistent, reverse=True)):
        key = make_term_key(term.term)
        is_confident = confidence >= config.min_confidence or rank < config.fallback_term_count
        if is_confident and (key not in terms_by_key or term.count > terms_by_key[key].count):
            terms_by_key[key] = term
    return list(terms_by_key.values())


def _count_new_mentions(
    predictions: Predictions, labels: Sequence[str], config: BootstrapConfig
) -> dict[tuple[str, str], _MentionCounts]:
    """Group by term key and label the predictions that are not matches, and that a term could match."""
    counts: dict[tuple[str, str], _MentionCounts] = {}
    excluded_flags = 0 if config.allows_function_word_boundaries else FUNCTION
    for batch, spans in predictions:
        flags = batch.tokens.flags
        has_valid_start = flags[spans.token_starts] & (OPENS | excluded_flags) == OPENS
        has_valid_end = flags[spans.token_ends - 1] & (CLOSES | excluded_flags) == CLOSES
        new_spans = spans.select_rows(
            has_valid_start & has_valid_end & ~spans.is_contained_in(batch.matches.select_unambiguous())
        )
        for text, text_spans in zip(
            batch.texts, convert_to_character_spans(batch.tokens, new_spans, labels), strict=True
        ):
            for span in text_spans:
                spelling = text[span.start : span.end]
                key_and_label = make_term_key(spelling), span.label
                if key_and_label not in counts:
                    counts[key_and_label] = _MentionCounts(text, span)
                counts[key_and_label].spellings[spelling] += 1
                counts[key_and_label].probability_sum += span.score or 0
    return counts


def _compute_consistency(terms: Sequence[LearnedTerm], pipeline: Pipeline, predictions: Predictions) -> FloatArray:
    """Return the fraction of each term's matches that lie inside one predicted entity of its label."""
    labels = np.array([pipeline.labels.index(term.label) for term in terms], np.int16)
    source = TermSource.from_terms(pipeline.language.split([term.term for term in terms]), labels)
    consistent_counts, match_counts = np.zeros((2, len(terms)))
    for batch, spans in predictions:
        matches = aggregate_matches([source], batch.texts, batch.tokens).select_accepted()
        tags = spans.to_tags(len(batch.tokens))
        has_label = get_tag_labels(tags[matches.token_starts]) == matches.labels
        is_one_entity = (
            sum_in_ranges(is_inside_tag(tags), matches.token_starts + 1, matches.token_ends) == matches.lengths - 1
        )
        consistent_counts += np.bincount(matches.entry_indices, has_label & is_one_entity, len(terms))
        match_counts += np.bincount(matches.entry_indices, minlength=len(terms))
    consistencies: FloatArray = consistent_counts / match_counts.clip(1)
    return consistencies
