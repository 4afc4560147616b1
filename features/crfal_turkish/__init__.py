"""Turkish for crfal: a tokenizer, two extractors and both noise filters."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from crf_al.features.extractor import Extractor, each
from crf_al.features.lexical import SPELLING
from crf_al.languages import Language, ScriptTokenizer
from crf_al.tokens import FUNCTION, INFLECTED, OPENS, SPACED, Column, Tokens

COMMON_WORDS = frozenset("ama bir bu da de gibi için ile ki mi ne o ve veya".split())
_VERB_SUFFIX = re.compile(r"..([ıiuü]yor(um|sun|uz|lar)?|[ae]c[ae]k|m[ıiuü]şt[ıiuü]r?)$")
_CASE_SUFFIXES = {
    "ablative": re.compile(r"[dt][ae]n$"),
    "locative": re.compile(r"[dt][ae]$"),
    "genitive": re.compile(r"n?[ıiuü]n$"),
    "dative": re.compile(r"y?[ae]$"),
}
_tokenizer = ScriptTokenizer()


def analyze_texts(texts: Sequence[str]) -> Tokens:
    """Tokenize, and add the column "ending": the suffix after a name's apostrophe, as in "Ankara'da" (in Ankara)."""
    tokens = _tokenizer(texts)
    is_attached = ~tokens.has(SPACED)
    # `neighbours` returns len(tokens) for a position outside the text, so indexed sequences have one more element.
    is_apostrophe = np.append((tokens.folded.measure("'".__eq__) > 0) & is_attached, False)
    is_suffix = is_attached & is_apostrophe[tokens.neighbours(-1)]
    suffixes = [
        word if is_word_suffix else "" for word, is_word_suffix in zip(tokens.folded.strings(), is_suffix, strict=True)
    ]
    suffixes.append("")
    # The suffix is two tokens after its name, which is the token that needs the feature.
    tokens = tokens.adding({"ending": Column.of(suffixes[index] for index in tokens.neighbours(2).tolist())})
    tokens = tokens.marking(INFLECTED, tokens.folded.measure(lambda word: bool(_VERB_SUFFIX.search(word))))
    tokens = tokens.marking(FUNCTION, is_suffix | (tokens.folded.measure(COMMON_WORDS.__contains__) > 0))
    return tokens.clearing(OPENS, is_suffix)


def classify_suffix(suffix: str) -> str:
    """Return the grammatical case, which is the same for all variants of a suffix: -da, -de, -ta and -te."""
    if not suffix:
        return ""
    return next((case for case, pattern in _CASE_SUFFIXES.items() if pattern.search(suffix)), "other")


def language() -> Language:
    """Return the language. pyproject.toml registers this function as a `crfal.languages` entry point."""
    turkish_extractors = (
        Extractor("case", each(classify_suffix), offsets=(0, 1), column="ending"),
        Extractor("stem", each(lambda word: word[:5]), offsets=(-1, 0, 1), column="folded", weight=0.7),
    )
    return Language("tr", _tokenizer, analyze_texts, (*SPELLING, *turkish_extractors), COMMON_WORDS)
