"""Hyperparameters of PU bootstrapping."""

from __future__ import annotations

import math
import sys

from msgspec import Struct
from msgspec.structs import replace

from crf_al.config.solvers import BiLstmConfig, LinearSolverConfig

PAPER_PRIOR = 0.01


class BootstrapConfig(Struct, frozen=True, kw_only=True):
    linear_solver: LinearSolverConfig = LinearSolverConfig()
    bilstm: BiLstmConfig = BiLstmConfig()
    pruning_threshold: float = 0.005
    max_training_tokens: int = 250_000
    max_training_emissions: int = 6_000_000
    """The training sample is also limited to this many tokens times labels."""
    extraction_tokens: int = 5_000_000
    encoder_tokens: int = 100_000
    """The limit of both samples with an encoder."""
    term_weight_exponent: float = 0.5
    """A term with n matches has the total weight n to this power, so that frequent terms do not dominate a label."""
    known_negative_weight: float = 3.0
    """The weight, among a label's unlabeled tokens, of one that has another label."""

    prior_bound_exponent: float = 2 / 3
    """A prior is the geometric mean, with this weight, of its upper bound and the label's matched fraction."""
    max_prior_to_bound_ratio: float = 0.6
    """The bound is tight only if no other token scores like a term, and many do."""
    max_prior_to_matched_ratio: float = 8
    predicted_prior_fractions: tuple[float, float] = (0.7, 1.0)
    """A label's target is this fraction of its prior, if the dictionary misses none of its tokens and if it misses all.

    A prediction raises F1 if its precision exceeds half the F1, so a label with a low F1 should predict more.
    """
    fits_thresholds: bool = True
    """Whether each label's threshold makes it tag its target, or is the logit 0."""

    min_iterations: int = 4
    """Pseudo-labels improve the classifier for this many iterations, even if no term is added."""
    pseudo_label_target_fraction: float = 0.5
    """The fraction of a label's target that one iteration predicts as positives for the next."""
    word_mean_weight: float = 0.7
    """The weight of a word's mean logit against that of one occurrence, when pseudo-labels are chosen."""
    expansion_target_fraction: float | None = 1.0
    """A label spreads only over its highest logits, up to this fraction of its target. With None, there is no limit."""
    max_pseudo_label_weight: float = 50.0
    """The total weight of a label's predicted and expanded positives, so that they cannot outweigh a long term list."""
    trusts_expansion: bool = False
    """Whether a positive that no term matches leaves its label's unlabeled tokens, as a match does."""

    dictionary_match_weight: float = 20.0
    """What a match adds to its label's score: more than the classifier can subtract."""
    self_transition_weight: float = 0.7
    length_transition_weight: float = 3.0
    """Repeating a label scores the first weight, plus the second times the label's fraction of non-initial tokens."""
    threshold_tokens: int = 50_000
    threshold_iterations: int = 8
    threshold_damping_exponent: float = 0.55

    min_confidence: float = 0.9
    fallback_min_confidence: float = 0.7
    fallback_term_count: int = 5
    """A new term needs a mean probability of `min_confidence`, or the fallback if it is among this many best."""
    min_consistency: float = 0.8
    """The fraction of a new term's matches that must be predicted with its label."""
    min_term_characters: int = 2
    max_term_characters: int = 60
    allows_function_word_boundaries: bool = False
    """Whether a new term may start or end with a function word."""

    def apply_paper_preset(self) -> BootstrapConfig:
        """Return the config without the weights, thresholds, transitions and filters that Zhang et al. do not have."""
        return replace(
            self,
            term_weight_exponent=1.0,
            known_negative_weight=1.0,
            fits_thresholds=False,
            min_iterations=1,
            pseudo_label_target_fraction=0.0,
            expansion_target_fraction=None,
            max_pseudo_label_weight=math.inf,
            trusts_expansion=True,
            dictionary_match_weight=0.0,
            self_transition_weight=0.0,
            length_transition_weight=0.0,
            min_confidence=0.0,
            fallback_min_confidence=0.0,
            min_consistency=0.0,
            min_term_characters=1,
            max_term_characters=sys.maxsize,
            allows_function_word_boundaries=True,
        )
