"""Tagging a stream of records in batches, on several cores."""

from __future__ import annotations

import io
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import msgspec
import numpy as np

from crf_al import parallel, progress
from crf_al.arrays import partition_by_size
from crf_al.forks import can_fork
from crf_al.formats.io.json_values import write_json_lines
from crf_al.formats.io.output_file import OutputPath, open_output, translate_serialization_errors
from crf_al.formats.records.jsonl import serialize_record
from crf_al.tagger import BATCH_CHARACTERS, Tagger
from crf_al.text import GUESSED_BY, Record, Span

_MIN_PARALLEL_BATCH_CHARACTERS = 100_000
_BATCHES_BEFORE_WORKERS = 7
"""A shorter stream is tagged before worker processes would have started, unless they can be forked."""


def tag_records(
    tagger: Tagger,
    records: Iterable[Record],
    *,
    min_score: float = 0.0,
    jobs: int | None = None,
    batch_characters: int = BATCH_CHARACTERS,
) -> Iterator[Record]:
    """Yield each record with the tagger's spans, marked as a prediction. Memory does not grow with the stream."""
    pending_batches: deque[list[Record]] = deque()

    def iter_texts() -> Iterator[list[str]]:
        for batch in _batch_records(records, batch_characters):
            pending_batches.append(batch)
            yield [record.text for record in batch]

    for encoded_spans in _map_batches(_tag_to_msgpack, tagger, iter_texts(), jobs):
        text_spans = msgspec.msgpack.decode(encoded_spans, type=list[list[Span]])
        yield from _mark_batch(pending_batches.popleft(), text_spans, min_score)


def write_tagged_json_lines(
    tagger: Tagger,
    records: Iterable[Record],
    path: OutputPath,
    *,
    min_score: float = 0.0,
    jobs: int | None = None,
    batch_characters: int = BATCH_CHARACTERS,
) -> int:
    """Write what `tag_records` yields as JSON Lines, and return the record count. The workers also encode the JSON."""
    record_count = 0
    tag_batch = partial(_tag_to_json_lines, min_score=min_score)
    with translate_serialization_errors(), open_output(path) as stream:
        for lines in _map_batches(tag_batch, tagger, _batch_records(records, batch_characters), jobs):
            record_count += lines.count(b"\n")
            stream.write(lines)
    return record_count


def _map_batches(
    function: Callable[..., bytes], tagger: Tagger, batches: Iterator[object], jobs: int | None
) -> Iterator[bytes]:
    """Yield `function(tagger, batch, jobs=thread_count)` for each batch."""

    def iter_results() -> Iterator[bytes]:
        if jobs is None and not parallel.is_cluster_active():
            tagger.pipeline.language.analyse(["a"])  # An analyzer that starts threads rules out forking.
            if tagger.pipeline.encoder or not can_fork():
                for batch in itertools.islice(batches, _BATCHES_BEFORE_WORKERS):
                    yield function(tagger, batch, jobs=None)
        yield from parallel.map_stream(partial(function, jobs=1 if jobs else None), tagger, batches, jobs)

    return iter(progress.track_progress(iter_results(), "Tagging"))


def _mark_batch(records: list[Record], text_spans: list[list[Span]], min_score: float) -> Iterator[Record]:
    if min_score:
        text_spans = [[span for span in spans if (span.score or 0) >= min_score] for spans in text_spans]
    return map(mark_as_prediction, records, text_spans)


def _tag_to_json_lines(tagger: Tagger, records: list[Record], jobs: int | None, min_score: float) -> bytes:
    text_spans = tagger.tag_many([record.text for record in records], jobs)
    stream = io.BytesIO()
    write_json_lines(map(serialize_record, _mark_batch(records, text_spans, min_score)), stream)
    return stream.getvalue()


def mark_as_prediction(record: Record, spans: list[Span]) -> Record:
    """Set the spans of `record` and the fields that keep it from being imported as a review, and return it."""
    record.spans = spans
    record.reviewed = False
    record.fields[GUESSED_BY] = "tagger"
    return record


def _tag_to_msgpack(tagger: Tagger, texts: list[str], jobs: int | None) -> bytes:
    """Return the encoded spans. Pickling named tuples would take a fifth of the time of tagging."""
    return msgspec.msgpack.encode(tagger.tag_many(texts, jobs))


def _batch_records(records: Iterable[Record], batch_characters: int) -> Iterator[list[Record]]:
    """Yield batches in pairs of equal size, so that even a short stream is divided evenly between two workers."""
    min_characters = min(batch_characters, _MIN_PARALLEL_BATCH_CHARACTERS)
    for group in _group_records(records, 2 * batch_characters):
        sizes = np.array([len(record.text) + 1 for record in group])
        half_size = int(sizes.sum()) // 2 + 1
        for part in partition_by_size(sizes, half_size if half_size > min_characters else 2 * half_size):
            yield group[part]


def _group_records(records: Iterable[Record], batch_characters: int) -> Iterator[list[Record]]:
    batch: list[Record] = []
    character_count = 0
    for record in records:
        if batch and character_count + len(record.text) >= batch_characters:
            yield batch
            batch = []
            character_count = 0
        batch.append(record)
        character_count += len(record.text) + 1
    if batch:
        yield batch
