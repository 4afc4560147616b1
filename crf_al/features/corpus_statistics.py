"""Features of each word from its use in the raw corpus. Their weights are part of the model format."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from crf_al import parallel
from crf_al.arrays import Array, Arrays, FloatArray, IntArray, normalize_rows, search_sorted_keys
from crf_al.features.extractor import Conjunction, Extractor, TokenContext, each, hash_strings
from crf_al.features.lexical import WINDOW_3
from crf_al.features.matrix import DenseBlock
from crf_al.tokens import INITIAL, NAME, UNIT, Tokens

if TYPE_CHECKING:
    from crf_al.config import EmbeddingConfig

_VECTOR_WEIGHTS_BY_OFFSET = {0: 1.3, -1: 0.35, 1: 0.35}
_CLUSTER_WEIGHT = 0.4
_FREQUENCY_BIN_EDGES = np.array([2, 5, 20])
_UNKNOWN_NAME_FRACTION = 0.75


class CorpusStatistics(Struct, frozen=True, kw_only=True):
    """Row r of each array is for the word whose hash is `word_hashes[r]`. One more row is for unknown words."""

    word_hashes: IntArray
    context_vectors: FloatArray
    """Similar for words with similar neighbors."""
    topic_vectors: FloatArray
    """Similar for words that occur in the same texts."""
    word_counts: IntArray
    name_fractions: FloatArray
    """The fraction of the word's occurrences with the NAME flag, among those where letter case is informative."""
    cluster_ids: IntArray
    """Shape (word_count + 1, clustering_count). 0 is no cluster."""

    @classmethod
    def from_tokens(
        cls, tokens: Tokens, column_name: str, config: EmbeddingConfig, jobs: int | None = 1
    ) -> CorpusStatistics:
        """Compute the statistics of the words in the given column."""
        from crf_al.features import embeddings  # It imports SciPy, which tagging does not need.

        words = tokens.get_column(column_name)
        word_starts = tokens.has(UNIT).nonzero()[0]
        counts = np.bincount(words.ids[word_starts], minlength=len(words.values))
        # A word that occurs once is left unknown, so that training sees unknown words as tagging will.
        known_count = min(int(np.count_nonzero(counts > 1)), config.max_words)
        known_ids = (-counts).argsort(kind="stable")[:known_count]
        ranks_by_id = np.full(len(counts), known_count)
        ranks_by_id[known_ids] = np.arange(known_count)
        ranks = ranks_by_id[words.ids[word_starts]]
        is_case_informative = ~tokens.has(INITIAL)[word_starts]
        informative_counts = np.bincount(ranks, is_case_informative, known_count + 1)[:-1]
        name_counts = np.bincount(ranks, is_case_informative & tokens.has(NAME)[word_starts], known_count + 1)[:-1]
        name_fractions = np.where(
            informative_counts > 0, name_counts / informative_counts.clip(1), _UNKNOWN_NAME_FRACTION
        )
        tasks = [
            partial(embeddings.compute_context_vectors, tokens, word_starts, ranks, counts[known_ids], config),
            partial(
                embeddings.compute_topic_vectors,
                tokens.text_indices[word_starts],
                ranks,
                known_count,
                config.topic_count,
            ),
        ]
        context_vectors, topic_vectors = parallel.map_in_processes(operator.call, tasks, jobs)
        word_hashes = hash_strings([words.values[word_id] for word_id in known_ids.tolist()])
        hash_order = word_hashes.argsort(kind="stable")

        def arrange_rows(values: Array, unknown_value: float = 0) -> Array:
            return np.concatenate([values[hash_order], np.full((1, *values.shape[1:]), unknown_value, values.dtype)])

        return cls(
            word_hashes=word_hashes[hash_order],
            context_vectors=arrange_rows(context_vectors),
            topic_vectors=arrange_rows(topic_vectors),
            cluster_ids=arrange_rows(embeddings.cluster_vectors(context_vectors, config.cluster_counts)),
            word_counts=arrange_rows(counts[known_ids].astype(np.int32)),
            name_fractions=arrange_rows(name_fractions.astype(np.float32), _UNKNOWN_NAME_FRACTION),
        )

    def find_rows(self, words: list[str]) -> IntArray:
        return search_sorted_keys(self.word_hashes, hash_strings(words))

    def build_extractors(self, column_name: str) -> list[Extractor | Conjunction]:
        """Return the word clusters, and a conjunction of a word's frequency, name fraction, case and position."""

        def bin_usage(words: list[str]) -> IntArray:
            rows = self.find_rows(words)
            frequency_bins = _FREQUENCY_BIN_EDGES.searchsorted(self.word_counts[rows], "right")
            name_fraction_quartiles = (3.99 * self.name_fractions[rows]).astype(np.int64)
            return 1 + 4 * frequency_bins + name_fraction_quartiles

        usage_parts = (
            Extractor("usage", bin_usage, column=column_name),
            Extractor("case", each(_classify_case)),
            Extractor("initial", each(lambda spacing: "i" if "initial" in spacing else "m"), column="spacing"),
        )
        usage = Conjunction("usage", usage_parts, WINDOW_3)
        clusters = Extractor(
            "clusters",
            lambda words: self.cluster_ids[self.find_rows(words)],
            WINDOW_3,
            column_name,
            weight=_CLUSTER_WEIGHT,
        )
        return [clusters, usage]

    def build_dense_blocks(self, context: TokenContext, column_name: str, step: int) -> list[DenseBlock]:
        """Return the context vectors of each word and its neighbors, and the topic vector of its text."""
        tokens = context.tokens
        rows = np.concatenate((self.find_rows(context.get_column(column_name).values), [len(self.word_hashes)]))
        vectors = self.context_vectors.take(rows, 0)
        word_blocks = [
            DenseBlock(context.get_value_ids(column_name, step, offset), vectors * np.float32(weight))
            for offset, weight in _VECTOR_WEIGHTS_BY_OFFSET.items()
        ]
        # The extra zero row keeps reduceat in range when the last text is empty.
        token_topics = np.zeros((len(tokens) + 1, self.topic_vectors.shape[1]), np.float32)
        self.topic_vectors.take(rows.take(context.get_value_ids(column_name, 0, 0)), 0, out=token_topics[:-1])
        text_topics = np.add.reduceat(token_topics, tokens.text_offsets[:-1])
        return [*word_blocks, DenseBlock(tokens.text_indices, normalize_rows(text_topics))]

    def to_arrays(self) -> Arrays:
        return {
            "keys": self.word_hashes,
            "vectors": self.context_vectors,
            "clusters": self.cluster_ids,
            "topics": self.topic_vectors,
            "counts": self.word_counts,
            "name_shares": self.name_fractions,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> CorpusStatistics:
        return cls(
            word_hashes=arrays["keys"],
            context_vectors=arrays["vectors"],
            cluster_ids=arrays["clusters"],
            topic_vectors=arrays["topics"],
            word_counts=arrays["counts"],
            name_fractions=arrays["name_shares"],
        )


def _classify_case(token: str) -> str:
    if token.isupper():
        return "X"
    return "x" if token == token.lower() else "Xx"
