"""Finding texts by words, by a regular expression, by a label, or by disagreement between label sources."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct, field

from crf_al.errors import InputError
from crf_al.project.annotation import AnnotationTask, build_editing_task
from crf_al.project.tagger_state import load_tagger_info
from crf_al.project.text_query import TextQuery
from crf_al.project.workspace import Workspace
from crf_al.schemas import compute_hash
from crf_al.storage import reviews, texts
from crf_al.storage.snapshot import Snapshot
from crf_al.text import Span

if TYPE_CHECKING:
    from crf_al.arrays import Arrays
    from crf_al.tagger import Tagger
    from crf_al.training.corpus import Corpus
    from crf_al.training.label_sources import CorpusSources

_SHARD_TEXTS = 10_000
"""The labels of this many texts are predicted and cached together."""
_MAX_UNCACHED_TEXTS = 500


class SearchFilter(Struct, frozen=True, kw_only=True):
    """A text must meet every condition that is set."""

    match: str | None = None
    """Whole words in any letter case, or a case-sensitive regular expression."""
    is_regex: bool | None = None
    """None takes `match` for a regular expression if it has a metacharacter other than the period."""
    label: str | None = None
    """A label of the text's review or, if none covers it, of a dictionary match or a span of the saved tagger."""
    sources_disagree: bool = False
    """Whether two label sources have overlapping, different spans."""

    @property
    def is_empty(self) -> bool:
        return self.match is None and self.label is None and not self.sources_disagree


class SearchHit(Struct, frozen=True, kw_only=True):
    text_id: int
    public_id: str | int = field(name="id")
    text: str
    match_ranges: list[tuple[int, int]] = field(name="matches")
    """The character ranges that `SearchFilter.match` matches."""
    is_reviewed: bool = field(name="reviewed")


class SearchResult(Struct, frozen=True):
    hits: list[SearchHit]
    has_more: bool = field(name="more")


