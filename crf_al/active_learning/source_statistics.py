"""How each label source compares with the others, with the reviews, and with the label model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from crf_al.arrays import BoolArray
from crf_al.models.crf.spans import TokenSpans
from crf_al.schemas import Review, SourceScores, SourceStatistics
from crf_al.training.corpus import get_text_indices
from crf_al.training.label_sources import find_dictionary_spans
from crf_al.training.stacked import StackedTrainer
from crf_al.weak_supervision.label_model import SourceSpans, compare_spans

_SAMPLE_TOKENS = 50_000


def compute_source_statistics(trainer: StackedTrainer, reviews: Sequence[Review]) -> list[SourceStatistics]:
    """Return a row for the dictionary, the patterns and each other source. Without other sources, return none."""
    source_model = trainer.fit_source_model(reviews)
    if source_model is None:
        return []
    corpus = trainer.corpus
    sample_indices = trainer.sources.sample_texts(_SAMPLE_TOKENS, np.arange(corpus.pool_size))
    batch = corpus.get_batch(sample_indices)
    sample_spans = trainer.sources.find_spans(sample_indices, batch)
    combined_spans = trainer.decoder.decode_spans(source_model.build_lattice(trainer.pipeline, batch, sample_spans))
    dictionary_spans = find_dictionary_spans(corpus, batch)
    sample_spans = [*dictionary_spans.values(), *sample_spans]
    review_batch, gold_spans = corpus.get_review_batch(reviews)
    review_spans = [
        *find_dictionary_spans(corpus, review_batch).values(),
        *trainer.sources.find_spans(get_text_indices(reviews), review_batch),
    ]
    is_annotated = ~corpus.mask_unannotated_labels(reviews)[review_batch.tokens.text_indices]
    names = [*dictionary_spans, *trainer.sources.names]
    text_counts = [corpus.pool_size] * len(dictionary_spans) + trainer.sources.count_covered_texts()
    rows = []
    for name, text_count, source, review_source in zip(names, text_counts, sample_spans, review_spans, strict=True):
        has_label = np.bincount(source.spans.labels, minlength=len(corpus.labels)) > 0
        has_overlap, has_conflict = compare_spans(source, sample_spans)
        label_masks = np.eye(len(has_label), dtype=np.bool_)
        row = SourceStatistics(
            name=name,
            text_count=text_count,
            coverage=text_count / corpus.pool_size,
            overlap=float(has_overlap.sum() / max(len(has_overlap), 1)),
            conflicts=float(has_conflict.sum() / max(len(has_conflict), 1)),
            estimated=_score_spans(source, combined_spans, has_label[None]),
            reviewed=_score_spans(review_source, gold_spans, is_annotated & has_label),
            estimated_by_label={
                corpus.labels[label]: _score_spans(source, combined_spans, label_masks[label][None])
                for label in has_label.nonzero()[0]
            },
        )
        rows.append(row)
    return rows


def _score_spans(source: SourceSpans, reference: TokenSpans, is_scored: BoolArray) -> SourceScores:
    """Score the covered spans whose first token and label `is_scored` marks. It is broadcast along the tokens."""
    is_scored = is_scored & source.is_covered[:, None]
    spans = source.spans.select_rows(is_scored[source.spans.token_starts, source.spans.labels])
    reference_count = int(is_scored[reference.token_starts, reference.labels].sum())
    correct_count = int(spans.is_contained_in(reference).sum())
    return SourceScores(
        precision=correct_count / len(spans) if len(spans) else None,
        recall=correct_count / reference_count if reference_count else None,
        span_count=len(spans),
    )
