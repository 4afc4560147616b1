"""Rasa's NLU training data in YAML, with entities marked up as `[text](label)` or `[text]{"entity": "label"}`."""

from __future__ import annotations

import itertools
import re
import reprlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import yaml

from crf_al.errors import InputError
from crf_al.formats.io.columns import CRFAL_ID_FIELD
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.io.json_values import format_json, try_parse_json
from crf_al.formats.io.output_file import OutputPath, open_output
from crf_al.formats.io.validation import RawSpan, parse_spans, trim_spans
from crf_al.formats.records.jsonl import get_first_object
from crf_al.text import Record

_DEFAULT_INTENT = "unknown"
_ENTITY = re.compile(
    r"\[(?P<text>[^\[\]]+)\](?:\((?P<label>[^:()]+)(?::(?P<value>[^)]+))?\)|(?P<json>\{[^{}]+\}|\[\s*\{[^\[\]]+\]))"
)
# Rasa has no escape for brackets. The exact text is stored in the example's metadata.
_MASK_BRACKETS = str.maketrans("[]", "()")


class Example(NamedTuple):
    """A line of `examples`, in the item `section: name`. `section` is intent, lookup, synonym or regex."""

    section: str
    name: str
    markup: str
    metadata: dict[str, yaml.Node]
    location: str


