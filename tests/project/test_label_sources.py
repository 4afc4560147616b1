"""Projects that start from predictions, or from label names alone."""

import json
import random
import re

import pytest

from crf_al import Project, Record, Span, Tagger
from crf_al.errors import InputError
from crf_al.formats import read_annotated_records, write_records
from crf_al.project.training import build_learner


@pytest.fixture(scope="module")
def dataset(smart_home_dataset):
    return smart_home_dataset


@pytest.fixture(scope="module")
def predict_gold(dataset):
    return lambda texts: [dataset.gold_spans[text] for text in texts]


@pytest.fixture(scope="module")
def predict_random(dataset):
    def predict_spans(texts):
        rng = random.Random(0)
        labels = dataset.dictionary.labels
        return [
            [(*word.span(), rng.choice(labels)) for word in re.finditer(r"\w+", text) if rng.random() < 0.2]
            for text in texts
        ]

    return predict_spans


def train_and_score(project, dataset):
    project.train()
    return project.evaluate(dataset.test_path)["spans"]["f1"]


def test_accurate_source_improves_the_tagger_and_a_random_one_changes_little(
    project, dataset, predict_gold, predict_random
):
    dictionary_f1 = train_and_score(project, dataset)
    project.weak_label(predictions={"random": predict_random})
    assert train_and_score(project, dataset) == pytest.approx(dictionary_f1, abs=0.015)
    project.weak_label(predictions={"accurate": predict_gold})
    combined_f1 = train_and_score(project, dataset)
    assert combined_f1 > dictionary_f1 + 0.08
    estimates = {source.name: source.estimated.precision for source in project.list_sources()}
    assert estimates["accurate"] > 0.9 and estimates["random"] < 0.1
    assert project.status()["reviews"] == 0
    project.remove_sources("accurate", "random")
    assert project.evaluate(dataset.test_path)["spans"]["f1"] == dictionary_f1


def test_copies_of_a_source_count_as_one(project, dataset, predict_gold):
    def predict_first_spans(texts):
        return [spans[:1] for spans in predict_gold(texts)]

    project.weak_label(predictions={"a": predict_first_spans})
    single_f1 = train_and_score(project, dataset)
    project.weak_label(predictions={"b": predict_first_spans, "c": predict_first_spans})
    assert train_and_score(project, dataset) == pytest.approx(single_f1, abs=0.003)


def test_reviews_overrule_a_source_that_swaps_labels(dataset, tmp_path, predict_gold):
    swapped_labels = {"ROOM": "DEVICE", "DEVICE": "ROOM"}
    project = Project(tmp_path / "project")
    project.weak_label(dataset.corpus_path, predictions=predict_gold, label_map=swapped_labels)
    project.train()
    assert project.evaluate(dataset.test_path)["spans"]["labels"]["ROOM"]["f1"] < 0.1
    project.import_reviews([Record(text, spans) for text, spans in list(dataset.gold_spans.items())[:20]])
    assert project.evaluate(dataset.test_path)["spans"]["labels"]["ROOM"]["f1"] > 0.85
    (source,) = project.list_sources()
    assert 0 < source.reviewed.precision < 0.7


def test_reviews_preserve_the_gain_from_a_source_without_a_dictionary(dataset, tmp_path, predict_gold):
    project = Project(tmp_path / "project")
    project.weak_label(dataset.corpus_path, predictions=predict_gold)
    initial_f1 = train_and_score(project, dataset)
    project.import_reviews([Record(text, spans) for text, spans in list(dataset.gold_spans.items())[:60]])
    assert train_and_score(project, dataset) > initial_f1 - 0.03
    learner = build_learner(project.workspace)
    assert learner.method.trainer.fit_source_model(learner.store.get_reviews()).is_unknown_label.all()


def test_partial_source_abstains_on_other_texts_and_labels(project, dataset, predict_gold):
    def predict_some_songs(texts):
        text_spans = [[span for span in spans if span.label == "SONG"] for spans in predict_gold(texts)]
        return [spans if index % 2 else None for index, spans in enumerate(text_spans)]

    project.train()
    scores = project.evaluate(dataset.test_path)["spans"]["labels"]
    report = project.weak_label(predictions=predict_some_songs)
    assert [(row["name"], row["coverage"]) for row in report["sources"]] == [
        ("dictionary", 1),
        ("patterns", 1),
        ("predict_some_songs", 0.5),
    ]
    new_scores = project.evaluate(dataset.test_path)["spans"]["labels"]
    assert new_scores["SONG"]["recall"] > scores["SONG"]["recall"]
    other_labels = set(scores) - {"SONG"}
    correct_count = sum(scores[label]["correct"] for label in other_labels)
    assert sum(new_scores[label]["correct"] for label in other_labels) > 0.95 * correct_count


def test_selection_prefers_and_pre_annotates_the_spans_that_only_a_source_has(project, dataset, predict_gold):
    def compute_pre_annotation_accuracy():
        project.bag_train()
        batch = project.select(448)
        return sum(
            [span[:3] for span in record.spans] == [span[:3] for span in dataset.gold_spans[record.text]]
            for record in batch
        )

    correct_count = compute_pre_annotation_accuracy()
    project.weak_label(predictions=predict_gold)
    assert compute_pre_annotation_accuracy() > correct_count + 60


