"""spaCy's DocBin files."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Iterator

from crf_al.errors import import_extra
from crf_al.formats.io.columns import CRFAL_ID_FIELD
from crf_al.formats.io.input_file import InputFile, validate_decompressed_size
from crf_al.formats.io.output_file import OutputPath, open_output
from crf_al.formats.io.validation import RawSpan, parse_spans, trim_spans
from crf_al.formats.records.jsonl import pop_record_id
from crf_al.formats.records.tokenization import tokenize_record
from crf_al.text import Record

_BLOCK_BYTES = 2**14


def write_records(records: Iterable[Record], path: OutputPath, format_name: str) -> None:
    """Write one Doc per record, with tokens that are aligned with its spans."""
    spacy = import_extra("spacy", "spacy")
    vocab = spacy.vocab.Vocab()
    doc_bin = spacy.tokens.DocBin(attrs=["ENT_IOB", "ENT_TYPE", "ENT_KB_ID"], store_user_data=True)
    with open_output(path) as stream:
        for record in records:
            words, spaces = _split_words(record)
            doc = spacy.tokens.Doc(vocab, words=words, spaces=spaces)
            if record.spans is not None:
                doc.ents = [
                    doc.char_span(span.start, span.end, span.label, span.concept_id or 0) for span in record.spans
                ]
            if record.id is not None:
                doc.user_data[CRFAL_ID_FIELD] = record.id
            doc_bin.add(doc)
        stream.write(doc_bin.to_bytes())


def _split_words(record: Record) -> tuple[list[str], list[bool]]:
    """Return the `words` and `spaces` of a Doc, in which whitespace other than one trailing space is a token."""
    text = record.text
    words: list[str] = []
    spaces: list[bool] = []
    tokens = [(0, 0), *tokenize_record(record), (len(text), len(text))]
    for (_, previous_end), (start, end) in itertools.pairwise(tokens):
        whitespace = text[previous_end:start]
        if words and whitespace.startswith(" "):
            spaces[-1] = True
            whitespace = whitespace[1:]
        for word in filter(None, (whitespace, text[start:end])):
            words.append(word)
            spaces.append(False)
    return words, spaces


def read_records(input_file: InputFile, format_name: str, with_spans: bool) -> Iterator[Record]:
    """Yield one record per Doc. A Doc whose entities were never set is unannotated."""
    content = input_file.read_bytes()
    with input_file.translate_parser_errors("DocBin", "Write it again with DocBin.to_disk."):
        _validate_size(content, input_file.name)
        spacy = import_extra("spacy", "spacy")
        docs = spacy.tokens.DocBin().from_bytes(content).get_docs(spacy.vocab.Vocab())
        for doc_number, doc in enumerate(docs, 1):
            location = f"{input_file.name}, Doc {doc_number}"
            record = Record(doc.text, id=pop_record_id(doc.user_data, CRFAL_ID_FIELD), location=location)
            if with_spans and (doc.ents or (len(doc) and doc.has_annotation("ENT_IOB", require_complete=True))):
                raw_spans = [
                    RawSpan(entity.start_char, entity.end_char, entity.label_, concept_id=entity.kb_id_)
                    for entity in doc.ents
                ]
                record.spans = trim_spans(record.text, parse_spans(raw_spans, location), location)
            yield record


def _validate_size(content: bytes, file_name: str) -> None:
    """Check the decompressed size incrementally, because spaCy decompresses the whole file in memory."""
    decompressor = zlib.decompressobj()
    byte_count = 0
    for start in range(0, len(content), _BLOCK_BYTES):
        byte_count += len(decompressor.decompress(content[start : start + _BLOCK_BYTES]))
        validate_decompressed_size(byte_count, file_name)
