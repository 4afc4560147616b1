"""Matches as features, and the weights with which a CRF reproduces the dictionary."""

from __future__ import annotations

from collections import defaultdict
from itertools import count, pairwise, starmap

import numpy as np

from crf_al.arrays import concatenate_ranges
from crf_al.features.extractor import Extractor, each
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.spans import count_tags, get_begin_tag, get_inside_tag
from crf_al.models.crf.weights import Weights
from crf_al.tokens import Column
from crf_al.weak_supervision.aggregation import Matches
from crf_al.weak_supervision.sources import FilterReason

_POSITIONS = "IBES"
"""A token is inside a match, at its beginning, at its end, or its single token."""
_AMBIGUOUS_SCORE = 0.8
CONTINUATION_SCORE = 0.8
"""The score of the I tag at a match's first token, which may continue a longer entity."""


def build_match_column(matches: Matches, token_count: int) -> Column:
    """Return a string such as "B0 3 7" for each token: its position in a match, the filter reason and the labels."""
    value_ids = np.zeros(token_count, np.int32)
    if not len(matches):
        return Column(value_ids, [""])
    first_rows = matches.find_first_rows()
    labels = tuple(matches.labels.tolist())
    label_sets = map(labels.__getitem__, starmap(slice, pairwise([*first_rows.tolist(), len(labels)])))
    signature_ids: dict[tuple[int, tuple[int, ...]], int] = defaultdict(count().__next__)
    match_signatures = np.fromiter(
        map(signature_ids.__getitem__, zip(matches.filter_reasons[first_rows].tolist(), label_sets, strict=True)),
        np.int32,
    )
    starts, ends = matches.token_starts[first_rows], matches.token_ends[first_rows]
    value_ids[concatenate_ranges(starts, ends)] = (1 + len(_POSITIONS) * match_signatures).repeat(ends - starts)
    value_ids[starts] += _POSITIONS.index("B")
    value_ids[ends - 1] += _POSITIONS.index("E")
    signatures = [" ".join(map(str, (reason, *label_set))) for reason, label_set in signature_ids]
    return Column(value_ids, ["", *(position + signature for signature in signatures for position in _POSITIONS)])


def _describe_match(value: str) -> list[str]:
    """Return the features of a string of the match column. The second one is specific to position and label."""
    if not value:
        return ["none"]
    position_and_reason, *labels = value.split()
    reason = position_and_reason[1]
    match_type = f"{position_and_reason}?" if len(labels) > 1 else position_and_reason
    return [match_type, *(feature for label in labels for feature in (f"{match_type} {label}", f"{reason} {label}"))]


MATCH_EXTRACTOR = Extractor("match", each(_describe_match), offsets=(0, -1, 1), column="match", weight=0.6)


def build_match_weights(label_count: int) -> HashedWeights:
    """Return weights that add about 1 to the tags of an accepted match, and less if the match is ambiguous."""
    tag_count = count_tags(label_count)
    offset_count = len(MATCH_EXTRACTOR.offsets)
    cases = [
        (position, label, is_ambiguous)
        for position in _POSITIONS
        for label in range(label_count)
        for is_ambiguous in (False, True)
    ]
    # The extractor tests only whether a match has several labels, so "-" can stand for the second one.
    values = [
        f"{position}{FilterReason.NONE} {label}{' -' if is_ambiguous else ''}"
        for position, label, is_ambiguous in cases
    ]
    keys = MATCH_EXTRACTOR.compute_keys(values)[:-1, 1]
    state = np.zeros((len(cases), offset_count, tag_count), np.float32)
    for tag_scores, (position, label, is_ambiguous) in zip(state[:, 0], cases, strict=True):
        score = _AMBIGUOUS_SCORE if is_ambiguous else 1
        is_first_token = position in "BS"
        tag_scores[get_begin_tag(label)] = score if is_first_token else 0
        tag_scores[get_inside_tag(label)] = score * CONTINUATION_SCORE if is_first_token else score
    order = keys.argsort()
    weights = Weights.create_zeros(0, 0, tag_count)._replace(
        state=state[order].reshape(-1, tag_count) / MATCH_EXTRACTOR.weight
    )
    return HashedWeights((keys[order, None] + np.arange(offset_count)).ravel(), weights)
