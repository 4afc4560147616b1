"""The "crfsuite" solver: sklearn-crfsuite, guarded against the input that crashes it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from crf_al.arrays import FloatArray, IntArray
from crf_al.config.solvers import CRFsuiteConfig
from crf_al.errors import InputError
from crf_al.models.crf.inference import Lattice, PackedSequences
from crf_al.models.crf.weights import SequenceFeatures, TrainingData, Weights

_UNSEEN_TAG_WEIGHT = -10
_FORBIDDEN_TAG_SCORE = -1e4
_LINE_SEARCHES = ("MoreThuente", "Backtracking", "StrongBacktracking")
ALGORITHMS = ("lbfgs", "l2sgd", "ap", "pa", "arow")


@dataclass(kw_only=True, eq=False, repr=False)
class CRFsuiteParameters:
    """The training parameters of `sklearn_crfsuite.CRF`. None selects the default."""

    algorithm: str | None = None
    min_freq: float | None = None
    all_possible_states: bool | None = None
    all_possible_transitions: bool | None = None
    c1: float | None = None
    c2: float | None = None
    max_iterations: int | None = None
    num_memories: int | None = None
    epsilon: float | None = None
    period: int | None = None
    delta: float | None = None
    linesearch: str | None = None
    max_linesearch: int | None = None
    calibration_eta: float | None = None
    calibration_rate: float | None = None
    calibration_samples: int | None = None
    calibration_candidates: int | None = None
    calibration_max_trials: int | None = None
    pa_type: int | None = None
    c: float | None = None
    error_sensitive: bool | None = None
    averaging: bool | None = None
    variance: float | None = None
    gamma: float | None = None
    verbose: bool | None = None
    trainer_cls: type | None = None

    def get_crfsuite_parameters(self) -> dict[str, Any]:
        """Return the parameters that are set. `verbose=False` is the default of every solver, and counts as unset."""
        if self.linesearch not in (None, *_LINE_SEARCHES):  # CRFsuite ignores an unknown name.
            raise InputError(f"linesearch must be one of {_LINE_SEARCHES}, got {self.linesearch!r}.")
        parameters = {field.name: getattr(self, field.name) for field in fields(CRFsuiteParameters)}
        parameters["verbose"] = self.verbose or None
        return {name: value for name, value in parameters.items() if value is not None}


def build_parameters(config: CRFsuiteConfig) -> dict[str, Any]:
    """Return the arguments of `sklearn_crfsuite.CRF` for `config`, with the penalties that its algorithm has."""
    penalties = {"lbfgs": {"c1": config.c1, "c2": config.c2}, "l2sgd": {"c2": config.c2}}
    return {
        "algorithm": config.algorithm,
        "max_iterations": config.max_iterations,
        "all_possible_transitions": True,
        **penalties.get(config.algorithm, {}),
    }


class CRFsuiteSolver(Struct, frozen=True):
    config: CRFsuiteConfig
    parameters: Mapping[str, Any] | None = None
    """The arguments of `sklearn_crfsuite.CRF`. If None, they are built from `config`."""

    def fit_weights(
        self,
        data: TrainingData,
        *,
        sample_weight: FloatArray | None = None,
        initial_weights: Weights | None = None,
        seed: int = 0,
    ) -> Weights:
        """Train with CRFsuite, which has no partial labels, sample weights or warm start, so each is approximated.

        `initial_weights` completes the partial labels, and its emission scores become dense features. A sample
        weight is rounded, and repeats its sequence.
        """
        features = data.features
        tag_count = data.constraints.tag_count
        repeats = np.ones(features.sequence_count, int) if sample_weight is None else np.rint(sample_weight).astype(int)
        sequence_indices = np.arange(features.sequence_count).repeat(repeats * (features.lengths > 0))
        base_weights = initial_weights or features.create_zero_weights(tag_count)
        if not len(sequence_indices):  # A model trained on no data crashes the interpreter.
            return base_weights
        emissions = features.compute_emissions(base_weights)
        tags = _complete_labels(data, emissions, base_weights.transitions)
        scale = self.config.initial_score_scale
        dense = np.hstack([features.dense, emissions * scale]) if initial_weights else features.dense
        feature_weights, transitions = self._run_crfsuite(
            SequenceFeatures(features.sparse, dense, features.offsets), tags, sequence_indices, tag_count
        )
        # CRFsuite never predicts a tag that it has not seen. At a first token, only the bias feature can express that.
        is_unseen = np.bincount(tags[features.get_token_indices(sequence_indices)], minlength=tag_count) == 0
        bias_feature = features.sparse.sum(0).argmax()
        transitions[:, is_unseen] = _UNSEEN_TAG_WEIGHT
        feature_weights[bias_feature, is_unseen] = _UNSEEN_TAG_WEIGHT
        sparse_count = features.sparse.shape[1]
        state, projection, score_weights = np.split(
            feature_weights, [sparse_count, sparse_count + features.dense.shape[1]]
        )
        if initial_weights:
            state = state + scale * initial_weights.state @ score_weights
            projection = projection + scale * initial_weights.projection @ score_weights
        return Weights(state, projection, transitions)

    def _run_crfsuite(
        self, features: SequenceFeatures, tags: IntArray, sequence_indices: IntArray, tag_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return the weights of the sparse and dense features, stacked, and the transition weights."""
        from sklearn_crfsuite import CRF

        parameters = self.parameters or build_parameters(self.config)
        feature_weights = np.zeros((features.sparse.shape[1] + features.dense.shape[1], tag_count), np.float32)
        transitions = np.zeros((tag_count, tag_count), np.float32)
        offsets = features.offsets
        tag_sequences = (
            list(map(str, tags[offsets[index] : offsets[index + 1]].tolist())) for index in sequence_indices
        )
        with tempfile.TemporaryDirectory() as directory:
            model = CRF(model_filename=str(Path(directory, "model")), **parameters)
            feature_dicts = _iter_feature_dicts(features, sequence_indices)
            try:
                # The progress bar of verbose mode needs the number of sequences.
                model.fit(list(feature_dicts) if model.verbose else feature_dicts, tag_sequences)
            except ValueError as error:
                raise InputError(
                    f"CRFsuite rejects the parameters of algorithm={model.algorithm!r} ({error}). "
                    "Remove that parameter, or choose another algorithm."
                ) from error
            for (feature, tag), weight in model.state_features_.items():
                feature_weights[int(feature), int(tag)] = weight
            for (previous_tag, tag), weight in model.transition_features_.items():
                transitions[int(previous_tag), int(tag)] = weight
            model.tagger_.close()
        return feature_weights, transitions


