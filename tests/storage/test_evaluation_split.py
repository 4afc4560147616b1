"""Evaluation data is disjoint from training data, and a holdout counts only as a random sample."""

from dataclasses import replace

import pytest

from crf_al import Dictionary, Project, Record
from crf_al.formats import write_records
from crf_al.schemas import get_training_reviews

DICTIONARY = Dictionary({"lamp": "DEVICE"})


def create_project(path, corpus, **options):
    project = Project(path)
    project.weak_label(corpus, DICTIONARY, language="generic", **options)
    project.bag_train(2)
    return project


def build_documents(document_count, sentence_count):
    return [
        " ".join(f"Room{document} has lamp number {sentence}." for sentence in range(sentence_count))
        for document in range(document_count)
    ]


def get_document_names(records):
    return {record.text.split()[0] for record in records}


def confirm_records(records):
    return [replace(record, reviewed=True) for record in records]


def test_select_omits_dev_texts_and_their_variants(tmp_path):
    variants = ["dim the lamp", "Dim the LAMP!", "dim  the lamp .", "ｄｉｍ the lamp"]
    project = create_project(tmp_path, [*variants, "dim a lamp"], dev=[Record("dim the lamp", [])])
    project.weak_label(["“Dim the lamp”"])
    assert [record.text for record in project.select(9)] == ["dim a lamp"]
    project.import_reviews([Record("DIM THE LAMP?", [])])
    assert get_training_reviews(project.workspace.load_snapshot()) == []


def test_select_omits_the_unimported_holdout_batch_and_its_records(tmp_path):
    project = create_project(tmp_path, build_documents(20, 5), split=True)
    holdout_names = get_document_names(project.select(5, holdout=True))
    for _ in range(2):  # The first training batch does not release the holdout batch.
        batch = project.select(999)
        assert len(batch) == 5 * (20 - len(holdout_names))
        assert get_document_names(batch).isdisjoint(holdout_names)


def test_holdout_avoids_trained_records_and_leaves_half_of_the_pool(tmp_path):
    project = create_project(tmp_path, build_documents(20, 5), split=True)
    training_batch = project.select(6)
    project.import_reviews(confirm_records(training_batch))
    holdout = project.select(40, holdout=True)
    project.import_reviews(confirm_records(holdout))
    assert len(holdout) == 40
    remaining_texts = project.select(999)
    assert len(remaining_texts) >= 50 - 6
    assert get_document_names(holdout).isdisjoint(get_document_names([*training_batch, *remaining_texts]))


def test_holdout_avoids_variants_of_trained_texts(tmp_path):
    project = create_project(tmp_path, ["dim the lamp", "Dim the lamp.", "a lamp"])
    project.import_reviews([Record("dim the lamp", [])])
    assert [record.text for record in project.select(9, holdout=True)] == ["a lamp"]


@pytest.mark.parametrize("document_count", [1, 10])
def test_holdout_without_enough_records_discards_no_training_review(tmp_path, document_count):
    project = create_project(tmp_path, build_documents(document_count, 12), split=True)
    project.import_reviews([Record(f"Room{index} has lamp number 0.", []) for index in range(document_count)])
    assert project.import_reviews(confirm_records(project.select(5, holdout=True))).holdout == 5
    assert len(get_training_reviews(project.workspace.load_snapshot())) == document_count
    assert len(project.select(999)) == 11 * document_count - 5


def test_record_ids_are_equal_only_within_a_record(tmp_path):
    project = Project(tmp_path)
    project.weak_label([*build_documents(2, 2), "a lamp", "the lamp"], DICTIONARY, split=True)
    snapshot = project.workspace.load_snapshot()
    record_ids = snapshot.get_record_ids(range(6))
    assert [record_ids.index(record_id) for record_id in record_ids] == [0, 0, 2, 2, 4, 5]
    assert not snapshot.get_reserved_indices()
    assert snapshot.database.fetch_value("SELECT count(*) FROM variants") == 0


def test_holdout_counts_only_its_reviewed_prefix(project, run_cli):
    batch = confirm_records(project.select(40, holdout=True))
    write_records([*batch[:5], *batch[7::2]], "corrected.jsonl")
    message = run_cli("import", "corrected.jsonl").stderr
    assert f"Not counted yet: 17 reviews. Missing before them: 18 texts, starting with {batch[5].id}" in message
    assert project.status()["holdout"] == 5
    assert len(list(project.records("holdout"))) == 22
    project.import_reviews(batch[6:])  # One skipped text is tolerated.
    assert project.status()["holdout"] == 39
