"""The `dictionaries`, `decisions` and `learnt` tables. Readers omit the entries of dropped labels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from crf_al.schemas import LearnedTerm, compute_hash
from crf_al.storage.changes import IS_ACTIVE_CHANGE
from crf_al.storage.database import Database, decode_json, encode_json
from crf_al.storage.labels import LabelSet
from crf_al.text import DictionaryEntry

EntryKind = Literal["terms", "patterns"]
_WITHDRAWN = -1
"""The value of `decisions.accepted` that cancels the earlier decisions with the row's term and label."""


class StoredEntries(Struct, frozen=True, array_like=True):
    """Terms or patterns as parallel lists, which parse much faster than a list of pairs."""

    terms: list[str]
    label_ids: list[int]
    concept_ids: list[str | None] = []
    """Empty, like `synonym_flags`, if no entry has a concept id or is a synonym."""
    synonym_flags: list[bool] = []

    def decode_entries(self, label_set: LabelSet) -> list[DictionaryEntry]:
        names_by_id = {label_id: label_set.get_name(label_id) for label_id in set(self.label_ids)}
        names = map(names_by_id.get, self.label_ids)
        if not self.concept_ids:
            return [DictionaryEntry(term, name) for term, name in zip(self.terms, names, strict=True) if name]
        rows = zip(self.terms, names, self.concept_ids, self.synonym_flags, strict=True)
        return [
            DictionaryEntry(term, name, "", concept_id, is_synonym)
            for term, name, concept_id, is_synonym in rows
            if name
        ]

    def to_arrays(self) -> list[Sequence[object]]:
        """Return the stored JSON array. Without concepts it is that of format 1, and so has the same hash."""
        concept_columns: list[Sequence[object]] = [self.concept_ids, self.synonym_flags] if self.concept_ids else []
        return [self.terms, self.label_ids, *concept_columns]


class StoredDictionary(Struct, frozen=True):
    terms: StoredEntries
    patterns: StoredEntries

    def compute_content_hash(self) -> str:
        return compute_hash(self.terms.to_arrays(), self.patterns.to_arrays())


class TermDecision(Struct, frozen=True):
    term: str
    label: str
    is_accepted: bool


def add_dictionary(database: Database, change_id: int, dictionary: StoredDictionary, content_hash: str) -> None:
    database.write_rows(
        "INSERT INTO dictionaries (change, digest, patterns, terms) VALUES (?, ?, ?, ?)",
        [
            (
                change_id,
                content_hash,
                encode_json(dictionary.patterns.to_arrays()),
                encode_json(dictionary.terms.to_arrays()),
            )
        ],
    )


def get_dictionary_hash(database: Database) -> str:
    """Return the content hash of the latest dictionary, or "" if there is none."""
    return str(database.fetch_value("SELECT digest FROM dictionaries ORDER BY change DESC LIMIT 1") or "")


def get_dictionary_entries(database: Database, revision: int, kind: EntryKind) -> StoredEntries:
    """Return the terms or patterns of the latest dictionary as of `revision`."""
    sql = f"SELECT {kind} FROM dictionaries WHERE change <= ? ORDER BY change DESC LIMIT 1"
    entries_json = database.fetch_value(sql, [revision])
    return decode_json(entries_json, StoredEntries) if entries_json else StoredEntries([], [])


def get_pattern_history(database: Database, revision: int, label_set: LabelSet) -> set[tuple[str, str]]:
    """Return `(pattern, label)` for the patterns of every dictionary up to `revision`."""
    column = database.fetch_column("SELECT patterns FROM dictionaries WHERE change <= ?", [revision])
    return {
        (entry.term, entry.label)
        for patterns_json in column
        for entry in decode_json(patterns_json, StoredEntries).decode_entries(label_set)
    }


def add_decisions(database: Database, change_id: int, decisions: Iterable[TermDecision], label_set: LabelSet) -> None:
    database.write_rows(
        "INSERT INTO decisions (change, term, label, accepted) VALUES (?, ?, ?, ?)",
        [
            (change_id, decision.term, label_set.get_active_id(decision.label), decision.is_accepted)
            for decision in decisions
        ],
    )


def add_withdrawals(database: Database, change_id: int, decisions: Iterable[TermDecision], label_set: LabelSet) -> None:
    database.write_rows(
        f"INSERT INTO decisions (change, term, label, accepted) VALUES (?, ?, ?, {_WITHDRAWN})",
        [(change_id, decision.term, label_set.get_active_id(decision.label)) for decision in decisions],
    )


def get_decisions(database: Database, revision: int, label_set: LabelSet) -> list[TermDecision]:
    """Return the decisions up to `revision` that were not withdrawn, oldest first."""
    sql = f"SELECT term, label, accepted FROM decisions WHERE {IS_ACTIVE_CHANGE} ORDER BY rowid DESC"
    decisions = []
    withdrawn_entries = set()
    for term, label_id, accepted in database.fetch_rows(sql, {"revision": revision}):
        label = label_set.get_name(label_id)
        if accepted == _WITHDRAWN:
            withdrawn_entries.add((term, label))
        elif label and (term, label) not in withdrawn_entries:
            decisions.append(TermDecision(term, label, bool(accepted)))
    return decisions[::-1]


def add_learned_terms(database: Database, change_id: int, terms: Iterable[LearnedTerm], label_set: LabelSet) -> None:
    database.write_rows(
        "INSERT INTO learnt (change, term, label, iteration, count, example) VALUES (?, ?, ?, ?, ?, ?)",
        [
            (change_id, term.term, label_set.get_active_id(term.label), term.iteration, term.count, term.example)
            for term in terms
        ],
    )


def get_learned_terms(database: Database, revision: int, label_set: LabelSet) -> list[LearnedTerm]:
    sql = f"SELECT term, label, iteration, count, example FROM learnt WHERE {IS_ACTIVE_CHANGE} ORDER BY rowid"
    return [
        LearnedTerm(row["term"], label, row["iteration"], row["count"], row["example"])
        for row in database.fetch_rows(sql, {"revision": revision})
        if (label := label_set.get_name(row["label"]))
    ]


def count_learned_terms(database: Database, change_id: int) -> dict[int, int]:
    """Return the number of terms that a change added in each bootstrap iteration, in iteration order."""
    sql = "SELECT iteration, count(*) AS term_count FROM learnt WHERE change = ? GROUP BY iteration ORDER BY iteration"
    return {row["iteration"]: row["term_count"] for row in database.fetch_rows(sql, [change_id])}
