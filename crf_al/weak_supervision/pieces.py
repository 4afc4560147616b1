"""The matcher's view of tokens: pieces with folded spelling, each of which keeps the range of its tokens."""

from __future__ import annotations

import zlib
from enum import IntEnum
from functools import cached_property

import numpy as np
from msgspec import Struct

from crf_al.arrays import BoolArray, IntArray, concatenate_ranges
from crf_al.folding import fold_token
from crf_al.tokens import CLOSES, CONTINUATION, NOUN_END, OPENS, SPACED, Column, Tokens

_HANGUL_JAMO = range(0x1100, 0x1200)
_KANA_VOICING_MARKS = "\u3099\u309a"
_MAX_ABBREVIATION_LETTERS = 2


class Gap(IntEnum):
    """What separates a piece from the previous one. The values are part of the model format."""

    NONE = 0
    SPACE = 1
    HYPHEN = 2
    DASH = 3
    """A hyphen with white space next to it."""
    REQUIRED_NONE = 4
    """In a term only: a space would change the meaning, as in "A4" and ".NET"."""


class Pieces(Struct, frozen=True, kw_only=True, dict=True):
    """Usually a piece is a token. "½" has three pieces, and a word split by a zero-width space has one.

    The arrays after `text_offsets` have shape (piece_count,).
    """

    column: Column
    """The folded strings. Its values may have duplicates."""
    text_offsets: IntArray
    token_starts: IntArray
    token_ends: IntArray
    flags: IntArray
    spelling_hashes: IntArray
    """A hash of the original token if folding changed it or it is a hyphen, and otherwise 0."""

    @classmethod
    def from_tokens(cls, tokens: Tokens) -> Pieces:
        words, token_starts, token_ends, flags = _join_continuations(tokens)
        values = words.values.copy()
        value_starts = np.arange(len(values), dtype=np.int32)
        piece_counts = np.ones(len(values), np.int32)
        value_hashes = np.zeros(len(values), np.uint32)
        for index, word in enumerate(words.values):
            if word.isascii() and (word.isalpha() or word.isdigit()):
                continue
            pieces = fold_token(word)
            if pieces != (word,) or word == "-":
                value_hashes[index] = zlib.crc32(word.encode(errors="surrogatepass"))
            if len(pieces) == 1:
                values[index] = pieces[0]
            else:
                value_starts[index] = len(values)
                piece_counts[index] = len(pieces)
                values += pieces
        ids = words.ids
        hashes = value_hashes.take(ids)
        if len(values) > len(words.values):
            counts = piece_counts.take(ids)
            ids = concatenate_ranges(value_starts[ids], value_starts[ids] + counts)
            token_starts, token_ends, flags, hashes = (
                array.repeat(counts) for array in (token_starts, token_ends, flags, hashes)
            )
            # A match covers whole tokens.
            inner_starts = (token_starts[1:] == token_starts[:-1]).nonzero()[0] + 1
            flags[inner_starts] &= ~np.uint16(OPENS | SPACED)
            flags[inner_starts - 1] &= ~np.uint16(CLOSES | NOUN_END)
        return cls(
            column=Column(ids, values),
            text_offsets=token_starts.searchsorted(tokens.text_offsets),
            token_starts=token_starts,
            token_ends=token_ends,
            flags=flags,
            spelling_hashes=hashes,
        )

    def __len__(self) -> int:
        return len(self.flags)

    def has_flag(self, flag: int) -> BoolArray:
        return (self.flags & flag).astype(np.bool_)

    @cached_property
    def _first_characters(self) -> IntArray:
        return np.array(self.column.values, "U1").view(np.uint32).take(self.column.ids)

    @cached_property
    def _lengths(self) -> IntArray:
        return self.column.measure(len)

    @cached_property
    def _is_first(self) -> BoolArray:
        """Whether each piece starts a text, with shape (piece_count + 1,)."""
        is_first = np.zeros(len(self) + 1, np.bool_)
        is_first[self.text_offsets] = True
        return is_first

    def _mask_characters(self, characters: str) -> BoolArray:
        mask: BoolArray = self._first_characters == ord(characters[0])
        for character in characters[1:]:
            mask |= self._first_characters == ord(character)
        return mask

    def _mask_character_range(self, first: int, last: int) -> BoolArray:
        return (self._first_characters >= first) & (self._first_characters <= last)

    @cached_property
    def _is_digit(self) -> BoolArray:
        return self._mask_character_range(ord("0"), ord("9"))

    @cached_property
    def _is_latin(self) -> BoolArray:
        return self._mask_character_range(ord("a"), ord("z"))

    @cached_property
    def is_optional_hyphen(self) -> BoolArray:
        """Whether each piece is a single hyphen inside its text, and so equivalent to a space."""
        is_hyphen = self._mask_characters("-")
        if not np.count_nonzero(is_hyphen):
            return is_hyphen
        is_inner = ~self._is_first[:-1] & ~self._is_first[1:]
        mask: BoolArray = is_hyphen & is_inner & ~_get_previous(is_hyphen) & ~_get_next(is_hyphen)
        return mask

    def compute_gaps(self) -> IntArray:
        """Return the `Gap` before each piece, of which an optional hyphen is a part."""
        is_spaced = self.has_flag(SPACED)
        # Pretokenized text writes "1,25" as "1 , 25".
        is_in_number = self._is_digit & _get_previous(is_spaced & self._mask_characters(".,"))
        gaps: IntArray = (is_spaced & ~is_in_number).astype(np.int8)
        hyphens = self.is_optional_hyphen.nonzero()[0]
        gaps[hyphens + 1] = np.where(gaps[hyphens] | gaps[hyphens + 1], int(Gap.DASH), int(Gap.HYPHEN))
        return gaps

    def compute_term_gaps(self) -> IntArray:
        """Return `compute_gaps()` with REQUIRED_NONE, for pieces whose texts are terms."""
        gaps = self.compute_gaps()
        is_first = self._is_first[:-1]
        is_period = self._mask_characters(".")
        is_long_word = self._is_latin & (self._lengths > _MAX_ABBREVIATION_LETTERS)
        follows_initial = _get_previous(is_first & self._is_latin & (self._lengths == 1))
        is_space_significant = (
            (follows_initial & (self._is_digit | self._mask_characters("+#*-")))  # "A4", "C#"
            | _get_previous(is_period & (is_first | _get_previous(is_long_word)))  # ".NET", "Node.js"
            | (self._is_digit & _get_previous(self._mask_characters(".,") & _get_previous(self._is_digit)))  # "2.5"
        )
        gaps[is_space_significant & (gaps == int(Gap.NONE))] = Gap.REQUIRED_NONE
        return gaps

    def compute_match_boundaries(self) -> tuple[BoolArray, BoolArray]:
        """Return whether a match may start with each piece, and whether it may end with it."""
        can_open = self.has_flag(OPENS)
        can_close = self.has_flag(CLOSES | NOUN_END)
        is_attached = ~self.has_flag(SPACED)
        # Whether a piece belongs to the same number or word as the previous one.
        is_bound = np.zeros(len(self), np.bool_)
        if np.count_nonzero(self._first_characters > ord("~")):
            # Korean analyzers take the list dot and lone jamo, as in "ㅋㅋ", for parts of a word.
            is_jamo = self._mask_character_range(_HANGUL_JAMO[0], _HANGUL_JAMO[-1]) & (self._lengths == 1)
            is_separator = is_jamo | self._mask_characters("·")
            starts_token = self.token_starts != np.append(-1, self.token_starts[:-1])
            can_open |= _get_previous(is_separator) & starts_token
            can_close |= _get_next(is_separator & starts_token)
            is_bound |= self._mask_characters(_KANA_VOICING_MARKS) & is_attached

        if not np.count_nonzero(is_attached):
            return can_open, can_close
        is_sign = self._mask_characters("+#") & is_attached
        if not (is_bound | is_sign | (is_attached & (self._is_digit | self._is_latin))).any():
            return can_open, can_close
        follows_digit = _get_previous(self._is_digit) & is_attached
        follows_word = follows_digit | (_get_previous(self._is_latin) & is_attached)
        precedes_digit = _get_next(self._is_digit & is_attached)
        precedes_letter = _get_next(self._is_latin & is_attached)
        is_period = self._mask_characters(".")
        is_infix = follows_digit & precedes_digit & self._mask_characters(".,/:")  # "2.5", "1/2"
        is_ampersand = self._mask_characters("&") & follows_word & precedes_letter
        if is_ampersand.any():
            is_short = self._lengths <= _MAX_ABBREVIATION_LETTERS
            is_infix |= is_ampersand & _get_previous(is_short) & _get_next(is_short)  # "R&D", not "salt&pepper"
        is_bound |= is_infix | _get_previous(is_infix | (is_period & ~is_attached & precedes_digit))  # ".5"
        if (is_inner_period := is_period & follows_word & precedes_letter).any():
            is_initial = self._is_latin & (self._lengths == 1) & _get_next(is_period & is_attached)
            is_acronym_period = is_inner_period & _get_previous(is_initial) & _get_next(is_initial)  # "U.S.A."
            is_bound |= is_acronym_period | _get_previous(is_acronym_period)
        if is_sign.any():
            is_suffix = is_sign & follows_word & ~precedes_letter  # "C++", not "Python+Django"
            is_bound |= is_suffix | (is_sign & _get_previous(is_suffix))
        can_open &= ~is_bound & ~is_inner_period  # ".net" in "example.net"
        can_close &= ~_get_next(is_bound)
        return can_open, can_close


