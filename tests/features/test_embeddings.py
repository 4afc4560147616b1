import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from crf_al.config import EmbeddingConfig
from crf_al.features.corpus_statistics import CorpusStatistics
from crf_al.features.embeddings import compute_truncated_svd
from crf_al.languages import load_language


def generate_matrix(singular_values, seed):
    """Return a CSR matrix of shape (120, 80) with the given non-zero singular values."""
    rng = np.random.default_rng(seed)
    left_vectors = np.linalg.qr(rng.normal(size=(120, len(singular_values)))).Q
    right_vectors = np.linalg.qr(rng.normal(size=(80, len(singular_values)))).Q
    return csr_array((left_vectors * singular_values) @ right_vectors.T, dtype=np.float32)


@pytest.mark.parametrize("seed", range(3))
def test_truncated_svd_equals_scikit_learn(seed):
    matrix = generate_matrix(0.85 ** np.arange(60), seed)
    expected_vectors, expected_values, _ = randomized_svd(matrix, 10, random_state=0)
    vectors, values = compute_truncated_svd(matrix, rank=10)
    assert values == pytest.approx(expected_values, rel=1e-3)
    # A singular vector is determined only up to its sign.
    assert np.abs(vectors.T @ expected_vectors) == pytest.approx(np.eye(10), abs=0.01)


def test_truncated_svd_beyond_matrix_rank_returns_zero_values():
    vectors, values = compute_truncated_svd(generate_matrix([3, 2, 1], seed=0), rank=6)
    assert values == pytest.approx([3, 2, 1, 0, 0, 0], abs=0.01)
    assert np.isfinite(vectors).all()


def test_context_vectors_are_similar_for_words_with_same_neighbors():
    words_by_template = {"paint it {} today": "red green blue", "fly to {} by plane": "rome oslo lima"}
    texts = [template.format(word) for template, words in words_by_template.items() for word in words.split()] * 3
    statistics = CorpusStatistics.from_tokens(load_language("en").analyse(texts), "folded", EmbeddingConfig())
    red, green, rome, unknown = statistics.context_vectors[statistics.find_rows(["red", "green", "rome", "zzz"])]
    assert red @ green > red @ rome + 0.5
    assert not unknown.any()
