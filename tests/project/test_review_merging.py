"""Imports of files that cover only some labels, are outdated, or disagree."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from crf_al import Dictionary, Project, Record, Span
from crf_al.formats import write_records

TEXT = "play Jolene in the den"
SONG = Span(5, 11, "SONG")
ROOM = Span(19, 22, "ROOM")


def get_reviewed_spans(project):
    return {record.text: record.spans for record in project.records()}


def get_unannotated_labels(project):
    return {review.unannotated_labels for review in project.workspace.load_snapshot().get_reviews()}


def keep_label(records, label):
    return [replace(record, spans=[span for span in record.spans if span.label == label]) for record in records]


@pytest.fixture
def gold_records(smart_home_dataset):
    return [Record(text, spans) for text, spans in smart_home_dataset.gold_spans.items()]


def test_import_of_one_label_preserves_the_other_labels(project, smart_home_dataset, gold_records):
    def compute_device_f1():
        return project.evaluate(smart_home_dataset.test_path, project.train())["spans"]["labels"]["DEVICE"]["f1"]

    initial_f1 = compute_device_f1()
    result = project.import_reviews(keep_label(gold_records[:300], "ROOM"))
    assert result.unknown_labels == ["DEVICE", "PERSON", "SETTING", "SONG", "TIME"]
    assert get_unannotated_labels(project) == {frozenset(result.unknown_labels)}
    assert compute_device_f1() > initial_f1 - 0.05


def test_import_combines_one_file_per_label(project, gold_records, tmp_path):
    paths = [tmp_path / f"{label}.jsonl" for label in ("ROOM", "DEVICE", "TIME")]
    for path in paths:
        write_records(keep_label(gold_records[:200], path.stem), path)
    room_path, device_path, time_path = paths
    assert project.import_reviews([room_path, device_path]).conflicts == []
    assert project.import_reviews(time_path).stored == 200
    assert get_unannotated_labels(project) == {frozenset({"PERSON", "SETTING", "SONG"})}
    assert get_reviewed_spans(project) == {
        record.text: [span for span in record.spans if span.label in ("ROOM", "DEVICE", "TIME")]
        for record in gold_records[:200]
    }
    assert project.import_reviews(room_path).unchanged == 200


def test_import_infers_nothing_about_complete_selections(project, gold_records):
    # Wrong terms have many matches in texts that lack the label.
    project.weak_label(dictionary=Dictionary([*project.dictionary().terms, ("turn", "SONG"), ("set", "SONG")]))
    for label in project.labels:
        records = [record for record in gold_records if all(span.label != label for span in record.spans)]
        assert project.import_reviews(records).unknown_labels == []
    assert get_unannotated_labels(project) == {frozenset()}


def test_import_infers_nothing_about_small_files_negatives_or_batches(project, gold_records, smart_home_dataset):
    assert project.import_reviews(keep_label(gold_records[:20], "ROOM")).unknown_labels == []
    assert project.import_reviews(keep_label(gold_records[20:100], "none")).unknown_labels == []
    project.bag_train(2)
    batch = smart_home_dataset.review_records(project.select(100))
    assert project.import_reviews(keep_label(batch, "ROOM")).unknown_labels == []


def test_import_with_labels_option_keeps_spans_of_other_labels(project, run_cli):
    write_records([Record(TEXT, [SONG])], "songs.jsonl")
    write_records([Record(TEXT, [ROOM])], "rooms.jsonl")
    assert "'PET' is not one of" in run_cli("import", "songs.jsonl", "--labels", "PET", expect_success=False).stderr
    run_cli("import", "songs.jsonl", "--labels", "song")
    run_cli("import", "rooms.jsonl", "--labels", "ROOM, TIME")
    assert get_reviewed_spans(project) == {TEXT: [SONG, ROOM]}
    assert get_unannotated_labels(project) == {frozenset({"DEVICE", "PERSON", "SETTING"})}


@pytest.mark.parametrize("file_name", ["reviews.jsonl", "reviews.csv"])
def test_import_honors_exported_unknown_labels(project, tmp_path, file_name):
    project.import_reviews([Record(TEXT, [ROOM])], labels=["ROOM"])
    project.export("reviewed", tmp_path / file_name)
    other_project = Project(tmp_path / "other")
    other_project.weak_label(["the den"], Dictionary({"den": "ROOM", "Jolene": "SONG"}))
    other_project.import_reviews(tmp_path / file_name)
    assert get_unannotated_labels(other_project) == {frozenset({"SONG"})}
    other_project.import_reviews([Record(TEXT, [SONG, ROOM])])
    assert [record.fields for record in other_project.records()] == [{}]


def test_import_of_extended_old_file_keeps_corrections(project):
    old_record = Record(TEXT, [SONG])
    project.import_reviews([old_record])
    project.import_reviews([Record(TEXT, [SONG, ROOM])])
    result = project.import_reviews([old_record, Record("thanks", [])])
    assert (result.stored, result.outdated) == (1, 1)
    assert project.import_reviews([Record(TEXT, [], reviewed=False)], accept_all=True).outdated == 1
    assert get_reviewed_spans(project) == {TEXT: [SONG, ROOM], "thanks": []}
    project.import_reviews([old_record], force=True)
    assert get_reviewed_spans(project)[TEXT] == [SONG]


def test_import_reports_conflicting_files_and_stores_neither(project, run_cli):
    write_records([Record(TEXT, [SONG]), Record("thanks", [])], "first.jsonl")
    write_records([Record(TEXT, [SONG, ROOM]), Record("thanks", [])], "second.jsonl")
    assert "first.jsonl, line 1 and second.jsonl, line 1" in run_cli("import", "first.jsonl", "second.jsonl").stderr
    assert get_reviewed_spans(project) == {"thanks": []}
    run_cli("import", "second.jsonl")
    assert get_reviewed_spans(project)[TEXT] == [SONG, ROOM]


def test_import_reports_conflicting_rows_of_label_studio_json_min(project, run_cli):
    rows = [
        {"text": TEXT, "id": 1, "annotator": number, "annotation_id": number}
        | {"label": [{"start": 5, "end": 11, "text": "Jolene", "labels": [label]}]}
        for number, label in enumerate(["SONG", "PERSON"], 1)
    ]
    Path("export.json").write_text(json.dumps(rows))
    assert len(json.loads(run_cli("import", "export.json", "--json").stdout)["conflicts"]) == 1
    assert not get_reviewed_spans(project)


def test_concept_ids_survive_storage_and_export(tmp_path):
    dictionary_path = tmp_path / "terms.csv"
    dictionary_path.write_text("term,label,concept_id,synonyms\nden,ROOM,R1,study|office\nJolene,SONG,,\n")
    project = Project(tmp_path / "project")
    project.weak_label([TEXT], dictionary_path)
    expected_entries = [entry._replace(location="") for entry in Dictionary.load(dictionary_path).terms]
    assert [entry.is_synonym for entry in expected_entries] == [False, True, True, False]
    assert project.dictionary().terms == expected_entries
    project.export("dictionary", tmp_path / "exported.tsv")
    exported_entries = Dictionary.load(tmp_path / "exported.tsv").terms
    assert [entry._replace(location="") for entry in exported_entries] == expected_entries

    linked_span = ROOM._replace(concept_id="R1")
    project.import_reviews([Record(TEXT, [linked_span])])
    project.import_reviews([Record(TEXT, [SONG, ROOM])])  # A format without ids does not remove them.
    assert get_reviewed_spans(project) == {TEXT: [SONG, linked_span]}
