"""Label sources, which propose labeled spans: the dictionary's terms and its regular expressions."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from crf_al import limits
from crf_al.arrays import BoolArray, IntArray, sum_in_ranges
from crf_al.errors import InputError
from crf_al.models.crf.spans import TokenSpans
from crf_al.tokens import INFLECTED, INITIAL, NOUN_END, OPENS, Tokens
from crf_al.weak_supervision.trie import MatchKind, TokenTrie
from crf_al.weak_supervision.variant_trie import Respellings, VariantTrie

_MAX_ACRONYM_LETTERS = 4


class FilterReason(IntEnum):
    """Why a match does not label its text. The values appear in features, so they are part of the model format."""

    NONE = 0
    LETTER_CASE = 1
    INFLECTED = 2
    HIGH_FREQUENCY = 3


class LetterCase(IntEnum):
    """The capitalization of some tokens, or the minimum that a term requires."""

    LOWER = 0
    CAPITALIZED = 1
    UPPER = 2


class FrequencyFilter(IntEnum):
    """Where the matches of a frequent term are filtered out."""

    NOWHERE = 0
    AT_INITIAL_TOKENS = 1
    """For a name such as "Will", at positions where any word is capitalized."""
    EVERYWHERE = 2


class CandidateMatches(TokenSpans, frozen=True, kw_only=True):
    """Matches that may overlap, each with the index of its entry and a `FilterReason`."""

    entry_indices: IntArray
    filter_reasons: IntArray


class LabelSource(Protocol):
    @property
    def entry_labels(self) -> IntArray:
        """The label of each entry: a term, a pattern, or whatever else produces a match."""

    def find_matches(self, texts: Sequence[str], tokens: Tokens) -> CandidateMatches: ...


class TermSource(Struct, frozen=True, kw_only=True):
    """The dictionary's terms. Each array has shape (term_count,)."""

    trie: VariantTrie | TokenTrie
    """A `TokenTrie` only in a model of format 1."""
    entry_labels: IntArray
    required_cases: IntArray
    """The `LetterCase` that a match must at least have."""
    frequency_filters: IntArray
    """The `FrequencyFilter` of each term."""

    @classmethod
    def from_terms(cls, terms: Tokens, labels: IntArray, respellings: Respellings | None = None) -> TermSource:
        """Compile terms, with case requirements from their own spelling and no frequency filter."""
        return cls(
            trie=VariantTrie.from_terms(terms, respellings),
            entry_labels=labels,
            required_cases=compute_required_cases(terms),
            frequency_filters=np.zeros(len(labels), np.int8),
        )

    def find_matches(self, texts: Sequence[str], tokens: Tokens) -> CandidateMatches:
        is_inflected = tokens.has(INFLECTED)
        if isinstance(self.trie, VariantTrie):
            occurrences = self.trie.find_terms(tokens, include_plurals=True)
            is_inflected &= ~tokens.has(NOUN_END)
        else:
            occurrences = self.trie.find_terms(tokens)
        if not len(occurrences):
            return CandidateMatches.concatenate_rows([])
        starts, ends, term_indices = occurrences.token_starts, occurrences.token_ends, occurrences.term_indices
        filter_reasons = np.zeros(len(starts), np.int64)
        filter_reasons[is_inflected[ends - 1]] = FilterReason.INFLECTED
        # An INITIAL token raises AT_INITIAL_TOKENS to EVERYWHERE.
        frequency_filters = self.frequency_filters[term_indices] + tokens.has(INITIAL)[starts]
        filter_reasons[frequency_filters >= int(FrequencyFilter.EVERYWHERE)] = FilterReason.HIGH_FREQUENCY
        required_cases = self.required_cases[term_indices]
        is_plural = occurrences.kinds == int(MatchKind.PLURAL)
        is_name_plural = is_plural & (required_cases != int(LetterCase.LOWER))
        if np.count_nonzero(is_name_plural):
            # "NSAIDs" is the plural of an acronym, but "Williams" is another name than "William".
            last_tokens = tokens.columns["token"].select_tokens(ends[is_name_plural] - 1)
            is_name_plural[is_name_plural] = ~last_tokens.compute_mask(lambda token: token[:-1].isupper())
            required_cases[is_plural] = LetterCase.LOWER
        if np.count_nonzero(required_cases):
            filter_reasons[classify_case(tokens, starts, ends) < required_cases] = FilterReason.LETTER_CASE
        matches = CandidateMatches(
            token_starts=starts,
            token_ends=ends,
            labels=self.entry_labels[term_indices].astype(np.int64),
            entry_indices=term_indices,
            filter_reasons=filter_reasons,
        )
        if not np.count_nonzero(occurrences.kinds):
            return matches
        matches = matches.select_rows(~is_name_plural)
        return matches.select_rows(_mask_best_kinds(matches, occurrences.kinds[~is_name_plural]))


