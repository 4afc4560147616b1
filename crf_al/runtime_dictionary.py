"""Compiling a dictionary at tagging time, when there is no corpus to fit the noise filters to."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from crf_al import limits
from crf_al.errors import InputError
from crf_al.languages import load_language
from crf_al.pipeline import Pipeline
from crf_al.schemas import Settings
from crf_al.text import DictionaryEntry, fold_case, make_label_resolver
from crf_al.tokens import FUNCTION
from crf_al.weak_supervision.sources import FrequencyFilter, LetterCase, compute_required_cases


def resolve_entry_labels(
    entries: Sequence[DictionaryEntry], labels: Sequence[str]
) -> tuple[list[DictionaryEntry], list[str]]:
    """Return the entries with one spelling of each label, and `labels` followed by the entries' other labels."""
    all_labels = list(labels)
    spellings = {}
    for name in dict.fromkeys(entry.label for entry in entries):
        if (label := make_label_resolver(all_labels)(name)) is None:
            all_labels.append(label := name)
        if len(all_labels) > limits.MAX_LABELS:
            raise InputError(f"The model and the dictionary have over {limits.MAX_LABELS} labels. Remove some.")
        spellings[name] = label
    resolved_entries = [
        entry if spellings[entry.label] == entry.label else entry._replace(label=spellings[entry.label])
        for entry in entries
    ]
    return resolved_entries, all_labels


def compile_without_corpus(
    settings: Settings,
    labels: Sequence[str],
    terms: Sequence[DictionaryEntry],
    patterns: Sequence[DictionaryEntry],
    trained_pipeline: Pipeline | None = None,
) -> Pipeline:
    """Return a pipeline for these entries, with everything else from `trained_pipeline`.

    `labels` must begin with those of `trained_pipeline`. A term that it has keeps its fitted noise filters. The
    filters of any other term follow from its spelling and its label.
    """
    from crf_al.config import DEFAULT_CONFIG  # Tagging with a stored dictionary does not load the config.

    language = load_language(settings.language, settings.analyzer)
    tokenize = language.split if language.syllabic else language.analyse  # Only the analyzer marks function words.
    term_tokens = tokenize([entry.term for entry in terms])
    pipeline = Pipeline.compile_dictionary(
        settings, labels, terms, patterns, language.split([""]), DEFAULT_CONFIG, term_tokens
    )
    source = pipeline.dictionary.terms
    spelled_cases = compute_required_cases(term_tokens)
    required_cases = spelled_cases.copy()
    is_name_label = np.zeros(len(labels), np.bool_)
    if trained_pipeline:
        is_name_label[: len(trained_pipeline.labels)] = trained_pipeline.dictionary.is_name_label
        ignores_case = ~is_name_label[source.entry_labels] & (source.entry_labels < len(trained_pipeline.labels))
        required_cases[(spelled_cases == LetterCase.CAPITALIZED) & ignores_case] = LetterCase.LOWER
        if trained_pipeline.normalizer and trained_pipeline.normalizer.is_corpus_uniform:
            required_cases[:] = LetterCase.LOWER
    is_common_word = np.array([fold_case(entry.term) in language.common_words for entry in terms], np.bool_)
    is_function_word = np.zeros(len(terms), np.bool_)
    is_function_word[term_tokens.text_indices[term_tokens.has(FUNCTION)]] = True
    is_function_word &= term_tokens.text_lengths == 1
    frequency_filters = np.zeros(len(terms), np.int8)
    frequency_filters[is_function_word & (spelled_cases == LetterCase.CAPITALIZED)] = FrequencyFilter.AT_INITIAL_TOKENS
    frequency_filters[is_common_word & (required_cases == LetterCase.LOWER)] = FrequencyFilter.EVERYWHERE
    source = replace(source, required_cases=required_cases, frequency_filters=frequency_filters)
    if trained_pipeline is None:
        return replace(pipeline, dictionary=replace(pipeline.dictionary, terms=source))

    fitted_source = trained_pipeline.dictionary.terms
    occurrences = fitted_source.trie.find_terms(term_tokens)
    new_indices = term_tokens.text_indices[occurrences.token_starts]
    fitted_cases = fitted_source.required_cases[occurrences.term_indices]
    same_term_rows = (
        (occurrences.token_ends - occurrences.token_starts == term_tokens.text_lengths[new_indices])
        & (fitted_source.entry_labels[occurrences.term_indices] == source.entry_labels[new_indices])
        & (fitted_cases <= spelled_cases[new_indices])
    ).nonzero()[0]
    # Of fitted terms that differ only in case, such as "as" and "AS", the strictest applicable one is used.
    rows = same_term_rows[(-fitted_cases[same_term_rows]).argsort(kind="stable")]
    known_indices, first_rows = np.unique(new_indices[rows], return_index=True)
    fitted_indices = occurrences.term_indices[rows[first_rows]]
    required_cases[known_indices] = fitted_source.required_cases[fitted_indices]
    frequency_filters[known_indices] = fitted_source.frequency_filters[fitted_indices]
    dictionary = replace(pipeline.dictionary, terms=source, is_name_label=is_name_label)
    return replace(trained_pipeline, labels=labels, dictionary=dictionary, gazetteer=pipeline.gazetteer)
