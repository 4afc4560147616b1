"""English: function words, plurals, and the verb forms that a term must not match."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import compress, repeat

import numpy as np

from crf_al.arrays import BoolArray
from crf_al.languages.language import Language
from crf_al.languages.tokenizer import ScriptTokenizer
from crf_al.tokens import CLOSES, FUNCTION, INFLECTED, INITIAL, NAME, NOUN_END, PLURAL, SPACED, Tokens

_COMMON_WORDS = frozenset("a an and are as at be by for from in is it not of or that the to was were with".split())
_SUBJECTS_AND_AUXILIARIES = frozenset("am been being he i she they we you".split())
_FUNCTION_WORDS = (
    _COMMON_WORDS
    | _SUBJECTS_AND_AUXILIARIES
    | frozenset(
        """about above after again against all also although among another any because before below between both but
        can could had has have did do does down during each either even every few her here him his how
        however if into its just least less may me might more most much must my neither no nor now off on
        once only onto other our out over own per please s same shall should since so some such t than their
        them then there these this those though through thus too under until up upon us very via what when
        where whether which while who whom whose why will within without would yes yet your mr mrs ms dr
        monday tuesday wednesday thursday friday saturday sunday january february march april june july
        august september october november december jan feb aug sept oct nov dec""".split()
    )
)
_PARTICIPLE_SPELLING = re.compile(r".*[aeiouy].*(?:(?<!e)ed|ing)|agreed|freed")
"""Excludes nouns such as "bed", "spring" and "speed"."""
_COMMON_PARTICIPLES = frozenset(
    """asked asking being buying called calling coming doing getting going having leaving living looked looking making
    moving playing reading running saying seeing taking talking thinking tried trying used using waiting wanted
    watching worked working writing""".split()
)
"""These are verbs even with a capital letter."""
_PLURAL_SPELLING = re.compile(r"[A-Z]{2,}s|[^\W\d_]{3,}(?<!s)s")
_NON_PLURALS = _FUNCTION_WORDS | frozenset("always besides goods hers means news ours sometimes theirs yours".split())
# Word classes for the rules below, so that one pass over the vocabulary classifies all tokens.
_OTHER, _APOSTROPHE, _LETTER_T, _VERB_CONTEXT = range(4)
_WORD_CLASSES = {"'": _APOSTROPHE, "t": _LETTER_T} | dict.fromkeys(_SUBJECTS_AND_AUXILIARIES, _VERB_CONTEXT)
_tokenizer = ScriptTokenizer()


def analyze_texts(texts: Sequence[str]) -> Tokens:
    """Tokenize, and mark as INFLECTED the verbs that look like names, as in "I am Reading" and "Don't"."""
    tokens = _tokenizer(texts)
    if not _WORD_CLASSES.keys().isdisjoint(tokens.folded.values):
        tokens = _mark_verbs(tokens)
    tokens = tokens.marking(PLURAL, _mask_plurals(tokens))
    return tokens.marking(FUNCTION, tokens.folded.measure(_FUNCTION_WORDS.__contains__))


def _mark_verbs(tokens: Tokens) -> Tokens:
    words = tokens.folded
    classes = np.fromiter(map(_WORD_CLASSES.get, words.values, repeat(_OTHER)), np.int8).take(words.ids)
    is_participle = tokens.shift_values(classes == _VERB_CONTEXT, -1)
    is_participle[is_participle] = [
        words.values[word_id].endswith(("ed", "ing")) for word_id in words.ids[is_participle].tolist()
    ]
    is_attached_apostrophe = (classes == _APOSTROPHE) & ~tokens.has(SPACED)
    is_negated = tokens.shift_values(is_attached_apostrophe & tokens.shift_values(classes == _LETTER_T, 1), 1)
    tokens = tokens.marking(INFLECTED, is_participle | is_negated)
    if is_participle.any():
        tokens = tokens.marking(NOUN_END, _mask_nouns(tokens, is_participle & ~is_negated))
    return tokens


def _mask_nouns(tokens: Tokens, is_participle: BoolArray) -> BoolArray:
    """Return which tokens of `is_participle` are names or nouns after all, as in "I am Alfred" and "9 am meeting"."""
    words = tokens.columns["token"]
    is_noun = is_participle & tokens.has(CLOSES)
    for index in is_noun.nonzero()[0].tolist():
        word = words.values[words.ids[index]]
        context = [words.values[word_id] for word_id in words.ids[max(index - 2, 0) : index].tolist()]
        is_after_time = context[0].isdigit() and context[-1].lower() == "am" and not tokens.flags[index - 1] & INITIAL
        is_name = word.istitle() and word.lower() not in _COMMON_PARTICIPLES
        is_noun[index] = is_name or is_after_time or not _PARTICIPLE_SPELLING.fullmatch(word.lower())
    return is_noun


def _is_plural(word: str) -> bool:
    return word.lower() not in _NON_PLURALS and bool(_PLURAL_SPELLING.fullmatch(word))


def _mask_plurals(tokens: Tokens) -> BoolArray:
    """Return which tokens may be plurals. A capitalized word inside a sentence is a name, such as "Williams"."""
    words = tokens.columns["token"]
    plurals = set(filter(_is_plural, compress(words.values, map(str.endswith, words.values, repeat("s")))))
    is_plural = words.compute_mask(plurals.__contains__)
    names = (is_plural & tokens.has(NAME) & ~tokens.has(INITIAL)).nonzero()[0]
    is_plural[names] = [words.values[word_id][:-1].isupper() for word_id in words.ids[names].tolist()]
    return is_plural


def create_english() -> Language:
    return Language("en", _tokenizer, analyze_texts, common_words=_COMMON_WORDS)
