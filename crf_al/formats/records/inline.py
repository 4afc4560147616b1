"""Spans marked up inside the text, as in `play [Yesterday](SONG)`, for review in a text editor."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from crf_al.errors import InputError
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.io.json_values import format_json, try_parse_json
from crf_al.formats.io.output_file import OutputPath, open_output
from crf_al.formats.io.validation import RawSpan, parse_spans, trim_spans
from crf_al.formats.records.detection import INLINE_HEADER_PREFIX
from crf_al.text import Record

_HEADER = f"""{INLINE_HEADER_PREFIX}: one text on each line. Mark an entity as [its words](LABEL).
Put an x in a line's box once all of its entities are right: [ ] is a guess, [x] is reviewed, [-] is skipped.
Leave the words as they are, and any id at the end of the line. -->

"""
_CHECKBOX = re.compile(r"\s*(?:[-*] )?\[ *(?P<mark>[xXvV✓✔-]?) *\](?!\() *")
_ID_COMMENT = re.compile(r" ?<!-- id: (.*) -->$")
_ESCAPE_OR_ENTITY = re.compile(r"\\.|\[(?P<text>(?:\\.|[^\\\[\]])*)\]\((?P<label>(?:\\.|[^\\()])*)\)")
_ESCAPE_SEQUENCE = re.compile(r"\\(?P<character>[\\\[\]()<&])|&#(?P<code_point>[0-9]{1,5});")
_MARKUP_CHARACTER = re.compile(r"[\\\[\]]|<(?=!--)|&(?=#)")
# Characters at which an editor would break the line, or which it would strip from the line's ends.
_UNSAFE_WHITESPACE = re.compile(r"[\x00-\x08\n-\x1f\x85\u2028\u2029]|^\s|\s\Z")
_MALFORMED_ENTITY = re.compile(r"\]\(|\] \([A-Z_]+\)|\]\{\"|\[[^\]]*\([A-Z_]{2,}\)")


def write_records(records: Iterable[Record], path: OutputPath, format_name: str) -> None:
    """Write one line per record, below a comment with instructions."""
    with open_output(path) as stream:
        stream.write(_HEADER.encode())
        for record in records:
            stream.write(_format_line(record).encode())


def _format_line(record: Record) -> str:
    text = record.text
    segments = []
    position = 0
    for span in sorted(record.spans or (), key=lambda span: span.start):
        label = re.sub(r"[()]", r"\\\g<0>", _escape_markup(span.label))
        segments.append(_escape_markup(text[position : span.start]))
        segments.append(f"[{_escape_markup(text[span.start : span.end])}]({label})")
        position = span.end
    segments.append(_escape_markup(text[position:]))
    markup = _UNSAFE_WHITESPACE.sub(lambda match: f"&#{ord(match[0])};", "".join(segments))
    mark = " " if record.reviewed is False else "x"
    if record.spans is None:
        mark = "-"
    id_comment = "" if record.id is None else f" <!-- id: {format_json(record.id)} -->"
    return f"[{mark}] {markup}{id_comment}\n"


def _escape_markup(text: str) -> str:
    return _MARKUP_CHARACTER.sub(r"\\\g<0>", text)


def _unescape_markup(markup: str) -> str:
    def decode_escape(match: re.Match[str]) -> str:
        if match["character"]:
            return match["character"]
        code_point = int(match["code_point"])
        is_surrogate = 0xD800 <= code_point <= 0xDFFF
        return match[0] if is_surrogate else chr(code_point)

    return _ESCAPE_SEQUENCE.sub(decode_escape, markup)


def read_records(input_file: InputFile, format_name: str, with_spans: bool) -> Iterator[Record]:
    """Yield one record per line. `reviewed` is None for a line without a checkbox."""
    # A file without any markup may be a raw corpus, so records are buffered until markup confirms the format.
    is_confirmed = bool(input_file.options.format)
    buffered_records: list[Record] = []
    for record in _parse_lines(input_file):
        buffered_records.append(record)
        is_confirmed = is_confirmed or record.spans != [] or record.reviewed is not None
        if is_confirmed:
            yield from buffered_records if with_spans else map(_remove_annotations, buffered_records)
            buffered_records.clear()
    yield from map(_remove_annotations, buffered_records)


def _remove_annotations(record: Record) -> Record:
    return Record(record.text, id=record.id, location=record.location)


def _parse_lines(input_file: InputFile) -> Iterator[Record]:
    open_comment_line_number = None
    for line_number, line in enumerate(input_file.iter_lines(), 1):
        if open_comment_line_number or line.lstrip().startswith("<!--"):
            open_comment_line_number = None if "-->" in line else open_comment_line_number or line_number
        elif line.strip():
            yield _parse_line(line.rstrip("\r\n"), input_file.format_location(line_number))
    if open_comment_line_number:
        location = input_file.format_location(open_comment_line_number)
        raise InputError(f"{location}: this comment is not closed. Close it with -->.")


def _parse_line(line: str, location: str) -> Record:
    record = Record("", location=location)
    if id_comment := _ID_COMMENT.search(line.rstrip(), max(line.rfind("<!-- id: ") - 1, 0)):
        value = try_parse_json(id_comment[1])
        if isinstance(value, str) or type(value) is int:
            record.id = value
            line = line[: id_comment.start()]
    if checkbox := _CHECKBOX.match(line):
        line = line[checkbox.end() :].rstrip()
    text = ""
    position = 0
    raw_spans = []
    for match in _ESCAPE_OR_ENTITY.finditer(line):
        text += _unescape_markup(line[position : match.start()])
        position = match.end()
        if match["text"] is None:
            text += _unescape_markup(match[0])
            continue
        start = len(text)
        text += _unescape_markup(match["text"])
        raw_spans.append(RawSpan(start, len(text), _unescape_markup(match["label"])))
    record.text = text + _unescape_markup(line[position:])
    unmarked_text = _ESCAPE_OR_ENTITY.sub(" ", line)
    # The writer escapes every literal bracket, so an unescaped one in a line with a checkbox is a typing error.
    has_stray_bracket = checkbox and re.search(r"[\[\]]", unmarked_text)
    has_link = any("://" in span.label for span in raw_spans)
    if has_stray_bracket or has_link or _MALFORMED_ENTITY.search(unmarked_text[:10_000]):
        raise InputError(
            f"{location}: a bracket is not part of a complete [words](LABEL). "
            "Complete it, or put a backslash before a bracket that is part of the text."
        )
    if not (checkbox and checkbox["mark"] == "-"):
        record.spans = trim_spans(record.text, parse_spans(raw_spans, location), location)
        record.reviewed = bool(checkbox["mark"]) if checkbox else None
    return record
