"""The routes of the review page. The keys of the /api/* bodies are internal to the page's JavaScript."""

from __future__ import annotations

import functools
import mimetypes
import tempfile
from collections.abc import Hashable
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field, to_builtins
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from crf_al.languages import load_language
from crf_al.project import annotation, export, report, review_context, status, tagger_update, training
from crf_al.project.workspace import Workspace
from crf_al.reporting.html import render_report
from crf_al.stopping_criteria import MIN_DOUBLING_GAIN
from crf_al.web import tagger_jobs
from crf_al.web.curation_routes import CurationRoutes
from crf_al.web.quality_routes import QualityRoutes
from crf_al.web.schemas import Int64, build_application, build_post_route, validate_unicode
from crf_al.web.score_updater import ScoreUpdater
from crf_al.web.task_queue import QueueConfig, TaskQueue
from crf_al.web.task_serialization import (
    JsonObject,
    SpanBody,
    TaskBody,
    parse_spans,
    parse_task,
    serialize_spans,
    serialize_tasks,
)
from crf_al.web.worker import Worker

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_EXPORTS_BY_FILE_NAME = {"reviews.jsonl": "reviewed", "holdout.jsonl": "holdout", "dictionary.tsv": "dictionary"}
_REPORT_CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
_MAX_TAB_ID_LENGTH = 32


class TabRequest(Struct):
    tab: str

    @property
    def tab_id(self) -> str:
        validate_unicode(self.tab, "tab")
        return self.tab[:_MAX_TAB_ID_LENGTH]

    @property
    def origin(self) -> str:
        """The tab's name in the change log."""
        return f"review page, tab {self.tab_id}"


class LeaseRequest(TabRequest):
    text_ids: list[Int64] = field(name="holding")


class NextTaskRequest(TabRequest, kw_only=True):
    holdout: bool | None = None


class SubmitRequest(NextTaskRequest, kw_only=True):
    task: TaskBody = field(name="card")
    spans: list[SpanBody]
    labels: list[str]
    reviewer: str | None = None
    advance: bool | None = None
    """Whether the response includes the next task."""


class SkipRequest(NextTaskRequest, kw_only=True):
    text_id: Int64 = field(name="id")
    advance: bool | None = None


class UndoRequest(TabRequest):
    text_id: Int64 = field(name="id")
    change_id: Int64 | None = field(name="change", default=None)
    """The submission to undo. Without it, the text's skip is undone."""


class SearchRequest(Struct):
    substring: str = field(name="containing")
    max_count: Annotated[int, Meta(ge=1, le=10**9)] = 50


class TagRequest(Struct):
    text: str


