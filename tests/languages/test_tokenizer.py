import random
import unicodedata

import numpy as np
import pytest

from crf_al.errors import InputError
from crf_al.languages import load_language
from crf_al.tokens import Tokens

ALPHABET = [
    *"ab Z9 \t\n\r.'-é한글中ก😀\0\u200b\u00a0\u093f½¨",
    "e\u0301",
    "👩\u200d🔬",
    "👍🏽",
    "\u1112\u1161\u11ab",
]


def tokenize_text(text, language_name="generic"):
    tokens = load_language(language_name).split([text])
    return [text[start:end] for start, end in zip(tokens.starts, tokens.ends, strict=True)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("8MHz, don't", ["8", "MHz", ",", "don", "'", "t"]),
        ("cafe\u0301 👩\u200d🔬👍🏽", ["cafe\u0301", "👩\u200d🔬", "👍🏽"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("去北京ok", ["去", "北", "京", "ok"]),
        (" \n", []),
    ],
)
def test_tokenizer_splits_by_character_class(text, expected):
    assert tokenize_text(text) == expected


def test_tokenizer_splits_decomposed_hangul_into_syllables():
    text = unicodedata.normalize("NFD", "서울에")
    assert [unicodedata.normalize("NFC", token) for token in tokenize_text(text, "ko")] == list("서울에")


@pytest.mark.parametrize("language_name", ["en", "generic", "ko"])
def test_tokens_cover_text_and_do_not_depend_on_batch(language_name):
    rng = random.Random(0)
    tokenizer = load_language(language_name).split
    texts = ["".join(rng.choices(ALPHABET, k=rng.randrange(12))) for _ in range(400)]
    batched = tokenizer(texts)
    concatenated = Tokens.concatenate_texts([tokenizer([text]) for text in texts])
    for field_name in ("text_offsets", "starts", "ends", "flags"):
        assert getattr(batched, field_name).tolist() == getattr(concatenated, field_name).tolist()
    restored = Tokens.from_arrays(batched.to_arrays())
    assert restored.columns["token"].strings() == concatenated.columns["token"].strings()
    for text in texts:
        covered_characters = "".join(tokenize_text(text, language_name))
        assert list(filter(str.isalnum, covered_characters)) == list(filter(str.isalnum, text))


def test_load_language_with_unknown_name_lists_choices():
    with pytest.raises(InputError, match="en, ko, generic"):
        load_language("xx")


def test_load_language_rejects_analyzer_for_english():
    with pytest.raises(InputError, match="--analyzer"):
        load_language("en", "mecab")


@pytest.mark.parametrize("offset", [-2, -1, 1, 2])
@pytest.mark.parametrize("texts", [[], [""], ["", "a", "", "b c d", "e f", ""]])
def test_shift_values_equals_indexing_by_neighbours(texts, offset):
    tokens = load_language("generic").split(texts)
    values = np.arange(len(tokens))
    assert tokens.shift_values(values, offset, -1).tolist() == np.append(values, -1)[tokens.neighbours(offset)].tolist()