def test_source_labels_of_holdout_texts_are_not_trained_on(project, dataset, predict_gold):
    holdout = dataset.review_records(project.select(100, holdout=True))
    project.import_reviews(holdout)
    holdout_texts = {record.text for record in holdout}

    def tag_with_source(predict_spans):
        project.weak_label(predictions={"source": predict_spans})
        return project.train().tag_many(sorted(holdout_texts))

    assert tag_with_source(predict_gold) == tag_with_source(
        lambda texts: [[] if text in holdout_texts else dataset.gold_spans[text] for text in texts]
    )


@pytest.mark.parametrize("file_name", ["old.jsonl", "old.conll", "old.csv", "old.md"])
def test_weak_label_reads_predictions_in_an_annotated_format(run_cli, dataset, tmp_path, file_name):
    records = list(read_annotated_records(dataset.answers_path))[:100]
    write_records(records, tmp_path / file_name)
    report = json.loads(run_cli("weak-label", dataset.corpus_path, "--predictions", file_name, "--json").stdout)
    (source,) = report["predictions"]
    assert (source["name"], source["texts"]) == ("old", 100)
    assert source["spans"] == sum(len(record.spans) for record in records)
    assert "old" in run_cli("status").stdout
    run_cli("report")
    assert "<td>old</td>" in (tmp_path / "report.html").read_text()
    run_cli("export", "--what", "weak", "--out", file_name, expect_success=False)


def test_weak_label_matches_records_by_id_and_counts_what_it_leaves_out(run_cli, tmp_path):
    corpus = [{"id": 1, "text": "Ann left. Then Bob met Ann."}, {"id": 2, "text": "Cy slept."}]
    predictions = [
        {"id": "1", "entities": {"person": ["Ann", "Bob", "Dee"], "EVENT": ["met"]}},
        {"id": 2, "text": "Another corpus.", "entities": []},
        {"id": 3, "entities": {"person": ["Cy"]}},
    ]
    for name, rows in (("corpus.jsonl", corpus), ("llm.jsonl", predictions)):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    arguments = ["weak-label", "corpus.jsonl", "--split", "--labels", "PER", "--predictions", "llm.jsonl"]
    assert "--label-map" in run_cli(*arguments, expect_success=False).output
    assert not (tmp_path / "crfal-project").exists()
    message = run_cli(*arguments, "--label-map", "PERSON=PER").stderr
    for expected in ("Added the source llm: 3 spans in 2 texts", "2 records", "1 span not found", "EVENT (1)"):
        assert expected in message
    run_cli("labels", "rename", "PER", "NAME")
    assert Project().workspace.load_snapshot().get_predictions("llm").starts == [0, 5, 13]
    assert "Replaced the source llm" in run_cli(*arguments, "--label-map", "PERSON=NAME").stderr
    assert "Those are: llm" in run_cli("sources", "--remove", "other", expect_success=False).output
    assert json.loads(run_cli("sources", "--remove", "llm", "--json").stdout) == []


def test_search_and_explain_show_where_a_source_contradicts_the_dictionary(project):
    text = "Brighten the lights over the table in the dining room"
    with pytest.raises(InputError, match="only label source"):
        project.search(disagreement=True)
    project.weak_label(predictions={"rules": lambda texts: [[("lights", "SONG")] * (item == text) for item in texts]})
    assert [hit.text for hit in project.search(disagreement=True).hits] == [text]
    assert not project.search("kitchen", disagreement=True).hits
    project.bag_train()
    assert [record.text for record in project.select(5, disagreement=True)] == [text]
    for explained_text, expected_kinds in ((text, ["term", "source"]), (f"{text} now", ["term"])):
        (explanation,) = project.explain(explained_text, "lights")
        assert [evidence.kind for evidence in explanation.evidence] == expected_kinds


def test_classic_method_refuses_predictions(project, predict_gold):
    with pytest.raises(InputError, match="cannot use predictions"):
        project.weak_label(predictions=predict_gold, method="classic")


def test_learned_terms_are_a_source_until_they_are_accepted(project, dataset):
    project.bootstrap()
    snapshot = project.workspace.load_snapshot()
    entry, *_ = snapshot.get_unconfirmed_terms()

    def is_matched():
        (spans,) = build_learner(project.workspace).corpus.match_texts([entry.term])
        return Span(0, len(entry.term), entry.label, 1) in spans

    assert not is_matched()
    assert 0 < project.list_sources()[-1].estimated.precision <= 1
    project.decide_terms(accept=[entry[:2]])
    assert is_matched()


def test_project_without_a_dictionary_learns_from_reviews_and_suggests_terms(run_cli, dataset, tmp_path):
    run_cli("weak-label", dataset.corpus_path, "--labels", ",".join(dataset.dictionary.labels))
    project = Project()

    def count_distinct_words(texts):
        words = " ".join(texts).lower().split()
        return len(set(words)) / len(words)

    project.bag_train()
    batch = project.select(40)
    random_texts = random.Random(0).sample(sorted(dataset.gold_spans), 40)
    assert count_distinct_words(record.text for record in batch) > count_distinct_words(random_texts)
    project.import_reviews(dataset.review_records(batch))
    project.bag_train()
    project.import_reviews(dataset.review_records(project.select(60)))
    project.train(tmp_path / "model.crfal")
    assert project.evaluate(dataset.test_path, Tagger.load(tmp_path / "model.crfal"))["spans"]["f1"] > 0.6
    assert ("kitchen", "ROOM") in [(row["term"], row["label"]) for row in project.suggest_terms()]
    arguments = ["simulate", dataset.answers_path, "--test", dataset.test_path, "--efforts", "25", "--seeds", "1"]
    curve = json.loads(run_cli(*arguments, "--strategy", "disagreement", "--json").stdout)["curves"]
    assert curve[0]["f1"] == 0 < curve[1]["f1"]
