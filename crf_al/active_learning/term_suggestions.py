"""Suggesting terms to add to the dictionary, and entries that the reviews contradict."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np

from crf_al.pipeline import convert_to_character_spans
from crf_al.schemas import Review
from crf_al.tagger import Tagger
from crf_al.text import Span, format_example, make_term_key
from crf_al.training.corpus import Corpus, get_text_indices
from crf_al.weak_supervision.variant_trie import VariantTrie

Mention = tuple[str, Span]
"""A text and one of its spans."""


class TermSuggestion(TypedDict):
    """`kind` is "new" or "harmful".

    For a new term, `count` is its number of mentions, and `score` their mean score, with 1 for a reviewed mention.
    For a harmful entry, `count` is its number of contradicted matches, and `score` the fraction that are confirmed.
    """

    kind: str
    term: str
    label: str
    count: int
    score: float
    example: str


def suggest_terms(corpus: Corpus, tagger: Tagger, reviews: Sequence[Review], min_count: int) -> list[TermSuggestion]:
    """Return the harmful entries, and then the new terms with at least `min_count` mentions."""
    reviews = [review for review in reviews if not review.is_holdout]
    return [*_find_harmful_entries(corpus, reviews), *_find_new_terms(corpus, tagger, reviews, min_count)]


def _build_suggestion(kind: str, term: str, mentions: Sequence[Mention], score: float) -> TermSuggestion:
    text, span = mentions[0]
    return TermSuggestion(
        kind=kind,
        term=term,
        label=span.label,
        count=len(mentions),
        score=round(score, 3),
        example=format_example(text, span),
    )


def _find_new_terms(corpus: Corpus, tagger: Tagger, reviews: Sequence[Review], min_count: int) -> list[TermSuggestion]:
    config = corpus.config.term_suggestions
    reviews_by_text = {review.text_index: review for review in reviews}
    text_indices = np.union1d(corpus.sample_texts(config.sample_tokens), get_text_indices(reviews))
    mentions_by_term: dict[tuple[str, str], list[Mention]] = defaultdict(list)
    for batch_indices, batch in corpus.iter_batches(text_indices, "Looking for terms"):
        predictions = convert_to_character_spans(batch.tokens, tagger.predict_spans(batch), tagger.labels)
        text_matches = convert_to_character_spans(batch.tokens, batch.matches.select_accepted(), corpus.labels)
        rows = zip(batch_indices.tolist(), batch.texts, predictions, text_matches, strict=True)
        for text_index, text, spans, matches in rows:
            if review := reviews_by_text.get(text_index):
                spans = [*review.spans, *(span for span in spans if span.label in review.unannotated_labels)]
            # A pattern, or a variant of a term, may match a string that is not listed.
            matched_ranges = {(match.start, match.end, match.label) for match in matches}
            for span in spans:
                if (span.start, span.end, span.label) not in matched_ranges:
                    mentions_by_term[make_term_key(text[span.start : span.end]), span.label].append((text, span))
    listed_terms = {(make_term_key(entry.term), entry.label) for entry in corpus.source.get_terms()}
    suggestions = []
    for key_and_label, mentions in mentions_by_term.items():
        score = sum(1 if span.score is None else span.score for _, span in mentions) / len(mentions)
        if len(mentions) >= min_count and score >= config.min_score and key_and_label not in listed_terms:
            spellings = Counter(" ".join(text[span.start : span.end].split()) for text, span in mentions)
            suggestions.append(_build_suggestion("new", max(spellings, key=spellings.__getitem__), mentions, score))
    trie = VariantTrie.from_terms(corpus.language.split([suggestion["term"] for suggestion in suggestions]))
    occurrence_counts = np.bincount(
        trie.find_terms(corpus.get_tokens(text_indices)).term_indices, minlength=len(suggestions)
    )
    consistent_suggestions = [
        suggestion
        for suggestion, occurrence_count in zip(suggestions, occurrence_counts.tolist(), strict=True)
        if suggestion["count"] >= config.min_consistency * occurrence_count
    ]
    return sorted(consistent_suggestions, key=lambda suggestion: (-suggestion["count"], suggestion["term"]))


def _find_harmful_entries(corpus: Corpus, reviews: Sequence[Review]) -> Iterator[TermSuggestion]:
    """A match is confirmed if a reviewed span of its label overlaps it, and contradicted otherwise."""
    config = corpus.config.term_suggestions
    batch = corpus.get_batch(get_text_indices(reviews))
    matches = batch.matches.select_accepted()
    entries = [*corpus.source.get_terms(), *corpus.source.get_patterns()]
    confirmation_counts: Counter[int] = Counter()
    contradictions: dict[int, list[Mention]] = defaultdict(list)
    rows = zip(
        batch.tokens.text_indices[matches.token_starts].tolist(),
        batch.tokens.starts[matches.token_starts].tolist(),
        batch.tokens.ends[matches.token_ends - 1].tolist(),
        matches.entry_indices.tolist(),
        strict=True,
    )
    for review_index, start, end, entry_index in rows:
        review = reviews[review_index]
        match = Span(start, end, entries[entry_index].label)
        if any(span.label == match.label and span.overlaps_span(match) for span in review.spans):
            confirmation_counts[entry_index] += 1
        elif match.label not in review.unannotated_labels:
            contradictions[entry_index].append((review.text, match))
    ambiguous_entries = set(matches.entry_indices[matches.label_counts > 1].tolist())
    for entry_index, mentions in sorted(contradictions.items(), key=lambda item: -len(item[1])):
        confirmation_count = confirmation_counts[entry_index]
        max_ratio = config.ambiguous_contradiction_ratio if entry_index in ambiguous_entries else 1
        if len(mentions) >= config.min_contradictions and len(mentions) > max_ratio * confirmation_count:
            score = confirmation_count / (confirmation_count + len(mentions))
            yield _build_suggestion("harmful", entries[entry_index].term, mentions, score)
