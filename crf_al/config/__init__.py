"""Tuned hyperparameters. `Config` holds them all, is passed to the learner, and is part of every cache key."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from crf_al.config.bootstrap import BootstrapConfig
from crf_al.config.solvers import AdagradConfig, CRFsuiteConfig, TagSharingConfig


class EmbeddingConfig(Struct, frozen=True, kw_only=True):
    """Word vectors from the raw corpus."""

    max_words: int = 60_000
    dimension_count: int = 48
    topic_count: int = 16
    cluster_counts: tuple[int, ...] = (32, 128)
    max_context_words: int = 2000
    neighbor_weights: tuple[tuple[int, float], ...] = ((-1, 1.0), (1, 1.0), (-2, 0.5), (2, 0.5))
    """The offset and the weight of each context position."""
    context_smoothing_exponent: float = 0.75
    """Rare contexts would otherwise have the highest PMI."""


class NoiseFilterConfig(Struct, frozen=True, kw_only=True):
    min_frequent_count: int = 5
    min_frequent_fraction: float = 3e-4
    """A term is frequent if it has both this many matches, and this many for each token of the corpus."""
    max_common_name_fraction: float = 0.3
    """A listed name is also a common word if the corpus capitalizes it less often than this."""
    min_capitalized_fraction: float = 0.35
    """Letter case is ignored for a label whose capitalized terms the corpus capitalizes less often than this."""
    min_name_label_fraction: float = 0.8
    """A label is for proper names if its terms look like names more often than this."""

    min_common_word_count: int = 50
    min_common_word_fraction: float = 2e-3
    """A one-word term is tested for junk from this frequency; a function word, number or letter if it is frequent."""
    max_junk_name_fraction: float = 0.5
    min_common_word_context_score: float = -0.25
    """A tested term is junk if its context score is below this, or below 0 for a function word, number or letter."""
    max_stop_term_fraction: float = 0.75
    """A label is not tested if this fraction of its one-word terms are function words, numbers or letters."""
    min_reference_terms: int = 3
    """The number of other terms of its label that a tested term's contexts are compared with."""
    context_background_weight: float = 0.2
    context_pseudo_count: float = 5.0


class NormalizationConfig(Struct, frozen=True, kw_only=True):
    uninformative_capital_weight: float = 0.01
    uninformative_lower_case_weight: float = 0.25
    """The weight, in the counts of letter case, of an INITIAL token or of a token in a text of uniform case."""
    unknown_capital_bias: float = 1.5
    """Favors a capital for unknown words, because a missing capital loses more entities than a spurious one adds."""
    min_text_fraction: float = 0.02
    """Mixed case, or a closing mark, is usual in a corpus from this fraction of its texts."""
    min_closed_text_fraction: float = 1 / 3
    """If fewer texts have any closing mark, marks are optional, and none counts as usual."""


class MatchEvidenceConfig(Struct, frozen=True, kw_only=True):
    match_bonus: float = 6.0
    rare_label_bonus: float = 7.0
    rare_label_span_count: float = 5
    """A match's score gets the first bonus, and the second one decays with its label's reviewed spans on this scale."""
    familiar_term_count: float = 1
    """The first bonus is halved for a term with this many matches in the pool, because training knows its words."""
    correct_term_pseudo_count: float = 5
    """The number of correct terms that a label's error rate assumes."""
    min_contradictions: int = 2
    contradiction_penalty: float = 12.0
    covered_span_count: int = 2
    covered_match_count: int = 4
    """Selection stops favoring a label once the reviews contain this many of its spans, or of its matches."""


class PartialLabelConfig(Struct, frozen=True, kw_only=True):
    """The potentials of the tags that the dictionary does not determine, and which tokens are name candidates."""

    unmatched_entity_potential: float = 0.7
    """Of an entity tag on an unmatched content word, against 1 for O."""
    name_outside_potential: float = 0.7
    """Of O on a name candidate, against 1 for a name label."""
    connector_outside_potential: float = 0.1
    """Of O on punctuation inside a name."""
    min_name_fraction: float = 0.3
    min_initial_name_fraction: float = 0.6
    """How often a candidate's word must look like a name elsewhere; the second applies to an INITIAL token."""
    min_name_coverage: float = 0.15
    """The fraction of the name-like tokens that the dictionary must match for any to be a candidate."""