class ReviewService:
    """A context manager that starts background training, and returns the page's ASGI application."""

    def __init__(self, workspace: Workspace, config: QueueConfig) -> None:
        self._workspace = workspace
        self._config = config
        self._training_worker = Worker()
        self._tagging_worker = Worker()  # Separate, so that tagging a typed text does not wait for a training.
        self._scoring_worker = Worker(nice_increment=19)  # Its lower priority keeps it from slowing a training.
        self._queue = TaskQueue(workspace, config, self._training_worker)
        self._score_updater = ScoreUpdater(workspace, self._scoring_worker, self._queue.has_batch)
        # Every tab polls each second, and computing the status reads every review.
        self._get_cached_status = functools.lru_cache(maxsize=1)(self._compute_status)

    def __enter__(self) -> Starlette:
        self._queue.start_refreshing()
        self._score_updater.start_updating()
        settings = self._workspace.load_snapshot().settings
        load_language(settings.language, settings.analyzer)  # A missing analyzer fails here, and not in a request.
        mimetypes.add_type("text/javascript", ".js")  # Some Windows registries map it to text/plain.
        return build_application(
            [
                build_post_route("/api/state", LeaseRequest, self._get_state),
                build_post_route("/api/next", NextTaskRequest, self._lease_next_task),
                build_post_route("/api/answer", SubmitRequest, self._submit_review),
                build_post_route("/api/skip", SkipRequest, self._skip_text),
                build_post_route("/api/undo", UndoRequest, self._undo_action),
                build_post_route("/api/unskip", object, self._restore_skipped_texts),
                build_post_route("/api/release", LeaseRequest, self._release_leases),
                build_post_route("/api/reviewed", SearchRequest, self._search_reviews),
                build_post_route("/api/retry", object, self._retry_refresh),
                build_post_route("/api/train", object, self._train_tagger),
                build_post_route("/api/tag", TagRequest, self._tag_text),
                *CurationRoutes(self._workspace, self._training_worker).build_routes(),
                *QualityRoutes(self._workspace, self._tagging_worker).build_routes(),
                Route("/files/report.html", self._serve_report),
                Route("/files/{name}", self._serve_download),
                Mount("/", StaticFiles(directory=_STATIC_DIRECTORY, html=True)),
            ]
        )

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._queue.close()
        self._score_updater.close()
        self._scoring_worker.close()
        self._training_worker.close()
        self._tagging_worker.close()

    def _compute_status(self, _cache_key: Hashable) -> JsonObject:
        return dict(to_builtins(status.get_status(self._workspace, allow_outdated=True)))

    def _get_state(self, request: LeaseRequest) -> JsonObject:
        self._queue.renew_leases(request.tab_id, request.text_ids)
        snapshot = self._workspace.load_snapshot()
        return {
            **self._get_cached_status(status.get_status_key(self._workspace)),
            **to_builtins(self._queue.get_state(snapshot)),
            "name": self._workspace.name,
            "revision": snapshot.revision,
            "label_names": snapshot.labels,
            "descriptions": snapshot.label_set.descriptions,
            "member_count": self._config.member_count,
            "round_size": self._config.round_size,
            "min_doubling_gain": MIN_DOUBLING_GAIN,
            "skipped": len(annotation.get_skipped_text_ids(self._workspace)),
        }

    def _lease_next_task(self, request: NextTaskRequest) -> JsonObject:
        snapshot = self._workspace.load_snapshot()
        task = self._queue.lease_next_task(snapshot, request.tab_id, holdout=bool(request.holdout))
        if not task:
            return {"card": None}
        # The neighbors are included, because loading them later would shift the text on screen.
        neighbors = review_context.get_neighbors(snapshot, task.text_id)
        return {"card": {**serialize_tasks(snapshot, [task])[0], "neighbors": neighbors}}

    def _submit_review(self, request: SubmitRequest) -> JsonObject:
        """Respond only after the review is committed."""
        task = parse_task(request.task)
        spans = parse_spans(request.spans)
        result = annotation.submit_review(
            self._workspace, request.origin, task, spans, request.labels, request.reviewer
        )
        if result.conflict:
            return {"conflict": serialize_tasks(self._workspace.load_snapshot(), [result.conflict])[0]}
        self._queue.release_leases(request.tab_id, [task.text_id])
        next_task = self._lease_next_task(request) if request.advance else {}
        return {"change": result.change_id, **next_task}

    def _skip_text(self, request: SkipRequest) -> JsonObject:
        annotation.update_skipped_texts(self._workspace, added=[request.text_id])
        self._queue.release_leases(request.tab_id, [request.text_id])
        return self._lease_next_task(request) if request.advance else {}

    def _undo_action(self, request: UndoRequest) -> JsonObject:
        self._queue.renew_leases(request.tab_id, [request.text_id])
        if request.change_id:
            annotation.undo_review(self._workspace, request.origin, request.text_id, request.change_id)
        else:
            annotation.update_skipped_texts(self._workspace, removed=[request.text_id])
        return {}

    def _restore_skipped_texts(self, _: object) -> JsonObject:
        annotation.update_skipped_texts(self._workspace, removed=annotation.get_skipped_text_ids(self._workspace))
        return {}

    def _release_leases(self, request: LeaseRequest) -> JsonObject:
        self._queue.release_leases(request.tab_id, request.text_ids)
        return {}

    def _search_reviews(self, request: SearchRequest) -> JsonObject:
        validate_unicode(request.substring, "containing")
        snapshot = self._workspace.load_snapshot()
        tasks = annotation.search_reviews(snapshot, request.substring, request.max_count + 1)
        return {"cards": serialize_tasks(snapshot, tasks[: request.max_count]), "more": len(tasks) > request.max_count}

    def _retry_refresh(self, _: object) -> JsonObject:
        self._queue.retry_refresh()
        return {}

    def _train_tagger(self, _: object) -> JsonObject:
        self._training_worker.run_job(_run_training_job, self._workspace, self._config.member_count)
        return {}

    def _tag_text(self, request: TagRequest) -> JsonObject:
        spans = self._tagging_worker.run_job(tagger_jobs.tag_text, self._workspace, request.text)
        return {"spans": serialize_spans(spans)}

    def _serve_report(self, _: Request) -> Response:
        report_data = self._scoring_worker.run_job(report.collect_report_data, self._workspace)
        return HTMLResponse(render_report(report_data), headers={"Content-Security-Policy": _REPORT_CONTENT_POLICY})

    def _serve_download(self, request: Request) -> Response:
        file_name = request.path_params["name"]
        if file_name in _EXPORTS_BY_FILE_NAME:
            content = self._tagging_worker.run_job(_run_export_job, self._workspace, file_name)
        elif file_name == "tagger.crfal" and self._workspace.tagger_path.exists():
            self._training_worker.run_job(tagger_update.update_tagger, self._workspace)
            content = self._workspace.tagger_path.read_bytes()
        else:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
        return Response(content, headers=headers, media_type="application/octet-stream")


def _run_training_job(workspace: Workspace, member_count: int) -> None:
    """Update the tagger, after storing a last round so that the report's curves include all reviews."""
    training.update_committee(workspace, member_count, round_size=0, previous_round=None)
    tagger_update.update_tagger(workspace)


def _run_export_job(workspace: Workspace, file_name: str) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, file_name)
        export.write_export(workspace, _EXPORTS_BY_FILE_NAME[file_name], path, format_name=None)
        return path.read_bytes()
