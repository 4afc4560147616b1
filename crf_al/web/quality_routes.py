"""The review page's routes for explanations, search, the audit, reviewers and concepts."""

from __future__ import annotations

import functools
from collections import Counter
from pathlib import Path

from msgspec import Struct, structs, to_builtins
from starlette.routing import Route

from crf_al.project import conflicts, reviewers, selection
from crf_al.project.review_context import ConceptIndex, Neighbors, get_neighbors
from crf_al.project.search import SearchFilter, TextSearch
from crf_al.project.workspace import Workspace
from crf_al.storage.snapshot import Snapshot
from crf_al.text import Span
from crf_al.web import tagger_jobs
from crf_al.web.schemas import Int64, build_post_route, validate_unicode
from crf_al.web.task_serialization import JsonObject, SpanBody, parse_spans, serialize_spans, serialize_tasks
from crf_al.web.worker import Worker

_MAX_SEARCH_HITS = 100
_MAX_SUSPECT_REVIEWS = 30
_MAX_CONFLICTS = 50
_MAX_SECOND_REVIEWS = 50


class ExplainRequest(Struct):
    text: str
    spans: list[SpanBody]
    is_selection: bool


class ReviewerRequest(Struct):
    reviewer: str


class SettleRequest(ReviewerRequest):
    id: str | Int64
    version: Int64
    """The 1-based index in `Conflict.versions`."""


class OverlapRequest(Struct):
    fraction: float


class NeighborsRequest(Struct):
    id: Int64


class ConceptRequest(Struct):
    query: str
    label: str | None = None


class QualityRoutes:
    """Whatever loads a model or scans the corpus runs in `worker`, so that it does not delay a submission."""

    def __init__(self, workspace: Workspace, worker: Worker) -> None:
        self._workspace = workspace
        self._worker = worker

    def build_routes(self) -> list[Route]:
        return [
            build_post_route("/api/explain", ExplainRequest, self._explain_spans),
            build_post_route("/api/search", SearchFilter, self._search_texts),
            build_post_route("/api/audit", object, self._audit_reviews),
            build_post_route("/api/team", ReviewerRequest, self._summarize_team),
            build_post_route("/api/second_reviews", ReviewerRequest, self._select_second_reviews),
            build_post_route("/api/settle", SettleRequest, self._settle_conflict),
            build_post_route("/api/overlap", OverlapRequest, self._set_overlap),
            build_post_route("/api/neighbors", NeighborsRequest, self._get_neighbors),
            build_post_route("/api/concepts", ConceptRequest, self._search_concepts),
        ]

    def _explain_spans(self, request: ExplainRequest) -> JsonObject:
        validate_unicode(request.text, "text")
        arguments = (self._workspace, request.text, parse_spans(request.spans), request.is_selection)
        return {"explanations": self._worker.run_job(tagger_jobs.explain_spans, *arguments)}

    def _search_texts(self, search_filter: SearchFilter) -> JsonObject:
        validate_unicode(search_filter.match or "", "match")
        return self._worker.run_job(_run_search_job, self._workspace, search_filter)

    def _audit_reviews(self, _: object) -> JsonObject:
        return self._worker.run_job(_run_audit_job, self._workspace)

    def _summarize_team(self, request: ReviewerRequest) -> JsonObject:
        snapshot = self._workspace.load_snapshot()
        open_conflicts = conflicts.list_conflicts(snapshot)
        reviewer = reviewers.resolve_reviewer(snapshot.database, request.reviewer)
        return {
            **to_builtins(reviewers.summarize_reviewers(snapshot)),
            "due_count": len(reviewers.find_due_reviews(snapshot, reviewer)),
            "conflict_count": len(open_conflicts),
            "conflicts": [_serialize_conflict(snapshot, conflict) for conflict in open_conflicts[:_MAX_CONFLICTS]],
        }

    def _select_second_reviews(self, request: ReviewerRequest) -> JsonObject:
        arguments = (self._workspace, request.reviewer, _MAX_SECOND_REVIEWS)
        tasks = self._worker.run_job(selection.select_second_reviews, *arguments)
        return {"cards": serialize_tasks(self._workspace.load_snapshot(), tasks)}

    def _settle_conflict(self, request: SettleRequest) -> None:
        conflicts.settle_conflict(self._workspace, request.id, request.version, request.reviewer)

    def _set_overlap(self, request: OverlapRequest) -> None:
        reviewers.set_overlap(self._workspace, request.fraction)

    def _get_neighbors(self, request: NeighborsRequest) -> Neighbors:
        return get_neighbors(self._workspace.load_snapshot(), request.id)

    def _search_concepts(self, request: ConceptRequest) -> JsonObject:
        return self._worker.run_job(_run_concept_job, self._workspace, request)


def _serialize_conflict(snapshot: Snapshot, conflict: conflicts.Conflict) -> JsonObject:
    """The task's alternatives are the spans that only some versions have."""
    version_count = len(conflict.versions)
    span_counts = Counter(span[:3] for version in conflict.versions for span in version.spans)
    alternatives = [Span(*span, count / version_count) for span, count in span_counts.items() if count < version_count]
    (task,) = serialize_tasks(snapshot, [structs.replace(conflict.task, disputed_spans=alternatives)])
    versions = [{**to_builtins(version), "spans": serialize_spans(version.spans)} for version in conflict.versions]
    return {"id": conflict.public_id, "card": task, "versions": versions}


def _run_search_job(workspace: Workspace, search_filter: SearchFilter) -> JsonObject:
    snapshot = workspace.load_snapshot()
    search = TextSearch(workspace, snapshot)
    result = search.find_texts(search_filter, _MAX_SEARCH_HITS)
    return {"cards": serialize_tasks(snapshot, search.build_tasks(result.hits)), "more": result.has_more}


def _run_audit_job(workspace: Workspace) -> JsonObject:
    """Each task has the proposed spans as its alternatives, and the reasons as its "note"."""
    from crf_al.project.audit import find_suspect_reviews  # Loads NumPy.

    snapshot = workspace.load_snapshot()
    tasks = []
    for suspect in find_suspect_reviews(workspace, _MAX_SUSPECT_REVIEWS, snapshot):
        proposals = [
            Span(item.start, item.end, item.label, item.probability) for item in suspect.findings if item.label
        ]
        (task,) = serialize_tasks(snapshot, [structs.replace(suspect.task, disputed_spans=proposals)])
        tasks.append({**task, "note": " ".join(suspect.reasons)})
    return {"cards": tasks}


def _run_concept_job(workspace: Workspace, request: ConceptRequest) -> JsonObject:
    index = _load_concept_index(workspace.path, workspace.load_snapshot().input_hash)
    return {"concepts": index.search_concepts(request.query, request.label), "total": len(index)}


@functools.lru_cache(maxsize=1)
def _load_concept_index(project_path: Path, _input_hash: str) -> ConceptIndex:
    return ConceptIndex(Workspace(project_path).load_snapshot())
