"""CoNLL files, with a token and its tag per row, and KLUE files, with a character per row."""

from __future__ import annotations

import collections
import re
import reprlib
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from crf_al.errors import InputError
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.io.json_values import format_json, try_parse_json
from crf_al.formats.io.output_file import OutputPath, open_output
from crf_al.formats.records.tokenization import align_words, decode_tags, join_words, split_inline_tags, tokenize_record
from crf_al.tag_schemes import OUTSIDE_TAG, build_tag_mapping, has_tag_syntax, is_tag, spans_to_tags
from crf_al.text import Record

_MISSING_TAG = "_"
_METADATA_LINE = re.compile(r"#+\s*(\w+)\s+=\s+(.*)")
_SAMPLE_ROW_COUNT = 5000
_CHUNK_TAGS = frozenset({"B-NP", "I-NP", "B-NC", "I-NC"})
"""Identify the phrase chunk column of the CoNLL-2003 layout."""


class _Sentence(Struct):
    line_number: int = 0
    metadata: dict[str, str] = field(default_factory=dict)
    rows: list[list[str]] = field(default_factory=list)
    row_line_numbers: list[int] = field(default_factory=list)
    has_tabs: bool = False


def write_records(records: Iterable[Record], path: OutputPath, format_name: str) -> None:
    """Write token and tag rows, with a `text` comment wherever the tokens do not reproduce the text."""
    with open_output(path) as stream:
        for record_number, record in enumerate(records, 1):
            stream.write(_format_sentence(record, record_number, format_name).encode())


def _format_sentence(record: Record, record_number: int, format_name: str) -> str:
    text = record.text
    is_klue = format_name == "klue"
    comment_prefix = "##" if is_klue else "#"
    tokens = [(index, index + 1) for index in range(len(text))] if is_klue else tokenize_record(record)
    words = [" " if text[start].isspace() else text[start:end] for start, end in tokens]
    lines = [f"## {record_number}\t{' '.join(text.split())}"] if is_klue else []
    if record.id is not None:
        lines.append(f"{comment_prefix} id = {format_json(record.id)}")
    # A leading U+FEFF would be read as a BOM, and one-character words as a character-level file.
    is_ambiguous = not words or words[0].startswith("\ufeff") or (not is_klue and max(map(len, words)) == 1)
    if is_ambiguous or ("" if is_klue else " ").join(words) != text:
        lines.append(f"{comment_prefix} text = {format_json(text)}")
    if record.spans is None:
        tags = [_MISSING_TAG] * len(tokens)
    else:
        tags = spans_to_tags(tokens, record.spans, scheme=format_name.partition("-")[2] or "iob2")
    lines += map("\t".join, zip(words, tags, strict=True))
    return "\n".join(lines) + "\n\n"


def read_records(input_file: InputFile, format_name: str, with_spans: bool) -> Iterator[Record]:
    """Yield one record per sentence. The column layout is inferred from the whole file."""
    sentences = list(_parse_sentences(input_file))
    rows = [cells for sentence in sentences for cells in sentence.rows]
    token_index = 1 if _has_number_column(sentences) else 0
    _merge_split_cells(sentences, token_index)
    if token_index == 0 and _has_tags_first(rows[:_SAMPLE_ROW_COUNT]):
        for cells in rows:
            cells.append(cells.pop(0))
    tag_index = _find_tag_column(rows[:_SAMPLE_ROW_COUNT], token_index)
    tag_mapping = build_tag_mapping(set(_get_column(rows, tag_index))) | {_MISSING_TAG: _MISSING_TAG}
    is_character_level = format_name == "klue" or (
        all(len(cells[token_index]) == 1 for cells in rows)
        and any(not cells[token_index].isascii() or cells[token_index] == " " for cells in rows)
    )
    for sentence in sentences:
        location = input_file.format_location(sentence.line_number)
        words = [cells[token_index] for cells in sentence.rows]
        text, tokens = _reconstruct_text(words, sentence.metadata, is_character_level, location)
        record = Record(text, id=_parse_id(sentence.metadata), location=location)
        if with_spans and words:
            tags = list(_parse_tags(sentence, tag_index, tag_mapping, input_file))
            if _MISSING_TAG not in tags:
                record.spans = decode_tags(text, tokens, tags, location)
            elif set(tags) != {_MISSING_TAG}:
                raise InputError(f"{location}: some tokens of this text have no tag. Replace each _ with O or a tag.")
        yield record


def _parse_sentences(input_file: InputFile) -> Iterator[_Sentence]:
    sentence = _Sentence()
    for line_number, line in enumerate(input_file.iter_lines(), 1):
        line = line.rstrip()
        if not line or line.startswith("-DOCSTART-"):
            if sentence.rows or "text" in sentence.metadata:
                yield sentence
            sentence = _Sentence()
            continue
        if not sentence.rows and (rows := split_inline_tags(line)):
            yield _Sentence(line_number, sentence.metadata, rows, [line_number] * len(rows))
            sentence = _Sentence()
            continue
        sentence.line_number = sentence.line_number or line_number
        sentence.has_tabs = sentence.has_tabs or "\t" in line
        cells = _split_cells(line)
        if line.startswith("#"):
            if match := _METADATA_LINE.fullmatch(line):
                sentence.metadata[match[1]] = match[2]
                continue
            if line.startswith("## ") and ("\t" in line or not (len(cells) == 2 and is_tag(cells[1]))):
                sentence.metadata["klue"] = line.split()[1]
                continue
            is_hashtag_row = has_tag_syntax(cells[-1]) or cells[-1] == _MISSING_TAG or sentence.rows
            if not is_hashtag_row or (line.startswith("# ") and "\t" in line):
                continue
        sentence.rows.append(cells)
        sentence.row_line_numbers.append(line_number)
    if sentence.rows or "text" in sentence.metadata:
        yield sentence


