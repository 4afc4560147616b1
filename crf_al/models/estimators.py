"""The CRF and its bagged ensemble as scikit-learn estimators, with the input format of sklearn_crfsuite.CRF."""

from __future__ import annotations

import pickle
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, check_random_state

from crf_al.arrays import BoolArray, FloatArray, IntArray, compute_offsets
from crf_al.config.solvers import AdagradConfig, CRFsuiteConfig
from crf_al.errors import InputError
from crf_al.models.crf import bagging
from crf_al.models.crf.adagrad import AdagradSolver
from crf_al.models.crf.crfsuite import ALGORITHMS, CRFsuiteParameters, CRFsuiteSolver, build_parameters
from crf_al.models.crf.inference import Lattice
from crf_al.models.crf.spans import TokenSpans, TransitionConstraints
from crf_al.models.crf.weights import PartialLabels, SequenceFeatures, Solver, TrainingData, Weights, average_weights
from crf_al.models.feature_dicts import FeatureDicts, FeatureSequence, FeatureVocabulary
from crf_al.tag_schemes import tags_to_spans

TagSequences = Sequence[Sequence[str | Collection[str] | None]]
DenseFeatures = Sequence[FloatArray] | None
RandomState = int | np.random.RandomState | None
_EXCLUDED_TAG_SCORE = np.float32(-1e9)


