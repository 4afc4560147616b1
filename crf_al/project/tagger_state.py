"""Which tagger a project has, and whether it is up to date. This module loads no NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import structs

from crf_al.project.workspace import Workspace
from crf_al.schemas import METHODS, BootstrapOptions, compute_hash, get_training_reviews
from crf_al.stopping_criteria import can_estimate_f1
from crf_al.storage import metadata
from crf_al.storage.metadata import BOOTSTRAP_METHOD, TaggerInfo
from crf_al.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from crf_al.tagger import Tagger

_BACKUP_FILE_NAME = "tagger-before-bootstrap.crfal"


def load_tagger_info(workspace: Workspace) -> TaggerInfo | None:
    """Return how the project's tagger was made, or None if there is no tagger."""
    return metadata.TAGGER.load_value(workspace.database) if workspace.tagger_path.exists() else None


def build_tagger_info(
    snapshot: Snapshot, tagger: Tagger, *, is_light: bool = False, bootstrap_options: BootstrapOptions | None = None
) -> TaggerInfo:
    """Describe `tagger` as up to date for `snapshot`."""
    method = tagger.metadata["method"]
    return TaggerInfo(
        method=method,
        review_count=tagger.metadata["reviews"],
        revision=snapshot.revision,
        phase=_get_phase(snapshot),
        input_hashes=(hash_tagger_inputs(snapshot, method),),
        is_light=is_light,
        bootstrap_options=bootstrap_options,
    )


def is_tagger_current(snapshot: Snapshot, info: TaggerInfo) -> bool:
    if info.phase not in (None, _get_phase(snapshot)):
        return False
    return info.revision == snapshot.revision or hash_tagger_inputs(snapshot, info.method) in info.input_hashes


def hash_tagger_inputs(snapshot: Snapshot, method: str) -> str:
    """Return a hash of all that a tagger of `method` depends on, which excludes the holdout and the dev set."""
    reviews = get_training_reviews(snapshot)
    if method == BOOTSTRAP_METHOD:
        snapshot = get_seed_snapshot(snapshot)
        if not can_estimate_f1(reviews):  # Fewer reviews do not affect `select_better_tagger`.
            reviews = []
    annotations = [(review.text, review.spans, sorted(review.unannotated_labels)) for review in reviews]
    return compute_hash(snapshot.input_hash, annotations)


def compute_tagger_key(snapshot: Snapshot, info: TaggerInfo | None) -> str:
    """Return a key that, within one revision, changes with the tagger that the user gets."""
    return compute_hash(info, _get_phase(snapshot))


def get_seed_snapshot(snapshot: Snapshot) -> Snapshot:
    """Return `snapshot` without learned terms, which is what bootstrapping starts from."""
    return structs.replace(snapshot, includes_learned_terms=False)


def set_current_tagger(workspace: Workspace, tagger: Tagger, info: TaggerInfo) -> None:
    """Save `tagger` as the project's. A bootstrap tagger keeps a backup of the trained one that it replaces."""
    database = workspace.database
    backup_path = workspace.path / _BACKUP_FILE_NAME
    # The write lock keeps the file and its description consistent when several commands train at once.
    with database.open_transaction():
        previous_info = load_tagger_info(workspace)
        if info.method == BOOTSTRAP_METHOD and previous_info and previous_info.method != BOOTSTRAP_METHOD:
            backup_path.write_bytes(workspace.tagger_path.read_bytes())
            metadata.TAGGER_BACKUP.store_value(database, previous_info)
        tagger.save(workspace.tagger_path)
        metadata.TAGGER.store_value(database, info)
        if info.method != BOOTSTRAP_METHOD:
            backup_path.unlink(missing_ok=True)


def remove_bootstrap_tagger(workspace: Workspace) -> None:
    """If bootstrapping made the project's tagger, restore the one that it replaced, or else delete it."""
    database = workspace.database
    info = metadata.TAGGER.load_value(database)
    if not info or info.method != BOOTSTRAP_METHOD:
        return
    backup_path = workspace.path / _BACKUP_FILE_NAME
    if backup_path.exists():
        metadata.TAGGER.store_value(database, metadata.TAGGER_BACKUP.load_value(database))
        backup_path.replace(workspace.tagger_path)
    else:
        metadata.TAGGER.store_value(database, None)
        workspace.tagger_path.unlink(missing_ok=True)


def _get_phase(snapshot: Snapshot) -> int:
    if METHODS[snapshot.settings.method].phase_count == 1:
        return 1
    rounds = snapshot.get_rounds()
    return rounds[-1].phase if rounds else 1
