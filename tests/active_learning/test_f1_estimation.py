"""The cross-validated F1 estimate, and the stopping advice that `status` derives from it."""

import numpy as np
from msgspec import structs

from crf_al import Span
from crf_al.project.training import build_learner
from crf_al.training.cross_validation import assign_folds


def review_batch(project, dataset, text_count, **options):
    project.bag_train(4)
    project.import_reviews(dataset.review_records(project.select(text_count, **options)))


def test_estimate_covers_test_f1_with_narrow_interval(project, smart_home_dataset):
    for _ in range(3):
        review_batch(project, smart_home_dataset, 50)
    estimate = project.status()["estimate"]
    f1 = project.evaluate(smart_home_dataset.test_path, project.train())["spans"]["f1"]
    assert estimate["texts"] == 150
    assert estimate["low"] < f1 < estimate["high"] < estimate["low"] + 0.16


def test_assign_folds_keeps_records_together_and_balances_reviews():
    record_ids = np.arange(300) // 3
    is_reviewed = np.isin(np.arange(300), np.arange(0, 150, 3))
    fold_ids = assign_folds(record_ids, is_reviewed, 5, np.random.default_rng(0))
    assert (fold_ids.reshape(-1, 3) == fold_ids[::3, None]).all()
    assert np.bincount(fold_ids[is_reviewed]).tolist() == [10] * 5


def test_train_fold_models_ignores_masked_reviews(project, smart_home_dataset):
    review_batch(project, smart_home_dataset, 40)
    trainer = build_learner(project.workspace).method.trainer
    reviews = project.workspace.load_snapshot().get_reviews()
    masks = np.arange(40)[None] >= 10
    corrupted_reviews = [structs.replace(review, spans=[Span(0, len(review.text), "SONG")]) for review in reviews[:10]]
    (expected,) = trainer.train_fold_models(reviews, masks)
    (actual,) = trainer.train_fold_models(corrupted_reviews + reviews[10:], masks)
    assert np.array_equal(actual.shared_model.weights.state, expected.shared_model.weights.state)


def test_status_continues_after_four_reviews_with_tiny_holdout(project, smart_home_dataset):
    review_batch(project, smart_home_dataset, 1, holdout=True)
    for _ in range(4):
        review_batch(project, smart_home_dataset, 1)
    project.bag_train(4)
    status = project.status()
    assert not status["stop"]
    assert status["estimate"] is None


def test_status_stops_after_one_large_import(project, smart_home_dataset):
    review_batch(project, smart_home_dataset, 380)
    status = project.status()
    assert status["stop"]
    assert "more reviews would add" in status["advice"]


def test_status_continues_after_texts_are_added_to_exhausted_pool(project, smart_home_dataset):
    review_batch(project, smart_home_dataset, 999)
    project.bag_train(2)
    assert project.status()["advice"] == "Every text has been reviewed."
    project.weak_label(["dim the lamp in the attic"])
    assert project.status()["advice"] != "Every text has been reviewed."
