"""Word embeddings from the raw corpus alone, by truncated SVD of co-occurrence matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import coo_array

from crf_al.arrays import FloatArray, IntArray, normalize_rows
from crf_al.config import EmbeddingConfig
from crf_al.features.lexical import compute_shapes
from crf_al.tokens import Column, Tokens


def compute_context_vectors(
    tokens: Tokens, word_starts: IntArray, word_ranks: IntArray, word_counts: IntArray, config: EmbeddingConfig
) -> FloatArray:
    """Return the SVD of each word's positive PMI with its neighbors, with shape (len(word_counts), dimension_count).

    `word_starts` holds the first token of each word occurrence, and `word_ranks` that word's frequency rank. A rank
    of `len(word_counts)` is an unknown word. As a neighbor, an infrequent word is represented by its shape.
    """
    token_column = tokens.columns["token"]
    shapes = Column.of(compute_shapes(token_column.values))
    frequent_count = min(config.max_context_words, int(np.count_nonzero(word_counts > 2)))
    shape_ids = frequent_count + shapes.ids[token_column.ids[word_starts]]
    context_ids = np.where(word_ranks < frequent_count, word_ranks, shape_ids)
    boundary_id = frequent_count + len(shapes.values)
    text_indices = tokens.text_indices[word_starts]
    is_known = word_ranks < len(word_counts)
    columns, weights = [], []
    for position, (offset, weight) in enumerate(config.neighbor_weights):
        neighbor_ids = np.where(
            np.roll(text_indices, -offset) == text_indices, np.roll(context_ids, -offset), boundary_id
        )
        columns.append(position * (boundary_id + 1) + neighbor_ids[is_known].astype(np.int32))
        weights.append(np.full(np.count_nonzero(is_known), weight, np.float32))
    cells = (np.tile(word_ranks[is_known].astype(np.int32), len(columns)), np.concatenate(columns))
    matrix = coo_array((np.concatenate(weights), cells), (len(word_counts), len(columns) * (boundary_id + 1))).tocsr()
    context_counts = matrix.sum(0) ** config.context_smoothing_exponent
    expected_counts = (
        matrix.sum(1).repeat(np.diff(matrix.indptr)) * context_counts[matrix.indices] / context_counts.sum()
    )
    matrix.data = np.log(matrix.data / expected_counts).clip(0).astype(np.float32)
    singular_vectors, singular_values = compute_truncated_svd(_normalize_sparse_rows(matrix), config.dimension_count)
    vectors = normalize_rows(singular_vectors * np.sqrt(singular_values))
    centered_vectors: FloatArray = vectors - vectors.sum(0) / max(len(vectors), 1)
    return centered_vectors


def compute_topic_vectors(
    text_indices: IntArray, word_ranks: IntArray, word_count: int, topic_count: int
) -> FloatArray:
    """Return latent semantic analysis vectors of shape (word_count, topic_count). A text is the sum of its words."""
    is_known = word_ranks < word_count
    text_count = int(text_indices.max(initial=0)) + 1
    ones = np.ones(np.count_nonzero(is_known), np.float32)
    matrix = coo_array((ones, (text_indices[is_known], word_ranks[is_known])), (text_count, word_count)).tocsr()
    idf_weights = np.sqrt(np.log(text_count / np.bincount(matrix.indices, minlength=word_count))).astype(np.float32)
    matrix.data = idf_weights[matrix.indices]
    singular_vectors, _ = compute_truncated_svd(_normalize_sparse_rows(matrix).T, topic_count + 1)
    # The first singular vector is what all texts have in common.
    topic_vectors: FloatArray = singular_vectors[:, 1:] * idf_weights[:, None]
    return topic_vectors


def cluster_vectors(vectors: FloatArray, cluster_counts: tuple[int, ...]) -> IntArray:
    """Return a column of ids from 1 for each of `cluster_counts`, by spherical k-means on the first vectors.

    The vectors are those of words by descending frequency. scikit-learn's `KMeans` is slow to import.
    """
    max_sample_size, iteration_count = 10_000, 6
    cluster_ids = np.zeros((len(vectors), len(cluster_counts)), np.int32)
    rng = np.random.default_rng(0)
    sample = vectors[:max_sample_size]
    for column, max_count in enumerate(cluster_counts if len(vectors) else ()):
        count = min(max_count, len(vectors) // 4 + 1)
        centroids = sample[rng.choice(min(len(sample), 8 * count), count, replace=False)]
        for _ in range(iteration_count):
            cells = ((sample @ centroids.T).argmax(1), np.arange(len(sample)))
            centroids = normalize_rows(
                coo_array((np.ones(len(sample), np.float32), cells), (count, len(sample))) @ sample
            )
        cluster_ids[:, column] = 1 + sum(cluster_counts[:column]) + (vectors @ centroids.T).argmax(1)
    return cluster_ids


def compute_truncated_svd(matrix: Any, rank: int) -> tuple[FloatArray, FloatArray]:
    """Return the first `rank` left singular vectors and values, by randomized subspace iteration.

    Those beyond the rank of the matrix are zero. scikit-learn's `randomized_svd` is no faster, and slow to import.
    """
    oversampling, iteration_count = 8, 3
    basis = np.random.default_rng(0).standard_normal((matrix.shape[0], rank + oversampling), np.float32)
    for _ in range(iteration_count):
        basis = _orthonormalize_columns(matrix @ (matrix.T @ basis))
    projected = matrix.T @ basis
    eigenvalues, eigenvectors = np.linalg.eigh(projected.T @ projected)
    largest = slice(None, -rank - 1, -1)
    return basis @ eigenvectors[:, largest], np.sqrt(eigenvalues[largest].clip(0))


def _normalize_sparse_rows(matrix: Any) -> Any:
    matrix.data /= np.sqrt(matrix.power(2).sum(1) + 1e-6).repeat(np.diff(matrix.indptr)).astype(np.float32)
    return matrix


def _orthonormalize_columns(matrix: FloatArray) -> FloatArray:
    """Use the eigenvectors of the small Gram matrix, which is many times faster than QR of the tall matrix."""
    columns = matrix.astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(columns.T @ columns)
    scales = (eigenvalues > 1e-12 * eigenvalues[-1]) / np.sqrt(eigenvalues.clip(1e-30))
    basis: FloatArray = (columns @ (eigenvectors * scales)).astype(np.float32)
    return basis
