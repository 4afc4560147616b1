"""Identifying a span by a hash of its text and label, and features that give each matched term its own weight."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from crf_al.arrays import FloatArray, IntArray, compute_offsets
from crf_al.features.extractor import Extractor, hash_strings
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.spans import LABEL_BITS, TokenSpans, count_tags, get_begin_tag, get_inside_tag
from crf_al.models.crf.weights import Weights
from crf_al.tokens import Column, Tokens
from crf_al.weak_supervision.match_features import CONTINUATION_SCORE

SpanTable = TypeVar("SpanTable", bound=TokenSpans)

TERM_EXTRACTOR = Extractor("term", list, column="term", weight=0.6)


def _hash_spans(tokens: Tokens, spans: TokenSpans) -> IntArray:
    """Return a positive 31-bit polynomial hash of the case-folded tokens of each span."""
    token_indices = spans.token_indices
    words = tokens.folded.select_tokens(token_indices)
    multipliers = 1_000_003 ** (1 + token_indices - spans.token_starts.repeat(spans.lengths))  # Overflow is intended.
    prefix_sums = compute_offsets(hash_strings(words.values)[words.ids] * multipliers)
    boundary_sums = prefix_sums[compute_offsets(spans.lengths)]
    hashes: IntArray = (boundary_sums[1:] - boundary_sums[:-1]) % (2**31 - 1) + 1
    return hashes


def compute_term_keys(tokens: Tokens, spans: TokenSpans) -> IntArray:
    """Return a key for each span that is equal for spans with the same case-folded tokens and label."""
    keys: IntArray = (_hash_spans(tokens, spans) << LABEL_BITS) + spans.labels
    return keys


def get_term_labels(term_keys: IntArray) -> IntArray:
    labels: IntArray = term_keys % 2**LABEL_BITS
    return labels


def build_term_column(tokens: Tokens, matches: TokenSpans) -> Column:
    """Return the hash of the matched text for each token of a match: positive on its first token, else negative."""
    value_ids = np.zeros(len(tokens), np.int32)
    if not len(matches):
        return Column(value_ids, [""])
    hashes, hash_ids = np.unique(_hash_spans(tokens, matches), return_inverse=True)
    value_ids[matches.token_indices] = (1 + len(hashes) + hash_ids).repeat(matches.lengths)
    value_ids[matches.token_starts] = 1 + hash_ids
    return Column(value_ids, ["", *_format_hashes(hashes)]).select_tokens(slice(None))


def _format_hashes(hashes: IntArray) -> list[str]:
    """Return the strings of the term column for the first tokens, followed by those for the later tokens."""
    return list(map(str, np.append(hashes, -hashes).tolist()))


def build_term_weights(term_keys: IntArray, scores: FloatArray, label_count: int) -> HashedWeights:
    """Return weights that add `scores[i]` to the label of `term_keys[i]`, on each token of that term's matches."""
    labels = get_term_labels(term_keys)
    keys, rows = np.unique(
        TERM_EXTRACTOR.compute_keys(_format_hashes(term_keys >> LABEL_BITS))[:-1, 0], return_inverse=True
    )
    first_token_rows, later_token_rows = np.split(rows, 2)
    weights = Weights.create_zeros(len(keys), 0, count_tags(label_count))
    values = scores / TERM_EXTRACTOR.weight
    weights.state[first_token_rows, get_begin_tag(labels)] = values
    weights.state[first_token_rows, get_inside_tag(labels)] = CONTINUATION_SCORE * values
    weights.state[later_token_rows, get_inside_tag(labels)] = values
    return HashedWeights(keys, weights)


def remove_rejected_spans(tokens: Tokens, spans: SpanTable, rejected_keys: IntArray) -> SpanTable:
    """Return the spans whose term key is not among `rejected_keys`."""
    if not len(rejected_keys):
        return spans
    return spans.select_rows(~np.isin(compute_term_keys(tokens, spans), rejected_keys))
