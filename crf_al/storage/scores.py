"""The F1 scores that were computed for a revision. They can be recomputed, and are stored because that is slow."""

from __future__ import annotations

from msgspec import Struct, field

from crf_al.schemas import Estimate
from crf_al.storage.database import Database
from crf_al.storage.metadata import MetadataKey
from crf_al.storage.rounds import get_rounds


class GoldScore(Struct, frozen=True, kw_only=True):
    """The exact-span F1 of the project's tagger on the gold texts, with its 90% interval."""

    f1: float
    low: float
    high: float
    text_count: int = field(name="texts")
    entity_count: int = field(name="entities")
    source: str
    """Either "the holdout" or "the dev set"."""


class Scores(Struct, frozen=True):
    revision: int
    estimate: Estimate | None = None
    gold: GoldScore | None = None
    tagger_key: str | None = None
    """Identifies the tagger that was evaluated for `gold`. None if none was."""


_HISTORY = MetadataKey[list[Scores]]("scores", list[Scores], "[]")


def get_scores_by_revision(database: Database) -> dict[int, Scores]:
    return {scores.revision: scores for scores in _HISTORY.load_value(database)}


def store_scores(database: Database, scores: Scores) -> None:
    """Store `scores`, and delete those that are neither the newest nor of a round's revision."""
    with database.open_transaction():
        history = get_scores_by_revision(database) | {scores.revision: scores}
        newest_revision = max(history)
        kept_revisions = {newest_revision, *(round_.revision for round_ in get_rounds(database, newest_revision))}
        _HISTORY.store_value(database, [history[revision] for revision in sorted(kept_revisions & history.keys())])
