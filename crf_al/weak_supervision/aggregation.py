"""Combining the candidates of all label sources into non-overlapping matches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.arrays import Array, Arrays, BoolArray, IntArray, concatenate_ranges, pack_strings, unpack_strings
from crf_al.models.crf.spans import LABEL_BITS, TokenSpans, select_non_overlapping
from crf_al.sentences import make_boundary_key
from crf_al.tokens import Tokens
from crf_al.weak_supervision.sources import CandidateMatches, FilterReason, LabelSource, PatternSource, TermSource
from crf_al.weak_supervision.variant_trie import load_trie

# A match's priority holds, from the most significant bit: its filter reason, its negated length and its first token.
_LENGTH_BITS = 14
_START_BITS = 36


class Matches(CandidateMatches, frozen=True, kw_only=True):
    """Non-overlapping matches sorted by first token, with one row for each label of a match."""

    label_counts: IntArray
    """The number of labels of the row's match. A match with more than one is ambiguous."""

    def select_accepted(self) -> Matches:
        """Return the matches that no noise filter rejected."""
        return self.select_rows(self.filter_reasons == int(FilterReason.NONE))

    def select_unambiguous(self) -> TokenSpans:
        """Return the accepted matches with one label: the spans that the dictionary predicts on its own."""
        return self.select_rows((self.filter_reasons == int(FilterReason.NONE)) & (self.label_counts == 1))

    def find_first_rows(self) -> IntArray:
        """Return the first row of each match."""
        return np.not_equal(self.token_starts, np.concatenate(([-1], self.token_starts[:-1]))).nonzero()[0]


def aggregate_matches(sources: Sequence[LabelSource], texts: Sequence[str], tokens: Tokens) -> Matches:
    """Resolve overlaps in favor of an accepted match, then the longest, then the leftmost.

    The entries of `sources` are numbered consecutively in the result.
    """
    source_candidates = []
    entry_count = 0
    for source in sources:
        candidates = source.find_matches(texts, tokens)
        if entry_count:
            candidates = replace(candidates, entry_indices=candidates.entry_indices + entry_count)
        source_candidates.append(candidates)
        entry_count += len(source.entry_labels)
    candidates = CandidateMatches.concatenate_rows(source_candidates)
    if (candidates.token_starts[1:] >= candidates.token_ends[:-1]).all():  # Already sorted, without overlaps.
        return Matches(**candidates.to_arrays(), label_counts=np.ones(len(candidates), np.int64))
    priorities = (
        (((candidates.filter_reasons + 1) << _LENGTH_BITS) - candidates.lengths) << _START_BITS
    ) + candidates.token_starts
    # `rows` has one candidate for each match and label, sorted by priority.
    _, rows = np.unique((priorities << LABEL_BITS) + candidates.labels, return_index=True)
    _, match_starts, label_counts = np.unique(priorities[rows], return_index=True, return_counts=True)
    first_rows = rows[match_starts]
    selected = select_non_overlapping(
        candidates.token_starts[first_rows], candidates.token_ends[first_rows], np.arange(len(first_rows))
    )
    match_starts, label_counts = match_starts[selected], label_counts[selected]
    selected_rows = rows[concatenate_ranges(match_starts, match_starts + label_counts)]
    return Matches(**candidates.select_rows(selected_rows).to_arrays(), label_counts=label_counts.repeat(label_counts))


class CompiledDictionary(Struct, frozen=True, kw_only=True):
    """The label sources that a model file holds. Its entries are the terms followed by the patterns."""

    terms: TermSource
    patterns: PatternSource
    is_name_label: BoolArray
    """For each label, whether its matches in the corpus look like proper names."""
    boundary_keys: frozenset[str] = frozenset()
    """The sentence boundaries inside terms, from `collect_boundary_keys`. Empty in a model of format 1."""

    def is_boundary_in_term(self, text: str, offset: int) -> bool:
        """Return whether a term such as "Mt. Everest" has the words on both sides of `offset`."""
        return bool(self.boundary_keys) and make_boundary_key(text, offset) in self.boundary_keys

    @property
    def sources(self) -> list[LabelSource]:
        return [self.terms, self.patterns] if self.patterns.patterns else [self.terms]

    @property
    def entry_labels(self) -> IntArray:
        return np.concatenate([source.entry_labels for source in self.sources])

    def to_arrays(self) -> Arrays:
        pattern_padding = (0, len(self.patterns.patterns))
        return self.terms.trie.to_arrays() | {
            "labels": self.entry_labels,
            "cases": np.pad(self.terms.required_cases, pattern_padding),
            "frequent": np.pad(self.terms.frequency_filters, pattern_padding),
            "names": self.is_name_label,
            "boundary_keys": pack_strings(sorted(self.boundary_keys)),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], patterns: list[str]) -> CompiledDictionary:
        term_count = len(arrays["labels"]) - len(patterns)
        terms = TermSource(
            trie=load_trie(arrays),
            entry_labels=arrays["labels"][:term_count],
            required_cases=arrays["cases"][:term_count],
            frequency_filters=arrays["frequent"][:term_count],
        )
        pattern_source = PatternSource(patterns=patterns, entry_labels=arrays["labels"][term_count:])
        boundary_keys = frozenset(unpack_strings(arrays["boundary_keys"]) if "boundary_keys" in arrays else ())
        return cls(terms=terms, patterns=pattern_source, is_name_label=arrays["names"], boundary_keys=boundary_keys)
