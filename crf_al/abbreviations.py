"""Abbreviations that a text defines, found with the algorithm of Schwartz and Hearst (2003)."""

from __future__ import annotations

import re
from typing import NamedTuple

_MAX_SHORT_FORM_CHARACTERS = 12
_MAX_LONG_FORM_CHARACTERS = 150
# The patterns are compiled on first use, which spares most commands the time at startup.
_PARENTHESIS = r"[(\[（]\s?([^()\[\]（）\n]{2,150}?)\s?(?:[)\]）]|[,;]\s)"
"""Captures the content of parentheses up to the first comma or semicolon, as in "(DOX, 5 mg)"."""
_CLAUSE_BOUNDARY = r"\w\w[.;:!?]\s|\n"


class Abbreviation(NamedTuple):
    """The character ranges of a short form and its long form in a definition."""

    short_start: int
    short_end: int
    long_start: int
    long_end: int


def has_parenthesis(text: str) -> bool:
    """Return whether `text` may define an abbreviation. This is several times faster than a regular expression."""
    return "(" in text or "[" in text or "（" in text


def find_abbreviations(text: str) -> list[Abbreviation]:
    """Return the definitions that are written as "long form (LF)" or as "LF (long form)", in order."""
    if not has_parenthesis(text):
        return []
    definitions = (_parse_definition(text, parenthesis) for parenthesis in re.finditer(_PARENTHESIS, text))
    return [definition for definition in definitions if definition]


def _parse_definition(text: str, parenthesis: re.Match[str]) -> Abbreviation | None:
    content_start, content_end = parenthesis.span(1)
    window_start = max(0, parenthesis.start() - _MAX_LONG_FORM_CHARACTERS)
    preceding_text = text[window_start : parenthesis.start()].rstrip()
    preceding_end = window_start + len(preceding_text)
    if _is_short_form(parenthesis[1]):
        long_start = _find_long_form(parenthesis[1], text, window_start, preceding_end)
        if long_start is not None:
            return Abbreviation(content_start, content_end, long_start, preceding_end)
    short_form = preceding_text.rpartition(" ")[2]
    is_acronym = short_form.isupper() and _is_short_form(short_form)
    if is_acronym and _find_long_form(short_form, text, content_start, content_end) == content_start:
        return Abbreviation(preceding_end - len(short_form), preceding_end, content_start, content_end)
    return None


def _is_short_form(candidate: str) -> bool:
    """Require a capital letter, because a lower-case word in parentheses is usually a remark."""
    return (
        2 <= len(candidate) <= _MAX_SHORT_FORM_CHARACTERS
        and candidate != candidate.lower()
        and candidate[0].isalnum()
        and candidate.count(" ") <= 1
    )


def _lower_case(text: str) -> str:
    """Return a string of equal length. İ is the only letter that `str.lower` expands."""
    return text.replace("İ", "I").lower()


def _find_long_form(short_form: str, text: str, min_start: int, end: int) -> int | None:
    """Return the start of the shortest range up to `end` that has the characters of `short_form` in order.

    The first character must start a word, and the range has at most min(n + 5, 2n) words for n characters.
    """
    first_character, *other_characters = filter(str.isalnum, _lower_case(short_form))
    window = _lower_case(text[min_start:end])
    index = len(window)
    for character in reversed(other_characters):
        index = window.rfind(character, 0, index)
        if index < 0:
            return None
    index = window.rfind(first_character, 0, index)
    while index > 0 and window[index - 1].isalnum():
        index = window.rfind(first_character, 0, index)
    if index < 0:
        return None
    long_form = text[min_start + index : end]
    words = long_form.split()
    character_count = len(other_characters) + 1
    if len(words) > min(character_count + 5, 2 * character_count) or len(long_form) <= len(short_form):
        return None
    if short_form in words or re.search(_CLAUSE_BOUNDARY, long_form):
        return None
    return min_start + index
