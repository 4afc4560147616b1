"""Mapping new texts to the letter case (truecasing) and the closing punctuation of the training corpus.

A case mask has bit i set if character i of a word is a capital. With all bits set, the word is in upper case.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from itertools import filterfalse
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.arrays import (
    Array,
    Arrays,
    BoolArray,
    FloatArray,
    IntArray,
    compact_ids,
    compute_offsets,
    search_sorted_keys,
    sort_unique,
    sum_in_ranges,
)
from crf_al.features.extractor import hash_strings
from crf_al.tokens import FUNCTION, INITIAL, NAME, Column, Tokens
from crf_al.weak_supervision.aggregation import Matches
from crf_al.weak_supervision.sources import TermSource

if TYPE_CHECKING:
    from crf_al.config import NormalizationConfig

_MASK_BITS = 15
_LOWER_CASE_MASK = 0
_CAPITALIZED_MASK = 1
_UPPER_CASE_MASK = (1 << _MASK_BITS) - 1
_MIN_BIGRAM_HASH = 2**32
_CLOSING_MARKS = frozenset(".!?…,;:~。！？؟।")


class TextNormalizer(Struct, frozen=True, kw_only=True):
    """Corpus statistics of letter case and closing punctuation. Words are stored only as hashes."""

    case_keys: IntArray
    """The sorted hashes of all words, and of the bigrams in which a word has another case than usual."""
    case_masks: IntArray
    """The most frequent case mask for each of `case_keys`, followed by the mask for unknown words."""
    capitalizes_initial_tokens: bool
    is_corpus_uniform: bool
    """Whether the corpus has almost no mixed-case text. If so, every text is truecased."""
    closing_mark_hashes: IntArray
    """The sorted hashes of the marks that often end a text of the corpus."""

    @classmethod
    def from_corpus(cls, corpus: Tokens, config: NormalizationConfig) -> TextNormalizer:
        is_uniform_text = _find_uniform_texts(corpus)
        has_case = corpus.folded.compute_mask(str.islower)
        masks = corpus.columns["token"].measure(_compute_case_mask)[has_case]
        is_initial = corpus.has(INITIAL)[has_case]
        is_informative = ~is_initial & ~is_uniform_text[corpus.text_indices[has_case]]
        weights = np.where(
            masks == _LOWER_CASE_MASK, config.uninformative_lower_case_weight, config.uninformative_capital_weight
        )
        weights[is_informative] = 1
        word_hashes = _hash_words(corpus)
        spellings = corpus.columns["token"].ids[has_case]
        _, spelling_ids = compact_ids(spellings, len(corpus.columns["token"].values))
        example_tokens = np.zeros(spelling_ids.max(initial=-1) + 1, np.int64)
        example_tokens[spelling_ids] = np.arange(len(spelling_ids))
        word_keys, word_masks, spelling_rows = _find_most_frequent_masks(
            word_hashes[has_case][example_tokens], masks[example_tokens], np.bincount(spelling_ids, weights)
        )
        word_rows = spelling_rows[spelling_ids]
        # Only a word that sometimes has another case than usual can have an exception.
        has_variant = np.bincount(word_rows, is_informative & (masks != word_masks[word_rows])) > 0
        is_variable = is_informative & has_variant[word_rows]
        variable_tokens = has_case.nonzero()[0][is_variable]
        bigram_hashes = np.concatenate([hashes[variable_tokens] for hashes in _hash_bigrams(corpus, word_hashes)])
        bigram_keys, bigram_masks, bigram_rows = _find_most_frequent_masks(
            bigram_hashes, np.tile(masks[is_variable], 2)
        )
        is_exception = np.zeros(len(bigram_keys), np.bool_)
        is_exception[bigram_rows] = bigram_masks[bigram_rows] != np.tile(word_masks[word_rows[is_variable]], 2)
        # Unknown words resemble the words that occur once.
        singleton_weights = weights * (np.bincount(word_rows)[word_rows] == 1)
        singleton_weights[masks == _CAPITALIZED_MASK] *= config.unknown_capital_bias
        unknown_mask = np.bincount(masks, singleton_weights, minlength=1).argmax()
        mark_indices = _find_closing_marks(corpus)
        if len(sort_unique(corpus.text_indices[mark_indices])) < config.min_closed_text_fraction * corpus.text_count:
            mark_indices = mark_indices[:0]
        mark_hashes, mark_counts = np.unique(word_hashes[mark_indices], return_counts=True)
        min_text_count = config.min_text_fraction * corpus.text_count
        return cls(
            case_keys=np.append(word_keys, bigram_keys[is_exception]),
            case_masks=np.concatenate([word_masks, bigram_masks[is_exception], [unknown_mask]]).astype(np.int16),
            capitalizes_initial_tokens=bool(
                2 * np.count_nonzero(masks[is_initial] & _CAPITALIZED_MASK) > is_initial.sum()
            ),
            is_corpus_uniform=bool(np.count_nonzero(~is_uniform_text) < min_text_count),
            closing_mark_hashes=mark_hashes[mark_counts >= min_text_count],
        )

    def restore_case(self, tokens: Tokens, terms: TermSource) -> Tokens:
        """Return the tokens with the corpus's letter case, in each text whose own case is uniform."""
        is_selected_text = (
            np.ones(tokens.text_count, np.bool_) if self.is_corpus_uniform else _find_uniform_texts(tokens)
        )
        if not np.count_nonzero(is_selected_text):
            return tokens
        is_selected = is_selected_text[tokens.text_indices]
        selected_tokens = tokens if is_selected.all() else tokens.select_tokens(is_selected)
        has_case = selected_tokens.folded.compute_mask(str.islower)
        masks = self._predict_masks(selected_tokens, terms, has_case)[has_case]
        token_indices = is_selected.nonzero()[0][has_case]
        column = tokens.columns["token"]
        may_change = (masks != _LOWER_CASE_MASK) | column.has_upper_case[token_indices]
        if not np.count_nonzero(may_change):
            return tokens
        masks = masks[may_change]
        token_indices = token_indices[may_change]
        pairs, pair_ids = np.unique(
            column.ids[token_indices].astype(np.int64) << _MASK_BITS | masks, return_inverse=True
        )
        new_values = [
            _apply_case_mask(column.values[pair >> _MASK_BITS], pair & _UPPER_CASE_MASK) for pair in pairs.tolist()
        ]
        if new_values == [column.values[pair >> _MASK_BITS] for pair in pairs.tolist()]:
            return tokens
        value_ids = column.ids.copy()
        value_ids[token_indices] = len(column.values) + pair_ids
        flags = tokens.flags.copy()
        flags[token_indices] = (flags[token_indices] | NAME) - NAME * (masks == _LOWER_CASE_MASK)
        # The two calls drop the unused values and merge the duplicate ones.
        column = Column(value_ids, column.values + new_values).select_tokens(slice(None)).map_values(str)
        return tokens.replace_case(column, flags)

    def _predict_masks(self, tokens: Tokens, terms: TermSource, has_case: BoolArray) -> IntArray:
        value_hashes = hash_strings(tokens.folded.values)
        word_rows = search_sorted_keys(self.case_keys, value_hashes).take(tokens.folded.ids)
        masks: IntArray = self.case_masks.take(word_rows)
        is_unknown = word_rows == len(self.case_keys)
        if np.count_nonzero(is_unknown & has_case) and terms.required_cases.any():
            # A term that does not occur in the corpus gets the case that it requires in order to match.
            required_cases = np.zeros(len(tokens), np.int8)
            occurrences = terms.trie.find_terms(tokens)
            np.maximum.at(required_cases, occurrences.token_starts, terms.required_cases[occurrences.term_indices])
            required_masks = np.array([self.case_masks[-1], _CAPITALIZED_MASK, _UPPER_CASE_MASK])
            masks[is_unknown] = required_masks[required_cases[is_unknown]]
        if len(self.case_keys) and self.case_keys[-1] >= _MIN_BIGRAM_HASH:
            for hashes in _hash_bigrams(tokens, value_hashes.take(tokens.folded.ids)):
                rows = search_sorted_keys(self.case_keys, hashes)
                masks = np.where(rows < len(self.case_keys), self.case_masks[rows], masks)
        masks |= tokens.has(INITIAL) & self.capitalizes_initial_tokens
        return masks

    def strip_closing_marks(self, tokens: Tokens, matches: Matches) -> tuple[Tokens, Matches]:
        """Remove the closing marks that are rare in the corpus and outside every match. A span would absorb them."""
        mark_indices = _find_closing_marks(tokens)
        if not len(mark_indices):
            return tokens, matches
        marks = [tokens.folded.values[value_id] for value_id in tokens.folded.ids[mark_indices].tolist()]
        mark_rows = search_sorted_keys(self.closing_mark_hashes, hash_strings(marks))
        rare_indices = mark_indices[mark_rows == len(self.closing_mark_hashes)]
        if not len(rare_indices):
            return tokens, matches
        is_retained = np.ones(len(tokens), np.bool_)
        is_retained[rare_indices] = False
        is_retained[matches.token_indices] = True
        new_indices = compute_offsets(is_retained)
        return tokens.select_tokens(is_retained), replace(
            matches, token_starts=new_indices[matches.token_starts], token_ends=new_indices[matches.token_ends]
        )

    def to_arrays(self) -> Arrays:
        return {
            "case_keys": self.case_keys,
            "case_masks": self.case_masks,
            "capitalizes_initial_tokens": np.array(self.capitalizes_initial_tokens),
            "is_corpus_uniform": np.array(self.is_corpus_uniform),
            "closing_mark_hashes": self.closing_mark_hashes,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> TextNormalizer:
        return cls(
            case_keys=arrays["case_keys"],
            case_masks=arrays["case_masks"],
            capitalizes_initial_tokens=bool(arrays["capitalizes_initial_tokens"]),
            is_corpus_uniform=bool(arrays["is_corpus_uniform"]),
            closing_mark_hashes=arrays["closing_mark_hashes"],
        )


def _compute_case_mask(token: str) -> int:
    if token == token.lower():
        return _LOWER_CASE_MASK
    if len(token) > 1 and token.isupper():
        return _UPPER_CASE_MASK
    return sum(1 << index for index, character in enumerate(token[: _MASK_BITS - 1]) if character.isupper())


def _apply_case_mask(token: str, mask: int) -> str:
    if mask == _LOWER_CASE_MASK:
        return token.lower()
    if mask == _UPPER_CASE_MASK:
        return token.upper()
    return "".join(
        character.upper() if mask >> index & 1 else character for index, character in enumerate(token.lower())
    )


def _find_uniform_texts(tokens: Tokens) -> BoolArray:
    """Return whether each text is in lower case, is in upper case, or capitalizes even its function words."""

    def mark_texts(token_mask: BoolArray) -> BoolArray:
        has_token = np.zeros(tokens.text_count, np.bool_)
        has_token[tokens.text_indices[token_mask]] = True
        return has_token

    column = tokens.columns["token"]
    has_upper, has_lower = column.has_upper_case, column.has_lower_case
    has_capitalized_function_word = mark_texts(has_upper & tokens.has(FUNCTION) & ~tokens.has(INITIAL))
    is_title_case = has_capitalized_function_word & ~mark_texts(has_lower & ~has_upper)
    return ~mark_texts(has_upper) | ~mark_texts(has_lower) | is_title_case


def _hash_words(tokens: Tokens) -> IntArray:
    """Return a hash below 2**32 of each case-folded token."""
    return hash_strings(tokens.folded.values).take(tokens.folded.ids)


def _hash_bigrams(tokens: Tokens, word_hashes: IntArray) -> list[IntArray]:
    """Return hashes of at least _MIN_BIGRAM_HASH, of each token with the previous one and with the next one."""
    return [
        (word_hashes * 1_000_003 + tokens.shift_values(word_hashes, offset) * (31 + offset) + offset) % (2**32 - 5)
        + _MIN_BIGRAM_HASH
        for offset in (-1, 1)
    ]


def _find_most_frequent_masks(
    keys: IntArray, masks: IntArray, weights: FloatArray | None = None
) -> tuple[IntArray, IntArray, IntArray]:
    """Return the sorted distinct `keys`, the mask with the largest total weight for each, and the inverse indices."""
    pairs, pair_ids = np.unique(keys << _MASK_BITS | masks, return_inverse=True)
    pairs_by_weight = pairs[(-np.bincount(pair_ids, weights)).argsort(kind="stable")]
    distinct_keys, first_rows = np.unique(pairs_by_weight >> _MASK_BITS, return_index=True)
    return (
        distinct_keys,
        pairs_by_weight[first_rows] & _UPPER_CASE_MASK,
        distinct_keys.searchsorted(pairs >> _MASK_BITS)[pair_ids],
    )


def _find_closing_marks(tokens: Tokens) -> IntArray:
    """Return the indices of the punctuation marks and emoji at the end of each text."""
    marks = set(filter(_is_closing_mark, filterfalse(str.isalnum, tokens.folded.values)))
    if not marks:
        return np.zeros(0, np.int64)
    is_mark = tokens.folded.compute_mask(marks.__contains__)
    mark_indices = is_mark.nonzero()[0]
    text_ends = tokens.text_offsets[1:][tokens.text_indices[mark_indices]]
    closing_indices: IntArray = mark_indices[sum_in_ranges(~is_mark, mark_indices, text_ends) == 0]
    return closing_indices


def _is_closing_mark(token: str) -> bool:
    # Emoji are symbols from U+2300 on, or code points that this Python's Unicode tables do not have yet.
    return token in _CLOSING_MARKS or (token[0] >= "\u2300" and unicodedata.category(token[0]) in ("So", "Cn"))
