"""From texts to tokens, matches and features: everything in a tagger except its weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise, repeat
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al import archive
from crf_al.arrays import Array, Arrays, IntArray
from crf_al.features.corpus_statistics import CorpusStatistics
from crf_al.features.extractor import Conjunction, Extractor, TokenContext
from crf_al.features.gazetteer import GazetteerFeatures
from crf_al.features.matrix import DenseBlock, FeatureTable
from crf_al.languages import Language, load_language
from crf_al.models.crf.spans import PredictedSpans, TokenSpans, TransitionConstraints
from crf_al.normalization import TextNormalizer
from crf_al.schemas import Settings
from crf_al.sentences import collect_boundary_keys
from crf_al.text import DictionaryEntry, Span
from crf_al.tokens import UNIT, WORD, Tokens
from crf_al.weak_supervision.aggregation import CompiledDictionary, Matches, aggregate_matches
from crf_al.weak_supervision.match_features import MATCH_EXTRACTOR, build_match_column
from crf_al.weak_supervision.sources import PatternSource, TermSource
from crf_al.weak_supervision.term_features import TERM_EXTRACTOR, build_term_column
from crf_al.weak_supervision.variant_trie import Respellings

if TYPE_CHECKING:
    from crf_al.cache import ArrayCache
    from crf_al.config import Config
    from crf_al.encoders.model_spec import EncoderSpec
    from crf_al.encoders.token_vectors import EncoderFeatures

_MAX_SYLLABLES_PER_WORD = 6
_CONCEPT_FIELD_COUNT = len(Span._fields) - 4


class TextBatch(Struct, frozen=True):
    """Some texts with their tokens and dictionary matches."""

    texts: Sequence[str]
    tokens: Tokens
    matches: Matches
    cache: ArrayCache | None = None
    """The project's cache for encoder vectors, if these are the project's texts."""


class Pipeline(Struct, frozen=True, kw_only=True, dict=True):
    language_name: str
    analyzer: str | None
    labels: Sequence[str]
    dictionary: CompiledDictionary
    gazetteer: GazetteerFeatures
    statistics: CorpusStatistics | None = None
    """If None, the features are Park and Kim's: the language's own and the gazetteer's, all with the value 1."""
    encoder: EncoderFeatures | None = None
    normalizer: TextNormalizer | None = None
    """None in a model file of format 1."""

    @classmethod
    def compile_dictionary(
        cls,
        settings: Settings,
        labels: Sequence[str],
        terms: Sequence[DictionaryEntry],
        patterns: Sequence[DictionaryEntry],
        corpus_tokens: Tokens,
        config: Config,
        term_tokens: Tokens | None = None,
    ) -> Pipeline:
        """Return a pipeline without statistics or a normalizer, whose noise filters are fitted to `corpus_tokens`.

        `term_tokens` spares tokenizing `terms`, if the caller has done that.
        """
        from crf_al.weak_supervision.noise_filters import fit_noise_filters  # Tagging does not load the config.

        language = load_language(settings.language, settings.analyzer)
        label_indices = {label: index for index, label in enumerate(labels)}

        def encode_labels(entries: Sequence[DictionaryEntry]) -> IntArray:
            return np.array([label_indices[entry.label] for entry in entries], np.int16)

        term_strings = [entry.term for entry in terms]
        if term_tokens is None:
            term_tokens = language.split(term_strings)
        respellings = Respellings.from_acronyms(term_strings, language.split)
        term_source, is_name_label = fit_noise_filters(
            TermSource.from_terms(term_tokens, encode_labels(terms), respellings),
            corpus_tokens,
            label_count=len(labels),
            common_words=language.common_words,
            max_frequency=settings.max_frequency,
            config=config.syllabic_noise_filters if language.syllabic else config.noise_filters,
        )
        pattern_source = PatternSource(
            patterns=[entry.term for entry in patterns], entry_labels=encode_labels(patterns)
        )
        max_word_tokens = _MAX_SYLLABLES_PER_WORD if language.syllabic else 1
        max_label_count = len(labels) if settings.method == "classic" else config.max_gazetteer_labels
        return cls(
            language_name=settings.language,
            analyzer=settings.analyzer,
            labels=labels,
            dictionary=CompiledDictionary(
                terms=term_source,
                patterns=pattern_source,
                is_name_label=is_name_label,
                boundary_keys=collect_boundary_keys(term_strings),
            ),
            gazetteer=GazetteerFeatures.from_terms(
                term_tokens, term_source.entry_labels, max_word_tokens, max_label_count
            ),
        )

    @property
    def language(self) -> Language:
        return load_language(self.language_name, self.analyzer)

    @cached_property
    def constraints(self) -> TransitionConstraints:
        return TransitionConstraints.from_label_count(len(self.labels))

    @cached_property
    def text_extractors(self) -> list[Extractor | Conjunction]:
        """The extractors that do not use the dictionary. A model of the dictionary's labels would copy the others."""
        statistics_extractors = self.statistics.build_extractors(self.language.unit_column) if self.statistics else []
        return [*self.language.extractors, *statistics_extractors]

    @cached_property
    def extractors(self) -> list[Extractor | Conjunction]:
        step = WORD if self.language.syllabic else 0
        extractors = [*self.text_extractors, *self.gazetteer.build_extractors(self.language.word_column, step)]
        if self.statistics is None:
            return [replace(extractor, weight=1.0) for extractor in extractors]
        return [*extractors, TERM_EXTRACTOR, MATCH_EXTRACTOR]

    def build_batch(self, texts: Sequence[str], tokens: Tokens, cache: ArrayCache | None = None) -> TextBatch:
        """Match the dictionary against analyzed texts."""
        return TextBatch(texts, tokens, aggregate_matches(self.dictionary.sources, texts, tokens), cache)

    def prepare_texts(self, texts: Sequence[str]) -> TextBatch:
        """Analyze and match new texts, after normalizing their letter case and closing punctuation to the corpus."""
        tokens = self.language.analyse(texts)
        if self.normalizer is None:
            return self.build_batch(texts, tokens)
        if not self.language.syllabic:
            tokens = self.normalizer.restore_case(tokens, self.dictionary.terms)
        return TextBatch(texts, *self.normalizer.strip_closing_marks(tokens, self.build_batch(texts, tokens).matches))

    def extract_features(self, batch: TextBatch, *, use_dictionary_features: bool = True) -> FeatureTable:
        context = TokenContext(batch.tokens)
        context.add_column(MATCH_EXTRACTOR.column, build_match_column(batch.matches, len(batch.tokens)))
        context.add_column(TERM_EXTRACTOR.column, build_term_column(batch.tokens, batch.matches))
        dense_blocks = []
        # A BiLSTM's states are the only dense features of its model.
        if self.statistics and not (self.encoder and self.encoder.lstm_weights):
            step = UNIT if self.language.syllabic else 0
            dense_blocks += self.statistics.build_dense_blocks(context, self.language.unit_column, step)
        if self.encoder:
            dense_blocks.append(
                DenseBlock(np.arange(len(batch.tokens)), self.encoder.compute_features(batch.tokens, batch.cache))
            )
        return FeatureTable(context, self.extractors if use_dictionary_features else self.text_extractors, dense_blocks)

    def to_arrays(self) -> Arrays:
        """Return the arrays of the model file. The other fields go into its header."""
        return archive.flatten_groups(
            {
                "labeller": self.dictionary.to_arrays(),
                "parts": {"facts": self.gazetteer.packed_keys},
                "statistics": self.statistics.to_arrays() if self.statistics else {},
                "normalizer": self.normalizer.to_arrays() if self.normalizer else {},
                "encoder": {"scaling": self.encoder.standardization} if self.encoder else {},
                "lstm": self.encoder.lstm_weights if self.encoder else {},
            }
        )

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, Array],
        *,
        language_name: str,
        analyzer: str | None,
        labels: Sequence[str],
        patterns: list[str],
        encoder_spec: EncoderSpec | None = None,
    ) -> Pipeline:
        statistics_arrays = archive.select_group(arrays, "statistics")
        normalizer_arrays = archive.select_group(arrays, "normalizer")
        encoder = None
        if encoder_spec:
            from crf_al.encoders.token_vectors import EncoderFeatures

            encoder_spec.find_directory()  # A missing encoder is reported when the model loads, not when it tags.
            lstm_weights = archive.select_group(arrays, "lstm")
            encoder = EncoderFeatures(
                spec=encoder_spec, standardization=arrays["encoder/scaling"], lstm_weights=lstm_weights
            )
        return cls(
            language_name=language_name,
            analyzer=analyzer,
            labels=labels,
            dictionary=CompiledDictionary.from_arrays(archive.select_group(arrays, "labeller"), patterns),
            gazetteer=GazetteerFeatures(arrays["parts/facts"]),
            statistics=CorpusStatistics.from_arrays(statistics_arrays) if statistics_arrays else None,
            encoder=encoder,
            normalizer=TextNormalizer.from_arrays(normalizer_arrays) if normalizer_arrays else None,
        )


