"""Document context: spans that are consistent within a record, chosen from a decoder's candidates."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.abbreviations import find_abbreviations, has_parenthesis
from crf_al.arrays import (
    BoolArray,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    is_member,
    search_sorted_keys,
    sort_unique,
    sum_in_ranges,
)
from crf_al.models.crf.decoder import Decoder
from crf_al.models.crf.inference import Lattice
from crf_al.models.crf.spans import PredictedSpans, SpanCandidates, select_non_overlapping
from crf_al.tokens import CLOSES, NAME, OPENS, SPACED, Column, Tokens

MIN_CANDIDATE_PROBABILITY = 0.03
"""A span with a lower marginal is ruled out by its own sentence, whatever the label of its string elsewhere."""
SURNAME_VOTE_WEIGHT = 4.0
"""A full name is better evidence of the label than its last word alone."""
_MAX_FULL_NAME_WORDS = 3
_INNER_SENTENCE_END = re.compile(r"""[.!?。！？\n](?:(?<=[。！？\n])|(?<=\S\S\S)["'”’)\]]{0,3}\s)\s*\S""")
_HASH_BASE = np.int64(0x1E3779B97F4A7C15)


class DocumentContext(Struct, frozen=True, dict=True):
    """The segments of some records. `record_ids` has a non-negative id for each segment."""

    texts: Sequence[str]
    tokens: Tokens
    record_ids: IntArray
    is_name_label: BoolArray

    def decode_candidates(self, decoder: Decoder, lattice: Lattice) -> SpanCandidates:
        """Return the input of `select_spans`. Alternatives cost time, and only a document uses them."""
        has_document = np.count_nonzero(self.is_in_document[self.tokens.text_indices[lattice.packing.token_indices]])
        return decoder.decode_candidates(lattice, MIN_CANDIDATE_PROBABILITY if has_document else 1)

    def decode_spans(self, decoder: Decoder, lattice: Lattice) -> PredictedSpans:
        """Decode a lattice of all the segments, and apply the context."""
        return self.select_spans(self.decode_candidates(decoder, lattice))

    def select_spans(self, candidates: SpanCandidates) -> PredictedSpans:
        """Return non-overlapping spans, sorted by first token."""
        spans = PredictedSpans(
            token_starts=candidates.token_starts,
            token_ends=candidates.token_ends,
            labels=candidates.labels,
            probabilities=candidates.probabilities,
        )
        if np.count_nonzero(self.is_in_document):
            spans = self._vote_on_strings(spans, candidates.is_decoded)
        else:
            rows = candidates.is_decoded.nonzero()[0]
            spans = spans.select_rows(rows[spans.token_starts[rows].argsort()])
        return self._label_short_forms(spans)

    @cached_property
    def is_in_document(self) -> BoolArray:
        """Whether the record of each segment has several sentences."""
        has_sentence_end = np.fromiter(map(bool, map(_INNER_SENTENCE_END.search, self.texts)), np.bool_)
        if (self.record_ids[1:] > self.record_ids[:-1]).all():  # Each record is one segment.
            return has_sentence_end
        _, record_indices, segment_counts = np.unique(self.record_ids, return_inverse=True, return_counts=True)
        is_in_document: BoolArray = (segment_counts[record_indices] > 1) | has_sentence_end
        return is_in_document

    def _hash_ranges(self, word_ids: IntArray, token_starts: IntArray, token_ends: IntArray) -> IntArray:
        """Return a 64-bit polynomial hash of each token range's record and `word_ids`."""
        token_indices = concatenate_ranges(token_starts, token_ends)
        lengths = token_ends - token_starts
        powers = np.full(lengths.max(initial=0), _HASH_BASE).cumprod()
        terms = (word_ids[token_indices] + 1) * powers[token_indices - token_starts.repeat(lengths)]
        offsets = compute_offsets(lengths)
        record_ids = self.record_ids[self.tokens.text_indices[token_starts]]
        hashes: IntArray = sum_in_ranges(terms, offsets[:-1], offsets[1:]) + record_ids
        return hashes

    def _vote_on_strings(self, candidates: PredictedSpans, is_decoded: BoolArray) -> PredictedSpans:
        """Add each candidate whose label wins the vote of its string's decoded spans. The longer of two spans wins."""
        is_in_document = self.is_in_document[self.tokens.text_indices[candidates.token_starts]]
        decoded_spans = candidates.select_rows(is_decoded & is_in_document)
        surnames = self._find_surnames(decoded_spans)
        voters = PredictedSpans.concatenate_rows([decoded_spans, surnames])
        vote_weights = np.append(decoded_spans.probabilities, surnames.probabilities * SURNAME_VOTE_WEIGHT)
        word_ids = self.tokens.folded.ids
        string_hashes, voter_strings = np.unique(
            self._hash_ranges(word_ids, voters.token_starts, voters.token_ends), return_inverse=True
        )
        # The additional row is for the strings that have no voter.
        votes = np.zeros((len(string_hashes) + 1, len(self.is_name_label)))
        best_probabilities = np.zeros_like(votes)
        np.add.at(votes, (voter_strings, voters.labels), vote_weights)
        np.maximum.at(best_probabilities, (voter_strings, voters.labels), voters.probabilities)

        strings = search_sorted_keys(
            string_hashes, self._hash_ranges(word_ids, candidates.token_starts, candidates.token_ends)
        )
        support = best_probabilities[strings, candidates.labels]
        is_winner = (support > 0) & (votes.argmax(1)[strings] == candidates.labels)
        probabilities = np.where(is_decoded, candidates.probabilities, (candidates.probabilities + support) / 2)
        is_kept = is_winner | is_decoded
        spans = replace(candidates, probabilities=probabilities).select_rows(is_kept)
        order = np.lexsort((spans.token_starts, -spans.probabilities, ~is_winner[is_kept], -spans.lengths))
        return spans.select_rows(select_non_overlapping(spans.token_starts, spans.token_ends, order))

    def _find_surnames(self, spans: PredictedSpans) -> PredictedSpans:
        """Return the last word of each span that has a label for proper names and two or three capitalized words."""
        spans = spans.select_rows(self.is_name_label[spans.labels])
        is_word_start = self.tokens.has(SPACED)
        word_counts = 1 + sum_in_ranges(is_word_start, spans.token_starts + 1, spans.token_ends)
        lower_case_counts = sum_in_ranges(is_word_start & ~self.tokens.has(NAME), spans.token_starts, spans.token_ends)
        names = spans.select_rows((word_counts > 1) & (word_counts <= _MAX_FULL_NAME_WORDS) & (lower_case_counts == 0))
        word_starts = is_word_start.nonzero()[0]
        return replace(names, token_starts=word_starts[word_starts.searchsorted(names.token_ends) - 1])

    @cached_property
    def _short_forms(self) -> tuple[IntArray, IntArray, IntArray]:
        """The start and end token of each occurrence of a defined short form, and the last token of its long form."""
        tokens = self.tokens
        texts = self.texts if has_parenthesis("".join(self.texts)) else ()
        rows = [(index, *ranges) for index, text in enumerate(texts) for ranges in find_abbreviations(text)]
        if not rows:
            no_tokens = np.zeros(0, np.int64)
            return no_tokens, no_tokens, no_tokens
        text_indices, short_starts, short_ends, long_starts, long_ends = np.array(rows, np.int64).T
        short_starts, short_ends = tokens.find_covering_tokens(text_indices, short_starts, short_ends)
        _, long_ends = tokens.find_covering_tokens(text_indices, long_starts, long_ends)
        word_ids = _merge_plurals(tokens.columns["token"], short_ends - 1)
        # `np.unique` returns the first definition of a short form that a record defines twice.
        hashes, definitions = np.unique(self._hash_ranges(word_ids, short_starts, short_ends), return_index=True)

        first_tokens = (is_member(word_ids, word_ids[short_starts]) & tokens.has(OPENS)).nonzero()[0]
        lengths = sort_unique(short_ends - short_starts)
        starts = first_tokens.repeat(len(lengths))
        ends = (first_tokens[:, None] + lengths).ravel()
        is_inside_text = ends <= tokens.text_offsets[tokens.text_indices[starts] + 1]
        starts = starts[is_inside_text]
        ends = ends[is_inside_text]
        hash_indices = search_sorted_keys(hashes, self._hash_ranges(word_ids, starts, ends))
        is_match = (hash_indices < len(hashes)) & tokens.has(CLOSES)[ends - 1]
        return starts[is_match], ends[is_match], long_ends[definitions[hash_indices[is_match]]] - 1

    def _label_short_forms(self, spans: PredictedSpans) -> PredictedSpans:
        """Give each short form the label of the span that ends its long form, or no label if there is no such span."""
        starts, ends, head_tokens = self._short_forms
        if not len(starts):
            return spans
        token_rows = np.full(len(self.tokens), -1)
        token_rows[spans.token_indices] = np.arange(len(spans)).repeat(spans.lengths)
        head_rows = token_rows[head_tokens]
        is_entity = head_rows >= 0
        entities = replace(
            spans.select_rows(head_rows[is_entity]), token_starts=starts[is_entity], token_ends=ends[is_entity]
        )
        in_short_form = np.zeros(len(self.tokens), np.bool_)
        in_short_form[concatenate_ranges(starts, ends)] = True
        other_spans = spans.select_rows(sum_in_ranges(~in_short_form, spans.token_starts, spans.token_ends) > 0)
        spans = PredictedSpans.concatenate_rows([entities, other_spans])
        return spans.remove_overlaps(spans.lengths)


def _merge_plurals(column: Column, token_indices: IntArray) -> IntArray:
    """Return `column.ids` with one id for "NSAID" and "NSAIDs", for the strings of `token_indices`.

    A singular has at least two characters and ends in a capital, so "As" is not the plural of "A".
    """
    value_ids = dict(zip(column.values, itertools.count()))
    merged_ids = np.arange(len(column.values))
    for value_id in sort_unique(column.ids[token_indices]).tolist():
        singular = column.values[value_id].removesuffix("s")
        if len(singular) > 1 and singular[-1].isupper():
            merged_ids[[value_ids[form] for form in (singular, f"{singular}s") if form in value_ids]] = value_id
    word_ids: IntArray = merged_ids[column.ids]
    return word_ids
