"""Features of a token's spelling. Extractor names and weights are part of the model format."""

from __future__ import annotations

import re
from functools import partial

import numpy as np

from crf_al.arrays import compact_ids
from crf_al.features.extractor import Conjunction, Extractor, each, get_affixes

WINDOW_3 = (-1, 0, 1)
WINDOW_5 = (-2, -1, 0, 1, 2)
_ASCII_SHAPES = str.maketrans(
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789", "X" * 26 + "x" * 26 + "d" * 10
)
_REPEATED_SHAPES = {run: re.compile(f"{run}{run[0]}+") for run in ("XX", "xx", "dddd")}
"""A longer run of one character class is shortened to the key."""


def compute_shapes(tokens: list[str]) -> list[str]:
    """Return each token's word shape: XxXxx for "McDonald", dddd for "2024", and c for a letter without case."""
    shapes = "\n".join(tokens)
    if shapes.isascii():
        shapes = shapes.translate(_ASCII_SHAPES)
    else:  # `translate` is ten times slower on such a string.
        code_points = np.frombuffer(shapes.encode("utf-32-le", "surrogatepass"), np.uint32)
        distinct_points, point_ids = compact_ids(code_points, int(code_points.max()) + 1)
        classes = np.array([ord(_classify_character(chr(point))) for point in distinct_points.tolist()], np.uint32)
        shapes = classes.take(point_ids).tobytes().decode("utf-32-le", "surrogatepass")
    for run, pattern in _REPEATED_SHAPES.items():
        shapes = pattern.sub(run, shapes)
    return shapes.split("\n")


def _classify_character(character: str) -> str:
    if not character.isalpha():
        return "d" if character.isdigit() else character
    if character.isupper():
        return "X"
    return "x" if character.islower() else "c"


def _classify_first_character(token: str) -> str:
    if token[0].isalpha() or token[0].isupper():
        return "X" if token[0].isupper() else "x"
    return "d" if token[0].isdigit() else token


def make_prefix_extractor(length: int, weight: float = 1.0) -> Extractor:
    return _make_affix_extractor(f"prefix{length}", length, weight, (0,))


def make_suffix_extractor(length: int, weight: float = 1.0, offsets: tuple[int, ...] = (0,)) -> Extractor:
    return _make_affix_extractor(f"suffix{length}", -length, weight, offsets)


def _make_affix_extractor(name: str, length: int, weight: float, offsets: tuple[int, ...]) -> Extractor:
    return Extractor(name, partial(get_affixes, length=length), offsets, "folded", weight=weight, affix_length=length)


def make_identity_extractor(
    column: str, offsets: tuple[int, ...] = (0,), weight: float = 1.0, name: str = ""
) -> Extractor:
    """Return an extractor whose feature is the column's string itself."""
    return Extractor(name or column, list, offsets, column, weight=weight)


BIAS = Extractor("bias", each(lambda _: "1"), column="spacing", weight=1.6)
SHAPE = Extractor("shape", compute_shapes, WINDOW_5)
SPACING = make_identity_extractor("spacing", WINDOW_3, weight=0.8)

SPELLING: tuple[Extractor | Conjunction, ...] = (
    BIAS,
    SPACING,
    SHAPE,
    make_identity_extractor("folded", WINDOW_5, weight=1.1),
    make_identity_extractor("folded", (-4, -3), weight=0.5, name="earlier"),
    Extractor("length", lambda words: np.minimum(np.fromiter(map(len, words), int), 14) // 2 + 1, column="folded"),
    *(make_prefix_extractor(length, weight=0.8) for length in (2, 3, 4)),
    make_suffix_extractor(1, weight=0.6),
    make_suffix_extractor(2, weight=0.8),
    make_suffix_extractor(3, weight=0.8, offsets=WINDOW_3),
    make_suffix_extractor(4, weight=0.8),
    Conjunction("shapes", (Extractor("initial", each(_classify_first_character), WINDOW_3),)),
    Conjunction("pair", (make_identity_extractor("folded", (-1, 0)),), offsets=(0, 1), weight=0.5),
)
"""The extractors for any language that is written in words."""
