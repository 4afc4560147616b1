import numpy as np

from crf_al.config import PartialLabelConfig
from crf_al.tokens import NAME
from crf_al.weak_supervision.partial_labels import build_partial_labels, find_name_candidates

CONFIG = PartialLabelConfig()


def compute_tag_weights(corpus):
    """Return `(token, {tag: weight})` for each token of a corpus with one text and one label, a name label."""
    batch = corpus.get_batch(np.array([0]))
    tokens = batch.tokens
    is_name_label = np.array([True])
    is_name_candidate = find_name_candidates(tokens, batch.matches, tokens.has(NAME), is_name_label, CONFIG)
    labels = build_partial_labels(tokens, batch.matches, is_name_candidate, is_name_label, CONFIG)
    tag_weights = [dict(zip("OBI", row, strict=True)) for row in labels.tag_weights[labels.row_ids].tolist()]
    return list(zip(tokens.get_column("token").strings(), tag_weights, strict=True))


def test_partial_labels_restrict_matches_and_function_words(build_corpus):
    corpus = build_corpus(["the big apple and rome shine"], {"big apple": ["CITY", "FOOD"], "rome": "CITY"})
    batch = corpus.get_batch(np.array([0]))
    is_name_label = corpus.dictionary_pipeline.dictionary.is_name_label
    labels = build_partial_labels(batch.tokens, batch.matches, np.zeros(6, bool), is_name_label, CONFIG)
    allowed_tags = [np.flatnonzero(row).tolist() for row in labels.tag_weights[labels.row_ids]]
    assert allowed_tags == [[0], [1, 3], [2, 4], [0], [1], [0, 1, 2, 3, 4]]
    assert batch.matches.select_unambiguous().token_starts.tolist() == [4]


def test_partial_labels_continue_name_only_over_its_own_punctuation(build_corpus):
    corpus = build_corpus(["then Smith met J. O'Brien - and Jones."], {"Smith": "PERSON", "Jones": "PERSON"})
    rows = compute_tag_weights(corpus)
    continues_name = [(token, weights["I"] > weights["O"]) for token, weights in rows if not token.isalpha()]
    assert continues_name == [(".", True), ("'", True), ("-", False), (".", False)]
    assert dict(rows)["Smith"]["O"] == 0
    assert dict(rows)["and"] == {"O": 1, "B": 0, "I": 0}


def test_name_candidates_require_min_dictionary_coverage(build_corpus):
    corpus = build_corpus(["buy Acme Hi-Fi Super Deluxe Stereo Sound Tower Speaker Set"], {"Acme": "BRAND"})
    weights_by_token = dict(compute_tag_weights(corpus))
    assert weights_by_token["-"] == {"O": 1, "B": 0, "I": 0}
    assert weights_by_token["Deluxe"]["O"] > weights_by_token["Deluxe"]["B"]
