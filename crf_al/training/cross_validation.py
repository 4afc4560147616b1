"""Out-of-fold candidate spans: each text is predicted by a model that was trained on no review of its record."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from crf_al.arrays import BoolArray, ColumnarTable, FloatArray, IntArray
from crf_al.models.crf.decoder import find_probable_spans
from crf_al.models.crf.inference import Lattice
from crf_al.schemas import Review
from crf_al.training.committee import Committee
from crf_al.training.corpus import Corpus


class OutOfFoldSpans(ColumnarTable, frozen=True, kw_only=True):
    """Candidate spans, which may overlap, with character offsets. Each array has shape (span_count,)."""

    text_indices: IntArray
    starts: IntArray
    ends: IntArray
    labels: IntArray
    probabilities: FloatArray
    is_decoded: BoolArray
    """Whether the model outputs the span."""
    is_match: BoolArray
    """Whether the dictionary predicts the span."""
    is_reviewed: BoolArray
    """Whether a review annotates the span's label in its text."""
    is_correct: BoolArray
    """Whether that review contains the span."""


def assign_folds(
    record_ids: IntArray, is_training_text: BoolArray, fold_count: int, rng: np.random.Generator
) -> IntArray:
    """Return the fold of each text. Texts of a record share a fold, and reviewed records are spread evenly."""
    _, record_indices = np.unique(record_ids, return_inverse=True)
    record_folds = rng.integers(fold_count, size=record_indices.max() + 1)
    training_records = rng.permutation(np.unique(record_indices[is_training_text]))
    record_folds[training_records] = np.arange(len(training_records)) % fold_count
    fold_ids: IntArray = record_folds[record_indices]
    return fold_ids


def predict_out_of_fold(
    corpus: Corpus,
    fold_models: Iterable[Committee],
    text_indices: IntArray,
    fold_ids: IntArray,
    reviews_by_text: Mapping[int, Review],
    min_probability: float,
) -> OutOfFoldSpans:
    """Predict each text with the single-member model of its fold, and compare the spans with its review, if any."""
    return OutOfFoldSpans.concatenate_rows(
        [
            _predict_fold(corpus, model, text_indices[fold_ids == fold], reviews_by_text, min_probability)
            for fold, model in enumerate(fold_models)
            if fold in fold_ids
        ]
    )


def _predict_fold(
    corpus: Corpus,
    model: Committee,
    text_indices: IntArray,
    reviews_by_text: Mapping[int, Review],
    min_probability: float,
) -> OutOfFoldSpans:
    all_labels = frozenset(corpus.labels)
    reviews = [reviews_by_text.get(index) or Review(index, "", (), all_labels) for index in text_indices.tolist()]
    batch, gold_spans = corpus.get_review_batch(reviews)
    (posterior,) = model.map_lattices(Lattice.compute_posterior, batch)
    spans = find_probable_spans(posterior, min_probability)
    decoded_spans = spans.select_rows(spans.probabilities >= (model.decoder.threshold or 0.5))
    rows = batch.tokens.text_indices[spans.token_starts]
    return OutOfFoldSpans(
        text_indices=text_indices[rows],
        starts=batch.tokens.starts[spans.token_starts],
        ends=batch.tokens.ends[spans.token_ends - 1],
        labels=spans.labels,
        probabilities=spans.probabilities.astype(np.float64),
        is_decoded=spans.is_contained_in(decoded_spans.remove_overlaps(decoded_spans.probabilities)),
        is_match=spans.is_contained_in(batch.matches.select_unambiguous()),
        is_reviewed=~corpus.mask_unannotated_labels(reviews)[rows, spans.labels],
        is_correct=spans.is_contained_in(gold_spans),
    )
