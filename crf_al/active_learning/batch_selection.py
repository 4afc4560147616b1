"""Greedy selection of a diverse batch from scored texts. Every prefix of a batch is the best batch of its size."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from crf_al import archive
from crf_al.arrays import Array, Arrays, BoolArray, ColumnarTable, FloatArray, IntArray
from crf_al.config import SelectionConfig
from crf_al.schemas import Query
from crf_al.text import Span


class TextScores(ColumnarTable, frozen=True, kw_only=True):
    text_indices: IntArray
    scores: FloatArray
    """The part of a text's score that does not depend on the rest of the batch."""
    is_disputed: BoolArray


class SpanDisagreements(ColumnarTable, frozen=True, kw_only=True):
    """The spans that the committee disagrees about, grouped by text."""

    text_indices: IntArray
    word_hashes: IntArray
    """Of each span's first word."""
    gains: FloatArray
    """The disagreement divided by the cost of reading the text."""


class CandidateSpans(ColumnarTable, frozen=True, kw_only=True):
    """The predicted spans with character offsets, grouped by text."""

    text_indices: IntArray
    starts: IntArray
    ends: IntArray
    labels: IntArray
    vote_fractions: FloatArray
    is_pre_annotation: BoolArray


class SelectedText(Struct, frozen=True):
    text_index: int
    score: float


class Ranking(Struct, frozen=True):
    """Everything that selection needs from a round, so that it can be cached."""

    texts: TextScores
    disagreements: SpanDisagreements
    candidates: CandidateSpans

    @classmethod
    def concatenate_rankings(cls, rankings: Sequence[Ranking]) -> Ranking:
        return cls(
            TextScores.concatenate_rows([ranking.texts for ranking in rankings]),
            SpanDisagreements.concatenate_rows([ranking.disagreements for ranking in rankings]),
            CandidateSpans.concatenate_rows([ranking.candidates for ranking in rankings]),
        )

    def to_arrays(self) -> Arrays:
        return archive.flatten_groups({name: table.to_arrays() for name, table in asdict(self).items()})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Ranking:
        return cls(
            TextScores.from_arrays(archive.select_group(arrays, "texts")),
            SpanDisagreements.from_arrays(archive.select_group(arrays, "disagreements")),
            CandidateSpans.from_arrays(archive.select_group(arrays, "candidates")),
        )

    def iter_best_texts(self, is_available: BoolArray, config: SelectionConfig) -> Iterator[SelectedText]:
        """Yield the available texts by lazy greedy selection: each is the best addition to those before it."""
        texts = self.texts
        _, word_ids, word_counts = np.unique(self.disagreements.word_hashes, return_inverse=True, return_counts=True)
        span_gains = self.disagreements.gains * word_counts[word_ids] ** config.frequency_exponent
        first_rows, end_rows = _find_row_ranges(self.disagreements.text_indices, texts.text_indices)
        cumulative_gains = np.append(0, span_gains.cumsum(dtype=np.float64))
        initial_gains = (texts.scores + cumulative_gains[end_rows] - cumulative_gains[first_rows]).round(9)
        positions = is_available[texts.text_indices].nonzero()[0]
        heap = list(zip((-initial_gains[positions]).tolist(), positions.tolist(), strict=True))
        heapq.heapify(heap)
        word_gains = list(zip(word_ids.tolist(), span_gains.tolist(), strict=True))
        discounts: dict[int, float] = {}
        # Gains only decrease, so a text whose recomputed gain still leads the heap is the best one.
        while heap:
            _, position = heapq.heappop(heap)
            text_word_gains = word_gains[first_rows[position] : end_rows[position]]
            discounted_sum = sum(word_gain * discounts.get(word_id, 1) for word_id, word_gain in text_word_gains)
            gain = round(float(texts.scores[position]) + discounted_sum, 9)
            if heap and -gain > heap[0][0]:
                heapq.heappush(heap, (-gain, position))
                continue
            discounts |= {
                word_id: discounts.get(word_id, 1) * config.redundancy_discount for word_id, _ in text_word_gains
            }
            yield SelectedText(int(texts.text_indices[position]), gain)

    def build_queries(self, selected_texts: Sequence[SelectedText], labels: Sequence[str]) -> list[Query]:
        text_indices = np.array([text.text_index for text in selected_texts], np.int64)
        first_rows, end_rows = _find_row_ranges(self.candidates.text_indices, text_indices)
        queries = []
        for text, first_row, end_row in zip(selected_texts, first_rows, end_rows, strict=True):
            rows = self.candidates.select_rows(slice(first_row, end_row))
            columns = (rows.starts.tolist(), rows.ends.tolist(), rows.labels.tolist(), rows.vote_fractions.tolist())
            spans = [
                Span(start, end, labels[label], round(fraction, 3))
                for start, end, label, fraction in zip(*columns, strict=True)
            ]
            query = Query(
                text_index=text.text_index,
                pre_annotations=[spans[index] for index in rows.is_pre_annotation.nonzero()[0]],
                disputed_spans=[span for span in spans if span.score != 1],
                score=round(text.score, 4),
            )
            queries.append(query)
        return queries


def _find_row_ranges(grouped_values: IntArray, query_values: IntArray) -> tuple[IntArray, IntArray]:
    """Return the start and end row of each query value, in an array in which equal values are adjacent."""
    order = grouped_values.argsort(kind="stable")
    sorted_starts = grouped_values[order].searchsorted(query_values)
    counts = grouped_values[order].searchsorted(query_values, "right") - sorted_starts
    first_rows = np.append(order, 0)[sorted_starts]
    return first_rows, first_rows + counts
