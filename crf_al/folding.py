"""The normalization under which the spelling variants of a term are equal. It is part of the model format."""

from __future__ import annotations

import functools
import re
import unicodedata

_CHARACTER_VARIANTS = str.maketrans(
    dict.fromkeys("`‛′‵ʹʻʽʾʿˈ׳", "'")
    | dict.fromkeys("„‟«»״", '"')
    | dict.fromkeys("‒―−⁃˗֊־⸺⸻", "-")
    | dict.fromkeys("⁄∕", "/")
    | dict.fromkeys("\u119e・‧∙⋅", "·")  # U+119E is the NFKC form of the Korean list dot U+318D.
    | dict(zip("øłđðħıٱىیکة", "olddhiاييكه", strict=True))
    | {"æ": "ae", "œ": "oe"}
)
# The patterns are compiled on first use, which spares every command the time at startup.
_OPTIONAL_CHARACTERS = (
    "(?<!и)\u0306|(?<!і)\u0308"  # The Cyrillic letters й and ї are not accented variants.
    "|[\u0300-\u0305\u0307\u0309-\u0337\u0339-\u036f"  # Accents, without the negation stroke of ≠.
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew points.
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06dc"  # Arabic vowel marks, hamza and tatweel.
    "\u00ad\u061c\u180b-\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufeff"  # Format characters.
    "\ufe00-\ufe0f\U000e0100-\U000e01ef]"  # Variation selectors.
)
_WHOLE_TOKEN_VARIANTS = {"\u0301": "'", "′′": '"'}
"""The keys are what `normalize_token` returns for the spacing acute accent and the double prime."""
_NON_ASCII_DIGIT = r"(?![0-9])\d"
_PIECE = "[0-9]+|[^\x00-@\\[-`{-¿\u2e80-\ud7ff]+|."
"""A number, a word, or one symbol or CJK character."""


def _fold_spelling(text: str) -> str:
    """Return case-folded, NFKC-normalized `text` in NFD, without optional marks and with one form per variant."""
    stripped_text = re.sub(_OPTIONAL_CHARACTERS, "", unicodedata.normalize("NFD", text))
    return re.sub(_NON_ASCII_DIGIT, lambda digit: str(int(digit[0])), stripped_text).translate(_CHARACTER_VARIANTS)


@functools.lru_cache(maxsize=50_000)
def fold_token(token: str) -> tuple[str, ...]:
    """Return the one or more pieces that the matcher compares for a value of `Tokens.folded`.

    >>> fold_token("são"), fold_token("1⁄2")
    (('sao',), ('1', '/', '2'))
    """
    if len(token) == 1 and token.isascii():  # Punctuation alone then compiles no pattern.
        return (token.translate(_CHARACTER_VARIANTS),)
    return tuple(re.findall(_PIECE, _WHOLE_TOKEN_VARIANTS.get(token) or _fold_spelling(token))) or (token,)
