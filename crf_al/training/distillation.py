"""Knowledge distillation: training an ordinary CRF on the spans that a slower tagger predicts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from crf_al.arrays import look_up_values
from crf_al.config import EncoderConfig
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.adagrad import AdagradSolver
from crf_al.models.crf.weights import PartialLabels, TrainingData
from crf_al.pipeline import TextBatch, convert_to_token_spans
from crf_al.tagger import Tagger
from crf_al.text import Span
from crf_al.training.augmentation import augment_by_entity_replacement
from crf_al.training.stacked import HashedFeatures


def distill_tagger(
    student: Tagger, batch: TextBatch, teacher_spans: Sequence[Sequence[Span]], config: EncoderConfig, seed: int
) -> Tagger:
    """Train `student` further on the teacher's spans of each text. A small batch is augmented first."""
    pipeline = student.pipeline
    constraints = pipeline.constraints
    copy_count = min(config.max_augmented_copies, config.distillation_tokens // max(len(batch.tokens), 1) - 1)
    spans = convert_to_token_spans(batch.tokens, teacher_spans, pipeline.labels)
    augmented_batch, source_indices = augment_by_entity_replacement(
        pipeline, batch, spans, copy_count, np.random.default_rng(seed)
    )
    features = HashedFeatures.from_table(pipeline.extract_features(augmented_batch))
    labels = PartialLabels.from_tags(spans.to_tags(len(batch.tokens))[source_indices], constraints.tag_count)
    initial_weights = features.select_weights(student.model)
    weights = AdagradSolver(config.distillation_solver).fit_weights(
        TrainingData(features.matrix, labels, constraints), initial_weights=initial_weights, seed=seed
    )
    model = student.model + HashedWeights(features.keys, weights.subtract_weights(initial_weights))

    # No review is held out from the teacher, so the student is calibrated on the teacher's probabilities.
    original_features = replace(features.matrix, offsets=batch.tokens.text_offsets)
    predictions = student.decoder.decode_spans(original_features.build_lattice(weights, constraints))
    teacher_scores = np.array([span.score for text_spans in teacher_spans for span in text_spans])
    targets = look_up_values(spans.compute_keys(), teacher_scores, predictions.compute_keys(), 0)
    decoder = student.decoder.fit_calibration(predictions.probabilities, targets)
    return Tagger(pipeline, model.prune_weights(config.distillation_pruning_threshold), decoder)
