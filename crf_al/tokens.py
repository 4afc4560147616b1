"""The tokens of many texts as columnar arrays, and the tokenizer protocol. Plug-ins use this module."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.arrays import (
    Array,
    Arrays,
    BoolArray,
    IntArray,
    compact_ids,
    compute_offsets,
    concatenate_ranges,
    pack_strings,
    unpack_strings,
)
from crf_al.text import fold_case

# The bits of `Tokens.flags`.
SPACED = 1  # White space, or the start of the text, precedes the token.
WORD = 2  # The token starts a word. In Korean, a word is an eojeol and a token is a syllable.
OPENS = 4  # A match may start with the token.
CLOSES = 8  # A match may end with the token.
INFLECTED = 16  # The token is part of a conjugated word, so a match that ends with it is filtered out.
NAME = 32  # The token looks like part of a proper name.
INITIAL = 64  # Any word is capitalized at this position, so the token's case is uninformative.
UNIT = 128  # The token starts a unit of meaning: a word, or in Korean a morpheme.
FUNCTION = 256  # The token is a function word or punctuation, and unlikely to be part of an entity.
# Features and the dictionaries of model format 1 ignore the bits below.
CONTINUATION = 512  # Only zero-width spaces separate the token from the previous part of its word.
NOUN_END = 1024  # A match may end with the token and is not filtered out, whatever CLOSES and INFLECTED say.
PLURAL = 2048  # The token may be a regular plural in -s, -es or -ies, so it matches its singular too.

# The "spacing" column as a function of the flags. Its strings are features, and so part of the model format.
_SPACING_VALUES = [
    f"{spacing}{position}{word_class}"
    for word_class in ("", " function")
    for position in ("", " initial")
    for spacing in ("joined", "spaced")
]
_SPACING_IDS = np.array(
    [(flags & SPACED) + 2 * bool(flags & INITIAL) + 4 * bool(flags & FUNCTION) for flags in range(2 * FUNCTION)],
    np.int32,
)


class Column(Struct, frozen=True, dict=True):
    """A dictionary-encoded string for each token: token t has `values[ids[t]]`."""

    ids: IntArray
    values: list[str]

    @classmethod
    def of(cls, strings: Iterable[str]) -> Column:
        """Encode one string for each token."""
        string_ids: dict[str, int] = defaultdict(itertools.count().__next__)
        return cls(np.fromiter(map(string_ids.__getitem__, strings), np.int32), list(string_ids))

    @classmethod
    def concatenate_columns(cls, columns: Sequence[Column]) -> Column:
        merged = cls.of(itertools.chain.from_iterable(column.values for column in columns))
        value_offsets = compute_offsets([len(column.values) for column in columns])
        ids = [merged.ids[offset:][column.ids] for offset, column in zip(value_offsets, columns, strict=False)]
        return cls(np.concatenate(ids), merged.values)

    def map_values(self, function: Callable[[str], str]) -> Column:
        return self.replace_values(list(map(function, self.values)))

    def replace_values(self, values: list[str]) -> Column:
        """Return the column in which `values[i]` stands for `self.values[i]`. Equal strings get one id."""
        if values == self.values and len(set(values)) == len(values):
            return self
        encoded = Column.of(values)
        return Column(encoded.ids.take(self.ids), encoded.values)

    def measure(self, function: Callable[[str], int]) -> IntArray:
        """Return `function(string)` for each token, calling it once for each distinct string."""
        return np.fromiter(map(function, self.values), np.int32, len(self.values)).take(self.ids)

    def compute_mask(self, predicate: Callable[[str], bool]) -> BoolArray:
        """Return whether the string of each token satisfies `predicate`."""
        return np.fromiter(map(predicate, self.values), np.bool_, len(self.values)).take(self.ids)

    @cached_property
    def has_upper_case(self) -> BoolArray:
        """Whether the string of each token has an upper-case letter."""
        return self._mask_changed_values(str.lower)

    @cached_property
    def has_lower_case(self) -> BoolArray:
        return self._mask_changed_values(str.upper)

    def _mask_changed_values(self, function: Callable[[str], str]) -> BoolArray:
        return np.fromiter(map(operator.ne, self.values, map(function, self.values)), np.bool_).take(self.ids)

    def select_tokens(self, token_indices: IntArray | BoolArray | slice) -> Column:
        used_ids, ids = compact_ids(self.ids[token_indices], len(self.values))
        return Column(ids, list(map(self.values.__getitem__, used_ids.tolist())))

    def strings(self) -> list[str]:
        """Return the string of each token."""
        return list(map(self.values.__getitem__, self.ids.tolist()))


class Tokens(Struct, frozen=True, dict=True):
    """The tokens of a list of texts. Text i has the tokens from `text_offsets[i]` to `text_offsets[i + 1]`.

    `starts`, `ends` and `flags` have shape (token_count,); the first two are character offsets into the original
    text. `columns` holds normalized strings: always "token", and those that a language's extractors read.
    """

    text_offsets: IntArray
    starts: IntArray
    ends: IntArray
    flags: IntArray
    columns: Mapping[str, Column]

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def text_count(self) -> int:
        return len(self.text_offsets) - 1

    @cached_property
    def text_lengths(self) -> IntArray:
        """The number of tokens in each text."""
        text_lengths: IntArray = self.text_offsets[1:] - self.text_offsets[:-1]
        return text_lengths

    @cached_property
    def text_indices(self) -> IntArray:
        """The index of each token's text."""
        return np.arange(self.text_count, dtype=np.int32).repeat(self.text_lengths)

    @cached_property
    def folded(self) -> Column:
        """The case-folded tokens."""
        column = self.columns["token"]
        # Tokens contain no line feed, so one call can fold all of them.
        return column.replace_values(fold_case("\n".join(column.values)).split("\n") if column.values else [])

    def get_column(self, name: str) -> Column:
        """Return a stored column, or one of the derived columns "folded" and "spacing"."""
        if name == "spacing":
            return Column(_SPACING_IDS.take(self.flags & (len(_SPACING_IDS) - 1)), _SPACING_VALUES)
        return self.folded if name == "folded" else self.columns[name]

    def has(self, flag: int) -> BoolArray:
        """Return whether each token has any of the bits of `flag`."""
        return (self.flags & flag).astype(np.bool_)

    def marking(self, flag: int, mask: BoolArray) -> Tokens:
        """Return a copy in which the tokens of `mask` have `flag`."""
        return self._replace_fields(flags=self.flags | (mask * flag).astype(self.flags.dtype))

    def clearing(self, flag: int, mask: BoolArray) -> Tokens:
        """Return a copy in which the tokens of `mask` do not have `flag`."""
        return self._replace_fields(flags=self.flags & ~(mask * flag).astype(self.flags.dtype))

    def adding(self, columns: Mapping[str, Column]) -> Tokens:
        """Return a copy with these additional columns."""
        return self._replace_fields(columns={**self.columns, **columns})

    def select_tokens(self, is_selected: BoolArray) -> Tokens:
        """Return the same texts with only the tokens of `is_selected`."""
        tokens = Tokens(
            text_offsets=compute_offsets(is_selected)[self.text_offsets],
            starts=self.starts[is_selected],
            ends=self.ends[is_selected],
            flags=self.flags[is_selected],
            columns={name: column.select_tokens(is_selected) for name, column in self.columns.items()},
        )
        vars(tokens)["folded"] = self.folded.select_tokens(is_selected)
        return tokens

    def replace_case(self, token_column: Column, flags: IntArray) -> Tokens:
        """Return a copy with other flags, and a "token" column that differs only in letter case."""
        return self._replace_fields(flags=flags, columns={**self.columns, "token": token_column})

    def _replace_fields(self, **changes: Any) -> Tokens:
        tokens = replace(self, **changes)
        vars(tokens).update(vars(self))  # The cached properties are still valid.
        return tokens

    def select_texts(self, text_indices: IntArray) -> Tokens:
        first_tokens = self.text_offsets[text_indices]
        end_tokens = self.text_offsets[text_indices + 1]
        token_indices = concatenate_ranges(first_tokens, end_tokens)
        return Tokens(
            text_offsets=compute_offsets(end_tokens - first_tokens),
            starts=self.starts[token_indices],
            ends=self.ends[token_indices],
            flags=self.flags[token_indices],
            columns={name: column.select_tokens(token_indices) for name, column in self.columns.items()},
        )

    def neighbours(self, offset: int, step: int = 0) -> IntArray:
        """Return the index of the token `offset` positions from each token, or `len(self)` outside its text.

        With `step` set to WORD or UNIT, `offset` counts those, and the result is the first token of one.
        """
        if step:
            is_step_start = self.has(step)
            step_starts = np.append(is_step_start.nonzero()[0], len(self))
            step_indices = is_step_start.cumsum() + (offset - 1)
            indices = np.where(step_indices < 0, -1, step_starts.take(step_indices, mode="clip"))
        else:
            indices = np.arange(offset, len(self) + offset)
        if offset < 0:
            indices[indices < self.text_offsets[:-1].repeat(self.text_lengths)] = len(self)
        elif offset > 0:
            indices[indices >= self.text_offsets[1:].repeat(self.text_lengths)] = len(self)
        return indices

    def shift_values(self, values: Array, offset: int, default: int = 0) -> Array:
        """Return, for each token, the value of the token `offset` positions away, or `default` outside its text."""
        if abs(offset) != 1:
            return np.append(values, values.dtype.type(default)).take(self.neighbours(offset))
        # Element i is the value before token i, or the value after token i - 1. Slices need no index for each token.
        shifted = np.empty(len(values) + 1, values.dtype)
        shifted[slice(1, None) if offset < 0 else slice(-1)] = values
        shifted[self.text_offsets] = default
        return shifted[:-1] if offset < 0 else shifted[1:]

    def find_covering_tokens(
        self, text_indices: IntArray, starts: IntArray, ends: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Return the start and end index of the tokens that overlap each character range of the given texts."""
        token_bases = self.text_indices.astype(np.int64) << 32
        query_bases = text_indices.astype(np.int64) << 32
        token_starts = (token_bases + self.ends).searchsorted(query_bases + starts, "right")
        token_ends = (token_bases + self.starts).searchsorted(query_bases + ends)
        return token_starts, token_ends

    @classmethod
    def concatenate_texts(cls, parts: Sequence[Tokens]) -> Tokens:
        return cls(
            text_offsets=compute_offsets(np.concatenate([part.text_lengths for part in parts])),
            starts=np.concatenate([part.starts for part in parts]),
            ends=np.concatenate([part.ends for part in parts]),
            flags=np.concatenate([part.flags for part in parts]),
            columns={
                name: Column.concatenate_columns([part.columns[name] for part in parts]) for name in parts[0].columns
            },
        )

    def to_arrays(self) -> Arrays:
        arrays = {"text_offsets": self.text_offsets, "starts": self.starts, "ends": self.ends, "flags": self.flags}
        for name, column in self.columns.items():
            arrays |= {f"ids.{name}": column.ids, f"values.{name}": pack_strings(column.values)}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Tokens:
        names = [key.removeprefix("ids.") for key in arrays if key.startswith("ids.")]
        columns = {name: Column(arrays[f"ids.{name}"], unpack_strings(arrays[f"values.{name}"])) for name in names}
        return cls(arrays["text_offsets"], arrays["starts"], arrays["ends"], arrays["flags"], columns)


class Tokenizer(Protocol):
    def __call__(self, texts: Sequence[str], /) -> Tokens: ...