class _SequenceEstimator(BaseEstimator):  # type: ignore[misc]
    """Input encoding and prediction for an estimator that fits one set of CRF weights."""

    classes_: list[str]
    vocabulary_: FeatureVocabulary
    weights_: Weights
    _uses_iob2: bool = True

    @property
    def _constraints(self) -> TransitionConstraints:
        if self._uses_iob2:
            return TransitionConstraints.from_tag_names(self.classes_)
        tag_count = len(self.classes_)
        return TransitionConstraints(np.ones(tag_count, np.bool_), np.ones((tag_count, tag_count), np.bool_))

    @property
    def state_features_(self) -> dict[tuple[str, str], float]:
        """The non-zero weight of each `(feature name, tag)`."""
        check_is_fitted(self, "weights_")
        return _name_weights(self.weights_.state, list(self.vocabulary_.columns), self.classes_)

    @property
    def transition_features_(self) -> dict[tuple[str, str], float]:
        """The non-zero weight of each `(previous tag, tag)`."""
        check_is_fitted(self, "weights_")
        return _name_weights(self.weights_.transitions, self.classes_, self.classes_)

    @property
    def attributes_(self) -> list[str]:
        """The names of the features that have a non-zero weight."""
        return list(dict.fromkeys(name for name, _ in self.state_features_))

    @property
    def num_attributes_(self) -> int:
        return len(self.attributes_)

    @property
    def size_(self) -> int:
        """The size of the pickled estimator, in bytes."""
        check_is_fitted(self, "weights_")
        return len(pickle.dumps(self))

    def _reset_vocabulary(self) -> None:
        self.vocabulary_ = FeatureVocabulary()
        self.classes_ = []
        self._uses_iob2 = True

    def _encode_training_data(
        self, X: FeatureDicts, y: TagSequences, dense: DenseFeatures, solver: Solver
    ) -> TrainingData:
        """Encode the input, adding its new features to `vocabulary_` and its new tags to `classes_`."""
        features = self.vocabulary_.encode_features(X, dense, add_new_features=True)
        if not isinstance(solver, CRFsuiteSolver):
            features.sparse.eliminate_zeros()
        labels = self._encode_labels(y, features, "y", add_new_tags=True)
        self._uses_iob2 = self._uses_iob2 and _satisfies_constraints(TrainingData(features, labels, self._constraints))
        return TrainingData(features, labels, self._constraints)

    def _encode_labels(
        self, y: TagSequences, features: SequenceFeatures, parameter_name: str, *, add_new_tags: bool = False
    ) -> PartialLabels:
        y = list(y)
        if features.lengths.tolist() != [len(tags) for tags in y]:
            raise InputError(
                f"X and {parameter_name} must have as many sequences, and each sequence as many tags as tokens."
            )
        token_labels = [tag if tag is None or isinstance(tag, str) else frozenset(tag) for tags in y for tag in tags]
        distinct_labels = list(dict.fromkeys(token_labels))
        tag_sets = [label for label in distinct_labels if not isinstance(label, str)]
        tag_names = {label for label in distinct_labels if isinstance(label, str)}.union(*filter(None, tag_sets))
        if add_new_tags and not tag_names:
            raise InputError("There is nothing to learn: y must contain at least one tag.")
        if frozenset() in tag_sets:
            raise InputError(f"{parameter_name} contains an empty set of tags. Use None to allow any tag.")
        new_tags = sorted(tag_names - set(self.classes_))
        if add_new_tags:
            self.classes_ += new_tags
        elif new_tags:
            raise InputError(f"{parameter_name} contains {new_tags[0]!r}, which is not in classes_.")
        tag_set_rows = [[tag_set is None or name in tag_set for name in self.classes_] for tag_set in tag_sets]
        row_ids = {label: row_id for row_id, label in enumerate([*self.classes_, *tag_sets])}
        return PartialLabels(
            row_ids=np.fromiter(map(row_ids.__getitem__, token_labels), np.int32),
            tag_weights=np.vstack([np.eye(len(self.classes_)), *tag_set_rows], dtype=np.float32),
        )

    def _encode_features(self, X: FeatureDicts, dense: DenseFeatures) -> SequenceFeatures:
        check_is_fitted(self, "weights_")
        features = self.vocabulary_.encode_features(X, dense)
        dense_count = len(self.weights_.projection)
        if features.token_count and features.dense.shape[1] != dense_count:
            raise InputError(f"The model was fitted with {dense_count} dense features, got {features.dense.shape[1]}.")
        return features

    def _build_lattice(self, features: SequenceFeatures, fixed_tags: TagSequences | None) -> Lattice:
        """Return the lattice of `weights_`, restricted to the paths that agree with `fixed_tags`."""
        lattice = features.build_lattice(self.weights_, self._constraints)
        if fixed_tags is None:
            return lattice
        labels = self._encode_labels(fixed_tags, features, "fixed_tags")
        is_excluded: BoolArray = labels.tag_weights[labels.row_ids] == 0
        lattice.emissions[is_excluded[lattice.packing.token_indices]] = _EXCLUDED_TAG_SCORE
        violations = np.flatnonzero(is_excluded[np.arange(features.token_count), lattice.decode_best_tags()])
        if len(violations):
            raise InputError(
                f"Sequence {features.offsets.searchsorted(violations[0], 'right') - 1} of fixed_tags allows no valid "
                "IOB2 tags. An I tag must follow the B or I tag of its label."
            )
        return lattice

    def _decode_tags(self, lattice: Lattice, offsets: IntArray) -> list[list[str]]:
        return _split_by_offsets([self.classes_[tag] for tag in lattice.decode_best_tags().tolist()], offsets)

    def predict(
        self, X: FeatureDicts, dense: DenseFeatures = None, *, fixed_tags: TagSequences | None = None
    ) -> list[list[str]]:
        """Return the most probable valid tags. `fixed_tags` has a tag, a set of tags or None for each token."""
        features = self._encode_features(X, dense)
        return self._decode_tags(self._build_lattice(features, fixed_tags), features.offsets)

    def predict_marginals(
        self, X: FeatureDicts, dense: DenseFeatures = None, *, fixed_tags: TagSequences | None = None
    ) -> list[list[dict[str, float]]]:
        """Return the probability of each tag at each token, conditional on `fixed_tags`."""
        features = self._encode_features(X, dense)
        posterior = self._build_lattice(features, fixed_tags).compute_posterior()
        marginals = [dict(zip(self.classes_, row, strict=True)) for row in posterior.compute_token_marginals().tolist()]
        return _split_by_offsets(marginals, features.offsets)

    def predict_single(self, xseq: FeatureSequence) -> list[str]:
        return self.predict([xseq])[0]

    def predict_marginals_single(self, xseq: FeatureSequence) -> list[dict[str, float]]:
        return self.predict_marginals([xseq])[0]

    def score(self, X: FeatureDicts, y: Sequence[Sequence[str]]) -> float:
        """Return the token accuracy."""
        sequence_pairs = zip(self.predict(X), y, strict=True)
        tag_pairs = (pair for predicted, gold in sequence_pairs for pair in zip(predicted, gold, strict=True))
        return float(np.mean([predicted_tag == gold_tag for predicted_tag, gold_tag in tag_pairs]))


