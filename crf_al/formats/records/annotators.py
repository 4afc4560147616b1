"""The record fields that say who annotated a text."""

from __future__ import annotations

from crf_al.text import Span

REVIEWER_FIELD = "reviewed_by"
"""A corpus of product reviews may have a field "reviewer" of its own."""
OTHER_ANNOTATIONS_FIELD = "other_annotations"


class OtherAnnotations(dict[str, list[Span]]):
    """The spans of a text's further annotators, by name. The type distinguishes it from a user's field of that name."""
