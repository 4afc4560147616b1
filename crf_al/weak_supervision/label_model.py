"""The label model: Dawid-Skene over BIO tags, with a CRF as the prior.

Each source has a confusion matrix P(its tag | the true tag), which expectation maximization estimates. A source that
is independent of the true tags, such as a random one, has a likelihood ratio of 1 and so no effect.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.arrays import BoolArray, FloatArray, IntArray, sum_in_ranges
from crf_al.config import LabelModelConfig
from crf_al.models.crf.inference import Lattice
from crf_al.models.crf.spans import OUTSIDE_TAG, TokenSpans, get_tag_labels

ABSTAIN = -1


class SourceSpans(Struct, frozen=True):
    """The spans of one source in a batch. It abstains on the tokens that `is_covered` does not mark."""

    spans: TokenSpans
    is_covered: BoolArray
    weight: float = 1.0
    """The exponent of its likelihood."""

    def to_tags(self) -> IntArray:
        return np.where(self.is_covered, self.spans.to_tags(len(self.is_covered)), ABSTAIN)


def compare_spans(source: SourceSpans, sources: Sequence[SourceSpans]) -> tuple[BoolArray, BoolArray]:
    """Return whether each span overlaps a span of another source, and whether it overlaps a different one."""
    spans = source.spans
    has_overlap, has_conflict = np.zeros((2, len(spans)), np.bool_)
    for other in (other for other in sources if other is not source):
        overlaps = sum_in_ranges(other.spans.to_mask(len(other.is_covered)), spans.token_starts, spans.token_ends) > 0
        has_overlap |= overlaps
        has_conflict |= overlaps & ~spans.is_contained_in(other.spans)
    return has_overlap, has_conflict


def add_evidence(prior: Lattice, sources: Sequence[SourceSpans], log_ratios: FloatArray) -> Lattice:
    """Return the lattice of the posterior, given the result of `fit_log_ratios`."""
    emissions = prior.emissions.copy()
    for source, source_ratios in zip(sources, log_ratios, strict=True):
        emissions += source_ratios[source.to_tags()[prior.packing.token_indices]]
    return replace(prior, emissions=emissions)


def fit_log_ratios(
    prior: Lattice, sources: Sequence[SourceSpans], gold_tags: IntArray, config: LabelModelConfig
) -> FloatArray:
    """Return each source's weighted log P(its tag | true tag) / P(its tag), indexed by source, its tag and true tag.

    The shape is (source_count, tag_count + 1, tag_count), and the last row, which is that of ABSTAIN, is 0.
    `gold_tags` has the reviewed tag of each token, or ABSTAIN.
    """
    from scipy.sparse import csr_array  # A project without label sources imports this module too.

    tag_count = prior.constraints.tag_count
    source_tags = np.array([source.to_tags()[prior.packing.token_indices] for source in sources])
    source_weights = _compute_independence_weights(source_tags) * [source.weight for source in sources]
    exponents = source_weights.astype(np.float32)[:, None, None]
    gold_tags = gold_tags[prior.packing.token_indices]
    is_gold = gold_tags != ABSTAIN
    indicators = []
    for tags in source_tags:
        rows = np.flatnonzero(tags != ABSTAIN)
        indicators.append(csr_array((np.ones(len(rows), np.float32), (tags[rows], rows)), (tag_count, len(tags))))
    log_ratios = np.zeros((len(sources), tag_count + 1, tag_count), np.float32)
    for _ in range(config.iterations):
        marginals = add_evidence(prior, sources, exponents * log_ratios).compute_posterior().compute_marginals()
        marginals[is_gold] = config.review_weight * np.eye(tag_count)[gold_tags[is_gold]]
        for source_ratios, indicator in zip(log_ratios, indicators, strict=True):
            counts = indicator @ marginals + 1e-9
            tag_frequencies = counts.sum(1, keepdims=True) / counts.sum()
            counts += tag_count * tag_frequencies  # Smoothing towards independence.
            source_ratios[:-1] = np.log(counts / counts.sum(0) / tag_frequencies)
    excess_ratios = log_ratios - log_ratios.clip(-config.strong_log_ratio, config.strong_log_ratio)
    # The sources share the amplification, in proportion to the strong evidence that each has for its own tags.
    strengths = source_weights * [
        ratios.diagonal().clip(0)[tags[tags != ABSTAIN]].sum()
        for ratios, tags in zip(excess_ratios, source_tags, strict=True)
    ]
    shares = strengths / max(strengths.sum(), 1) * [source.weight for source in sources]
    log_ratios *= exponents
    log_ratios += config.strong_evidence_gain * shares[:, None, None] * excess_ratios
    return log_ratios


def _compute_independence_weights(source_tags: IntArray) -> FloatArray:
    """Return 1 / k for a source of which there are k copies. A similar source counts as a fraction of a copy."""
    is_entity = source_tags > OUTSIDE_TAG
    shared_counts = np.array([((source_tags == tags) & is_entity).sum(1) for tags in source_tags])
    union_counts = np.array([(is_entity | row).sum(1) for row in is_entity])
    copy_counts = ((shared_counts / union_counts.clip(1)) ** 2).sum(1)
    weights: FloatArray = 1 / copy_counts.clip(1)
    return weights


def compute_consistency(source: SourceSpans, word_ids: IntArray) -> FloatArray:
    """Return, for each token, how often the source gives the other occurrences of its word the same label.

    This needs no second source. For a rare word, it approaches the mean over all of the source's entity tokens.
    """
    labels = get_tag_labels(source.to_tags().clip(OUTSIDE_TAG))
    _, pair_ids, pair_counts = np.unique(
        word_ids * np.int64(labels.max(initial=0) + 2) + labels, return_inverse=True, return_counts=True
    )
    agreeing_counts = pair_counts[pair_ids] - 1
    other_counts = (np.bincount(word_ids, source.is_covered)[word_ids] - 1).clip(0)
    is_informative = (labels >= 0) & (other_counts > 0)
    mean_consistency = ((agreeing_counts[is_informative] / other_counts[is_informative]).sum() + 1) / (
        is_informative.sum() + 1
    )
    consistency: FloatArray = (agreeing_counts + mean_consistency) / (other_counts + 1)
    return consistency
