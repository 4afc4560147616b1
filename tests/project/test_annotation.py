"""Selecting batches, importing reviews, and exporting them again."""

import json
from dataclasses import replace

import pytest

from crf_al import Dictionary, Project, Record, Span
from crf_al.errors import InputError, StateError
from crf_al.formats import read_annotated_records, write_records
from crf_al.project.output_files import validate_output_path


@pytest.fixture
def batch(project):
    project.bag_train(2)
    return project.select(10)


def get_reviewed_spans(project):
    return {record.text: record.spans for record in project.records()}


def test_import_stores_only_confirmed_or_edited_records(project, batch):
    records = [
        batch[0],
        replace(batch[1], reviewed=True),
        replace(batch[2], spans=[Span(0, 1, "song")]),
        replace(batch[3], spans=None, reviewed=True),
        Record("never seen", [Span(0, 5, "SONG")], reviewed=False),
        Record("nothing here", [], reviewed=True),
    ]
    result = project.import_reviews(records)
    assert (result.stored, result.unconfirmed, result.unannotated) == (3, 2, 1)
    assert get_reviewed_spans(project)[batch[2].text] == [Span(0, 1, "SONG")]
    assert project.import_reviews(records).stored == 0
    assert project.import_reviews(records, accept_all=True).stored == 2
    assert project.status()["rounds"][0]["corrected"] == 1


@pytest.mark.parametrize(
    ("file_name", "format_name"),
    [
        ("batch.jsonl", None),
        ("batch.conll", None),
        ("batch.md", None),
        ("batch.csv", None),
        ("batch.xlsx", None),
        ("batch.json", "label-studio"),
        ("batch.jsonl", "doccano"),
        ("batch.jsonl", "prodigy"),
        ("batch", "brat"),
    ],
)
def test_import_skips_unedited_predictions_in_every_format(project, batch, tmp_path, file_name, format_name):
    batch_path = tmp_path / file_name
    project.select(10, out=batch_path, format=format_name)
    assert project.import_reviews(batch_path).unconfirmed == 10
    project.select(10, out=batch_path, format=format_name)  # The file has no edits, so it may be replaced.
    project.train()
    for export_name in ("weak", "predicted"):
        export_path = tmp_path / f"{export_name}-{file_name}"
        project.export(export_name, export_path, format_name)
        assert project.import_reviews(export_path).stored == 0
    assert project.import_reviews(batch_path, accept_all=True).stored == 10


@pytest.mark.parametrize(
    ("invalid_fields", "message"),
    [
        ({"spans": [Span(0, 999, "SONG")]}, "does not fit"),
        ({"spans": [Span(0, 3, "SONG"), Span(2, 4, "ROOM")]}, "overlap"),
        ({"spans": [Span(0, 3, "PET")]}, "'PET' is not one of"),
        ({"text": "another text altogether, and quite a long one too"}, "text differs"),
    ],
)
def test_import_with_invalid_record_stores_nothing(project, batch, invalid_fields, message):
    valid_records = [Record("a new text", [], reviewed=True), replace(batch[0], reviewed=True)]
    invalid_record = replace(batch[1], **{"reviewed": True, "spans": [], **invalid_fields})
    with pytest.raises(InputError, match=message):
        project.import_reviews([*valid_records, invalid_record])
    assert not get_reviewed_spans(project)
    snapshot = project.workspace.load_snapshot()
    assert snapshot.text_count == snapshot.pool_size


def test_repeated_import_keeps_newer_review_until_undone(project):
    old_review = Record("dim the lamp", [], reviewed=True)
    new_review = Record("dim the lamp", [Span(8, 12, "DEVICE")], reviewed=True)
    for review in (old_review, new_review, old_review):
        project.import_reviews([review])
    assert get_reviewed_spans(project) == {"dim the lamp": new_review.spans}
    project.undo_import()
    assert get_reviewed_spans(project) == {"dim the lamp": []}
    project.undo_import()
    assert not get_reviewed_spans(project)
    with pytest.raises(StateError, match="no import"):
        project.undo_import()
    assert project.import_reviews([new_review]).stored == 1


