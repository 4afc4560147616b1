"""The tagger: texts in, spans out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

import msgspec
import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from crf_al import archive, limits, parallel
from crf_al.arrays import Array, Arrays, IntArray, partition_by_size
from crf_al.document_context import DocumentContext
from crf_al.encoders.model_spec import EncoderSpec
from crf_al.errors import InputError
from crf_al.features.emission_cache import EmissionCache
from crf_al.features.extractor import hash_strings
from crf_al.features.matrix import HashedWeights
from crf_al.languages import select_analyzer
from crf_al.models.crf.decoder import Decoder
from crf_al.models.crf.inference import Lattice, PackedSequences
from crf_al.models.crf.spans import PredictedSpans, SpanCandidates, TokenSpans, TransitionConstraints, count_tags
from crf_al.pipeline import Pipeline, TextBatch, convert_to_character_spans
from crf_al.schemas import Settings
from crf_al.sentences import split_texts
from crf_al.text import DictionaryEntry, Span, convert_to_list, make_term_key
from crf_al.version import __version__
from crf_al.weak_supervision.term_features import remove_rejected_spans

if TYPE_CHECKING:
    from crf_al.dictionary import Dictionary
    from crf_al.linking import Linker

Result = TypeVar("Result")
MatchMode = Literal["features", "force", "only"]
"""Whether dictionary matches are features of the model, override it, or replace it."""
Predictor = Callable[[TextBatch, IntArray], TokenSpans]
"""A function of a batch of segments and the record id of each."""

MODEL_FORMAT = "crfal-model"
MODEL_FORMAT_VERSION = 2
"""Format 2 only adds arrays and header keys. A file of format 1 lacks them, and so tags as it always did."""
BATCH_CHARACTERS = 600_000
"""Texts are tagged in batches of this size, which bounds the memory. Each distinct word costs time once per batch."""
_ENCODER_BATCH_CHARACTERS = 200_000


class _DecoderHeader(TypedDict):
    threshold: float | None
    slope: float
    shift: float


class _ModelHeader(Struct, kw_only=True, omit_defaults=True):
    """The schema of `header.json` in a model file."""

    format: str
    version: int
    written_by: str
    language: str
    analyzer: str | None
    labels: list[str]
    patterns: list[str]
    encoder: EncoderSpec | None = None
    decoder: _DecoderHeader
    split: bool
    uses_document_context: bool = False
    match_mode: MatchMode = "features"
    untrained_label_count: int = 0
    metadata: dict[str, Any] = field(name="about")


class Tagger(Struct, frozen=True, dict=True):
    """A trained tagger. It needs no project, and may be shared between threads."""

    pipeline: Pipeline
    model: HashedWeights
    decoder: Decoder
    always_split: bool = False
    """Whether every text is split into sentences, or only long ones."""
    reviewed_entity_hashes: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Sorted. An evaluation uses them to tell which entities are unseen."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """The training "method" and the number of "reviews"."""
    rejected_term_keys: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The texts and labels that the tagger never returns, from `compute_term_keys`."""
    reviewed_text_keys: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The `compute_variant_key` of each review that it was trained on. An evaluation excludes those texts."""
    uses_document_context: bool = False
    linker: Linker | None = None
    """None if neither the dictionary nor the reviews have concept ids."""
    match_mode: MatchMode = "features"

    @property
    def labels(self) -> list[str]:
        return list(self.pipeline.labels)

    @property
    def untrained_labels(self) -> list[str]:
        """The labels that `with_dictionary` added. The model has no weights for them."""
        return self.labels[len(self.model.weights.transitions) // 2 :]

    def tag(self, text: str) -> list[Span]:
        """Return the entities of one text, in order."""
        return self.tag_many([text])[0]

    def tag_many(self, texts: Iterable[str], jobs: int | None = None) -> list[list[Span]]:
        """Return the entities of each text. This is much faster than a loop over `tag`; `jobs` limits its threads."""
        texts = texts if isinstance(texts, str) else convert_to_list(texts, missing_value="")
        (text_spans,) = apply_predictors(
            self.pipeline, texts, self.always_split, [partial(self.predict_spans, jobs=jobs)]
        )
        return self.link_spans(texts, text_spans)

    def link_spans(self, texts: Sequence[str], text_spans: list[list[Span]]) -> list[list[Span]]:
        """Return the spans of each text with their concept fields, if the tagger has concept ids."""
        return list(map(self.linker.link_spans, texts, text_spans)) if self.linker else text_spans

    @classmethod
    def from_dictionary(cls, dictionary: Dictionary, language: str = "en", analyzer: str | None = None) -> Tagger:
        """Return a tagger that needs no training: it outputs the unambiguous matches, with their concepts."""
        from crf_al.linking import Linker
        from crf_al.runtime_dictionary import compile_without_corpus

        labels = dictionary.labels
        if not labels:
            raise InputError("The dictionary has no terms and no patterns. Give at least one.")
        settings = Settings(language=language, analyzer=analyzer or select_analyzer(language))
        return cls(
            compile_without_corpus(settings, labels, dictionary.terms, dictionary.patterns),
            HashedWeights.create_empty(count_tags(len(labels))),
            Decoder(threshold=None),
            metadata={"method": "dictionary", "reviews": 0},
            linker=Linker.from_entries(labels, dictionary.terms, dictionary.patterns),
            match_mode="only",
        )

    def with_dictionary(self, dictionary: Dictionary, *, keep_patterns: bool = False) -> Tagger:
        """Return a tagger with the same weights, and the terms, patterns and concepts of `dictionary`.

        With `keep_patterns`, it has this tagger's patterns too. A label that the model lacks is tagged by its matches.
        """
        from crf_al.linking import Linker
        from crf_al.runtime_dictionary import compile_without_corpus, resolve_entry_labels

        entries, labels = resolve_entry_labels([*dictionary.terms, *dictionary.patterns], self.labels)
        terms = entries[: len(dictionary.terms)]
        patterns = entries[len(dictionary.terms) :]
        linked_patterns = list(patterns)
        if keep_patterns:
            source = self.pipeline.dictionary.patterns
            patterns += map(DictionaryEntry, source.patterns, [labels[label] for label in source.entry_labels])
            linked_patterns += self.linker.patterns if self.linker else ()
        method = "stacked" if self.pipeline.statistics else "classic"
        settings = Settings(language=self.pipeline.language_name, analyzer=self.pipeline.analyzer, method=method)
        reviewed_entries = self.linker.get_reviewed_entries() if self.linker else []
        return replace(
            self,
            pipeline=compile_without_corpus(settings, labels, terms, patterns, self.pipeline),
            linker=Linker.from_entries(labels, terms, linked_patterns, reviewed_entries),
        )

    def with_forced_matches(self) -> Tagger:
        """Return a tagger that outputs every unambiguous match, and the model's spans that overlap none."""
        return self if self.match_mode == "only" else replace(self, match_mode="force")

    def predict_spans(
        self,
        batch: TextBatch,
        record_ids: IntArray | None = None,
        *,
        jobs: int | None = None,
        max_group_emissions: int = 500_000,
    ) -> PredictedSpans:
        """Return the spans sorted by first token. Without `record_ids`, each text of the batch is a record.

        Texts of similar length are decoded together, in groups whose emissions fit the CPU cache.
        """
        if self.match_mode == "features" and not self.untrained_labels:
            spans = self._predict_with_model(batch, record_ids, jobs, max_group_emissions)
            return remove_rejected_spans(batch.tokens, spans, self.rejected_term_keys)
        matches = batch.matches.select_unambiguous()
        if self.match_mode == "features":
            matches = matches.select_rows(matches.labels >= len(self.labels) - len(self.untrained_labels))
        spans = PredictedSpans.from_keys(matches.compute_keys(), probabilities=np.ones(len(matches)))
        if self.match_mode != "only":
            spans = PredictedSpans.concatenate_rows(
                [spans, self._predict_with_model(batch, record_ids, jobs, max_group_emissions)]
            )
        spans = remove_rejected_spans(batch.tokens, spans, self.rejected_term_keys)
        return spans.remove_overlaps(np.zeros(len(spans)))  # Of equal priorities, the earlier row wins.

    def _predict_with_model(
        self, batch: TextBatch, record_ids: IntArray | None, jobs: int | None, max_group_emissions: int
    ) -> PredictedSpans:
        if not self.uses_document_context:
            text_order = batch.tokens.text_lengths.argsort(kind="stable")
            spans = PredictedSpans.concatenate_rows(
                self._map_lattices(self.decoder.decode_spans, text_order, batch, jobs, max_group_emissions)
            )
            return spans.select_rows(spans.token_starts.argsort())
        context = build_document_context(self.pipeline, batch, record_ids)
        # Documents get their own groups, because decoding alternatives would slow down the single sentences.
        text_order = (batch.tokens.text_lengths + len(batch.tokens) * context.is_in_document).argsort(kind="stable")
        candidates = SpanCandidates.concatenate_rows(
            self._map_lattices(
                partial(context.decode_candidates, self.decoder), text_order, batch, jobs, max_group_emissions
            )
        )
        return context.select_spans(remove_rejected_spans(batch.tokens, candidates, self.rejected_term_keys))

    def _map_lattices(
        self,
        function: Callable[[Lattice], Result],
        text_order: IntArray,
        batch: TextBatch,
        jobs: int | None,
        max_group_emissions: int,
    ) -> list[Result]:
        """Apply `function` to the lattice of each group of texts that are consecutive in `text_order`."""
        tokens = batch.tokens
        constraints = self._constraints
        emission_summands = self._emission_cache.compute_summands(self.pipeline.extract_features(batch))

        def apply_to_texts(text_indices: IntArray) -> Result:
            packing = PackedSequences(tokens.text_offsets[text_indices], tokens.text_lengths[text_indices])
            emissions = emission_summands.sum_scores(packing.token_indices)
            return function(Lattice(emissions, self.model.weights.transitions, constraints, packing))

        if len(tokens) * constraints.tag_count <= max_group_emissions:
            return [apply_to_texts(text_order)]
        groups = partition_by_size(tokens.text_lengths[text_order] * constraints.tag_count, max_group_emissions)
        return parallel.map_in_threads(apply_to_texts, [text_order[group] for group in groups], jobs)

    @cached_property
    def _constraints(self) -> TransitionConstraints:
        return TransitionConstraints.from_label_count(len(self.labels) - len(self.untrained_labels))

    @cached_property
    def _emission_cache(self) -> EmissionCache:
        return EmissionCache(self.model, self.pipeline.extractors)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the contents of the model file, without the caches."""
        return Tagger.from_arrays, self.to_arrays()

    def to_arrays(self) -> tuple[dict[str, Any], Arrays]:
        """Return the header and the arrays of the model file."""
        pipeline = self.pipeline
        header = _ModelHeader(
            format=MODEL_FORMAT,
            version=MODEL_FORMAT_VERSION,
            written_by=__version__,
            language=pipeline.language_name,
            analyzer=pipeline.analyzer,
            labels=list(pipeline.labels),
            patterns=pipeline.dictionary.patterns.patterns,
            encoder=pipeline.encoder.spec if pipeline.encoder else None,
            decoder={"threshold": self.decoder.threshold, "slope": self.decoder.slope, "shift": self.decoder.intercept},
            split=self.always_split,
            uses_document_context=self.uses_document_context,
            match_mode=self.match_mode,
            untrained_label_count=len(self.untrained_labels),
            metadata=dict(self.metadata),
        )
        model_arrays = archive.flatten_groups(
            {"model": self.model.to_arrays(), "linker": self.linker.to_arrays() if self.linker else {}}
        )
        key_arrays = {
            "seen": self.reviewed_entity_hashes,
            "rejected_terms": self.rejected_term_keys,
            "reviewed_texts": self.reviewed_text_keys,
        }
        return msgspec.to_builtins(header), pipeline.to_arrays() | model_arrays | key_arrays

    @classmethod
    def from_arrays(cls, header_fields: Mapping[str, Any], arrays: Mapping[str, Array]) -> Tagger:
        header = msgspec.convert(header_fields, _ModelHeader)
        pipeline = Pipeline.from_arrays(
            arrays,
            language_name=header.language,
            analyzer=header.analyzer,
            labels=header.labels,
            patterns=header.patterns,
            encoder_spec=header.encoder,
        )
        model = HashedWeights.from_arrays(archive.select_group(arrays, "model"))
        tag_count = count_tags(len(header.labels) - header.untrained_label_count)
        if model.weights.state.shape != (len(model.keys), tag_count):
            raise ValueError("its weights do not fit its labels")
        decoder = Decoder(
            threshold=header.decoder["threshold"], slope=header.decoder["slope"], intercept=header.decoder["shift"]
        )
        linker = None
        if linker_arrays := archive.select_group(arrays, "linker"):
            from crf_al.linking import Linker  # Most models have no concept ids.

            linker = Linker.from_arrays(linker_arrays, header.labels)
        return cls(
            pipeline,
            model,
            decoder,
            always_split=header.split,
            reviewed_entity_hashes=arrays["seen"],
            metadata=header.metadata,
            rejected_term_keys=arrays.get("rejected_terms", np.zeros(0, np.int64)),
            reviewed_text_keys=arrays.get("reviewed_texts", np.zeros(0, np.int64)),
            uses_document_context=header.uses_document_context,
            linker=linker,
            match_mode=header.match_mode,
        )

    def save(self, path: str | Path) -> None:
        archive.write_archive(Path(path), *self.to_arrays())

    @classmethod
    def load(cls, path: str | Path) -> Tagger:
        """Read a model file. Nothing in it is executed."""
        try:
            header, arrays = archive.read_archive(Path(path))
            if header["format"] != MODEL_FORMAT:
                raise ValueError("it is another kind of file")
            if header["version"] > MODEL_FORMAT_VERSION:
                raise InputError(
                    f"{path} was written by crfal {header['written_by']} in model format {header['version']}, "
                    f"and crfal {__version__} reads up to format {MODEL_FORMAT_VERSION}. Upgrade crfal."
                )
            return cls.from_arrays(header, arrays)
        except InputError:
            raise
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}. Give the model file that `crfal train --out` wrote."
            ) from error
        except (archive.CorruptArchiveError, msgspec.ValidationError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is truncated, corrupt or not a crfal model ({error}). Copy it again, or run `crfal train`."
            ) from error


def build_document_context(pipeline: Pipeline, batch: TextBatch, record_ids: IntArray | None) -> DocumentContext:
    if record_ids is None:
        record_ids = np.arange(len(batch.texts))
    return DocumentContext(batch.texts, batch.tokens, record_ids, pipeline.dictionary.is_name_label)


def predict_matches(batch: TextBatch, record_ids: IntArray) -> TokenSpans:
    """The predictor that uses the dictionary alone."""
    return batch.matches.select_unambiguous()


def apply_predictors(
    pipeline: Pipeline, texts: Iterable[str], always_split: bool, predictors: Sequence[Predictor]
) -> list[list[list[Span]]]:
    """Return the spans of each predictor for each text. The texts are segmented, analyzed and matched only once."""
    if isinstance(texts, str):
        raise InputError("tag_many takes a list of texts. For one text, call tag.")
    texts = list(texts)
    limits.validate_texts(texts)
    segments, text_indices, segment_starts = split_texts(texts, always_split, pipeline.dictionary.is_boundary_in_term)
    predictions: list[list[list[Span]]] = [[] for _ in predictors]
    record_ids = np.array(text_indices, np.int64)
    segment_offsets = record_ids.searchsorted(np.arange(len(texts) + 1))
    batch_characters = _ENCODER_BATCH_CHARACTERS if pipeline.encoder else BATCH_CHARACTERS
    # A batch has whole records, because a record is the context of its segments.
    for records in partition_by_size(np.fromiter(map(len, texts), np.int64) + 1, batch_characters):
        part = slice(segment_offsets[records.start], segment_offsets[records.stop])
        if part.start == part.stop:
            for text_spans in predictions:
                text_spans += ([] for _ in texts[records])
            continue
        record_offsets = segment_offsets[records.start : records.stop + 1] - part.start
        batch = pipeline.prepare_texts(segments[part])
        for text_spans, predict in zip(predictions, predictors, strict=True):
            token_spans = predict(batch, record_ids[part])
            text_spans += convert_to_character_spans(
                batch.tokens, token_spans, pipeline.labels, np.array(segment_starts[part]), record_offsets
            )
    return predictions


def hash_entities(entities: Iterable[str]) -> IntArray:
    return hash_strings(list(map(make_term_key, entities)))
