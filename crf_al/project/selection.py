"""Selecting texts for review: a batch for a file, or annotation tasks for the review page."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from crf_al import formats
from crf_al.errors import InputError
from crf_al.formats.records.annotators import REVIEWER_FIELD
from crf_al.project import review_updates, reviewers
from crf_al.project.annotation import AnnotationTask
from crf_al.project.output_files import validate_output_path, write_records
from crf_al.project.training import InterimRoundStore, build_learner
from crf_al.project.workspace import Workspace
from crf_al.schemas import Query, Round
from crf_al.storage import evaluation_split, opinions, reviews, texts
from crf_al.storage.snapshot import Snapshot
from crf_al.text import Record, compute_variant_key

if TYPE_CHECKING:
    from crf_al.active_learning.learner import ActiveLearner
    from crf_al.project.search import SearchFilter

_HOLDOUT_OVERSAMPLING_FACTORS = (2, 8, 64)
"""The numbers of random candidates per holdout text that are tried in turn."""
_MIN_SEARCH_HITS = 2000
"""A batch with a search filter is selected from the first hits, at least this many if there are enough."""


class TaskBatch(Struct, frozen=True, kw_only=True):
    """The tasks that were selected with `round` and without `excluded_text_ids`, in order of presentation."""

    round: Round
    excluded_text_ids: frozenset[int]
    training_tasks: list[AnnotationTask]
    holdout_tasks: list[AnnotationTask]


def open_batch(
    workspace: Workspace,
    text_count: int,
    *,
    holdout: bool,
    out: str | Path | None,
    format_name: str | None,
    force: bool = False,
    reviewer: str | None = None,
    search_filter: SearchFilter | None = None,
) -> list[Record]:
    """Select up to `text_count` pre-annotated texts, store them as the open batch, and write them to `out` if given.

    The batch of a `reviewer` starts with the texts that await a second review, and omits those of other reviewers.
    With `search_filter`, it has only hits.
    """
    if holdout and search_filter:
        raise InputError("A holdout must be a random sample. Leave out --match and --label, or --holdout.")
    validate_output_path(workspace, out, kind="batch", force=force)
    snapshot = workspace.load_snapshot()
    format_name = formats.get_output_format(out, format_name)
    learner = build_learner(workspace, snapshot)
    reviewer = reviewers.resolve_reviewer(snapshot.database, reviewer)
    excluded_indices = (
        snapshot.get_text_indices(reviewers.find_assigned_text_ids(snapshot, reviewer)) if reviewer else []
    )
    if holdout:
        queries = _query_holdout(snapshot, learner, text_count, excluded_indices)
    elif search_filter:
        queries = _query_hits(workspace, snapshot, learner, search_filter, text_count, excluded_indices)
    else:
        queries = _query_second_reviews(snapshot, learner, reviewers.find_due_reviews(snapshot, reviewer)[:text_count])
        excluded_indices += [query.text_index for query in queries]
        queries = [*queries, *learner.query_texts(text_count, excluded_indices=excluded_indices)][:text_count]
    stored_texts = snapshot.get_stored_texts([query.text_index for query in queries])
    label_ids = frozenset(snapshot.label_set.active_ids)
    batch_fields = {name: value for name, value in {"holdout": holdout, REVIEWER_FIELD: reviewer}.items() if value}
    records = []
    stored_queries = []
    for query, stored_text in zip(queries, stored_texts, strict=True):
        fields = {"score": query.score, **batch_fields}
        record = Record(stored_text.text, query.pre_annotations, stored_text.public_id, reviewed=False, fields=fields)
        records.append(record)
        stored_queries.append(
            reviews.StoredQuery(
                text_id=stored_text.id,
                revision=snapshot.revision,
                fingerprint=reviews.compute_fingerprint(record),
                label_ids=label_ids,
                purpose=reviews.Purpose.HOLDOUT if holdout else reviews.Purpose.TRAINING,
            )
        )
    # Stored before the file is written: without its queries, an import could not detect edits in the file.
    batch_id = reviews.add_batch(snapshot.database, stored_queries)
    try:
        if out is not None:
            write_records(workspace, records, out, format_name, kind="batch")
    except BaseException:
        reviews.remove_batch(snapshot.database, batch_id)
        raise
    if reviewer:
        reviewers.assign_batch(snapshot.database, reviewer, batch_id)
    return records


def write_recheck_batch(
    workspace: Workspace,
    snapshot: Snapshot,
    tasks: Sequence[AnnotationTask],
    record_fields: Sequence[Mapping[str, object]],
    out: str | Path | None,
    format_name: str | None,
) -> list[Record]:
    """Query `tasks` again, so that an import confirms or corrects them, and write them to `out` if given."""
    database = snapshot.database
    format_name = formats.get_output_format(out, format_name)
    rows = texts.fetch_text_rows(database, "id", [task.text_id for task in tasks], "name, digest")
    records = []
    stored_queries = []
    for task, fields in zip(tasks, record_fields, strict=True):
        public_id = texts.make_public_id(rows[task.text_id]["name"], rows[task.text_id]["digest"])
        records.append(Record(task.text, task.spans, public_id, reviewed=False, fields=dict(fields)))
        review = snapshot.find_current_review(task.text_id)
        stored_queries.append(
            reviews.StoredQuery(
                text_id=task.text_id,
                revision=snapshot.revision,
                fingerprint=reviews.compute_fingerprint(records[-1]),
                label_ids=snapshot.get_annotated_ids(review) if review else frozenset(snapshot.label_set.active_ids),
                purpose=reviews.Purpose.TRAINING,
            )
        )
    if not workspace.is_read_only:
        reviews.add_queries(database, reviews.RECHECK_BATCH, stored_queries)
    if out is not None:
        write_records(workspace, records, out, format_name, kind="batch")
    return records


def select_second_reviews(
    workspace: Workspace, reviewer: str, task_count: int, excluded_text_ids: Collection[int] = ()
) -> list[AnnotationTask]:
    """Return up to `task_count` tasks for the texts of other reviewers that await a second review.

    Their pre-annotations are the dictionary's matches. It returns at once if the project's overlap is 0.
    """
    snapshot = workspace.load_snapshot()
    due_reviews = reviewers.find_due_reviews(snapshot, reviewers.resolve_reviewer(snapshot.database, reviewer))
    due_reviews = [review for review in due_reviews if review.text_id not in excluded_text_ids][:task_count]
    if not due_reviews:
        return []
    queries = _query_second_reviews(snapshot, build_learner(workspace, snapshot), due_reviews)
    tasks = _build_tasks(snapshot, queries, is_holdout=False)
    return [structs.replace(task, is_second_review=True, new_labels=[]) for task in tasks]


def select_tasks(
    workspace: Workspace, round_: Round, round_size: int, task_count: int, excluded_text_ids: frozenset[int]
) -> TaskBatch:
    """Select up to `task_count` tasks of each purpose with `round_`, the result of `update_committee`."""
    snapshot = workspace.load_snapshot()
    learner = build_learner(workspace, snapshot, store=InterimRoundStore(snapshot, round_size, round_))
    excluded_indices = snapshot.get_text_indices(excluded_text_ids)
    training_queries = learner.query_texts(task_count, excluded_indices=excluded_indices)
    queued_indices = [query.text_index for query in training_queries]
    holdout_queries = _query_holdout(snapshot, learner, task_count, excluded_indices, queued_indices)
    return TaskBatch(
        round=round_,
        excluded_text_ids=excluded_text_ids,
        training_tasks=_build_tasks(snapshot, training_queries, is_holdout=False),
        holdout_tasks=_build_tasks(snapshot, holdout_queries, is_holdout=True),
    )


def is_task_current(snapshot: Snapshot, task: AnnotationTask) -> bool:
    """Return whether the text's review, or lack of one, is as when `task` was selected, and `task` is unanswered."""
    review = snapshot.find_current_review(task.text_id)
    if task.base_change_id != (review.change_id if review else 0):
        return False
    if not (task.is_second_review or task.is_recheck):
        return True
    text_opinions = opinions.get_opinions(snapshot.database, snapshot.revision, task.text_id)
    if task.is_second_review:
        return not text_opinions
    return any(item.is_pending for item in text_opinions) or not review_updates.is_review_confirmed(snapshot, review)


