"""The JSON form of the review page's tasks and spans."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct, to_builtins

from crf_al.languages import load_language
from crf_al.project.annotation import AnnotationTask
from crf_al.storage.snapshot import Snapshot
from crf_al.text import Span
from crf_al.web.schemas import Int64

JsonObject = dict[str, Any]


class SpanBody(Struct):
    start: Int64
    end: Int64
    label: str
    concept_id: str | None = None


class TaskBody(Struct):
    """The fields of an `AnnotationTask` that a submission needs."""

    id: Int64
    text: str
    spans: list[SpanBody]
    holdout: bool
    base: Int64
    offered: bool
    recheck: bool = False
    second: bool = False


def parse_spans(span_bodies: Iterable[SpanBody]) -> list[Span]:
    return [Span(span.start, span.end, span.label, concept_id=span.concept_id) for span in span_bodies]


def parse_task(body: TaskBody) -> AnnotationTask:
    return AnnotationTask(
        text_id=body.id,
        text=body.text,
        spans=parse_spans(body.spans),
        is_holdout=body.holdout,
        base_change_id=body.base,
        is_query=body.offered,
        is_recheck=body.recheck,
        is_second_review=body.second,
    )


def serialize_spans(spans: Iterable[Span]) -> list[JsonObject]:
    return [
        {"start": span.start, "end": span.end, "label": span.label, "score": span.score, "concept_id": span.concept_id}
        for span in spans
    ]


def serialize_tasks(snapshot: Snapshot, tasks: Sequence[AnnotationTask]) -> list[JsonObject]:
    """Return the tasks as JSON objects, with token ranges and with the current label names."""
    language = load_language(snapshot.settings.language, snapshot.settings.analyzer)
    token_ranges = language.find_token_ranges([task.text for task in tasks])
    return [
        {
            **to_builtins(task),
            "spans": serialize_spans(snapshot.label_set.update_span_labels(task.spans)),
            "doubts": serialize_spans(snapshot.label_set.update_span_labels(task.disputed_spans)),
            "tokens": task_token_ranges,
        }
        for task, task_token_ranges in zip(tasks, token_ranges, strict=True)
    ]
