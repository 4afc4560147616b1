"""Training the committee and the tagger on a project's texts and reviews."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from crf_al.project.language_detection import check_project_language
from crf_al.project.tagger_state import build_tagger_info, set_current_tagger
from crf_al.project.workspace import Workspace
from crf_al.schemas import Review, ReviewStore, Round, SourceStatistics
from crf_al.storage.snapshot import Snapshot

if TYPE_CHECKING:
    from crf_al.active_learning.learner import ActiveLearner
    from crf_al.tagger import Tagger


class InterimRoundStore:
    """A `ReviewStore` that stores a round only every `round_size` reviews, and keeps the latest other one in memory.

    The review page retrains after every review. If all those rounds were stored, the stopping criteria would
    compare nearly equal rounds and recommend stopping.
    """

    def __init__(self, snapshot: Snapshot, round_size: int, interim_round: Round | None) -> None:
        self._snapshot = snapshot
        self._round_size = round_size
        self._interim_round = interim_round

    @property
    def revision(self) -> int:
        return self._snapshot.revision

    def get_reviews(self, revision: int | None = None) -> list[Review]:
        return self._snapshot.get_reviews(revision)

    def get_dev_reviews(self) -> list[Review]:
        return self._snapshot.get_dev_reviews()

    def get_reserved_indices(self) -> Collection[int]:
        return self._snapshot.get_reserved_indices()

    def get_rounds(self) -> list[Round]:
        """Return the stored rounds. A newer interim round replaces the last one."""
        rounds = self._snapshot.get_rounds()
        if self._interim_round and rounds and self._interim_round.revision > rounds[-1].revision:
            rounds[-1] = self._interim_round
        return rounds

    def add_round(self, round_: Round) -> None:
        stored_rounds = self._snapshot.get_rounds()
        if stored_rounds and self._is_interim(round_, stored_rounds[-1]):
            self._interim_round = round_
        else:
            self._interim_round = None
            self._snapshot.add_round(round_)

    def _is_interim(self, round_: Round, stored_round: Round) -> bool:
        # A round that scores no text changes the stopping decision, and so does the one after it.
        return (
            round_.scored_count > 0
            and stored_round.scored_count > 0
            and round_.input_hash == stored_round.input_hash
            and round_.member_count == stored_round.member_count
            and round_.phase == stored_round.phase
            and round_.reviews - stored_round.reviews < self._round_size
        )


def build_learner(
    workspace: Workspace, snapshot: Snapshot | None = None, jobs: int | None = None, store: ReviewStore | None = None
) -> ActiveLearner:
    """Return a learner on `snapshot`, by default the latest revision. `store` defaults to the snapshot."""
    from crf_al.active_learning.learner import ActiveLearner  # Loads NumPy.

    snapshot = snapshot or workspace.load_snapshot()
    return ActiveLearner(snapshot, store or snapshot, workspace.open_cache(), jobs)


def update_committee(workspace: Workspace, member_count: int, round_size: int, previous_round: Round | None) -> Round:
    """Return the round on the current reviews, training it if necessary. See `InterimRoundStore` for `round_size`.

    `previous_round` is the result of the previous call, if any.
    """
    snapshot = workspace.load_snapshot()
    store = InterimRoundStore(snapshot, round_size, previous_round)
    last_round = next(reversed(store.get_rounds()), None)
    if (
        last_round
        and last_round.input_hash == snapshot.input_hash
        and last_round.revision == snapshot.revision
        and last_round.member_count == member_count
    ):
        return last_round
    return build_learner(workspace, snapshot, store=store).run_round(member_count)


def train_tagger(
    workspace: Workspace,
    out: str | Path | None = None,
    *,
    light: bool = False,
    jobs: int | None = None,
    force: bool = False,
) -> Tagger:
    """Train on the dictionary and all training reviews, and save the result as the project's tagger and to `out`."""
    from crf_al.project.output_files import validate_output_path  # Loads the file formats.

    validate_output_path(workspace, out, kind="model", force=force)
    snapshot = workspace.load_snapshot()
    check_project_language(snapshot)
    tagger = build_learner(workspace, snapshot, jobs).train_tagger(light=light)
    if not (
        snapshot.dictionary_hash or snapshot.prediction_names or tagger.metadata["reviews"] or snapshot.get_terms()
    ):
        import logging

        logging.getLogger("crf_al.project").warning(
            "The tagger finds nothing yet, because there are no terms, predictions or reviews. Run `crfal review`."
        )
    if out:
        tagger.save(out)
    set_current_tagger(workspace, tagger, build_tagger_info(snapshot, tagger, is_light=light))
    return tagger


def list_sources(workspace: Workspace, snapshot: Snapshot) -> list[SourceStatistics]:
    """Return the statistics of the label sources. If there is only the dictionary, return none and load no NumPy."""
    if not snapshot.prediction_names and not snapshot.get_unconfirmed_terms():
        return []
    return build_learner(workspace, snapshot).compute_source_statistics()
