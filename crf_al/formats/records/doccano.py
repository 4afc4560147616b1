"""doccano's JSON Lines examples, whose offsets are UTF-16 units."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from crf_al.errors import InputError
from crf_al.formats.io.columns import CRFAL_ID_FIELD
from crf_al.formats.io.validation import (
    RawSpan,
    compute_utf16_offsets,
    convert_offsets,
    has_astral_characters,
    parse_spans,
    resolve_spans,
    trim_spans,
)
from crf_al.formats.records import jsonl
from crf_al.text import Record, Span

SPAN_FIELDS = ("entities", "label", "labels")
MISSING_VALUE = ""
"""doccano imports through pandas, where an absent or null field becomes NaN, which it cannot store."""

_DOCCANO_FIELDS = (*SPAN_FIELDS, "annotations", "relations", "Comments")


def serialize_examples(records: Iterable[Record]) -> Iterator[dict[str, Any]]:
    """Yield examples that all have the same fields. doccano stores the additional ones and exports them again."""
    examples = [_serialize_example(record) for record in records]
    field_names = dict.fromkeys(name for example in examples for name in example)
    for example in examples:
        complete_example = {name: MISSING_VALUE if example.get(name) is None else example[name] for name in field_names}
        yield complete_example | {"label": example["label"]}  # doccano skips a null label.


def _serialize_example(record: Record) -> dict[str, Any]:
    example: dict[str, Any] = {"text": record.text, "label": None, CRFAL_ID_FIELD: record.id}
    if record.spans is not None:
        offsets = compute_utf16_offsets(record.text)
        example["label"] = [[offsets[span.start], offsets[span.end], span.label] for span in record.spans]
    return jsonl.add_record_fields(example, record, excluded=(*_DOCCANO_FIELDS, "answer"))


def populate_record(record: Record, example: dict[str, Any], with_spans: bool) -> None:
    """Move the id and spans from `example` to `record`. An example without spans is unconfirmed."""
    example_id = jsonl.pop_record_id(example)
    record.id = example_id if isinstance(example_id, str) else None  # An integer id was assigned by doccano.
    lists = {name: example.pop(name) for name in _DOCCANO_FIELDS if isinstance(example.get(name), list)}
    span_lists = [lists[name] for name in (*SPAN_FIELDS, "annotations") if name in lists]
    items: list[Any] = next(filter(None, span_lists), [])
    is_classification = bool(items) and all(isinstance(item, str) for item in items)
    if not with_spans or not span_lists or is_classification:
        return
    raw_spans = [jsonl.parse_raw_span(item, record.location) for item in items]
    for raw_span in raw_spans:
        if type(raw_span.label) is int:
            raise InputError(
                f"{record.location}: {raw_span.label} is a numeric label id. "
                "Export from doccano with label names, as JSONL(TextLabel)."
            )
    # Other tools write the same fields with offsets in code points, most often as `entities` triples.
    if "Comments" in lists or CRFAL_ID_FIELD in example:
        record.spans = _convert_utf16_spans(record, raw_spans)
    else:
        has_entity_triples = "entities" in lists and not jsonl.get_first_object(items)
        record.spans = resolve_spans(record.text, raw_spans, record.location, prefer_utf16=not has_entity_triples)
    if not record.spans:
        record.reviewed = False  # doccano exports an example that nobody opened in the same way.


def _convert_utf16_spans(record: Record, raw_spans: list[RawSpan]) -> list[Span]:
    spans = parse_spans(raw_spans, record.location)
    if has_astral_characters(record.text):
        converted_spans = convert_offsets(spans, compute_utf16_offsets(record.text))
        if converted_spans is None:
            raise InputError(
                f"{record.location}: a span ends outside the text or inside an emoji. doccano counts UTF-16 units; "
                "if these offsets count code points, rename the field to 'spans'."
            )
        spans = converted_spans
    return trim_spans(record.text, spans, record.location)
