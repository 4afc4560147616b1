import shutil
from dataclasses import replace

import numpy as np
import pytest

from crf_al import Dictionary, Project, Record
from crf_al.active_learning.learner import ActiveLearner
from crf_al.cache import MemoryCache
from crf_al.config import Config, EmbeddingConfig, SelectionConfig, StackedConfig, WeakModelConfig
from crf_al.evaluation import compute_span_scores
from crf_al.schemas import SOLVERS, Review, Settings
from crf_al.simulation import InMemoryStore


@pytest.fixture
def dataset(smart_home_dataset):
    return smart_home_dataset


@pytest.fixture
def store(dataset):
    return InMemoryStore(Settings(), dataset.dictionary.labels, list(dataset.gold_spans), dataset.dictionary)


def train_and_score(project, dataset):
    """Return the exact-span scores of a newly trained tagger on the test set."""
    return project.evaluate(dataset.test_path, project.train())["spans"]


def remove_label(annotations, label):
    return [annotation for annotation in annotations if annotation.label != label]


def create_project_without_rooms(path, dataset):
    """Return a project without the label ROOM, and the reviews of the first 300 texts, which it has imported."""
    project = Project(path)
    project.weak_label(dataset.corpus_path, Dictionary(remove_label(dataset.dictionary.terms, "ROOM")))
    gold_records = dataset.review_records(map(Record, list(dataset.gold_spans)[:300]))
    reviews = [replace(record, spans=remove_label(record.spans, "ROOM")) for record in gold_records]
    project.import_reviews(reviews)
    return project, reviews


@pytest.mark.parametrize("solver", SOLVERS)
def test_reviews_raise_f1(project, dataset, solver):
    project.weak_label(solver=solver)
    initial_report = project.evaluate(dataset.test_path, project.train())
    assert initial_report["spans"]["f1"] >= initial_report["dictionary"]["spans"]["f1"]
    # The reviewed texts are fixed, because F1 varies by 0.1 with the texts that a small committee happens to select.
    project.import_reviews(dataset.review_records(map(Record, list(dataset.gold_spans)[:200])))
    assert train_and_score(project, dataset)["f1"] > initial_report["spans"]["f1"] + 0.2


@pytest.mark.parametrize("solver", SOLVERS)
def test_committee_learns_from_reviews(project, dataset, solver):
    project.weak_label(solver=solver)
    reviewed_texts = list(dataset.gold_spans)[:200]

    def score_pre_annotations():
        project.bag_train(3)
        batch = [record for record in project.select(9999) if record.text not in reviewed_texts]
        gold_spans = [dataset.gold_spans[record.text] for record in batch]
        return compute_span_scores(gold_spans, [record.spans for record in batch])["f1"]

    initial_f1 = score_pre_annotations()
    project.import_reviews(dataset.review_records(map(Record, reviewed_texts)))
    assert score_pre_annotations() > initial_f1 + 0.1


def test_train_with_two_reviews_preserves_f1(project, dataset):
    initial_f1 = train_and_score(project, dataset)["f1"]
    texts_without_entities = [text for text, spans in dataset.gold_spans.items() if not spans]
    project.import_reviews(dataset.review_records(map(Record, texts_without_entities[:2])))
    assert train_and_score(project, dataset)["f1"] > initial_f1 - 0.03


def test_results_do_not_depend_on_jobs_or_cache(project, dataset, tmp_path):
    project.bag_train(4)
    project.import_reviews(dataset.review_records(project.select(40)))
    project_copy = Project(shutil.copytree(project.path, tmp_path / "copy"))
    assert project.bag_train(4, jobs=1) == project_copy.bag_train(4, jobs=2)

    cache_paths = sorted((project_copy.path / "cache").glob("*.npz"))
    assert len(cache_paths) > 1
    for path in cache_paths[::2]:
        path.write_bytes(path.read_bytes()[:-99])
    for path in cache_paths[1::2]:
        path.unlink()
    assert project.select(30) == project_copy.select(30)
    project.train()
    project_copy.train()
    assert project.tagger_path.read_bytes() == project_copy.tagger_path.read_bytes()