def _split_cells(line: str) -> list[str]:
    """Split at tabs or, if there are none, at spaces. A blank first cell is the token " "."""
    cells = re.split(r"\t+", line) if "\t" in line else re.split(" +", line.lstrip(" "))
    if len(cells) == 1 and line.startswith(" "):
        return [" ", cells[0]]
    return [cells[0].strip(" ") or " ", *map(str.strip, cells[1:])]


def _has_number_column(sentences: list[_Sentence]) -> bool:
    """Return whether the first column counts tokens from 0 or 1, in each sentence or through the file."""
    previous_number = 0
    for sentence in sentences:
        for row_index, cells in enumerate(sentence.rows):
            valid_numbers = (previous_number + 1,) if row_index else (previous_number + 1, 0, 1)
            if len(cells) < 3 or cells[0] not in map(str, valid_numbers):
                return False
            previous_number = int(cells[0])
    return True


def _merge_split_cells(sentences: list[_Sentence], token_index: int) -> None:
    """In space-separated rows with surplus cells, rejoin the label or the token that contains a space."""
    rows = [cells for sentence in sentences if not sentence.has_tabs for cells in sentence.rows]
    outside_rows = [cells for cells in rows if cells[-1] == OUTSIDE_TAG]
    width_counts = collections.Counter(map(len, outside_rows or rows))
    column_count = max(sorted(width_counts), key=width_counts.__getitem__, default=0)
    if column_count < token_index + 2:
        return
    for cells in rows:
        if len(cells) <= column_count:
            continue
        tag_indices = [index for index in range(column_count - 1, len(cells)) if has_tag_syntax(cells[index])]
        if tag_indices and not has_tag_syntax(cells[-1]) and cells[tag_indices[-1]] != OUTSIDE_TAG:
            cells[tag_indices[-1] :] = [" ".join(cells[tag_indices[-1] :])]
        if not tag_indices or has_tag_syntax(cells[-1]):
            token_end = token_index + 1 + len(cells) - column_count
            cells[token_index:token_end] = [" ".join(cells[token_index:token_end])]


def _get_column(rows: list[list[str]], index: int) -> list[str]:
    """Return the cells at the negative `index`, with "" where that is the token or out of range."""
    return [cells[index] if len(cells) > -index else "" for cells in rows]


def _is_tag_column(cells: list[str]) -> bool:
    return 2 * sum(map(has_tag_syntax, cells)) > len(cells)


def _has_tags_first(rows: list[list[str]]) -> bool:
    last_cells = _get_column(rows, -1)
    has_tags_last = _is_tag_column(last_cells) or _MISSING_TAG in last_cells
    return all(len(cells) == 2 for cells in rows) and not has_tags_last and _is_tag_column([cells[0] for cells in rows])


def _find_tag_column(rows: list[list[str]], token_index: int) -> int:
    """Return the negative index of the last tag column or, if that has nested entities, of the outer layer."""
    tag_index = None
    entity_rows: set[int] = set()
    min_width = min(map(len, rows), default=0)
    for index in range(-1, min(token_index - min_width, -2), -1):
        cells = _get_column(rows, index)
        if not _is_tag_column(cells) or (tag_index is not None and not _CHUNK_TAGS.isdisjoint(cells)):
            continue
        column_entity_rows = {row_index for row_index, cell in enumerate(cells) if cell != OUTSIDE_TAG}
        if tag_index is None or column_entity_rows > entity_rows:
            tag_index = index
            entity_rows = column_entity_rows
    return tag_index or -1


def _parse_tags(
    sentence: _Sentence, tag_index: int, tag_mapping: dict[str, str], input_file: InputFile
) -> Iterator[str]:
    for row_index, value in enumerate(_get_column(sentence.rows, tag_index)):
        if value not in tag_mapping:
            location = input_file.format_location(sentence.row_line_numbers[row_index])
            raise InputError(
                f"{location}: {reprlib.repr(' '.join(sentence.rows[row_index]))} is not a token with a tag. "
                "Put the letter O, or a tag such as B-CITY, in the last column."
            )
        yield tag_mapping[value]


def _parse_id(metadata: dict[str, str]) -> str | int | None:
    """Return the record id in a sentence's comments, if any."""
    if "id" in metadata:
        value = try_parse_json(metadata["id"])
        return value if isinstance(value, str) or type(value) is int else metadata["id"]
    return metadata["klue"] if metadata.get("klue", "").startswith("klue") else None


def _reconstruct_text(
    words: list[str], metadata: dict[str, str], is_character_level: bool, location: str
) -> tuple[str, list[tuple[int, int]]]:
    """Return the text, from the `text` comment or else from `words`, and the `(start, end)` of each word."""
    if (comment := metadata.get("text")) is not None:
        for text in (try_parse_json(comment), comment):
            if isinstance(text, str) and (tokens := align_words(words, text)) is not None:
                return text, tokens
        if comment.startswith('"'):
            raise InputError(f"{location}: the tokens do not match the text comment. Restore them, or remove it.")
    is_character_level = (is_character_level or "klue" in metadata) and all(len(word) == 1 for word in words)
    return join_words(words, "" if is_character_level else " ")
