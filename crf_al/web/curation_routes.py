"""The review page's routes for labels and term decisions."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct
from starlette.routing import Route

from crf_al.project import curation
from crf_al.project.workspace import Workspace
from crf_al.web.schemas import build_post_route, validate_unicode
from crf_al.web.task_serialization import JsonObject
from crf_al.web.worker import Worker


class LabelRequest(Struct):
    name: str


class LabelEditRequest(LabelRequest):
    value: str
    """The new name or description."""


class LabelNamesRequest(Struct):
    names: list[str]


class TermBody(Struct):
    term: str
    label: str


class TermsRequest(Struct):
    terms: list[TermBody]


class DecideRequest(TermsRequest):
    accept: bool
    overwrite: bool = False


class CurationRoutes:
    """`worker` computes the term suggestions, which needs a training."""

    def __init__(self, workspace: Workspace, worker: Worker) -> None:
        self._workspace = workspace
        self._worker = worker

    def build_routes(self) -> list[Route]:
        return [
            build_post_route("/api/add_label", LabelRequest, self._add_label),
            build_post_route("/api/rename_label", LabelEditRequest, self._rename_label),
            build_post_route("/api/describe_label", LabelEditRequest, self._describe_label),
            build_post_route("/api/drop_label", LabelRequest, self._drop_label),
            build_post_route("/api/undo_label_change", object, self._undo_label_change),
            build_post_route("/api/resolve_labels", LabelNamesRequest, self._resolve_labels),
            build_post_route("/api/terms", object, self._suggest_terms),
            build_post_route("/api/decisions", object, self._list_decisions),
            build_post_route("/api/decide", DecideRequest, self._decide_terms),
            build_post_route("/api/withdraw", TermsRequest, self._withdraw_decisions),
        ]

    def _add_label(self, request: LabelRequest) -> None:
        curation.add_labels(self._workspace, [request.name])

    def _rename_label(self, request: LabelEditRequest) -> None:
        curation.rename_label(self._workspace, request.name, request.value)

    def _describe_label(self, request: LabelEditRequest) -> None:
        curation.describe_label(self._workspace, request.name, request.value)

    def _drop_label(self, request: LabelRequest) -> None:
        curation.drop_labels(self._workspace, [request.name])

    def _undo_label_change(self, _: object) -> None:
        curation.undo_label_change(self._workspace)

    def _resolve_labels(self, request: LabelNamesRequest) -> JsonObject:
        """Return the current name for each of `request.names`, or None for a dropped label."""
        label_set = self._workspace.load_snapshot().label_set
        return {"names": [label_set.find_current_name(name) for name in request.names]}

    def _suggest_terms(self, _: object) -> JsonObject:
        return {"terms": self._worker.run_job(curation.suggest_terms, self._workspace)}

    def _list_decisions(self, _: object) -> JsonObject:
        return {"decisions": curation.list_decisions(self._workspace.load_snapshot())}

    def _decide_terms(self, request: DecideRequest) -> curation.DecisionResult:
        entries = _parse_entries(request.terms)
        accepted_entries, rejected_entries = (entries, []) if request.accept else ([], entries)
        return curation.decide_terms(self._workspace, accepted_entries, rejected_entries, overwrite=request.overwrite)

    def _withdraw_decisions(self, request: TermsRequest) -> None:
        curation.withdraw_decisions(self._workspace, _parse_entries(request.terms))


def _parse_entries(term_bodies: Iterable[TermBody]) -> list[curation.TermAndLabel]:
    entries = [(body.term, body.label) for body in term_bodies]
    for term, _ in entries:
        validate_unicode(term, "term")
    return entries
