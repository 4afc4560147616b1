"""Adding and removing label sources that are other systems' predictions."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from crf_al.errors import InputError
from crf_al.formats.predictions import PredictedRecord, align_spans, parse_predicted_spans, read_predictions
from crf_al.project.workspace import Workspace
from crf_al.schemas import Predictions
from crf_al.storage import changes, predictions, texts
from crf_al.storage.database import Database
from crf_al.storage.labels import LabelSet
from crf_al.text import Span, compute_variant_key

PredictionFunction = Callable[[list[str]], Iterable[Any]]
"""Returns a list of spans, or None to abstain, for each text."""
PredictionInput = str | Path | PredictionFunction
PredictionInputs = PredictionInput | Sequence[PredictionInput] | Mapping[str, PredictionInput]


class SourceImport(TypedDict):
    name: str
    replaced: bool
    texts: int
    spans: int
    unmatched_records: int
    """The records that are not in the corpus."""
    unaligned_spans: int
    """The spans that are not in their text, or that cross a sentence boundary."""
    unknown_labels: dict[str, int]
    """The span count of each label that the project does not have."""


class _Segment(NamedTuple):
    start: int
    end: int
    text_index: int


class _CorpusRecord(NamedTuple):
    text: str
    segments: list[_Segment]


def name_inputs(inputs: PredictionInputs) -> dict[str, Path | PredictionFunction]:
    """Name each input after its file or function. Files with equal names are told apart by their directories."""
    if isinstance(inputs, Mapping):
        return {name: item if callable(item) else Path(item) for name, item in inputs.items()}
    items = [inputs] if isinstance(inputs, str | Path) or callable(inputs) else inputs
    sources = list(dict.fromkeys(item if callable(item) else Path(item) for item in items))
    names = [
        Path(source.resolve().name.removesuffix(".gz")).stem
        if isinstance(source, Path)
        else getattr(source, "__name__", type(source).__name__)
        for source in sources
    ]
    named_sources = {
        str(source) if isinstance(source, Path) and names.count(name) > 1 else name: source
        for name, source in zip(names, sources, strict=True)
    }
    if len(named_sources) < len(sources):
        raise InputError("Two functions in `predictions` have the same name. Pass a dict from names to functions.")
    return named_sources


def load_records(
    name: str, source: Path | PredictionFunction, get_corpus_texts: Callable[[], list[str]]
) -> list[PredictedRecord]:
    """Read a file, or apply a function to the texts of the corpus's records."""
    if isinstance(source, Path):
        records = list(read_predictions(source))
    else:
        corpus_texts = get_corpus_texts()
        results = list(source(corpus_texts))
        if len(results) != len(corpus_texts):
            raise InputError(
                f"The source {name!r} returned {len(results):,} results for {len(corpus_texts):,} texts. "
                "It receives a list of texts, and must return a list of spans, or None, for each one."
            )
        records = [
            PredictedRecord(text, None, parse_predicted_spans(spans, f"The source {name!r}"))
            for text, spans in zip(corpus_texts, results, strict=True)
            if spans is not None
        ]
    if not any(record.spans for record in records):
        raise InputError(f"The source {name!r} has no spans. Give each record 'spans' or 'entities'.")
    return records


def map_labels(records: Iterable[PredictedRecord], label_map: Mapping[str, str]) -> None:
    """Rename the labels of the spans in place. The keys of `label_map` apply in any letter case."""
    folded_map = {name.strip().casefold(): target.strip() for name, target in label_map.items()}
    for record in records if folded_map else ():
        record.spans[:] = [
            span._replace(label=folded_map.get(span.label.casefold(), span.label)) for span in record.spans
        ]