_WEAK_SOLVER = AdagradConfig(
    epochs=3,
    min_steps=60,
    max_epochs=30,
    batch_tokens=1500,
    learning_rate=0.5,
    initial_accumulator_value=30,
    dropout=0.4,
    margin=0,
    tag_sharing=TagSharingConfig(),
)
_FINAL_SOLVER = AdagradConfig(
    min_steps=150,
    max_epochs=30,
    min_batches=5,
    learning_rate=0.2,
    initial_accumulator_value=45,
    dropout=0.4,
    margin=1.6,
    false_negative_margin=0.75,
    tag_sharing=TagSharingConfig(),
)


class WeakModelConfig(Struct, frozen=True, kw_only=True):
    """The CRF that is trained on the dictionary's partial labels."""

    solver: AdagradConfig = replace(_WEAK_SOLVER, batch_tokens=750, initial_accumulator_value=10, dropout=0.6)
    partial_labels: PartialLabelConfig = PartialLabelConfig()
    sample_tokens: int = 100_000
    large_sample_emissions: int = 750_000
    large_sample_epochs: int = 2
    """A sample with more tokens times tags gets only this many epochs."""
    unmatched_text_weight: float = 0.3
    """The sample weight of a text without a match, which probably has unlisted entities."""
    dense_feature_scale: float = 0.3
    """At full scale, word vectors spread a label over all words that are merely similar."""
    adjacent_entity_score: float = -3
    continuation_score: float = 1
    """The initial scores of the transitions from an entity to a B tag, and to its own I tag."""
    pruning_threshold: float = 0.015
    """As in `StackedConfig`."""
    dictionary_match_weight: float = 8.0
    """What a match adds to the score of its tag when there are no reviews."""
    max_unmatched_span_ratio: float = 0.15
    """Apart from name candidates, the model may predict this many additional spans for each match."""
    outside_bias_tokens: int = 20_000
    """The size of the sample on which that ratio is checked."""


class LabelModelConfig(Struct, frozen=True, kw_only=True):
    """Combining other systems' predictions and learned terms with the model of the dictionary."""

    sample_tokens: int = 200_000
    sample_emissions: int = 4_000_000
    """The training sample is also limited to this many tokens times tags."""
    prior_scale: float = 0.72
    """The factor on the scores of the dictionary's model, which is overconfident as a prior."""
    strong_log_ratio: float = 2.0
    strong_evidence_gain: float = 7.0
    """What a log-likelihood ratio has beyond the first value is added this many times, to overcome the prior's errors.

    Smaller ones stay as they are, such as that of a span that a source with a low recall lacks.
    """
    iterations: int = 4
    review_weight: float = 20.0
    """The weight of a reviewed token in the confusion matrices, against 1 for an unreviewed one."""
    unconfirmed_term_weight: float = 0.15
    """Learned terms come from the same features as the prior, so they are not independent evidence."""
    solver: AdagradConfig = AdagradConfig(
        epochs=3,
        min_steps=320,
        max_epochs=30,
        batch_tokens=1500,
        min_batches=5,
        learning_rate=0.4,
        initial_accumulator_value=5,
        dropout=0.35,
        margin=1,
        false_negative_margin=1,
    )
    half_weight_change_fraction: float = 0.1
    """The trained update is halved if the sources change only this fraction of the prior's spans."""
    min_update_weight: float = 0.05
    pruning_threshold: float = 0.02