@pytest.mark.parametrize(
    "config",
    [
        Config(embeddings=EmbeddingConfig(dimension_count=8)),
        Config(weak_model=WeakModelConfig(sample_tokens=500)),
        Config(stacked=StackedConfig(weak_member_fraction=0.9)),
    ],
    ids=["statistics", "weak model", "ranking"],
)
def test_changed_config_misses_cache(store, config):
    filled_cache = MemoryCache()
    default_learner = ActiveLearner(store, store, filled_cache, jobs=1)
    default_learner.run_round(3)
    default_queries = default_learner.query_texts(20)
    expected_queries = ActiveLearner(store, store, MemoryCache(), jobs=1, config=config).query_texts(20)
    assert expected_queries != default_queries
    assert ActiveLearner(store, store, filled_cache, jobs=1, config=config).query_texts(20) == expected_queries


def test_query_texts_returns_prefix_of_larger_batch_and_reaches_unscored_texts(store, dataset):
    config = Config(selection=SelectionConfig(scored_words=500, examples_per_label=1))
    learner = ActiveLearner(store, store, MemoryCache(), jobs=1, config=config)
    learner.run_round(4)
    reviewed_queries = learner.query_texts(20)
    for query in reviewed_queries:
        text = store.texts[query.text_index]
        store.reviews.append(Review(query.text_index, text, dataset.gold_spans[text]))

    assert learner.run_round(3).scored_count < 100
    assert learner.query_texts(10) == learner.query_texts(25)[:10]
    all_queries = [*reviewed_queries, *learner.query_texts(9999)]
    assert sorted(query.text_index for query in all_queries) == list(range(store.pool_size))


def test_holdout_is_evaluated_but_not_trained_on_or_selected(project, dataset):
    project.train()
    model_bytes = project.tagger_path.read_bytes()
    holdout = project.select(60, holdout=True)
    assert project.import_reviews(dataset.review_records(holdout)).holdout == 60
    project.train()
    assert project.tagger_path.read_bytes() == model_bytes
    assert project.evaluate()["texts"] == 60
    project.bag_train(2)
    assert {record.text for record in holdout}.isdisjoint(record.text for record in project.select(999))

    project.weak_label(method="classic", solver="minibatch")  # Only this method scores the gold texts in each round.
    assert project.bag_train(2).gold_text_count == 60


def test_label_added_after_reviews_is_unannotated_in_them(dataset, tmp_path):
    project, reviews = create_project_without_rooms(tmp_path / "late", dataset)

    def fetch_review_rows():
        return [dict(row) for row in project.workspace.database.fetch_rows("SELECT * FROM reviews")]

    stored_rows = fetch_review_rows()
    dictionary = Dictionary(dataset.dictionary.terms)
    project.add_labels("ROOM")
    project.weak_label(dictionary=dictionary)
    assert fetch_review_rows() == stored_rows
    assert project.import_reviews(reviews).stored == 0
    room_scores = train_and_score(project, dataset)["labels"]["ROOM"]
    assert room_scores["recall"] >= 0.5
    assert room_scores["precision"] > 0.85

    # Imported as annotating ROOM too, the same reviews are negative examples of it.
    control_project = Project(tmp_path / "control")
    control_project.weak_label(dataset.corpus_path, dictionary)
    control_project.import_reviews(reviews, labels=control_project.labels)
    assert train_and_score(control_project, dataset)["labels"]["ROOM"]["recall"] < 0.15

    project.bag_train()
    reviewed_spans = {record.text: record.spans for record in reviews}
    requeried_records = [record for record in project.select(40) if record.text in reviewed_spans]
    assert len(requeried_records) >= 10
    assert all(set(reviewed_spans[record.text]) <= set(record.spans) for record in requeried_records)
    new_reviews = dataset.review_records(requeried_records)
    assert np.mean([any(span.label == "ROOM" for span in record.spans) for record in new_reviews]) > 0.8
    assert project.import_reviews(new_reviews).stored == len(new_reviews)
    assert project.status()["before_new_labels"] == 300 - len(new_reviews)


def test_label_without_terms_is_learned_from_later_reviews(dataset, tmp_path):
    project, _ = create_project_without_rooms(tmp_path, dataset)
    project.add_labels("ROOM")
    project.import_reviews(dataset.review_records(map(Record, list(dataset.gold_spans)[300:370])))
    room_scores = train_and_score(project, dataset)["labels"]["ROOM"]
    assert room_scores["recall"] > 0.4
    assert room_scores["precision"] > 0.6
