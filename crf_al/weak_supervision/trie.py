"""A token trie in flat arrays, which is searched from all positions at once."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from functools import cached_property
from itertools import repeat

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.arrays import (
    Array,
    Arrays,
    BoolArray,
    ColumnarTable,
    IntArray,
    compute_offsets,
    concatenate_ranges,
    pack_strings,
    search_sorted_keys,
    unpack_strings,
)
from crf_al.tokens import CLOSES, OPENS, Column, Tokens


class MatchKind(IntEnum):
    """How an occurrence differs from its term, apart from letter case and spacing. A lower value outranks a higher."""

    EXACT = 0
    FOLDED = 1
    PLURAL = 2


class TermOccurrences(ColumnarTable, frozen=True, kw_only=True):
    """Token ranges, which may overlap, with the index of the term that each one spells."""

    token_starts: IntArray
    token_ends: IntArray
    term_indices: IntArray
    kinds: IntArray
    """The `MatchKind` of each occurrence."""


class Prefixes(ColumnarTable, frozen=True, kw_only=True):
    """Ranges of words that begin a term, with the trie node that each one leads to."""

    starts: IntArray
    ends: IntArray
    nodes: IntArray


class TokenTrie(Struct, frozen=True, kw_only=True, dict=True):
    """Terms indexed by their case-folded tokens.

    Node 0 is the root. The edge from node n by the token `vocabulary[w]` has the key n * (len(vocabulary) + 1) + w,
    and `edge_keys[e]` leads to node e + 1. The terms that end at node n are
    `term_indices[node_offsets[n] : node_offsets[n + 1]]`.
    """

    vocabulary: list[str]
    edge_keys: IntArray
    node_offsets: IntArray
    term_indices: IntArray

    @classmethod
    def from_terms(cls, terms: Tokens) -> TokenTrie:
        """Each text of `terms` is one term."""
        return cls.from_words(terms.folded, terms.text_offsets)

    @classmethod
    def from_words(cls, words: Column, term_offsets: IntArray) -> TokenTrie:
        """Build the trie level by level. Term t has the words from `term_offsets[t]` to `term_offsets[t + 1]`."""
        term_lengths = np.diff(term_offsets)
        term_nodes = np.zeros(len(term_lengths), np.int64)
        edge_keys = [np.zeros(0, np.int64)]
        node_count = 1
        depth = 0
        unfinished_terms = term_lengths.nonzero()[0]
        while len(unfinished_terms):
            word_ids = words.ids[term_offsets[unfinished_terms] + depth]
            level_keys, edge_indices = np.unique(
                term_nodes[unfinished_terms] * (len(words.values) + 1) + word_ids, return_inverse=True
            )
            term_nodes[unfinished_terms] = node_count + edge_indices
            edge_keys.append(level_keys)
            node_count += len(level_keys)
            depth += 1
            unfinished_terms = unfinished_terms[term_lengths[unfinished_terms] > depth]
        return cls(
            vocabulary=words.values,
            edge_keys=np.concatenate(edge_keys),
            node_offsets=compute_offsets(np.bincount(term_nodes, minlength=node_count)).astype(np.int32),
            term_indices=term_nodes.argsort(kind="stable").astype(np.int32),
        )

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return dict(zip(self.vocabulary, range(len(self.vocabulary)), strict=True))

    def look_up_words(self, words: list[str]) -> IntArray:
        """Return the index of each word in `vocabulary`, or `len(vocabulary)` for an unknown one."""
        return np.fromiter(map(self._word_ids.get, words, repeat(len(self.vocabulary))), np.int64, len(words))

    def extend_prefixes(self, prefixes: Prefixes, word_ids: IntArray) -> Prefixes:
        """Append `word_ids[i]` to prefix i, and return the results that are in the trie."""
        edges = search_sorted_keys(self.edge_keys, prefixes.nodes * (len(self.vocabulary) + 1) + word_ids)
        rows = (edges < len(self.edge_keys)).nonzero()[0]
        return Prefixes(starts=prefixes.starts[rows], ends=prefixes.ends[rows] + 1, nodes=edges[rows] + 1)

    def find_prefixes(
        self, word_ids: IntArray, text_offsets: IntArray, can_open: BoolArray, is_optional: BoolArray | None = None
    ) -> tuple[Prefixes, Prefixes]:
        """Return the nonempty prefixes of terms, and the prefixes, even empty, that another word of the text follows.

        A prefix starts at a word of `can_open`, and may skip single words of `is_optional`.
        """
        is_text_end = np.zeros(len(word_ids) + 1, np.bool_)
        is_text_end[text_offsets] = True
        starts = can_open.nonzero()[0]
        active = Prefixes(starts=starts, ends=starts, nodes=np.zeros(len(starts), np.int64))
        continuations = [active]
        active = active.select_rows(word_ids[starts] < len(self.vocabulary))
        prefixes = []
        while len(active):
            prefixes.append(self.extend_prefixes(active, word_ids[active.ends]))
            if not len(prefixes[-1]):
                break
            active = prefixes[-1].select_rows(~is_text_end[prefixes[-1].ends])
            if is_optional is not None and np.count_nonzero(can_skip := is_optional[active.ends]):
                skipping = active.select_rows(can_skip)
                active = Prefixes.concatenate_rows([active, replace(skipping, ends=skipping.ends + 1)])
            continuations.append(active)
        return Prefixes.concatenate_rows(prefixes), Prefixes.concatenate_rows(continuations)

    def find_complete_terms(self, prefixes: Prefixes, can_close: BoolArray) -> tuple[IntArray, IntArray]:
        """Return the prefix row and the term index of each whole term that ends at a word of `can_close`."""
        if not len(prefixes):
            return prefixes.starts, self.term_indices[:0]
        first_terms = self.node_offsets[prefixes.nodes]
        term_counts = (self.node_offsets[prefixes.nodes + 1] - first_terms) * can_close[prefixes.ends - 1]
        term_indices = self.term_indices[concatenate_ranges(first_terms, first_terms + term_counts)]
        return np.arange(len(prefixes)).repeat(term_counts), term_indices

    def find_terms(self, tokens: Tokens) -> TermOccurrences:
        """Return every occurrence of a term that starts at an OPENS token and ends at a CLOSES token."""
        word_ids = self.look_up_words(tokens.folded.values).take(tokens.folded.ids)
        prefixes, _ = self.find_prefixes(word_ids, tokens.text_offsets, tokens.has(OPENS))
        rows, term_indices = self.find_complete_terms(prefixes, tokens.has(CLOSES))
        return TermOccurrences(
            token_starts=prefixes.starts[rows],
            token_ends=prefixes.ends[rows],
            term_indices=term_indices,
            kinds=np.full(len(rows), int(MatchKind.EXACT)),
        )

    def to_arrays(self) -> Arrays:
        return {
            "tokens": pack_strings(self.vocabulary),
            "edges": self.edge_keys,
            "spans": self.node_offsets,
            "entries": self.term_indices,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> TokenTrie:
        return cls(
            vocabulary=unpack_strings(arrays["tokens"]),
            edge_keys=arrays["edges"],
            node_offsets=arrays["spans"],
            term_indices=arrays["entries"],
        )
