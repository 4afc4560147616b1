"""The label sources of a corpus beside its dictionary: other systems' predictions, and unconfirmed learned terms."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from crf_al.arrays import BoolArray, ColumnarTable, IntArray, concatenate_ranges
from crf_al.models.crf.spans import TokenSpans
from crf_al.pipeline import TextBatch
from crf_al.schemas import Predictions
from crf_al.training.corpus import Corpus
from crf_al.weak_supervision.aggregation import aggregate_matches
from crf_al.weak_supervision.label_model import SourceSpans, compare_spans
from crf_al.weak_supervision.sources import TermSource

LEARNED_TERMS_NAME = "learned terms"


class _CharacterSpans(ColumnarTable, frozen=True, kw_only=True):
    """Spans that are sorted by text."""

    text_indices: IntArray
    starts: IntArray
    ends: IntArray
    labels: IntArray


class _PredictionSource:
    def __init__(self, predictions: Predictions, text_count: int) -> None:
        self.is_covered: BoolArray = np.zeros(text_count, np.bool_)
        self.is_covered[predictions.text_indices] = True
        spans = _CharacterSpans(
            text_indices=np.array(predictions.span_text_indices, np.int64),
            starts=np.array(predictions.starts, np.int64),
            ends=np.array(predictions.ends, np.int64),
            labels=np.array(predictions.labels, np.int64),
        )
        self._spans = spans.select_rows(spans.labels >= 0)

    def find_spans(self, text_indices: IntArray, batch: TextBatch) -> SourceSpans:
        first_rows = self._spans.text_indices.searchsorted(text_indices)
        end_rows = self._spans.text_indices.searchsorted(text_indices, "right")
        spans = self._spans.select_rows(concatenate_ranges(first_rows, end_rows))
        batch_rows = np.arange(len(text_indices)).repeat(end_rows - first_rows)
        token_starts, token_ends = batch.tokens.find_covering_tokens(batch_rows, spans.starts, spans.ends)
        token_spans = TokenSpans(token_starts=token_starts, token_ends=token_ends, labels=spans.labels)
        token_spans = token_spans.select_rows(token_ends > token_starts)
        return SourceSpans(
            token_spans.remove_overlaps(token_spans.lengths), self.is_covered[text_indices][batch.tokens.text_indices]
        )


class _LearnedTermSource:
    def __init__(self, corpus: Corpus) -> None:
        entries = corpus.source.get_unconfirmed_terms()
        labels = np.array([corpus.labels.index(entry.label) for entry in entries], np.int16)
        self.is_covered: BoolArray = np.ones(corpus.source.text_count, np.bool_)
        self._terms = TermSource.from_terms(corpus.language.split([entry.term for entry in entries]), labels)
        self._weight = corpus.config.label_model.unconfirmed_term_weight

    def find_spans(self, text_indices: IntArray, batch: TextBatch) -> SourceSpans:
        spans = aggregate_matches([self._terms], batch.texts, batch.tokens).select_unambiguous()
        return SourceSpans(spans, np.ones(len(batch.tokens), np.bool_), self._weight)


class CorpusSources:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.names = corpus.source.prediction_names
        if corpus.source.get_unconfirmed_terms():
            self.names = [*self.names, LEARNED_TERMS_NAME]

    @cached_property
    def _sources(self) -> list[_PredictionSource | _LearnedTermSource]:
        source = self.corpus.source
        sources = [
            _PredictionSource(source.get_predictions(name), source.text_count) for name in source.prediction_names
        ]
        return [*sources, _LearnedTermSource(self.corpus)] if len(sources) < len(self.names) else [*sources]

    def count_covered_texts(self) -> list[int]:
        return [int(source.is_covered[: self.corpus.pool_size].sum()) for source in self._sources]

    def find_spans(self, text_indices: IntArray, batch: TextBatch) -> list[SourceSpans]:
        """Return the spans of each source in `batch`, which holds the texts `text_indices`."""
        return [source.find_spans(text_indices, batch) for source in self._sources]

    def sample_texts(self, max_tokens: int, candidate_indices: IntArray) -> IntArray:
        """Return a random sample to which the sources contribute in turn, however few texts each one covers."""
        samples = [
            self.corpus.sample_texts(max_tokens, candidate_indices[source.is_covered[candidate_indices]])
            for source in self._sources
        ]
        ranks = np.concatenate([np.arange(len(sample)) for sample in samples])
        text_indices = np.concatenate(samples)[ranks.argsort(kind="stable")]
        _, first_rows = np.unique(text_indices, return_index=True)
        return self.corpus.truncate_to_tokens(text_indices[np.sort(first_rows)], max_tokens)

    def mask_disputed_texts(self, text_indices: IntArray) -> BoolArray:
        """Return whether each text has overlapping, different spans from two sources, the dictionary included."""
        batch = self.corpus.get_batch(text_indices)
        sources = [*find_dictionary_spans(self.corpus, batch).values(), *self.find_spans(text_indices, batch)]
        is_disputed = np.zeros(len(text_indices), np.bool_)
        for source in sources:
            _, has_conflict = compare_spans(source, sources)
            is_disputed[batch.tokens.text_indices[source.spans.token_starts[has_conflict]]] = True
        return is_disputed


def find_dictionary_spans(corpus: Corpus, batch: TextBatch) -> dict[str, SourceSpans]:
    """Return the unambiguous matches of the terms and of the patterns, for those that the dictionary has."""
    dictionary = corpus.dictionary_pipeline.dictionary
    term_count = len(dictionary.terms.entry_labels)
    is_term = batch.matches.entry_indices < term_count
    kinds = (("dictionary", term_count, is_term), ("patterns", len(dictionary.patterns.patterns), ~is_term))
    is_covered = np.ones(len(batch.tokens), np.bool_)
    return {
        name: SourceSpans(batch.matches.select_rows(mask).select_unambiguous(), is_covered)
        for name, entry_count, mask in kinds
        if entry_count
    }
