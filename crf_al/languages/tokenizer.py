"""A tokenizer for any script, based on character classes."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from crf_al.arrays import BoolArray, IntArray, compact_ids, compute_offsets
from crf_al.text import normalize_token
from crf_al.tokens import CLOSES, CONTINUATION, FUNCTION, INITIAL, NAME, OPENS, SPACED, UNIT, WORD, Column, Tokens

# Character classes. The code compares them, so their order matters. A capital may follow SENTENCE_PUNCTUATION.
SPACE, LETTER, DIGIT, SYLLABLE, SYMBOL, SENTENCE_PUNCTUATION, COMBINING_MARK = range(7)
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO ", "KHMER", "MYANMAR", "TIBETAN")
_ZERO_WIDTH_SPACES = re.compile("[\u200b\ufeff]+")
_ZERO_WIDTH_JOINER = 0x200D
_SKIN_TONE_MODIFIERS = range(0x1F3FB, 0x1F400)
_HANGUL_VOWELS_AND_FINALS = range(0x1160, 0x1200)


@functools.cache
def _classify_code_point(code_point: int, syllabic_scripts: tuple[str, ...]) -> int:
    character = chr(code_point)
    category = unicodedata.category(character)
    if character.isspace() or category in ("Cc", "Cs") or character in "\u200b\ufeff":
        return SPACE
    if (
        category[0] == "M"
        or category == "Cf"
        or code_point in _SKIN_TONE_MODIFIERS
        or code_point in _HANGUL_VOWELS_AND_FINALS
    ):
        return COMBINING_MARK
    if category[0] == "L":
        return SYLLABLE if unicodedata.name(character, "").startswith(syllabic_scripts) else LETTER
    if category == "Nd":
        return DIGIT
    return SENTENCE_PUNCTUATION if character in '.!?:"“' else SYMBOL


class ScriptTokenizer:
    """A token is a sequence of letters, a sequence of digits, or one other character, with its combining marks.

    Each character is a token in scripts that are written without spaces, and in those whose Unicode character names
    start with one of `syllabic`.
    """

    def __init__(self, syllabic: tuple[str, ...] = ()) -> None:
        self._syllabic_scripts = (*_UNSPACED_SCRIPTS, *syllabic)
        self._ascii_classes = np.array(
            [_classify_code_point(code, self._syllabic_scripts) for code in range(128)], np.uint8
        )

    def __call__(self, texts: Sequence[str], /) -> Tokens:
        # Every text has a space on both sides, so no token needs a boundary check.
        joined_text = " ".join(["", *texts, ""])
        code_points = np.frombuffer(joined_text.encode("utf-32-le", "surrogatepass"), np.uint32)
        classes, is_attached = self._classify_characters(code_points, joined_text.isascii())
        is_visible = classes != SPACE
        continues_token = ((classes[1:] == classes[:-1]) & (classes[1:] <= DIGIT)) | is_attached[1:]
        starts = (is_visible[1:] & ~continues_token).nonzero()[0] + 1
        ends = (is_visible[:-1] & ~continues_token).nonzero()[0] + 1
        text_starts = compute_offsets(np.fromiter(map(len, texts), np.int64, len(texts)) + 1) + 1
        text_offsets = starts.searchsorted(text_starts)
        column = Column.of(_extract_strings(code_points, is_visible, starts))
        if not joined_text.isascii():
            column = column.map_values(normalize_token)

        token_classes = classes[starts]
        previous_classes = classes[starts - 1]
        next_classes = classes[ends]
        # A match neither starts nor ends inside "H2O", but may start at the unit after a number, as in "500GB".
        is_other = token_classes > DIGIT
        can_open = is_other | (previous_classes == SPACE) | (previous_classes > DIGIT)
        can_open[1:] |= can_open[:-1] & (token_classes[:-1] == DIGIT)
        can_close = is_other | (next_classes == SPACE) | (next_classes > DIGIT)
        is_initial = np.zeros(len(starts) + 1, np.bool_)
        is_initial[1:] = token_classes == SENTENCE_PUNCTUATION
        is_initial[text_offsets] = True
        flags = np.full(len(starts), WORD | UNIT, np.uint16)
        for flag, mask in (
            (FUNCTION, token_classes >= SYMBOL),
            (SPACED, previous_classes == SPACE),
            (OPENS, can_open),
            (CLOSES, can_close),
            (INITIAL, is_initial[:-1]),
            (NAME, column.has_upper_case),
        ):
            flags |= mask * np.uint16(flag)
        if "\u200b" in joined_text or "\ufeff" in joined_text:
            gap_starts, gap_ends = np.array([gap.span() for gap in _ZERO_WIDTH_SPACES.finditer(joined_text)]).T
            is_inside_word = (classes[gap_starts - 1] == classes[gap_ends]) & np.isin(
                classes[gap_ends], (LETTER, DIGIT)
            )
            flags[starts.searchsorted(gap_ends[is_inside_word])] += CONTINUATION
        token_text_starts = text_starts[:-1].repeat(text_offsets[1:] - text_offsets[:-1])
        return Tokens(
            text_offsets=text_offsets,
            starts=(starts - token_text_starts).astype(np.int32),
            ends=(ends - token_text_starts).astype(np.int32),
            flags=flags,
            columns={"token": column},
        )

    def _classify_characters(self, code_points: IntArray, is_ascii: bool) -> tuple[IntArray, BoolArray]:
        """Return each character's class, and whether it is attached to the preceding one, whose class it then has."""
        if is_ascii:
            return self._ascii_classes.take(code_points), np.zeros(len(code_points), np.bool_)
        distinct_points, ids = compact_ids(code_points, int(code_points.max()) + 1)
        distinct_classes = [
            _classify_code_point(code_point, self._syllabic_scripts) for code_point in distinct_points.tolist()
        ]
        classes = np.array(distinct_classes, np.uint8).take(ids)
        is_attached = classes == COMBINING_MARK
        is_attached[1:] |= (code_points[:-1] == _ZERO_WIDTH_JOINER) & (classes[1:] == SYMBOL)
        if is_attached.any():
            classes = classes[np.maximum.accumulate(np.where(is_attached, 0, np.arange(len(classes))))]
        return classes, is_attached & (classes != SPACE)


def _extract_strings(code_points: IntArray, is_visible: BoolArray, starts: IntArray) -> list[str]:
    """Return the string of each token. Inserting spaces and splitting once is faster than a slice for each token."""
    is_original = np.ones(len(code_points) + len(starts), np.bool_)
    is_original[starts + np.arange(len(starts))] = False
    spaced_points = np.full(len(is_original), ord(" "), np.uint32)
    spaced_points[is_original] = np.where(is_visible, code_points, ord(" "))
    return spaced_points.tobytes().decode("utf-32-le", "surrogatepass").split()
