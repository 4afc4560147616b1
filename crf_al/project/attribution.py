"""Dividing a CRF's score of a span among its features. The score is linear in them, so the division is exact."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from crf_al.arrays import FloatArray, IntArray, search_sorted_keys
from crf_al.errors import InputError
from crf_al.features.emission_cache import EmissionCache
from crf_al.models.crf.inference import Lattice, PackedSequences
from crf_al.models.crf.spans import (
    OUTSIDE_TAG,
    TransitionConstraints,
    get_begin_tag,
    get_inside_tag,
)
from crf_al.pipeline import convert_to_token_spans
from crf_al.project.feature_names import FeatureNamer
from crf_al.tagger import Tagger
from crf_al.text import Span

_MIN_PROBABILITY = 0.001


class Contribution(Struct, frozen=True):
    feature: str
    """A readable name."""
    weight: float
    """Positive for the label, negative against it."""


class SpanAttribution(Struct, frozen=True, kw_only=True):
    span: Span
    """Widened to whole tokens. Its score is the calibrated probability, or None below `_MIN_PROBABILITY`."""
    is_decoded: bool
    """Whether the model outputs the span without the context of its record."""
    score: float
    contributions: list[Contribution]


class SegmentAttribution:
    """The model's scores for one segment, which starts at `offset` in its text. Spans have the text's offsets."""

    def __init__(self, tagger: Tagger, segment: str, offset: int, tagged_spans: Sequence[Span]) -> None:
        self._tagger = tagger
        self._offset = offset
        self._weights = tagger.model.weights
        self._labels = tagger.labels[: len(tagger.labels) - len(tagger.untrained_labels)]
        self._tagged_spans = [span for span in tagged_spans if span.label in self._labels]
        batch = tagger.pipeline.prepare_texts([segment])
        self._tokens = batch.tokens
        self._table = tagger.pipeline.extract_features(batch)
        self._namer = FeatureNamer(tagger.pipeline, batch)
        summands = EmissionCache(tagger.model, tagger.pipeline.extractors).compute_summands(self._table)
        self._emissions = summands.sum_scores(np.arange(len(batch.tokens)))
        constraints = TransitionConstraints.from_label_count(len(self._labels))
        packing = PackedSequences.from_offsets(batch.tokens.text_offsets)
        lattice = Lattice(self._emissions.copy(), self._weights.transitions, constraints, packing)
        self._candidates = tagger.decoder.decode_candidates(lattice, _MIN_PROBABILITY)

    def attribute_span(self, span: Span) -> SpanAttribution:
        """Compare the tags with `span` to those with O in its place. An empty label stands for the best one."""
        tokens = self._tokens
        first_tokens, end_tokens = tokens.find_covering_tokens(
            np.zeros(1, np.int64), np.array([max(0, span.start - self._offset)]), np.array([span.end - self._offset])
        )
        token_range = range(int(first_tokens[0]), int(end_tokens[0]))
        if not token_range:
            raise InputError(f"The range {span.start}-{span.end} has no token that the model reads. Select a word.")
        if span.label and span.label not in self._labels:
            raise InputError(f"The model has no weights for {span.label}, which only its dictionary tags.")
        span = span._replace(
            start=self._offset + int(tokens.starts[token_range[0]]),
            end=self._offset + int(tokens.ends[token_range[-1]]),
        )
        outside_tags = self._build_context_tags(span)
        label_tags = [self._insert_span(outside_tags, token_range, label) for label in range(len(self._labels))]
        scores = [self._score_tags(tags) - self._score_tags(outside_tags) for tags in label_tags]
        tagged_label = next((item.label for item in self._tagged_spans if item[:2] == span[:2]), "")
        label = self._labels.index(name) if (name := span.label or tagged_label) else int(np.argmax(scores))
        weights: dict[str, float] = defaultdict(float)
        for feature, weight in self._iter_weights(token_range, label_tags[label], outside_tags):
            weights[feature] += weight
        candidates = self._candidates
        is_span = (candidates.token_starts == token_range.start) & (candidates.token_ends == token_range.stop)
        candidates = candidates.select_rows(is_span & (candidates.labels == label))
        probability = round(float(candidates.probabilities[0]), 4) if len(candidates) else None
        return SpanAttribution(
            span=Span(span.start, span.end, self._labels[label], probability),
            is_decoded=bool(candidates.is_decoded.any()),
            score=scores[label],
            contributions=[
                Contribution(feature, weight)
                for feature, weight in sorted(weights.items(), key=lambda item: -item[1])
                if weight
            ],
        )

    def _build_context_tags(self, span: Span) -> IntArray:
        """Return the tags of the tagged spans that do not overlap `span`."""
        other_spans = [
            item._replace(start=item.start - self._offset, end=item.end - self._offset)
            for item in self._tagged_spans
            if not item.overlaps_span(span)
        ]
        return convert_to_token_spans(self._tokens, [other_spans], self._labels).to_tags(len(self._tokens))

    @staticmethod
    def _insert_span(outside_tags: IntArray, token_range: range, label: int) -> IntArray:
        tags = outside_tags.copy()
        tags[token_range.start : token_range.stop] = get_inside_tag(label)
        tags[token_range.start] = get_begin_tag(label)
        return tags

    def _score_tags(self, tags: IntArray) -> float:
        return float(self._emissions[np.arange(len(tags)), tags].sum(dtype=np.float64)) + self._score_transitions(tags)

    def _score_transitions(self, tags: IntArray) -> float:
        return float(self._weights.transitions[tags[:-1], tags[1:]].sum(dtype=np.float64))

    def _iter_weights(self, token_range: range, tags: IntArray, outside_tags: IntArray) -> Iterator[tuple[str, float]]:
        """Yield each feature's name and its part of the score of `tags` minus that of `outside_tags`."""
        context = self._table.context
        model = self._tagger.model

        def subtract_outside(tag_scores: FloatArray, token: int) -> float:
            return float(tag_scores[tags[token]] - tag_scores[OUTSIDE_TAG])

        yield "the sequence of labels", self._score_transitions(tags) - self._score_transitions(outside_tags)
        for extractor in self._table.extractors:
            bound_extractor, string_keys = extractor.bind_to_context(context)
            for offset_index, offset in enumerate(extractor.offsets):
                value_ids = context.get_value_ids(bound_extractor.column, bound_extractor.step, offset)
                for token in token_range:
                    keys = string_keys[value_ids[token]]
                    rows = search_sorted_keys(model.keys, keys[keys != 0] + offset_index)
                    if len(rows := rows[rows < len(model.keys)]):
                        weight = extractor.weight * subtract_outside(self._weights.state[rows].sum(0), token)
                        yield self._namer.name_feature(extractor, token, offset, token_range), weight
        dense_start = 0
        for block_index, block in enumerate(self._table.dense_blocks):
            projection = self._weights.projection[dense_start : dense_start + block.vectors.shape[1]]
            dense_start += block.vectors.shape[1]
            for token in token_range:
                weight = subtract_outside(block.vectors[block.row_ids[token]] @ projection, token)
                yield (
                    self._namer.name_dense_block(block_index, len(self._table.dense_blocks), token, token_range),
                    weight,
                )
