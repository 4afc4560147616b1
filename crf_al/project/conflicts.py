"""Listing and settling the texts whose annotations disagree. Until then, a text keeps its review, if it has one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, field

from crf_al.errors import InputError
from crf_al.formats.records.annotators import REVIEWER_FIELD
from crf_al.project import review_merging
from crf_al.project.annotation import AnnotationTask
from crf_al.project.label_coverage import UNKNOWN_LABELS
from crf_al.project.output_files import validate_output_path
from crf_al.project.review_storage import store_reviews
from crf_al.project.selection import write_recheck_batch
from crf_al.project.workspace import Workspace
from crf_al.storage import opinions, texts
from crf_al.storage.changes import ChangeKind
from crf_al.storage.reviews import Purpose
from crf_al.storage.snapshot import Snapshot
from crf_al.text import Record, Span


class ConflictVersion(Struct, frozen=True, kw_only=True):
    reviewer: str
    """Empty if unknown."""
    location: str
    """The file and line, or the browser tab, that it came from."""
    spans: list[Span]
    unknown_labels: list[str]
    """The labels that it says nothing about."""
    is_current: bool = field(name="current")
    """Whether it is the text's review."""


class Conflict(Struct, frozen=True, kw_only=True):
    public_id: str | int = field(name="id")
    versions: list[ConflictVersion]
    """At least two, starting with the current review if there is one."""
    task: AnnotationTask
    """The text with the spans of the first version. `submit_review` of this task settles the conflict."""


def list_conflicts(snapshot: Snapshot) -> list[Conflict]:
    """Return the open conflicts, in the order of the corpus."""
    opinions_by_text = opinions.get_opinions_by_text(snapshot.database, snapshot.revision)
    rows = texts.fetch_text_rows(snapshot.database, "id", list(opinions_by_text), "text, name, digest")
    conflicts = []
    for text_id, text_opinions in opinions_by_text.items():
        row = rows[text_id]
        stored_text = texts.StoredText(text_id, row["text"], texts.make_public_id(row["name"], row["digest"]))
        pending_opinions = [opinion for opinion in text_opinions if opinion.is_pending]
        if pending_opinions and (conflict := _build_conflict(snapshot, stored_text, pending_opinions)):
            conflicts.append(conflict)
    return conflicts


def settle_conflict(workspace: Workspace, public_id: str | int, version: str | int, reviewer: str | None) -> None:
    """Make a version the review of the text `public_id`. `version` is its reviewer's name or its number, from 1.

    `undo_import` reopens the conflict.
    """
    with workspace.database.open_transaction():
        snapshot = workspace.load_snapshot()
        conflicts = list_conflicts(snapshot)
        conflict = next((item for item in conflicts if str(item.public_id) == str(public_id)), None)
        if not conflict:
            raise InputError(f"There is no open conflict on a text with the id {public_id!r}. Run `crfal conflicts`.")
        chosen_version = _find_version(conflict.versions, version)
        fields = {REVIEWER_FIELD: reviewer or chosen_version.reviewer, UNKNOWN_LABELS: chosen_version.unknown_labels}
        record = Record(conflict.task.text, chosen_version.spans, reviewed=True, fields=fields, location="reviewer")
        store_reviews(snapshot, [record], ChangeKind.IMPORT, f"the settlement of {public_id}", "recheck")


def export_conflicts(
    workspace: Workspace, out: str | Path, format_name: str | None = None, *, force: bool = False
) -> list[Conflict]:
    """Write the open conflicts as a batch whose import settles them, and return them."""
    validate_output_path(workspace, out, kind="batch", force=force)
    snapshot = workspace.load_snapshot()
    conflicts = list_conflicts(snapshot)
    fields = [
        {"versions": "; ".join(describe_version(item.task.text, version) for version in item.versions)}
        for item in conflicts
    ]
    write_recheck_batch(workspace, snapshot, [item.task for item in conflicts], fields, out, format_name)
    return conflicts


def describe_version(text: str, version: ConflictVersion) -> str:
    """Return one line with the version's source and spans."""
    spans = " ".join(f"[{' '.join(text[span.start : span.end].split())}]({span.label})" for span in version.spans)
    return f"{version.reviewer or version.location}: {spans or 'no spans'}"


def _build_conflict(
    snapshot: Snapshot, stored_text: texts.StoredText, pending_opinions: Sequence[opinions.StoredOpinion]
) -> Conflict | None:
    label_set = snapshot.label_set
    annotations = [review_merging.convert_opinion(label_set, item, stored_text.text) for item in pending_opinions]
    review = snapshot.find_current_review(stored_text.id)
    if review:
        other_annotations = (
            item for item in annotations if (item.reviewer, item.spans) != (review.reviewer, review.spans)
        )
        annotations = [review_merging.convert_review(snapshot, review), *other_annotations]
    if review_merging.combine_annotations(label_set, annotations):
        return None
    versions = [
        ConflictVersion(
            reviewer=item.reviewer,
            location=item.record.location,
            spans=label_set.decode_spans(item.spans),
            unknown_labels=sorted(item.unknown_labels),
            is_current=review is not None and index == 0,
        )
        for index, item in enumerate(annotations)
    ]
    task = AnnotationTask(
        text_id=stored_text.id,
        text=stored_text.text,
        spans=versions[0].spans,
        is_holdout=review is not None and review.purpose == Purpose.HOLDOUT,
        base_change_id=review.change_id if review else 0,
        is_recheck=True,
    )
    return Conflict(public_id=stored_text.public_id, versions=versions, task=task)


def _find_version(versions: Sequence[ConflictVersion], choice: str | int) -> ConflictVersion:
    if str(choice) in map(str, range(1, len(versions) + 1)):
        return versions[int(choice) - 1]
    named_versions = [item for item in versions if item.reviewer and item.reviewer.casefold() == str(choice).casefold()]
    if len(named_versions) != 1:
        raise InputError(
            f"{choice!r} does not identify one version. Pass a number from 1 to {len(versions)}, as `crfal conflicts` "
            "lists them."
        )
    return named_versions[0]
