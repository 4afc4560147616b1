"""Partial labels from matches: which tags the dictionary fixes, and which it leaves open."""

from __future__ import annotations

import numpy as np

from crf_al.arrays import BoolArray, FloatArray, concatenate_ranges
from crf_al.config import PartialLabelConfig
from crf_al.models.crf.spans import BEGIN_TAGS, INSIDE_TAGS, count_tags
from crf_al.models.crf.weights import PartialLabels
from crf_al.tokens import FUNCTION, INITIAL, NAME, SPACED, Tokens
from crf_al.weak_supervision.aggregation import Matches


def find_name_candidates(
    tokens: Tokens, matches: Matches, name_fractions: FloatArray, is_name_label: BoolArray, config: PartialLabelConfig
) -> BoolArray:
    """Return which tokens are probably part of a proper name. `name_fractions` is the corpus statistic of each token.

    No token is a candidate unless the terms of the name labels match enough of the tokens that look like names.
    Otherwise capitals mean something else in this corpus, such as headings.
    """
    min_fractions = np.where(tokens.has(INITIAL), config.min_initial_name_fraction, config.min_name_fraction)
    looks_like_name = tokens.has(NAME) & ~tokens.has(FUNCTION) & (name_fractions > min_fractions)
    accepted = matches.select_accepted()
    in_dictionary = accepted.select_rows(is_name_label[accepted.labels]).to_mask(len(tokens))
    if np.count_nonzero(in_dictionary & looks_like_name) <= config.min_name_coverage * np.count_nonzero(
        looks_like_name
    ):
        return np.zeros_like(looks_like_name)
    is_connector = _find_name_connectors(tokens)
    is_connected = tokens.shift_values(is_connector, 1) | (
        tokens.shift_values(is_connector, -1) & ~tokens.has(FUNCTION)
    )
    is_candidate: BoolArray = looks_like_name | is_connector | (is_connected & tokens.has(NAME))
    return is_candidate


def _find_name_connectors(tokens: Tokens) -> BoolArray:
    """Return which tokens are punctuation inside a name, as in "J. Smith", "U.S.", "O'Brien" or "Rolls-Royce"."""
    column = tokens.columns["token"]
    capitalized_lengths = column.measure(lambda token: len(token) if token[0].isupper() else 0)
    previous_lengths = tokens.shift_values(capitalized_lengths, -1)
    is_attached = ~tokens.has(SPACED)
    precedes_capitalized = tokens.shift_values(is_attached & (capitalized_lengths > 0), 1)
    ends_initial = column.compute_mask(".".__eq__) & (previous_lengths == 1)
    joins_words = column.compute_mask("-'’".__contains__) & (previous_lengths > 0) & precedes_capitalized
    is_connector: BoolArray = is_attached & (ends_initial | joins_words)
    return is_connector


def build_partial_labels(
    tokens: Tokens, matches: Matches, is_name_candidate: BoolArray, is_name_label: BoolArray, config: PartialLabelConfig
) -> PartialLabels:
    """Restrict a match to its labels and a function word to O. Other tokens allow every label that has a match."""
    accepted = matches.select_accepted()
    label_count = len(is_name_label)
    tag_count = count_tags(label_count)
    has_match = np.bincount(accepted.labels, minlength=label_count) > 0
    entity_potentials = has_match * config.unmatched_entity_potential
    content_word_row = np.append(1, entity_potentials.repeat(2))
    name_row = np.append(
        config.name_outside_potential, np.maximum(is_name_label * has_match, entity_potentials).repeat(2)
    )
    connector_row = np.append(config.connector_outside_potential, np.outer(has_match, (0, 1)))
    labels = PartialLabels.from_tags(np.zeros(len(tokens), np.int32), tag_count)
    labels = labels.allow_tags(~tokens.has(FUNCTION), content_word_row[None])
    labels = labels.allow_tags(is_name_candidate, name_row[None])
    labels = labels.allow_tags(is_name_candidate & _find_name_connectors(tokens), connector_row[None])
    if not len(accepted):
        return labels

    starts, first_rows, match_indices = np.unique(accepted.token_starts, return_index=True, return_inverse=True)
    ends = accepted.token_ends[first_rows]
    match_labels = np.zeros((len(starts), label_count), np.bool_)
    match_labels[match_indices, accepted.labels] = True
    # A random projection identifies equal rows much faster than np.unique along an axis.
    row_hashes = match_labels @ np.random.default_rng(0).random(label_count)
    _, distinct_rows, label_set_ids = np.unique(row_hashes, return_index=True, return_inverse=True)
    label_sets = match_labels[distinct_rows]
    first_token_rows, later_token_rows = np.zeros((2, len(label_sets), tag_count))
    first_token_rows[:, BEGIN_TAGS] = label_sets
    later_token_rows[:, INSIDE_TAGS] = label_sets
    # A listed name may be the end of a longer one, as "Hong" is of "Gildong Hong".
    first_token_rows[:, INSIDE_TAGS] = label_sets * is_name_label * is_name_candidate.any()
    labels = labels.allow_tags(concatenate_ranges(starts, ends), later_token_rows, label_set_ids.repeat(ends - starts))
    return labels.allow_tags(starts, first_token_rows, label_set_ids)
