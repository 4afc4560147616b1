"""Detecting a corpus's language from its script. This module loads no NumPy, so that `status` can use it."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crf_al.storage.snapshot import Snapshot

SCRIPT_NAMES = {"en": "the Latin script", "ko": "Hangul", "generic": "a non-Latin script"}
_SAMPLE_TEXTS = 200
_SAMPLE_CHARACTERS_PER_TEXT = 500
_SYLLABLE_WEIGHT = 3
"""A Hangul, Han or kana character counts as this many letters, so that Latin brand names do not outweigh it."""
_MIN_MISMATCH_FRACTION = 2 / 3
_MIN_HANGUL_FRACTION = 0.05
"""`ko` also handles Latin words, so it is a mismatch only for a corpus with less Hangul than this."""


def sample_text_indices(text_count: int) -> list[int]:
    """Return indices that are spread evenly over the corpus."""
    sample_size = min(text_count, _SAMPLE_TEXTS)
    return [rank * text_count // sample_size for rank in range(sample_size)]


def _count_letters(texts: Iterable[str]) -> Counter[str]:
    """Return the weighted number of letters for each key of SCRIPT_NAMES."""
    sample = unicodedata.normalize("NFKC", " ".join(text[:_SAMPLE_CHARACTERS_PER_TEXT] for text in texts))
    letter_counts = Counter(dict.fromkeys(SCRIPT_NAMES, 0))
    for character, count in Counter(sample).items():
        if character.isalpha():
            script = unicodedata.name(character, "").partition(" ")[0]
            weight = _SYLLABLE_WEIGHT if unicodedata.east_asian_width(character) == "W" else 1
            letter_counts[{"LATIN": "en", "HANGUL": "ko"}.get(script, "generic")] += weight * count
    return letter_counts


def detect_language(texts: Iterable[str]) -> str:
    """Return the built-in language of the dominant script, or "en" if there are no letters."""
    return _count_letters(texts).most_common(1)[0][0]


def check_project_language(snapshot: Snapshot) -> None:
    """Log the command that changes the project's language, if that is built in and unsuitable for its corpus."""
    language = snapshot.settings.language
    letter_counts = _count_letters(snapshot.get_texts(sample_text_indices(snapshot.pool_size)))
    ((detected_language, letter_count),) = letter_counts.most_common(1)
    is_suitable = {
        "en": detected_language == "en",
        "ko": letter_counts["ko"] >= _MIN_HANGUL_FRACTION * letter_counts.total(),
        "generic": detected_language != "ko",
    }.get(language, True)
    if not is_suitable and letter_count > _MIN_MISMATCH_FRACTION * letter_counts.total():
        import logging

        logging.getLogger("crf_al.project").warning(
            "The project's language is %s, but its corpus is mostly in %s. "
            "To change it and keep the reviews, run: crfal weak-label --language %s",
            language,
            SCRIPT_NAMES[detected_language],
            detected_language,
        )