class TextSearch:
    """Searches one snapshot. Only a search by label or disagreement, and `build_tasks`, load NumPy and the models.

    `tagger` is the project's saved tagger, which is otherwise loaded when needed. It is never retrained.
    """

    def __init__(self, workspace: Workspace, snapshot: Snapshot, tagger: Tagger | None = None) -> None:
        self._workspace = workspace
        self._snapshot = snapshot
        self._loaded_tagger = tagger

    def find_texts(self, search_filter: SearchFilter, max_count: int = 50) -> SearchResult:
        """Return the first `max_count` hits in corpus order. Texts that are reserved for evaluation are omitted."""
        if max_count < 1:
            raise InputError(f"The number of hits must be at least 1, got {max_count}.")
        snapshot = self._snapshot
        text_indices = list(itertools.islice(self.iter_text_indices(search_filter), max_count + 1))
        query = None if search_filter.match is None else TextQuery(search_filter.match, search_filter.is_regex)
        hits = [
            SearchHit(
                text_id=item.id,
                public_id=item.public_id,
                text=item.text,
                match_ranges=query.find_ranges(item.text) if query else [],
                is_reviewed=snapshot.find_current_review(item.id) is not None,
            )
            for item in snapshot.get_stored_texts(text_indices[:max_count])
        ]
        return SearchResult(hits, has_more=len(text_indices) > max_count)

    def build_tasks(self, hits: Sequence[SearchHit]) -> list[AnnotationTask]:
        """Return a task for `submit_review` for each hit: its review, or else the text with pre-annotations."""
        snapshot = self._snapshot
        tasks = []
        text_indices = [snapshot.get_text_indices([hit.text_id])[0] for hit in hits]
        for hit, (matches, predictions) in zip(hits, self._predict_spans(text_indices), strict=True):
            if review := snapshot.find_current_review(hit.text_id):
                tasks.append(build_editing_task(snapshot, review))
                continue
            spans = predictions if self._tagger else matches
            tasks.append(
                AnnotationTask(
                    text_id=hit.text_id, text=hit.text, spans=spans, is_holdout=False, base_change_id=0, is_query=True
                )
            )
        return tasks

    def iter_text_indices(self, search_filter: SearchFilter) -> Iterator[int]:
        """Yield the index of each hit, lazily and in corpus order."""
        snapshot = self._snapshot
        if search_filter.is_empty:
            raise InputError(
                "The search has no condition. Pass words, a regular expression, a label or --disagreement."
            )
        label_set = snapshot.label_set
        label = (
            None if search_filter.label is None else label_set.get_name(label_set.get_active_id(search_filter.label))
        )
        all_ids = range(1, texts.get_last_text_id(snapshot.database) + 1)
        shards = [all_ids[start : start + _SHARD_TEXTS] for start in range(0, len(all_ids), _SHARD_TEXTS)]
        shard_hits: Iterable[Iterable[int]] = shards
        if search_filter.match is not None:
            query = TextQuery(search_filter.match, search_filter.is_regex)
            shard_hits = query.iter_matching_ids(snapshot.database, shards)
        reserved_indices = snapshot.get_reserved_indices()
        for shard, text_ids in zip(shards, shard_hits, strict=True):
            if label:
                text_ids = self._filter_by_label(shard, list(text_ids), label)
            text_indices: Iterable[int] = (
                index for text_id in text_ids for index in snapshot.get_text_indices([text_id])
            )
            if search_filter.sources_disagree:
                text_indices = self._filter_by_disagreement(snapshot.get_text_indices(list(text_ids)))
            yield from (index for index in text_indices if index not in reserved_indices)

    def _filter_by_disagreement(self, text_indices: list[int]) -> list[int]:
        import numpy as np

        indices = np.sort(np.array(text_indices, np.int64))
        disputed_indices: list[int] = indices[self._sources.mask_disputed_texts(indices)].tolist()
        return disputed_indices

    @cached_property
    def _sources(self) -> CorpusSources:
        from crf_al.training.label_sources import CorpusSources

        sources = CorpusSources(self._corpus)
        if not sources.names:
            raise InputError("The dictionary is the only label source. Add one with `crfal weak-label --predictions`.")
        return sources

    def _filter_by_label(self, shard: range, text_ids: list[int], label: str) -> list[int]:
        if not text_ids:
            return []
        snapshot = self._snapshot
        cache = self._corpus.cache
        name = f"search/{shard.start}"
        key = compute_hash(self._prediction_key, shard.stop)
        arrays = cache.get(name, key)
        if arrays is None and len(text_ids) < min(len(shard), _MAX_UNCACHED_TEXTS):
            arrays = self._predict_labels(text_ids)
        elif arrays is None:
            arrays = self._predict_labels(shard)
            cache.put(name, key, arrays)
        predicted_ids = set(arrays["text_ids"][arrays["labels"] == snapshot.labels.index(label)].tolist())
        for text_id in self._reviews.keys() & text_ids:
            review = self._reviews[text_id]
            if any(span.label == label for span in snapshot.label_set.decode_spans(review.spans)):
                predicted_ids.add(text_id)
            elif label not in snapshot.label_set.get_unannotated_labels(snapshot.get_annotated_ids(review)):
                predicted_ids.discard(text_id)
        return sorted(predicted_ids.intersection(text_ids))

    def _predict_labels(self, text_ids: Sequence[int]) -> Arrays:
        """Return a row for each label that the dictionary or the tagger finds in each of the pool's `text_ids`."""
        import numpy as np

        snapshot = self._snapshot
        text_rows = texts.fetch_text_rows(snapshot.database, "id", list(text_ids), "position")
        positions = {
            text_id: row["position"]
            for text_id, row in text_rows.items()
            if row["position"] is not None and row["position"] < snapshot.pool_size
        }
        label_indices = {label: index for index, label in enumerate(snapshot.labels)}
        rows = {
            (text_id, label_indices[span.label])
            for text_id, (matches, predictions) in zip(
                positions, self._predict_spans(list(positions.values())), strict=True
            )
            for span in (*matches, *predictions)
        }
        row_ids, row_labels = np.array(sorted(rows), np.int32).reshape(-1, 2).T
        return {"text_ids": row_ids, "labels": row_labels}

    def _predict_spans(self, text_indices: list[int]) -> list[tuple[list[Span], list[Span]]]:
        """Return the unambiguous matches and the tagger's spans of each text, from the cached tokens."""
        import numpy as np

        from crf_al.pipeline import convert_to_character_spans

        if not text_indices:
            return []
        snapshot = self._snapshot
        batch = self._corpus.get_batch(np.array(text_indices))
        matches = convert_to_character_spans(batch.tokens, batch.matches.select_unambiguous(), snapshot.labels)
        tagger = self._tagger
        if not tagger:
            return [(text_matches, []) for text_matches in matches]
        token_spans = tagger.predict_spans(tagger.pipeline.build_batch(batch.texts, batch.tokens, batch.cache))
        predictions = (
            [span for span in snapshot.label_set.update_span_labels(spans) if span.label in self._corpus.labels]
            for spans in convert_to_character_spans(batch.tokens, token_spans, tagger.labels)
        )
        return list(zip(matches, predictions, strict=True))

    @cached_property
    def _corpus(self) -> Corpus:
        from crf_al.training.corpus import Corpus

        return Corpus(self._snapshot, self._workspace.open_cache())

    @cached_property
    def _tagger(self) -> Tagger | None:
        """None if there is none, or if it reads other tokens than the project's."""
        workspace = self._workspace
        tagger = self._loaded_tagger or (workspace.load_tagger() if workspace.tagger_path.exists() else None)
        return tagger if tagger and tagger.pipeline.language is self._corpus.language else None

    @cached_property
    def _prediction_key(self) -> str:
        return compute_hash(self._snapshot.input_hash, load_tagger_info(self._workspace))

    @cached_property
    def _reviews(self) -> dict[int, reviews.StoredReview]:
        snapshot = self._snapshot
        return {review.text_id: review for review in reviews.get_current_reviews(snapshot.database, snapshot.revision)}
