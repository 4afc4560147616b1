"""`bootstrap` and `compare` on a project. Both start from the dictionary without learned terms.

NumPy and the file formats are imported on first use, because `undo_bootstrap` needs neither.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field, structs

from crf_al.errors import InputError, StateError
from crf_al.project import tagger_state
from crf_al.project.tagger_update import select_better_tagger
from crf_al.project.training import build_learner
from crf_al.project.workspace import Workspace
from crf_al.schemas import BootstrapOptions, LearnedTerm
from crf_al.storage import changes, terms
from crf_al.storage.changes import ChangeKind
from crf_al.storage.database import Database
from crf_al.storage.metadata import BOOTSTRAP_METHOD

if TYPE_CHECKING:
    from crf_al.bootstrap.ablation import ComparisonReport
    from crf_al.formats import ReadOptions
    from crf_al.project.evaluation import ExcludedCounts
    from crf_al.project.inputs import RecordSource

    class ProjectComparison(ComparisonReport):
        excluded: ExcludedCounts


class IterationSummary(Struct, frozen=True):
    iteration: int
    term_count: int = field(name="terms")


class LabelSummary(Struct, frozen=True):
    seed_match_count: int = field(name="matches")
    prior: float | None


class BootstrapReport(Struct, frozen=True, omit_defaults=True):
    model_path: str = field(name="model")
    iterations: list[IterationSummary]
    labels: dict[str, LabelSummary]
    terms: list[LearnedTerm]
    is_current_tagger: bool = field(name="current")
    """Whether its tagger became the project's. If not, the project has the one that is trained on the reviews."""
    substitutions: list[str] = []
    """With the method "paper", what replaced each of its parts that is not available."""


def bootstrap_project(
    workspace: Workspace, options: BootstrapOptions, out: str | Path | None, *, force: bool = False
) -> BootstrapReport:
    """Learn terms, which replace those of the previous run, and save the tagger to `out`.

    The tagger also becomes the project's, unless the one that is trained on the reviews is better.
    """
    from crf_al.bootstrap.algorithm import run_bootstrap
    from crf_al.project.output_files import validate_output_path

    snapshot = workspace.load_snapshot()
    if str(out) == "-":
        raise InputError("A model cannot be written to standard output. Pass a file name to --out.")
    validate_output_path(workspace, out, kind="model", force=force)
    corpus = build_learner(workspace, tagger_state.get_seed_snapshot(snapshot)).corpus
    result = run_bootstrap(corpus, options, snapshot.rejected_entry_keys)
    better = select_better_tagger(workspace, snapshot, result.tagger, options)
    if out:  # Saved first, so that a failure leaves the project unchanged.
        result.tagger.save(out)
    database = workspace.database
    with database.open_transaction():
        has_concurrent_change = changes.get_revision(database) != snapshot.revision
        _undo_active_run(database)
        change_id = changes.add_change(database, ChangeKind.BOOTSTRAP, options.classifier)
        terms.add_learned_terms(database, change_id, result.terms, snapshot.label_set)
        info = better.info
        if not has_concurrent_change:
            # The learned terms alone do not outdate the chosen tagger, and neither does their removal.
            input_hashes = [
                tagger_state.hash_tagger_inputs(state, info.method) for state in (snapshot, workspace.load_snapshot())
            ]
            info = structs.replace(info, revision=change_id, input_hashes=tuple(input_hashes))
        tagger_state.set_current_tagger(workspace, better.tagger, info)
    return BootstrapReport(
        model_path=str(out or workspace.tagger_path),
        is_current_tagger=info.method == BOOTSTRAP_METHOD,
        iterations=[IterationSummary(number, count) for number, count in enumerate(result.term_counts, 1)],
        labels={name: LabelSummary(result.seed_match_counts[name], result.priors[name]) for name in snapshot.labels},
        terms=list(result.terms),
        substitutions=result.substitutions,
    )


def undo_bootstrap(workspace: Workspace) -> None:
    """Remove the learned terms from the dictionary, and restore the tagger that bootstrapping replaced."""
    database = workspace.database
    with database.open_transaction():
        if not _undo_active_run(database):
            raise StateError("There is no bootstrap to undo.")
        tagger_state.remove_bootstrap_tagger(workspace)


def run_ablation(
    workspace: Workspace,
    gold: RecordSource | None,
    options: BootstrapOptions,
    plot: str | Path | None,
    read_options: ReadOptions | None,
    *,
    force: bool = False,
) -> ProjectComparison:
    """Return the ablation report on `load_evaluation_set`, and draw the recall curves in the SVG file `plot`."""
    from crf_al.bootstrap.ablation import compare_methods
    from crf_al.project.evaluation import get_training_text_keys, load_evaluation_set
    from crf_al.project.output_files import register_output, validate_output_path
    from crf_al.reporting import charts

    snapshot = tagger_state.get_seed_snapshot(workspace.load_snapshot())
    plot_path = Path(plot) if plot else None
    charts.validate_chart_path(plot_path)
    validate_output_path(workspace, plot_path, kind="chart", force=force)
    tagger = workspace.load_tagger() if workspace.tagger_path.exists() else None
    gold_set = load_evaluation_set(workspace, gold, read_options, tagger, get_training_text_keys(workspace))
    learner = build_learner(workspace, snapshot)
    report = compare_methods(
        learner, gold_set.records, gold_set.unannotated_labels, options, snapshot.rejected_entry_keys
    )
    if plot_path:
        charts.save_charts(plot_path, charts.render_recall_charts(report))
        register_output(workspace, plot_path, "chart")
    return {**report, "excluded": gold_set.excluded}


def _undo_active_run(database: Database) -> bool:
    """Undo the bootstrap run that is not undone yet, and return whether there was one."""
    change = changes.find_last_change(database, ChangeKind.BOOTSTRAP)
    if change:
        changes.undo_change(database, change.id, "bootstrap")
    return change is not None
