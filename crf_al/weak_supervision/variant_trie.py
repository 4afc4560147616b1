"""A trie that finds terms together with their spelling variants and regular plurals."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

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
    sum_in_ranges,
)
from crf_al.tokens import FUNCTION, PLURAL, Column, Tokenizer, Tokens
from crf_al.weak_supervision.pieces import Gap, Pieces
from crf_al.weak_supervision.trie import MatchKind, Prefixes, TermOccurrences, TokenTrie

_ES_PLURAL_ENDINGS = ("ses", "xes", "zes", "ches", "shes", "oes")
_IS_GAP_CONFLICT = np.zeros((len(Gap), len(Gap)), np.bool_)
"""Indexed by the term's gap and the text's gap."""
_IS_GAP_CONFLICT[[Gap.NONE, Gap.SPACE, Gap.REQUIRED_NONE], Gap.DASH] = True
_IS_GAP_CONFLICT[Gap.REQUIRED_NONE, Gap.SPACE] = True
_ACRONYM = re.compile(r"[A-Z](?<![^ ].)(?:[A-Z]{1,3}|\.(?:[A-Z]\.){1,3})(?![^ ])")
"""A word such as "UK" or "U.K.". It starts with a character set, which `re` finds faster than a lookbehind."""


class Respellings(Struct, frozen=True):
    """Text i of `tokens` is another spelling of the term `term_indices[i]`."""

    tokens: Tokens
    term_indices: IntArray

    @classmethod
    def from_acronyms(cls, terms: Sequence[str], tokenize: Tokenizer) -> Respellings | None:
        """Write the acronyms of each term with periods if they have none, and without if they have."""

        def toggle_periods(match: re.Match[str]) -> str:
            return match[0].replace(".", "") if "." in match[0] else ".".join(match[0]) + "."

        # In a phrase that is all in upper case, every short word looks like an acronym.
        indices = [
            index for index, term in enumerate(terms) if _ACRONYM.search(term) and not (" " in term and term.isupper())
        ]
        if not indices:
            return None
        return cls(tokenize([_ACRONYM.sub(toggle_periods, terms[index]) for index in indices]), np.array(indices))


class VariantTrie(Struct, frozen=True, kw_only=True):
    """Terms indexed by their `Pieces`, without optional hyphens."""

    piece_trie: TokenTrie
    spelling_hashes: IntArray
    """The sum of `Pieces.spelling_hashes` for each term, modulo 2**32. An exact match has the same sum."""
    gaps: IntArray
    """The `Gap` before each indexed piece. Those of term t start at `gap_offsets[t]`."""
    gap_offsets: IntArray
    respelled_terms: IntArray
    """The terms are followed by `Respellings`, and these are their `term_indices`."""

    @classmethod
    def from_terms(cls, terms: Tokens, respellings: Respellings | None = None) -> VariantTrie:
        term_count = terms.text_count
        if respellings:
            terms = Tokens.concatenate_texts(
                [replace(terms, columns={"token": terms.columns["token"]}), respellings.tokens]
            )
        pieces = Pieces.from_tokens(terms)
        gaps = pieces.compute_term_gaps()
        respelling_gaps = gaps[pieces.text_offsets[term_count] :]
        respelling_gaps[respelling_gaps == int(Gap.NONE)] = Gap.REQUIRED_NONE  # "M. S. Kim" does not contain "MS".
        is_indexed = ~pieces.is_optional_hyphen
        offsets = compute_offsets(is_indexed)[pieces.text_offsets]
        words = Column(pieces.column.ids[is_indexed], pieces.column.values)
        if words.values != terms.folded.values:
            words = words.map_values(str)  # This merges the values that folding made equal.
        return cls(
            piece_trie=TokenTrie.from_words(words, offsets),
            spelling_hashes=_sum_hashes(pieces, pieces.text_offsets[:-1], pieces.text_offsets[1:]),
            gaps=gaps[is_indexed],
            gap_offsets=offsets.astype(np.int32),
            respelled_terms=respellings.term_indices if respellings else np.zeros(0, np.int64),
        )

    def find_terms(self, tokens: Tokens, include_plurals: bool = False) -> TermOccurrences:
        """Return every occurrence of a term or of a variant, as a range of `tokens`."""
        trie = self.piece_trie
        pieces = Pieces.from_tokens(tokens)
        can_open, can_close = pieces.compute_match_boundaries()
        word_ids = trie.look_up_words(pieces.column.values).take(pieces.column.ids)
        prefixes, continuations = trie.find_prefixes(word_ids, pieces.text_offsets, can_open, pieces.is_optional_hyphen)
        singular_count = len(prefixes)
        if include_plurals:
            prefixes = Prefixes.concatenate_rows([prefixes, *self._find_plurals(pieces, continuations)])
        rows, term_indices = trie.find_complete_terms(prefixes, can_close)
        if not len(rows):
            return TermOccurrences.concatenate_rows([])
        starts, ends = prefixes.starts[rows], prefixes.ends[rows]
        is_folded = _sum_hashes(pieces, starts, ends) != self.spelling_hashes[term_indices]
        is_conflict = self._mask_gap_conflicts(pieces, starts, ends, term_indices)
        # The term "thé" is no variant of "the", nor is "U.S." of "us".
        is_function_word = (ends - starts == 1) & pieces.has_flag(FUNCTION)[starts]
        is_conflict |= is_function_word & is_folded
        respelling_indices = term_indices - (len(self.spelling_hashes) - len(self.respelled_terms))
        if np.count_nonzero(is_respelled := respelling_indices >= 0):
            has_lower_case = tokens.columns["token"].has_lower_case[pieces.token_starts[starts]]
            is_conflict |= is_function_word & is_respelled & has_lower_case
            is_folded |= is_respelled
            term_indices[is_respelled] = self.respelled_terms[respelling_indices[is_respelled]]
        occurrences = TermOccurrences(
            token_starts=pieces.token_starts[starts].astype(np.int64),
            token_ends=pieces.token_ends[ends - 1].astype(np.int64),
            term_indices=term_indices,
            kinds=np.where(rows >= singular_count, int(MatchKind.PLURAL), is_folded * int(MatchKind.FOLDED)),
        )
        return occurrences.select_rows(~is_conflict)

    def _find_plurals(self, pieces: Pieces, continuations: Prefixes) -> list[Prefixes]:
        """Extend the prefixes that a PLURAL piece follows by each possible singular of that piece."""
        continuations = continuations.select_rows(pieces.has_flag(PLURAL)[continuations.ends])
        if not len(continuations):
            return []
        value_ids, plural_indices = compact_ids(pieces.column.ids[continuations.ends], len(pieces.column.values))
        plurals = [pieces.column.values[value_id] for value_id in value_ids.tolist()]
        return [
            self.piece_trie.extend_prefixes(continuations, self.piece_trie.look_up_words(singulars)[plural_indices])
            for singulars in ([plural[:-1] for plural in plurals], list(map(_remove_es_suffix, plurals)))
            if any(singulars)
        ]

    def _mask_gap_conflicts(
        self, pieces: Pieces, starts: IntArray, ends: IntArray, term_indices: IntArray
    ) -> BoolArray:
        """Return whether each piece range has a space or a dash where its term allows none."""
        inner_pieces = concatenate_ranges(starts + 1, ends)
        if not len(inner_pieces):
            return np.zeros(len(starts), np.bool_)
        # A hyphen that ends a match is indexed, as in "O-".
        is_indexed = ~pieces.is_optional_hyphen[inner_pieces] | (inner_pieces == (ends - 1).repeat(ends - starts - 1))
        gap_starts = self.gap_offsets[term_indices] + 1
        gap_ends = self.gap_offsets[term_indices + 1]
        is_conflict = _IS_GAP_CONFLICT[
            self.gaps[concatenate_ranges(gap_starts, gap_ends)], pieces.compute_gaps()[inner_pieces[is_indexed]]
        ]
        offsets = compute_offsets(gap_ends - gap_starts)
        return sum_in_ranges(is_conflict, offsets[:-1], offsets[1:]) > 0

    def to_arrays(self) -> Arrays:
        return self.piece_trie.to_arrays() | {
            "spelling_hashes": self.spelling_hashes,
            "gaps": self.gaps,
            "gap_offsets": self.gap_offsets,
            "respelled_terms": self.respelled_terms,
        }


def load_trie(arrays: Mapping[str, Array]) -> TokenTrie | VariantTrie:
    """Return the trie of a model file. One of format 1 has no "gaps", and matches no variants."""
    trie = TokenTrie.from_arrays(arrays)
    if "gaps" not in arrays:
        return trie
    return VariantTrie(
        piece_trie=trie,
        spelling_hashes=arrays["spelling_hashes"],
        gaps=arrays["gaps"],
        gap_offsets=arrays["gap_offsets"],
        respelled_terms=arrays["respelled_terms"],
    )


def _sum_hashes(pieces: Pieces, starts: IntArray, ends: IntArray) -> IntArray:
    return sum_in_ranges(pieces.spelling_hashes, starts, ends).astype(np.uint32)


def _remove_es_suffix(plural: str) -> str:
    """Return the singular of a plural in -ies or -es, or an empty string for any other word."""
    if plural.endswith("ies"):
        return plural.removesuffix("ies") + "y"
    return plural.removesuffix("es") if plural.endswith(_ES_PLURAL_ENDINGS) else ""
