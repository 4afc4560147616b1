"""crfal's own JSON objects, and the span objects that other tools share with them."""

from __future__ import annotations

import reprlib
from collections.abc import Container, Iterable
from typing import Any

from crf_al.errors import InputError
from crf_al.formats.io.validation import RawSpan, resolve_spans, validate_list
from crf_al.text import Record, Span

_RESERVED_FIELDS = ("text", "spans", "reviewed")
_TRUE_VALUES = ("true", "yes", "y", "x", "1", "ok")
_FALSE_VALUES = ("false", "no", "n", "0", "", "none")


def serialize_record(record: Record) -> dict[str, Any]:
    """Return the JSON Lines object for `record`."""
    text = record.text
    json_object: dict[str, Any] = {"text": text} if record.id is None else {"id": record.id, "text": text}
    if record.spans is not None:
        json_object["spans"] = [_serialize_span(span, text) for span in record.spans]
    if record.reviewed is not None:
        json_object["reviewed"] = record.reviewed
    return add_record_fields(json_object, record) if record.fields else json_object


def serialize_rows(records: Iterable[Record]) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the rows of a table of `records`, and the names of its first columns."""
    rows = [serialize_record(record) for record in records]
    if any("reviewed" in row for row in rows):
        for row in rows:
            row.setdefault("reviewed", "spans" in row)  # An empty cell would be read as false.
    id_columns = ["id"] if any("id" in row for row in rows) else []
    return rows, [*id_columns, "text", "spans"]


def _serialize_span(span: Span, text: str) -> dict[str, Any]:
    json_object = {"start": span.start, "end": span.end, "label": span.label, "text": text[span.start : span.end]}
    if span.score is not None:
        json_object["score"] = float(span.score)
    if span.concept_id is not None:
        json_object["concept_id"] = span.concept_id
        if span.concept_name is not None:
            json_object["concept_name"] = span.concept_name
        if span.concept_score is not None:
            json_object["concept_score"] = span.concept_score
    return json_object


def add_record_fields(json_object: dict[str, Any], record: Record, excluded: Container[str] = ()) -> dict[str, Any]:
    """Add `record.fields` to `json_object` and return it, omitting names that would be read as annotations."""
    for name, value in record.fields.items():
        if name not in json_object and name not in _RESERVED_FIELDS and name not in excluded:
            json_object[name] = value
    return json_object


def pop_record_id(fields: dict[str, Any], name: str = "id") -> str | int | None:
    """Remove and return `fields[name]` if it is a string or an integer. Otherwise leave it, and return None."""
    return fields.pop(name) if type(fields.get(name)) in (str, int) else None


def populate_record(record: Record, json_object: dict[str, Any], with_spans: bool) -> None:
    """Move the id, the spans and the `reviewed` flag from `json_object` to `record`."""
    record.id = pop_record_id(json_object)
    if not with_spans:
        return
    field_name = "entities" if "spans" not in json_object and "entities" in json_object else "spans"
    reviewed_value = json_object.pop("reviewed", True)
    if (items := json_object.pop(field_name, None)) is not None:
        record.spans = parse_span_items(record, validate_list(items, field_name, record.location))
        record.reviewed = _parse_reviewed(reviewed_value, record.location)


def parse_span_items(record: Record, items: list[Any]) -> list[Span]:
    """Return the validated spans in `record.text` for a list of objects or `[start, end, label]` triples."""
    return resolve_spans(record.text, [parse_raw_span(item, record.location) for item in items], record.location)


def parse_raw_span(item: object, location: str) -> RawSpan:
    """Return the unvalidated fields of a span object or of a `[start, end, label]` triple."""
    if isinstance(item, dict) and "label" in item:
        for start_key, end_key in (("start", "end"), ("start_offset", "end_offset")):
            if start_key in item and end_key in item:
                concept_id = item.get("concept_id", item.get("kb_id"))
                return RawSpan(item[start_key], item[end_key], item["label"], item.get("text"), concept_id)
    if isinstance(item, list) and len(item) == 3:
        return RawSpan(*item)
    raise InputError(f"{location}: {reprlib.repr(item)} is not a span. Give each span 'start', 'end' and 'label'.")


def get_first_object(items: object) -> dict[str, Any]:
    """Return `items[0]` if `items` is a list that starts with a JSON object, else an empty dict."""
    return items[0] if isinstance(items, list) and items and isinstance(items[0], dict) else {}


def _parse_reviewed(value: object, location: str) -> bool:
    normalized_value = str(value).strip().lower()
    if normalized_value not in _TRUE_VALUES and normalized_value not in _FALSE_VALUES:
        raise InputError(f"{location}: 'reviewed' is {reprlib.repr(value)}. Write true or false.")
    return normalized_value in _TRUE_VALUES
