"""The Korean tokenizer: syllables, with the columns and flags that follow from a morphological analysis.

An analysis is a string of morphemes such as "서울/NNP 에서/JKB". A unit is the morphemes that start at one syllable.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al.arrays import BoolArray, IntArray, compute_offsets
from crf_al.languages.korean_analyzers import Analysis, Analyzer
from crf_al.languages.tokenizer import ScriptTokenizer
from crf_al.text import fold_case
from crf_al.tokens import (
    CLOSES,
    CONTINUATION,
    FUNCTION,
    INFLECTED,
    NAME,
    NOUN_END,
    OPENS,
    SPACED,
    UNIT,
    WORD,
    Column,
    Tokens,
)

syllable_tokenizer = ScriptTokenizer(syllabic=("HANGUL",))
_UNSUPPORTED_CHARACTER = re.compile("[^ -\ud7ff]|[\u200b-\u200f]")
"""Analyzers fail on emoji, and miscount offsets outside the basic plane, so these are replaced by a symbol."""
_BEFORE_PARTICLES = re.compile(
    "[가-힣](?<=[가-힣]{2})(?=(?:(?:에서|에게|한테|으로|부터|까지|처럼|보다|이랑|[에와과로랑만])[은는도의만]?|[은는이가을를의도])"
    "(?![가-힣]))"
)
"""The second or a later syllable of an eojeol whose remainder is particles."""
_POSITIONS = "IBES"
"""A syllable is inside a unit or an eojeol, at its beginning, at its end, or its single syllable."""
# Prefixes of Sejong part-of-speech tags.
_VERB_SUFFIX_TAGS = ("XSV", "XSA")
_CONJUGATING_TAGS = ("V", "E", *_VERB_SUFFIX_TAGS)
_COPULA_TAG = "VCP"
_UNKNOWN_TAGS = ("NA", "UN")
_NAME_TAGS = ("NNP", "SL", *_UNKNOWN_TAGS)
NOMINAL_TAGS = (*_NAME_TAGS, "NNG", "NR", "SN", "SH", "XPN", "XSN")


class KoreanTokenizer(Struct, frozen=True):
    analyzer: Analyzer

    def __call__(self, texts: Sequence[str], /) -> Tokens:
        tokens = syllable_tokenizer(texts)
        is_spaced = tokens.has(SPACED)
        # NFKC puts a space inside some tokens, such as "´", which would be taken for the start of an eojeol.
        syllables = tokens.columns["token"].map_values(lambda syllable: syllable.replace(" ", ""))
        spaced_syllables = Column(
            2 * syllables.ids + is_spaced, [space + value for value in syllables.values for space in ("", " ")]
        )
        joined_text = "".join(spaced_syllables.strings())
        character_offsets = compute_offsets(spaced_syllables.measure(len))
        supported_text = _UNSUPPORTED_CHARACTER.sub("#", joined_text)
        text_ranges = pairwise(character_offsets[tokens.text_offsets].tolist())
        analysis = self.analyzer([supported_text[start + 1 : end] for start, end in text_ranges if start < end])
        # `joined_text` has one more space than the analyzer's offsets count, before the first text.
        morpheme_tokens = character_offsets.searchsorted(analysis.starts + 1, "right") - 1
        is_unit_start, units = _group_morphemes(tokens, analysis, morpheme_tokens)
        unit_indices = is_unit_start.cumsum() - 1
        eojeol_indices = is_spaced.cumsum() - 1
        unit_column = _broadcast_strings(units, unit_indices)
        tag_column = unit_column.map_values(lambda unit: "+".join(parse_tags(unit)))
        eojeol_units = pairwise([*unit_indices[is_spaced].tolist(), len(units)])
        columns = {
            "eojeol": _broadcast_strings(fold_case(joined_text).split(" ")[1:], eojeol_indices),
            "analysis": _broadcast_strings([" ".join(units[start:end]) for start, end in eojeol_units], eojeol_indices),
            "morpheme": unit_column,
            "pos": Column(
                tag_column.ids * len(_POSITIONS) + _compute_position_ids(is_unit_start),
                [f"{position}-{tag}" for tag in tag_column.values for position in _POSITIONS],
            ),
            "edge": Column(_compute_position_ids(is_spaced), list(_POSITIONS)),
            "bigram": _build_bigram_column(tokens, syllables, spaced_syllables),
        }
        tokens = replace(tokens.adding(columns), flags=_compute_flags(tokens, tag_column, is_unit_start))
        return tokens.marking(NOUN_END, _mask_noun_ends(tokens, tag_column, joined_text, character_offsets[1:]))


def _group_morphemes(tokens: Tokens, analysis: Analysis, morpheme_tokens: IntArray) -> tuple[BoolArray, list[str]]:
    """Return which tokens start a unit, and the analysis of each unit."""
    morpheme_counts = np.bincount(morpheme_tokens, minlength=len(tokens))
    is_unit_start: BoolArray = (morpheme_counts > 0) | tokens.has(SPACED)
    unit_tokens = is_unit_start.nonzero()[0]
    morpheme_counts = morpheme_counts[unit_tokens]
    # The extra row is for a unit without morphemes.
    morpheme_order = np.append(morpheme_tokens.argsort(kind="stable"), len(morpheme_tokens))
    morphemes = np.array([*analysis.morphemes, "?/NA"], object)[morpheme_order]
    first_rows = np.where(morpheme_counts > 0, compute_offsets(morpheme_counts)[:-1], -1)
    units = morphemes[first_rows]
    for rank in range(1, morpheme_counts.max(initial=0)):
        has_more = morpheme_counts > rank
        units[has_more] += " " + morphemes[first_rows[has_more] + rank]
    # An eojeol at which no morpheme starts continues a multi-word name of the analyzer's lexicon.
    is_continuation = (morpheme_counts == 0) & (unit_tokens > tokens.text_offsets[tokens.text_indices[unit_tokens]])
    source_units = np.maximum.accumulate(np.where(is_continuation, 0, np.arange(len(units))))
    return is_unit_start, units[source_units].tolist()


def _build_bigram_column(tokens: Tokens, syllables: Column, spaced_syllables: Column) -> Column:
    """Return each syllable with the previous one and the space between them."""
    first_values, second_values = [*syllables.values, ""], spaced_syllables.values
    previous_ids = tokens.shift_values(syllables.ids, -1, len(syllables.values)).astype(np.int64)
    pairs, pair_indices = np.unique(previous_ids * len(second_values) + spaced_syllables.ids, return_inverse=True)
    id_pairs = (divmod(pair, len(second_values)) for pair in pairs.tolist())
    return _broadcast_strings([first_values[first] + second_values[second] for first, second in id_pairs], pair_indices)


def _broadcast_strings(strings: list[str], string_indices: IntArray) -> Column:
    """Return the column in which token t has `strings[string_indices[t]]`."""
    column = Column.of(strings)
    return Column(column.ids[string_indices], column.values)


def _shift_left(mask: BoolArray, last_value: bool) -> BoolArray:
    """Return the value of the next token, even if that is in the next text."""
    return np.append(mask, last_value)[1:]


def _compute_position_ids(is_start: BoolArray) -> IntArray:
    """Return each token's index into _POSITIONS, within groups that begin at `is_start`."""
    position_ids: IntArray = is_start + 2 * _shift_left(is_start, True)
    return position_ids.astype(np.int32)


