"""The registry of record formats, and reading and writing records in any of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from crf_al.errors import InputError
from crf_al.formats.io.input_file import (
    DEFAULT_READ_OPTIONS,
    InputFile,
    ReadOptions,
    get_suffix,
    list_files,
    replace_surrogates,
)
from crf_al.formats.io.output_file import OutputPath, translate_serialization_errors
from crf_al.formats.io.validation import validate_format_name, validate_record_text
from crf_al.text import Record, Span


class FormatModule(Protocol):
    """The functions of a format's module. `format_name` selects among the formats that share the module."""

    def read_records(self, input_file: InputFile, format_name: str, with_spans: bool) -> Iterator[Record]: ...

    def write_records(self, records: Iterable[Record], path: OutputPath, format_name: str) -> None: ...


class RecordFormat(NamedTuple):
    """The factory that imports a format's module, and the extensions that imply the format."""

    load_module: Callable[[], FormatModule]
    suffixes: tuple[str, ...] = ()


def _load_json_records() -> FormatModule:
    from crf_al.formats.records import json_records

    return json_records


def _load_table_records() -> FormatModule:
    from crf_al.formats.records import table_records

    return table_records


def _load_inline() -> FormatModule:
    from crf_al.formats.records import inline

    return inline


def _load_conll() -> FormatModule:
    from crf_al.formats.records import conll

    return conll


def _load_brat() -> FormatModule:
    from crf_al.formats.records import brat

    return brat


def _load_docbin() -> FormatModule:
    from crf_al.formats.records import docbin

    return docbin


def _load_conll_u() -> FormatModule:
    from crf_al.formats.records import conll_u

    return conll_u


def _load_rasa() -> FormatModule:
    from crf_al.formats.records import rasa

    return rasa


def _load_pubtator() -> FormatModule:
    from crf_al.formats.records import pubtator

    return pubtator


def _load_parquet() -> FormatModule:
    from crf_al.formats.records import parquet

    return parquet


_FORMATS = {
    "jsonl": RecordFormat(_load_json_records, (".jsonl", ".ndjson")),
    "json": RecordFormat(_load_json_records, (".json",)),
    "csv": RecordFormat(_load_table_records, (".csv",)),
    "tsv": RecordFormat(_load_table_records, (".tsv", ".tab")),
    "xlsx": RecordFormat(_load_table_records, (".xlsx", ".xlsm")),
    "inline": RecordFormat(_load_inline, (".md", ".txt")),
    "conll": RecordFormat(_load_conll, (".conll", ".iob", ".iob2", ".bio")),
    "conll-iob1": RecordFormat(_load_conll, (".iob1",)),
    "conll-bioes": RecordFormat(_load_conll, (".bioes", ".iobes")),
    "conll-bilou": RecordFormat(_load_conll, (".bilou", ".biluo")),
    "klue": RecordFormat(_load_conll),
    "conllu": RecordFormat(_load_conll_u, (".conllu", ".conllup")),
    "label-studio": RecordFormat(_load_json_records),
    "doccano": RecordFormat(_load_json_records),
    "prodigy": RecordFormat(_load_json_records),
    "brat": RecordFormat(_load_brat, (".ann",)),
    "spacy": RecordFormat(_load_docbin, (".spacy",)),
    "rasa": RecordFormat(_load_rasa, (".yml", ".yaml")),
    "pubtator": RecordFormat(_load_pubtator, (".pubtator",)),
    "parquet": RecordFormat(_load_parquet, (".parquet",)),
}
RECORD_FORMATS = tuple(_FORMATS)
"""The formats that can be written."""
CORPUS_FORMATS = ("text", "documents", *RECORD_FORMATS)
"""The formats that can be read."""
FORMAT_BY_SUFFIX = {suffix: name for name, record_format in _FORMATS.items() for suffix in record_format.suffixes}


def get_output_format(path: OutputPath, format: str | None = None) -> str:
    """Return the format that `write_records` uses: `format`, else that of the extension, else JSON Lines."""
    if format:
        return validate_format_name(format, RECORD_FORMATS)
    return FORMAT_BY_SUFFIX.get(get_suffix(path), "jsonl")