@dataclass(eq=False, repr=False)
class CRF(CRFsuiteParameters, _SequenceEstimator):
    """A linear-chain CRF.

    `solver` is "minibatch", with the parameters `epochs` and `dropout`, or "crfsuite", with those of
    `sklearn_crfsuite.CRF`. If it is None, setting one of the latter selects CRFsuite with that library's defaults.
    With `warm_start`, `fit` starts from the weights of the previous call.
    """

    solver: str | None = None
    _: KW_ONLY
    epochs: int | None = None
    dropout: float | None = None
    warm_start: bool = False
    random_state: RandomState = 0

    def make_solver(self) -> Solver:
        """Return the solver, or raise InputError if it would ignore a parameter."""
        parameters = self.get_crfsuite_parameters()
        minibatch_parameters: dict[str, Any] = {
            name: value for name in ("epochs", "dropout") if (value := getattr(self, name)) is not None
        }
        if self.solver in ALGORITHMS:  # The first positional parameter of sklearn_crfsuite.CRF is the algorithm.
            if parameters.setdefault("algorithm", self.solver) != self.solver:
                raise InputError(f"solver={self.solver!r} contradicts algorithm={self.algorithm!r}. Remove one.")
        elif self.solver not in (None, "minibatch", "crfsuite"):
            raise InputError(f"solver must be 'minibatch' or 'crfsuite', got {self.solver!r}.")
        if self.solver == "minibatch" and parameters:
            raise InputError(f"solver='minibatch' does not use {', '.join(parameters)}. Set solver='crfsuite'.")
        if self.solver != "crfsuite" and not parameters:
            return AdagradSolver(AdagradConfig(**minibatch_parameters))
        if minibatch_parameters:
            raise InputError(f"CRFsuite does not use {', '.join(minibatch_parameters)}. Set max_iterations or c2.")
        config = CRFsuiteConfig(algorithm=parameters.setdefault("algorithm", "lbfgs"))
        if config.algorithm != "lbfgs" and self.random_state not in (0, None):
            raise InputError(f"algorithm={config.algorithm!r} cannot be seeded. Remove random_state, or use 'lbfgs'.")
        default_parameters = build_parameters(config) if self.solver == "crfsuite" else {}
        return CRFsuiteSolver(config, default_parameters | parameters)

    def fit(
        self,
        X: FeatureDicts,
        y: TagSequences,
        sample_weight: Sequence[float] | None = None,
        dense: DenseFeatures = None,
    ) -> Self:
        """Train the CRF. A tag in `y` may be a set of tags, or None for any tag.

        `dense` has an array of shape (token_count, dense_count) for each sequence.
        """
        solver = self.make_solver()
        previous_weights = getattr(self, "weights_", None) if self.warm_start else None
        if previous_weights is None:
            self._reset_vocabulary()
        data = self._encode_training_data(X, y, dense, solver)
        sequence_weights = None if sample_weight is None else np.asarray(sample_weight, float)
        if sequence_weights is not None:
            _validate_sample_weight(sequence_weights, data.features.sequence_count)
        initial_weights = None
        if previous_weights is not None:
            initial_weights = data.features.create_zero_weights(len(self.classes_))
            for matrix, previous_matrix in zip(initial_weights, previous_weights, strict=True):
                matrix[: len(previous_matrix), : previous_matrix.shape[1]] = previous_matrix
        self.weights_ = solver.fit_weights(
            data, sample_weight=sequence_weights, initial_weights=initial_weights, seed=_draw_seed(self.random_state)
        )
        return self


class BaggingCRF(_SequenceEstimator):
    """`n_estimators` CRFs, each trained on the fraction `max_samples` of the sequences, drawn with replacement.

    `estimator` is a `CRF` or a `sklearn_crfsuite.CRF`. `members_` holds the weights, and `predict` uses their mean.
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        n_estimators: int = 10,
        *,
        max_samples: float = 1.0,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: FeatureDicts, y: TagSequences, dense: DenseFeatures = None) -> Self:
        if self.n_estimators < 1:
            raise InputError(f"n_estimators must be at least 1, got {self.n_estimators!r}.")
        if not 0 < self.max_samples <= 1:
            raise InputError(f"max_samples must be in the range (0, 1], got {self.max_samples!r}.")
        solver = _make_member_solver(self.estimator)
        self._reset_vocabulary()
        data = self._encode_training_data(X, y, dense, solver)
        seed = _draw_seed(self.random_state)
        rng = np.random.default_rng(seed)
        counts = bagging.draw_bootstrap_counts(data.features.sequence_count, self.n_estimators, self.max_samples, rng)
        self.members_ = bagging.fit_members(solver, data, counts, seed=seed, jobs=self.n_jobs, use_processes=False)
        self.weights_ = average_weights(self.members_)
        return self

    def predict_members(self, X: FeatureDicts, dense: DenseFeatures = None) -> list[list[list[str]]]:
        """Return each member's tags for each sequence."""
        features = self._encode_features(X, dense)
        lattices = (features.build_lattice(weights, self._constraints) for weights in self.members_)
        return [self._decode_tags(lattice, features.offsets) for lattice in lattices]

    def disagreement(
        self, X: FeatureDicts, y: Sequence[Sequence[str]] | None = None, dense: DenseFeatures = None
    ) -> IntArray:
        """Return, for each sequence, the most members that disagree about one entity with `y` or with the majority."""
        predictions = self.predict_members(X, dense)
        lengths = [len(tags) for tags in predictions[0]]
        if y is not None and [len(tags) for tags in y] != lengths:
            raise InputError("y must have a tag for each token of X.")
        label_ids: dict[str, int] = {}
        votes = bagging.count_votes([_parse_tags(member_tags, label_ids) for member_tags in predictions])
        dissent = bagging.compute_span_dissent(
            votes, len(predictions), None if y is None else _parse_tags(y, label_ids)
        )
        return bagging.compute_max_per_sequence(dissent, dissent.dissent_counts, compute_offsets(lengths))


