"""Entity linking: from a span to a concept of the terminology."""

from __future__ import annotations

import functools
import json
import re
import unicodedata
import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from crf_al import limits
from crf_al.abbreviations import find_abbreviations
from crf_al.arrays import Array, Arrays, IntArray, pack_strings, unpack_strings
from crf_al.text import DictionaryEntry, Span, fold_case, make_term_key, normalize_token
from crf_al.tokens import Column
from crf_al.trigram_index import TrigramIndex

MIN_SIMILARITY = 0.5
"""A span whose nearest name is less similar gets no concept."""
_NEIGHBOR_COUNT_WEIGHT = 0.02
"""The weight of the log of a concept's number of near names, which favors a general concept over a specific one."""
_MAX_INEXACT_SCORE = 0.99
_CACHED_MENTIONS = 50_000
_WORD = re.compile(r"[^\s!\"$%&'()*,\-./:;<=>?@\[\\\]^_`{|}~]+")
"""A word includes combining marks and symbols, so that "C", "C#" and "C++" differ."""
_DIACRITICS = re.compile("[\u0300-\u036f]")
# Each alternative starts with a literal, which `re` finds several times faster than a lookbehind.
_POSSESSIVE_OR_PLURAL = re.compile(r"'s\b|e(?<=che|she|sse|.xe)s?\b|s(?<=[a-z]{2}[^\W\dsiu]s)\b")
_ACRONYM_PERIOD = re.compile(r"\.(?<=\b[A-Za-z]\.)(?=[A-Za-z]\.)")
_FINAL_IE = re.compile(r"ie(?<=[a-z]{2}ie)\b")
_BRITISH_DIGRAPH = re.compile(r"[ao]e(?=\w)")


class NameSource(IntEnum):
    """Where a name comes from. Of equally good names, the lowest wins. The values are part of the model format."""

    REVIEW = 0
    PREFERRED_NAME = 1
    SYNONYM = 2


class Link(NamedTuple):
    concept_id: str
    concept_name: str | None
    score: float


def normalize_name(name: str) -> str:
    """Return the words of `name` without case, diacritics, punctuation, possessives and regular plural endings.

    Model files store hashes of the result, so it is part of their format.
    """
    if not name.isascii():
        name = " ".join(map(normalize_token, name.split()))
        name = unicodedata.normalize("NFC", _DIACRITICS.sub("", unicodedata.normalize("NFD", name)))
    if "." in name:
        name = _ACRONYM_PERIOD.sub("", name)
    singular_name = _FINAL_IE.sub("y", _POSSESSIVE_OR_PLURAL.sub("", fold_case(name)))
    return " ".join(_WORD.findall(singular_name)) or name


def _normalize_for_search(name: str) -> str:
    """Also map "oedema" to "edema". For equality, that would merge too many distinct words."""
    return _BRITISH_DIGRAPH.sub("e", normalize_name(name))


