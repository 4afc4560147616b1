"""Label Studio's tasks, and the flat rows of its JSON-MIN and CSV exports."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable
from typing import Any

from crf_al.errors import InputError
from crf_al.formats.io.columns import CRFAL_ID_FIELD
from crf_al.formats.io.json_values import try_parse_json
from crf_al.formats.io.validation import RawSpan, has_same_words, resolve_spans, validate_list
from crf_al.formats.records import jsonl
from crf_al.formats.records.annotators import OTHER_ANNOTATIONS_FIELD, REVIEWER_FIELD, OtherAnnotations
from crf_al.text import Record, Span

_FLAT_METADATA_FIELDS = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")
_LABEL_KEYS = ("labels", "hypertextlabels", "taxonomy")
"""The keys of a region's value that can name its label, in order of precedence."""
_STORED_FILE_URL = re.compile(r"(/data/(upload|local-files)/|(s3|gs|azure-blob)://)[^\n]+")


def build_results(text: str, spans: Iterable[Span], from_name: str, to_name: str) -> list[dict[str, Any]]:
    """Return one region per span, for the Labels tag `from_name` and the Text tag `to_name`."""
    regions = []
    for span in spans:
        value = {"start": span.start, "end": span.end, "text": text[span.start : span.end], "labels": [span.label]}
        region: dict[str, Any] = {
            "id": f"{from_name}-{span.start}-{span.end}",
            "from_name": from_name,
            "to_name": to_name,
            "type": "labels",
            "value": value,
        }
        if span.score is not None:
            region["score"] = float(span.score)
        regions.append(region)
    return regions


def serialize_task(record: Record) -> dict[str, Any]:
    """Return a task for the tag names of Label Studio's NER template, `label` and `text`."""
    data: dict[str, Any] = {"text": record.text}
    if record.id is not None:
        data[CRFAL_ID_FIELD] = record.id
    task: dict[str, Any] = {"data": jsonl.add_record_fields(data, record)}
    if record.spans is not None:
        regions = build_results(record.text, record.spans, "label", "text")
        if record.reviewed is False:
            task["predictions"] = [{"model_version": "crfal", "result": regions}]
        else:
            task["annotations"] = [{"result": regions}]
    return task


def populate_record(record: Record, task: dict[str, Any], with_spans: bool) -> None:
    """Set the spans of `record` from the ground truth or latest annotation or, without any, from a prediction."""
    if _STORED_FILE_URL.fullmatch(record.text):
        raise _build_url_error(record)
    if record.fields is task:
        _populate_from_flat_row(record, with_spans)
        return
    record.id = jsonl.pop_record_id(record.fields)  # The id that Label Studio assigns is outside `data`.
    if not with_spans:
        return
    location = record.location
    annotations = _get_objects(task, "annotations", location) or _get_objects(task, "completions", location)
    submitted = [item for item in annotations if not (item.get("was_cancelled") or item.get("skipped"))]
    candidates = submitted if annotations else _get_objects(task, "predictions", location)
    if not candidates:
        return
    annotation = max(reversed(candidates), key=_get_priority)
    regions = _get_objects(annotation, "result", location)
    record.spans = _parse_region_values(record, _select_span_values(record, regions))
    # An annotation with other results only, such as choices, may come from a project that has no span labels.
    record.reviewed = bool(submitted) and bool(record.spans or not regions)
    if reviewer := _get_user_name(annotation.get("completed_by")):
        record.fields[REVIEWER_FIELD] = reviewer
        if not annotation.get("ground_truth") and (others := _parse_other_annotations(record, submitted, reviewer)):
            record.fields[OTHER_ANNOTATIONS_FIELD] = others


def _parse_other_annotations(record: Record, annotations: list[dict[str, Any]], reviewer: str) -> OtherAnnotations:
    """Return the spans of the latest annotation of each user except `reviewer`."""
    latest_annotations = {
        _get_user_name(item.get("completed_by")): item for item in sorted(annotations, key=_get_priority)
    }
    other_annotations = OtherAnnotations()
    for name, annotation in latest_annotations.items():
        if name not in ("", reviewer):
            regions = _get_objects(annotation, "result", record.location)
            spans = _parse_region_values(record, _select_span_values(record, regions))
            if spans or not regions:
                other_annotations[name] = spans
    return other_annotations


def _get_user_name(user: object) -> str:
    """Return the name of a user, which an export gives as an id, an email address or an object. It is "" for none."""
    if isinstance(user, dict):
        user = user.get("email") or user.get("id")
    name = str(user).strip() if isinstance(user, str | int) else ""
    return f"user {name}" if name.isdecimal() else name


