"""Changing a project's labels, and suggesting, accepting and rejecting terms."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict

from msgspec import Struct, field, to_builtins

from crf_al import formats
from crf_al.errors import InputError, StateError
from crf_al.project.output_files import register_output, validate_output_path
from crf_al.project.training import build_learner
from crf_al.project.workspace import Workspace
from crf_al.storage import changes, terms
from crf_al.storage.database import is_read_only
from crf_al.storage.labels import LabelSet, store_label_events
from crf_al.storage.snapshot import Snapshot
from crf_al.text import fold_case, make_term_key

if TYPE_CHECKING:
    from crf_al.active_learning.term_suggestions import TermSuggestion
    from crf_al.tagger import Tagger


class LearnedTermSuggestion(TypedDict):
    """A `LearnedTerm` that awaits a decision. `kind` is "learnt"."""

    kind: str
    score: None
    term: str
    label: str
    iteration: int
    count: int
    example: str


class DecidedTerm(Struct, frozen=True):
    """The active decision on a term or pattern."""

    term: str
    label: str
    decision: Literal["accepted", "rejected", "kept", "removed"]
    """An entry of the user's dictionary is "kept" or "removed", and any other term "accepted" or "rejected"."""


class DecisionResult(Struct, frozen=True):
    change_id: int | None = field(name="change", default=None)
    """None if nothing was stored."""
    conflicts: list[DecidedTerm] = []
    """The opposite decisions that were stored first, in which case nothing was stored."""


Suggestion: TypeAlias = "TermSuggestion | LearnedTermSuggestion"
TermAndLabel = tuple[str, str]

_SUGGESTION_COLUMNS = ("term", "label", "decision", "kind", "count", "score", "iteration", "example")
_ACCEPT_VALUES = ("accept", "accepted", "keep", "kept", "yes", "y", "true", "1")
_REJECT_VALUES = ("reject", "rejected", "remove", "removed", "no", "n", "false", "0")
_REGEX_SYNTAX = re.compile(r"\\[dwsb]|\(\?|\[\w-\w")
_SEARCH_BATCH_SIZE = 20_000


def add_labels(workspace: Workspace, names: Iterable[str]) -> None:
    with _edit_labels(workspace) as label_set:
        for name in names:
            label_set.add_label(name)


def rename_label(workspace: Workspace, old_name: str, new_name: str) -> None:
    with _edit_labels(workspace) as label_set:
        label_set.rename_label(old_name, new_name)


def describe_label(workspace: Workspace, name: str, description: str) -> None:
    """Store the guideline for a label; "" removes it. `snapshot.label_set.descriptions` returns them."""
    with _edit_labels(workspace) as label_set:
        label_set.describe_label(name, description)


def merge_labels(workspace: Workspace, source_names: Sequence[str], target_name: str) -> None:
    """Merge the sources into the target. If the target does not exist, the first source is renamed to it."""
    if not source_names:
        raise InputError(f"There are no labels to merge into {target_name!r}. Pass at least one source.")
    with _edit_labels(workspace) as label_set:
        if not label_set.find_current_name(target_name):
            first_name, *source_names = source_names
            label_set.rename_label(first_name, target_name)
        for source_name in source_names:
            label_set.merge_label(source_name, target_name)


def undo_label_change(workspace: Workspace) -> None:
    """Undo the latest addition, renaming, description, merge or drop that is not undone yet."""
    database = workspace.database
    with database.open_transaction():
        change = changes.find_last_change(database, changes.ChangeKind.LABELS)
        if not change:
            raise StateError("There is no label change to undo.")
        changes.undo_change(database, change.id, "user")
        names = workspace.load_snapshot().labels
        if len(set(map(str.casefold, names))) < len(names):
            raise StateError("The undo would restore a name that another label has now. Rename that label instead.")


def drop_labels(workspace: Workspace, names: Iterable[str]) -> None:
    with _edit_labels(workspace) as label_set:
        for name in names:
            label_set.drop_label(name)


