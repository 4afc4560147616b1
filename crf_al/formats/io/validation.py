"""Validation of format names, texts, labels and spans, and conversion between offset units."""

from __future__ import annotations

import bisect
import itertools
import re
import reprlib
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from crf_al import limits
from crf_al.errors import InputError
from crf_al.text import Span, validate_spans

_FORMAT_ALIASES = {
    "txt": "text",
    "labelstudio": "label-studio",
    "docbin": "spacy",
    "conll-u": "conllu",
    "yaml": "rasa",
    "markdown": "inline",
    "md": "inline",
}


class RawSpan(NamedTuple):
    """An unvalidated span from a file. `expected_text` is the text that the file says the offsets cover."""

    start: Any
    end: Any
    label: Any
    expected_text: Any = None
    concept_id: Any = None


def validate_format_name(name: str, format_names: Collection[str]) -> str:
    """Return the member of `format_names` that `name`, a value of --format, refers to."""
    normalized_name = name.strip().lower().replace("_", "-")
    normalized_name = _FORMAT_ALIASES.get(normalized_name, normalized_name)
    if normalized_name not in format_names:
        raise InputError(f"{name!r} is not a format for this file. Choose one of: {', '.join(format_names)}.")
    return normalized_name


def validate_record_text(text: str, location: str) -> None:
    """Raise InputError if `text` is too long or contains NUL."""
    if len(text) > limits.MAX_RECORD_CHARACTERS:
        raise InputError(
            f"{location}: the text has {len(text):,} characters, and the limit is {limits.MAX_RECORD_CHARACTERS:,}. "
            "Split it into paragraphs."
        )
    if "\0" in text:
        raise InputError(f"{location}: the text contains a NUL character. Remove it.")


def validate_label(value: object, location: str) -> str:
    """Return `value` without surrounding whitespace, or raise InputError if it is not a valid label."""
    label = value.strip() if isinstance(value, str) else ""
    if not label:
        raise InputError(f"{location}: the label is {reprlib.repr(value)}. Give a label name, such as PERSON.")
    if len(label) > limits.MAX_LABEL_CHARACTERS:
        raise InputError(
            f"{location}: the label {reprlib.repr(label)} has over {limits.MAX_LABEL_CHARACTERS} characters. "
            "Shorten it."
        )
    if not label.isprintable() and re.search(r"[\x00-\x1f\x85\u2028\u2029]", label):
        raise InputError(f"{location}: the label {label!r} contains a control character, such as a tab. Remove it.")
    return label


def validate_concept_id(value: object, location: str) -> str | None:
    """Return a concept id as a stripped string, or None if `value` is None or blank."""
    if value is None:
        return None
    concept_id = str(value).strip()
    if type(value) not in (str, int) or not concept_id.isprintable():
        raise InputError(f"{location}: the concept id is {reprlib.repr(value)}. Give a string on one line.")
    return concept_id or None


def validate_list(value: object, field_name: str, location: str) -> list[Any]:
    """Return `value`, or raise InputError if it is not a list."""
    if not isinstance(value, list):
        raise InputError(f"{location}: {field_name!r} is {reprlib.repr(value)}. Make it a list.")
    return value


def count_utf16_units(character: str) -> int:
    """Return the length of `character` in JavaScript: 2 for most emoji, else 1."""
    return 2 if character > "\uffff" else 1


def compute_utf16_offsets(text: str) -> list[int]:
    """Return the offset of each character, and of the end of `text`, in UTF-16 units."""
    return list(itertools.accumulate(map(count_utf16_units, text), initial=0))


def convert_offsets(spans: list[Span], unit_offsets: list[int]) -> list[Span] | None:
    """Convert `spans` from the unit of `unit_offsets` to code points; None if one is not at character boundaries."""
    converted_spans = []
    for span in spans:
        start = bisect.bisect_right(unit_offsets, span.start) - 1
        end = bisect.bisect_left(unit_offsets, span.end)
        if start < 0 or end == len(unit_offsets) or (unit_offsets[start], unit_offsets[end]) != (span.start, span.end):
            return None
        converted_spans.append(span._replace(start=start, end=end))
    return converted_spans


def parse_spans(raw_spans: Iterable[RawSpan], location: str) -> list[Span]:
    """Return spans with integer offsets and valid labels. The offsets are not checked against a text."""
    spans = []
    for raw_span in raw_spans:
        start = _parse_offset(raw_span.start, location)
        end = _parse_offset(raw_span.end, location)
        concept_id = validate_concept_id(raw_span.concept_id, location)
        spans.append(Span(start, end, validate_label(raw_span.label, location), None, concept_id))
    return spans


