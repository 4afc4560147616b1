"""Checks that apply to a dictionary or a pattern file as a whole."""

from __future__ import annotations

import collections
import re
import unicodedata
from collections.abc import Sequence

from crf_al import limits
from crf_al.errors import InputError
from crf_al.formats.io.validation import validate_label
from crf_al.text import DictionaryEntry


def normalize_labels(entries: list[DictionaryEntry]) -> list[DictionaryEntry]:
    """Validate the labels, and return `entries` with the most frequent spelling of labels that differ in case."""
    label_counts = collections.Counter(entry.label for entry in entries)
    first_locations = {entry.label: entry.location for entry in reversed(entries)}
    spelling_counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for label, entry_count in label_counts.items():
        spelling = validate_label(label, first_locations[label])
        spelling_counts[_make_label_key(label)][spelling] += entry_count
        if len(spelling_counts) > limits.MAX_LABELS:
            raise InputError(
                f"{first_locations[label]}: with {label!r} there are over {limits.MAX_LABELS} labels. "
                "Check that the term comes first and its label second, or merge some labels."
            )
    replacements = {}
    for label, location in first_locations.items():
        parts = re.split("[,;|]", label)
        if len(parts) > 1 and all(_make_label_key(part) in spelling_counts for part in parts):
            raise InputError(f"{location}: {label!r} is a list of labels. Give each label its own row.")
        counts = spelling_counts[_make_label_key(label)]
        # Sorting makes uppercase win a tie, so that the result does not depend on the order of the rows.
        spelling = max(sorted(counts), key=counts.__getitem__)
        if spelling != label:
            replacements[label] = spelling
    if not replacements:
        return entries
    return [entry._replace(label=replacements.get(entry.label, entry.label)) for entry in entries]


def _make_label_key(label: str) -> str:
    return unicodedata.normalize("NFKC", label.strip()).casefold()


def has_swapped_columns(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether the first column repeats its values, as labels do, while the second is nearly unique."""
    first_values = {cells[0] for cells in rows}
    second_values = {cells[1] for cells in rows}
    is_only_first_uppercase = all(map(str.isupper, first_values)) and not all(map(str.isupper, second_values))
    min_value_count = max(4, len(first_values) + 1) if is_only_first_uppercase else max(6, 3 * len(first_values))
    return len(second_values) >= max(min_value_count, 0.8 * len(rows))


def validate_column_order(rows: Sequence[Sequence[str]], location: str) -> None:
    """Raise InputError if `rows`, the start of a file without a header, appear to have the label first."""
    if has_swapped_columns(rows):
        raise InputError(
            f"{location}: {rows[0][0]!r} looks like a label, in the column before the terms. Swap the columns, "
            "or add a header row that names them."
        )