@contextlib.contextmanager
def _edit_labels(workspace: Workspace) -> Iterator[LabelSet]:
    """Yield the labels, and store the block's edits as one change unless it raises."""
    database = workspace.database
    with database.open_transaction():
        label_set = workspace.load_snapshot().label_set
        yield label_set
        store_label_events(database, changes.add_change(database, changes.ChangeKind.LABELS, "user"), label_set)


def suggest_terms(workspace: Workspace, min_count: int = 2, tagger: Tagger | None = None) -> list[Suggestion]:
    """Return the harmful, new and learned terms that have no decision yet. `tagger` defaults to a new one."""
    from crf_al.active_learning import term_suggestions  # Loads NumPy, which the other operations do not need.

    snapshot = workspace.load_snapshot()
    learner = build_learner(workspace, snapshot)
    tagger = tagger or learner.train_tagger()
    suggestions: list[Suggestion] = []
    suggestions += term_suggestions.suggest_terms(learner.corpus, tagger, snapshot.get_reviews(), min_count)
    suggestions += [{"kind": "learnt", "score": None} | to_builtins(term) for term in snapshot.learned_terms]
    return [row for row in suggestions if (make_term_key(row["term"]), row["label"]) not in snapshot.term_decisions]


def export_suggestions(workspace: Workspace, out: Path, min_count: int, *, force: bool = False) -> list[Suggestion]:
    """Write the result of `suggest_terms` to `out` with an empty "decision" column, and return it."""
    is_replaceable = force or (out.is_file() and _is_applied_table(workspace, out))
    validate_output_path(workspace, out, kind="suggestions", force=is_replaceable)
    suggestions = suggest_terms(workspace, min_count)
    formats.write_terms(({column: row.get(column) or "" for column in _SUGGESTION_COLUMNS} for row in suggestions), out)
    register_output(workspace, out, "suggestions")
    return suggestions


def read_decisions(path: Path, encoding: str | None) -> tuple[list[TermAndLabel], list[TermAndLabel]]:
    """Return the accepted and the rejected entries of a table from `export_suggestions`."""
    accepted_entries: list[TermAndLabel] = []
    rejected_entries: list[TermAndLabel] = []
    for location, row in _iter_decided_rows(path, encoding):
        decision = row["decision"].strip().lower()
        if decision not in _ACCEPT_VALUES + _REJECT_VALUES:
            raise InputError(f"{location}: the decision must be accept, reject, keep or remove, got {decision!r}.")
        for column in ("term", "label"):
            if not row.get(column):
                raise InputError(f"{location}: the row has a decision but no {column}. Fill in the column {column!r}.")
        entries = accepted_entries if decision in _ACCEPT_VALUES else rejected_entries
        entries.append((row["term"], row["label"]))
    return accepted_entries, rejected_entries


def decide_terms(
    workspace: Workspace,
    accepted_entries: Iterable[TermAndLabel] = (),
    rejected_entries: Iterable[TermAndLabel] = (),
    *,
    force: bool = False,
    overwrite: bool = True,
) -> DecisionResult:
    """Store decisions on terms and patterns as one change. They take precedence over any later dictionary.

    Accepting a "harmful" suggestion keeps the entry, and rejecting it removes the entry. Repeating a call stores
    nothing. Without `overwrite`, an opposite decision on one of the entries is returned as a conflict.
    Unless `force` is set, raise InputError for a decision that would have no effect, such as on a mistyped term.
    """
    snapshot = workspace.load_snapshot()
    label_set = snapshot.label_set
    patterns = terms.get_pattern_history(snapshot.database, snapshot.revision, label_set)
    decisions = []
    term_decisions = []
    for entries, is_accepted in ((accepted_entries, True), (rejected_entries, False)):
        for term, name in entries:
            label = label_set.get_name(label_set.get_active_id(name)) or name
            if not term.strip():
                raise InputError("A term cannot be blank.")
            is_pattern = (term, label) in patterns
            decision = terms.TermDecision(term if is_pattern else term.strip(), label, is_accepted)
            decisions.append(decision)
            if (decision.term, label) not in patterns:
                term_decisions.append(decision)
    if not force:
        _validate_term_decisions(workspace, snapshot, term_decisions)
    database = workspace.database
    with database.open_transaction():
        snapshot = workspace.load_snapshot()
        active_decisions = _get_active_decisions(snapshot, patterns)
        pairs = [(item, active_decisions.get(_make_entry_key(item.term, item.label, patterns))) for item in decisions]
        opposite_decisions = [active for item, active in pairs if active and active.is_accepted != item.is_accepted]
        if opposite_decisions and not overwrite:
            return DecisionResult(conflicts=_describe_decisions(snapshot, opposite_decisions))
        if all(item == active for item, active in pairs):
            return DecisionResult()
        change_id = changes.add_change(database, changes.ChangeKind.TERM_DECISIONS, "user")
        terms.add_decisions(database, change_id, decisions, snapshot.label_set)
    return DecisionResult(change_id)


