"""The plug-in API for features. A feature is identified by a hash of its extractor's name and its own string.

Both strings are therefore part of the model format: changing one makes stored models lose that feature.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from zlib import crc32

import numpy as np
from msgspec import Struct

from crf_al.arrays import IntArray, encode_hashes
from crf_al.errors import InputError
from crf_al.tokens import Column, Tokens

StringFeatures = Sequence[str] | Sequence[Sequence[str]] | IntArray
FeatureFunction = Callable[[list[str]], StringFeatures]

# A feature key holds, from the most significant bit: the extractor's hash, the feature's hash and the offset's index.
_FEATURE_BITS = 32
_OFFSET_BITS = 3
MAX_OFFSETS = 2**_OFFSET_BITS
_MAX_FEATURES_PER_STRING = 16
"""A limit for each extractor, so that one unusual word cannot widen every row."""
_MIN_TOKENS_TO_DEDUPLICATE = 64


class Extractor(Struct, frozen=True):
    """Features of the string in `column` at each of `offsets` from a token.

    `describe` receives the column's distinct strings, and returns a feature or a list of features for each one.
    An empty string is no feature. It may also return an array of integers, in which 0 is no feature.
    """

    name: str
    describe: FeatureFunction
    offsets: tuple[int, ...] = (0,)
    column: str = "token"
    step: int = 0
    """The unit of `offsets`: 0 for tokens, or the flag `tokens.WORD` or `tokens.UNIT`."""
    weight: float = 1.0
    """The feature's value. A feature with a smaller value is learned more slowly."""
    affix_length: int = 0
    """n if `describe` reads only the first n characters, or -n for the last n. Tagging then calls it once per affix."""

    def compute_keys(self, values: list[str]) -> IntArray:
        """Return a zero-padded row of feature keys for each string, and a last row for positions outside the text."""
        hashes = hash_features(self.describe(values)) if values else np.zeros((0, 1), np.int64)
        keys = np.zeros((len(values) + 1, hashes.shape[1]), np.int64)
        keys[:-1] = pack_keys(self.key_prefix, hashes)
        keys[-1, 0] = self.key_prefix
        return keys

    @property
    def key_prefix(self) -> int:
        """The extractor's part of its feature keys. On its own, it is the key of a position outside the text."""
        return (crc32(self.name.encode()) >> 4 | 1) << (_FEATURE_BITS + _OFFSET_BITS)

    def bind_to_context(self, context: TokenContext) -> tuple[Extractor, IntArray]:
        """Return an extractor on one column of `context`, and the feature keys of that column's strings."""
        return self, self.compute_keys(context.get_column(self.column).values)


class Conjunction(Struct, frozen=True):
    """One feature for the combination of the first features of all `parts`, each at all of its offsets."""

    name: str
    parts: tuple[Extractor, ...]
    offsets: tuple[int, ...] = (0,)
    weight: float = 1.0

    def bind_to_context(self, context: TokenContext) -> tuple[Extractor, IntArray]:
        """Add a column of combined hashes to `context`, and return an extractor on it with its feature keys."""
        combined_keys = np.zeros(len(context.tokens), np.int64)
        for part in self.parts:
            _, keys = part.bind_to_context(context)
            for offset in part.offsets:
                combined_keys *= 1_000_003  # Overflow is intended.
                combined_keys += keys[:, 0].take(context.get_value_ids(part.column, part.step, offset))
        hashes = combined_keys % (2**_FEATURE_BITS - 5) + 1
        ids = np.arange(len(hashes))
        if len(hashes) >= _MIN_TOKENS_TO_DEDUPLICATE:
            hashes, ids = encode_hashes(hashes)
        context.add_column(self.name, Column(ids, [""] * len(hashes)))
        extractor = Extractor(self.name, lambda _: hashes, self.offsets, self.name, weight=self.weight)
        return extractor.bind_to_context(context)


class TokenContext:
    """The columns and neighbors of some tokens, each computed once for all extractors."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self._columns: dict[str, Column] = {}
        self._padded_ids: dict[str, IntArray] = {}
        self._neighbor_indices: dict[tuple[int, int], IntArray] = {}

    def add_column(self, name: str, column: Column) -> None:
        self._columns[name] = column
        self._padded_ids.pop(name, None)

    def get_column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self.tokens.get_column(name)
        return self._columns[name]

    def get_padded_ids(self, column_name: str) -> IntArray:
        """Return the id of each token's string, followed by the number of strings for positions outside the text."""
        if column_name not in self._padded_ids:
            column = self.get_column(column_name)
            self._padded_ids[column_name] = np.concatenate((column.ids, [len(column.values)]), dtype=np.int32)
        return self._padded_ids[column_name]

    def get_neighbor_indices(self, step: int, offset: int) -> IntArray:
        """Return `Tokens.neighbours`, except that offset 0 is the token itself for any `step`."""
        if (step, offset) not in self._neighbor_indices:
            self._neighbor_indices[step, offset] = self.tokens.neighbours(offset, step if offset else 0)
        return self._neighbor_indices[step, offset]

    def get_value_ids(self, column_name: str, step: int, offset: int) -> IntArray:
        """Return the id of the string at `offset` from each token. Outside the text, it is the number of strings."""
        if not offset:
            return self.get_column(column_name).ids
        return self.get_padded_ids(column_name).take(self.get_neighbor_indices(step, offset))


def each(function: Callable[[str], str] | Callable[[str], Sequence[str]]) -> FeatureFunction:
    """Make an extractor's `describe` from a function of one string."""
    return lambda values: list(map(function, values))


def get_affixes(words: list[str], length: int) -> list[str]:
    """Return the first `length` characters of each word, the last ones if it is negative, or all if it is 0."""
    characters = slice(length) if length > 0 else slice(length, None)
    return list(map(itemgetter(characters), words))


def validate_extractors(extractors: Iterable[Extractor | Conjunction]) -> None:
    """Reject extractors whose feature keys would collide."""
    name_counts: Counter[str] = Counter()
    for extractor in extractors:
        name_counts[extractor.name] += 1
        if not 1 <= len(extractor.offsets) <= MAX_OFFSETS:
            raise InputError(
                f"The extractor {extractor.name!r} must have 1 to {MAX_OFFSETS} offsets, got {extractor.offsets}."
            )
        if name_counts[extractor.name] > 1:
            raise InputError(f"Two extractors have the name {extractor.name!r}. Rename one of them.")


def pack_keys(key_prefixes: IntArray | int, hashes: IntArray) -> IntArray:
    """Return the feature key of each of `hashes`, or 0 for the hash 0."""
    keys: IntArray = hashes << _OFFSET_BITS
    keys += key_prefixes
    keys *= hashes.astype(np.bool_)
    return keys


def hash_strings(strings: Sequence[str]) -> IntArray:
    return np.fromiter(map(crc32, map(str.encode, strings)), np.int64, len(strings))


def hash_features(features: StringFeatures) -> IntArray:
    """Return a zero-padded row of hashes for each string."""
    if isinstance(features, np.ndarray):
        return features.reshape(len(features), -1).astype(np.int64)
    if isinstance(features[0], str):
        return hash_strings(features)[:, None]  # type: ignore[arg-type]
    counts = list(map(len, features))
    if max(counts) > _MAX_FEATURES_PER_STRING:
        return hash_features([row[:_MAX_FEATURES_PER_STRING] for row in features])
    hashes = np.zeros((len(features), max(counts) or 1), np.int64)
    all_features = list(itertools.chain.from_iterable(features))
    hashes[np.arange(hashes.shape[1]) < np.array(counts)[:, None]] = hash_strings(all_features)
    return hashes
