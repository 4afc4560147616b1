"""The JSON columns of project format 1, transactions, and snapshot isolation."""

import sqlite3

import pytest

from crf_al import Dictionary, Project, Record, Span
from crf_al.errors import StateError
from crf_al.schemas import Estimate, Round
from crf_al.storage import metadata, rounds
from crf_al.storage.database import Database


@pytest.fixture
def database():
    return Database.create_in_memory()


def test_round_is_stored_with_format_2_keys_and_estimate_array(database):
    round_ = Round("hash", 3, 10, estimate=Estimate(0.5, 0.25, 0.75, 7, 0.125))
    rounds.add_round(database, round_)
    assert database.fetch_value("SELECT round FROM rounds") == (
        '{"basis": "hash", "revision": 3, "members": 10, "phase": 1, "phase_revision": 0, "reviews": 0, "words": 0, '
        '"scored": 0, "disputed": 0, "agreement": 0.0, "estimate": [0.5, 0.25, 0.75, 7, 0.125, null, null, null], '
        '"gold_f1": null, "gold_texts": 0}'
    )
    assert rounds.get_rounds(database, revision=3) == [round_]
    assert rounds.get_rounds(database, revision=2) == []


def test_segments_entries_and_spans_are_stored_as_format_1_arrays(tmp_path):
    project = Project(tmp_path)
    project.weak_label(["A lamp. A hall."], Dictionary({"lamp": "DEVICE", "hall": "ROOM"}), split=True)
    project.import_reviews([Record("A hall.", [Span(2, 6, "ROOM")])])
    fetch_value = project.workspace.database.fetch_value
    assert fetch_value("SELECT pieces FROM records") == "[[0, 7, 1], [8, 15, 2]]"
    assert fetch_value("SELECT terms FROM dictionaries") == '[["lamp", "hall"], [0, 1]]'
    assert fetch_value("SELECT spans FROM reviews") == "[[2, 6, 1]]"
    assert fetch_value("SELECT labels FROM reviews") == "[0, 1]"
    assert fetch_value("SELECT value FROM meta WHERE key = 'pool'").startswith('[2, "')


def test_metadata_preserves_file_names_that_are_not_utf8(database):
    metadata.INPUT_PATHS.store_value(database, ["caf\udce9.txt"])
    metadata.BATCH_FORMATS.store_value(database, {"caf\udce9.csv": "csv"})
    assert metadata.INPUT_PATHS.load_value(database) == ["caf\udce9.txt"]
    assert metadata.BATCH_FORMATS.load_value(database) == {"caf\udce9.csv": "csv"}


def test_metadata_that_violates_its_schema_is_reported_as_corrupt(database):
    metadata.POOL.store_value(database, {"size": 1})
    with pytest.raises(StateError, match="corrupt"):
        metadata.POOL.load_value(database)


def test_failed_transaction_rolls_back_nested_writes(database):
    with pytest.raises(sqlite3.IntegrityError), database.open_transaction():
        metadata.SKIPPED_TEXT_IDS.store_value(database, [1])
        database.write_rows("INSERT INTO meta (key, value) VALUES (?, ?)", [("key", None)])
    assert metadata.SKIPPED_TEXT_IDS.load_value(database) == []


def test_snapshot_ignores_later_changes(project):
    project.import_reviews([Record("an outside lamp", [Span(11, 15, "DEVICE")])])
    snapshot = project.workspace.load_snapshot()
    initial_terms = project.dictionary().terms
    project.undo_import()
    project.weak_label(["a new lamp", "an outside lamp"], Dictionary({"lamp": "DEVICE"}))
    project.decide_terms(reject=[("kitchen", "ROOM")])
    project.rename_label("DEVICE", "APPLIANCE")
    (review,) = snapshot.get_reviews()
    assert review.spans == [Span(11, 15, "DEVICE")]
    assert review.text_index == snapshot.pool_size
    assert snapshot.get_texts([review.text_index]) == ["an outside lamp"]
    assert snapshot.get_terms() == initial_terms
