"""Gazetteer features: how a word relates to the dictionary's terms (Park and Kim's BIEF flags and affix tags)."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from crf_al.arrays import IntArray, compute_offsets, concatenate_ranges, sort_unique
from crf_al.features.extractor import Extractor, get_affixes, hash_strings
from crf_al.features.lexical import WINDOW_3
from crf_al.models.crf.spans import LABEL_BITS
from crf_al.tokens import Tokens

RELATIONS = ("BE", "BF", "IF", "IE", "FW_2", "FW_3", "BW_2", "BW_3")
"""A word is a whole term (BE), its beginning (BF), its end (IF) or its middle (IE); or a term has the
word's first (FW) or last (BW) two or three characters."""
_BIEF_RELATIONS = range(4)
_RELATION_BITS = 3
_FEATURE_WEIGHT = 0.45


class GazetteerFeatures(Struct, frozen=True):
    packed_keys: IntArray
    """Sorted. A key holds, from the most significant bit: a string's hash, a relation and a label."""

    @classmethod
    def from_terms(
        cls, terms: Tokens, term_labels: IntArray, max_word_tokens: int, max_label_count: int
    ) -> GazetteerFeatures:
        """Index the parts of the tokenized `terms` that may be one word, and the terms' affixes.

        A string that has one relation to terms of more than `max_label_count` labels gets no feature for it.
        """
        characters = "".join(terms.folded.strings())
        character_offsets = compute_offsets(terms.folded.measure(len))
        keys = []

        def add_keys(hashes: IntArray, relations: IntArray | int, term_indices: IntArray) -> None:
            keys.append(
                sort_unique((((hashes << _RELATION_BITS) + relations) << LABEL_BITS) + term_labels[term_indices])
            )

        first_tokens = terms.text_offsets[terms.text_indices]
        end_tokens = terms.text_offsets[terms.text_indices + 1]
        for length in range(1, max_word_tokens + 1):
            token_starts = (np.arange(len(terms)) + length <= end_tokens).nonzero()[0]
            token_ends = token_starts + length
            relations = 2 * (token_starts > first_tokens[token_starts]) + (token_ends < end_tokens[token_starts])
            if length == 1:
                hashes = hash_strings(terms.folded.values).take(terms.folded.ids)
            else:
                slices = map(slice, character_offsets[token_starts].tolist(), character_offsets[token_ends].tolist())
                hashes = hash_strings(list(map(characters.__getitem__, slices)))
            add_keys(hashes, relations, terms.text_indices[token_starts])
        term_offsets = character_offsets[terms.text_offsets]
        code_points = np.frombuffer(characters.encode("utf-32-le"), np.uint32)
        for length in (2, 3):
            long_terms = (np.diff(term_offsets) >= length).nonzero()[0]
            for side, starts in (("FW", term_offsets[long_terms]), ("BW", term_offsets[long_terms + 1] - length)):
                affixes = code_points[starts[:, None] + np.arange(length)].view(f"<U{length}").ravel().tolist()
                add_keys(hash_strings(affixes), RELATIONS.index(f"{side}_{length}"), long_terms)
        packed_keys = sort_unique(np.concatenate(keys))
        group_starts = np.flatnonzero(np.diff(packed_keys >> LABEL_BITS, prepend=-1))
        label_counts = np.diff(group_starts, append=len(packed_keys))
        return cls(packed_keys[(label_counts <= max_label_count).repeat(label_counts)])

    def look_up_features(self, strings: list[str], relations: range) -> IntArray:
        """Return a zero-padded row for each string, of the values 1 + (relation << LABEL_BITS) + label."""
        prefixes = hash_strings(strings) << _RELATION_BITS
        starts = self.packed_keys.searchsorted((prefixes + relations.start) << LABEL_BITS)
        ends = self.packed_keys.searchsorted((prefixes + relations.stop) << LABEL_BITS)
        counts = ends - starts
        max_count = max(counts.tolist(), default=0)
        if not max_count:
            return counts[:, None]
        features = np.zeros((len(strings), max_count), np.int64)
        keys = self.packed_keys[concatenate_ranges(starts, ends)]
        features[np.arange(max_count) < counts[:, None]] = 1 + keys % 2 ** (_RELATION_BITS + LABEL_BITS)
        return features

    def build_extractors(self, column_name: str, step: int) -> list[Extractor]:
        def build_extractor(name: str, relations: range, affix_length: int) -> Extractor:
            def describe_words(words: list[str]) -> IntArray:
                return self.look_up_features(get_affixes(words, affix_length), relations)

            return Extractor(name, describe_words, WINDOW_3, column_name, step, _FEATURE_WEIGHT, affix_length)

        extractors = [build_extractor("BIEF", _BIEF_RELATIONS, 0)]
        for name, affix_length in {"FW_2": 2, "FW_3": 3, "BW_2": -2, "BW_3": -3}.items():
            relation = RELATIONS.index(name)
            extractors.append(build_extractor(f"{name}_Tags", range(relation, relation + 1), affix_length))
        return extractors