def _complete_labels(data: TrainingData, emissions: FloatArray, transitions: FloatArray) -> IntArray:
    """Return the best tags that the partial labels allow."""
    labels = data.labels
    if labels.row_ids.max() < data.constraints.tag_count:
        return labels.row_ids
    packing = PackedSequences.from_offsets(data.features.offsets)
    log_weights = np.where(labels.tag_weights > 0, np.log(labels.tag_weights.clip(1e-9)), _FORBIDDEN_TAG_SCORE)
    constrained_emissions = (emissions + log_weights[labels.row_ids])[packing.token_indices]
    return Lattice(constrained_emissions, transitions, data.constraints, packing).decode_best_tags()


def _iter_feature_dicts(features: SequenceFeatures, sequence_indices: IntArray) -> Iterator[list[dict[str, float]]]:
    """Yield one sequence at a time, because the dicts of a corpus take gigabytes. A feature's name is its column."""
    sparse = features.sparse
    dense_names = list(map(str, range(sparse.shape[1], sparse.shape[1] + features.dense.shape[1])))
    for index in sequence_indices.tolist():
        first_row, end_row = features.offsets[index : index + 2]
        pointers = sparse.indptr[first_row : end_row + 1]
        names = list(map(str, sparse.indices[pointers[0] : pointers[-1]].tolist()))
        values = sparse.data[pointers[0] : pointers[-1]].tolist()
        rows = zip(pairwise((pointers - pointers[0]).tolist()), features.dense[first_row:end_row].tolist(), strict=True)
        yield [
            dict(zip(names[start:end] + dense_names, values[start:end] + dense_values, strict=True))
            for (start, end), dense_values in rows
        ]