def _query_hits(
    workspace: Workspace,
    snapshot: Snapshot,
    learner: ActiveLearner,
    search_filter: SearchFilter,
    text_count: int,
    excluded_indices: Collection[int],
) -> list[Query]:
    """Return up to `text_count` open texts that the search finds, in the committee's order."""
    import numpy as np

    from crf_al.project.search import TextSearch

    closed_indices = {review.text_index for review in snapshot.get_reviews() if not review.unannotated_labels}
    closed_indices.update(excluded_indices)
    hit_indices = TextSearch(workspace, snapshot).iter_text_indices(search_filter)
    open_indices = itertools.filterfalse(closed_indices.__contains__, hit_indices)
    is_excluded = np.ones(snapshot.text_count, np.bool_)
    is_excluded[list(itertools.islice(open_indices, max(text_count, _MIN_SEARCH_HITS)))] = False
    return learner.query_texts(text_count, excluded_indices=is_excluded.nonzero()[0].tolist())


def _query_second_reviews(
    snapshot: Snapshot, learner: ActiveLearner, due_reviews: Sequence[reviews.StoredReview]
) -> list[Query]:
    """Pre-annotate with the dictionary, because the committee would repeat the first review, on which it trained."""
    if not due_reviews:
        return []
    text_spans = learner.corpus.match_texts([review.text for review in due_reviews])
    return [
        Query(snapshot.get_text_indices([review.text_id])[0], spans, [], 0.0)
        for review, spans in zip(due_reviews, text_spans, strict=True)
    ]