class StackedConfig(Struct, frozen=True, kw_only=True):
    final_solver: AdagradConfig = replace(
        _FINAL_SOLVER,
        epochs=4,
        min_steps=80,
        max_epochs=16,
        learning_rate=0.3,
        initial_accumulator_value=12,
        dropout=0.45,
        false_negative_margin=0,
    )
    member_solver: AdagradConfig = replace(_FINAL_SOLVER, epochs=2, min_steps=15, min_batches=4, learning_rate=0.55)
    teacher_solver: AdagradConfig = replace(_FINAL_SOLVER, min_steps=30, learning_rate=0.35)
    student_solver: AdagradConfig = replace(
        _FINAL_SOLVER, epochs=1, min_steps=1, batch_tokens=1500, learning_rate=0.5, dropout=0.55
    )
    crfsuite_solver: CRFsuiteConfig = CRFsuiteConfig(c2=0.5, max_iterations=50)

    weak_member_solver: AdagradConfig = replace(_WEAK_SOLVER, epochs=2, min_steps=1, min_batches=3)
    weak_member_tokens: int = 12_000
    weak_member_fraction: float = 0.2
    """Before there are reviews, each member trains on this fraction of a weakly labeled sample."""
    min_emissions_for_processes: int = 1_500_000
    """The tokens times tags from which members train in worker processes."""

    dictionary_match_weight: float = 3.0
    weak_model_scale: float = 1.3
    """With many reviews, the warm start is the weak model at this scale, plus that score for a match."""
    prior_decay_entity_count: float = 100
    """The number of reviewed entities over which the warm start decays to that, from the model of no reviews."""
    shrinkage_pseudo_count: float = 70
    self_training_pseudo_count: float = 200
    """The update from the reviews, or from self-training, is halved at this many entities plus half the reviews."""
    shrinkage_recall_range: tuple[float, float] = (0.33, 0.8)
    """In this range, `shrinkage_pseudo_count` falls with the square of the warm start's recall on the reviews."""
    found_pseudo_count: float = 3

    augmented_copies: int = 3
    augmented_copy_weight: float = 0.5
    max_augmented_tokens: int = 25_000
    """The size of each shard's copies, to the nearest whole copy."""

    self_training_words: int = 40_000
    max_self_training_tokens: int = 75_000
    student_pruning_threshold: float = 0.01
    weight_scale: float = 0.72
    """Margins and self-training make the weights overconfident, so the final ones are scaled down."""
    pruning_threshold: float = 0.025
    """A feature is dropped if the root mean square of its weights over the tags is below this."""

    decoding_threshold: float | None = 0.37
    """For the members and the teacher. None selects Viterbi decoding, for the tagger too."""
    tagger_thresholds: tuple[tuple[int, float], ...] = ((4, 0.43), (40, 0.33))
    """The tagger's threshold by label count, interpolated on a log scale. More labels divide a span's probability."""
    initial_threshold_reductions: tuple[tuple[int, float], ...] = ((10, 0.0), (40, 0.1))
    """By label count, with no reviews, where the F1 of many labels is low. It decays like the warm start."""
    calibration_slope: float = 0.75
    calibration_intercept: float = -0.9
    """Platt scaling when there are no reviews."""
    calibration_interval: int = 6
    """One review in this many is held out from the teacher, for calibration."""
    intercept_prior_coefficients: tuple[float, float] = (0.25, 0.6)
    """With n held-out spans, the prior mean of the additional intercept is a * log(1 + b * n)."""

    min_imputed_probability: float = 0.5
    min_unconstrained_probability: float = 0.02
    """In a review that did not annotate a label, a span of it is imputed, or else merely allowed, from these."""


class ClassicConfig(Struct, frozen=True, kw_only=True):
    crfsuite_solver: CRFsuiteConfig = CRFsuiteConfig(c1=0.1, c2=0.1)
    minibatch_solver: AdagradConfig = AdagradConfig()
    bag_fraction: float = 0.15
    min_bag_size: int = 20
    min_tokens_for_processes: int = 20_000
    pruning_threshold: float = 1e-6
    disputed_fraction: float = 0.8
    """Park and Kim's threshold: a text is disputed if 8 of 10 members disagree with its labels."""


class EncoderConfig(Struct, frozen=True, kw_only=True):
    """The stacked method with a pretrained encoder."""

    sample_tokens: int = 40_000
    """This much of the corpus is encoded before the first round. Every round scores it."""
    shortlist_tokens: int = 6_000
    """The most that a round encodes in addition."""
    batch_tokens: int = 10_000
    standardization_tokens: int = 4_000
    vector_norm: float = 6.0
    """The typical norm of a token's vector, which is its weight against the other features."""
    weak_solver: AdagradConfig = replace(_WEAK_SOLVER, learning_rate=0.08, dropout=0)
    base_model_scale: float = 0.35
    """The weight of the model without the encoder in the warm start."""
    weak_iterations: int = 3
    min_outside_probability: float = 0.9
    """In weak training, a token whose O marginal is below this may have any tag."""
    span_outside_potential: float = 0.1

    distillation_solver: AdagradConfig = replace(_FINAL_SOLVER, min_batches=6, learning_rate=0.3, dropout=0.3)
    distillation_tokens: int = 300_000
    distillation_encoded_fraction: float = 0.5
    """Of the sampled tokens that training has not encoded, the teacher labels this fraction, most uncertain first."""
    max_augmented_copies: int = 3
    distillation_pruning_threshold: float = 0.04