def list_decisions(snapshot: Snapshot) -> list[DecidedTerm]:
    """Return the active decision on each term and pattern, newest first."""
    patterns = terms.get_pattern_history(snapshot.database, snapshot.revision, snapshot.label_set)
    return _describe_decisions(snapshot, list(_get_active_decisions(snapshot, patterns).values())[::-1])


def withdraw_decisions(workspace: Workspace, entries: Iterable[TermAndLabel]) -> list[DecidedTerm]:
    """Make `entries` undecided as one change, and return their former decisions.

    A removed entry returns to the dictionary, and an accepted term leaves it. If an entry has no decision, raise
    InputError and store nothing.
    """
    database = workspace.database
    with database.open_transaction():
        snapshot = workspace.load_snapshot()
        label_set = snapshot.label_set
        patterns = terms.get_pattern_history(database, snapshot.revision, label_set)
        active_decisions = _get_active_decisions(snapshot, patterns)
        withdrawn_decisions = {}
        for term, name in entries:
            key = _make_entry_key(term, label_set.get_name(label_set.get_active_id(name)) or name, patterns)
            if key not in active_decisions:
                raise InputError(f"There is no decision on {term!r} for {name}. `crfal terms --decisions` lists them.")
            withdrawn_decisions[key] = active_decisions[key]
        spellings = [
            decision
            for decision in terms.get_decisions(database, snapshot.revision, label_set)
            if _make_entry_key(decision.term, decision.label, patterns) in withdrawn_decisions
        ]
        if spellings:
            change_id = changes.add_change(database, changes.ChangeKind.TERM_DECISIONS, "user")
            terms.add_withdrawals(database, change_id, spellings, label_set)
    return _describe_decisions(snapshot, list(withdrawn_decisions.values()))


def _make_entry_key(term: str, label: str, patterns: set[TermAndLabel]) -> TermAndLabel:
    """Return a key that is equal for all spellings of a term. Case and spacing are significant in a pattern."""
    return (term, label) if (term, label) in patterns else (make_term_key(term), label)


def _get_active_decisions(snapshot: Snapshot, patterns: set[TermAndLabel]) -> dict[TermAndLabel, terms.TermDecision]:
    """Return the latest decision for each `_make_entry_key`, oldest first."""
    active_decisions: dict[TermAndLabel, terms.TermDecision] = {}
    for decision in terms.get_decisions(snapshot.database, snapshot.revision, snapshot.label_set):
        key = _make_entry_key(decision.term, decision.label, patterns)
        active_decisions.pop(key, None)
        active_decisions[key] = decision
    return active_decisions


def _describe_decisions(snapshot: Snapshot, decisions: Sequence[terms.TermDecision]) -> list[DecidedTerm]:
    if not decisions:  # Computing keys is slow for a large dictionary.
        return []
    user_entries = [*snapshot.get_user_entries("terms"), *snapshot.get_user_entries("patterns")]
    user_keys = {(make_term_key(entry.term), entry.label) for entry in user_entries}
    return [
        DecidedTerm(decision.term, decision.label, "kept" if decision.is_accepted else "removed")
        if (make_term_key(decision.term), decision.label) in user_keys
        else DecidedTerm(decision.term, decision.label, "accepted" if decision.is_accepted else "rejected")
        for decision in decisions
    ]


