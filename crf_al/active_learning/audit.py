"""Finding wrong reviews, from out-of-fold predictions and from strings that the reviews label inconsistently."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct, field, structs

from crf_al.config.audit import AuditConfig
from crf_al.pipeline import convert_to_character_spans
from crf_al.schemas import Review
from crf_al.text import Span, make_term_key
from crf_al.tokens import Tokens
from crf_al.training.corpus import Corpus, get_text_indices
from crf_al.training.cross_validation import assign_folds, predict_out_of_fold
from crf_al.training.stacked import StackedTrainer
from crf_al.weak_supervision.variant_trie import VariantTrie

FindingKind = Literal["missing", "label", "boundary", "spurious"]
SpanProbabilities = dict[Span, float]
StringVotes = dict[tuple[int, int], Counter[str | None]]
"""For each character range of a text, how other reviews annotate its string. None counts unmarked occurrences."""


class Finding(Struct, frozen=True, kw_only=True):
    """A possible error in a review: the characters from `start` to `end` should have `label`."""

    kind: FindingKind
    start: int
    end: int
    label: str | None
    """None if they should be no entity."""
    reviewed_label: str | None
    """The label of the reviewed span that the finding replaces, or None if it adds one."""
    probability: float
    """The out-of-fold probability of the proposal."""
    reviewed_probability: float
    supporting_count: int = field(name="supporting", default=0)
    """The occurrences of the string in other reviews that are annotated as proposed."""
    opposing_count: int = field(name="opposing", default=0)
    """Those that are annotated as in this review."""
    score: float = 0.0


def audit_reviews(trainer: StackedTrainer, reviews: Sequence[Review], config: AuditConfig) -> list[list[Finding]]:
    """Return the findings of each review, by descending score. There must be at least `config.fold_count` reviews."""
    corpus = trainer.corpus
    batch, token_spans = corpus.get_review_batch(reviews)
    reviews = [
        structs.replace(review, spans=[Span(*span[:3]) for span in spans])  # Widened to tokens, like the predictions.
        for review, spans in zip(
            reviews, convert_to_character_spans(batch.tokens, token_spans, corpus.labels), strict=True
        )
    ]
    repeat_count = min(config.max_repeats, max(1, config.repeated_tokens // max(1, len(batch.tokens))))
    predictions = _predict_reviews(trainer, reviews, repeat_count, config)
    string_votes = _count_string_votes(corpus, batch.tokens, reviews)
    review_findings = [
        list(_iter_findings(review, predictions[review.text_index], votes, config))
        for review, votes in zip(reviews, string_votes, strict=True)
    ]
    span_counts = Counter(span.label for review in reviews for span in review.spans)
    confusions: dict[tuple[FindingKind, str | None, str | None], float] = defaultdict(float)
    for finding in (finding for findings in review_findings for finding in findings):
        confusions[finding.kind, finding.label, finding.reviewed_label] += finding.probability

    def score_finding(finding: Finding) -> Finding:
        confusion_rate = config.default_confusion_rate
        if finding.label and finding.kind != "boundary":
            confusion_count = confusions[finding.kind, finding.label, finding.reviewed_label] - finding.probability
            confusion_rate = confusion_count / (span_counts[finding.label] + config.confusion_pseudo_count)
        floor = config.min_floor + config.confusion_weight * confusion_rate
        model_odds = finding.probability**config.probability_exponent / (finding.reviewed_probability + floor)
        string_odds = ((finding.supporting_count + 1) / (finding.opposing_count + 1)) ** config.string_exponent
        return structs.replace(finding, score=priors[finding.kind] * model_odds * string_odds)

    priors = {
        "missing": config.missing_prior,
        "label": config.label_prior,
        "boundary": config.boundary_prior,
        "spurious": config.spurious_prior,
    }
    return [sorted(map(score_finding, findings), key=lambda item: -item.score) for findings in review_findings]


def _predict_reviews(
    trainer: StackedTrainer, reviews: Sequence[Review], repeat_count: int, config: AuditConfig
) -> dict[int, SpanProbabilities]:
    """Return the mean out-of-fold probability of each candidate span, by text index."""
    corpus = trainer.corpus
    text_indices = get_text_indices(reviews)
    record_ids = np.array(corpus.source.get_record_ids(text_indices.tolist()))
    if len(np.unique(record_ids)) < corpus.config.estimation.min_records:
        record_ids = text_indices
    reviews_by_text = {review.text_index: review for review in reviews}
    predictions: dict[int, SpanProbabilities] = {index: defaultdict(float) for index in reviews_by_text}
    for repeat in range(repeat_count):
        fold_ids = assign_folds(
            record_ids, np.ones(len(reviews), np.bool_), config.fold_count, corpus.create_rng(repeat)
        )
        models = trainer.train_fold_models(reviews, fold_ids != np.arange(config.fold_count)[:, None])
        spans = predict_out_of_fold(corpus, models, text_indices, fold_ids, reviews_by_text, config.min_probability)
        columns = (spans.text_indices, spans.starts, spans.ends, spans.labels, spans.probabilities)
        for text_index, start, end, label, probability in zip(*(column.tolist() for column in columns), strict=True):
            predictions[text_index][Span(start, end, corpus.labels[label])] += probability / repeat_count
    return predictions


def _count_string_votes(corpus: Corpus, tokens: Tokens, reviews: Sequence[Review]) -> list[StringVotes]:
    """Find the strings that any review marks. An occurrence that overlaps a span of another extent has no vote."""
    mentions = (review.text[span.start : span.end] for review in reviews for span in review.spans)
    strings = list({make_term_key(mention): mention for mention in mentions}.values())
    occurrences = VariantTrie.from_terms(corpus.language.split(strings)).find_terms(tokens)
    columns = (
        occurrences.term_indices,
        tokens.text_indices[occurrences.token_starts],
        tokens.starts[occurrences.token_starts],
        tokens.ends[occurrences.token_ends - 1],
    )
    annotated_occurrences = []
    for string_index, review_index, start, end in zip(*(column.tolist() for column in columns), strict=True):
        review = reviews[review_index]
        span = next(filter(Span(start, end, "").overlaps_span, review.spans), None)
        if span[:2] == (start, end) if span else not review.unannotated_labels:
            annotated_occurrences.append((string_index, review_index, (start, end), span.label if span else None))
    total_counts: dict[int, Counter[str | None]] = defaultdict(Counter)
    own_counts: dict[tuple[int, int], Counter[str | None]] = defaultdict(Counter)
    for string_index, review_index, _, label in annotated_occurrences:
        total_counts[string_index][label] += 1
        own_counts[string_index, review_index][label] += 1
    votes: list[StringVotes] = [defaultdict(Counter) for _ in reviews]
    for string_index, review_index, character_range, _ in annotated_occurrences:
        votes[review_index][character_range] = total_counts[string_index] - own_counts[string_index, review_index]
    return votes


def _iter_findings(
    review: Review, predictions: SpanProbabilities, votes: StringVotes, config: AuditConfig
) -> Iterator[Finding]:
    """Yield each alternative to the review that the model or another review proposes, without a score."""
    voted_spans = [Span(*key, label) for key, counts in votes.items() for label in counts if label]
    candidates = dict.fromkeys(voted_spans, config.min_probability) | predictions

    def build_finding(
        kind: FindingKind, span: Span, reviewed_label: str | None, reviewed_probability: float
    ) -> Finding:
        counts = Counter() if kind == "boundary" else votes[span.start, span.end]
        return Finding(
            kind=kind,
            start=span.start,
            end=span.end,
            label=span.label or None,
            reviewed_label=reviewed_label,
            probability=candidates[span] if span.label else max(0, 1 - sum_overlapping(span, candidates)),
            reviewed_probability=max(0, reviewed_probability),
            supporting_count=counts[span.label or None],
            opposing_count=counts[reviewed_label],
        )

    def sum_overlapping(span: Span, probabilities: SpanProbabilities) -> float:
        return sum(probability for other, probability in probabilities.items() if span.overlaps_span(other))

    for reviewed_span in review.spans:
        label = reviewed_span.label
        reviewed_probability = predictions.get(reviewed_span, 0)
        overlapping = {span: value for span, value in candidates.items() if span.overlaps_span(reviewed_span)}
        label_probability = sum(value for span, value in overlapping.items() if span.label == label)
        yield build_finding("spurious", reviewed_span._replace(label=""), label, reviewed_probability)
        for span in overlapping:
            if span == reviewed_span or span.label in review.unannotated_labels:
                continue
            if span[:2] == reviewed_span[:2]:
                yield build_finding("label", span, label, reviewed_probability)
            else:
                yield build_finding(
                    "boundary", span, label, reviewed_probability if span.label == label else label_probability
                )
    additions = {
        span: probability
        for span, probability in candidates.items()
        if span.label not in review.unannotated_labels and not any(map(span.overlaps_span, review.spans))
    }
    for span in additions:
        yield build_finding("missing", span, None, 1 - sum_overlapping(span, additions))
