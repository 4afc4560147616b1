"""Reading other systems' predictions, whose spans may lack offsets, have wrong ones, or overlap."""

from __future__ import annotations

import functools
import reprlib
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from crf_al.errors import InputError
from crf_al.formats.io import columns, json_values
from crf_al.formats.io.input_file import DEFAULT_READ_OPTIONS, InputFile
from crf_al.formats.io.validation import RawSpan, resolve_spans, validate_label
from crf_al.formats.records import FORMAT_BY_SUFFIX, read_annotated_records
from crf_al.formats.records.detection import detect_record_format
from crf_al.formats.records.json_records import ObjectParser
from crf_al.formats.records.jsonl import pop_record_id
from crf_al.text import Record, Span, fold_case, normalize_token

_SPAN_FIELDS = ("spans", "entities")
_LABEL_FIELDS = ("label", "type", "entity_type", "entity_group", "category", "class", "tag", "entity")
_MENTION_FIELDS = ("text", "span", "word", "mention", "name", "value", "entity")


class PredictedRecord(NamedTuple):
    """One system's output for one text, which is identified by `text`, by `id` or by both."""

    text: str | None
    id: str | int | None
    spans: list[RawSpan]


def read_predictions(path: Path) -> Iterator[PredictedRecord]:
    """Yield the records that have a list of spans, from a file in any annotated format."""
    input_file = InputFile(path, DEFAULT_READ_OPTIONS)
    suffix_format = FORMAT_BY_SUFFIX.get(input_file.suffix)
    if input_file.is_directory or detect_record_format(input_file, suffix_format, True) not in ("json", "jsonl"):
        for record in read_annotated_records(path):
            yield from _convert_record(record)
        return
    parser = ObjectParser(None, with_spans=True)
    for location, value in json_values.iter_json_values(input_file):
        for item in parser.find_nested_records(value) or [value]:
            yield from _parse_object(item, location, parser)


def _convert_record(record: Record) -> Iterator[PredictedRecord]:
    if record.spans is not None:
        yield PredictedRecord(record.text, record.id, parse_predicted_spans(record.spans, record.location))


def _parse_object(value: object, location: str, parser: ObjectParser) -> Iterator[PredictedRecord]:
    fields = value if isinstance(value, dict) and "answer" not in value else {}  # Prodigy's answers may reject spans.
    items = next((fields[name] for name in _SPAN_FIELDS if fields.get(name) is not None), None)
    if items is None:
        yield from _convert_record(parser.parse_record(value, location))
        return
    text_index = columns.find_text_column(fields, None)
    text = None if text_index is None else list(fields.values())[text_index]
    record_id = pop_record_id(fields)
    if not isinstance(text, str) and record_id is None:
        raise InputError(f"{location}: the record has neither 'text' nor 'id'. Add one, to identify its corpus record.")
    yield PredictedRecord(text if isinstance(text, str) else None, record_id, parse_predicted_spans(items, location))


def parse_predicted_spans(items: object, location: str) -> list[RawSpan]:
    """Parse a list of objects, `(start, end, label)` or `(text, label)`, or a mapping from labels to texts."""
    if isinstance(items, Mapping):
        items = [
            (mention, label)
            for label, mentions in items.items()
            for mention in (mentions if isinstance(mentions, list) else [mentions])
            if mention
        ]
    if not isinstance(items, list | tuple):
        raise InputError(f"{location}: the spans are {reprlib.repr(items)}. Give a list.")
    raw_spans = [_parse_span(item, location) for item in items]
    return [span._replace(label=validate_label(span.label, location)) for span in raw_spans]


def _parse_span(item: Any, location: str) -> RawSpan:
    if isinstance(item, dict):
        fields = {str(name).lower(): value for name, value in item.items()}
        label = next((fields.pop(name) for name in _LABEL_FIELDS if name in fields), None)
        mention = next((fields[name] for name in _MENTION_FIELDS if name in fields), None)
        start = fields.get("start", fields.get("start_offset"))
        end = fields.get("end", fields.get("end_offset"))
        if mention is not None or None not in (start, end):
            return RawSpan(start, end, label, None if mention is None else str(mention))
    elif isinstance(item, list | tuple) and len(item) == 2:
        return RawSpan(None, None, item[1], str(item[0]))
    elif isinstance(item, list | tuple) and len(item) > 2:
        return RawSpan(*item[:3])
    raise InputError(
        f"{location}: {reprlib.repr(item)} is not a span. Give each span 'label', and 'text' or 'start' and 'end'."
    )


def align_spans(record: PredictedRecord, text: str) -> tuple[list[Span], int]:
    """Return the sorted spans of `record` in `text`, and the number of its spans that could not be located.

    A span without offsets marks every occurrence of its text, and one with wrong offsets the nearest occurrence.
    Of overlapping spans, the longest is kept.
    """
    predicted_text = text if record.text is None else record.text
    if predicted_text == text and (spans := _try_resolve_spans(text, record.spans)) is not None:
        return spans, 0
    candidates: list[Span] = []
    unaligned_count = 0
    for raw_span in record.spans:
        spans = _try_resolve_spans(predicted_text, [raw_span])
        if spans and predicted_text != text:
            raw_span = raw_span._replace(expected_text=predicted_text[spans[0].start : spans[0].end])
            spans = None
        spans = spans or _find_occurrences(text, raw_span)
        candidates += spans
        unaligned_count += not spans
    is_covered = bytearray(len(text))
    spans = []
    for span in sorted(candidates, key=lambda span: span.start - span.end):
        if not any(is_covered[span.start : span.end]):
            is_covered[span.start : span.end] = b"\1" * (span.end - span.start)
            spans.append(span)
    return sorted(spans), unaligned_count


def _try_resolve_spans(text: str, raw_spans: Sequence[RawSpan]) -> list[Span] | None:
    try:
        return resolve_spans(text, raw_spans, "")
    except InputError:
        return None


@functools.lru_cache(maxsize=2)
def _fold_characters(text: str) -> tuple[str, list[int]]:
    """Return `text` in one letter case, Unicode form and without spaces, and the offset of each character in it."""
    parts = ["".join(unicodedata.normalize("NFD", fold_case(normalize_token(character))).split()) for character in text]
    return "".join(parts), [offset for offset, part in enumerate(parts) for _ in part]


def _is_word_boundary(text: str, offset: int) -> bool:
    """A letter without case, as in Korean or Chinese, may start a particle or another word with no space before it."""
    neighbors = text[max(offset - 1, 0) : offset + 1]
    return len(neighbors) < 2 or not neighbors.isalnum() or "Lo" in map(unicodedata.category, neighbors)


def _find_occurrences(text: str, raw_span: RawSpan) -> list[Span]:
    """Find the span's text as whole words. Occurrences with its exact spelling take precedence."""
    folded_text, offsets = _fold_characters(text)
    folded_mention, _ = _fold_characters(raw_span.expected_text or "")
    if not folded_mention:
        return []
    spans = []
    position = -1
    while (position := folded_text.find(folded_mention, position + 1)) >= 0:
        start, end = offsets[position], offsets[position + len(folded_mention) - 1] + 1
        if _is_word_boundary(text, start) and _is_word_boundary(text, end):
            spans.append(Span(start, end, raw_span.label))
    spans = [span for span in spans if text[span.start : span.end] == raw_span.expected_text] or spans
    if isinstance(raw_span.start, int):
        return sorted(spans, key=lambda span: abs(span.start - raw_span.start))[:1]
    return spans
