"""Precision, recall, F1 and error analysis of a tagger against gold spans. Scores are fractions of one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from typing import NotRequired, TypedDict

import numpy as np

from crf_al.errors import InputError
from crf_al.schemas import Review
from crf_al.tagger import Tagger, apply_predictors, hash_entities, predict_matches
from crf_al.text import Record, Span, make_label_resolver
from crf_al.tokens import Tokens

TextSpans = Sequence[Sequence[Span]]
"""The spans of each text."""
NO_LABEL = "O"
Z_90_PERCENT = 1.645
"""The half-width of a two-sided 90% normal interval, in standard deviations."""
_MAX_LISTED_ERRORS = 30
_ERROR_CONTEXT_CHARACTERS = 60


class Score(TypedDict):
    precision: float
    recall: float
    f1: float
    correct: int
    predicted: int
    gold: int


class Scores(Score):
    """The micro average, with the score of each label. `macro_f1` averages over the labels of the gold spans."""

    macro_f1: float
    labels: dict[str, Score]


class Interval(TypedDict):
    low: float
    high: float


class SpanAndTokenScores(TypedDict):
    spans: Scores
    tokens: Scores


class UnseenRecall(TypedDict):
    """Recall on the gold entities that are in neither the dictionary nor the training reviews."""

    entities: int
    recall: float | None


class ConfusionCell(TypedDict):
    gold: str
    predicted: str
    count: int


class ErrorExample(TypedDict):
    """`kind` is "label", "boundary", "missed" or "spurious". `before` and `after` surround the first occurrence."""

    kind: str
    text: str
    gold: str
    predicted: str
    before: str
    after: str
    count: int


class LinkingScore(TypedDict):
    """`accuracy` is the fraction of the correctly tagged gold spans with a concept id that got that id.

    `end_to_end` compares all spans that have an id, and requires equal offsets, label and id.
    """

    entities: int
    correct: int
    accuracy: float | None
    end_to_end: Score


class EvaluationReport(TypedDict):
    texts: int
    spans: Scores
    interval: Interval
    """The 90% interval of the F1 of `spans`."""
    tokens: Scores
    unseen: UnseenRecall
    dictionary: SpanAndTokenScores
    unknown_labels: list[str]
    confusion: list[ConfusionCell]
    errors: list[ErrorExample]
    linking: NotRequired[LinkingScore]
    """Present if a gold span has a concept id."""


def _build_score(correct_count: int, predicted_count: int, gold_count: int) -> Score:
    return Score(
        precision=correct_count / max(predicted_count, 1),
        recall=correct_count / max(gold_count, 1),
        f1=2 * correct_count / max(predicted_count + gold_count, 1),
        correct=correct_count,
        predicted=predicted_count,
        gold=gold_count,
    )


def _score_items(gold_items: Set[tuple[Hashable, str]], predicted_items: Set[tuple[Hashable, str]]) -> Scores:
    """An item is a position, such as a character range or a token, and its label."""
    correct, predicted, gold = (
        Counter(label for _, label in items) for items in (gold_items & predicted_items, predicted_items, gold_items)
    )
    label_scores = {
        label: _build_score(correct[label], predicted[label], gold[label]) for label in sorted(predicted | gold)
    }
    gold_label_f1 = [score["f1"] for score in label_scores.values() if score["gold"]]
    return {
        **_build_score(correct.total(), predicted.total(), gold.total()),
        "macro_f1": sum(gold_label_f1) / max(len(gold_label_f1), 1),
        "labels": label_scores,
    }


def _iter_span_items(text_spans: TextSpans) -> Iterator[tuple[tuple[int, int, int], str]]:
    for text_index, spans in enumerate(text_spans):
        for span in spans:
            yield (text_index, span.start, span.end), span.label


def compute_span_scores(gold: TextSpans, predicted: TextSpans) -> Scores:
    """A span is correct only if its start, end and label are all correct."""
    return _score_items(set(_iter_span_items(gold)), set(_iter_span_items(predicted)))


def compute_f1_interval(gold: TextSpans, predicted: TextSpans) -> Interval:
    """Return the 90% Wilson interval of span F1.

    The spans of a text are correlated, so the effective sample size comes from the variance between texts.
    """
    correct_items = set(_iter_span_items(gold)) & set(_iter_span_items(predicted))
    correct_text_indices = np.array([text_index for (text_index, _, _), _ in correct_items], int)
    numerators = 2 * np.bincount(correct_text_indices, minlength=len(gold))
    denominators = np.array(list(map(len, gold))) + np.array(list(map(len, predicted)))
    span_count = int(denominators.sum())
    if not span_count:
        return Interval(low=0.0, high=1.0)
    f1 = int(numerators.sum()) / span_count
    variance = float(((numerators - f1 * denominators) ** 2).sum()) / span_count**2
    # If all texts have the same F1, as at 0 and at 1, each counts as one observation.
    sample_size = min(f1 * (1 - f1) / variance, span_count) if variance > 1e-12 else int((denominators > 0).sum())
    pseudo_count = Z_90_PERCENT**2
    center = (sample_size * f1 + pseudo_count / 2) / (sample_size + pseudo_count)
    margin = Z_90_PERCENT * math.sqrt(sample_size * f1 * (1 - f1) + pseudo_count / 4) / (sample_size + pseudo_count)
    return Interval(low=max(center - margin, 0.0), high=min(center + margin, 1.0))


def compute_token_scores(tokens: Tokens, gold: TextSpans, predicted: TextSpans) -> Scores:
    """A token has the label of the span that overlaps it."""

    def iter_token_items(text_spans: TextSpans) -> Iterator[tuple[int, str]]:
        items = list(_iter_span_items(text_spans))
        positions = np.array([position for position, _ in items], int).reshape(-1, 3)
        token_starts, token_ends = tokens.find_covering_tokens(*positions.T)
        for start, end, (_, label) in zip(token_starts.tolist(), token_ends.tolist(), items, strict=True):
            yield from ((token_index, label) for token_index in range(start, end))

    return _score_items(set(iter_token_items(gold)), set(iter_token_items(predicted)))


def evaluate_tagger(
    tagger: Tagger,
    gold_records: Sequence[Record],
    unannotated_labels: Sequence[frozenset[str]] = (),
    update_labels: Callable[[Iterable[Span]], list[Span]] = list,
) -> EvaluationReport:
    """Score the tagger and its dictionary. `unannotated_labels` has, for each record, the labels to ignore in it.

    `update_labels` converts spans from the tagger's labels to those of the gold records.
    """
    if not gold_records:
        raise InputError("There are no reviewed texts to evaluate on. Give a file of texts with their spans.")
    texts = [record.text for record in gold_records]
    labels = [span.label for span in update_labels(Span(0, 0, label) for label in tagger.labels)]
    resolve_label = make_label_resolver(labels)
    gold = [
        [span._replace(label=resolve_label(span.label) or span.label) for span in record.spans or ()]
        for record in gold_records
    ]
    predicted, matched = apply_predictors(
        tagger.pipeline, texts, tagger.always_split, [tagger.predict_spans, predict_matches]
    )
    for text_spans in (predicted, matched):
        text_spans[:] = map(update_labels, text_spans)
        for text_index, ignored_labels in enumerate(unannotated_labels):
            text_spans[text_index] = [span for span in text_spans[text_index] if span.label not in ignored_labels]
    tokens = tagger.pipeline.language.split(texts)
    confusion, errors = analyze_errors(texts, gold, predicted)
    report = EvaluationReport(
        texts=len(texts),
        spans=compute_span_scores(gold, predicted),
        interval=compute_f1_interval(gold, predicted),
        tokens=compute_token_scores(tokens, gold, predicted),
        unseen=_compute_unseen_recall(tagger, texts, gold, predicted, matched),
        dictionary={"spans": compute_span_scores(gold, matched), "tokens": compute_token_scores(tokens, gold, matched)},
        unknown_labels=sorted({span.label for spans in gold for span in spans} - set(labels)),
        confusion=confusion,
        errors=errors,
    )
    if any(span.concept_id for spans in gold for span in spans):
        report["linking"] = compute_linking_score(gold, tagger.link_spans(texts, predicted))
    return report


def compute_linking_score(gold: TextSpans, predicted: TextSpans) -> LinkingScore:
    def get_concept_ids(text_spans: TextSpans) -> dict[Hashable, str | None]:
        concept_ids = (span.concept_id for spans in text_spans for span in spans)
        return dict(zip(_iter_span_items(text_spans), concept_ids, strict=True))

    all_gold_ids = get_concept_ids(gold)
    gold_ids = {item: concept_id for item, concept_id in all_gold_ids.items() if concept_id}
    predicted_ids = get_concept_ids(predicted)
    entity_count = len(gold_ids.keys() & predicted_ids.keys())
    correct_count = len(gold_ids.items() & predicted_ids.items())
    # The id of a gold span that has none is unknown, so a prediction for it is not an error.
    unknown_items = all_gold_ids.keys() - gold_ids.keys()
    predicted_count = sum(1 for item, concept_id in predicted_ids.items() if concept_id and item not in unknown_items)
    return LinkingScore(
        entities=entity_count,
        correct=correct_count,
        accuracy=correct_count / entity_count if entity_count else None,
        end_to_end=_build_score(correct_count, predicted_count, len(gold_ids)),
    )


def evaluate_on_reviews(tagger: Tagger, reviews: Sequence[Review]) -> EvaluationReport:
    records = [Record(review.text, list(review.spans)) for review in reviews]
    return evaluate_tagger(tagger, records, [review.unannotated_labels for review in reviews])


def _compute_unseen_recall(
    tagger: Tagger, texts: Sequence[str], gold: TextSpans, predicted: TextSpans, matched: TextSpans
) -> UnseenRecall:
    gold_items = list(_iter_span_items(gold))
    entities = [texts[text_index][start:end] for (text_index, start, end), _ in gold_items]
    is_seen = np.isin(hash_entities(entities), tagger.reviewed_entity_hashes)
    entity_tokens = tagger.pipeline.language.split(entities)
    terms = tagger.pipeline.dictionary.terms.trie.find_terms(entity_tokens)
    entity_indices = entity_tokens.text_indices[terms.token_starts]
    is_whole_entity = terms.token_ends - terms.token_starts == entity_tokens.text_lengths[entity_indices]
    is_seen[entity_indices[is_whole_entity]] = True
    matched_positions = {position for position, _ in _iter_span_items(matched)}
    unseen_items = [
        (position, label)
        for (position, label), is_entity_seen in zip(gold_items, is_seen, strict=True)
        if not is_entity_seen and position not in matched_positions
    ]
    correct_count = len(set(_iter_span_items(predicted)).intersection(unseen_items))
    return UnseenRecall(entities=len(unseen_items), recall=correct_count / len(unseen_items) if unseen_items else None)


def analyze_errors(
    texts: Sequence[str], gold: TextSpans, predicted: TextSpans
) -> tuple[list[ConfusionCell], list[ErrorExample]]:
    """Return the confusion matrix of spans with equal offsets, and the most frequent errors."""
    confusion: Counter[tuple[str, str]] = Counter()
    errors: dict[tuple[str, ...], ErrorExample] = {}
    for text, gold_spans, predicted_spans in zip(texts, gold, predicted, strict=True):
        gold_labels = {(span.start, span.end): span.label for span in gold_spans}
        predicted_labels = {(span.start, span.end): span.label for span in predicted_spans}
        for start, end in sorted(gold_labels | predicted_labels):
            gold_label = gold_labels.get((start, end), NO_LABEL)
            predicted_label = predicted_labels.get((start, end), NO_LABEL)
            confusion[gold_label, predicted_label] += 1
            if gold_label == predicted_label:
                continue
            if NO_LABEL not in (gold_label, predicted_label):
                kind = "label"
            elif any(
                map(Span(start, end, "").overlaps_span, predicted_spans if predicted_label == NO_LABEL else gold_spans)
            ):
                kind = "boundary"
            else:
                kind = "missed" if predicted_label == NO_LABEL else "spurious"
            example = ErrorExample(
                kind=kind,
                text=text[start:end],
                gold=gold_label,
                predicted=predicted_label,
                before=text[max(0, start - _ERROR_CONTEXT_CHARACTERS) : start],
                after=text[end : end + _ERROR_CONTEXT_CHARACTERS],
                count=0,
            )
            errors.setdefault((kind, text[start:end], gold_label, predicted_label), example)["count"] += 1
    cells = [
        ConfusionCell(gold=gold_label, predicted=predicted_label, count=count)
        for (gold_label, predicted_label), count in sorted(confusion.items())
    ]
    return cells, sorted(errors.values(), key=lambda error: -error["count"])[:_MAX_LISTED_ERRORS]
