"""Input sizes above which a request is rejected. docs/limits.md lists them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from crf_al.errors import InputError

MAX_RECORD_CHARACTERS = 1_000_000
MAX_LABELS = 200
MAX_LABEL_CHARACTERS = 100
MAX_TERM_CHARACTERS = 1_000
MAX_REQUEST_BYTES = 10 * 2**20
MAX_UNPACKED_BYTES = 4 * 2**30
PATTERN_TIMEOUT_SECONDS = 1.0
"""The time that one regular expression may spend on one text."""


def validate_texts(texts: Sequence[Any]) -> None:
    """Like `validate_text` on each text, but without a Python call for each if all are valid."""
    if set(map(type, texts)) != {str} or max(map(len, texts)) > MAX_RECORD_CHARACTERS:
        for text in texts:
            validate_text(text)


def validate_text(text: object) -> None:
    """Check the type and length of a text that was passed to the library and not read from a file."""
    if not isinstance(text, str):
        raise InputError(f"A text must be a string, not {type(text).__name__}.")
    if len(text) > MAX_RECORD_CHARACTERS:
        raise InputError(f"A text has {len(text):,} characters, and the limit is {MAX_RECORD_CHARACTERS:,}. Split it.")
