"""The documented interface of a project.

Each method imports the module that it delegates to, so that a command loads NumPy and the file formats only if it
uses them.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from msgspec import to_builtins

from crf_al.project.workspace import Workspace

if TYPE_CHECKING:
    from crf_al.dictionary import Dictionary
    from crf_al.formats import ReadOptions
    from crf_al.project.bootstrapping import ProjectComparison
    from crf_al.project.conflicts import Conflict
    from crf_al.project.curation import DecidedTerm, Suggestion
    from crf_al.project.evaluation import ProjectEvaluation
    from crf_al.project.explanation import SpanExplanation
    from crf_al.project.ingestion import IngestionReport
    from crf_al.project.inputs import RecordSource
    from crf_al.project.predictions import PredictionInputs
    from crf_al.project.review_storage import ImportResult
    from crf_al.project.reviewers import ReviewerSummary
    from crf_al.project.scoring import ScoredRound
    from crf_al.project.search import SearchResult
    from crf_al.schemas import SourceStatistics
    from crf_al.tagger import Tagger
    from crf_al.text import Record


class SettingKeywords(TypedDict, total=False):
    """The fields of `Settings`, which validates them. None keeps the stored value."""

    language: str | None
    analyzer: str | None
    method: str | None
    solver: str | None
    encoder: str | None
    seed: int | None
    split: bool | None
    max_frequency: float | None


class BootstrapKeywords(TypedDict, total=False):
    """The fields of `BootstrapOptions`, which validates them and has the defaults."""

    method: str
    iterations: int
    min_count: int
    prior: float | None
    expand: str
    classifier: str


class Project:
    """The project in the directory `path`, else $CRFAL_PROJECT, else ./crfal-project. `weak_label` creates it.

    Several threads and processes may use one project concurrently.
    """

    def __init__(self, path: str | Path | None = None) -> None:
        self.workspace = Workspace(Path(path or os.environ.get("CRFAL_PROJECT") or "crfal-project"))
        self.path = self.workspace.path
        self.tagger_path = self.workspace.tagger_path

    def weak_label(
        self,
        corpus: RecordSource = (),
        dictionary: Dictionary | str | Path | None = None,
        *,
        predictions: PredictionInputs = (),
        label_map: Mapping[str, str] | None = None,
        labels: Sequence[str] = (),
        dev: RecordSource | None = None,
        read_options: ReadOptions | None = None,
        jobs: int | None = None,
        **settings: Unpack[SettingKeywords],
    ) -> IngestionReport:
        """Create the project, or add texts and predictions and replace the dictionary. Return the coverage report."""
        from crf_al.project.ingestion import ingest_corpus

        return ingest_corpus(
            self.workspace,
            corpus,
            dictionary,
            prediction_inputs=predictions,
            label_map=label_map or {},
            declared_labels=labels,
            dev=dev,
            setting_changes=settings,
            read_options=read_options,
            jobs=jobs,
        )

    def list_sources(self) -> list[SourceStatistics]:
        """Return the statistics of each label source, or an empty list if there is only the dictionary."""
        from crf_al.project.training import list_sources

        return list_sources(self.workspace, self.workspace.load_snapshot())

    def remove_sources(self, *names: str) -> None:
        """Remove label sources that `weak_label` added from `predictions`."""
        from crf_al.project.predictions import remove_sources

        remove_sources(self.workspace, names)

    def bag_train(self, n: int = 10, *, jobs: int | None = None, next_phase: bool = False) -> ScoredRound:
        """Train a committee of `n` members, and score the unreviewed texts."""
        from crf_al.project.scoring import run_round

        return run_round(self.workspace, n, jobs=jobs, next_phase=next_phase)

    def select(
        self,
        m: int = 50,
        *,
        holdout: bool = False,
        out: str | Path | None = None,
        format: str | None = None,
        force: bool = False,
        reviewer: str | None = None,
        match: str | None = None,
        regex: bool | None = None,
        label: str | None = None,
        disagreement: bool = False,
    ) -> list[Record]:
        """Open a batch of `m` pre-annotated texts, most informative first, and write it to `out` if given.

        `match`, `regex`, `label` and `disagreement` restrict it to the texts that `search` finds.
        """
        from crf_al.project.selection import open_batch

        search_filter = None
        if match is not None or label is not None or disagreement:
            from crf_al.project.search import SearchFilter

            search_filter = SearchFilter(match=match, is_regex=regex, label=label, sources_disagree=disagreement)
        return open_batch(
            self.workspace,
            m,
            holdout=holdout,
            out=out,
            format_name=format,
            force=force,
            reviewer=reviewer,
            search_filter=search_filter,
        )

    def search(
        self,
        match: str | None = None,
        *,
        regex: bool | None = None,
        label: str | None = None,
        disagreement: bool = False,
        limit: int = 50,
    ) -> SearchResult:
        """Return the first texts with `match`, which is words or a regular expression, and with a span of `label`.

        With `disagreement`, two label sources must have overlapping, different spans in them.
        """
        from crf_al.project.search import SearchFilter, TextSearch

        search = TextSearch(self.workspace, self.workspace.load_snapshot())
        return search.find_texts(
            SearchFilter(match=match, is_regex=regex, label=label, sources_disagree=disagreement), limit
        )

    def explain(
        self, text: str, word: str | None = None, *, label: str | None = None, tagger: Tagger | None = None
    ) -> list[SpanExplanation]:
        """Explain the tagged spans and the matches of `text`, or each occurrence of `word`, as `label` if given."""
        from crf_al.project.explanation import explain_text

        return explain_text(self.workspace, text, word, label, tagger)

    def import_reviews(
        self,
        records: RecordSource,
        *,
        accept_all: bool = False,
        labels: Sequence[str] | None = None,
        force: bool = False,
        reviewer: str | None = None,
        read_options: ReadOptions | None = None,
    ) -> ImportResult:
        """Store all the reviews among `records` or, if one is invalid, none. `labels` are those that they cover."""
        from crf_al.project.annotation import import_reviews
        from crf_al.project.inputs import RecordInput

        return import_reviews(
            self.workspace,
            RecordInput(records, read_options),
            accept_all=accept_all,
            labels=labels,
            force=force,
            reviewer=reviewer,
        )

    def undo_import(self) -> str:
        """Undo the latest import that is not undone yet, and return the names of its files."""
        from crf_al.project.annotation import undo_import

        return undo_import(self.workspace)

    def audit(
        self, m: int = 30, *, out: str | Path | None = None, format: str | None = None, force: bool = False
    ) -> list[Record]:
        """Return the `m` reviews that are most likely to be wrong, as a batch to correct or confirm and import."""
        from crf_al.project.audit import open_audit_batch

        return open_audit_batch(self.workspace, m, out, format, force=force)

    def set_overlap(self, fraction: float) -> None:
        """Send `fraction` of the texts to two named reviewers."""
        from crf_al.project.reviewers import set_overlap

        set_overlap(self.workspace, fraction)

    def summarize_reviewers(self) -> ReviewerSummary:
        """Return each reviewer's number of texts, and the span F1 of each pair against each other."""
        from crf_al.project.reviewers import summarize_reviewers

        return summarize_reviewers(self.workspace.load_snapshot())

    def list_conflicts(self) -> list[Conflict]:
        """Return the texts whose annotations disagree, each with its versions."""
        from crf_al.project.conflicts import list_conflicts

        return list_conflicts(self.workspace.load_snapshot())

    def settle_conflict(self, id: str | int, version: str | int, *, reviewer: str | None = None) -> None:
        """Make a version the review of the text `id`. `version` is its reviewer's name or its number, from 1."""
        from crf_al.project.conflicts import settle_conflict

        settle_conflict(self.workspace, id, version, reviewer)

    def train(
        self, out: str | Path | None = None, *, light: bool = False, jobs: int | None = None, force: bool = False
    ) -> Tagger:
        """Train a tagger on the dictionary and the reviews, make it the current one, and also save it to `out`."""
        from crf_al.project.training import train_tagger

        return train_tagger(self.workspace, out, light=light, jobs=jobs, force=force)

    def tagger(self) -> Tagger:
        """Return the project's tagger. An outdated one is retrained first, by the method that made it."""
        from crf_al.project.tagger_update import load_current_tagger

        return load_current_tagger(self.workspace)

    def evaluate(
        self, gold: RecordSource | None = None, tagger: Tagger | None = None, *, read_options: ReadOptions | None = None
    ) -> ProjectEvaluation:
        """Score `tagger`, by default the current one, on `gold`, else on the holdout, else on the dev set."""
        from crf_al.project.evaluation import score_tagger

        return score_tagger(self.workspace, gold, tagger, read_options)

    def status(self) -> dict[str, Any]:
        """Return the output of `crfal status --json`."""
        from crf_al.project.status import get_status

        return dict(to_builtins(get_status(self.workspace, compute_scores=True)))

    def records(self, what: str = "reviewed") -> Iterator[Record]:
        """Return the "reviewed", "holdout", "weak" or "predicted" records."""
        from crf_al.project.export import iter_records

        return iter_records(self.workspace, what)

    def dictionary(self) -> Dictionary:
        """Return the user's, the accepted and the learned terms and the patterns, except for rejected ones."""
        from crf_al.dictionary import Dictionary

        snapshot = self.workspace.load_snapshot()
        return Dictionary([*snapshot.get_terms(), *snapshot.get_unconfirmed_terms()], snapshot.get_patterns())

    def export(
        self, what: str = "reviewed", out: str | Path | None = None, format: str | None = None, *, force: bool = False
    ) -> int:
        """Write `records(what)` or the "dictionary" to `out` or to standard output, and return the row count."""
        from crf_al.project.export import write_export

        return write_export(self.workspace, what, out, format, force=force)

    @property
    def labels(self) -> list[str]:
        return self.workspace.load_snapshot().labels

    def add_labels(self, *names: str) -> None:
        """Add labels. Earlier reviews count as unannotated for them, and may be selected again."""
        from crf_al.project.curation import add_labels

        add_labels(self.workspace, names)

    def rename_label(self, old: str, new: str) -> None:
        """Rename a label. Files that use the `old` name can still be imported."""
        from crf_al.project.curation import rename_label

        rename_label(self.workspace, old, new)

    @property
    def label_descriptions(self) -> dict[str, str]:
        return self.workspace.load_snapshot().label_set.descriptions

    def describe_label(self, name: str, description: str) -> None:
        """Store the guideline that reviewers see for a label. An empty `description` removes it."""
        from crf_al.project.curation import describe_label

        describe_label(self.workspace, name, description)

    def merge_labels(self, sources: str | Sequence[str], target: str) -> None:
        """Assign the spans and terms of `sources` to `target`, which is created if necessary."""
        from crf_al.project.curation import merge_labels

        merge_labels(self.workspace, [sources] if isinstance(sources, str) else list(sources), target)

    def drop_labels(self, *names: str) -> None:
        """Deactivate labels. Their spans remain stored, and adding a label again restores them."""
        from crf_al.project.curation import drop_labels

        drop_labels(self.workspace, names)

    def undo_label_change(self) -> None:
        """Undo the latest addition, renaming, description, merge or drop of labels that is not undone yet."""
        from crf_al.project.curation import undo_label_change

        undo_label_change(self.workspace)

    def suggest_terms(self, *, min_count: int = 2, tagger: Tagger | None = None) -> list[Suggestion]:
        """Return confidently predicted new terms, entries that reviews contradict, and learned terms to confirm."""
        from crf_al.project.curation import suggest_terms

        return suggest_terms(self.workspace, min_count, tagger)

    def decide_terms(
        self, accept: Iterable[tuple[str, str]] = (), reject: Iterable[tuple[str, str]] = (), *, force: bool = False
    ) -> None:
        """Include and exclude `(term, label)` pairs, regardless of any dictionary that is loaded later."""
        from crf_al.project.curation import decide_terms

        decide_terms(self.workspace, accept, reject, force=force)

    def list_term_decisions(self) -> list[DecidedTerm]:
        """Return the active decision on each term and pattern, newest first."""
        from crf_al.project.curation import list_decisions

        return list_decisions(self.workspace.load_snapshot())

    def withdraw_term_decisions(self, entries: Iterable[tuple[str, str]]) -> list[DecidedTerm]:
        """Make `(term, label)` pairs undecided again, and return their former decisions."""
        from crf_al.project.curation import withdraw_decisions

        return withdraw_decisions(self.workspace, entries)

    def bootstrap(
        self, *, out: str | Path | None = None, force: bool = False, **options: Unpack[BootstrapKeywords]
    ) -> dict[str, Any]:
        """Expand the dictionary and train a tagger without reviews. Return the output of `crfal bootstrap --json`."""
        from crf_al.project.bootstrapping import bootstrap_project
        from crf_al.schemas import BootstrapOptions

        return dict(to_builtins(bootstrap_project(self.workspace, BootstrapOptions(**options), out, force=force)))

    def undo_bootstrap(self) -> None:
        """Remove the terms of the latest `bootstrap`, and restore the tagger that it replaced."""
        from crf_al.project.bootstrapping import undo_bootstrap

        undo_bootstrap(self.workspace)

    def compare(
        self,
        gold: RecordSource | None = None,
        *,
        plot: str | Path | None = None,
        force: bool = False,
        read_options: ReadOptions | None = None,
        **options: Unpack[BootstrapKeywords],
    ) -> ProjectComparison:
        """Return the PU ablation table on `gold` or on the holdout. `plot` is an SVG file for the recall curves."""
        from crf_al.project.bootstrapping import run_ablation
        from crf_al.schemas import BootstrapOptions

        return run_ablation(self.workspace, gold, BootstrapOptions(**options), plot, read_options, force=force)
