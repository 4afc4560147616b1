"""Matching words or a regular expression against the stored texts, without an index and in bounded time."""

from __future__ import annotations

import re
import time
import unicodedata
from collections.abc import Iterator, Sequence

import regex

from crf_al import limits
from crf_al.errors import InputError
from crf_al.storage import texts
from crf_al.storage.database import Database

_REGEX_SYNTAX = re.compile(r"[\\^$*+?()\[\]{}|]")
_CONTEXT_SENSITIVE_SYNTAX = re.compile(r"\\[AZzG]|\(\?(?![:=]|[a-z]+[:)]|P<|<[\w=])|\(\*|[*+?}]\+")
"""Syntax, such as a negative lookaround, that may match a text alone but not between other texts."""
_WORD_CHARACTER = r"[\p{Lu}\p{Ll}\p{Lt}\p{Nd}]"
"""Only these continue a word, because Korean attaches particles and Chinese has no spaces."""
_CHUNK_TEXTS = 256
"""This many texts are joined and searched at once, and singly only if that finds a match."""
_CHUNK_TIMEOUT_SECONDS = 0.1
_SEARCH_TIMEOUT_SECONDS = 20


class TextQuery:
    """Whole words in any letter case, or a case-sensitive regular expression.

    If `is_regex` is None, `query` is a regular expression if it has a metacharacter other than the period.
    """

    def __init__(self, query: str, is_regex: bool | None = None) -> None:
        if not query.strip():
            raise InputError("The query is blank. Pass words or a regular expression.")
        self._query = query
        self._substring = ""
        self._chunk_pattern: regex.Pattern[str] | None = None
        if _REGEX_SYNTAX.search(query) if is_regex is None else is_regex:
            try:
                self._pattern = regex.compile(query)
            except (regex.error, RecursionError) as error:
                raise InputError(
                    f"{query[:60]!r} is not a valid regular expression ({error}). Correct it, or search for it "
                    "literally with --no-regex."
                ) from None
            if not _CONTEXT_SENSITIVE_SYNTAX.search(query):
                self._chunk_pattern = regex.compile(query, regex.MULTILINE)
            return
        spellings = dict.fromkeys([unicodedata.normalize("NFC", query), unicodedata.normalize("NFD", query)])
        words = "|".join(r"\s+".join(map(regex.escape, spelling.split())) for spelling in spellings)
        prefix = f"(?<!{_WORD_CHARACTER})" if regex.match(_WORD_CHARACTER, query.strip()) else ""
        suffix = f"(?!{_WORD_CHARACTER})" if regex.match(_WORD_CHARACTER, query.strip()[-1]) else ""
        self._pattern = regex.compile(f"{prefix}(?i:{words}){suffix}(?!\\p{{M}})")
        self._chunk_pattern = regex.compile(words, regex.IGNORECASE)
        self._substring = max(re.findall("[A-Za-z0-9]{1,100}", next(iter(spellings))), key=len, default="")

    def find_ranges(self, text: str) -> list[tuple[int, int]]:
        """Return the start and end of each non-empty match. Raise InputError if that takes too long."""
        try:
            matches = self._pattern.finditer(text, timeout=limits.PATTERN_TIMEOUT_SECONDS)
            return [match.span() for match in matches if match.end() > match.start()]
        except TimeoutError:
            raise self._build_timeout_error(limits.PATTERN_TIMEOUT_SECONDS) from None

    def iter_matching_ids(self, database: Database, id_ranges: Sequence[range]) -> Iterator[Iterator[int]]:
        """Yield, for each of `id_ranges`, a lazy iterator over the ids of its texts that match."""
        remaining_seconds: float = _SEARCH_TIMEOUT_SECONDS

        def iter_range(text_ids: range) -> Iterator[int]:
            nonlocal remaining_seconds
            for start in range(0, len(text_ids), _CHUNK_TEXTS):
                start_time = time.thread_time()
                matching_ids = self._search_chunk(database, text_ids[start : start + _CHUNK_TEXTS], remaining_seconds)
                remaining_seconds -= time.thread_time() - start_time
                yield from matching_ids

        return map(iter_range, id_ranges)

    def _search_chunk(self, database: Database, text_ids: range, timeout_seconds: float) -> list[int]:
        deadline = time.monotonic() + timeout_seconds
        if timeout_seconds <= 0:
            raise self._build_timeout_error(_SEARCH_TIMEOUT_SECONDS)
        if self._chunk_pattern:
            joined_texts = texts.join_texts(database, text_ids, self._substring)
            try:
                if not self._chunk_pattern.search(joined_texts, timeout=_CHUNK_TIMEOUT_SECONDS):
                    return []
            except TimeoutError:  # A pattern such as [^x]*y takes quadratic time in the joined length.
                self._chunk_pattern = None
        matching_ids = []
        for text_id, text in texts.get_texts_in_range(database, text_ids, self._substring):
            if self.find_ranges(text):
                matching_ids.append(text_id)
            if time.monotonic() > deadline:
                raise self._build_timeout_error(_SEARCH_TIMEOUT_SECONDS)
        return matching_ids

    def _build_timeout_error(self, timeout_seconds: float) -> InputError:
        return InputError(
            f"The search for {self._query[:60]!r} was stopped after {timeout_seconds:g} s. "
            "Rewrite it without nested quantifiers such as (a+)+."
        )
