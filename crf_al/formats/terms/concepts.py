"""Conversion between dictionary entries and rows with `concept_id` and `synonyms` columns."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from crf_al.formats.io.validation import validate_concept_id
from crf_al.text import DictionaryEntry


def join_synonyms(synonyms: Iterable[str]) -> str:
    """Return the `synonyms` cell: names separated by `|`, with a backslash before a literal bar or backslash."""
    return "|".join(re.sub(r"[\\|]", r"\\\g<0>", synonym) for synonym in synonyms)


def split_synonyms(cell: str) -> list[str]:
    """Return the distinct, stripped names in a `synonyms` cell."""
    names = cell.split("|")
    if "\\" in cell:
        names = [re.sub(r"\\([\\|])", r"\1", name) for name in re.findall(r"(?:\\[\\|]|[^|])+", cell)]
    return list(dict.fromkeys(filter(None, map(str.strip, names))))


def expand_concept(term: str, label: str, location: str, concept_cell: str, synonyms: str) -> Iterator[DictionaryEntry]:
    """Yield the entry for the preferred name `term`, followed by one for each name in the cell `synonyms`."""
    concept_id = validate_concept_id(concept_cell, location)
    yield DictionaryEntry(term, label, location, concept_id)
    for synonym in split_synonyms(synonyms):
        if synonym != term.strip():
            yield DictionaryEntry(synonym, label, location, concept_id, is_synonym=True)


def build_term_rows(
    terms: Iterable[DictionaryEntry], patterns: Iterable[DictionaryEntry] = ()
) -> list[dict[str, object]]:
    """Return rows for `write_terms`: one per preferred name, then one with the key `regex` per pattern.

    A row has `concept_id` and `synonyms` only if they are not empty.
    """
    rows: list[dict[str, object]] = []
    synonyms_by_row_index: dict[int, list[str]] = {}
    previous_concept = None
    for entry in terms:
        if entry.is_synonym and (entry.label, entry.concept_id) == previous_concept:
            synonyms_by_row_index.setdefault(len(rows) - 1, []).append(entry.term)
        else:
            rows.append(_build_row("term", entry))
            previous_concept = (entry.label, entry.concept_id)
    for row_index, synonyms in synonyms_by_row_index.items():
        rows[row_index]["synonyms"] = join_synonyms(synonyms)
    return rows + [_build_row("regex", entry) for entry in patterns]


def _build_row(term_key: str, entry: DictionaryEntry) -> dict[str, object]:
    row: dict[str, object] = {term_key: entry.term, "label": entry.label}
    if entry.concept_id is not None:
        row["concept_id"] = entry.concept_id
    return row
