"""The texts and the dictionary of a project, with their tokens, noise filters and statistics cached."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from crf_al import parallel, progress
from crf_al.arrays import Arrays, BoolArray, IntArray, look_up_values, partition_by_size
from crf_al.cache import ArrayCache
from crf_al.config import DEFAULT_CONFIG, Config
from crf_al.features.corpus_statistics import CorpusStatistics
from crf_al.forks import can_fork
from crf_al.languages import Language, load_language
from crf_al.models.crf.spans import TokenSpans
from crf_al.normalization import TextNormalizer
from crf_al.pipeline import Pipeline, TextBatch, convert_to_token_spans
from crf_al.schemas import CorpusSource, Review, Settings, compute_hash
from crf_al.text import DictionaryEntry, Span
from crf_al.tokens import Tokens
from crf_al.training.sampling import RandomStream, sample_indices
from crf_al.weak_supervision.coverage import CoverageReport, compute_coverage
from crf_al.weak_supervision.term_features import compute_term_keys

if TYPE_CHECKING:
    from crf_al.linking import Linker

_ANALYZER_SHARD_TEXTS = 2000
"""The shard size for a language with a morphological analyzer, which is slow."""
_TOKENIZER_SHARD_TEXTS = 20_000
_MAX_UNSHARDED_TEXTS = 50_000
_MIN_SHARDS_FOR_PROCESSES = 5
_MAX_ANALYZER_PROCESSES = 4
"""Each one may hold a JVM, so they are few, and exit soon after the last shard."""
_ANALYZER_IDLE_SECONDS = 2
_SYLLABLES_PER_WORD = 3
_MAX_BLOCK_SEGMENTS = 100


class Corpus:
    """Text indices cover the pool first, and then the texts that only reviews have."""

    def __init__(
        self, source: CorpusSource, cache: ArrayCache, jobs: int | None = None, config: Config = DEFAULT_CONFIG
    ) -> None:
        self.source = source
        self.cache = cache
        self.jobs = jobs
        self.config = config
        self.settings = source.settings
        self.labels = source.labels
        self.pool_size = source.pool_size
        self._last_reviews: list[Review] = []
        self._last_review_batch: tuple[TextBatch, TokenSpans] | None = None

    @property
    def language(self) -> Language:
        return load_language(self.settings.language, self.settings.analyzer)

    @property
    def shard_jobs(self) -> int | None:
        """The `jobs` of work on shards. An encoder has its own threads, and each process would load it again."""
        return 1 if self.settings.encoder else self.jobs

    def get_or_compute(self, name: str, compute_arrays: Callable[[], Arrays], *other_inputs: object) -> Arrays:
        """Cache arrays that depend on the corpus, the dictionary, the settings, the config and `other_inputs`."""
        return self.cache.get_or_compute(
            name, compute_hash(self.source.input_hash, self.config, *other_inputs), compute_arrays
        )

    def create_rng(self, *seed_parts: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, *seed_parts])

    def _hash_with_language(self, *parts: object) -> str:
        return compute_hash(self.settings.language, self.settings.analyzer, *parts)

    @cached_property
    def _pool_tokens(self) -> Tokens:
        def analyze_pool() -> Arrays:
            return self._analyze_texts(self.source.get_texts(range(self.pool_size)), "shards").to_arrays()

        arrays = self.cache.get_or_compute("tokens", self._hash_with_language(self.source.pool_hash), analyze_pool)
        self.cache.clear_namespace("shards")
        return Tokens.from_arrays(arrays)

    @cached_property
    def _non_pool_tokens(self) -> Tokens:
        return self._analyze_texts(self.source.get_texts(range(self.pool_size, self.source.text_count)), "others")

    def _analyze_texts(self, texts: Sequence[str], namespace: str) -> Tokens:
        """Analyze in cached shards, so that slow analysis uses all cores and an interruption loses little."""
        has_analyzer = self.language.syllabic
        if not has_analyzer and len(texts) <= _MAX_UNSHARDED_TEXTS:
            return self.language.analyse(texts)
        shard_size = _ANALYZER_SHARD_TEXTS if has_analyzer else _TOKENIZER_SHARD_TEXTS
        shards = [texts[start : start + shard_size] for start in range(0, len(texts), shard_size)]
        keys = [self._hash_with_language(shard) for shard in shards]
        shard_arrays = [self.cache.get(f"{namespace}/{index}", key) for index, key in enumerate(keys)]
        missing_indices = [index for index, arrays in enumerate(shard_arrays) if arrays is None]
        missing_shards = [shards[index] for index in missing_indices]
        if not has_analyzer and can_fork():
            results = parallel.map_stream(_analyze_shard, self.settings, missing_shards, self.jobs)
        else:
            results = parallel.run_tasks(  # Kiwi has its own threads, and is slow to load in each worker.
                _analyze_shard,
                ((self.settings, shard) for shard in missing_shards),
                self.jobs,
                use_processes=len(missing_shards) >= _MIN_SHARDS_FOR_PROCESSES and self.settings.analyzer != "kiwi",
                max_workers=_MAX_ANALYZER_PROCESSES,
                idle_timeout_seconds=_ANALYZER_IDLE_SECONDS,
            )
        for arrays, index in zip(
            progress.track_progress(results, "Analyzing", len(missing_indices)), missing_indices, strict=True
        ):
            self.cache.put(f"{namespace}/{index}", keys[index], arrays)
            shard_arrays[index] = arrays
        return Tokens.concatenate_texts([Tokens.from_arrays(arrays) for arrays in shard_arrays if arrays is not None])

    def get_tokens(self, text_indices: IntArray) -> Tokens:
        if len(text_indices) == self.pool_size and np.array_equal(text_indices, np.arange(self.pool_size)):
            return self._pool_tokens  # It keeps its derived columns.
        in_pool = text_indices < self.pool_size
        pool_tokens = self._pool_tokens.select_texts(text_indices[in_pool])
        if in_pool.all():
            return pool_tokens
        other_tokens = self._non_pool_tokens.select_texts(text_indices[~in_pool] - self.pool_size)
        original_order = (~in_pool).argsort(kind="stable").argsort()
        return Tokens.concatenate_texts([pool_tokens, other_tokens]).select_texts(original_order)

    def count_tokens(self, text_indices: IntArray) -> IntArray:
        lengths = self._pool_tokens.text_lengths
        if (text_indices >= self.pool_size).any():
            lengths = np.append(lengths, self._non_pool_tokens.text_lengths)
        token_counts: IntArray = lengths[text_indices]
        return token_counts

    def estimate_token_count(self, word_count: int) -> int:
        return word_count * _SYLLABLES_PER_WORD if self.language.syllabic else word_count

    def truncate_to_tokens(self, text_indices: IntArray, max_tokens: int) -> IntArray:
        """Return the leading texts that start within the first `max_tokens` tokens."""
        lengths = self.count_tokens(text_indices[:max_tokens])
        return text_indices[: np.count_nonzero(lengths.cumsum() - lengths < max_tokens)]

    def sample_texts(self, max_tokens: int, candidate_indices: IntArray | None = None, seed: int = 0) -> IntArray:
        """Return a fixed random sample of about `max_tokens` tokens, from the candidates or the whole pool."""
        if candidate_indices is None:
            candidate_indices = np.arange(self.pool_size)
        return self.truncate_to_tokens(
            sample_indices(candidate_indices, max_tokens, seed, RandomStream.CORPUS), max_tokens
        )

    @cached_property
    def _statistics_tokens(self) -> Tokens:
        max_tokens = self.config.statistics_tokens
        return (
            self._pool_tokens
            if len(self._pool_tokens) <= max_tokens
            else self.get_tokens(self.sample_texts(max_tokens))
        )

    def compile_terms(self, terms: Sequence[DictionaryEntry], corpus_tokens: Tokens) -> Pipeline:
        """Return a pipeline of these terms and the source's patterns, with noise filters fitted to `corpus_tokens`."""
        patterns = self.source.get_patterns()
        return Pipeline.compile_dictionary(self.settings, self.labels, terms, patterns, corpus_tokens, self.config)

    @cached_property
    def _matching_pipeline(self) -> Pipeline:
        """The compiled dictionary, which suffices for the corpus's own texts."""

        def compile_dictionary() -> Arrays:
            return self.compile_terms(self.source.get_terms(), self._statistics_tokens).to_arrays()

        return Pipeline.from_arrays(
            self.get_or_compute("dictionary", compile_dictionary),
            language_name=self.settings.language,
            analyzer=self.settings.analyzer,
            labels=self.labels,
            patterns=[entry.term for entry in self.source.get_patterns()],
        )

    @cached_property
    def dictionary_pipeline(self) -> Pipeline:
        """The pipeline without corpus statistics, except for those that normalize new texts."""
        config = self.config

        def fit_normalizer() -> Arrays:
            return TextNormalizer.from_corpus(self._statistics_tokens, config.normalization).to_arrays()

        key = self._hash_with_language(self.source.pool_hash, config.statistics_tokens, config.normalization)
        normalizer = TextNormalizer.from_arrays(self.cache.get_or_compute("normalizer", key, fit_normalizer))
        return replace(self._matching_pipeline, normalizer=normalizer)

    @cached_property
    def statistics_pipeline(self) -> Pipeline:
        """The pipeline with corpus statistics."""
        config = self.config

        def compute_statistics() -> Arrays:
            return CorpusStatistics.from_tokens(
                self._statistics_tokens, self.language.unit_column, config.embeddings, self.jobs
            ).to_arrays()

        key = self._hash_with_language(self.source.pool_hash, config.statistics_tokens, config.embeddings)
        statistics = CorpusStatistics.from_arrays(self.cache.get_or_compute("statistics", key, compute_statistics))
        return replace(self.dictionary_pipeline, statistics=statistics)

    @cached_property
    def pipeline(self) -> Pipeline:
        """The pipeline with corpus statistics and, if the settings name one, the encoder."""
        if not self.settings.encoder:
            return self.statistics_pipeline
        from crf_al.encoders.model_spec import parse_or_pin_encoder
        from crf_al.encoders.token_vectors import EncoderFeatures, encode_tokens, fit_standardization

        spec = parse_or_pin_encoder(self.settings.encoder)
        config = self.config.encoder

        def compute_standardization() -> Arrays:
            vectors = encode_tokens(spec, self.get_tokens(self.sample_texts(config.standardization_tokens)), self.cache)
            return {"standardization": fit_standardization(vectors, config.vector_norm)}

        key = compute_hash(self.source.pool_hash, self.settings, config)
        standardization = self.cache.get_or_compute("standardization", key, compute_standardization)["standardization"]
        return replace(self.statistics_pipeline, encoder=EncoderFeatures(spec=spec, standardization=standardization))

    @property
    def label_example_indices(self) -> IntArray:
        """A few texts of the pool for each label, which match different terms of it."""
        return self._match_summary["text_indices"]

    @property
    def term_counts(self) -> tuple[IntArray, IntArray]:
        """The sorted keys of the terms that match in the statistics sample, and the match count of each."""
        return self._match_summary["term_keys"], self._match_summary["term_counts"]

    @cached_property
    def _match_summary(self) -> Arrays:
        def summarize_matches() -> Arrays:
            text_indices = self.sample_texts(self.config.statistics_tokens)
            # Only patterns read the texts, which are slow to fetch.
            texts = self.source.get_texts(text_indices.tolist()) if self.source.get_patterns() else ()
            batch = self._matching_pipeline.build_batch(texts, self.get_tokens(text_indices))
            matches = batch.matches.select_unambiguous()
            term_keys, first_rows, term_counts = np.unique(
                compute_term_keys(batch.tokens, matches), return_index=True, return_counts=True
            )
            match_texts = text_indices[batch.tokens.text_indices[matches.token_starts[first_rows]]]
            max_count = self.config.selection.examples_per_label
            examples = [
                match_texts[matches.labels[first_rows] == label][:max_count] for label in range(len(self.labels))
            ]
            return {"text_indices": np.concatenate(examples), "term_keys": term_keys, "term_counts": term_counts}

        return self.get_or_compute("matches", summarize_matches)

    def build_linker(self, reviews: Sequence[Review]) -> Linker | None:
        """Return the linker of the concept ids in the dictionary and in `reviews`, or None if there are none."""
        reviewed_entries = [
            DictionaryEntry(review.text[span.start : span.end], span.label, concept_id=span.concept_id)
            for review in reviews
            for span in review.spans
            if span.concept_id
        ]

        # The cached flag spares a project without ids from reading its whole dictionary for every model.
        def check_concept_ids() -> Arrays:
            return {"has_ids": np.array(any(entry.concept_id for entry in self.source.get_terms()))}

        terms = self.source.get_terms() if self.get_or_compute("concepts", check_concept_ids)["has_ids"] else []
        patterns = self.source.get_patterns()
        if not (terms or patterns or reviewed_entries):
            return None
        from crf_al.linking import Linker

        return Linker.from_entries(self.labels, terms, patterns, reviewed_entries)

    @cached_property
    def _pool_record_ids(self) -> IntArray:
        def number_records() -> Arrays:
            _, record_ids = np.unique(self.source.get_record_ids(range(self.pool_size)), return_inverse=True)
            return {"record_ids": record_ids.astype(np.int32)}

        return self.cache.get_or_compute("records", self.source.pool_hash, number_records)["record_ids"]

    @property
    def has_split_records(self) -> bool:
        return bool(self._pool_record_ids.max(initial=-1) + 1 < self.pool_size)

    def get_record_ids(self, text_indices: IntArray) -> IntArray:
        """Return an id that is equal for the segments of one record. A text outside the pool is its own record."""
        record_ids: IntArray = text_indices.astype(np.int64)
        in_pool = text_indices < self.pool_size
        record_ids[in_pool] = self._pool_record_ids[text_indices[in_pool]]
        return record_ids

    def group_by_record(self, text_indices: IntArray, candidate_indices: IntArray) -> IntArray:
        """Return `text_indices` in order, each with the sorted `candidate_indices` of its record, without duplicates.

        A long record is divided into blocks, so that a truncated result still covers many parts of the corpus.
        """
        if not self.has_split_records:
            return text_indices

        def compute_block_ids(indices: IntArray) -> IntArray:
            block_ids: IntArray = self.get_record_ids(indices) * self.pool_size + indices // _MAX_BLOCK_SEGMENTS
            return block_ids

        block_ids, block_ranks = np.unique(compute_block_ids(text_indices), return_index=True)
        ranks = look_up_values(block_ids, block_ranks, compute_block_ids(candidate_indices), -1)
        grouped_indices: IntArray = candidate_indices[ranks >= 0][ranks[ranks >= 0].argsort(kind="stable")]
        return grouped_indices

    def get_batch(self, text_indices: IntArray) -> TextBatch:
        texts = self.source.get_texts(text_indices.tolist())
        return self._matching_pipeline.build_batch(texts, self.get_tokens(text_indices), self.cache)

    def iter_batches(
        self, text_indices: IntArray, description: str, batch_tokens: int = 100_000
    ) -> Iterator[tuple[IntArray, TextBatch]]:
        """Yield the indices and the batch of about `batch_tokens` at a time. `description` labels the progress bar."""
        parts = partition_by_size(self.count_tokens(text_indices), batch_tokens)
        for part in progress.track_progress(parts, description, len(parts)):
            yield text_indices[part], self.get_batch(text_indices[part])

    def get_review_batch(self, reviews: Sequence[Review]) -> tuple[TextBatch, TokenSpans]:
        """Return the reviewed texts and their spans. Training asks for the same ones repeatedly, so they are cached."""
        if self._last_review_batch is None or self._last_reviews != reviews:
            batch = self.get_batch(get_text_indices(reviews))
            spans = convert_to_token_spans(batch.tokens, [review.spans for review in reviews], self.labels)
            self._last_reviews = list(reviews)
            self._last_review_batch = batch, spans
        return self._last_review_batch

    def mask_unannotated_labels(self, reviews: Sequence[Review]) -> BoolArray:
        """Return whether each review left each label unannotated, with shape (review_count, label_count)."""
        mask = np.zeros((len(reviews), len(self.labels)), np.bool_)
        for row, review in zip(mask, reviews, strict=True):
            if review.unannotated_labels:
                row[:] = [label in review.unannotated_labels for label in self.labels]
        return mask

    def compute_coverage(self) -> CoverageReport:
        batches = self.iter_batches(np.arange(self.pool_size), "Matching", batch_tokens=500_000)
        entries = [*self.source.get_terms(), *self.source.get_patterns()]
        entry_labels = self._matching_pipeline.dictionary.entry_labels
        return compute_coverage(
            ((batch.tokens, batch.matches) for _, batch in batches), entries, entry_labels, self.labels
        )

    def match_texts(self, texts: Sequence[str]) -> list[list[Span]]:
        """Return the unambiguous dictionary matches of each text."""
        from crf_al.tagger import apply_predictors, predict_matches  # `weak-label` needs no tagger.

        (text_spans,) = apply_predictors(self.dictionary_pipeline, texts, self.settings.split, [predict_matches])
        return text_spans


def get_text_indices(reviews: Sequence[Review]) -> IntArray:
    return np.array([review.text_index for review in reviews], np.int64)


def list_annotations(reviews: Sequence[Review]) -> list[object]:
    """Return all that training depends on in `reviews`, as a part of a cache key."""
    return [(review.text_index, review.spans, sorted(review.unannotated_labels)) for review in reviews]


def _analyze_shard(settings: Settings, texts: Sequence[str]) -> Arrays:
    return load_language(settings.language, settings.analyzer).analyse(texts).to_arrays()
