"""Token classifiers, which score each token for each label against the rest, and the IO labels that they train on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.arrays import BoolArray, ColumnarTable, FloatArray, IntArray
from crf_al.config.bootstrap import BootstrapConfig
from crf_al.errors import StateError
from crf_al.features.lexical import BIAS
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.spans import count_tags
from crf_al.models.crf.weights import Weights
from crf_al.models.pu_risk import PURisk, Risk
from crf_al.models.pu_solver import LinearSolver
from crf_al.pipeline import Pipeline, TextBatch


class TokenLabels(ColumnarTable, frozen=True, kw_only=True):
    """The dictionary's IO labels. Each array has shape (token_count,)."""

    labels: IntArray
    """The label of an unambiguous match, or -1."""
    entry_indices: IntArray
    """The entry of any match, or -1."""
    weights: FloatArray
    """The weight as a positive: see `BootstrapConfig.term_weight_exponent`."""

    @classmethod
    def from_batch(cls, batch: TextBatch, config: BootstrapConfig) -> TokenLabels:
        matches = batch.matches.select_accepted()
        token_count = len(batch.tokens)

        def broadcast_to_tokens(match_values: FloatArray, default: float, dtype: type) -> FloatArray:
            values: FloatArray = np.full(token_count, default, dtype)
            values[matches.token_indices] = match_values.repeat(matches.lengths)
            return values

        match_counts = np.bincount(matches.entry_indices)[matches.entry_indices]
        return cls(
            labels=broadcast_to_tokens(np.where(matches.label_counts == 1, matches.labels, -1), -1, np.int64),
            entry_indices=broadcast_to_tokens(matches.entry_indices, -1, np.int64),
            weights=broadcast_to_tokens(match_counts ** (config.term_weight_exponent - 1.0), 1, np.float32),
        )

    @property
    def is_unmatched(self) -> BoolArray:
        is_unmatched: BoolArray = self.entry_indices < 0
        return is_unmatched

    def compute_matched_fractions(self, label_count: int) -> FloatArray:
        """Return each label's number of matched tokens, relative to the number of unmatched tokens as a prior is."""
        counts = np.bincount(self.labels + 1, minlength=label_count + 1)[1:]
        fractions: FloatArray = counts / max(1, int(self.is_unmatched.sum()))
        return fractions

    def compute_positives(self, label_count: int) -> FloatArray:
        """Return the weight of each token as a positive of each label, with shape (token_count, label_count)."""
        positives: FloatArray = (self.labels[:, None] == np.arange(label_count)) * self.weights[:, None]
        return positives


def build_pu_risk(
    positives: FloatArray, priors: FloatArray | float, config: BootstrapConfig, is_certain: BoolArray
) -> PURisk:
    """A token with `is_certain` is a known negative of the other labels. Any other token is unlabeled for all."""
    unlabeled = np.where(
        is_certain[:, None], (positives == 0) * np.float32(config.known_negative_weight), np.float32(1)
    )
    return PURisk.from_weights(positives, unlabeled, priors)


class FittedClassifier(Struct, frozen=True, kw_only=True):
    pipeline: Pipeline
    model: HashedWeights
    """CRF weights in which O scores 0, and the B and I tags of a label both score its logit."""
    logits: FloatArray
    """Of the training batch, with shape (token_count, label_count)."""


class TokenClassifier(Protocol):
    """It is constructed with the training batch, and must not use the batch's matches."""

    def minimize_risk(self, risk: Risk) -> FittedClassifier:
        """This is called many times. The result must depend only on `risk` and the seed."""


class LinearClassifier:
    def __init__(self, pipeline: Pipeline, batch: TextBatch, config: BootstrapConfig, seed: int) -> None:
        table = pipeline.extract_features(batch, use_dictionary_features=False)
        features = table.build_matrix(table.keys)
        # Most features occur once. They teach nothing about another token, and would slow every step.
        columns = features.sparse.indices
        features.sparse.data *= (np.bincount(columns, minlength=len(table.keys)) > 1).take(columns)
        features.sparse.eliminate_zeros()
        self._pipeline = pipeline
        self._keys = table.keys
        self._pruning_threshold = config.pruning_threshold
        self._solver = LinearSolver(config.linear_solver, features.sparse, features.dense, seed)

    def minimize_risk(self, risk: Risk) -> FittedClassifier:
        state, projection = self._solver.fit_weights(risk)
        model = _build_io_model(self._keys, state, projection).prune_weights(self._pruning_threshold)
        return FittedClassifier(
            pipeline=self._pipeline, model=model, logits=self._solver.compute_logits(state, projection)
        )


class BiLstmClassifier:
    """The network of Zhang et al.: a frozen encoder, each token's first subword, a BiLSTM and a linear layer.

    The BiLSTM becomes part of the pipeline, and the linear layer becomes the CRF's projection.
    """

    def __init__(self, pipeline: Pipeline, batch: TextBatch, config: BootstrapConfig, seed: int) -> None:
        if pipeline.encoder is None:
            raise StateError(
                "The BiLSTM reads an encoder's vectors. Choose one with `crfal weak-label --encoder NAME`."
            )
        self._pipeline = pipeline
        self._encoder = pipeline.encoder
        self._vectors = pipeline.encoder.compute_vectors(batch.tokens, batch.cache, first_subword_only=True)
        self._text_offsets = batch.tokens.text_offsets
        self._config = config.bilstm
        self._seed = seed

    def minimize_risk(self, risk: Risk) -> FittedClassifier:
        from crf_al.encoders.bilstm import compute_states, train_bilstm

        lstm_weights, projection, bias = train_bilstm(self._vectors, self._text_offsets, risk, self._config, self._seed)
        return FittedClassifier(
            pipeline=replace(self._pipeline, encoder=replace(self._encoder, lstm_weights=lstm_weights)),
            model=_build_io_model(BIAS.compute_keys([""])[0], bias[None] / BIAS.weight, projection),
            logits=compute_states(lstm_weights, self._vectors, self._text_offsets) @ projection + bias,
        )


CLASSIFIER_FACTORIES: dict[str, Callable[[Pipeline, TextBatch, BootstrapConfig, int], TokenClassifier]] = {
    "linear": LinearClassifier,
    "bilstm": BiLstmClassifier,
}


def _build_io_model(keys: IntArray, state: FloatArray, projection: FloatArray) -> HashedWeights:
    """Copy the column of each label to its B and I tags."""
    weights = Weights.create_zeros(len(state), len(projection), count_tags(state.shape[1]))
    weights.state[:, 1:] = state.repeat(2, 1)
    weights.projection[:, 1:] = projection.repeat(2, 1)
    return HashedWeights(keys, weights)
