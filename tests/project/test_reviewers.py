"""Reviewer names, second reviews, agreement and conflicts."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from crf_al import Record, Span
from crf_al.errors import InputError
from crf_al.formats import read_annotated_records, write_records
from crf_al.project import annotation, selection
from crf_al.project.report import collect_report_data
from crf_al.reporting.html import render_report

TEXT = "play Jolene in the den"
SONG = Span(5, 11, "SONG")
PERSON = Span(5, 11, "PERSON")
ROOM = Span(19, 22, "ROOM")


def get_reviews(project):
    return [(record.spans, record.fields.get("reviewed_by")) for record in project.records()]


def get_versions(project):
    return [[(item.reviewer, item.spans) for item in conflict.versions] for conflict in project.list_conflicts()]


def import_spans(project, spans, reviewer, **options):
    return project.import_reviews([Record(TEXT, spans, id="jolene")], reviewer=reviewer, **options)


@pytest.fixture
def disputed_project(project):
    import_spans(project, [SONG, ROOM], "first")
    import_spans(project, [PERSON, ROOM], "second")
    return project


def test_import_by_same_or_unknown_reviewer_corrects_the_review(project):
    import_spans(project, [SONG], "first")
    import_spans(project, [SONG, ROOM], "FIRST")
    assert get_reviews(project) == [([SONG, ROOM], "first")]
    import_spans(project, [ROOM], None)
    assert get_reviews(project) == [([ROOM], None)]
    assert project.list_conflicts() == []
    with pytest.raises(InputError, match="cannot be a reviewer's name"):
        import_spans(project, [], "a\0b")


def test_second_reviewer_opens_conflict_and_keeps_review(disputed_project):
    project = disputed_project
    assert import_spans(project, [PERSON, ROOM], "second").change_id is None
    assert import_spans(project, [SONG, ROOM], "first").change_id is None
    assert get_reviews(project) == [([SONG, ROOM], "first")]
    assert get_versions(project) == [[("first", [SONG, ROOM]), ("second", [PERSON, ROOM])]]
    import_spans(project, [SONG], "first")
    assert get_versions(project) == [[("first", [SONG]), ("second", [PERSON, ROOM])]]
    import_spans(project, [SONG], "second")
    assert get_versions(project) == []


@pytest.mark.parametrize(
    ("version", "expected"), [("1", ([SONG, ROOM], "first")), ("second", ([PERSON, ROOM], "second"))]
)
def test_settlement_survives_old_files_and_can_be_undone(disputed_project, run_cli, version, expected):
    project = disputed_project
    assert "2. second: [Jolene](PERSON) [den](ROOM)" in run_cli("conflicts").stdout
    assert "from 1 to 2" in run_cli("conflicts", "--settle", "jolene", "3", expect_success=False).stderr
    run_cli("conflicts", "--settle", "jolene", version)
    assert import_spans(project, [SONG, ROOM], "first").change_id is None
    assert import_spans(project, [PERSON, ROOM], "second").change_id is None
    assert (get_reviews(project), get_versions(project)) == ([expected], [])
    assert project.summarize_reviewers().agreement[0].total.f1 == 0.5
    project.undo_import()
    (conflict,) = json.loads(run_cli("conflicts", "--json").stdout)["conflicts"]
    assert conflict["versions"][1]["spans"][0] == {"start": 5, "end": 11, "label": "PERSON", "text": "Jolene"}


def test_conflict_batch_settles_only_confirmed_records(disputed_project, run_cli):
    run_cli("conflicts", "--out", "conflicts.csv")
    run_cli("import", "conflicts.csv")
    assert len(disputed_project.list_conflicts()) == 1
    (record,) = read_annotated_records("conflicts.csv")
    write_records([replace(record, spans=[ROOM])], "conflicts.csv")
    run_cli("import", "conflicts.csv", "--reviewer", "third")
    assert (get_reviews(disputed_project), get_versions(disputed_project)) == ([([ROOM], "third")], [])


def test_conflict_of_one_import_is_stored_and_settled_by_a_task(project):
    project.import_reviews([Record(TEXT, [SONG]), Record(TEXT, [PERSON])])
    assert (get_reviews(project), get_versions(project)) == ([], [[("", [SONG]), ("", [PERSON])]])
    task = project.list_conflicts()[0].task
    result = annotation.submit_review(project.workspace, "tab", task, [PERSON], project.labels, "third")
    assert (get_reviews(project), get_versions(project)) == ([([PERSON], "third")], [])
    assert not selection.is_task_current(project.workspace.load_snapshot(), task)
    annotation.undo_review(project.workspace, "tab", task.text_id, result.change_id)
    assert len(project.list_conflicts()) == 1


def test_agreement_ignores_labels_that_one_reviewer_did_not_cover(project):
    import_spans(project, [SONG], "first", labels=["SONG"])
    import_spans(project, [SONG, ROOM], "second", labels=["SONG", "ROOM"])
    assert (get_reviews(project), get_versions(project)) == ([([SONG, ROOM], "second")], [])
    (pair,) = project.summarize_reviewers().agreement
    assert {label: row.f1 for label, row in pair.labels.items()} == {"SONG": 1}


def test_report_and_command_show_agreement_per_label(disputed_project, run_cli):
    (pair,) = json.loads(run_cli("reviewers", "--json").stdout)["agreement"]
    assert {label: row["f1"] for label, row in pair["labels"].items()} == {"ROOM": 1, "SONG": 0, "PERSON": 0}
    assert "All labels   50.0" in run_cli("reviewers").stdout
    html = render_report(collect_report_data(disputed_project.workspace))
    assert "<h3>first and second</h3>" in html
    assert "Open conflicts: 1." in html


def test_report_omits_holdout_words_from_reviews(project, smart_home_dataset):
    project.import_reviews(smart_home_dataset.review_records(project.select(3, holdout=True)))
    assert " 0 words read; 3 more held out" in render_report(collect_report_data(project.workspace))


def test_overlap_sends_a_fraction_of_texts_to_second_reviewer(project, smart_home_dataset):
    project.bag_train(2)
    first_batch = project.select(60, reviewer="first")
    first_texts = {record.text for record in first_batch}
    assert first_texts.isdisjoint(record.text for record in project.select(60, reviewer="second"))
    project.import_reviews(smart_home_dataset.review_records(first_batch))
    project.set_overlap(0.25)
    assert selection.select_second_reviews(project.workspace, "first", 60) == []
    task, *other_tasks = selection.select_second_reviews(project.workspace, "second", 60)
    assert 5 < len(other_tasks) < 25
    change_id = annotation.submit_review(project.workspace, "tab", task, [], project.labels, "second").change_id
    assert not selection.is_task_current(project.workspace.load_snapshot(), task)
    assert {record.fields["reviewed_by"] for record in project.records()} == {"first"}
    annotation.undo_review(project.workspace, "tab", task.text_id, change_id)

    second_batch = project.select(40, reviewer="second")
    assert selection.select_second_reviews(project.workspace, "third", 60) == []
    result = project.import_reviews(smart_home_dataset.review_records(second_batch))
    assert (result.agreed, result.stored) == (len(other_tasks) + 1, 39 - len(other_tasks))
    assert project.status()["open_batch"] == 0
    assert first_texts.isdisjoint(record.text for record in project.select(40, reviewer="second"))


def test_import_reads_annotators_of_label_studio_and_prodigy(project):
    def build_annotation(user, label):
        return {"completed_by": user, "result": [{"value": {"start": 5, "end": 11, "labels": [label]}}]}

    annotations = [build_annotation(7, "SONG"), build_annotation({"email": "a@example.org"}, "PERSON")]
    path = Path(project.path.parent, "export.json")
    path.write_text(json.dumps([{"data": {"text": TEXT}, "annotations": annotations}]))
    project.import_reviews(path)
    assert get_versions(project) == [[("a@example.org", [PERSON]), ("user 7", [SONG])]]
    tasks = [
        {"text": text, "spans": [], "answer": "accept", "_annotator_id": annotator}
        for text, annotator in [("thanks", "ner-second"), ("bye", "2024-01-31_09-30-00")]
    ]
    path.write_text(json.dumps(tasks))
    project.import_reviews(path)
    assert get_reviews(project) == [([], "ner-second"), ([], None)]
