"""What a reviewer can look up beside a text: its neighbors in the record, and the concepts of the terminology."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

from msgspec import Struct

from crf_al.linking import normalize_name
from crf_al.storage import texts
from crf_al.storage.snapshot import Snapshot


class Neighbors(Struct, frozen=True):
    """The segments around a text, each list in reading order. Both are empty for a record that was not split."""

    before: list[str]
    after: list[str]


class Concept(Struct, frozen=True, kw_only=True):
    concept_id: str
    name: str
    """The preferred name."""
    label: str
    matched_name: str
    """The name or synonym that the query matched."""


def get_neighbors(snapshot: Snapshot, text_id: int, max_count: int = 2) -> Neighbors:
    """Return up to `max_count` segments on each side of a text, in the first record that contains it."""
    record_text, segments = texts.find_split_record(snapshot.database, text_id)
    index = next((index for index, segment in enumerate(segments) if segment.text_id == text_id), 0)
    return Neighbors(
        before=[record_text[item.start : item.end] for item in segments[max(0, index - max_count) : index]],
        after=[record_text[item.start : item.end] for item in segments[index + 1 : index + 1 + max_count]],
    )


class ConceptIndex:
    """The terms that have a concept id. Building it reads the dictionary, so keep it per `snapshot.input_hash`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._entries = [entry for entry in snapshot.get_terms() if entry.concept_id]
        self._normalized_names = [f" {normalize_name(entry.term)} " for entry in self._entries]
        self._first_rows: dict[str | None, int] = {}
        for row in sorted(range(len(self._entries)), key=lambda row: self._entries[row].is_synonym):
            self._first_rows.setdefault(self._entries[row].concept_id, row)

    def __len__(self) -> int:
        """Return the number of concepts."""
        return len(self._first_rows)

    def find_concept(self, concept_id: str) -> Concept | None:
        row = self._first_rows.get(concept_id)
        return None if row is None else self._build_concept(row)

    def search_concepts(self, query: str, label: str | None = None, max_count: int = 20) -> list[Concept]:
        """Return the concepts of `label` with the id `query`, or with a name that contains all its words.

        An equal name comes first, then those in which the words start words, and then the shortest.
        """
        best_ranks: dict[str | None, tuple[int, int, int]] = {}
        for rank in self._iter_ranks(query.strip()):
            entry = self._entries[rank[-1]]
            if label in (None, entry.label):
                best_ranks[entry.concept_id] = min(rank, best_ranks.get(entry.concept_id, rank))
        return [self._build_concept(row) for _, _, row in heapq.nsmallest(max_count, best_ranks.values())]

    def _iter_ranks(self, query: str) -> Iterator[tuple[int, int, int]]:
        """Yield the match quality, where lower is better, the length and the row of each matching name."""
        if query in self._first_rows:
            yield 0, 0, self._first_rows[query]
        normalized_query = normalize_name(query)
        words = normalized_query.split()
        if not words:
            return
        longest_word = max(words, key=len)
        for row, name in enumerate(self._normalized_names):
            if longest_word in name and all(word in name for word in words):
                quality = 1 if all(f" {word}" in name for word in words) else 2
                yield 0 if name == f" {normalized_query} " else quality, len(name), row

    def _build_concept(self, row: int) -> Concept:
        entry = self._entries[row]
        name = self._entries[self._first_rows[entry.concept_id]].term
        return Concept(concept_id=str(entry.concept_id), name=name, label=entry.label, matched_name=entry.term)
