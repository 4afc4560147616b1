"""Spelling variants that match a term, and similar strings that do not."""

import random
import shutil
import unicodedata

import pytest
from msgspec.structs import replace

from crf_al import Dictionary
from crf_al.cache import MemoryCache
from crf_al.languages import load_language
from crf_al.schemas import Settings
from crf_al.simulation import InMemoryStore
from crf_al.training.corpus import Corpus
from crf_al.weak_supervision.aggregation import CompiledDictionary, aggregate_matches
from crf_al.weak_supervision.sources import TermSource
from crf_al.weak_supervision.trie import TokenTrie


def build_corpus(terms, texts, language="en", analyzer=None):
    """Each term is its own label."""
    dictionary = Dictionary({term: term for term in terms})
    store = InMemoryStore(Settings(language=language, analyzer=analyzer), dictionary.labels, texts, dictionary)
    return Corpus(store, MemoryCache(), jobs=1)


def find_matches(terms, text, language="en", analyzer=None):
    """Return the matched string and the term of each match. The sentence before `text` makes letter case count."""
    text = f"So Kim said {text}"
    (spans,) = build_corpus(terms, [text], language, analyzer).match_texts([text])
    return [(text[span.start : span.end], span.label) for span in spans]


@pytest.mark.parametrize(
    ("term", "variant"),
    [
        *(("Crohn's disease", f"Crohn{apostrophe}s disease") for apostrophe in "’‘ʼ´`′ʻ＇"),
        *((f"O{apostrophe}Hare", "O'Hare") for apostrophe in "’ʼ´`′"),
        *(("TNF-alpha", f"TNF{dash}alpha") for dash in "‐‑‒–—―−﹣－"),
        ("deep sea fishing", "deep-sea fishing"),
        ("Rolls-Royce", "Rolls Royce"),
        ("Rolls-Royce", "Rolls - Royce"),
        ("Rolls-Royce", "Rolls-\nRoyce"),
        ("F-16", "F16"),
        ("PS5", "PS 5"),
        ("vitamin B12", "vitamin B 12"),
        ("1,3-butadiene", "1 , 3 - butadiene"),
        ("AB-", "AB−"),
        ("°F", "℉"),
        ("3/4 inch", "¾ inch"),
        ("¾ inch", "3/4 inch"),
        ("20 m2", "20㎡"),
        ("株式会社", "㍿"),
        ("パン", "ﾊﾟﾝ"),
        ("ｷﾞﾀｰ", "ギター"),
        ("route 66", "route ٦٦"),
        *(("metformin", f"met{character}for{character}min") for character in "\u00ad\u200b\u200c\u200d\u2060\ufeff"),
        ("met\u200bformin", "metformin"),
        ("辻堂", "辻\U000e0100堂"),
        ("Łódź", "Lodz"),
        ("Malmo", "Malmö"),
        ("Tromsø", "TROMSO"),
        ("Орёл", "Орел"),
        ("دمشق", "دِمَشْق"),
        ("دمشق", "دمـــشق"),
        ("إسبانيا", "اسبانيا"),
        ("ירושלים", "יְרוּשָׁלַיִם"),
        ("tumor", "tumors"),
        ("allergy", "allergies"),
        ("rash", "rashes"),
        ("dose", "doses"),
        ("panic attack", "panic-attacks"),
        ("SSRI", "SSRIs"),
        ("UK", "U.K."),
        ("U.K.", "UK"),
        ("U.S.", "US"),
        ("US Navy", "U.S. Navy"),
        ("Washington D.C.", "Washington DC"),
    ],
)
def test_term_matches_variant(term, variant):
    assert find_matches([term], f"({variant}) twice") == [(variant, term)]


@pytest.mark.parametrize(
    ("term", "text"),
    [
        ("J", "J# and J++ and J++11"),
        ("C+", "C++"),
        ("T", "AT&T"),
        ("B", "a B&B"),
        ("75 ml", "0.75 ml or 1,75 ml or .75 ml"),
        ("4 cup", "3/4 cup"),
        ("10", "10,000 at 10:45"),
        ("2", "½"),
        ("3.5", "chapter 3. 5 more"),
        (".com", "the end. Com is next, as in example.com"),
        ("Vue.js", "we use Vue. JS is next"),
        ("B2", "plan B 2 times"),
        ("A+", "A + B"),
        ("cold war", "it was cold - war came"),
        ("form", "in\u200bform"),
        ("ハ", "ﾊﾟ or パ"),
        ("мой", "мои"),
        ("कल", "काल"),
        ("thé", "the cup"),
        ("Robert", "it. Roberts left with Ms Roberts"),
        ("John Adam", "John Adams"),
        ("new", "the news"),
        ("pas", "a pass"),
        ("plan", "two planes"),
        ("HIT", "two hits"),
        ("MS", "by M. S. Kim"),
        ("IV", "given i.v. daily"),
        ("U.S.", "tell us"),
        *((term, "the U.S.A. team") for term in ("US", "U.S.", "SA", "S.A.", "S")),
    ],
)
def test_term_does_not_match_other_word(term, text):
    assert find_matches([term], text) == []