def _compute_flags(tokens: Tokens, tags: Column, is_unit_start: BoolArray) -> IntArray:
    is_spaced = tokens.has(SPACED)
    is_symbol = ~tokens.columns["token"].compute_mask(str.isalnum)
    follows_symbol = np.append(True, is_symbol)[:-1]
    is_conjugating = tags.compute_mask(
        lambda tag: tag.startswith(_CONJUGATING_TAGS) and not tag.startswith(_COPULA_TAG)
    )
    is_verb_suffix = tags.compute_mask(lambda tag: tag.startswith(_VERB_SUFFIX_TAGS)) & ~is_spaced
    flags: IntArray = (
        (SPACED + WORD) * is_spaced
        + UNIT * is_unit_start
        + (tokens.flags & CONTINUATION)
        + OPENS * (is_spaced | follows_symbol)
        + CLOSES * _shift_left(is_unit_start | is_spaced | is_symbol, True)
        + INFLECTED * (is_conjugating | _shift_left(is_verb_suffix, False))
        + NAME * tags.measure(lambda tag: tag.startswith(_NAME_TAGS))
        + FUNCTION * tags.measure(lambda tag: not tag.startswith(NOMINAL_TAGS))
    )
    return flags.astype(np.uint16)


def _mask_noun_ends(tokens: Tokens, tags: Column, joined_text: str, character_ends: IntArray) -> BoolArray:
    """Return the syllables before particles at which a name may end that the analyzer does not know.

    The analyzer splits such a name, and may join its last syllable with the particle or take it for a verb.
    """
    stem_ends = [match.end() for match in _BEFORE_PARTICLES.finditer(joined_text)]
    is_stem_end = np.zeros(len(tokens), np.bool_)
    is_stem_end[character_ends.searchsorted(stem_ends)] = True
    can_open = tokens.has(OPENS)
    # A known word that only ends like a particle stays whole: 경기도 (a province) is not 경기 (a game) with 도.
    is_in_first_unit = can_open[tokens.has(UNIT)][tokens.has(UNIT).cumsum() - 1]
    is_unknown = tags.compute_mask(lambda tag: tag.startswith(_UNKNOWN_TAGS))
    is_inside_known_word = is_in_first_unit & ~is_unknown & ~tokens.has(CLOSES)
    is_short_verb = tokens.has(INFLECTED) & tokens.shift_values(can_open, -1)
    is_noun_end: BoolArray = is_stem_end & ~is_inside_known_word & ~is_short_verb
    return is_noun_end


def parse_tags(analysis: str) -> list[str]:
    return [morpheme.rpartition("/")[2] for morpheme in analysis.split(" ")]