def resolve_spans(
    text: str,
    raw_spans: Sequence[RawSpan],
    location: str,
    is_equal: Callable[[str, str], bool] = str.__eq__,
    *,
    prefer_utf16: bool = False,
) -> list[Span]:
    """Return sorted, validated spans that cover their `expected_text`, as compared by `is_equal`.

    Mismatched offsets are converted if exactly one other offset unit makes all spans match. Without any
    `expected_text`, the unit is code points (UTF-16 units if `prefer_utf16`) unless word boundaries contradict it.
    """

    def find_mismatches(candidate_spans: list[Span]) -> list[tuple[Span, str]]:
        return [
            (span, raw_span.expected_text)
            for span, raw_span in zip(candidate_spans, raw_spans, strict=True)
            if isinstance(raw_span.expected_text, str)
            and not (span.end <= len(text) and is_equal(raw_span.expected_text, text[span.start : span.end]))
        ]

    if not raw_spans:
        return []
    spans = parse_spans(raw_spans, location)
    if not any(isinstance(raw_span.expected_text, str) for raw_span in raw_spans):
        spans = _infer_offset_unit(text, spans, location, prefer_utf16)
    elif mismatches := find_mismatches(spans):
        conversions = (convert_offsets(spans, unit_offsets) for unit_offsets in _iter_alternative_offsets(text))
        repairs = {tuple(conversion) for conversion in conversions if conversion and not find_mismatches(conversion)}
        if len(repairs) != 1:
            span, expected_text = mismatches[0]
            message = (
                f"{location}: the span {span.start}-{span.end} says {reprlib.repr(expected_text)}, but those offsets "
                f"cover {reprlib.repr(text[span.start : span.end])}. Correct the offsets, or the span's text."
            )
            if not unicodedata.is_normalized("NFC", text):
                message += " The text has decomposed characters (NFD); they may have been counted as composed."
            raise InputError(message)
        spans = list(repairs.pop())
    return trim_spans(text, spans, location)


def trim_spans(text: str, spans: Iterable[Span], location: str) -> list[Span]:
    """Return sorted, validated spans without the whitespace at their edges, which a mouse selection often adds."""
    trimmed_spans = []
    for span in spans:
        covered_text = text[span.start : span.end]
        stripped_text = covered_text.strip()
        if stripped_text and stripped_text != covered_text and span.start >= 0 and span.end <= len(text):
            start = span.end - len(covered_text.lstrip())
            span = span._replace(start=start, end=start + len(stripped_text))
        trimmed_spans.append(span)
    return validate_spans(text, trimmed_spans, location)


def has_astral_characters(text: str) -> bool:
    """Return whether `text` has a character above U+FFFF, so that UTF-16 offsets differ from code points."""
    return not text.isascii() and max(text) > "\uffff"


def _infer_offset_unit(text: str, spans: list[Span], location: str, prefer_utf16: bool) -> list[Span]:
    """Return `spans` in code points. The other unit is used if only it makes every span a sequence of words."""
    if not spans or not has_astral_characters(text):
        return spans
    converted_spans = convert_offsets(spans, compute_utf16_offsets(text))
    if converted_spans is None:
        if prefer_utf16 and not all(_is_word_aligned(text, span, allow_suffix=True) for span in spans):
            raise InputError(
                f"{location}: the offsets select whole words neither as UTF-16 units nor as code points. "
                "Correct them, or give each span its 'text'."
            )
        return spans
    preferred, alternative = (converted_spans, spans) if prefer_utf16 else (spans, converted_spans)
    is_preferred_plausible = all(_is_word_aligned(text, span, allow_suffix=True) for span in preferred)
    if not is_preferred_plausible and all(_is_word_aligned(text, span, allow_suffix=False) for span in alternative):
        return alternative
    return preferred


def _is_word_aligned(text: str, span: Span, allow_suffix: bool) -> bool:
    """`allow_suffix` accepts an end before an uncased letter, such as a Korean particle."""
    if not 0 <= span.start < span.end <= len(text) or text[span.start].isspace() or text[span.end - 1].isspace():
        return False
    if span.start and text[span.start - 1 : span.start + 1].isalnum():
        return False
    if span.end == len(text) or not text[span.end - 1 : span.end + 1].isalnum():
        return True
    return allow_suffix and unicodedata.category(text[span.end]) == "Lo"


def has_same_words(expected_text: str, covered_text: str) -> bool:
    """Compare two strings for tools that collapse whitespace or escape line breaks in a span's text."""
    return expected_text.replace("\\n", " ").split() == covered_text.replace("\\n", " ").split()


def _parse_offset(value: object, location: str) -> int:
    if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,12}\s*", value):
        return int(value)
    if isinstance(value, float) and value.is_integer():  # pandas writes a column with missing values as floats.
        value = int(value)
    if type(value) is not int or abs(value) > 10**12:
        raise InputError(f"{location}: a span has the offset {reprlib.repr(value)}. Give start and end as integers.")
    return value


def _iter_alternative_offsets(text: str) -> Iterator[list[int]]:
    """Yield unit offsets in code points and UTF-16 units, for each line terminator that the tool may have seen."""
    for count_units in (len, count_utf16_units):
        unit_counts = [count_units(character) for character in text]
        yield list(itertools.accumulate(unit_counts, initial=0))
        if "\r" in text:  # The tool counted CRLF as one character.
            for match in re.finditer("\r\n", text):
                unit_counts[match.start()] = 0
        else:  # LF was CRLF when the tool counted it.
            for match in re.finditer("\n", text):
                unit_counts[match.start()] = 2
        yield list(itertools.accumulate(unit_counts, initial=0))