@pytest.mark.parametrize(
    ("terms", "text"),
    [
        (["Java", "Kotlin"], "Java+Kotlin"),
        (["salt", "pepper"], "salt&pepper"),
        (["C", "C++", "C#", ".NET"], "C, C++, C#/.NET"),
        (["2.5 mg", "5 mg"], "2.5 mg, 5 mg"),
        (["O-", "donor"], "O- donor"),
        (["Peña", "Pena"], "Peña and Pena"),
        (["re-sign", "re sign"], "re-sign or re sign"),
        (["glass", "glasses"], "glass or glasses"),
        (["AC", "A.C."], "AC or A.C."),
    ],
)
def test_exact_match_has_only_its_own_term(terms, text):
    assert find_matches(terms, text) == [(term, term) for term in terms]


def test_exact_match_in_wrong_case_yields_to_plural():
    assert find_matches(["AIDS", "aid"], "two aids") == [("aids", "aid")]


@pytest.mark.parametrize(
    ("term", "text", "is_match"),
    [
        ("Mildred", "I am Mildred", True),
        ("Kunming", "it has been Kunming", True),
        ("spring", "it has been spring", True),
        ("briefing", "the 8 am briefing", True),
        ("Reading", "I am Reading now", False),
        ("boxing", "I am boxing it", False),
    ],
)
def test_verb_filter_keeps_names_and_nouns(term, text, is_match):
    assert bool(find_matches([term], text)) == is_match


@pytest.mark.parametrize("analyzer", ["komoran", "mecab"])
@pytest.mark.parametrize(
    ("terms", "text", "expected"),
    [
        (["대구", "광주"], "대구ㆍ광주를 잇는다", ["대구", "광주"]),
        (["유튜브"], "유튜브ㅠㅠ 안 된다", ["유튜브"]),
        (["엔믹스"], "엔믹스도 왔다", ["엔믹스"]),
        (["배달의민족", "야놀자"], "배달의민족과 야놀자에서 샀다", ["배달의민족", "야놀자"]),
        (["(사)누리"], "어제 ㈔누리 대표가 왔다", ["㈔누리"]),
        (["고양"], "고양이가 잔다", []),
    ],
)
def test_korean_term_matches_whatever_the_analysis(terms, text, expected, analyzer):
    pytest.importorskip({"komoran": "konlpy", "mecab": "mecab"}[analyzer], reason=f"This test needs {analyzer}.")
    if analyzer == "komoran" and not shutil.which("java"):
        pytest.skip("Komoran needs Java.")
    assert [string for string, _ in find_matches(terms, text, "ko", analyzer)] == expected


@pytest.mark.parametrize("seed", range(10))
def test_matches_keep_offsets_of_randomly_respelled_terms(seed):
    rng = random.Random(seed)
    spellings = {"a": "aáàａ", "e": ["e", "é", "e\u0301"], "k": ["k", "ｋ"], " ": [" ", "-", "−", "\u00a0"]}
    terms = [" ".join(f"z{''.join(rng.choices('aek', k=5))}" for _ in range(rng.randint(1, 3))) for _ in range(8)]
    expected = []
    for term in rng.choices(terms, k=20):
        characters = [rng.choice(spellings.get(character, character)) for character in term]
        characters.insert(rng.randint(1, 5), rng.choice(["", "\u200b", "\u00ad"]))
        expected.append(("".join(characters), term))
    text = "".join(variant + rng.choice([" ; ", " ½, ", " 😀 "]) for variant, _ in expected)
    assert find_matches(terms, text) == expected


@pytest.mark.parametrize("seed", range(10))
def test_every_term_matches_itself_and_no_other_text_of_the_batch(seed):
    rng = random.Random(seed)
    terms = ["".join(rng.choices("ab1--.+#&'´½é ﾞｶ\u200b\u0301", k=rng.randint(0, 6))) for _ in range(200)]
    tokens = load_language("generic").split([unicodedata.normalize(rng.choice(["NFC", "NFD"]), term) for term in terms])
    occurrences = TermSource.from_terms(tokens, tokens.text_lengths * 0).trie.find_terms(tokens)
    text_indices = tokens.text_indices[occurrences.token_starts]
    assert (text_indices == tokens.text_indices[occurrences.token_ends - 1]).all()
    is_whole_text = occurrences.token_ends - occurrences.token_starts == tokens.text_lengths[text_indices]
    is_own_term = is_whole_text & (occurrences.term_indices == text_indices) & (occurrences.kinds == 0)
    assert sorted(text_indices[is_own_term]) == tokens.text_lengths.nonzero()[0].tolist()


def test_dictionary_of_format_1_matches_no_variants():
    terms = ["tumor", "Malmo", "C", "Mildred"]
    texts = ["I am Mildred with tumors in Malmö and C++"]
    pipeline = build_corpus(terms, texts).dictionary_pipeline
    tokens = pipeline.language.analyse(texts)
    old_terms = replace(pipeline.dictionary.terms, trie=TokenTrie.from_terms(pipeline.language.split(terms)))

    def find_stored_terms(dictionary):
        sources = CompiledDictionary.from_arrays(dictionary.to_arrays(), []).sources
        return [terms[index] for index in aggregate_matches(sources, texts, tokens).select_accepted().entry_indices]

    assert find_stored_terms(pipeline.dictionary) == ["Mildred", "tumor", "Malmo"]
    assert find_stored_terms(replace(pipeline.dictionary, terms=old_terms)) == ["C"]
