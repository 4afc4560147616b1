"""Training on the label model's output, so that the tagger needs no label source at tagging time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al import archive
from crf_al.arrays import Array, Arrays, BoolArray, FloatArray, IntArray, compute_logit
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.adagrad import AdagradSolver
from crf_al.models.crf.decoder import Decoder
from crf_al.models.crf.inference import Lattice
from crf_al.models.crf.spans import OUTSIDE_TAG, get_tag_labels
from crf_al.models.crf.weights import PartialLabels, TrainingData, Weights
from crf_al.pipeline import Pipeline, TextBatch
from crf_al.schemas import Review
from crf_al.training.corpus import get_text_indices
from crf_al.training.label_sources import CorpusSources
from crf_al.weak_supervision.label_model import (
    ABSTAIN,
    SourceSpans,
    add_evidence,
    compute_consistency,
    fit_log_ratios,
)

_MAX_CONSISTENCY = 0.95
_CONSISTENCY_PSEUDO_COUNT = 4


class SourceModel(Struct, frozen=True, kw_only=True):
    """A fitted label model, and `update`: what the dictionary's model gains from training on its output."""

    prior: HashedWeights
    is_unknown_label: BoolArray
    """The labels about which `prior` knows nothing."""
    reviewed_counts: FloatArray
    """The reviewed tokens by source, its tag and the reviewed tag."""
    log_ratios: FloatArray
    update: HashedWeights

    def build_lattice(self, pipeline: Pipeline, batch: TextBatch, sources: Sequence[SourceSpans]) -> Lattice:
        """Return the label model's scores for `batch`, given the sources' spans in it."""
        features = pipeline.extract_features(batch).build_matrix(self.prior.keys)
        lattice = features.build_lattice(self.prior.weights, pipeline.constraints)
        _raise_unknown_labels(lattice, pipeline, batch, sources, self.is_unknown_label, self.reviewed_counts)
        return add_evidence(lattice, sources, self.log_ratios)

    def to_arrays(self) -> Arrays:
        label_model = {
            "is_unknown_label": self.is_unknown_label,
            "reviewed_counts": self.reviewed_counts,
            "log_ratios": self.log_ratios,
        }
        return label_model | archive.flatten_groups(
            {"prior": self.prior.to_arrays(), "update": self.update.to_arrays()}
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> SourceModel:
        return cls(
            prior=HashedWeights.from_arrays(archive.select_group(arrays, "prior")),
            is_unknown_label=arrays["is_unknown_label"],
            reviewed_counts=arrays["reviewed_counts"],
            log_ratios=arrays["log_ratios"],
            update=HashedWeights.from_arrays(archive.select_group(arrays, "update")),
        )


def train_source_model(
    sources: CorpusSources,
    pipeline: Pipeline,
    dictionary_model: HashedWeights,
    decoder: Decoder,
    sample_indices: IntArray,
    reviews: Sequence[Review],
) -> SourceModel:
    """Fit the label model on the reviews and on the unreviewed texts `sample_indices`, and train on the latter."""
    corpus = sources.corpus
    config = corpus.config.label_model
    review_batch, gold_spans = corpus.get_review_batch(reviews)
    text_indices = np.append(get_text_indices(reviews), sample_indices)
    batch = corpus.get_batch(text_indices)
    source_spans = sources.find_spans(text_indices, batch)
    table = pipeline.extract_features(batch)
    features = table.build_matrix(table.keys)
    prior = dictionary_model * config.prior_scale
    prior_lattice = features.build_lattice(prior.select_features(table.keys), pipeline.constraints)
    prior_spans = decoder.decode_spans(replace(prior_lattice, emissions=prior_lattice.emissions.copy()))
    is_unknown_label = np.bincount(batch.matches.select_accepted().labels, minlength=len(corpus.labels)) == 0

    gold_tags = np.full(len(batch.tokens), ABSTAIN)
    is_complete = ~corpus.mask_unannotated_labels(reviews)[review_batch.tokens.text_indices].any(1)
    gold_tags[: len(review_batch.tokens)] = np.where(is_complete, gold_spans.to_tags(len(review_batch.tokens)), ABSTAIN)
    reviewed_counts = np.array(
        [_count_tag_pairs(source.to_tags(), gold_tags, pipeline.constraints.tag_count) for source in source_spans]
    )
    _raise_unknown_labels(prior_lattice, pipeline, batch, source_spans, is_unknown_label, reviewed_counts)
    log_ratios = fit_log_ratios(prior_lattice, source_spans, gold_tags, config)
    spans = decoder.decode_spans(add_evidence(prior_lattice, source_spans, log_ratios))

    # Training on the prior's own spans would only amplify its errors, so the update counts as far as they changed.
    change_fraction = len(np.setxor1d(spans.compute_keys(), prior_spans.compute_keys())) / max(len(spans), 1)
    update_weight = change_fraction**2 / (change_fraction**2 + config.half_weight_change_fraction**2)
    update = HashedWeights.create_empty(pipeline.constraints.tag_count)
    if update_weight >= config.min_update_weight:
        labels = PartialLabels.from_tags(spans.to_tags(len(batch.tokens)), pipeline.constraints.tag_count)
        initial_weights = dictionary_model.select_features(table.keys, features.dense.shape[1])
        weights = AdagradSolver(config.solver).fit_weights(
            TrainingData(features, labels, pipeline.constraints),
            sample_weight=np.arange(len(text_indices)) >= len(reviews),
            initial_weights=initial_weights,
            seed=corpus.settings.seed,
        )
        weight_changes = _restrict_to_source_labels(weights.subtract_weights(initial_weights), source_spans)
        update = HashedWeights(table.keys, weight_changes) * update_weight
    return SourceModel(
        prior=prior,
        is_unknown_label=is_unknown_label,
        reviewed_counts=reviewed_counts,
        log_ratios=log_ratios,
        update=update.prune_weights(config.pruning_threshold),
    )


def _restrict_to_source_labels(update: Weights, sources: Sequence[SourceSpans]) -> Weights:
    """Give each label that no source has the update of O, so that its odds against O stay those of the prior."""
    tags = np.arange(len(update.transitions))
    source_labels = np.concatenate([source.spans.labels for source in sources])
    tags[~np.isin(get_tag_labels(tags), source_labels)] = OUTSIDE_TAG
    return Weights(update.state.take(tags, 1), update.projection.take(tags, 1), update.transitions[np.ix_(tags, tags)])


def _count_tag_pairs(source_tags: IntArray, gold_tags: IntArray, tag_count: int) -> FloatArray:
    is_counted = (source_tags != ABSTAIN) & (gold_tags != ABSTAIN)
    pair_ids = source_tags[is_counted] * tag_count + gold_tags[is_counted]
    return np.bincount(pair_ids, minlength=tag_count**2).reshape(tag_count, tag_count).astype(np.float32)


def _raise_unknown_labels(
    lattice: Lattice,
    pipeline: Pipeline,
    batch: TextBatch,
    sources: Sequence[SourceSpans],
    is_unknown_label: BoolArray,
    reviewed_counts: FloatArray,
) -> None:
    """Give the tags of unknown labels a prior probability on each source's spans, in place.

    It is P(reviewed tag | the source's tag), smoothed towards the source's own tag by the source's consistency.
    """
    if not is_unknown_label.any():
        return
    token_indices = lattice.packing.token_indices
    word_ids = batch.tokens.get_column(pipeline.language.unit_column).ids
    best_scores = lattice.emissions.max(1, keepdims=True)
    is_unknown_tag = np.append(False, is_unknown_label.repeat(2))
    for source, pair_counts in zip(sources, reviewed_counts, strict=True):
        tags = source.to_tags()[token_indices]
        rows = np.flatnonzero(tags > OUTSIDE_TAG)
        counts = pair_counts[tags[rows]]
        totals = counts.sum(1, keepdims=True) + _CONSISTENCY_PSEUDO_COUNT
        consistency = compute_consistency(source, word_ids)[token_indices[rows]]
        counts[np.arange(len(rows)), tags[rows]] += _CONSISTENCY_PSEUDO_COUNT * consistency
        scores = best_scores[rows] + compute_logit(counts / totals * _MAX_CONSISTENCY)
        scores[(counts == 0) | ~is_unknown_tag] = -np.inf
        lattice.emissions[rows] = np.maximum(lattice.emissions[rows], scores)