def convert_to_character_spans(
    tokens: Tokens,
    token_spans: TokenSpans,
    labels: Sequence[str],
    text_starts: IntArray | None = None,
    record_offsets: IntArray | slice = slice(None),
) -> list[list[Span]]:
    """Return the spans of each text, with `text_starts` added to their offsets. `token_spans` must be sorted.

    With `record_offsets`, list r has the spans of the texts from `record_offsets[r]` to `record_offsets[r + 1]`.
    """
    shifts = 0 if text_starts is None else text_starts[tokens.text_indices[token_spans.token_starts]]
    starts = (tokens.starts[token_spans.token_starts] + shifts).tolist()
    ends = (tokens.ends[token_spans.token_ends - 1] + shifts).tolist()
    scores = token_spans.probabilities if isinstance(token_spans, PredictedSpans) else np.ones(len(token_spans))
    label_names = map(labels.__getitem__, token_spans.labels.tolist())
    rounded_scores = scores.astype(np.float64).round(4).tolist()
    rows = zip(starts, ends, label_names, rounded_scores, *map(repeat, [None] * _CONCEPT_FIELD_COUNT), strict=False)
    spans = list(map(tuple.__new__, repeat(Span), rows))  # Unlike `Span(...)`, this runs no Python code.
    span_offsets = token_spans.token_starts.searchsorted(tokens.text_offsets[record_offsets]).tolist()
    return [spans[start:end] for start, end in pairwise(span_offsets)]


def convert_to_token_spans(tokens: Tokens, text_spans: Sequence[Sequence[Span]], labels: Sequence[str]) -> TokenSpans:
    """Widen the sorted spans of each text to whole tokens. A token that two spans share goes to the first one."""
    label_indices = {label: index for index, label in enumerate(labels)}
    rows = [
        (text_index, span.start, span.end, label_indices[span.label])
        for text_index, spans in enumerate(text_spans)
        for span in spans
    ]
    text_indices, starts, ends, span_labels = np.array(rows, np.int64).reshape(-1, 4).T
    token_starts, token_ends = tokens.find_covering_tokens(text_indices, starts, ends)
    token_starts[1:] = np.maximum(token_starts[1:], token_ends[:-1])
    token_spans = TokenSpans(token_starts=token_starts, token_ends=token_ends, labels=span_labels)
    return token_spans.select_rows(token_ends > token_starts)
