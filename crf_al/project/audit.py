"""The reviews that are most likely to be wrong, as tasks for the review page or as a batch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from crf_al import formats
from crf_al.active_learning.audit import Finding, audit_reviews
from crf_al.config.audit import AuditConfig
from crf_al.errors import InputError, StateError
from crf_al.project.annotation import AUDIT_FIELD, AnnotationTask, build_editing_task
from crf_al.project.conflicts import list_conflicts
from crf_al.project.output_files import validate_output_path
from crf_al.project.review_updates import is_review_confirmed
from crf_al.project.selection import write_recheck_batch
from crf_al.project.training import build_learner
from crf_al.project.workspace import Workspace
from crf_al.schemas import get_training_reviews
from crf_al.storage.snapshot import Snapshot
from crf_al.text import Record
from crf_al.training.stacked import StackedTrainer

_MAX_FINDINGS = 3
_MIN_RELATIVE_SCORE = 0.3
"""A further finding of a review is shown if it has this fraction of the first one's score."""
_DEFAULT_CONFIG = AuditConfig()


class SuspectReview(Struct, frozen=True, kw_only=True):
    task: AnnotationTask
    """The review as it is. After `submit_review` of this task, edited or not, the audit omits it."""
    findings: list[Finding]
    """The likeliest errors, which do not overlap, by descending score."""
    reasons: list[str]
    """A sentence for each finding."""


def find_suspect_reviews(
    workspace: Workspace, max_count: int, snapshot: Snapshot | None = None, config: AuditConfig = _DEFAULT_CONFIG
) -> list[SuspectReview]:
    """Return up to `max_count` training reviews, most suspect first, except confirmed ones and open conflicts.

    It trains up to fifteen small models, which takes seconds, so a server runs it in a worker. The holdout is never
    audited: correcting only what the model disputes would inflate the model's score.
    """
    if max_count < 1:
        raise InputError(f"The number of reviews must be at least 1, got {max_count}.")
    snapshot = snapshot or workspace.load_snapshot()
    reviews = get_training_reviews(snapshot)
    if len(reviews) < config.fold_count:
        raise StateError(
            f"An audit needs at least {config.fold_count} training reviews, and the project has {len(reviews)}. "
            "Review more texts first."
        )
    learner = build_learner(workspace, snapshot)
    trainer = learner.method.trainer
    if not isinstance(trainer, StackedTrainer):  # The classic method has no fold models.
        trainer = StackedTrainer(learner.corpus, snapshot)
    stored_texts = snapshot.get_stored_texts([review.text_index for review in reviews])
    rows = [row for row in zip(stored_texts, audit_reviews(trainer, reviews, config), strict=True) if row[1]]
    disputed_text_ids = {conflict.task.text_id for conflict in list_conflicts(snapshot)}
    suspects: list[SuspectReview] = []
    for stored_text, findings in sorted(rows, key=lambda row: -row[1][0].score):
        review = snapshot.find_current_review(stored_text.id)
        if not review or review.text_id in disputed_text_ids or is_review_confirmed(snapshot, review):
            continue
        findings = _select_findings(findings)
        reasons = [_describe_finding(review.text, finding) for finding in findings]
        task = build_editing_task(snapshot, review, is_recheck=True)
        suspects.append(SuspectReview(task=task, findings=findings, reasons=reasons))
        if len(suspects) == max_count:
            break
    return suspects


def open_audit_batch(
    workspace: Workspace, max_count: int, out: str | Path | None, format_name: str | None, *, force: bool = False
) -> list[Record]:
    """Return the most suspect reviews as a batch, and write it to `out` if given."""
    validate_output_path(workspace, out, kind="batch", force=force)
    format_name = formats.get_output_format(out, format_name)
    snapshot = workspace.load_snapshot()
    suspects = find_suspect_reviews(workspace, max_count, snapshot)
    fields = [{"score": round(item.findings[0].score, 4), AUDIT_FIELD: " ".join(item.reasons)} for item in suspects]
    return write_recheck_batch(workspace, snapshot, [item.task for item in suspects], fields, out, format_name)


def _select_findings(findings: Sequence[Finding]) -> list[Finding]:
    selected_findings: list[Finding] = []
    for finding in findings:
        if len(selected_findings) == _MAX_FINDINGS or finding.score < _MIN_RELATIVE_SCORE * findings[0].score:
            break
        if not any(finding.start < other.end and other.start < finding.end for other in selected_findings):
            selected_findings.append(finding)
    return selected_findings


def _describe_finding(text: str, finding: Finding) -> str:
    string = f'"{" ".join(text[finding.start : finding.end].split())}"'
    proposal = {
        "missing": f"{string} is unmarked, and may be {finding.label}",
        "label": f"{string} may be {finding.label}, not {finding.reviewed_label}",
        "boundary": f"{string} may be {finding.label}, in place of the {finding.reviewed_label} span that it overlaps",
        "spurious": f"{string} may be no entity, not {finding.reviewed_label}",
    }[finding.kind]
    evidence = f"model: {finding.probability:.0%} against {finding.reviewed_probability:.0%}"
    if finding.supporting_count or finding.opposing_count:
        evidence += f"; other reviews: {finding.supporting_count:,} against {finding.opposing_count:,}"
    return f"{proposal} ({evidence})."
