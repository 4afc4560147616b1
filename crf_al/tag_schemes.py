"""Conversion between spans and the tag schemes of CoNLL files. A token is its `(start, end)` in the text."""

from __future__ import annotations

import bisect
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from crf_al.errors import InputError
from crf_al.text import Span

OUTSIDE_TAG = "O"
UNTYPED_LABEL = "ENTITY"
"""The label of the tags B and I, which do not name one."""

_PREFIX_TAG = r"(?P<position>[BIESLUMbieslu])[-_](?P<label>.+)|(?P<untyped>[BIESM])"
_SUFFIX_TAG = r"(?P<label>.+)[-_](?P<position>[BIESLUM])"


class _Prefixes(NamedTuple):
    """The tag prefix for each position of a token in a span."""

    single: str
    first: str
    inside: str
    last: str


_SCHEMES = {
    "iob1": _Prefixes("I", "I", "I", "I"),  # B only separates adjacent spans with the same label.
    "iob2": _Prefixes("B", "B", "I", "I"),
    "bioes": _Prefixes("S", "B", "I", "E"),
    "bilou": _Prefixes("U", "B", "I", "L"),
}


def spans_to_tags(tokens: Sequence[tuple[int, int]], spans: Iterable[Span], scheme: str = "iob2") -> list[str]:
    """Return one tag per token. A token belongs to the first span that overlaps it."""
    if scheme not in _SCHEMES:
        raise InputError(f"There is no tag scheme {scheme!r}. Choose one of: {', '.join(_SCHEMES)}.")
    prefixes = _SCHEMES[scheme]
    token_starts = [start for start, _ in tokens]
    token_ends = [end for _, end in tokens]
    tags = [OUTSIDE_TAG] * len(tokens)
    previous_end_index = 0
    for span in sorted(spans, key=lambda span: span.start):
        start_index = max(previous_end_index, bisect.bisect_right(token_ends, span.start))
        end_index = bisect.bisect_left(token_starts, span.end)
        token_count = end_index - start_index
        if token_count <= 0:
            continue
        span_prefixes = [prefixes.single]
        if token_count > 1:
            span_prefixes = [prefixes.first, *[prefixes.inside] * (token_count - 2), prefixes.last]
        if scheme == "iob1" and start_index and tags[start_index - 1][2:] == span.label:
            span_prefixes[0] = "B"
        tags[start_index:end_index] = [f"{prefix}-{span.label}" for prefix in span_prefixes]
        previous_end_index = end_index
    return tags


def tags_to_spans(tokens: Sequence[tuple[int, int]], tags: Sequence[str]) -> list[Span]:
    """Return the spans that `tags` encode, in any scheme. An inside tag with no open span starts one."""
    if len(tokens) != len(tags):
        raise InputError(f"There are {len(tokens)} tokens and {len(tags)} tags. Give each token one tag.")
    spans: list[Span] = []
    open_label = None
    for (start, end), tag in zip(tokens, tags, strict=True):
        if not is_tag(tag):
            raise InputError(f"{tag!r} is not a tag. Write O, or a prefix and a label as in B-CITY.")
        prefix = tag[0].upper()
        label = tag[2:]
        if prefix in "IEL" and label.casefold() == open_label:
            spans[-1] = spans[-1]._replace(end=end)
        elif prefix != OUTSIDE_TAG:
            spans.append(Span(start, end, label))
        open_label = label.casefold() if prefix in "BI" else None
    return spans


def is_tag(value: str) -> bool:
    """Return whether `value` is O, or a prefix and a label as in B-CITY."""
    return value in ("O", "o") or (len(value) > 2 and value[0] in "BIESLUbieslu" and value[1] in "-_")


def has_tag_syntax(value: str) -> bool:
    """Return whether `value` is a tag in any notation that `build_tag_mapping` converts, except a bare label."""
    return is_tag(value) or bool(re.fullmatch(_PREFIX_TAG, value) or re.fullmatch(_SUFFIX_TAG, value))


def build_tag_mapping(values: Collection[str]) -> dict[str, str]:
    """Map the distinct `values` of a tag column to tags for `tags_to_spans`, omitting those that are not tags.

    Converts suffixes (CITY-B, with O or - outside), BMES (M-CITY), untyped tags (B) and bare labels (CITY).
    """
    mapping = {"O": OUTSIDE_TAG, "o": OUTSIDE_TAG}
    entity_values = [value for value in values if value and value not in mapping]
    prefix_matches = list(filter(None, (re.fullmatch(_PREFIX_TAG, value) for value in entity_values)))
    suffix_matches = list(filter(None, (re.fullmatch(_SUFFIX_TAG, value) for value in entity_values)))
    if len(suffix_matches) > len(prefix_matches):
        return mapping | {"-": OUTSIDE_TAG} | {match[0]: _format_tag(match) for match in suffix_matches}
    if prefix_matches:
        return mapping | {match[0]: _format_tag(match) for match in prefix_matches}
    if OUTSIDE_TAG in values and "0" not in values:  # A zero is a mistyped O, not a label.
        return mapping | {value: f"I-{value}" for value in entity_values}
    return mapping


def _format_tag(match: re.Match[str]) -> str:
    position = (match["position"] or match["untyped"]).replace("M", "I")
    return f"{position}-{match['label'] or UNTYPED_LABEL}"
