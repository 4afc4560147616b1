import random

import pytest

from crf_al.abbreviations import find_abbreviations


def get_definitions(text):
    return [
        (text[definition.short_start : definition.short_end], text[definition.long_start : definition.long_end])
        for definition in find_abbreviations(text)
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Rats received doxorubicin (DOX) daily.", ("DOX", "doxorubicin")),
        ("They had acute renal failure (ARF; n = 4).", ("ARF", "acute renal failure")),
        ("We gave doxorubicin(DOX, 5 mg).", ("DOX", "doxorubicin")),
        ("The World Health Organization [WHO] met.", ("WHO", "World Health Organization")),
        ("The WHO (World Health Organization) met.", ("WHO", "World Health Organization")),
        ("İİ at İstanbul Teknik Üniversitesi (İTÜ)", ("İTÜ", "İstanbul Teknik Üniversitesi")),
    ],
)
def test_find_abbreviations_returns_short_and_long_form(text, expected):
    assert get_definitions(text) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "Anna Berg (Sweden) won.",
        "The dose was lowered (slowly).",
        "It opened in 1990 (1991).",
        "(DOX) was given.",
        "Dogs were fed. Only xylose (DOX) was left.",
    ],
)
def test_find_abbreviations_ignores_other_parentheses(text):
    assert get_definitions(text) == []


def test_find_abbreviations_returns_disjoint_ranges_for_random_texts():
    rng = random.Random(0)
    parts = ["ab", "AB", "(AB)", " a", " b", "(", ")", " ", "İ", "ß", ", ", "\n"]
    definition_count = 0
    for _ in range(3000):
        text = "".join(rng.choices(parts, k=10))
        for definition in find_abbreviations(text):
            definition_count += 1
            assert 0 <= definition.long_start < definition.long_end <= len(text)
            assert definition.long_end < definition.short_start or definition.short_end < definition.long_start
            assert text[definition.long_start].casefold()[0] == text[definition.short_start].casefold()[0]
    assert definition_count > 100
