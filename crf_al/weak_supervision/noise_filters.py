"""Fitting the letter-case and high-frequency filters of the terms to a corpus."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from crf_al.arrays import BoolArray, FloatArray, IntArray, sort_unique, sum_in_ranges
from crf_al.config import NoiseFilterConfig
from crf_al.tokens import FUNCTION, INITIAL, NAME, Tokens
from crf_al.weak_supervision.sources import FrequencyFilter, LetterCase, TermSource
from crf_al.weak_supervision.trie import TermOccurrences


def fit_noise_filters(
    source: TermSource,
    corpus: Tokens,
    *,
    label_count: int,
    common_words: frozenset[str],
    max_frequency: float | None,
    config: NoiseFilterConfig,
) -> tuple[TermSource, BoolArray]:
    """Return the source with filters that fit how `corpus` uses each term, and which labels are proper names.

    A term with more than `max_frequency` matches per text is filtered out everywhere.
    """
    occurrences = source.trie.find_terms(corpus)
    starts, ends = occurrences.token_starts, occurrences.token_ends
    labels = source.entry_labels

    def count_per_term(mask: BoolArray | None = None) -> FloatArray:
        return np.bincount(occurrences.term_indices, mask, len(labels))

    match_counts = count_per_term()
    is_case_informative = ~corpus.has(INITIAL)[starts]
    informative_counts = count_per_term(is_case_informative)
    name_counts = count_per_term(is_case_informative & (sum_in_ranges(corpus.has(NAME), starts, ends) > 0))
    name_fractions = name_counts / np.maximum(informative_counts, 1)

    def average_name_fractions(term_mask: BoolArray) -> FloatArray:
        # Each term counts once, so that one common word among a label's names does not dominate.
        fraction_sums = np.bincount(labels, name_fractions * term_mask, label_count)
        term_counts = np.bincount(labels, (informative_counts > 0) & term_mask, label_count)
        return (fraction_sums + 0.5) / (term_counts + 1)

    # Letter case is ignored for a Title Case list of words that the corpus writes in lower case.
    required_cases = source.required_cases.copy()
    is_capitalized = required_cases == LetterCase.CAPITALIZED
    is_title_case_list = average_name_fractions(is_capitalized) < config.min_capitalized_fraction
    required_cases[is_capitalized & is_title_case_list[labels]] = LetterCase.LOWER
    has_capital = corpus.columns["token"].compute_mask(lambda token: len(token) > 1 and token != token.lower())
    if not (has_capital & ~corpus.has(INITIAL)).any():
        required_cases[:] = LetterCase.LOWER

    is_frequent = match_counts >= max(config.min_frequent_count, config.min_frequent_fraction * len(corpus))
    is_common_word = (
        count_per_term((ends - starts == 1) & corpus.folded.compute_mask(common_words.__contains__)[starts]) > 0
    )
    is_mostly_lower_case = (name_fractions < config.max_common_name_fraction) & (
        informative_counts >= config.min_frequent_count
    )
    frequency_filters = np.zeros(len(labels), np.int8)
    frequency_filters[is_frequent & is_mostly_lower_case & (required_cases == LetterCase.CAPITALIZED)] = (
        FrequencyFilter.AT_INITIAL_TOKENS
    )
    frequency_filters[is_frequent & is_common_word & (required_cases == LetterCase.LOWER)] = FrequencyFilter.EVERYWHERE

    is_single_token = count_per_term(ends - starts == 1) > 0
    is_stop_token = corpus.has(FUNCTION) | corpus.folded.compute_mask(_is_number_or_letter)
    is_stop_term = is_single_token & (count_per_term(is_stop_token[starts]) > match_counts / 2)
    is_common_term = match_counts >= max(config.min_common_word_count, config.min_common_word_fraction * len(corpus))
    # Some labels, such as ratings, consist of numbers or letters.
    stop_term_counts = np.bincount(labels, is_stop_term, label_count)
    is_testable_label = stop_term_counts < config.max_stop_term_fraction * np.bincount(
        labels, is_single_token, label_count
    )
    is_tested = is_frequent & is_single_token & (is_stop_term | is_common_term) & is_testable_label[labels]
    is_tested &= (required_cases == LetterCase.LOWER) & (name_fractions < config.max_junk_name_fraction)
    context_scores = _compute_context_scores(corpus, occurrences, labels, is_tested, config)
    is_junk = context_scores < np.where(is_stop_term, 0, config.min_common_word_context_score)
    frequency_filters[is_junk] = FrequencyFilter.EVERYWHERE

    if max_frequency is not None:
        frequency_filters[match_counts > max_frequency * corpus.text_count] = FrequencyFilter.EVERYWHERE
    is_name_label = average_name_fractions(np.ones(len(labels), np.bool_)) > config.min_name_label_fraction
    return replace(source, required_cases=required_cases, frequency_filters=frequency_filters), is_name_label


def _is_number_or_letter(token: str) -> bool:
    return token.isdigit() or (len(token) == 1 and token.islower())


def _compute_context_scores(
    corpus: Tokens, occurrences: TermOccurrences, term_labels: IntArray, is_tested: BoolArray, config: NoiseFilterConfig
) -> FloatArray:
    """Return, for each tested term, the mean log-likelihood ratio of the words before and after its occurrences.

    The ratio compares the neighbors of the label's other terms with the word frequencies of the corpus. It is 0 for a
    term that is not tested, or whose label has too few other occurrences.
    """
    words = corpus.folded
    boundary_id = len(words.values)
    previous_ids = corpus.shift_values(words.ids, -1, boundary_id)[occurrences.token_starts]
    next_ids = corpus.shift_values(words.ids, 1, boundary_id)[occurrences.token_ends - 1]
    context_ids = np.stack([previous_ids, next_ids + boundary_id + 1])
    word_counts = np.append(np.bincount(words.ids, minlength=boundary_id), corpus.text_count)
    background = np.tile(word_counts / word_counts.sum(), 2)
    # Frequent terms are downweighted, so that one junk term does not validate another.
    weights = np.bincount(occurrences.term_indices)[occurrences.term_indices] ** -0.5
    occurrence_labels = term_labels[occurrences.term_indices]
    pseudo_count = config.context_pseudo_count
    scores = np.zeros(len(term_labels))
    for term_index in is_tested.nonzero()[0].tolist():
        is_term = occurrences.term_indices == term_index
        is_other_term = (occurrence_labels == term_labels[term_index]) & ~is_term
        total_weight = weights[is_other_term].sum()
        reference_count = len(sort_unique(occurrences.term_indices[is_other_term]))
        if total_weight >= pseudo_count and reference_count >= config.min_reference_terms:
            counts = np.bincount(
                context_ids[:, is_other_term].ravel(), np.tile(weights[is_other_term], 2), len(background)
            )
            term_contexts = context_ids[:, is_term]
            ratios = (counts[term_contexts] / background[term_contexts] + pseudo_count) / (total_weight + pseudo_count)
            scores[term_index] = np.log(
                config.context_background_weight + (1 - config.context_background_weight) * ratios
            ).mean()
    return scores
