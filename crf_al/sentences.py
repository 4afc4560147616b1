"""Splitting a record into segments, the units that are reviewed and tagged."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from crf_al.folding import fold_token
from crf_al.text import Span, make_term_key

BoundaryPredicate = Callable[[str, int], bool]
"""Takes a text and the offset at which a sentence seems to start."""

MAX_SEGMENT_CHARACTERS = 1000
# This pattern is compiled on first use, which spares most commands the time at startup.
_SENTENCE_END = r"""[.!?…]["'”’)\]]{0,3}\s+|[。！？]\s*|\n\s*"""
_ABBREVIATION = re.compile(r"(?:^|[\s.(])(?:[A-Z]|Mrs?|Ms|Dr|St|No|vs|e\.g|i\.e|approx)\Z")
_MAX_ABBREVIATION_CHARACTERS = 8
_BOUNDARY_CONTEXT_CHARACTERS = 40
_BOUNDARY_KEY_LETTERS = 4
"""A key has only the beginning of the word after the boundary, which may be a plural."""
_UP_TO_LAST_WHITESPACE = re.compile(r".*\s", re.DOTALL)


def split_sentences(
    text: str, force: bool = False, spans: Sequence[Span] = (), is_false_boundary: BoundaryPredicate | None = None
) -> list[tuple[int, int]]:
    """Return the start and end offset of each segment of `text`.

    A text of at most MAX_SEGMENT_CHARACTERS is one segment unless `force` is set. No boundary falls inside one of
    `spans`, which must be sorted, and no sentence ends where `is_false_boundary` is true.
    """
    if len(text) <= MAX_SEGMENT_CHARACTERS and not force:
        return [(0, len(text))]
    sentence_ends = [match.end() for match in re.finditer(_SENTENCE_END, text) if _is_sentence_end(text, match)]
    if is_false_boundary:
        sentence_ends = [offset for offset in sentence_ends if not is_false_boundary(text, offset)]
    boundaries = [0]
    for sentence_end in [*sentence_ends, len(text)]:
        while sentence_end > (max_end := boundaries[-1] + MAX_SEGMENT_CHARACTERS):
            whole_words = _UP_TO_LAST_WHITESPACE.match(text, boundaries[-1], max_end)
            boundaries.append(whole_words.end() if whole_words else max_end)
        boundaries.append(sentence_end)
    span_starts = [span.start for span in spans]

    def is_outside_spans(offset: int) -> bool:
        earlier_span_count = bisect_left(span_starts, offset)
        return not earlier_span_count or spans[earlier_span_count - 1].end <= offset

    segments = []
    for start, end in pairwise(filter(is_outside_spans, boundaries)):
        segment = text[start:end]
        if segment.strip():
            segments.append((end - len(segment.lstrip()), start + len(segment.rstrip())))
    return segments


def split_texts(
    texts: Sequence[str], force: bool, is_false_boundary: BoundaryPredicate
) -> tuple[Sequence[str], Sequence[int], Sequence[int]]:
    """Return the segments of all texts, with the text index and the start offset of each."""
    if not force and max(map(len, texts), default=0) <= MAX_SEGMENT_CHARACTERS:
        return texts, range(len(texts)), [0] * len(texts)
    segments, text_indices, segment_starts = [], [], []
    for text_index, text in enumerate(texts):
        for start, end in split_sentences(text, force, is_false_boundary=is_false_boundary):
            segments.append(text[start:end])
            text_indices.append(text_index)
            segment_starts.append(start)
    return segments, text_indices, segment_starts


def _is_sentence_end(text: str, match: re.Match[str]) -> bool:
    if "\n" in match[0] or not match[0].startswith("."):
        return True
    return not _ABBREVIATION.search(text, max(0, match.start() - _MAX_ABBREVIATION_CHARACTERS), match.start())


def make_boundary_key(text: str, offset: int) -> str:
    """Return the folded word and punctuation before `offset`, and the word after it: "mt . ever" in "Mt. Everest"."""
    previous_words = text[max(0, offset - _BOUNDARY_CONTEXT_CHARACTERS) : offset].split()
    next_words = text[offset : offset + _BOUNDARY_CONTEXT_CHARACTERS].split()
    if not previous_words or not next_words:
        return ""
    previous_pieces = fold_token(make_term_key(previous_words[-1]))[-2:]
    next_piece = fold_token(make_term_key(next_words[0]))[0]
    return " ".join([*previous_pieces, next_piece[:_BOUNDARY_KEY_LETTERS]])


def collect_boundary_keys(terms: Iterable[str]) -> frozenset[str]:
    """Return the `make_boundary_key` of each position inside one of `terms` at which a text would be split."""
    keys = frozenset(
        make_boundary_key(term, match.end())
        for term in filter(re.compile(_SENTENCE_END).search, terms)
        for match in re.finditer(_SENTENCE_END, term)
    )
    return keys - {""}


def split_annotated_text(
    text: str, spans: Sequence[Span], force: bool = False, is_false_boundary: BoundaryPredicate | None = None
) -> list[tuple[str, list[Span]]]:
    """Return each segment of `text` with its spans, relative to the segment. `spans` must be sorted."""
    span_starts = [span.start for span in spans]
    last_offsets = [span.end - 1 for span in spans]
    segments = []
    for start, end in split_sentences(text, force, spans, is_false_boundary):
        segment_spans = [
            span._replace(start=max(span.start, start) - start, end=min(span.end, end) - start, score=None)
            for span in spans[bisect_left(last_offsets, start) : bisect_left(span_starts, end)]
        ]
        segments.append((text[start:end], segment_spans))
    return segments
