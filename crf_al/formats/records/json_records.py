"""Records in JSON files. The keys of each object identify its dialect, which is the tool that wrote it."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from crf_al.errors import InputError
from crf_al.formats.io import columns, json_values
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.io.output_file import OutputPath, open_output
from crf_al.formats.records import doccano, huggingface, jsonl, label_studio, prodigy
from crf_al.formats.records.jsonl import get_first_object, pop_record_id
from crf_al.text import Record

_PARSERS: dict[str, Callable[[Record, dict[str, Any], bool], None]] = {
    "jsonl": jsonl.populate_record,
    "label-studio": label_studio.populate_record,
    "doccano": doccano.populate_record,
    "prodigy": prodigy.populate_record,
}
_SERIALIZERS: dict[str, Callable[[Record], dict[str, Any]]] = {
    "jsonl": jsonl.serialize_record,
    "json": jsonl.serialize_record,
    "label-studio": label_studio.serialize_task,
    "prodigy": prodigy.serialize_task,
}
_DIALECT_FIELDS = frozenset({"data", "annotation_id", "answer", "Comments", columns.CRFAL_ID_FIELD})
"""A corpus object with none of these fields needs no dialect detection."""


def write_records(records: Iterable[Record], path: OutputPath, format_name: str) -> None:
    """Write a JSON array for `json` and `label-studio`, else JSON Lines."""
    is_array = format_name in ("json", "label-studio")
    write_values = json_values.write_json_array if is_array else json_values.write_json_lines
    with open_output(path) as stream:
        if format_name == "doccano":
            write_values(doccano.serialize_examples(records), stream)
        else:
            write_values(map(_SERIALIZERS[format_name], records), stream)


def read_records(input_file: InputFile, format_name: str, with_spans: bool) -> Iterator[Record]:
    """Yield the records of JSON Lines or JSON. The dialect is detected unless `format_name` names a tool."""
    dialect = None if format_name in ("json", "jsonl") else format_name
    parser = ObjectParser(input_file.options.text_column, with_spans, dialect)
    use_fast_path = not (with_spans or dialect or input_file.options.text_column)
    for location, value in json_values.iter_json_values(input_file):
        if (
            use_fast_path
            and type(value) is dict
            and type(value.get("text")) is str
            and _DIALECT_FIELDS.isdisjoint(value)
        ):
            parser.text_field = "text"
            value.pop("spans", None)
            value.pop("reviewed", None)
            yield Record(value.pop("text"), None, pop_record_id(value), None, value, location)
        elif (items := parser.find_nested_records(value)) is not None:
            for item_number, item in enumerate(items, 1):
                yield parser.parse_record(item, f"{location}, item {item_number}")
        else:
            yield parser.parse_record(value, location)


def _is_spacy_pair(value: object) -> bool:
    return isinstance(value, list) and len(value) == 2 and "entities" in get_first_object(value[1:])


class ObjectParser:
    """Converts the objects of one file to records. The first object determines `text_field`."""

    def __init__(self, text_column: str | None, with_spans: bool, dialect: str | None = None) -> None:
        self.text_column = text_column
        self.with_spans = with_spans
        self.dialect = dialect
        self.text_field: str | None = None

    def find_nested_records(self, value: object) -> list[Any] | None:
        """Return the list of records if `value` is a wrapper such as `{"data": [...]}`, else None."""
        if self.text_field or not isinstance(value, dict) or isinstance(value.get("data"), dict):
            return None
        if self._has_text_field(name for name, field in value.items() if not isinstance(field, list)):
            return None
        record_lists = [
            field
            for name, field in value.items()
            if field and isinstance(field, list) and name not in ("spans", "entities", "tokens", "label")
            if name == "data" or _is_spacy_pair(field[0]) or self._has_text_field(get_first_object(field) or [name])
        ]
        return record_lists[0] if len(record_lists) == 1 else None

    def parse_record(self, value: object, location: str) -> Record:
        """Return the record for an object or a string. The object is reused as `Record.fields`."""
        if isinstance(value, str):
            return Record(value, location=location)
        if isinstance(value, list) and _is_spacy_pair(value):
            text, annotations = value
            value = {self.text_column or "text": text, "spans": annotations["entities"]}
        if not isinstance(value, dict):
            raise InputError(f'{location}: {reprlib.repr(value)} is not a record. Write each as {{"text": "..."}}.')
        if "spans" not in value and ("tokens" in value or "words" in value):
            value = self._convert_tokens(value, location)
        dialect = self.dialect or self._detect_dialect(value)
        fields = value["data"] if dialect == "label-studio" and isinstance(value.get("data"), dict) else value
        record = Record(self._pop_text(fields, location), fields=fields, location=location)
        _PARSERS[dialect](record, value, self.with_spans)
        if columns.CRFAL_ID_FIELD in fields:
            record_id = pop_record_id(fields, columns.CRFAL_ID_FIELD)
            record.id = None if record_id == doccano.MISSING_VALUE else record_id
        fields.pop("spans", None)
        fields.pop("reviewed", None)
        return record

    def _convert_tokens(self, value: dict[str, Any], location: str) -> dict[str, Any]:
        """Convert a Hugging Face example. In a corpus that has a text field, the tokens remain an ordinary field."""
        text_index = columns.find_text_column(value, self.text_column)
        text_field = None if text_index is None else list(value)[text_index]
        has_text = text_field not in (None, "tokens", "words")
        if (has_text and not self.with_spans) or not huggingface.has_tokens(value, has_text):
            return value
        return huggingface.convert_example(value, text_field or "text", location, self.with_spans)

    def _has_text_field(self, field_names: Iterable[str]) -> bool:
        return columns.find_text_column(field_names, self.text_column) is not None

    def _detect_dialect(self, value: dict[str, Any]) -> str:
        if isinstance(value.get("data"), dict) and not self._has_text_field(value):
            return "label-studio"
        if "annotation_id" in value and "annotator" in value:
            return "label-studio"
        if str(value.get("answer")).strip().lower() in prodigy.ANSWERS:
            return "prodigy"
        if isinstance(value.get("Comments"), list) or "start_offset" in get_first_object(value.get("annotations")):
            return "doccano"
        if not self.with_spans or "reviewed" in value:
            return "jsonl"
        if "_input_hash" in value or "ws" in get_first_object(value.get("tokens")):
            return "prodigy"
        if "spans" in value:
            return "jsonl"
        if label_studio.is_region_list(value.get("label")):
            return "label-studio"
        has_span_list = any(isinstance(value.get(name), list) for name in doccano.SPAN_FIELDS)
        return "doccano" if has_span_list and "start" not in get_first_object(value.get("entities")) else "jsonl"

    def _pop_text(self, fields: dict[str, Any], location: str) -> str:
        field_name = "text" if "text" in fields and not self.text_column else self.text_field
        if field_name is None or field_name not in fields:
            field_name = self._find_text_field(fields, location)
        self.text_field = field_name
        text = fields.pop(field_name)
        if text is not None and not isinstance(text, str):
            raise InputError(f"{location}: {field_name!r} is {reprlib.repr(text)}. Make it a string, in quotes.")
        return text or ""

    def _find_text_field(self, fields: dict[str, Any], location: str) -> str:
        names = list(fields)
        if (index := columns.find_text_column(names, self.text_column)) is not None:
            return names[index]
        expected_name = self.text_column or self.text_field
        string_names = [name for name in names if isinstance(fields[name], str) and not name.lower().endswith("id")]
        if len(string_names) == 1 and not expected_name:
            return string_names[0]
        raise InputError(
            f"{location}: there is no field {expected_name or 'text'!r}, only {reprlib.repr(names)}. "
            "Add it, or name the field that contains the text with --text-column."
        )
