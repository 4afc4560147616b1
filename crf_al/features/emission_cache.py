"""Emission scores for tagging, computed without a feature matrix by caching the summed weights of each string."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, filterfalse, pairwise, repeat, starmap
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from crf_al.arrays import FloatArray, IntArray, compact_ids, compute_offsets, search_sorted_keys
from crf_al.features.extractor import Conjunction, Extractor, TokenContext, get_affixes, hash_features, pack_keys
from crf_al.features.matrix import FeatureTable, HashedWeights

_BLOCK_BYTES = 2**17
"""Rows are summed in blocks of this size, which fit the CPU cache."""
_MIN_BLOCK_ROWS = 16
_MIN_STRINGS_TO_DEDUPLICATE = 64
_MIN_TOKENS_TO_MERGE = 2000
_MIN_TAGS_TO_MERGE = 40
"""With fewer tags, a summand costs no more than merging it."""
_MAX_MERGED_ROWS = 1000
_MAX_CACHED_STRINGS = 30_000
_CACHED_AFFIX_LENGTHS = (2, 3, -2, -3)
"""Many words share each affix of these lengths, and the gazetteer has several features for it."""


class _Summand(NamedTuple):
    """Token t receives `scores[row_ids[u]]`, where u is the token at `offset` from t, in units of `step`."""

    scores: FloatArray
    row_ids: IntArray
    step: int = 0
    offset: int = 0


def _merge_summands(summands: list[_Summand], token_count: int) -> list[_Summand]:
    """Replace small tables at the same offset by one table of the combinations of their rows that occur."""
    merged: list[_Summand] = []
    for summand in sorted(summands, key=lambda summand: (summand.step, summand.offset, len(summand.scores))):
        row_count = len(summand.scores)
        if merged and row_count <= _MAX_MERGED_ROWS:
            other = merged[-1]
            pair_count = len(other.scores) * row_count
            is_same_position = other.step == summand.step and other.offset == summand.offset
            if is_same_position and len(other.row_ids) == len(summand.row_ids) and pair_count <= 4 * token_count:
                pairs, row_ids = compact_ids(other.row_ids * row_count + summand.row_ids, pair_count)
                scores = other.scores.take(pairs // row_count, 0) + summand.scores.take(pairs % row_count, 0)
                merged[-1] = other._replace(scores=scores, row_ids=row_ids.astype(np.intp))
                continue
        merged.append(summand)
    return merged


class EmissionSummands(Struct, frozen=True):
    """The emission scores of the tokens of `context`, as a sum that is evaluated for some tokens at a time."""

    summands: list[_Summand]
    context: TokenContext
    tag_count: int

    def sum_scores(self, token_indices: IntArray) -> FloatArray:
        """Return the emissions of the given tokens, with shape (len(token_indices), tag_count)."""
        emissions = np.zeros((len(token_indices), self.tag_count), np.float32)
        positions = {(summand.step, summand.offset) for summand in self.summands}
        neighbors = {
            position: self.context.get_neighbor_indices(*position).take(token_indices) for position in positions
        }
        summands = [(scores, row_ids.take(neighbors[step, offset])) for scores, row_ids, step, offset in self.summands]
        for rows in _split_into_blocks(len(token_indices), self.tag_count):
            block = emissions[rows]
            buffer = np.empty_like(block)
            for scores, row_ids in summands:
                block += scores.take(row_ids[rows], 0, buffer, "clip")
        return emissions


class EmissionCache:
    """Sums the weights of a string's features once, and keeps the sums between calls. It is thread-safe."""

    def __init__(
        self, model: HashedWeights, extractors: Sequence[Extractor | Conjunction], max_column_bytes: int = 64 * 2**20
    ) -> None:
        self._model = model
        self._conjunctions = [
            replace(extractor, parts=tuple(_CachingExtractor(**asdict(part)) for part in extractor.parts))
            for extractor in extractors
            if isinstance(extractor, Conjunction)
        ]
        column_extractors: dict[tuple[str, int], list[Extractor]] = {}
        for extractor in extractors:
            if isinstance(extractor, Extractor):
                column_extractors.setdefault((extractor.column, extractor.step), []).append(extractor)
        self._column_caches = {
            column_and_step: _ColumnCache(model, group, max_column_bytes)
            for column_and_step, group in column_extractors.items()
        }
        self._lock = threading.Lock()

    def compute_summands(self, table: FeatureTable) -> EmissionSummands:
        context = table.context
        weights = self._model.weights
        tag_count = len(weights.transitions)
        summands: list[_Summand] = []

        def add_summands(
            sums: FloatArray, string_rows: IntArray, column: str, step: int, offsets: Sequence[int]
        ) -> None:
            row_ids = string_rows.take(context.get_padded_ids(column))
            for scores, offset in zip(sums, offsets, strict=True):
                summands.append(_Summand(scores, row_ids, step, offset))

        dense_start = 0
        for block in table.dense_blocks:
            dense_end = dense_start + block.vectors.shape[1]
            summands.append(_Summand(block.vectors @ weights.projection[dense_start:dense_end], block.row_ids))
            dense_start = dense_end
        for conjunction in self._conjunctions:
            with self._lock:
                extractor, string_keys = conjunction.bind_to_context(context)
            state_rows, string_rows = _find_state_rows(self._model, string_keys)
            rows = state_rows[:, 0]
            sums = _gather_weights(weights.state, rows + np.arange(len(extractor.offsets))[:, None])
            sums *= (rows < len(weights.state))[:, None] * np.float32(extractor.weight)
            add_summands(sums, string_rows, extractor.column, 0, extractor.offsets)
        with self._lock:
            for (column, step), cache in self._column_caches.items():
                string_rows = cache.get_rows(context.get_column(column).values)
                add_summands(cache.sums, string_rows, column, step, cache.offsets)
        if len(context.tokens) >= _MIN_TOKENS_TO_MERGE and tag_count >= _MIN_TAGS_TO_MERGE:
            summands = _merge_summands(summands, len(context.tokens))
        return EmissionSummands(summands, context, tag_count)


