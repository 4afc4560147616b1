"""PubTator documents: an `id|t|title` line, an `id|a|abstract` line, and a tab-separated line per mention."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from crf_al.errors import InputError
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.io.output_file import OutputPath, open_output
from crf_al.formats.io.validation import RawSpan, has_same_words, resolve_spans
from crf_al.text import Record

_PASSAGE_LINE = re.compile(r"(?P<id>[^|\t]+)\|(?P<type>\w+)\|(?P<text>.*)", re.DOTALL)
_MISSING_CONCEPT_IDS = ("-", "-1")
_GENERATED_ID_PREFIX = "crfal-"
# A passage is one line, so line breaks are written as their Unicode control pictures, which preserves offsets.
_ENCODE_LINE_BREAKS = str.maketrans("\n\r", "␊␍")
_DECODE_LINE_BREAKS = str.maketrans("␊␍", "\n\r")


class _Document(Struct):
    id: str
    location: str
    passages: list[str] = field(default_factory=list)
    raw_spans: list[RawSpan] = field(default_factory=list)


def read_records(input_file: InputFile, format_name: str, with_spans: bool) -> Iterator[Record]:
    """Yield one record per document, with a line break between its title and its abstract."""
    for document in _parse_documents(input_file):
        if len(document.passages) > 1 and not document.passages[-1].strip():
            document.passages.pop()
        text = "\n".join(document.passages).translate(_DECODE_LINE_BREAKS)
        record_id = None if document.id.startswith(_GENERATED_ID_PREFIX) else document.id
        record = Record(text, id=record_id, location=document.location)
        if with_spans:
            record.spans = resolve_spans(text, document.raw_spans, document.location, has_same_words)
            if not record.spans:
                record.reviewed = False  # A document that nobody annotated is written in the same way.
        yield record


def _parse_documents(input_file: InputFile) -> Iterator[_Document]:
    document = None
    for line_number, line in enumerate(input_file.iter_lines(), 1):
        if line.isspace():
            continue
        location = input_file.format_location(line_number)
        passage = _PASSAGE_LINE.fullmatch(line.rstrip("\r\n"))
        if passage and passage["type"] == "t":
            if document:
                yield document
            document = _Document(passage["id"], location)
        cells = [cell.strip() for cell in line.split("\t")]
        if document is None or (passage["id"].strip() if passage else cells[0]) != document.id.strip():
            raise InputError(
                f"{location}: {reprlib.repr(line.strip())} does not start with the id of the preceding title. "
                "Start each document with ID|t|title, and separate the fields of a mention with tabs."
            )
        if passage:
            document.passages.append(passage["text"])
        elif len(cells) > 1 and cells[1].isdecimal():  # Other lines are relations.
            if len(cells) < 5:
                raise InputError(f"{location}: a mention has {len(cells)} fields. Give id, start, end, text and label.")
            _, start, end, mention, label = cells[:5]
            concept_id = cells[5] if len(cells) > 5 and cells[5] not in _MISSING_CONCEPT_IDS else None
            document.raw_spans.append(RawSpan(start, end, label, mention, concept_id))
    if document:
        yield document


def write_records(records: Iterable[Record], path: OutputPath, format_name: str) -> None:
    """Write one document per record. The first line of a text is the title, and the rest the abstract."""
    with open_output(path) as stream:
        for record_number, record in enumerate(records, 1):
            stream.write(_format_document(record, record_number).encode())


def _format_document(record: Record, record_number: int) -> str:
    document_id = f"{_GENERATED_ID_PREFIX}{record_number}" if record.id is None else str(record.id)
    if not re.fullmatch(r"[^|\t\r\n]+", document_id):
        raise InputError(f"PubTator cannot store the id {document_id!r}. Remove its bars, tabs and line breaks.")
    title, _, abstract = record.text.partition("\n")
    if not abstract.strip():
        title = record.text
    lines = [f"{document_id}|t|{title}", f"{document_id}|a|{abstract}"]
    for span in record.spans or ():
        mention = re.sub(r"\s", " ", record.text[span.start : span.end])
        lines.append(f"{document_id}\t{span.start}\t{span.end}\t{mention}\t{span.label}\t{span.concept_id or '-'}")
    return "".join(f"{line.translate(_ENCODE_LINE_BREAKS)}\n" for line in lines) + "\n"