def test_export_restores_split_records_ids_fields_and_duplicates(tmp_path):
    long_text = " ".join(f"Lamp {index} is in the hall." for index in range(60))
    corpus = [
        Record(long_text, id="doc", fields={"url": "u"}),
        Record("the hall", id=7),
        Record("the hall", id=8),
        Record("a hall", id=7),
    ]
    project = Project(tmp_path)
    assert project.weak_label(corpus, Dictionary({"hall": "ROOM"}))["texts"] == 62
    assert project.weak_label(corpus)["new_texts"] == 0
    weak_records = list(project.records("weak"))
    assert [(record.id, len(record.spans)) for record in weak_records] == [("doc", 60), (7, 1), (8, 1), (7, 1)]
    assert {long_text[span.start : span.end] for span in weak_records[0].spans} == {"hall"}

    project.bag_train(2)
    records_by_id = {record.id: record for record in project.select(99)}
    assert len(records_by_id) == 62
    project.import_reviews([records_by_id["doc#2"]], accept_all=True)
    (segment,) = project.records()
    assert long_text[segment.fields["offset"] :].startswith(segment.text)
    assert segment.fields["record"] == "doc"

    project.import_reviews([replace(record, reviewed=True) for record in weak_records])
    assert [(record.id, record.text, record.spans) for record in project.records()] == [
        (record.id, record.text, [span._replace(score=None) for span in record.spans]) for record in weak_records
    ]
    assert project.status()["unreviewed"] == 0


def test_import_preserves_spans_inside_a_token(project):
    record = Record("😀 unlamplike", [Span(4, 8, "DEVICE"), Span(8, 10, "ROOM")], reviewed=True)
    project.import_reviews([record])
    project.train()
    assert get_reviewed_spans(project) == {record.text: record.spans}


def test_weak_label_with_new_texts_and_dictionary_preserves_reviews(project, smart_home_dataset, batch):
    non_pool_review = Record("an outside lamp", [Span(11, 15, "DEVICE")], reviewed=True)
    project.import_reviews([*smart_home_dataset.review_records(batch), non_pool_review])
    reviewed_spans = get_reviewed_spans(project)
    coverage = project.weak_label(["a new lamp", "an outside lamp"], Dictionary({"lamp": "device"}))
    assert coverage["new_texts"] == 2
    assert coverage["labels"]["DEVICE"]["terms"] == 1
    assert get_reviewed_spans(project) == reviewed_spans
    unreviewed_texts = {*smart_home_dataset.gold_spans, "a new lamp"} - set(reviewed_spans)
    assert {record.text for record in project.select(999)} == unreviewed_texts


def test_output_does_not_overwrite_unimported_edits(project, batch, tmp_path):
    batch_path = tmp_path / "batch.jsonl"
    project.select(5, out=batch_path)
    first_record, *other_records = read_annotated_records(batch_path)
    write_records([replace(first_record, spans=[Span(0, 1, "SONG")]), *other_records], batch_path)
    copy_path = tmp_path / "copy.jsonl"
    copy_path.write_bytes(batch_path.read_bytes())
    for path in (batch_path, copy_path):
        for write_output in (project.select, project.export, project.train):
            with pytest.raises(InputError, match="never imported"):
                write_output(out=path)
    batch_path.write_text(batch_path.read_text()[:-9])
    with pytest.raises(InputError, match="cannot be read"):
        project.select(5, out=batch_path)
    project.import_reviews(copy_path)
    project.select(5, out=copy_path)
    assert json.loads(copy_path.read_text().splitlines()[0])["reviewed"] is False


def test_output_does_not_overwrite_inputs_or_project_files(project, smart_home_dataset):
    workspace = project.workspace
    input_paths = [smart_home_dataset.corpus_path, smart_home_dataset.dictionary_path]
    for path in [*input_paths, workspace.database_path, workspace.cache_directory / "entry"]:
        with pytest.raises(InputError, match="Choose another name"):
            validate_output_path(workspace, path, kind="batch")