class _SlotLayout(Struct, frozen=True):
    """A slot is one feature of a string at one offset. The slots are sorted by offset."""

    key_prefixes: IntArray
    """Shape (feature_count,). The other arrays have a row for each slot."""
    feature_indices: IntArray
    row_shifts: IntArray
    """The distance of the slot's state row from the first one of its feature."""
    values: FloatArray
    offset_slots: list[slice]

    @classmethod
    def from_extractors(cls, extractors: list[Extractor], widths: Sequence[int], offsets: Sequence[int]) -> _SlotLayout:
        feature_extractors = list(chain.from_iterable(map(repeat, extractors, widths)))
        slots = sorted(
            (offset, feature_index, row_shift, extractor.weight)
            for feature_index, extractor in enumerate(feature_extractors)
            for row_shift, offset in enumerate(extractor.offsets)
        )
        slot_offsets, feature_indices, row_shifts, values = map(np.array, zip(*slots, strict=True))
        boundaries = [*slot_offsets.searchsorted(offsets).tolist(), len(slots)]
        return cls(
            key_prefixes=np.array([extractor.key_prefix for extractor in feature_extractors]),
            feature_indices=feature_indices,
            row_shifts=row_shifts[:, None],
            values=values.astype(np.float32)[:, None],
            offset_slots=list(starmap(slice, pairwise(boundaries))),
        )

    def sum_weights(self, state: FloatArray, state_rows: IntArray, sums: FloatArray) -> None:
        """Fill `sums`, of shape (offset_count, string_count, tag_count).

        `state_rows` has shape (string_count, feature_count), with `len(state)` for an unknown feature.
        """
        slot_rows = state_rows.T.take(self.feature_indices, 0)
        values = (slot_rows < len(state)) * self.values
        slot_rows += self.row_shifts
        blocks = _split_into_blocks(len(state_rows), state.shape[1] * len(values) // len(sums))
        for rows in blocks:
            block_rows, block_values, offset_slots = slot_rows[:, rows], values[:, rows], self.offset_slots
            if len(blocks) > 1:  # Many slots are padding for the few strings that have the most features.
                is_used = np.count_nonzero(block_values, 1) > 0
                block_rows, block_values = block_rows[is_used], block_values[is_used]
                new_indices = compute_offsets(is_used).tolist()
                offset_slots = [slice(new_indices[slots.start], new_indices[slots.stop]) for slots in offset_slots]
            weights = _gather_weights(state, block_rows)
            for slots, offset_sums in zip(offset_slots, sums[:, rows], strict=True):
                # Unlike BLAS, einsum adds in order, so the rounding of a string's sum does not depend on its block.
                np.einsum("sr,srt->rt", block_values[slots], weights[slots], out=offset_sums)


class _ColumnCache:
    """`sums[i, r]` is the score that the string of row r contributes to a token from which it is at `offsets[i]`."""

    def __init__(self, model: HashedWeights, extractors: list[Extractor], max_bytes: int) -> None:
        self._model = model
        self.offsets = tuple(sorted({offset for extractor in extractors for offset in extractor.offsets}))
        self._max_row_count = max_bytes // (len(self.offsets) * model.weights.transitions[0].nbytes)
        self._affix_caches: list[tuple[int, _ColumnCache]] = []
        for length in _CACHED_AFFIX_LENGTHS:
            affix_extractors = [extractor for extractor in extractors if extractor.affix_length == length]
            if 0 < len(affix_extractors) < len(extractors):
                self._affix_caches.append((length, _ColumnCache(model, affix_extractors, max_bytes // 8)))
                extractors = [extractor for extractor in extractors if extractor.affix_length != length]
        self._extractors = extractors
        self._slot_layouts: dict[tuple[int, ...], _SlotLayout] = {}
        """By the number of features for each string of each extractor."""
        self._clear_rows()

    def _clear_rows(self) -> None:
        self._string_rows: dict[str, int] = {}
        self.sums = np.zeros((len(self.offsets), 0, len(self._model.weights.transitions)), np.float32)
        self._row_count = 0
        layout = self._get_slot_layout((1,) * len(self._extractors))
        self._add_rows(layout, layout.key_prefixes[None], [])  # Row 0 is for positions outside the text.

    def _get_slot_layout(self, widths: tuple[int, ...]) -> _SlotLayout:
        if widths not in self._slot_layouts:
            self._slot_layouts[widths] = _SlotLayout.from_extractors(self._extractors, widths, self.offsets)
        return self._slot_layouts[widths]

    def _add_strings(self, strings: list[str]) -> None:
        hashes = [hash_features(extractor.describe(strings)) for extractor in self._extractors]
        layout = self._get_slot_layout(tuple([columns.shape[1] for columns in hashes]))
        string_rows = self._add_rows(layout, pack_keys(layout.key_prefixes, np.concatenate(hashes, 1)), strings)
        self._string_rows.update(zip(strings, string_rows.tolist(), strict=True))

    def _add_rows(self, layout: _SlotLayout, string_keys: IntArray, strings: list[str]) -> IntArray:
        """Return the new row of each of `strings` or, if there are none, of the positions outside the text."""
        state_rows, string_rows = _find_state_rows(self._model, string_keys, may_share_rows=not self._affix_caches)
        first_row = self._row_count
        self._row_count += len(state_rows)
        if self._row_count > self.sums.shape[1]:
            capacity = max(self._row_count, 2 * first_row)
            larger_sums = np.empty((len(self.offsets), capacity, self.sums.shape[2]), np.float32)
            larger_sums[:, :first_row] = self.sums[:, :first_row]
            self.sums = larger_sums
        new_sums = self.sums[:, first_row : self._row_count]
        layout.sum_weights(self._model.weights.state, state_rows, new_sums)
        for length, cache in self._affix_caches:
            affix_rows = cache.get_rows(get_affixes(strings, length))[: len(state_rows)]
            for scores, offset in zip(cache.sums, cache.offsets, strict=True):
                offset_sums = new_sums[self.offsets.index(offset)]
                offset_sums += scores.take(affix_rows, 0)
        return first_row + string_rows

    def get_rows(self, strings: list[str]) -> IntArray:
        """Return the row of each string, followed by the row for positions outside the text."""
        if max(self._row_count, len(self._string_rows)) > self._max_row_count:
            self._clear_rows()
        if new_strings := list(dict.fromkeys(filterfalse(self._string_rows.__contains__, strings))):
            self._add_strings(new_strings)
        return np.fromiter(chain(map(self._string_rows.__getitem__, strings), [0]), np.intp, len(strings) + 1)


class _CachingExtractor(Extractor, frozen=True, dict=True):
    """An extractor of only the first feature of each string, which it computes once. It is not thread-safe."""

    @cached_property
    def _first_keys(self) -> dict[str | None, int]:
        """By string, with None for positions outside the text."""
        return {}

    def compute_keys(self, values: list[str]) -> IntArray:
        first_keys = self._first_keys
        if len(first_keys) > _MAX_CACHED_STRINGS:
            first_keys.clear()
        new_strings = list(filterfalse(first_keys.__contains__, values))
        if new_strings or not first_keys:
            first_keys.update(zip([*new_strings, None], super().compute_keys(new_strings)[:, 0].tolist(), strict=True))
        return np.fromiter(map(first_keys.__getitem__, [*values, None]), np.int64, len(values) + 1)[:, None]


def _split_into_blocks(row_count: int, row_size: int) -> list[slice]:
    """Return the slices of rows that fit the CPU cache, for rows of `row_size` float32 values."""
    block_size = max(_MIN_BLOCK_ROWS, _BLOCK_BYTES // (4 * row_size))
    return [slice(start, start + block_size) for start in range(0, row_count, block_size)]


def _find_state_rows(
    model: HashedWeights, string_keys: IntArray, *, may_share_rows: bool = True
) -> tuple[IntArray, IntArray]:
    """Return a table of the state rows of `string_keys`, and the row of each string in that table."""
    # The keys of one feature column are close to each other in `model.keys`, so searching by column is faster.
    state_rows = search_sorted_keys(model.keys, string_keys.T).T
    string_count, features_per_string = string_keys.shape
    if not may_share_rows or features_per_string > 1 or string_count < _MIN_STRINGS_TO_DEDUPLICATE:
        return state_rows, np.arange(string_count)
    # Strings with the same single feature share a row: many have one shape, and most word pairs are unknown.
    distinct_rows, string_rows = compact_ids(state_rows[:, 0], len(model.keys) + 1)
    return distinct_rows[:, None], string_rows


def _gather_weights(state: FloatArray, rows: IntArray) -> FloatArray:
    """Return `state[rows]`. A row beyond the end has arbitrary finite values, which the caller multiplies by 0."""
    if not len(state):
        return np.zeros((*rows.shape, state.shape[1]), np.float32)
    return state.take(rows, 0, mode="clip")
