"""Hyperparameters of the search for wrong reviews."""

from __future__ import annotations

from msgspec import Struct


class AuditConfig(Struct, frozen=True, kw_only=True):
    """A finding's score is `prior * alternative ** probability_exponent / (reviewed + floor) * string odds`.

    `alternative` and `reviewed` are the out-of-fold probabilities of the proposed and of the reviewed annotation.
    """

    fold_count: int = 5
    max_repeats: int = 3
    repeated_tokens: int = 60_000
    """Cross-validation is repeated with other folds, and averaged, as long as it stays within this many tokens."""
    min_probability: float = 2e-4
    """Far below the estimate's, because an unlikely label must be told from an implausible one."""
    missing_prior: float = 2.0
    label_prior: float = 1.0
    boundary_prior: float = 0.1
    spurious_prior: float = 0.1
    """A difference in boundaries, or a span that the model misses, is more often an error of the model."""
    probability_exponent: float = 0.5
    min_floor: float = 0.002
    confusion_weight: float = 0.3
    """The floor grows by this fraction of the rate at which the model makes the same confusion in other spans."""
    confusion_pseudo_count: float = 10.0
    default_confusion_rate: float = 0.1
    """For a finding about boundaries or about a spurious span."""
    string_exponent: float = 0.5
    """The string odds are this power of the ratio of the add-one counts of both annotations in other reviews."""