class SelectionConfig(Struct, frozen=True, kw_only=True):
    scored_words: int = 30_000
    """A round of the stacked method scores a random sample of this size."""
    scored_token_range: tuple[int, int] = (15_000, 45_000)
    scored_emissions: int = 1_500_000
    """Within that range of tokens, the sample is also limited to this many tokens times tags."""
    batch_tokens: int = 50_000
    context_tokens: int = 25_000
    """The best texts are pre-annotated again together with their records, up to this size."""
    per_text_cost: int = 1
    """Opening a text costs as much as reading this many words."""
    redundancy_discount: float = 0.2
    """The factor on a disagreement about a word, for each selected text that has one about the same word."""
    frequency_exponent: float = 0.35
    """A disagreement is weighted by this power of its word's number of disagreements."""
    disputed_fraction: float = 0.3
    """A text is disputed if this fraction of the members disagrees with the majority about a span."""
    min_pre_annotation_fraction: float = 0.4
    examples_per_label: int = 5
    """A round also scores this many texts with a match of each label, because a random sample misses rare labels."""
    novelty_review_count: int = 100
    """The score of a label that no review covers grows up to this many reviews. At first, that is every label."""
    unseen_word_score: float = 0.01
    """The score of a content word that no review contains. Without any votes, these scores select a diverse batch."""
    initial_unseen_word_score: float = 0.06
    unseen_word_review_count: float = 20
    """The members of few reviews agree on too much, so that score starts higher, and decays over this many reviews."""
    source_disagreement_weight: float = 0.5
    """The score of a span on which the label model and all members disagree."""
    unanimous_span_score: float = 0.001
    """Every predicted span scores at least this, so that texts with entities precede those without."""


class EstimationConfig(Struct, frozen=True, kw_only=True):
    """The cross-validated F1 estimate."""

    fold_count: int = 5
    min_records: int = 10
    """With fewer reviewed records, folds are drawn by text."""
    sufficient_reviews: int = 400
    """Further folds are skipped once this many reviews have been predicted."""
    sample_tokens: int = 20_000
    min_candidate_probability: float = 0.01
    calibration_prior_means: tuple[float, ...] = (0.0, 0.8, 0.0, 0.0)
    calibration_prior_precisions: tuple[float, ...] = (1.0, 30.0, 4.0, 1.0)
    """For the intercept, a span's logit, whether it is decoded, and whether it is a match."""
    self_training_data_gain: float = 0.5
    """At its full weight, self-training is worth this fraction more reviews. The folds' models lack it."""
    replicate_count: int = 200
    deviation_inflation: float = 1.3
    """Replicates do not retrain the folds' models, so their standard deviation is too low."""
    model_deviation: float = 0.12
    """The standard deviation, in the logit of F1, due to a misspecified calibration and `self_training_data_gain`."""

    subset_fraction: float = 0.25
    """The learning curve's slope is measured against models of this fraction of the reviews."""
    exponent_prior_mean: float = 0.25
    exponent_prior_deviation: float = 0.07
    min_remaining_error_ratio: float = 2 / 3
    """A doubling counts in full while the pool's expected errors are at least this fraction of the reviews' errors."""


class TermSuggestionConfig(Struct, frozen=True, kw_only=True):
    sample_tokens: int = 500_000
    min_score: float = 0.8
    min_consistency: float = 0.6
    """The fraction of a new term's occurrences that must be entities of its label."""
    min_contradictions: int = 2
    ambiguous_contradiction_ratio: int = 9
    """An ambiguous term is harmful only with this many contradictions for each confirmation."""


class Config(Struct, frozen=True, kw_only=True):
    statistics_tokens: int = 1_000_000
    """The size of the sample from which noise filters and corpus statistics are computed."""
    max_gazetteer_labels: int = 3
    """A word or affix that the terms of more labels share says little about any, and would widen every row."""
    shard_count: int = 2
    min_shard_tokens: int = 8_000
    """Training and scoring divide a sample into this many shards, of at least this size."""
    embeddings: EmbeddingConfig = EmbeddingConfig()
    noise_filters: NoiseFilterConfig = NoiseFilterConfig()
    syllabic_noise_filters: NoiseFilterConfig = NoiseFilterConfig(min_name_label_fraction=0.5)
    """Without letter case, many listed names also match common nouns, so a majority of proper nouns suffices."""
    normalization: NormalizationConfig = NormalizationConfig()
    match_evidence: MatchEvidenceConfig = MatchEvidenceConfig()
    weak_model: WeakModelConfig = WeakModelConfig()
    label_model: LabelModelConfig = LabelModelConfig()
    stacked: StackedConfig = StackedConfig()
    classic: ClassicConfig = ClassicConfig()
    encoder: EncoderConfig = EncoderConfig()
    selection: SelectionConfig = SelectionConfig()
    estimation: EstimationConfig = EstimationConfig()
    term_suggestions: TermSuggestionConfig = TermSuggestionConfig()
    bootstrap: BootstrapConfig = BootstrapConfig()


DEFAULT_CONFIG = Config()