def _get_previous(mask: BoolArray) -> BoolArray:
    """Return the value of the previous piece, even if that is in the previous text."""
    shifted = np.zeros(len(mask), np.bool_)
    shifted[1:] = mask[:-1]
    return shifted


def _get_next(mask: BoolArray) -> BoolArray:
    return _get_previous(mask[::-1])[::-1]


def _join_continuations(tokens: Tokens) -> tuple[Column, IntArray, IntArray, IntArray]:
    """Return the case-folded words, with their token starts, token ends and flags."""
    is_continuation = tokens.has(CONTINUATION)
    if not np.count_nonzero(is_continuation):
        boundaries = np.arange(len(tokens) + 1, dtype=np.int32)
        return tokens.folded, boundaries[:-1], boundaries[1:], tokens.flags
    starts = (~is_continuation).nonzero()[0]
    ends = np.append(starts[1:], len(tokens))
    ids, values = tokens.folded.ids, tokens.folded.values
    is_joined = ends - starts > 1
    joined_words = [
        "".join(map(values.__getitem__, ids[start:end].tolist()))
        for start, end in zip(starts[is_joined].tolist(), ends[is_joined].tolist(), strict=True)
    ]
    word_ids = ids[starts]
    word_ids[is_joined] = len(values) + np.arange(len(joined_words))
    words = Column(word_ids, values + joined_words)
    flags = (tokens.flags[starts] & ~np.uint16(CLOSES)) | (tokens.flags[ends - 1] & CLOSES)
    return words, starts, ends, flags
