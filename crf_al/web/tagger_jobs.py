"""Worker jobs that use the project's saved tagger. The worker process caches what they load."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from crf_al.project.workspace import Workspace
from crf_al.text import Span

if TYPE_CHECKING:
    from crf_al.project.explanation import SpanExplanation
    from crf_al.tagger import Tagger


def tag_text(workspace: Workspace, text: str) -> list[Span]:
    return _load_saved_tagger(workspace).tag(text)


def explain_spans(workspace: Workspace, text: str, spans: Sequence[Span], is_selection: bool) -> list[SpanExplanation]:
    """Explain `spans` and, unless `is_selection`, the other tagged spans and dictionary matches of `text`.

    A span whose label the tagger lacks is explained as the label with the highest score.
    """
    from crf_al.project.explanation import Explainer  # Loads NumPy.

    snapshot = workspace.load_snapshot()
    tagger = _load_saved_tagger(workspace)
    explainer = Explainer(workspace, snapshot, tagger)
    tagger_labels = set(map(snapshot.label_set.find_current_name, tagger.labels))
    explanations = [] if is_selection else explainer.explain_text(text)
    explained_spans = {(item.start, item.end, item.label) for item in explanations}
    explanations += [
        explainer.explain_range(text, span.start, span.end, span.label if span.label in tagger_labels else None)
        for span in spans
        if span[:3] not in explained_spans
    ]
    return sorted(explanations, key=lambda item: item.start)


def _load_saved_tagger(workspace: Workspace) -> Tagger:
    modification_time = workspace.tagger_path.stat().st_mtime_ns if workspace.tagger_path.exists() else None
    return _load_cached_tagger(workspace.path, modification_time)


@functools.lru_cache(maxsize=1)
def _load_cached_tagger(project_path: Path, _modification_time: int | None) -> Tagger:
    return Workspace(project_path).load_tagger()
