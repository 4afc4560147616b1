import numpy as np
import pytest

from crf_al.features.emission_cache import EmissionCache
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.weights import Weights
from crf_al.project.training import build_learner


@pytest.mark.parametrize(("max_column_bytes", "added_label_count"), [(0, 0), (2**26, 0), (2**26, 20)])
def test_cached_emissions_equal_matrix_product(project, smart_home_dataset, max_column_bytes, added_label_count):
    project.weak_label(labels=[f"LABEL_{index}" for index in range(added_label_count)])
    rng = np.random.default_rng(0)
    pipeline = build_learner(project.workspace).corpus.pipeline
    corpus_texts = list(smart_home_dataset.gold_spans)
    training_table = pipeline.extract_features(pipeline.prepare_texts(corpus_texts[:60]))
    keys = training_table.keys
    zero_weights = training_table.build_matrix(keys).create_zero_weights(pipeline.constraints.tag_count)
    weights = Weights(*(rng.standard_normal(matrix.shape, np.float32) for matrix in zero_weights))
    cache = EmissionCache(HashedWeights(keys, weights), pipeline.extractors, max_column_bytes)

    for texts in (corpus_texts[40:90], ["", "zzz unseen 😀"], corpus_texts * 2):
        table = pipeline.extract_features(pipeline.prepare_texts(texts))
        token_order = rng.permutation(len(table.context.tokens))
        expected = table.build_matrix(keys).compute_emissions(weights)[token_order]
        assert np.abs(cache.compute_summands(table).sum_scores(token_order) - expected).max() < 1e-3


def test_cached_emissions_do_not_depend_on_earlier_texts(project, smart_home_dataset):
    tagger = build_learner(project.workspace).train_tagger()
    pipeline = tagger.pipeline
    texts = list(smart_home_dataset.gold_spans)[:100]

    def compute_emissions(cache, batch_texts):
        table = pipeline.extract_features(pipeline.prepare_texts(batch_texts))
        return cache.compute_summands(table).sum_scores(np.arange(len(table.context.tokens)))

    used_cache = EmissionCache(tagger.model, pipeline.extractors)
    for text in texts[::3]:
        compute_emissions(used_cache, [text])
    expected = compute_emissions(EmissionCache(tagger.model, pipeline.extractors), texts)
    assert np.array_equal(compute_emissions(used_cache, texts), expected)