def _query_holdout(
    snapshot: Snapshot,
    learner: ActiveLearner,
    text_count: int,
    excluded_indices: Sequence[int] = (),
    queued_indices: Sequence[int] = (),
) -> list[Query]:
    """Return up to `text_count` random texts, none of which is a variant of a training review.

    As far as there are enough others, it also avoids the texts that await a training review (`queued_indices` and
    the last batch), the records of all these, and records that would leave too little of the pool for training.
    """
    database = snapshot.database
    all_reviews = snapshot.get_all_reviews()
    training_reviews = [review for review in all_reviews if not review.is_holdout]
    trained_keys = {compute_variant_key(review.text) for review in training_reviews}
    batch_text_ids = evaluation_split.get_last_batch_text_ids(database, snapshot.revision, reviews.Purpose.TRAINING)
    pending_indices = [*queued_indices, *snapshot.get_text_indices(batch_text_ids)]
    pending_keys = set(map(compute_variant_key, snapshot.get_texts(pending_indices)))
    training_texts = snapshot.get_stored_texts([*pending_indices, *(review.text_index for review in training_reviews)])
    training_record_ids = set(evaluation_split.get_record_ids(database, (text.id for text in training_texts)).values())
    evaluation_text_ids = evaluation_split.get_evaluation_text_ids(database, snapshot.revision)
    budget = evaluation_split.reserve_records(database, snapshot.revision, snapshot.pool_size, evaluation_text_ids)
    reviewed_indices = [review.text_index for review in (*all_reviews, *snapshot.get_dev_reviews())]

    def admit_record(record_id: int | None) -> bool:
        if record_id is None or budget.is_oversized(record_id):
            return True
        return record_id not in training_record_ids and budget.admit_record(record_id)

    for factor in _HOLDOUT_OVERSAMPLING_FACTORS:
        candidates = learner.query_texts(
            text_count * factor, holdout=True, excluded_indices=[*excluded_indices, *reviewed_indices]
        )
        stored_texts = snapshot.get_stored_texts([query.text_index for query in candidates])
        record_ids = evaluation_split.get_record_ids(database, (text.id for text in stored_texts))
        disjoint_queries: list[Query] = []
        fallback_queries: list[Query] = []
        for query, stored_text in zip(candidates, stored_texts, strict=True):
            variant_key = compute_variant_key(stored_text.text)
            if variant_key not in trained_keys:
                is_disjoint = variant_key not in pending_keys and admit_record(record_ids.get(stored_text.id))
                (disjoint_queries if is_disjoint else fallback_queries).append(query)
        if len(disjoint_queries) >= text_count or len(candidates) < text_count * factor:
            break
    return [*disjoint_queries, *fallback_queries][:text_count]


def _build_tasks(snapshot: Snapshot, queries: Sequence[Query], *, is_holdout: bool) -> list[AnnotationTask]:
    stored_texts = snapshot.get_stored_texts([query.text_index for query in queries])
    tasks = []
    for query, stored_text in zip(queries, stored_texts, strict=True):
        review = snapshot.find_current_review(stored_text.id)
        tasks.append(
            AnnotationTask(
                text_id=stored_text.id,
                text=stored_text.text,
                spans=query.pre_annotations,
                is_holdout=is_holdout,
                base_change_id=review.change_id if review else 0,
                is_query=True,
                disputed_spans=query.disputed_spans,
                new_labels=sorted(snapshot.label_set.get_unannotated_labels(snapshot.get_annotated_ids(review)))
                if review
                else [],
            )
        )
    return tasks