class Linker(Struct, frozen=True, kw_only=True, dict=True):
    """The names of the concepts, sorted by `NameSource`. Each array has shape (name_count,)."""

    labels: Sequence[str]
    concept_ids: list[str]
    names: list[str]
    name_labels: IntArray
    name_sources: IntArray
    name_concepts: IntArray
    """Indices into `concept_ids`."""
    name_hashes: IntArray
    patterns: Sequence[DictionaryEntry]
    """The patterns that have a concept id."""

    @classmethod
    def from_entries(
        cls,
        labels: Sequence[str],
        terms: Iterable[DictionaryEntry],
        patterns: Iterable[DictionaryEntry] = (),
        reviewed_entries: Iterable[DictionaryEntry] = (),
    ) -> Linker | None:
        """Index the entries that have a concept id, or return None if none has. Reviews vote on a string's concept."""
        linked_terms = [entry for entry in terms if entry.concept_id]
        linked_patterns = [entry for entry in patterns if entry.concept_id]
        review_counts = Counter(entry for entry in reviewed_entries if entry.concept_id)
        if not (linked_terms or linked_patterns or review_counts):
            return None
        entry_groups = {
            NameSource.REVIEW: [entry for entry, _ in review_counts.most_common()],
            NameSource.PREFERRED_NAME: [entry for entry in linked_terms if not entry.is_synonym],
            NameSource.SYNONYM: [entry for entry in linked_terms if entry.is_synonym],
        }
        entries = [entry for group in entry_groups.values() for entry in group]
        label_indices = {label: index for index, label in enumerate(labels)}
        concepts = Column.of(" ".join(str(entry.concept_id).splitlines()) for entry in entries)
        names = [" ".join(entry.term.split()) for entry in entries]
        return cls(
            labels=labels,
            concept_ids=concepts.values,
            names=names,
            name_labels=np.array([label_indices[entry.label] for entry in entries], np.int16),
            name_sources=np.array(list(entry_groups), np.int8).repeat(list(map(len, entry_groups.values()))),
            name_concepts=concepts.ids,
            name_hashes=np.fromiter(map(_hash_name, map(normalize_name, names)), np.uint32, len(names)),
            patterns=linked_patterns,
        )

    def get_reviewed_entries(self) -> list[DictionaryEntry]:
        """Return the names that were learned from reviews."""
        return [
            DictionaryEntry(
                self.names[row],
                self.labels[self.name_labels[row]],
                concept_id=self.concept_ids[self.name_concepts[row]],
            )
            for row in np.flatnonzero(self.name_sources == int(NameSource.REVIEW))
        ]

    def link_spans(self, text: str, spans: Sequence[Span]) -> list[Span]:
        """Return the sorted `spans` of a record with their concept fields."""
        long_forms = _find_long_forms(text, spans) if spans else {}
        linked_spans = []
        for span in spans:
            mention = text[span.start : span.end]
            expanded_mention = mention
            if long_forms:
                expanded_mention = long_forms.get(mention.removesuffix("s")) or " ".join(
                    long_forms.get(word.removesuffix("s"), word) for word in mention.split()
                )
            link = self._find_link_cached(expanded_mention, span.label) or self._find_link_cached(mention, span.label)
            if link:
                span = span._replace(
                    concept_id=link.concept_id, concept_name=link.concept_name, concept_score=link.score
                )
            linked_spans.append(span)
        return linked_spans

    @cached_property
    def _find_link_cached(self) -> Callable[[str, str], Link | None]:
        return functools.lru_cache(_CACHED_MENTIONS)(self.find_link)

    def find_link(self, mention: str, label: str) -> Link | None:
        """Return the concept of an equal name of `label`, else of a matching pattern, else of the nearest name."""
        label_index = self.labels.index(label)
        normalized_mention = normalize_name(mention)
        if equal_rows := self._find_equal_names(normalized_mention, label_index):
            return self._build_link(min(equal_rows, key=lambda row: self._rank_spelling(row, mention)), 1.0)
        for entry in self.patterns:
            if entry.label == label and _matches_pattern(entry.term, mention):
                return Link(str(entry.concept_id), None, 1.0)
        rows, index = self._get_trigram_index(label_index)
        if not len(rows):
            return None
        indices, similarities = index.find_nearest(_normalize_for_search(mention))
        if similarities.max(initial=0) < MIN_SIMILARITY:
            return None
        _, concepts, counts = np.unique(self.name_concepts[rows[indices]], return_inverse=True, return_counts=True)
        scores = similarities.round(6) + _NEIGHBOR_COUNT_WEIGHT * np.log(counts[concepts])
        best = (scores * (similarities >= MIN_SIMILARITY)).argmax()
        return self._build_link(rows[indices[best]], min(round(float(similarities[best]), 4), _MAX_INEXACT_SCORE))

    def _find_equal_names(self, normalized_mention: str, label_index: int) -> list[int]:
        sorted_hashes, hash_order = self._hash_index
        name_hash = np.uint32(_hash_name(normalized_mention))
        rows = hash_order[sorted_hashes.searchsorted(name_hash) : sorted_hashes.searchsorted(name_hash, "right")]
        key = normalized_mention.replace(" ", "")
        return [
            row
            for row in rows.tolist()
            if self.name_labels[row] == label_index and normalize_name(self.names[row]).replace(" ", "") == key
        ]

    def _rank_spelling(self, row: int, mention: str) -> tuple[bool, bool, bool]:
        """Order names that differ only by normalization: a closer spelling first, so that "Peña" is not "Pena"."""
        name = self.names[row]
        is_reviewed = self.name_sources[row] == NameSource.REVIEW
        return make_term_key(name) != make_term_key(mention), not is_reviewed, name != mention

    def _build_link(self, row: int, score: float) -> Link:
        concept = self.name_concepts[row]
        preferred_row = self._preferred_rows[concept]
        concept_name = self.names[preferred_row] if preferred_row >= 0 else None
        return Link(self.concept_ids[concept], concept_name, score)

    @cached_property
    def _preferred_rows(self) -> IntArray:
        """The row of each concept's first name in the dictionary, or -1 for a concept that only reviews have."""
        dictionary_rows = np.flatnonzero(self.name_sources != int(NameSource.REVIEW))
        concepts, first_indices = np.unique(self.name_concepts[dictionary_rows], return_index=True)
        preferred_rows = np.full(len(self.concept_ids), -1, np.int32)
        preferred_rows[concepts] = dictionary_rows[first_indices]
        return preferred_rows

    @cached_property
    def _hash_index(self) -> tuple[IntArray, IntArray]:
        """The sorted name hashes, and the row of each."""
        hash_order = self.name_hashes.argsort(kind="stable")
        return self.name_hashes[hash_order], hash_order

    @cached_property
    def _get_trigram_index(self) -> Callable[[int], tuple[IntArray, TrigramIndex]]:
        """A function from a label to the rows of its names and their index, which is built on first use."""

        @functools.cache
        def build_index(label_index: int) -> tuple[IntArray, TrigramIndex]:
            rows = np.flatnonzero(self.name_labels == label_index)
            return rows, TrigramIndex([_normalize_for_search(self.names[row]) for row in rows.tolist()])

        return build_index

    def to_arrays(self) -> Arrays:
        return {
            "concept_ids": pack_strings(self.concept_ids),
            "names": pack_strings(self.names),
            "name_labels": self.name_labels,
            "name_sources": self.name_sources,
            "name_concepts": self.name_concepts,
            "name_hashes": self.name_hashes,
            "patterns": pack_strings(
                [json.dumps([entry.term, entry.label, entry.concept_id]) for entry in self.patterns]
            ),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], labels: Sequence[str]) -> Linker:
        pattern_rows = map(json.loads, unpack_strings(arrays["patterns"]))
        return cls(
            labels=labels,
            concept_ids=unpack_strings(arrays["concept_ids"]),
            names=unpack_strings(arrays["names"]),
            name_labels=arrays["name_labels"],
            name_sources=arrays["name_sources"],
            name_concepts=arrays["name_concepts"],
            name_hashes=arrays["name_hashes"],
            patterns=[DictionaryEntry(term, label, concept_id=concept_id) for term, label, concept_id in pattern_rows],
        )


def _hash_name(normalized_name: str) -> int:
    return zlib.crc32(normalized_name.replace(" ", "").encode(errors="surrogatepass"))


def _matches_pattern(pattern: str, mention: str) -> bool:
    import regex

    return bool(regex.fullmatch(pattern, mention, timeout=limits.PATTERN_TIMEOUT_SECONDS))


def _find_long_forms(text: str, spans: Sequence[Span]) -> dict[str, str]:
    """Return the long form of each singular short form that `text` defines: the span that ends it, if there is one."""
    span_ends = [span.end for span in spans]
    long_forms: dict[str, str] = {}
    for abbreviation in find_abbreviations(text):
        long_form = text[abbreviation.long_start : abbreviation.long_end]
        index = bisect_left(span_ends, abbreviation.long_end)
        if index < len(spans) and spans[index].start < abbreviation.long_end == spans[index].end:
            long_form = text[spans[index].start : spans[index].end]
        long_forms.setdefault(text[abbreviation.short_start : abbreviation.short_end].removesuffix("s"), long_form)
    return long_forms
