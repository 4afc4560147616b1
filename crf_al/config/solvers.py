"""Hyperparameters of the solvers."""

from __future__ import annotations

from msgspec import Struct

from crf_al.errors import InputError


def _validate_dropout(dropout: float) -> None:
    if not 0 <= dropout < 1:
        raise InputError(f"dropout must be in the range [0, 1), got {dropout!r}.")


class TagSharingConfig(Struct, frozen=True, kw_only=True):
    """The gradient of an entity tag's weights is replaced by a weighted sum of three gradients."""

    tag_weight: float = 0.5
    """Of its own gradient."""
    label_weight: float = 1.5
    """Of the mean over the B and the I tag of its label. So a name that ends an entity can also start one."""
    position_weight: float = 1.5
    """Of the mean over all B tags, or over all I tags. So the labels learn where entities start from each other."""


class AdagradConfig(Struct, frozen=True, kw_only=True):
    """The "minibatch" CRF solver."""

    epochs: int = 5
    min_steps: int = 400
    """Small data gets more epochs, until this many updates or `max_epochs` is reached."""
    max_epochs: int = 60
    batch_tokens: int = 1000
    min_batches: int = 6
    learning_rate: float | None = None
    normalized_learning_rate: float = 4.0
    """If `learning_rate` is None, it is this value divided by the RMS norm of the tokens' feature vectors."""
    initial_accumulator_value: float = 200.0
    """A large value keeps rare features from being memorized."""
    dropout: float = 0.1
    margin: float = 1.0
    """The cost of a wrong tag in softmax-margin training."""
    false_negative_margin: float = 0.0
    """The additional cost of a wrong O tag, which favors recall."""
    tag_sharing: TagSharingConfig | None = None
    """Requires the tag order of `models.crf.spans`."""

    def __post_init__(self) -> None:
        if self.epochs < 1:
            raise InputError(f"epochs must be at least 1, got {self.epochs!r}.")
        _validate_dropout(self.dropout)


class CRFsuiteConfig(Struct, frozen=True, kw_only=True):
    """The "crfsuite" CRF solver, with sklearn-crfsuite's parameter names. `c1` and `c2` apply to "lbfgs"."""

    algorithm: str = "lbfgs"
    c1: float = 0.0
    c2: float = 0.1
    max_iterations: int = 100
    initial_score_scale: float = 0.5
    """The factor on the emission scores of a warm start, which become features."""


class LinearSolverConfig(Struct, frozen=True, kw_only=True):
    """The solver of the linear PU classifier. The fields mean the same as in `AdagradConfig`."""

    epochs: int = 3
    min_steps: int = 60
    batch_size: int = 4000
    min_batches: int = 4
    learning_rate: float = 0.2
    initial_accumulator_value: float = 3.0
    dropout: float = 0.4

    def __post_init__(self) -> None:
        _validate_dropout(self.dropout)


class BiLstmConfig(Struct, frozen=True, kw_only=True):
    hidden_size: int = 64
    epochs: int = 2
    min_steps: int = 60
    batch_tokens: int = 1000
    learning_rate: float = 0.008
    dropout: float = 0.6