def read_corpus(
    path: str | Path, read_options: ReadOptions = DEFAULT_READ_OPTIONS, *, keep_blank: bool = False
) -> Iterator[Record]:
    """Yield the records of a file, a directory or standard input (`-`), without spans.

    Unless `keep_blank` is set, blank texts are skipped and an input with no other text raises InputError.
    """
    input_file = InputFile(path, read_options)
    is_empty = True
    for record in _read_records(input_file, with_spans=False):
        text = record.text
        validate_record_text(text, record.location)
        if keep_blank or (text and not text.isspace()):
            is_empty = False
            yield record
    if is_empty and not keep_blank:
        raise InputError(f"{input_file.name} contains no text. Give a file with one text per line or per record.")


def read_annotated_records(path: str | Path, read_options: ReadOptions = DEFAULT_READ_OPTIONS) -> Iterator[Record]:
    """Yield the records of a file or directory with validated spans, which are None for an unannotated text."""
    for record in _read_records(InputFile(path, read_options), with_spans=True):
        validate_record_text(record.text, record.location)
        if record.spans is not None or record.text.strip():
            yield record


def write_records(records: Iterable[Record], path: OutputPath, format: str | None = None) -> int:
    """Write `records` to `path`, or to standard output for None or `-`, and return their count."""
    format_name = get_output_format(path, format)
    record_count = 0

    def count_records() -> Iterator[Record]:
        nonlocal record_count
        for record in records:
            record_count += 1
            yield record

    with translate_serialization_errors():
        _FORMATS[format_name].load_module().write_records(count_records(), path, format_name)
    return record_count


def build_label_studio_results(text: str, spans: Iterable[Span], from_name: str, to_name: str) -> list[dict[str, Any]]:
    """Return the `result` list of a prediction, for the Labels tag `from_name` and the Text tag `to_name`."""
    from crf_al.formats.records import label_studio

    return label_studio.build_results(text, spans, from_name, to_name)


def _read_records(input_file: InputFile, with_spans: bool) -> Iterator[Record]:
    from crf_al.formats.records.detection import detect_record_format

    format_name = input_file.options.format and validate_format_name(input_file.options.format, CORPUS_FORMATS)
    if input_file.is_directory:
        return _read_directory(input_file, format_name, with_spans)
    format_name = format_name or detect_record_format(input_file, FORMAT_BY_SUFFIX.get(input_file.suffix), with_spans)
    if format_name in _FORMATS:
        return _FORMATS[format_name].load_module().read_records(input_file, format_name, with_spans)
    return _read_plain_text(input_file, format_name)


def _read_plain_text(input_file: InputFile, format_name: str) -> Iterator[Record]:
    if format_name == "documents":
        yield Record(input_file.read_text().removesuffix("\n").removesuffix("\r"), location=input_file.name)
        return
    location_prefix = f"{input_file.name}, line "
    for line_number, line in enumerate(input_file.iter_lines(), 1):
        # Keyword arguments and the default factory would dominate the time per line.
        yield Record(line.rstrip("\r\n"), None, None, None, {}, f"{location_prefix}{line_number}")


def _read_directory(directory: InputFile, format_name: str | None, with_spans: bool) -> Iterator[Record]:
    from crf_al.formats.records import brat

    paths = list_files(directory.path)
    if format_name == "brat" or (not format_name and brat.is_collection(paths)):
        yield from brat.read_records(directory, "brat", with_spans)
        return
    text_paths = [path for path in paths if get_suffix(path) in (".txt", ".text", ".md", "")]
    supported_paths = [path for path in paths if get_suffix(path) in FORMAT_BY_SUFFIX]
    requested_paths = [path for path in supported_paths if FORMAT_BY_SUFFIX[get_suffix(path)] == format_name]
    if not (text_paths or supported_paths):
        raise InputError(f"The directory {directory.name} contains no .txt files. Add some, or give a file name.")
    # Text files take precedence, because a table or JSON file beside them is usually their metadata.
    for path in requested_paths or text_paths or supported_paths:
        file_name = replace_surrogates(path.relative_to(directory.path).as_posix())
        for record in _read_records(InputFile(path, directory.options), with_spans):
            record.fields.setdefault("file", file_name)
            yield record