class CorpusIndex:
    """Finds the pool's records, and the segments of split ones, by text or by id."""

    def __init__(self, database: Database) -> None:
        positions = predictions.get_pool_positions(database)
        self._records_by_text: dict[str, _CorpusRecord] = {}
        self._records_by_id: dict[str, _CorpusRecord | None] = {}
        for record, stored_segments in texts.iter_candidate_records(database, positions):
            segments = [
                _Segment(segment.start, segment.end, positions[segment.text_id])
                for segment in stored_segments
                if segment.text_id in positions
            ]
            if not segments:
                continue
            corpus_record = self._records_by_text[record.text] = _CorpusRecord(record.text, segments)
            for start, end, text_index in segments:
                if (text := record.text[start:end]) not in self._records_by_text:
                    self._records_by_text[text] = _CorpusRecord(text, [_Segment(0, len(text), text_index)])
            if record.id is not None:
                is_unique = self._records_by_id.get(str(record.id), corpus_record) == corpus_record
                self._records_by_id[str(record.id)] = corpus_record if is_unique else None

    @cached_property
    def _records_by_variant(self) -> dict[int, _CorpusRecord]:
        return {compute_variant_key(text): record for text, record in self._records_by_text.items()}

    def find_record(self, record: PredictedRecord) -> _CorpusRecord | None:
        """Match by text, then by text without case, spacing and punctuation, and then by id."""
        if record.text is not None and (
            match := self._records_by_text.get(record.text)
            or self._records_by_variant.get(compute_variant_key(record.text))
        ):
            return match
        match = None if record.id is None else self._records_by_id.get(str(record.id))
        if match and record.text is not None and not align_spans(record, match.text)[0]:
            return None  # The id belongs to another numbering.
        return match


def store_source(
    database: Database,
    change_id: int,
    name: str,
    records: Sequence[PredictedRecord],
    index: CorpusIndex,
    label_set: LabelSet,
) -> SourceImport:
    """Align `records` to the pool, and add them as the source `name`, inside the caller's transaction."""
    label_counts = Counter(span.label for record in records for span in record.spans)
    label_ids = {label: label_set.get_active_id(label) for label in label_counts if label_set.find_current_name(label)}
    if not label_ids:
        raise InputError(
            f"The source {name!r} has the labels {', '.join(label_counts)}, and the project has "
            f"{', '.join(label_set.names)}. Pass --label-map THEIRS=OURS, or add labels with --labels."
        )
    spans_by_text: dict[int, list[Span]] = defaultdict(list)
    unmatched_count = unaligned_count = 0
    for record in records:
        record = record._replace(spans=[span for span in record.spans if span.label in label_ids])
        corpus_record = index.find_record(record)
        if corpus_record is None:
            unmatched_count += 1
            continue
        spans, missing_count = align_spans(record, corpus_record.text)
        segment_spans = list(_split_spans(spans, corpus_record.segments))
        unaligned_count += missing_count + len(spans) - sum(len(spans) for _, spans in segment_spans)
        for text_index, spans in segment_spans:  # A file may have a record for each span of a text.
            spans_by_text[text_index] += [span for span in spans if span not in spans_by_text[text_index]]
    rows = [(text_index, span) for text_index, spans in sorted(spans_by_text.items()) for span in spans]
    if not rows:
        raise InputError(
            f"None of the spans of the source {name!r} is in the corpus: {unmatched_count:,} of its {len(records):,} "
            "records match no text or id. Add its texts to the corpus, or correct the ids."
        )
    source = Predictions(
        text_indices=sorted(spans_by_text),
        span_text_indices=[text_index for text_index, _ in rows],
        starts=[span.start for _, span in rows],
        ends=[span.end for _, span in rows],
        labels=[label_ids[span.label] for _, span in rows],
    )
    is_replaced = name in predictions.get_content_hashes(database, change_id)
    predictions.add_predictions(database, change_id, name, source)
    return SourceImport(
        name=name,
        replaced=is_replaced,
        texts=len(spans_by_text),
        spans=len(rows),
        unmatched_records=unmatched_count,
        unaligned_spans=unaligned_count,
        unknown_labels={label: count for label, count in label_counts.items() if label not in label_ids},
    )


def _split_spans(spans: Sequence[Span], segments: Iterable[_Segment]) -> Iterator[tuple[int, list[Span]]]:
    """Yield each segment's text index with the sorted `spans` inside it, relative to its start."""
    starts = [span.start for span in spans]
    for start, end, text_index in segments:
        inner_spans = spans[bisect_left(starts, start) : bisect_left(starts, end)]
        yield (
            text_index,
            [Span(span.start - start, span.end - start, span.label) for span in inner_spans if span.end <= end],
        )


def remove_sources(workspace: Workspace, names: Sequence[str]) -> None:
    database = workspace.database
    with database.open_transaction():
        stored_names = workspace.load_snapshot().prediction_names
        change_id = changes.add_change(database, changes.ChangeKind.WEAK_LABEL, "user")
        for name in names:
            if name not in stored_names:
                raise InputError(
                    f"{name!r} is not a source from --predictions. Those are: {', '.join(stored_names) or 'none'}."
                )
            predictions.add_predictions(database, change_id, name, None)
