"""The coverage report: what the dictionary matches in the corpus, and what the noise filters reject."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np

from crf_al.arrays import IntArray, sort_unique
from crf_al.text import DictionaryEntry
from crf_al.tokens import Tokens
from crf_al.weak_supervision.aggregation import Matches
from crf_al.weak_supervision.sources import FilterReason

_MAX_LISTED_TERMS = 10


class TermCount(TypedDict):
    term: str
    label: str
    count: int


class AmbiguousTermCount(TypedDict):
    term: str
    labels: list[str]
    count: int


class LabelCoverage(TypedDict):
    terms: int
    matched_terms: int
    matches: int
    texts: int


class FilteredMatches(TypedDict):
    count: int
    terms: list[TermCount]


class CoverageReport(TypedDict):
    """An ambiguous match counts once in `matches`, and once for each of its labels in `labels`."""

    texts: int
    matched_texts: int
    matches: int
    labels: dict[str, LabelCoverage]
    frequent: list[TermCount]
    ambiguous_terms: int
    ambiguous: list[AmbiguousTermCount]
    dropped: dict[str, FilteredMatches]


def compute_coverage(
    batches: Iterable[tuple[Tokens, Matches]],
    entries: Sequence[DictionaryEntry],
    entry_labels: IntArray,
    labels: Sequence[str],
) -> CoverageReport:
    label_count = len(labels)
    entry_counts = np.zeros((len(FilterReason), len(entries)), np.int64)
    label_text_counts = np.zeros(label_count, np.int64)
    ambiguous_counts: Counter[tuple[int, ...]] = Counter()
    text_count = matched_text_count = match_count = 0
    for tokens, matches in batches:
        np.add.at(entry_counts, (matches.filter_reasons, matches.entry_indices), 1)
        accepted = matches.select_accepted()
        text_indices = tokens.text_indices[accepted.token_starts].astype(np.int64)
        text_label_pairs = sort_unique(text_indices * label_count + accepted.labels)
        label_text_counts += np.bincount(text_label_pairs % label_count, minlength=label_count)
        text_count += tokens.text_count
        matched_text_count += len(sort_unique(text_indices))
        match_count += len(accepted.find_first_rows())
        ambiguous = accepted.select_rows(accepted.label_counts > 1)
        entry_indices = ambiguous.entry_indices.tolist()
        for row in ambiguous.find_first_rows().tolist():
            ambiguous_counts[tuple(entry_indices[row : row + ambiguous.label_counts[row]])] += 1

    def list_frequent_terms(counts: IntArray) -> list[TermCount]:
        indices = counts.nonzero()[0]
        indices = indices[(-counts[indices]).argsort(kind="stable")[:_MAX_LISTED_TERMS]]
        return [
            TermCount(term=entries[index].term, label=labels[entry_labels[index]], count=int(counts[index]))
            for index in indices.tolist()
        ]

    accepted_counts = entry_counts[FilterReason.NONE]
    term_counts = np.bincount(entry_labels, minlength=label_count)
    matched_term_counts = np.bincount(entry_labels, accepted_counts > 0, label_count)
    label_match_counts = np.bincount(entry_labels, accepted_counts, label_count)
    return CoverageReport(
        texts=text_count,
        matched_texts=matched_text_count,
        matches=match_count,
        labels={
            label: LabelCoverage(
                terms=int(term_counts[index]),
                matched_terms=int(matched_term_counts[index]),
                matches=int(label_match_counts[index]),
                texts=int(label_text_counts[index]),
            )
            for index, label in enumerate(labels)
        },
        frequent=list_frequent_terms(accepted_counts),
        ambiguous_terms=len(ambiguous_counts),
        ambiguous=[
            AmbiguousTermCount(
                term=entries[indices[0]].term, labels=[labels[entry_labels[index]] for index in indices], count=count
            )
            for indices, count in ambiguous_counts.most_common(_MAX_LISTED_TERMS)
        ],
        dropped={
            key: FilteredMatches(count=int(entry_counts[reason].sum()), terms=list_frequent_terms(entry_counts[reason]))
            for key, reason in (
                ("letter case", FilterReason.LETTER_CASE),
                ("inflected", FilterReason.INFLECTED),
                ("high frequency", FilterReason.HIGH_FREQUENCY),
            )
        },
    )