def iter_examples(input_file: InputFile) -> Iterator[Example]:
    """Yield the examples of every item under `nlu`. Scalars stay strings, so that `no` and `007` are preserved."""
    try:
        root = yaml.compose(input_file.read_text(), Loader=yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = input_file.format_location(mark.line + 1) if mark else input_file.name
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
        raise InputError(f"{location}: this is not valid YAML ({problem}). Correct it.") from error
    items = _get_mapping(root).get("nlu")
    if not isinstance(items, yaml.SequenceNode):
        raise InputError(f"{input_file.name} has no list named 'nlu'. Give Rasa NLU training data.")
    for item in map(_get_mapping, items.value):
        section = next((key for key in ("intent", "lookup", "synonym", "regex") if key in item), None)
        if section and "examples" in item:
            for line_number, markup, metadata in _iter_example_lines(item["examples"], input_file):
                location = input_file.format_location(line_number)
                yield Example(section, _get_string(item[section]), markup, metadata, location)


def _iter_example_lines(node: yaml.Node, input_file: InputFile) -> Iterator[tuple[int, str, dict[str, yaml.Node]]]:
    """Yield `(line_number, markup, metadata)` for a list of examples, or for a block of `- example` lines."""
    if isinstance(node, yaml.SequenceNode):
        for child in node.value:
            fields = _get_mapping(child)
            text_node = fields.get("text", child)
            line_number = child.start_mark.line + 1
            if not isinstance(text_node, yaml.ScalarNode):
                raise InputError(f"{input_file.format_location(line_number)}: this is not a string. Put it in quotes.")
            markup = text_node.value.strip() if text_node.style in ("|", ">") else text_node.value
            yield line_number, markup, _get_mapping(fields.get("metadata"))
        return
    for line_number, line in enumerate(map(str.strip, _get_string(node).split("\n")), node.start_mark.line + 2):
        if line.startswith("-"):
            yield line_number, line[1:].strip(), {}
        elif line and not line.startswith("#"):
            location = input_file.format_location(line_number)
            raise InputError(f"{location}: {reprlib.repr(line)} is not an example. Start it with '- '.")


def _get_mapping(node: yaml.Node | None) -> dict[str, yaml.Node]:
    return {_get_string(key): value for key, value in node.value} if isinstance(node, yaml.MappingNode) else {}


def _get_string(node: yaml.Node | None) -> str:
    return node.value if isinstance(node, yaml.ScalarNode) else ""


def parse_markup(example: Example) -> tuple[Record, dict[int, str]]:
    """Return the record for an intent's example, and the `value` of the entities that have one, by start offset."""
    text = ""
    position = 0
    raw_spans = []
    value_by_start = {}
    for match in _ENTITY.finditer(example.markup):
        text += example.markup[position : match.start()]
        position = match.end()
        attributes = {"entity": match["label"], "value": match["value"]}
        if match["json"]:
            parsed_json = try_parse_json(match["json"])
            attributes = parsed_json if isinstance(parsed_json, dict) else get_first_object(parsed_json)
        if isinstance(value := attributes.get("value"), str):
            value_by_start[len(text)] = value
        raw_spans.append(RawSpan(len(text), len(text) + len(match["text"]), attributes.get("entity")))
        text += match["text"]
    text += example.markup[position:]
    if re.search("[\ud800-\udfff]", example.markup + example.name):
        raise InputError(f"{example.location}: there is a lone surrogate (half of a character). Remove it.")
    spans = trim_spans(text, parse_spans(raw_spans, example.location), example.location)
    return Record(text, spans, fields={"intent": example.name}, location=example.location), value_by_start


def read_records(input_file: InputFile, format_name: str, with_spans: bool) -> Iterator[Record]:
    """Yield one record per example of an intent. In a file without any entity, the records are unconfirmed."""
    records = [_parse_record(example) for example in iter_examples(input_file) if example.section == "intent"]
    has_entities = any(record.spans for record in records)
    for record in records:
        if not with_spans or record.spans is None:
            record.spans = None
            record.reviewed = None
        elif record.reviewed is None and not has_entities:
            record.reviewed = False
        yield record


def _parse_record(example: Example) -> Record:
    record, _ = parse_markup(example)
    exact_text = _get_string(example.metadata.get("crfal_text"))
    if exact_text.translate(_MASK_BRACKETS) == record.text:
        record.text = exact_text
    if id_node := example.metadata.get(CRFAL_ID_FIELD):
        record_id = _get_string(id_node)
        is_integer = id_node.tag.endswith(":int") and re.fullmatch("-?[0-9]{1,100}", record_id)
        record.id = int(record_id) if is_integer else record_id
    record.reviewed = {"true": True, "false": False}.get(_get_string(example.metadata.get("reviewed")).lower())
    if not record.spans and _get_string(example.metadata.get("annotated")) == "false":
        record.spans = None
    return record


def write_records(records: Iterable[Record], path: OutputPath, format_name: str) -> None:
    """Write the records in order, under the intent in their `intent` field."""
    with open_output(path) as stream:
        groups = itertools.groupby(records, lambda record: str(record.fields.get("intent") or _DEFAULT_INTENT))
        items = [{"intent": intent, "examples": list(map(_serialize_example, group))} for intent, group in groups]
        write_items(items, stream)


def write_items(items: list[dict[str, Any]], stream: BinaryIO) -> None:
    """Write a training data file whose `nlu` list is `items`."""
    document = {"version": "3.1", "nlu": items}
    stream.write(yaml.dump(document, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=sys.maxsize).encode())


class ExampleBlock(str):
    """`- example` lines, which are written in YAML's block style."""


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        data.encode()  # Raises for a lone surrogate, which YAML would escape.
        style = '"' if re.search("[\r\n\x85\u2028\u2029]", data) else None  # Other styles normalize line breaks.
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if isinstance(data, ExampleBlock) else style)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(ExampleBlock, _Dumper.represent_str)


def _serialize_example(record: Record) -> dict[str, Any]:
    text = record.text.translate(_MASK_BRACKETS)
    markup = ""
    position = 0
    for span in sorted(record.spans or (), key=lambda span: span.start):
        annotation = f"({span.label})"
        if re.search(r"[:()\[\]]", span.label):
            label = format_json(span.label).replace("{", "\\u007b").replace("}", "\\u007d")
            annotation = f'{{"entity": {label}}}'
        markup += f"{text[position : span.start]}[{text[span.start : span.end]}]{annotation}"
        position = span.end
    metadata = {
        CRFAL_ID_FIELD: record.id,
        "reviewed": record.reviewed,
        "annotated": False if record.spans is None else None,
        "crfal_text": record.text if text != record.text else None,
    }
    example: dict[str, Any] = {"text": markup + text[position:]}
    if metadata := {key: value for key, value in metadata.items() if value is not None}:
        example["metadata"] = metadata
    return example