def _make_member_solver(estimator: BaseEstimator | None) -> Solver:
    import sklearn_crfsuite

    if estimator is None:
        return CRF().make_solver()
    if isinstance(estimator, sklearn_crfsuite.CRF):
        parameters = estimator.get_params()
        for name in ("model_filename", "keep_tempfiles"):
            if parameters.pop(name):
                raise InputError(f"BaggingCRF keeps no CRFsuite model files. Remove {name} from the estimator.")
        return CRF(**parameters | {"algorithm": estimator.algorithm or "lbfgs"}).make_solver()
    if not isinstance(estimator, CRF):
        raise InputError(f"estimator must be a CRF or a sklearn_crfsuite.CRF, got {type(estimator).__name__}.")
    if estimator.warm_start:
        raise InputError("BaggingCRF trains each member from zero weights. Remove warm_start from the estimator.")
    return estimator.make_solver()


def _draw_seed(random_state: RandomState) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def _name_weights(matrix: FloatArray, row_names: list[str], tag_names: list[str]) -> dict[tuple[str, str], float]:
    cells = np.argwhere(matrix[: len(row_names)]).tolist()
    return {(row_names[row], tag_names[tag]): float(matrix[row, tag]) for row, tag in cells}


def _parse_tags(tag_sequences: Sequence[Sequence[str]], label_ids: dict[str, int]) -> TokenSpans:
    """Return the entities of the concatenated sequences, adding new labels to `label_ids`. A bare label is an I tag."""
    tags = [tag if tag == "O" or tag[1:2] in ("-", "_") else f"I-{tag}" for tags in tag_sequences for tag in tags]
    token_ranges = list(pairwise(range(len(tags) + 1)))
    spans = [
        span
        for start, end in pairwise(compute_offsets(list(map(len, tag_sequences))).tolist())
        for span in tags_to_spans(token_ranges[start:end], tags[start:end])
    ]
    return TokenSpans(
        token_starts=np.array([span.start for span in spans], np.int64),
        token_ends=np.array([span.end for span in spans], np.int64),
        labels=np.array([label_ids.setdefault(span.label, len(label_ids)) for span in spans], np.int64),
    )


def _validate_sample_weight(sample_weight: FloatArray, sequence_count: int) -> None:
    if sample_weight.shape != (sequence_count,):
        raise InputError(f"sample_weight must have shape ({sequence_count},), got {sample_weight.shape}.")
    if not (sample_weight >= 0).all():
        raise InputError(f"sample_weight must not be negative, got {sample_weight.min()}.")


def _satisfies_constraints(data: TrainingData) -> bool:
    """Return whether the constraints allow the labels of every first token and of every two adjacent tokens."""
    offsets, row_ids = data.features.offsets, data.labels.row_ids
    allowed_tags = data.labels.tag_weights > 0
    compatible_rows = (allowed_tags @ data.constraints.allowed_transitions) @ allowed_tags.T
    is_valid = compatible_rows[np.roll(row_ids, 1), row_ids]
    first_tokens = offsets[:-1][data.features.lengths > 0]
    is_valid[first_tokens] = (allowed_tags @ data.constraints.allowed_start_tags)[row_ids[first_tokens]]
    return bool(is_valid.all())


def _split_by_offsets(items: list[Any], offsets: IntArray) -> list[list[Any]]:
    return [items[start:end] for start, end in pairwise(offsets.tolist())]