def _mask_best_kinds(matches: CandidateMatches, kinds: IntArray) -> BoolArray:
    """Return whether each match has the best `MatchKind` of its token range. One in the wrong case ranks last."""
    ranks = np.where(matches.filter_reasons == int(FilterReason.LETTER_CASE), len(MatchKind), kinds)
    range_keys, range_indices = np.unique((matches.token_starts << 32) + matches.lengths, return_inverse=True)
    best_ranks = np.full(len(range_keys), len(MatchKind))
    np.minimum.at(best_ranks, range_indices, ranks)
    is_best: BoolArray = ranks == best_ranks[range_indices]
    return is_best


def classify_case(tokens: Tokens, token_starts: IntArray, token_ends: IntArray) -> IntArray:
    """Return the `LetterCase` of each token range: LOWER with no upper-case letter, UPPER with no lower-case one."""
    column = tokens.columns["token"]
    has_upper = sum_in_ranges(column.has_upper_case, token_starts, token_ends) > 0
    has_lower = sum_in_ranges(column.has_lower_case, token_starts, token_ends) > 0
    cases: IntArray = has_upper * np.where(has_lower, int(LetterCase.CAPITALIZED), int(LetterCase.UPPER))
    return cases


def compute_required_cases(terms: Tokens) -> IntArray:
    """An acronym requires upper case, and a one-word name a capital. A longer name is unambiguous in any case."""
    starts, ends = terms.text_offsets[:-1], terms.text_offsets[1:]
    column = terms.columns["token"]
    cases = classify_case(terms, starts, ends)
    letter_counts = sum_in_ranges(column.measure(lambda token: len(token) if token.isalpha() else 0), starts, ends)
    word_counts = sum_in_ranges(terms.has(OPENS) & column.compute_mask(str.isalnum), starts, ends)
    required_cases = np.zeros(terms.text_count, np.int8)
    required_cases[(cases != LetterCase.LOWER) & (word_counts == 1)] = LetterCase.CAPITALIZED
    required_cases[(cases == LetterCase.UPPER) & (letter_counts <= _MAX_ACRONYM_LETTERS)] = LetterCase.UPPER
    return required_cases


class PatternSource(Struct, frozen=True, kw_only=True, dict=True):
    """The dictionary's regular expressions. They search a text's NFC form, and a match is widened to whole tokens."""

    patterns: list[str]
    entry_labels: IntArray

    @cached_property
    def _compiled_patterns(self) -> list[Any]:
        import regex

        return [regex.compile(pattern) for pattern in self.patterns]

    def find_matches(self, texts: Sequence[str], tokens: Tokens) -> CandidateMatches:
        rows = []
        for text_index, text in enumerate(texts):
            offsets: Sequence[int] = range(len(text))
            if not unicodedata.is_normalized("NFC", text):
                text_tokens = slice(*tokens.text_offsets[text_index : text_index + 2])
                text, offsets = _compose_text(
                    text, np.union1d(tokens.starts[text_tokens], tokens.ends[text_tokens]).tolist()
                )
            for pattern_index, pattern in enumerate(self._compiled_patterns):
                try:
                    for match in pattern.finditer(text, timeout=limits.PATTERN_TIMEOUT_SECONDS):
                        if match.end() > match.start():
                            rows.append(
                                (text_index, offsets[match.start()], offsets[match.end() - 1] + 1, pattern_index)
                            )
                except TimeoutError:
                    raise InputError(
                        f"The pattern {pattern.pattern} was stopped after {limits.PATTERN_TIMEOUT_SECONDS:g} s "
                        f"on the text {text[:40]!r}. Rewrite it without nested quantifiers such as (a+)+."
                    ) from None
        text_indices, starts, ends, pattern_indices = np.array(rows, np.int64).reshape(-1, 4).T
        token_starts, token_ends = tokens.find_covering_tokens(text_indices, starts, ends)
        matches = CandidateMatches(
            token_starts=token_starts,
            token_ends=token_ends,
            labels=self.entry_labels[pattern_indices].astype(np.int64),
            entry_indices=pattern_indices,
            filter_reasons=np.zeros(len(rows), np.int64),
        )
        return matches.select_rows(token_ends > token_starts)


def _compose_text(text: str, token_boundaries: list[int]) -> tuple[str, list[int]]:
    """Return the text in NFC, and for each of its characters an offset inside the same token of the original."""
    ranges = pairwise([0, *token_boundaries, len(text)])
    parts = [(start, unicodedata.normalize("NFC", text[start:end])) for start, end in ranges]
    return "".join(part for _, part in parts), [start for start, part in parts for _ in part]
