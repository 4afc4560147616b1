"""Tokens for the formats that can only annotate whole tokens."""

from __future__ import annotations

import itertools
import re
import unicodedata

from crf_al.formats.io.validation import trim_spans, validate_label
from crf_al.tag_schemes import has_tag_syntax, tags_to_spans
from crf_al.text import Record, Span


def tokenize_record(record: Record) -> list[tuple[int, int]]:
    """Return `(start, end)` of each word and punctuation mark, split at span boundaries.

    Whitespace is omitted, unless a span starts or ends in it: then each character of that run is a token.
    """
    text = record.text
    spans = record.spans or []
    boundaries: set[int] = set()
    for match in re.finditer(r"\w+|\S", text):
        start, end = match.span()
        if start in boundaries and _is_same_word(text[start - 1], text[start]):
            boundaries.remove(start)
        else:
            boundaries.add(start)
        boundaries.add(end)
    boundaries.update(offset for span in spans for offset in (span.start, span.end))
    whitespace_edges = {offset for span in spans for offset in (span.start, span.end - 1) if text[offset].isspace()}
    whitespace_starts: set[int] = set()
    if whitespace_edges:
        for match in re.finditer(r"\s+", text):
            if not whitespace_edges.isdisjoint(range(*match.span())):
                whitespace_starts.update(range(*match.span()))
                boundaries.update(range(match.start(), match.end() + 1))
    return [
        (start, end)
        for start, end in itertools.pairwise(sorted(boundaries))
        if start in whitespace_starts or not text[start].isspace()
    ]


def _is_same_word(left: str, right: str) -> bool:
    """Return whether a combining mark or a joiner, which `\\w` does not match, connects two adjacent characters."""
    return (
        unicodedata.category(right).startswith("M")
        or "\u200d" in (left, right)
        or (unicodedata.category(left).startswith("M") and right.isalnum())
    )


def join_words(words: list[str], separator: str = " ") -> tuple[str, list[tuple[int, int]]]:
    """Return `words` joined by `separator`, and the `(start, end)` of each word in that text."""
    tokens = []
    start = 0
    for word in words:
        tokens.append((start, start + len(word)))
        start += len(word) + len(separator)
    return separator.join(words), tokens


def align_words(words: list[str], text: str) -> list[tuple[int, int]] | None:
    """Return the `(start, end)` of each word in `text`, or None if they differ. The word " " is any whitespace."""
    tokens = []
    position = 0
    for word in words:
        while word != " " and text[position : position + 1].isspace():
            position += 1
        is_match = text[position : position + 1].isspace() if word == " " else text.startswith(word, position)
        if not is_match:
            return None
        tokens.append((position, position + len(word)))
        position += len(word)
    return None if text[position:].strip() else tokens


def decode_tags(text: str, tokens: list[tuple[int, int]], tags: list[str], location: str) -> list[Span]:
    """Return the validated spans that `tags` encode."""
    spans = [span._replace(label=validate_label(span.label, location)) for span in tags_to_spans(tokens, tags)]
    return trim_spans(text, spans, location)


def split_inline_tags(line: str) -> list[list[str]] | None:
    """Return `[word, tag]` rows for a sentence in spaCy's `word|POS|tag` or `word|tag` notation, else None."""
    if "|" not in line:
        return None
    items = [item.split("|") for item in line.split()]
    if all(len(parts) in (2, 3) and parts[0] and has_tag_syntax(parts[-1]) for parts in items):
        return [[parts[0], parts[-1]] for parts in items]
    return None