def _validate_term_decisions(workspace: Workspace, snapshot: Snapshot, decisions: Sequence[terms.TermDecision]) -> None:
    known_keys = {(make_term_key(entry.term), entry.label) for entry in snapshot.get_terms()}
    known_keys.update(snapshot.term_decisions)
    new_decisions = [item for item in decisions if (make_term_key(item.term), item.label) not in known_keys]
    for decision in new_decisions:
        if decision.is_accepted and _REGEX_SYNTAX.search(decision.term):
            raise InputError(
                f"{decision.term} is not a pattern of {decision.label}, and would be matched literally. "
                "Add it with `crfal weak-label --patterns FILE`, or pass --force to store it as a term."
            )
    rejections = [decision for decision in new_decisions if not decision.is_accepted]
    absent_terms = _find_absent_terms(snapshot, {decision.term for decision in rejections})
    rejections = [decision for decision in rejections if decision.term in absent_terms]
    if not rejections:
        return
    tagger = workspace.load_tagger(workspace.tagger_path) if workspace.tagger_path.exists() else None
    for decision in rejections:
        spans = snapshot.label_set.update_span_labels(tagger.tag(decision.term)) if tagger else []
        if (0, len(decision.term), decision.label) not in [(span.start, span.end, span.label) for span in spans]:
            raise InputError(
                f"{decision.term!r} is not a term or pattern of {decision.label}, is not in the corpus, and is not "
                "tagged. Nothing was stored. Correct the spelling, or pass --force to reject it for future texts."
            )


def _find_absent_terms(snapshot: Snapshot, searched_terms: set[str]) -> set[str]:
    """Return the terms that no text contains, in any letter case."""
    absent_terms = set(searched_terms)
    for start in range(0, snapshot.text_count, _SEARCH_BATCH_SIZE):
        if not absent_terms:
            break
        text_indices = range(start, min(start + _SEARCH_BATCH_SIZE, snapshot.text_count))
        joined_texts = fold_case("\0".join(snapshot.get_texts(text_indices)))
        absent_terms = {term for term in absent_terms if not _contains_term(joined_texts, fold_case(term))}
    return absent_terms


def _contains_term(text: str, term: str) -> bool:
    first_word, *other_words = map(re.escape, term.split())
    # Only ASCII letters continue a word, because Korean attaches particles and Chinese has no spaces.
    # The lookbehind follows the first word, so that the search starts with a fast literal scan.
    pattern = r"\s*".join([f"{first_word}(?<![a-z]{first_word})", *other_words])
    return re.search(f"{pattern}(?![a-z])", text) is not None


def _iter_decided_rows(path: Path, encoding: str | None = None) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location and cells of each row whose "decision" is not blank."""
    has_decision_column = False
    for location, row in formats.read_table(path, formats.ReadOptions(encoding=encoding)):
        has_decision_column |= "decision" in row
        # Without a header of its own, the label is taken from the second column.
        if "decision" not in row and row.get("label", "").lower() in ("accept", "reject"):
            raise InputError(
                f"{path} needs a header with the column 'term', the column 'label' and the column 'decision'."
            )
        if row.get("decision", "").strip():
            yield location, row
    if not has_decision_column:
        raise InputError(f"{path} has no rows with the column 'decision'. Start from a table of `crfal terms --out`.")


def _is_applied_table(workspace: Workspace, path: Path) -> bool:
    """Return whether `path` is a writable, decided table of suggestions. Raise InputError for unstored decisions."""
    try:
        rows = [row for _, row in _iter_decided_rows(path)]
    except InputError:
        return False
    snapshot = workspace.load_snapshot()
    stored_decisions = set(terms.get_decisions(snapshot.database, snapshot.revision, snapshot.label_set))
    for row in rows:
        label = snapshot.label_set.find_current_name(row.get("label", "")) or ""
        is_accepted = row["decision"].strip().lower() in _ACCEPT_VALUES
        if terms.TermDecision(row.get("term", "").strip(), label, is_accepted) not in stored_decisions:
            raise InputError(
                f"{path} contains decisions that were never stored. Run `crfal terms --from {path}` first, "
                "or pass --force to replace it."
            )
    return bool(rows) and rows[0].keys() == set(_SUGGESTION_COLUMNS) and not is_read_only(path)
