"""CoNLL-U and CoNLL-U Plus files, with entity tags in the MISC column or in a column of their own."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

import conllu

from crf_al.errors import InputError
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.io.json_values import format_json, try_parse_json
from crf_al.formats.io.output_file import OutputPath, open_output
from crf_al.formats.records.tokenization import align_words, decode_tags, join_words, tokenize_record
from crf_al.tag_schemes import OUTSIDE_TAG, build_tag_mapping, is_tag, spans_to_tags
from crf_al.text import Record

_STANDARD_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_TAG_KEYS = ("ner", "ne", "name", "named_entity", "entity")


def read_records(input_file: InputFile, format_name: str, with_spans: bool) -> Iterator[Record]:
    """Yield one record per sentence. In a file without any entity tag, all are unannotated."""
    sentences = list(_parse_sentences(input_file))
    has_tags = with_spans and any(_get_tag(token) for _, sentence in sentences for token in sentence)
    for location, sentence in sentences:
        surface_tokens = list(_iter_surface_tokens(sentence))
        text, offsets = _reconstruct_text([token for token, _ in surface_tokens], sentence.metadata)
        record = Record(text, location=location)
        if isinstance(record_id := try_parse_json(sentence.metadata.get("crfal_id") or ""), str | int):
            record.id = record_id
        if has_tags and sentence.metadata.get("crfal_annotated") != "false":
            values = [value for _, value in surface_tokens]
            tag_mapping = build_tag_mapping({OUTSIDE_TAG, *values})
            if invalid_values := set(values) - tag_mapping.keys():
                raise InputError(f"{location}: {min(invalid_values)!r} is not a tag. Write O, or one such as B-CITY.")
            record.spans = decode_tags(text, offsets, [tag_mapping[value] for value in values], location)
        yield record


def _parse_sentences(input_file: InputFile) -> Iterator[tuple[str, conllu.TokenList]]:
    """Yield `(location, sentence)`. Sentences are parsed singly, because `conllu` reports no line numbers."""
    column_names = [*_STANDARD_COLUMNS, "ner"]
    line_number = 1
    for is_blank, group in itertools.groupby(input_file.iter_lines(), str.isspace):
        lines = [line.rstrip("\r\n") for line in group]
        location = input_file.format_location(line_number)
        line_number += len(lines)
        if is_blank:
            continue
        if declaration := re.fullmatch(r"#\s*global\.columns\s*=(.*)", lines[0]):
            column_names = declaration[1].lower().split()
        # The other columns stay strings: some corpora put tags in them, which their parsers would reject.
        field_parsers = {name: lambda cells, index: cells[index] for name in column_names if name != "id"}
        try:
            sentence = conllu.parser.parse_token_and_metadata("\n".join(lines), column_names, field_parsers)
        except conllu.exceptions.ParseException as error:
            raise InputError(f"{location}: this sentence is not valid CoNLL-U ({error}). Correct it.") from error
        if not all(token.get("form") for token in sentence):
            raise InputError(f"{location}: a token of this sentence has no FORM. Separate the columns with tabs.")
        if sentence or "crfal_text" in sentence.metadata:
            yield location, sentence


def _get_tag(token: conllu.Token) -> str | None:
    """Return the tag under a usual key of MISC or in a column with such a name, else in any column after FORM."""
    attributes = {key.lower(): value for key, _, value in (item.partition("=") for item in _split_misc(token))}
    for key in _TAG_KEYS:
        value = attributes.get(key) or token.get(key) or "_"
        if value != "_" and (key in ("ner", "ne") or is_tag(value)):  # `Entity` is also coreference markup.
            return value
    cells = [cell for name, cell in token.items() if name == "misc" or name not in _STANDARD_COLUMNS]
    return next((cell for cell in reversed(cells) if isinstance(cell, str) and is_tag(cell.partition("|")[0])), None)


def _split_misc(token: conllu.Token) -> list[str]:
    return str(token.get("misc", "")).split("|")


def _iter_surface_tokens(sentence: conllu.TokenList) -> Iterator[tuple[conllu.Token, str]]:
    """Yield `(token, tag)` for the tokens of the text. A multiword token takes the first entity tag of its words."""
    last_covered_id = -1
    for index, token in enumerate(sentence):
        token_id = token.get("id")
        words = [token]
        if isinstance(token_id, tuple):
            first_id, separator, last_id = token_id
            if separator == ".":  # An empty node is not part of the text.
                continue
            last_covered_id = last_id
            words += sentence[index + 1 : index + 2 + last_id - first_id]
        elif token_id is not None and token_id <= last_covered_id:
            continue
        yield token, next((tag for tag in map(_get_tag, words) if tag and tag != OUTSIDE_TAG), OUTSIDE_TAG)


def _reconstruct_text(tokens: list[conllu.Token], metadata: conllu.Metadata) -> tuple[str, list[tuple[int, int]]]:
    """Return the text, from a comment or else from the forms and `SpaceAfter`, and each token's `(start, end)`."""
    words = [token["form"] for token in tokens]
    spaced_words = [token["form"] + ("" if "SpaceAfter=No" in _split_misc(token) else " ") for token in tokens]
    exact_text = try_parse_json(metadata.get("crfal_text") or "")
    for text in (exact_text, metadata.get("text"), "".join(spaced_words).rstrip()):
        if isinstance(text, str) and (offsets := align_words(words, text)) is not None:
            return text, offsets
    return join_words(words)


def write_records(records: Iterable[Record], path: OutputPath, format_name: str) -> None:
    """Write one sentence per record, with IOB2 tags under the MISC key `NER`."""
    with open_output(path) as stream:
        for record_number, record in enumerate(records, 1):
            stream.write(_format_sentence(record, record_number).encode())


def _format_sentence(record: Record, record_number: int) -> str:
    text = record.text
    one_line_text = " ".join(text.split())
    metadata = conllu.Metadata(sent_id=str(record_number), text=one_line_text)
    if one_line_text != text or not text:
        metadata["crfal_text"] = format_json(text)
    if record.id is not None:
        metadata["crfal_id"] = format_json(record.id)
    if record.spans is None:
        metadata["crfal_annotated"] = "false"
    offsets = [(start, end) for start, end in tokenize_record(record) if not text[start].isspace()]
    tags = spans_to_tags(offsets, record.spans or ())
    sentence = conllu.TokenList(metadata=metadata)
    for token_id, ((start, end), tag) in enumerate(zip(offsets, tags, strict=True), 1):
        if "|" in tag or "  " in tag:
            raise InputError(f"CoNLL-U cannot store the label {tag[2:]!r}. Rename it, or write another format.")
        misc = {"NER": tag, "SpaceAfter": "No"} if text[end : end + 1].strip() else {"NER": tag}
        columns = dict.fromkeys(_STANDARD_COLUMNS) | {"id": token_id, "form": text[start:end], "misc": misc}
        sentence.append(conllu.Token(columns))
    return sentence.serialize()
