"""Expanding matches over the noun compounds that contain them, such as "hard drive" to "hard drive dock"."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence

import numpy as np

from crf_al import progress
from crf_al.arrays import BoolArray, IntArray
from crf_al.errors import SetupError, import_extra
from crf_al.tokens import FUNCTION, INFLECTED, SPACED, Tokens

SPACY_MODEL = "en_core_web_sm"
_JOINING_PUNCTUATION = frozenset("-./")


def link_noun_sequences(tokens: Tokens) -> BoolArray:
    """Return whether each token continues the compound of the preceding one.

    A compound ends at a function word, a conjugated word or punctuation, unless that joins two words, as in "Blu-ray".
    """
    is_attached = ~tokens.has(SPACED)
    is_joiner = (
        is_attached
        & tokens.shift_values(is_attached, 1)
        & tokens.folded.compute_mask(_JOINING_PUNCTUATION.__contains__)
    )
    in_compound = ~tokens.has(FUNCTION | INFLECTED) | is_joiner
    is_linked: BoolArray = in_compound & tokens.shift_values(in_compound, -1)
    return is_linked


def is_parser_installed() -> bool:
    return all(importlib.util.find_spec(module) for module in ("spacy", SPACY_MODEL))


def link_parsed_compounds(texts: Sequence[str], tokens: Tokens) -> BoolArray:
    """Like `link_noun_sequences`, from spaCy's `compound` dependencies. A compound spans a modifier and its head."""
    spacy = import_extra("spacy", "spacy")
    try:
        parser = spacy.load(SPACY_MODEL, enable=["tok2vec", "parser"])
    except OSError as error:
        raise SetupError(f"spaCy's English model is missing. Run: python -m spacy download {SPACY_MODEL}") from error
    documents = progress.track_progress(parser.pipe(texts, batch_size=64), "Parsing", len(texts))
    arcs = [
        (text_index, min(word.idx, word.head.idx), max(word.idx + len(word), word.head.idx + len(word.head)))
        for text_index, document in enumerate(documents)
        for word in document
        if word.dep_ == "compound"
    ]
    token_starts, token_ends = tokens.find_covering_tokens(*np.array(arcs, np.int64).reshape(-1, 3).T)
    is_nonempty = token_ends > token_starts
    opening_counts = np.bincount(token_starts[is_nonempty] + 1, minlength=len(tokens) + 1)
    closing_counts = np.bincount(token_ends[is_nonempty], minlength=len(tokens) + 1)
    is_linked: BoolArray = (opening_counts - closing_counts).cumsum()[:-1] > 0
    return is_linked


def find_compound_labels(labels: IntArray, is_linked: BoolArray) -> IntArray:
    """Return the label of the next labeled token in each token's compound, else of the previous one, else -1."""
    compound_ids = (~is_linked).cumsum()
    labeled_indices = (labels >= 0).nonzero()[0]
    compound_labels = np.full(len(labels), -1)
    if len(labeled_indices):
        next_ranks = labeled_indices.searchsorted(np.arange(len(labels)))
        for ranks in (next_ranks - 1, next_ranks):
            sources = labeled_indices.take(ranks, mode="clip")
            compound_labels = np.where(compound_ids[sources] == compound_ids, labels[sources], compound_labels)
    return compound_labels


def expand_labels(labels: IntArray, is_linked: BoolArray, allowed_labels: IntArray) -> IntArray:
    """Return each token's label, or -1, after labels have spread along linked tokens.

    A label spreads only over consecutive unlabeled tokens for which `allowed_labels` has that label.
    """
    candidate_labels = np.where(labels >= 0, labels, allowed_labels)
    group_ids = (~is_linked | (candidate_labels != np.roll(candidate_labels, 1))).cumsum()
    group_has_label = np.bincount(group_ids, labels >= 0) > 0
    return np.where(group_has_label[group_ids], candidate_labels, -1)