def _build_url_error(record: Record) -> InputError:
    return InputError(
        f"{record.location}: the task has the URL {reprlib.repr(record.text)} instead of its text. "
        "Replace the URL with the content of that file."
    )


def _select_span_values(record: Record, regions: list[dict[str, Any]]) -> list[Any]:
    """Return the values of the regions that select part of `record.text`, omitting those of other data fields."""
    values = []
    to_names = set()
    for region in regions:
        value = region.get("value")
        has_offsets = isinstance(value, dict) and "start" in value
        if not has_offsets and str(region.get("type", "labels")).lower() != "labels":
            continue
        to_name = str(region.get("to_name"))
        other_text = record.fields.get(to_name)
        if isinstance(other_text, str) and has_offsets and str(region["value"].get("text", "")) in other_text:
            continue
        to_names.add(to_name)
        values.append(value)
    if len(to_names) > 1:
        raise InputError(
            f"{record.location}: the spans belong to several Text tags (to_name is {reprlib.repr(sorted(to_names))}). "
            "Name each tag after its data field, and choose a field with --text-column."
        )
    return values


def _get_priority(annotation: dict[str, Any]) -> tuple[bool, str]:
    timestamp = annotation.get("updated_at") or annotation.get("created_at") or ""
    return bool(annotation.get("ground_truth")), str(timestamp)


def _get_objects(parent: dict[str, Any], field_name: str, location: str) -> list[dict[str, Any]]:
    """Return the objects in the list `parent[field_name]`. An export may list predictions by id only."""
    return [
        item for item in validate_list(parent.get(field_name) or [], field_name, location) if isinstance(item, dict)
    ]


def is_region_list(value: object) -> bool:
    """Return whether `value` is a field of a flat export that lists spans."""
    first_item = jsonl.get_first_object(value)
    return "labels" in first_item or ("start" in first_item and not first_item.keys().isdisjoint(_LABEL_KEYS))


def _populate_from_flat_row(record: Record, with_spans: bool) -> None:
    fields = record.fields
    region_values = []
    for name, value in list(fields.items()):
        if isinstance(value, str) and value.startswith("[{"):  # The CSV export writes lists as JSON.
            value = try_parse_json(value)
        if is_region_list(value):
            region_values += value
            del fields[name]
    if with_spans and (region_values or fields.get("annotation_id")):
        record.spans = _parse_region_values(record, region_values)
        record.reviewed = True
        if reviewer := _get_user_name(fields.get("annotator")):
            fields[REVIEWER_FIELD] = reviewer
    for name in _FLAT_METADATA_FIELDS:
        fields.pop(name, None)


def _parse_region_values(record: Record, values: list[Any]) -> list[Span]:
    """Return the spans of `values`. Further results for the same offsets, such as per-region choices, are ignored."""
    location = record.location
    values_by_offsets: dict[str, list[dict[str, Any]]] = {}
    for value in values:
        if not isinstance(value, dict) or not {"start", "end"} <= value.keys():
            raise InputError(f"{location}: {reprlib.repr(value)} is not a span. Give each 'start', 'end' and 'labels'.")
        if isinstance(value.get("globalOffsets"), dict):  # In a HyperText tag, `start` and `end` are XPaths.
            if re.search(r"<\w[^<>]*>|&#?\w+;", record.text):
                raise InputError(
                    f"{location}: HyperText offsets refer to the rendered HTML, not to its source. "
                    "Annotate plain text in a Text tag."
                )
            value = value | value["globalOffsets"]
        values_by_offsets.setdefault(repr((value["start"], value["end"])), []).append(value)
    raw_spans = [span for group in values_by_offsets.values() for span in _parse_region(group, location)]
    is_url = re.fullmatch(r"https?://\S+", record.text)
    if is_url and any(not span.expected_text or str(span.expected_text) not in record.text for span in raw_spans):
        raise _build_url_error(record)
    return resolve_spans(record.text, raw_spans, location, has_same_words)


def _parse_region(values: list[dict[str, Any]], location: str) -> list[RawSpan]:
    """Return a span for each label in `values`, which share their offsets."""
    label_key = next((key for key in _LABEL_KEYS if any(key in value for value in values)), None)
    if label_key is None:
        raise InputError(
            f"{location}: a region has the fields {reprlib.repr(sorted(values[0]))} and no label. "
            "Annotate with a Labels, HyperTextLabels or Taxonomy tag."
        )
    raw_spans = []
    for value in values:
        if label_key in value:
            for label in validate_list(value[label_key], label_key, location) or [None]:
                if label and isinstance(label, list):  # A taxonomy path, from the root to the label.
                    label = label[-1]
                raw_spans.append(RawSpan(value["start"], value["end"], label, value.get("text")))
    return raw_spans
