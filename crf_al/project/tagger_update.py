"""Bringing the project's tagger up to date, by the method and options that made it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

from crf_al.project import tagger_state
from crf_al.project.training import build_learner
from crf_al.project.workspace import Workspace
from crf_al.schemas import BootstrapOptions, get_gold_reviews, get_training_reviews
from crf_al.stopping_criteria import MIN_STOPPING_REVIEWS, can_estimate_f1
from crf_al.storage import changes
from crf_al.storage.metadata import BOOTSTRAP_METHOD, TaggerInfo
from crf_al.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from crf_al.tagger import Tagger


class DescribedTagger(Struct, frozen=True):
    tagger: Tagger
    info: TaggerInfo


def load_current_tagger(workspace: Workspace) -> Tagger:
    """Return the project's tagger, which is retrained first if it is outdated."""
    if not workspace.tagger_path.exists() or not workspace.database_path.exists():
        return workspace.load_tagger()
    info = tagger_state.load_tagger_info(workspace)
    snapshot = workspace.load_snapshot()
    if not info or tagger_state.is_tagger_current(snapshot, info):
        return workspace.load_tagger()
    import logging  # Not needed on the fast path above.

    logger = logging.getLogger("crf_al.project")
    storage_note = " in memory, because the project is read-only" if workspace.is_read_only else ""
    logger.warning(
        "The project has changed since its tagger was trained. Retraining it (crfal %s)%s.",
        info.command,
        storage_note,
    )
    result = compute_current_tagger(workspace, snapshot)
    if info.method == BOOTSTRAP_METHOD and result.info.method != BOOTSTRAP_METHOD:
        logger.warning(
            "Bootstrapping uses no reviews, so a tagger trained on the %d reviews replaces its tagger.",
            result.info.review_count,
        )
    if not workspace.is_read_only:
        tagger_state.set_current_tagger(workspace, result.tagger, result.info)
    return result.tagger


def update_tagger(workspace: Workspace) -> None:
    """Save an up-to-date tagger of the same kind as the project's. If it has none, that of `train`."""
    snapshot = workspace.load_snapshot()
    info = tagger_state.load_tagger_info(workspace)
    if info and tagger_state.is_tagger_current(snapshot, info):
        return
    result = compute_current_tagger(workspace, snapshot)
    tagger_state.set_current_tagger(workspace, result.tagger, result.info)


def compute_current_tagger(workspace: Workspace, snapshot: Snapshot) -> DescribedTagger:
    """Return the tagger that the user gets at `snapshot`, without saving it."""
    info = tagger_state.load_tagger_info(workspace)
    if not info or info.method != BOOTSTRAP_METHOD:
        return _compute_trained_tagger(workspace, snapshot)
    if tagger_state.is_tagger_current(snapshot, info):
        return DescribedTagger(workspace.load_tagger(), info)
    if can_estimate_f1(get_training_reviews(snapshot)) and len(get_gold_reviews(snapshot)) < MIN_STOPPING_REVIEWS:
        return _compute_trained_tagger(workspace, snapshot)  # The choice of `select_better_tagger`.
    from crf_al.bootstrap.algorithm import run_bootstrap

    # Only the tagger is replaced. The dictionary keeps the learned terms of the run that the user started.
    options = info.bootstrap_options or _infer_bootstrap_options(snapshot)
    corpus = build_learner(workspace, tagger_state.get_seed_snapshot(snapshot)).corpus
    tagger = run_bootstrap(corpus, options, snapshot.rejected_entry_keys).tagger
    return select_better_tagger(workspace, snapshot, tagger, options)


def select_better_tagger(
    workspace: Workspace, snapshot: Snapshot, bootstrap_tagger: Tagger, options: BootstrapOptions
) -> DescribedTagger:
    """Return `bootstrap_tagger` or, once there are enough reviews for an F1 estimate, the tagger trained on them.

    With enough gold texts, the trained tagger must also have the higher F1 on those.
    """
    from crf_al.evaluation import evaluate_on_reviews

    info = tagger_state.build_tagger_info(snapshot, bootstrap_tagger, bootstrap_options=options)
    candidates = [DescribedTagger(bootstrap_tagger, info)]
    if can_estimate_f1(get_training_reviews(snapshot)):
        candidates.insert(0, _compute_trained_tagger(workspace, snapshot))
    gold_reviews = get_gold_reviews(snapshot)
    if len(candidates) == 1 or len(gold_reviews) < MIN_STOPPING_REVIEWS:
        return candidates[0]
    return max(candidates, key=lambda candidate: evaluate_on_reviews(candidate.tagger, gold_reviews)["spans"]["f1"])


def _infer_bootstrap_options(snapshot: Snapshot) -> BootstrapOptions:
    """Return the options of a run in store format 1, which records only the classifier."""
    change = changes.find_last_change(snapshot.database, changes.ChangeKind.BOOTSTRAP)
    return BootstrapOptions(classifier=change.origin) if change else BootstrapOptions()


def _compute_trained_tagger(workspace: Workspace, snapshot: Snapshot) -> DescribedTagger:
    """Return the tagger of `train`, with the options of the project's tagger. An up-to-date one is only loaded."""
    info = tagger_state.load_tagger_info(workspace)
    is_light = False
    if info and info.method != BOOTSTRAP_METHOD:
        if tagger_state.is_tagger_current(snapshot, info):
            return DescribedTagger(workspace.load_tagger(), info)
        is_light = bool(info.is_light)
        if info.is_light is None and snapshot.settings.encoder:
            is_light = workspace.load_tagger().pipeline.encoder is None
    tagger = build_learner(workspace, snapshot).train_tagger(light=is_light)
    return DescribedTagger(tagger, tagger_state.build_tagger_info(snapshot, tagger, is_light=is_light))
