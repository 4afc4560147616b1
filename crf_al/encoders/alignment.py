"""Aligning crfal's tokens with an encoder's input string and its subwords."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct

from crf_al.arrays import ColumnarTable, FloatArray, IntArray, compute_offsets, concatenate_ranges
from crf_al.tokens import SPACED, Tokens

_MAX_ACRONYM_LETTERS = 3
# Byte offsets in a packed row, which starts with two int32 character offsets.
_SCALE_OFFSET = 8
_VECTOR_OFFSET = 12


class SubwordEmbeddings(ColumnarTable, frozen=True, kw_only=True):
    """The subwords of one string. The vector of subword i is `quantized_vectors[i] * scales[i]`."""

    packed_rows: IntArray
    """int8. Each row has the bytes of the three properties, because the cache's cost is per array."""

    @classmethod
    def from_vectors(cls, character_ranges: IntArray, vectors: FloatArray) -> SubwordEmbeddings:
        scales = np.abs(vectors).max(1, keepdims=True).clip(1e-12) / np.float32(127)
        columns = character_ranges.astype(np.int32), scales, (vectors / scales).round().astype(np.int8)
        return cls(packed_rows=np.hstack([column.view(np.int8) for column in columns]))

    @property
    def character_ranges(self) -> IntArray:
        """Shape (subword_count, 2)."""
        return self.packed_rows[:, :_SCALE_OFFSET].view(np.int32)

    @property
    def scales(self) -> FloatArray:
        """Shape (subword_count, 1)."""
        return self.packed_rows[:, _SCALE_OFFSET:_VECTOR_OFFSET].view(np.float32)

    @property
    def quantized_vectors(self) -> IntArray:
        """Shape (subword_count, hidden_size)."""
        return self.packed_rows[:, _VECTOR_OFFSET:]


class EncoderInput(Struct, frozen=True, kw_only=True):
    """Each text as its normalized tokens with single spaces. Offsets refer to the concatenation of `strings`."""

    strings: list[str]
    token_starts: IntArray
    token_ends: IntArray

    @classmethod
    def from_tokens(cls, tokens: Tokens) -> EncoderInput:
        # A string starts with a space, because byte-level tokenizers recognize a word by the space before it.
        column = tokens.columns["token"].map_values(_normalize_case)
        is_spaced = tokens.has(SPACED)
        words = [
            " " + word if has_space else word
            for has_space, word in zip(is_spaced.tolist(), column.strings(), strict=True)
        ]
        word_offsets = compute_offsets(column.measure(len) + is_spaced)
        return cls(
            strings=["".join(words[start:end]) for start, end in pairwise(tokens.text_offsets.tolist())],
            token_starts=word_offsets[:-1] + is_spaced,
            token_ends=word_offsets[1:],
        )

    def pool_subwords(self, embeddings: Sequence[SubwordEmbeddings], *, first_subword_only: bool = False) -> FloatArray:
        """Return the mean vector of the subwords that overlap each token, or zeros if there is none."""
        from scipy.sparse import csr_array

        string_starts = compute_offsets([len(string) for string in self.strings])
        subwords = SubwordEmbeddings.concatenate_rows(embeddings)
        ranges = subwords.character_ranges + string_starts[:-1].repeat(list(map(len, embeddings)))[:, None]
        subword_starts = np.maximum.accumulate(ranges[:, 1]).searchsorted(self.token_starts, "right")
        subword_ends = np.maximum(subword_starts, ranges[:, 0].searchsorted(self.token_ends))
        if first_subword_only:
            subword_ends = np.minimum(subword_ends, subword_starts + 1)
        counts = subword_ends - subword_starts
        columns = concatenate_ranges(subword_starts, subword_ends)
        weights = subwords.scales[columns, 0] / counts.repeat(counts)
        pooling = csr_array((weights.astype(np.float32), columns, compute_offsets(counts)), (len(counts), len(ranges)))
        vectors: FloatArray = pooling @ subwords.quantized_vectors.astype(np.float32)
        return vectors


def _normalize_case(token: str) -> str:
    """An encoder has a subword for "London", but splits "LONDON". The other features still see the original case."""
    return token.capitalize() if len(token) > _MAX_ACRONYM_LETTERS and token.isupper() else token
