"""Parquet tables with one row per record. `spans` is a list of structs."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterable, Iterator
from typing import Any

from crf_al.errors import import_extra
from crf_al.formats.io.input_file import InputFile, validate_decompressed_size
from crf_al.formats.io.json_values import format_json, try_parse_json
from crf_al.formats.io.output_file import OutputPath, open_output
from crf_al.formats.records.json_records import ObjectParser
from crf_al.formats.records.jsonl import serialize_rows
from crf_al.formats.records.table_records import parse_spans_cell
from crf_al.text import Record

_BATCH_ROW_COUNT = 1024


def read_records(input_file: InputFile, format_name: str, with_spans: bool) -> Iterator[Record]:
    """Yield one record per row. A row is interpreted like a JSON object."""
    parser = ObjectParser(input_file.options.text_column, with_spans)
    for row_number, row in enumerate(_iter_rows(input_file), 1):
        location = f"{input_file.name}, row {row_number}"
        if with_spans and isinstance(row.get("spans"), str):  # The table was converted from CSV.
            row["spans"] = parse_spans_cell(row["spans"], location)
        yield parser.parse_record(row, location)


def _iter_rows(input_file: InputFile) -> Iterator[dict[str, Any]]:
    parquet = import_extra("pyarrow.parquet", "parquet")
    is_seekable = not input_file.is_stdin and input_file.path.is_file() and input_file.path.suffix != ".gz"
    with input_file.translate_parser_errors("Parquet file", "Write it again."), contextlib.ExitStack() as stack:
        stream = stack.enter_context(input_file.path.open("rb")) if is_seekable else io.BytesIO(input_file.read_bytes())
        parquet_file = parquet.ParquetFile(stream)
        for index in range(parquet_file.num_row_groups):
            validate_decompressed_size(parquet_file.metadata.row_group(index).total_byte_size, input_file.name)
        class_names = _get_class_names(parquet_file.schema_arrow.metadata or {})
        for batch in parquet_file.iter_batches(_BATCH_ROW_COUNT):
            for row in batch.to_pylist():
                for column, names in class_names.items():
                    if row.get(column):
                        row[column] = [names.get(class_id, class_id) for class_id in row[column]]
                yield row


def _get_class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Return the name of each class id, for the list columns that Hugging Face `datasets` describes in `metadata`."""
    description = try_parse_json(metadata.get(b"huggingface", b"").decode()) or {}
    return {
        column: dict(enumerate(feature["feature"]["names"]))
        for column, feature in description.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and "names" in feature.get("feature", ())
    }


def write_records(records: Iterable[Record], path: OutputPath, format_name: str) -> None:
    """Write one row per record. All rows are held in memory, because any record may add a column."""
    arrow = import_extra("pyarrow", "parquet")
    parquet = import_extra("pyarrow.parquet", "parquet")
    span_fields = {"start": "int64", "end": "int64", "label": "string", "text": "string", "score": "float64"}
    with open_output(path) as stream:
        rows, column_names = serialize_rows(records)
        if any("concept_id" in span for row in rows for span in row.get("spans", ())):
            span_fields |= {"concept_id": "string", "concept_name": "string", "concept_score": "float64"}
        column_types = {"text": arrow.string(), "spans": arrow.list_(arrow.struct(span_fields.items()))}
        arrays = {}
        for name in dict.fromkeys([*column_names, *(name for row in rows for name in row)]):
            values = [row.get(name) for row in rows]
            try:
                arrays[name] = arrow.array(values, column_types.get(name))
                parquet.write_table(arrow.table({name: arrays[name][:0]}), io.BytesIO())  # Rejects empty structs.
            except (arrow.ArrowException, OverflowError):  # The values have no common Parquet type.
                arrays[name] = arrow.array(map(_format_value, values), arrow.string())
        parquet.write_table(arrow.table(arrays), stream)


def _format_value(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else format_json(value)
