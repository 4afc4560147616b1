"""The `rounds` table."""

from __future__ import annotations

from msgspec import structs

from crf_al.schemas import Estimate, Round
from crf_al.storage.database import Database, decode_json, encode_json, get_timestamp


class StoredEstimate(Estimate, frozen=True, array_like=True):
    """An estimate as a JSON array, which makes the order of its fields part of the stored format."""


class StoredRound(Round, frozen=True):
    estimate: StoredEstimate | None = None


def add_round(database: Database, round_: Round) -> None:
    estimate = StoredEstimate(**structs.asdict(round_.estimate)) if round_.estimate else None
    round_json = encode_json(structs.replace(round_, estimate=estimate))
    database.write_rows("INSERT INTO rounds (time, round) VALUES (?, ?)", [(get_timestamp(), round_json)])


def get_rounds(database: Database, revision: int) -> list[Round]:
    """Return the rounds up to `revision`, oldest first. A repeat on the same revision and phase replaces a round."""
    rounds: list[Round] = []
    for round_json in database.fetch_column("SELECT round FROM rounds ORDER BY id"):
        round_ = _decode_round(round_json)
        if round_.revision > revision:
            continue
        if rounds and rounds[-1].revision == round_.revision and rounds[-1].phase == round_.phase:
            rounds.pop()
        rounds.append(round_)
    return rounds


def get_last_round_id(database: Database) -> int:
    return int(database.fetch_value("SELECT coalesce(max(id), 0) FROM rounds"))


def _decode_round(round_json: str) -> Round:
    stored_round = decode_json(round_json, StoredRound)
    estimate = Estimate(**structs.asdict(stored_round.estimate)) if stored_round.estimate else None
    return structs.replace(Round(**structs.asdict(stored_round)), estimate=estimate)
