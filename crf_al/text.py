"""Records, spans and dictionary entries as users supply them. Offsets count code points, and ends are exclusive."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crf_al.errors import InputError

GUESSED_BY = "guessed_by"
"""The record field that marks the output of a tagger or a dictionary, so that it is not imported as a review."""
_EXAMPLE_CONTEXT_CHARACTERS = 40
_PUNCTUATION_VARIANTS = str.maketrans("‘’ʼ“”‐‑–—", "'''\"\"----", " \u00ad\u200b\u200e\u200f\u2060\ufeff")
"""Maps quotes and dashes to ASCII, and deletes spaces and invisible characters."""


class Span(NamedTuple):
    """An entity in a text. Only a predicted span has a `score`, and only a linked one has the concept fields."""

    start: int
    end: int
    label: str
    score: float | None = None
    concept_id: str | None = None
    concept_name: str | None = None
    """The concept's preferred name."""
    concept_score: float | None = None

    def overlaps_span(self, other: Span) -> bool:
        return self.start < other.end and other.start < self.end


class DictionaryEntry(NamedTuple):
    """A term or a pattern with its label. `location` names its file and line in error messages."""

    term: str
    label: str
    location: str = ""
    concept_id: str | None = None
    is_synonym: bool = False
    """Whether the term is a synonym, and not the preferred name, of its concept."""


@dataclass(slots=True)
class Record:
    """A text with its annotations.

    `spans` is None if the text was not annotated, and empty if it has no entities. `reviewed` is True for spans
    that a person confirmed, False for predictions, and None if the file format cannot tell them apart. `fields`
    holds the record's other fields, and `location` names its file and line in error messages.
    """

    text: str
    spans: list[Span] | None = None
    id: str | int | None = None
    reviewed: bool | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    location: str = ""


def convert_to_list(items: Iterable[Any], missing_value: str | None = None) -> list[Any]:
    """Return `items` as a list. A missing value of a pandas Series becomes `missing_value`, or is dropped if None."""
    if not hasattr(items, "isna"):
        return list(items)
    if getattr(items, "ndim", 1) > 1:  # Iterating over a DataFrame yields its column names.
        raise InputError('Texts must be a Series, not a DataFrame. Pass one column, such as frame["text"].')
    flagged_items = zip(items, items.isna(), strict=True)
    if missing_value is None:
        return [item for item, is_missing in flagged_items if not is_missing]
    return [missing_value if is_missing else item for item, is_missing in flagged_items]


def validate_spans(text: str, spans: Iterable[Span], location: str) -> list[Span]:
    """Return the spans sorted, without scores or duplicates. Raise InputError for invalid or overlapping ones."""
    distinct_spans = {Span(span.start, span.end, span.label, concept_id=span.concept_id) for span in spans}
    sorted_spans = sorted(distinct_spans, key=lambda span: (span.start, span.end, span.label))
    for previous, span in zip([None, *sorted_spans], sorted_spans, strict=False):
        if not 0 <= span.start < span.end <= len(text):
            raise InputError(
                f"{location}: the span {span.start}-{span.end} does not fit a text of {len(text)} characters. "
                "Offsets count code points from 0, and the end is exclusive."
            )
        if text[span.start : span.end].isspace():
            raise InputError(f"{location}: the span {span.start}-{span.end} is only white space. Remove it.")
        if previous and span.start < previous.end:
            raise InputError(
                f"{location}: the spans {text[previous.start : previous.end]!r} ({previous.label}) and "
                f"{text[span.start : span.end]!r} ({span.label}) overlap. Keep one of them."
            )
    return sorted_spans


def make_label_resolver(labels: Iterable[str]) -> Callable[[str], str | None]:
    """Return a function that maps a name, in any letter case, to one of `labels` or to None."""
    exact_labels = {label: label for label in labels}
    folded_labels = {label.casefold(): label for label in exact_labels}
    return lambda name: exact_labels.get(name) or folded_labels.get(name.strip().casefold())


def normalize_token(token: str) -> str:
    """Apply NFKC, and unify the variants of quotes and dashes."""
    if token.isascii():
        return token
    return unicodedata.normalize("NFKC", token).translate(_PUNCTUATION_VARIANTS) or token


def fold_case(token: str) -> str:
    # Case-folding İ leaves a combining dot, which the plain i of the same word lacks.
    return token.casefold().replace("i\u0307", "i")


def make_term_key(term: str) -> str:
    """Return a key that is equal for spellings that differ only in case, spacing or Unicode form."""
    return "".join(fold_case(normalize_token(term)).split())


class _AlphanumericFilter(dict[int, int | None]):
    """A table for `str.translate` that deletes all characters except letters, marks and numbers."""

    def __missing__(self, code_point: int) -> int | None:
        self[code_point] = code_point if unicodedata.category(chr(code_point))[0] in "LMN" else None
        return self[code_point]


_ALPHANUMERIC_FILTER = _AlphanumericFilter()


def compute_variant_key(text: str) -> int:
    """Return a hash that is equal for texts that differ only in case, spacing, punctuation or Unicode form.

    Projects and models store it, so changing it changes their formats.
    """
    normalized_text = fold_case(unicodedata.normalize("NFKC", text)).translate(_ALPHANUMERIC_FILTER) or text
    return int.from_bytes(hashlib.blake2b(normalized_text.encode(), digest_size=8).digest(), signed=True)


def format_example(text: str, span: Span) -> str:
    """Return the span with its context, on one line."""
    start = max(0, span.start - _EXAMPLE_CONTEXT_CHARACTERS)
    end = span.end + _EXAMPLE_CONTEXT_CHARACTERS
    prefix = "…" if start else ""
    suffix = "…" if end < len(text) else ""
    return " ".join(f"{prefix}{text[start:end]}{suffix}".split())
