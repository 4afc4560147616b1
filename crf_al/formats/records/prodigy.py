"""Prodigy's JSON Lines tasks."""

from __future__ import annotations

import re
from typing import Any

from crf_al.errors import InputError
from crf_al.formats.io.validation import validate_list
from crf_al.formats.records import jsonl
from crf_al.formats.records.annotators import REVIEWER_FIELD
from crf_al.formats.records.tokenization import tokenize_record
from crf_al.text import Record

ANSWERS = ("accept", "reject", "ignore")
_UNNAMED_SESSION = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d$")
"""The id of a session without a name is its start time, which identifies no annotator."""


def serialize_task(record: Record) -> dict[str, Any]:
    """Return a task whose tokens are aligned with its spans. A prediction has no `answer`."""
    text = record.text
    tokens = tokenize_record(record)
    task = jsonl.serialize_record(Record(text, record.spans, record.id))
    task["tokens"] = [
        {"text": text[start:end], "start": start, "end": end, "id": index, "ws": text[end : end + 1].isspace()}
        for index, (start, end) in enumerate(tokens)
    ]
    index_by_start = {start: index for index, (start, _) in enumerate(tokens)}
    index_by_end = {end: index for index, (_, end) in enumerate(tokens)}
    for span in task.get("spans", ()):
        span.update(token_start=index_by_start[span["start"]], token_end=index_by_end[span["end"]])
    if record.spans is not None and record.reviewed is not False:
        task["answer"] = "accept"
    return jsonl.add_record_fields(task, record, excluded=("answer", "_view_id"))


def populate_record(record: Record, task: dict[str, Any], with_spans: bool) -> None:
    """Move the id and spans from `task` to `record`. A rejected, ignored, binary or choice task is unannotated."""
    record.id = jsonl.pop_record_id(task)
    answer = task.pop("answer", None)
    view_id = task.pop("_view_id", None)
    has_tokens = task.pop("tokens", None) is not None
    if not with_spans:
        return
    if answer is not None:
        answer = str(answer).strip().lower()
        if answer not in ANSWERS:
            raise InputError(f"{record.location}: the answer is {answer[:50]!r}. Write one of: {', '.join(ANSWERS)}.")
    if answer not in ("accept", None) or not _is_manual_task(task, view_id, has_tokens):
        return
    items = task.get("spans")
    if items is None:
        # Prodigy omits `spans` if none was selected. Only its span interfaces need tokens.
        if answer is None or not (has_tokens or view_id):
            return
        items = []
    items = validate_list(items, "spans", record.location)
    accepted_items = [item for item in items if not isinstance(item, dict) or item.get("answer", "accept") == "accept"]
    record.spans = jsonl.parse_span_items(record, accepted_items)
    record.reviewed = answer == "accept"
    annotator = task.get("_annotator_id") or task.get("_session_id")
    if isinstance(annotator, str) and not _UNNAMED_SESSION.search(annotator):
        task[REVIEWER_FIELD] = annotator


def _is_manual_task(task: dict[str, Any], view_id: object, has_tokens: bool) -> bool:
    """Return whether the annotator could edit all spans, as opposed to answering a binary or choice question."""
    if view_id in ("blocks", "review"):
        return has_tokens
    if view_id is not None:
        return view_id in ("ner_manual", "spans_manual", "relations")
    is_classification = ("options" in task and "accept" in task) or ("label" in task and "spans" not in task)
    is_binary = not {"rank", "answer"}.isdisjoint(jsonl.get_first_object(task.get("spans")))
    return not (is_classification or is_binary)
