"""Spans over tokens, and BIO tags as integers: O is 0, and label l has B = 2l + 1 and I = 2l + 2."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self, TypeVar

import numpy as np
from msgspec import Struct

from crf_al.arrays import BoolArray, ColumnarTable, FloatArray, IntArray, concatenate_ranges, is_member

Label = TypeVar("Label", int, IntArray)

OUTSIDE_TAG = 0
BEGIN_TAGS = slice(1, None, 2)
INSIDE_TAGS = slice(2, None, 2)

# A span key holds, from the most significant bit: the first token, the length and the label.
LABEL_BITS = 10
LENGTH_BITS = 14


def count_tags(label_count: int) -> int:
    return 2 * label_count + 1


def get_begin_tag(label: Label) -> Label:
    tag: Label = 2 * label + 1
    return tag


def get_inside_tag(label: Label) -> Label:
    tag: Label = 2 * label + 2
    return tag


def get_tag_labels(tags: IntArray) -> IntArray:
    """Return the label of each tag, or -1 for O."""
    labels: IntArray = (tags - 1) // 2
    return labels


def is_inside_tag(tags: IntArray) -> BoolArray:
    is_inside: BoolArray = (tags != OUTSIDE_TAG) & (tags % 2 == 0)
    return is_inside


class TransitionConstraints(Struct, frozen=True):
    """The valid tag sequences."""

    allowed_start_tags: BoolArray
    """Shape (tag_count,)."""
    allowed_transitions: BoolArray
    """Shape (tag_count, tag_count), indexed by previous tag and next tag."""

    @property
    def tag_count(self) -> int:
        return len(self.allowed_start_tags)

    @classmethod
    def from_label_count(cls, label_count: int) -> TransitionConstraints:
        return cls.from_tag_names(["O", *(f"{prefix}-{label}" for label in range(label_count) for prefix in "BI")])

    @classmethod
    def from_tag_names(cls, tag_names: Sequence[str]) -> TransitionConstraints:
        """Require I-X to follow B-X or I-X. If there is no tag B-X, as in IO tagging, I-X is unconstrained."""
        allowed_start_tags = np.ones(len(tag_names), np.bool_)
        allowed_transitions = np.ones((len(tag_names), len(tag_names)), np.bool_)
        tags = {name: tag for tag, name in enumerate(tag_names)}
        for name, inside_tag in tags.items():
            if name.startswith(("I-", "I_")) and (begin_tag := tags.get("B" + name[1:])) is not None:
                allowed_start_tags[inside_tag] = False
                allowed_transitions[:, inside_tag] = False
                allowed_transitions[[begin_tag, inside_tag], inside_tag] = True
        return cls(allowed_start_tags, allowed_transitions)


class TokenSpans(ColumnarTable, frozen=True, kw_only=True):
    """Labeled token ranges. Each array has shape (span_count,), and `token_ends` is exclusive."""

    token_starts: IntArray
    token_ends: IntArray
    labels: IntArray

    @property
    def lengths(self) -> IntArray:
        lengths: IntArray = self.token_ends - self.token_starts
        return lengths

    @property
    def token_indices(self) -> IntArray:
        """The tokens of all spans, span by span."""
        return concatenate_ranges(self.token_starts, self.token_ends)

    def compute_keys(self) -> IntArray:
        """Return one integer for each span. Keys are equal only for equal spans, and sort by first token."""
        starts = self.token_starts.astype(np.int64)
        keys: IntArray = (starts << (LENGTH_BITS + LABEL_BITS)) + (self.lengths << LABEL_BITS) + self.labels
        return keys

    @classmethod
    def from_keys(cls, keys: IntArray, **other_columns: IntArray) -> Self:
        token_starts = keys >> (LENGTH_BITS + LABEL_BITS)
        lengths = (keys >> LABEL_BITS) % 2**LENGTH_BITS
        labels = keys % 2**LABEL_BITS
        return cls(token_starts=token_starts, token_ends=token_starts + lengths, labels=labels, **other_columns)

    @classmethod
    def from_tags(cls, tags: IntArray) -> Self:
        """Return the spans of a valid BIO tag sequence."""
        token_starts = (tags % 2).nonzero()[0]
        boundaries = np.append((~is_inside_tag(tags)).nonzero()[0], len(tags))
        token_ends = boundaries[boundaries.searchsorted(token_starts, "right")]
        return cls(token_starts=token_starts, token_ends=token_ends, labels=get_tag_labels(tags[token_starts]))

    def to_tags(self, token_count: int) -> IntArray:
        """Return the BIO tag of each token. The spans must not overlap."""
        tags = np.zeros(token_count, np.int32)
        tags[self.token_indices] = get_inside_tag(self.labels).repeat(self.lengths)
        tags[self.token_starts] = get_begin_tag(self.labels)
        return tags

    def to_mask(self, token_count: int) -> BoolArray:
        """Return whether each token is inside a span."""
        mask = np.zeros(token_count, np.bool_)
        mask[self.token_indices] = True
        return mask

    def is_contained_in(self, other: TokenSpans) -> BoolArray:
        """Return whether `other` has a span with the same tokens and label, for each span."""
        return is_member(self.compute_keys(), other.compute_keys())

    def remove_overlaps(self, priorities: FloatArray) -> Self:
        """Greedily keep spans by descending priority, and return them sorted by first token."""
        if len(self) < 2:
            return self
        order = (-priorities).argsort(kind="stable")
        return self.select_rows(select_non_overlapping(self.token_starts, self.token_ends, order))


class PredictedSpans(TokenSpans, frozen=True, kw_only=True):
    """Spans with the probability that each one is correct."""

    probabilities: FloatArray


class SpanCandidates(PredictedSpans, frozen=True, kw_only=True):
    """The decoded spans and their less probable alternatives, which may overlap."""

    is_decoded: BoolArray


def select_non_overlapping(starts: IntArray, ends: IntArray, order: IntArray) -> IntArray:
    """Visit ranges in `order`, keeping each one that overlaps no kept range. Return their indices, sorted by start."""
    if len(starts) < 2:
        return order
    # Only ranges that overlap another one need the loop.
    start_order = starts.argsort(kind="stable")
    overlaps_previous = starts[start_order][1:] < np.maximum.accumulate(ends[start_order])[:-1]
    if not np.count_nonzero(overlaps_previous):
        return start_order
    has_overlap = np.zeros(len(starts), np.bool_)
    has_overlap[start_order[1:][overlaps_previous]] = True
    has_overlap[start_order[:-1][overlaps_previous]] = True
    is_selected = ~has_overlap
    candidates = order[has_overlap[order]]
    covered_indices: set[int] = set()
    for index, start, end in zip(
        candidates.tolist(), starts[candidates].tolist(), ends[candidates].tolist(), strict=True
    ):
        if covered_indices.isdisjoint(range(start, end)):
            covered_indices.update(range(start, end))
            is_selected[index] = True
    selected_indices: IntArray = start_order[is_selected[start_order]]
    return selected_indices
