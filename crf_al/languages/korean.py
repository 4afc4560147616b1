"""Korean, tagged by syllable. Each syllable also has the features of its eojeol (space-delimited word)."""

from __future__ import annotations

import re
from itertools import pairwise

from msgspec.structs import replace

from crf_al.errors import InputError
from crf_al.features.extractor import Conjunction, Extractor, FeatureFunction, each
from crf_al.features.lexical import (
    BIAS,
    SHAPE,
    SPACING,
    WINDOW_3,
    WINDOW_5,
    make_identity_extractor,
    make_prefix_extractor,
    make_suffix_extractor,
)
from crf_al.languages.korean_analyzers import ANALYZERS
from crf_al.languages.korean_morphemes import (
    extract_class_or_tag,
    extract_morpheme_shape,
    extract_name_syllables,
    extract_noun_suffixes,
    extract_word_classes,
    parse_first_morpheme,
)
from crf_al.languages.korean_tokenizer import NOMINAL_TAGS, KoreanTokenizer, parse_tags, syllable_tokenizer
from crf_al.languages.language import Language
from crf_al.tokens import UNIT, WORD

_DIGITS = re.compile("[0-9]+")
_STEM_TAGS = ("N", *NOMINAL_TAGS)


def extract_tag_bigrams(analysis: str) -> list[str]:
    """Return the pairs of adjacent part-of-speech tags, with ^ and $ for the eojeol's boundaries."""
    return [f"{left}+{right}" for left, right in pairwise(["^", *parse_tags(analysis), "$"])]


def _extract_stem_affixes(analysis: str) -> list[str]:
    """Return the first and last syllables before the particles, which hold surnames and suffixes such as 시 (city)."""
    stem = forms = ""
    for morpheme in analysis.split(" "):
        form, _, tag = morpheme.rpartition("/")
        forms += form
        if tag.startswith(_STEM_TAGS):
            stem = forms
    return [f"{min(len(stem), 6)}{stem[:1]}", f"-{stem[-1:]}", f"--{stem[-2:]}"]


def _extract_number_pattern(eojeol: str) -> str:
    """Return "0" and the next character for a leading number, "0" for a later one, and no feature otherwise."""
    masked = _DIGITS.sub("0", eojeol)
    if masked.startswith("0"):
        return masked[:2]
    return "0" if "0" in masked else ""


def _make_eojeol_extractor(
    name: str, describe: FeatureFunction, column: str = "eojeol", weight: float = 0.15
) -> Extractor:
    """The default weight is low because every syllable of an eojeol repeats these features."""
    return Extractor(name, describe, WINDOW_3, column, WORD, weight)


EOJEOL_EXTRACTORS = (
    make_identity_extractor("eojeol", name="LEX"),
    *(_make_eojeol_extractor(f"FW_{length}_Lex", make_prefix_extractor(length).describe) for length in (2, 3)),
    *(_make_eojeol_extractor(f"BW_{length}_Lex", make_suffix_extractor(length).describe) for length in (2, 3)),
    _make_eojeol_extractor("POS_Bigram", each(extract_tag_bigrams), "analysis"),
    _make_eojeol_extractor("LEX-POS_Unigram", each(str.split), "analysis"),
)
"""The features of Park and Kim's Table 1 that need no dictionary. features/gazetteer.py has the others."""

_MASKED_DIGITS = Extractor("masked", each(lambda syllable: _DIGITS.sub("0", syllable)), column="folded")
_POSITION_IN_UNIT = Extractor("place", each(lambda pos: pos[0]), column="pos")
_POS = make_identity_extractor("pos")
_POSITION_IN_EOJEOL = make_identity_extractor("edge")
_SYLLABLE_EXTRACTORS: tuple[Extractor | Conjunction, ...] = (
    BIAS,
    SPACING,
    SHAPE,
    make_identity_extractor("folded", WINDOW_5),
    make_identity_extractor("bigram", (-1, 0, 1, 2), weight=1.2),
    make_identity_extractor("edge", WINDOW_3),
    make_identity_extractor("pos", WINDOW_5, weight=0.9),
    make_identity_extractor("morpheme", WINDOW_3),
    Extractor("onset", each(lambda unit: unit[0] + parse_first_morpheme(unit)[1]), column="morpheme", weight=0.9),
    Extractor("stem", each(_extract_stem_affixes), (0, 1), "analysis", WORD, weight=0.5),
    _make_eojeol_extractor("number", each(_extract_number_pattern), weight=0.5),
    Conjunction("morpheme+place", (replace(_MASKED_DIGITS, column="morpheme"), _POSITION_IN_UNIT), weight=0.65),
    Conjunction("syllable+pos", (_MASKED_DIGITS, _POS), weight=0.6),
    Conjunction("syllable+edge", (_MASKED_DIGITS, _POSITION_IN_EOJEOL), weight=0.75),
    Conjunction("pos+edge", (_POS, _POSITION_IN_EOJEOL), weight=0.8),
    Conjunction(
        "tags", (Extractor("tag", each(lambda pos: pos[1:]), WINDOW_3, "pos", UNIT), _POSITION_IN_UNIT), weight=0.5
    ),
)

_MORPHEME_SHAPE = Extractor("morpheme-shape", each(extract_morpheme_shape), WINDOW_3, "morpheme", UNIT, weight=0.7)
_CLASS_OR_TAG = Extractor("class-or-tag", each(extract_class_or_tag), column="morpheme", step=UNIT)
_MORPHEME_EXTRACTORS: tuple[Extractor | Conjunction, ...] = (
    _MORPHEME_SHAPE,
    Extractor("word-classes", each(extract_word_classes), WINDOW_5, "morpheme", UNIT, weight=0.8),
    Extractor("neighbor-morphemes", list, (-2, -1, 1, 2), "morpheme", UNIT, weight=0.5),
    Extractor("noun-suffixes", each(extract_noun_suffixes), (0, 1), "morpheme", UNIT, weight=0.6),
    Extractor("name-syllables", each(extract_name_syllables), (0,), "morpheme", UNIT, weight=0.4),
    Conjunction("morpheme-shape+place", (replace(_MORPHEME_SHAPE, offsets=(0,)), _POSITION_IN_UNIT), weight=0.7),
    Conjunction("previous-class", (replace(_CLASS_OR_TAG, offsets=(-1, 0)), _POSITION_IN_UNIT), weight=0.6),
    Conjunction("next-class", (replace(_CLASS_OR_TAG, offsets=(0, 1)), _POSITION_IN_UNIT), weight=0.6),
)
"""Only for Kiwi. With MeCab, which is chosen for speed, they cost time and gain no accuracy."""


def create_korean(analyzer: str) -> Language:
    if analyzer not in ANALYZERS:
        raise InputError(f"Korean has no analyzer {analyzer!r}. Choose one of {', '.join(ANALYZERS)}.")
    morpheme_extractors = _MORPHEME_EXTRACTORS if analyzer == "kiwi" else ()
    return Language(
        "ko",
        syllable_tokenizer,
        KoreanTokenizer(ANALYZERS[analyzer]),
        (*_SYLLABLE_EXTRACTORS, *morpheme_extractors, *EOJEOL_EXTRACTORS),
        common_words=frozenset("이 그 저 것 수 등 및 더 또 한 전 중 때 안 잘 나 내 위".split()),
        syllabic=True,
        word_column="eojeol",
        unit_column="morpheme",
    )
