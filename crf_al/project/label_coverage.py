"""Which labels an annotated file covers. A file says nothing about the others, so they stay unannotated."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from crf_al.formats.io.json_values import try_parse_json
from crf_al.project.workspace import Workspace
from crf_al.storage import reviews
from crf_al.storage.labels import LabelSet
from crf_al.storage.snapshot import Snapshot
from crf_al.text import Record, make_term_key

UNKNOWN_LABELS = "unknown_labels"
"""The record field that lists the labels for which the record was not annotated."""

_MIN_RECORD_COUNT = 30
_MAX_RECORD_COUNT = 2000
_MIN_MATCH_COUNT = 10
_WRONG_TERM_PROBABILITY = 0.2
"""The prior probability that a term is never an entity in a file, so that its matches fail together."""
_MATCH_PRECISION = 0.5
"""A low bound on the probability that a match of any other term is an entity."""
_SIGNIFICANCE_LEVEL = 0.01


def get_unknown_labels(record: Record, label_set: LabelSet | None) -> frozenset[str]:
    """Return the current names of the project's labels in the record's `UNKNOWN_LABELS` field.

    Without `label_set`, return the names as they are.
    """
    value = record.fields.get(UNKNOWN_LABELS)
    if not value:
        return frozenset()
    if isinstance(value, str):
        value = _parse_label_cell(value)
    names = value if isinstance(value, list | tuple | set | frozenset) else [value]
    if label_set is None:
        return frozenset(str(name).strip() for name in names)
    return frozenset(filter(None, (label_set.find_current_name(str(name)) for name in names)))


def add_unknown_labels(record: Record, labels: Collection[str], label_set: LabelSet) -> Record:
    if not labels:
        return record
    unknown_labels = sorted(get_unknown_labels(record, label_set).union(labels))
    return replace(record, fields=record.fields | {UNKNOWN_LABELS: unknown_labels})


def infer_uncovered_labels(workspace: Workspace, snapshot: Snapshot, records: Sequence[Record]) -> set[str]:
    """Return the labels that the validated `records` of one file evidently do not cover.

    These are all labels without a span, if one of them has too many unmarked dictionary matches for chance.
    Nothing is inferred about a small file, a file without spans, or a batch, whose reviewer saw every label.
    """
    label_set = snapshot.label_set
    span_labels = {span.label for record in records for span in record.spans or ()}
    absent_labels = set(snapshot.labels).difference(map(label_set.find_current_name, span_labels))
    if len(records) < _MIN_RECORD_COUNT or not span_labels or not absent_labels:
        return set()
    sample = records[:: math.ceil(len(records) / _MAX_RECORD_COUNT)]
    unqueried_records = [record for record in sample if not reviews.get_queries(snapshot.database, record.text)]
    if len(unqueried_records) < max(_MIN_RECORD_COUNT, len(sample) / 2):
        return set()
    from crf_al.training.corpus import Corpus  # Loads NumPy, which the import of a batch or a complete file avoids.

    text_matches = Corpus(snapshot, workspace.open_cache()).match_texts([record.text for record in unqueried_records])
    term_counts_by_label: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for record, matches in zip(unqueried_records, text_matches, strict=True):
        tested_labels = absent_labels - get_unknown_labels(record, label_set)
        for match in matches:
            if match.label in tested_labels and not any(map(match.overlaps_span, record.spans or ())):
                term_counts_by_label[match.label][make_term_key(record.text[match.start : match.end])] += 1
    max_p_value = _SIGNIFICANCE_LEVEL / len(absent_labels)  # The Bonferroni correction.
    is_partial = any(
        term_counts.total() >= _MIN_MATCH_COUNT and _compute_p_value(term_counts) < max_p_value
        for term_counts in term_counts_by_label.values()
    )
    return absent_labels if is_partial else set()


def _compute_p_value(term_counts: Counter[str]) -> float:
    """Return the probability that no match is an entity, given the number of matches of each term."""
    return math.prod(
        _WRONG_TERM_PROBABILITY + (1 - _WRONG_TERM_PROBABILITY) * (1 - _MATCH_PRECISION) ** count
        for count in term_counts.values()
    )


def _parse_label_cell(cell: str) -> list[str]:
    """Return the names in a table cell, which has a JSON list or names that are separated by commas."""
    parsed_value = try_parse_json(cell)
    return parsed_value if isinstance(parsed_value, list) else cell.split(",")
