"""Examples of Hugging Face token classification datasets: a list of `tokens` and a list of `ner_tags`."""

from __future__ import annotations

import reprlib
from typing import Any

from crf_al.errors import InputError
from crf_al.formats.io.validation import validate_list
from crf_al.formats.records.tokenization import align_words, decode_tags, join_words
from crf_al.tag_schemes import OUTSIDE_TAG, build_tag_mapping

_TOKEN_FIELDS = ("tokens", "words")
_TAG_FIELDS = ("ner_tags", "ner", "tags", "labels")


def has_tokens(example: dict[str, Any], has_text: bool) -> bool:
    """Return whether `example` has a list of token strings, with tags or in place of a text field."""
    words = example.get("tokens", example.get("words"))
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        return False
    if not has_text:
        return _find_tag_field(example) is not None or ("tokens" in example and "data" not in example and bool(words))
    # Beside a text, `tags` and `labels` may be classes of the whole text, or spans.
    tags = example.get(_find_tag_field(example) or "")
    return "ner_tags" in example or (isinstance(tags, list) and len(tags) == len(words) and OUTSIDE_TAG in tags)


def convert_example(example: dict[str, Any], text_field: str, location: str, with_spans: bool) -> dict[str, Any]:
    """Return a JSON Lines object for `example`. Without `text_field`, the tokens are joined with spaces."""
    words = example.pop(next(name for name in _TOKEN_FIELDS if name in example))
    text, tokens = join_words(words)
    if isinstance(example.get(text_field), str):
        aligned_tokens = align_words(words, example[text_field])
        if aligned_tokens is None and with_spans:
            raise InputError(f"{location}: the tokens do not match {text_field!r}. Correct them, or remove that field.")
        text = example[text_field]
        tokens = aligned_tokens or []
    example[text_field] = text
    tag_field = _find_tag_field(example)
    if tag_field is None:
        return example
    values = example.pop(tag_field)
    if with_spans:
        tags = _parse_tags(validate_list(values, tag_field, location), tag_field, location)
        if len(tags) != len(tokens):
            raise InputError(f"{location}: there are {len(tokens)} tokens and {len(tags)} tags. Give one per token.")
        example["spans"] = [
            {"start": span.start, "end": span.end, "label": span.label, "text": text[span.start : span.end]}
            for span in decode_tags(text, tokens, tags, location)
        ]
    return example


def _find_tag_field(example: dict[str, Any]) -> str | None:
    return next((name for name in _TAG_FIELDS if example.get(name) is not None), None)


def _parse_tags(values: list[Any], field_name: str, location: str) -> list[str]:
    if not all(isinstance(value, str) and not value.isdecimal() for value in values):
        raise InputError(
            f"{location}: {field_name!r} is {reprlib.repr(values)}, and the file does not name these classes. "
            "Convert them to tags such as B-CITY, or save the dataset with to_parquet(), which stores the names."
        )
    tag_mapping = build_tag_mapping({OUTSIDE_TAG, *values})
    for value in values:
        if value not in tag_mapping:
            raise InputError(f"{location}: {reprlib.repr(value)} is not a tag. Write O, or a tag such as B-CITY.")
    return [tag_mapping[value] for value in values]
