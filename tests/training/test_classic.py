import pytest

from crf_al import Project
from crf_al.errors import StateError
from crf_al.stopping_criteria import MIN_STOPPING_REVIEWS

AMBIGUOUS_TERMS = ("Michelle", "Jolene", "yellow", "Yellow")


def get_unscored_spans(record):
    return [span._replace(score=None) for span in record.spans]


def test_classic_defers_ambiguous_texts_to_second_phase(project, smart_home_dataset):
    project.weak_label(method="classic")
    weak_spans = {record.text: get_unscored_spans(record) for record in project.records("weak")}
    first_round = project.bag_train(10)
    batch = project.select(len(weak_spans))
    scores = [record.fields["score"] for record in batch]
    assert scores == sorted(scores, reverse=True)
    assert max(scores) <= 10
    assert first_round.disputed == sum(score >= 8 for score in scores) > 0
    assert all(get_unscored_spans(record) == weak_spans[record.text] for record in batch)
    deferred_texts = {record.text for record in batch if record.fields["score"] < 0}
    assert len(deferred_texts) >= 9
    assert all(any(term in text for term in AMBIGUOUS_TERMS) for text in deferred_texts)

    project.import_reviews(smart_home_dataset.review_records(batch[:100]))
    assert project.bag_train(3, next_phase=True).phase == 2
    relabeled_records = [record for record in project.select(999) if record.text in deferred_texts]
    assert all(record.fields["score"] >= 0 for record in relabeled_records)
    assert any(get_unscored_spans(record) != weak_spans[record.text] for record in relabeled_records)
    report = project.evaluate(smart_home_dataset.test_path, project.train())
    assert report["spans"]["f1"] > report["dictionary"]["spans"]["f1"] - 0.05
    with pytest.raises(StateError, match="no further phase"):
        project.bag_train(next_phase=True)


def test_classic_phase_ends_when_dev_f1_converges(smart_home_dataset, tmp_path):
    dataset = smart_home_dataset
    project = Project(tmp_path)
    project.weak_label(dataset.corpus_path, dataset.dictionary, method="classic", dev=dataset.test_path)
    initial_f1 = project.evaluate(dataset.test_path, project.train())["spans"]["f1"]
    rounds = []
    for _ in range(5):
        rounds.append(project.bag_train(2))
        # These reviews equal the weak labels, so F1 is constant. Convergence is assessed over two such rounds.
        project.import_reviews(project.select(MIN_STOPPING_REVIEWS // 2), accept_all=True)
    assert rounds[0].gold_f1 == pytest.approx(initial_f1, abs=0.01)
    assert [round_.phase for round_ in rounds] == [1, 1, 2, 2, 2]
    assert project.status()["stop"]
