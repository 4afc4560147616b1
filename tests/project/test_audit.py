"""Finding, correcting and confirming wrong reviews."""

from dataclasses import replace
from pathlib import Path

import pytest

from crf_al import Record
from crf_al.errors import StateError
from crf_al.formats import read_annotated_records, write_records
from crf_al.project import annotation, selection
from crf_al.project.audit import find_suspect_reviews


@pytest.fixture
def corrupted_texts(project, smart_home_dataset):
    """Import 150 reviews, and return the texts in which a DEVICE span was removed or became a SONG."""
    records = [Record(text, spans) for text, spans in list(smart_home_dataset.gold_spans.items())[:150]]
    corrupted_records = [record for record in records if record.spans and record.spans[0].label == "DEVICE"][:10]
    for index, record in enumerate(corrupted_records):
        first_span, *other_spans = record.spans
        record.spans = other_spans if index % 2 else [first_span._replace(label="SONG"), *other_spans]
    project.import_reviews(records, reviewer="first")
    return {record.text for record in corrupted_records}


def get_texts(records):
    return {record.text for record in records}


@pytest.mark.parametrize("file_name", ["audit.jsonl", "audit.md"])
def test_audit_finds_corrupted_reviews_and_import_confirms_them(
    project, corrupted_texts, smart_home_dataset, run_cli, file_name
):
    assert "is unmarked, and may be DEVICE" in run_cli("audit", "--m", 15, "--out", file_name).stdout
    batch = list(read_annotated_records(file_name))
    found_count = len(get_texts(batch) & corrupted_texts)
    assert found_count >= 7
    assert project.import_reviews(Path(file_name)).unconfirmed == 15

    write_records(smart_home_dataset.review_records(batch), file_name)
    assert "15 reviewed or edited" in run_cli("audit", "--out", file_name, expect_success=False).stderr
    result = project.import_reviews(Path(file_name), reviewer="second")
    assert (result.stored, result.confirmed, result.conflicts) == (found_count, 15 - found_count, [])
    assert project.import_reviews(Path(file_name)).change_id is None
    run_cli("audit", "--m", 200, "--out", file_name)
    assert get_texts(read_annotated_records(file_name)).isdisjoint(get_texts(batch))


def test_import_of_an_old_file_confirms_nothing(project, corrupted_texts):
    old_records = list(project.records())
    batch = project.audit(5)
    assert project.import_reviews(old_records).change_id is None
    assert project.import_reviews([replace(batch[1], reviewed=True, fields={"score": 1})]).change_id is None
    project.import_reviews([replace(batch[0], reviewed=True)])
    assert get_texts(project.audit(4)) == get_texts(batch[1:])
    assert project.status()["open_batch"] == 0


def test_submitted_audit_task_is_confirmed_until_undone(project, corrupted_texts):
    workspace = project.workspace
    (suspect,) = find_suspect_reviews(workspace, 1)
    task = suspect.task
    change_id = annotation.submit_review(workspace, "tab", task, task.spans, project.labels).change_id
    assert not selection.is_task_current(workspace.load_snapshot(), task)
    annotation.undo_review(workspace, "tab", task.text_id, change_id)
    assert selection.is_task_current(workspace.load_snapshot(), task)


def test_audit_omits_the_holdout_and_unannotated_labels(project, smart_home_dataset):
    project.weak_label(method="classic")
    holdout = project.select(10, holdout=True)
    project.import_reviews([replace(record, spans=[], reviewed=True) for record in holdout])
    with pytest.raises(StateError, match="at least 5 training reviews"):
        project.audit()
    texts = [text for text in smart_home_dataset.gold_spans if text not in get_texts(holdout)][:30]
    project.import_reviews([Record(text, []) for text in texts], labels=["ROOM"])
    suspects = find_suspect_reviews(project.workspace, 100)
    assert {suspect.task.text for suspect in suspects} <= set(texts)
    assert {finding.label for suspect in suspects for finding in suspect.findings} == {"ROOM"}
