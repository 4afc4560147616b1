import random

import numpy as np
import pytest

from crf_al import Dictionary, Span
from crf_al.active_learning.learner import ActiveLearner
from crf_al.cache import MemoryCache
from crf_al.config import Config, StackedConfig
from crf_al.evaluation import compute_span_scores
from crf_al.formats import read_annotated_records
from crf_al.schemas import Review, Settings
from crf_al.simulation import InMemoryStore
from crf_al.training.corpus import Corpus
from crf_al.training.match_evidence import MatchEvidence

NOISE_RATE = 0.4


def test_calibration_corrects_overconfident_model(smart_home_dataset):
    """Label noise limits the precision to about 0.5, and a large `weight_scale` raises the marginals to about 0.9."""
    rng = random.Random(0)
    dictionary = smart_home_dataset.dictionary
    store = InMemoryStore(Settings(), dictionary.labels, list(smart_home_dataset.gold_spans), dictionary)

    def add_label_noise(span):
        return span._replace(label=rng.choice(store.labels)) if rng.random() < NOISE_RATE else span

    for text_index, (text, spans) in enumerate(smart_home_dataset.gold_spans.items()):
        store.reviews.append(Review(text_index, text, list(map(add_label_noise, spans))))
    config = Config(stacked=StackedConfig(weight_scale=2, calibration_interval=2))
    tagger = ActiveLearner(store, store, MemoryCache(), jobs=1, config=config).train_tagger()

    scores = []
    match_probabilities = []
    for record in read_annotated_records(smart_home_dataset.test_path):
        gold_labels = {(span.start, span.end): span.label for span in record.spans}
        for span in tagger.tag(record.text):
            gold_label = gold_labels.get((span.start, span.end))
            # The expectation over the noise, which has less variance than a noisy test set.
            chance_probability = NOISE_RATE / len(store.labels) if gold_label else 0
            match_probabilities.append(chance_probability + (1 - NOISE_RATE) * (span.label == gold_label))
            scores.append(span.score)
    assert np.mean(scores) == pytest.approx(np.mean(match_probabilities), abs=0.12)


def test_first_reviews_count_more_if_the_dictionary_misses_most_entities(smart_home_dataset):
    dictionary = smart_home_dataset.dictionary
    gold_spans = smart_home_dataset.gold_spans
    store = InMemoryStore(Settings(), dictionary.labels, list(gold_spans), Dictionary(dictionary.terms[::12]))
    store.reviews = [Review(index, text, gold_spans[text]) for index, text in enumerate(store.texts[:15])]

    def train_and_score(config):
        tagger = ActiveLearner(store, store, MemoryCache(), jobs=1, config=config).train_tagger()
        return compute_span_scores(list(gold_spans.values()), tagger.tag_many(gold_spans))["f1"]

    constant_shrinkage = Config(stacked=StackedConfig(shrinkage_recall_range=(1, 1)))
    assert train_and_score(Config()) > train_and_score(constant_shrinkage) + 0.05


def test_match_bonus_is_smaller_for_a_term_that_is_frequent_in_the_pool():
    texts = [f"go to Paris on day {day}" for day in range(30)]
    store = InMemoryStore(Settings(), ["CITY"], texts, Dictionary({"Paris": "CITY", "Quito": "CITY"}))
    corpus = Corpus(store, MemoryCache())
    reviews = [Review(index, text, [Span(6, 11, "CITY")]) for index, text in enumerate(texts)]
    bonus_model = MatchEvidence.from_reviews(corpus, reviews).build_bonus_weights(*corpus.term_counts)
    table = corpus.pipeline.extract_features(corpus.pipeline.prepare_texts(["to Paris or Quito"]))
    _, frequent_bonus, _, new_bonus = table.build_matrix(bonus_model.keys).compute_emissions(bonus_model.weights)[:, 1]
    assert 0 < frequent_bonus < 0.1 * new_bonus
    assert new_bonus == pytest.approx(corpus.config.match_evidence.match_bonus, abs=0.1)
