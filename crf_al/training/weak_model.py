"""The weak model: a CRF that is trained on the dictionary's partial labels alone."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from msgspec.structs import replace

from crf_al.arrays import BoolArray, FloatArray, IntArray, sum_in_ranges
from crf_al.config import PartialLabelConfig, WeakModelConfig
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.adagrad import AdagradSolver
from crf_al.models.crf.decoder import Decoder
from crf_al.models.crf.inference import Lattice, PackedSequences
from crf_al.models.crf.spans import BEGIN_TAGS, OUTSIDE_TAG
from crf_al.models.crf.weights import PartialLabels, TrainingData, Weights
from crf_al.pipeline import Pipeline, TextBatch
from crf_al.training.corpus import Corpus
from crf_al.training.sharding import split_into_shards, train_on_shards
from crf_al.weak_supervision.match_features import MATCH_EXTRACTOR, build_match_weights
from crf_al.weak_supervision.partial_labels import build_partial_labels, find_name_candidates

_OUTSIDE_BIAS_GRID = np.arange(0, 8, 0.5).tolist()


def compute_weak_labels(
    pipeline: Pipeline, batch: TextBatch, config: PartialLabelConfig
) -> tuple[PartialLabels, BoolArray]:
    """Return the partial labels of the batch, and which tokens are name candidates."""
    statistics = pipeline.statistics
    assert statistics is not None
    words = batch.tokens.get_column(pipeline.language.unit_column)
    name_fractions = statistics.name_fractions[statistics.find_rows(words.values)][words.ids]
    is_name_label = pipeline.dictionary.is_name_label
    is_name_candidate = find_name_candidates(batch.tokens, batch.matches, name_fractions, is_name_label, config)
    return build_partial_labels(
        batch.tokens, batch.matches, is_name_candidate, is_name_label, config
    ), is_name_candidate


def build_initial_weights(pipeline: Pipeline, keys: IntArray, dense_count: int, config: WeakModelConfig) -> Weights:
    """Return weights that prefer O, and that prefer continuing an entity to starting an adjacent one."""
    constraints = pipeline.constraints
    weights = HashedWeights.from_outside_bias(len(pipeline.labels), 1).select_features(keys, dense_count)
    weights.transitions[1:, BEGIN_TAGS] = config.adjacent_entity_score
    weights.transitions[~constraints.allowed_start_tags & constraints.allowed_transitions] = config.continuation_score
    return weights


def train_weak_model(corpus: Corpus, decoder: Decoder) -> tuple[HashedWeights, float]:
    """Train a CRF on the dictionary's partial labels and return `(weights, outside_tag_bias)`.

    `outside_tag_bias` is the smallest O-tag bias in [0, 7.5] that limits predicted spans outside
    matches and name candidates to `config.max_unmatched_span_ratio` times the match count.
    """
    config = corpus.config.weak_model
    pipeline = corpus.statistics_pipeline
    text_indices = corpus.sample_texts(config.sample_tokens)
    if corpus.count_tokens(text_indices).sum() * pipeline.constraints.tag_count > config.large_sample_emissions:
        config = replace(config, solver=replace(config.solver, epochs=config.large_sample_epochs))
    batches = list(map(corpus.get_batch, split_into_shards(corpus, text_indices)))
    model = train_on_shards(partial(_train_shard, pipeline, config, corpus.settings.seed), batches, corpus.jobs)

    batch = corpus.get_batch(corpus.truncate_to_tokens(text_indices, config.outside_bias_tokens))
    match_model = build_match_weights(len(pipeline.labels)) * config.dictionary_match_weight
    table = replace(pipeline.extract_features(batch), extractors=[*pipeline.text_extractors, MATCH_EXTRACTOR])
    packing = PackedSequences.from_offsets(batch.tokens.text_offsets)
    emissions = table.prepare_scoring(model.keys, packing.token_indices)(model.weights)
    emissions += table.prepare_scoring(match_model.keys, packing.token_indices)(match_model.weights)
    lattice = Lattice(emissions, model.weights.transitions, pipeline.constraints, packing)
    _, is_name_candidate = compute_weak_labels(pipeline, batch, config.partial_labels)
    is_match_or_name = is_name_candidate | batch.matches.select_accepted().to_mask(len(batch.tokens))
    max_unmatched_spans = math.ceil(config.max_unmatched_span_ratio * len(batch.matches.select_unambiguous()))
    return model, _search_outside_bias(lattice, decoder, is_match_or_name, max_unmatched_spans)


def _train_shard(pipeline: Pipeline, config: WeakModelConfig, seed: int, batch: TextBatch) -> HashedWeights:
    table = pipeline.extract_features(batch, use_dictionary_features=False)
    dense_scale = np.float32(config.dense_feature_scale)
    table = replace(
        table, dense_blocks=[replace(block, vectors=block.vectors * dense_scale) for block in table.dense_blocks]
    )
    features = table.build_matrix(table.keys)
    labels, _ = compute_weak_labels(pipeline, batch, config.partial_labels)
    matched_texts = batch.tokens.text_indices[batch.matches.select_accepted().token_starts]
    has_match = np.bincount(matched_texts, minlength=len(batch.texts)) > 0
    weights = AdagradSolver(config.solver).fit_weights(
        TrainingData(features, labels, pipeline.constraints),
        sample_weight=np.where(has_match, 1, config.unmatched_text_weight),
        initial_weights=build_initial_weights(pipeline, table.keys, features.dense.shape[1], config),
        seed=seed,
    )
    model = HashedWeights(table.keys, weights._replace(projection=weights.projection * dense_scale))
    return model.prune_weights(config.pruning_threshold * math.sqrt(pipeline.constraints.tag_count))


def _search_outside_bias(
    lattice: Lattice, decoder: Decoder, is_match_or_name: BoolArray, max_unmatched_spans: int
) -> float:
    """Return the smallest bias at which at most `max_unmatched_spans` predicted spans have no supported token."""
    for bias in _OUTSIDE_BIAS_GRID:
        emissions: FloatArray = lattice.emissions.copy()
        emissions[:, OUTSIDE_TAG] += bias
        spans = decoder.decode_spans(replace(lattice, emissions=emissions))
        if (
            np.count_nonzero(sum_in_ranges(is_match_or_name, spans.token_starts, spans.token_ends) == 0)
            <= max_unmatched_spans
        ):
            break
    return float(bias)
