"""Readers and writers of corpora, annotations and dictionaries. A format's module is imported on first use."""

from crf_al.formats.io.input_file import DEFAULT_READ_OPTIONS, ReadOptions
from crf_al.formats.records import (
    CORPUS_FORMATS,
    RECORD_FORMATS,
    build_label_studio_results,
    get_output_format,
    read_annotated_records,
    read_corpus,
    write_records,
)
from crf_al.formats.records.jsonl import pop_record_id, serialize_record
from crf_al.formats.terms import TERM_FORMATS, read_patterns, read_table, read_terms, write_terms
from crf_al.formats.terms.concepts import build_term_rows

__all__ = [
    "CORPUS_FORMATS",
    "DEFAULT_READ_OPTIONS",
    "RECORD_FORMATS",
    "TERM_FORMATS",
    "ReadOptions",
    "build_label_studio_results",
    "build_term_rows",
    "get_output_format",
    "pop_record_id",
    "read_annotated_records",
    "read_corpus",
    "read_patterns",
    "read_table",
    "read_terms",
    "serialize_record",
    "write_records",
    "write_terms",
]
