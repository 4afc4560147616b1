"""Matching terms and patterns, with the noise filters and overlap resolution."""

import itertools
import random
import unicodedata

import pytest

from crf_al import limits
from crf_al.errors import InputError


@pytest.fixture
def find_matches(build_corpus):
    """Return a function that returns the matched strings of all texts. All entries have one label."""

    def find_matched_strings(terms, texts, patterns=(), **settings):
        corpus = build_corpus(texts, dict.fromkeys(terms, "X"), dict.fromkeys(patterns, "X"), **settings)
        text_spans = zip(texts, corpus.match_texts(texts), strict=True)
        return [text[span.start : span.end] for text, spans in text_spans for span in spans]

    return find_matched_strings


@pytest.mark.parametrize(
    ("terms", "texts", "expected"),
    [
        (["aspirin"], ["Aspirin or ASPIRIN"], ["Aspirin", "ASPIRIN"]),
        (["US"], ["tell us about the US"], ["US"]),
        (["US", "John"], ["call john in the us"], ["john", "us"]),
        (["US", "John"], ["Call john as I said"], ["john"]),
        (["Bill", "Anna"], ["ask Bill and Anna for the bill"], ["Bill", "Anna"]),
        (
            ["Fever", "Renal Failure", "Cough"],
            ["In Paris a fever, a cough, renal failure"],
            ["fever", "cough", "renal failure"],
        ),
        (["8 MHz", "4GB"], ["8MHz and 4 GB but 18 MHz"], ["8MHz", "4 GB"]),
        (["new york", "york city hall", "new"], ["new york city hall"], ["new", "york city hall"]),
        (["cd", "o", "gb"], ["CD36 H2O 500GB"], ["GB"]),
        (["café", "o'neil"], [unicodedata.normalize("NFD", "😀 café O’Neil")], ["cafe\u0301", "O’Neil"]),
        (["a b"], ["x a", "b y"], []),
        (["北京"], ["我去北京了"], ["北京"]),
    ],
)
def test_terms_match_by_letter_case_and_token_boundaries(find_matches, terms, texts, expected):
    assert find_matches(terms, texts) == expected


def test_patterns_compete_with_terms_and_search_composed_text(find_matches):
    texts = ["a 15 inch screen", unicodedata.normalize("NFD", "é 3 étages")]
    assert find_matches(["inch"], texts, patterns=[r"\d+ (inch|étages)", r"z*"]) == ["15 inch", "3 e\u0301tages"]


def test_pattern_timeout_error_names_pattern(find_matches, monkeypatch):
    monkeypatch.setattr(limits, "PATTERN_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(InputError, match=r"\(a\|aa\)\+\$"):
        find_matches(["x"], ["a" * 80 + "!"], patterns=[r"(a|aa)+$"])


def test_inflection_filter_rejects_verbs(find_matches):
    texts = ["I am Reading now", "Don't go to Reading with Don"]
    assert find_matches(["Reading", "Don"], texts) == ["Reading", "Don"]


def test_frequency_filter_rejects_common_words_and_accepts_frequent_entities(find_matches):
    texts = [f"turn the lights on {number}" for number in range(50)]
    assert find_matches(["the", "lights", "on"], texts) == ["lights", "on"] * 50
    assert find_matches(["lights", "7"], texts, max_frequency=0.5) == ["7"]


def test_frequency_filter_rejects_name_that_is_common_word_at_sentence_start(find_matches):
    texts = ["it will rain"] * 9 + ["Will it rain", "ask Will, Anna and Tom"]
    assert find_matches(["Will", "Anna", "Tom"], texts) == ["Will", "Anna", "Tom"]


@pytest.mark.parametrize("seed", range(10))
def test_matches_equal_brute_force_longest_first_search(find_matches, seed):
    rng = random.Random(seed)
    terms = sorted({" ".join(rng.choices("pqrs", k=rng.randint(1, 4))) for _ in range(12)})
    words = rng.choices("pqrsz", k=60)
    word_ranges = itertools.combinations(range(len(words) + 1), 2)
    candidates = [range(start, end) for start, end in word_ranges if " ".join(words[start:end]) in terms]
    covered_indices = set()
    matches_by_start = {}
    for candidate in sorted(candidates, key=lambda indices: (-len(indices), indices.start)):
        if covered_indices.isdisjoint(candidate):
            covered_indices.update(candidate)
            matches_by_start[candidate.start] = " ".join(words[candidate.start : candidate.stop])
    assert find_matches(terms, [" ".join(words)]) == [matches_by_start[start] for start in sorted(matches_by_start)]
