"""Dictionaries as JSON: an object of lists, objects with a term and a label, or spaCy's pattern lines."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from crf_al.errors import InputError
from crf_al.formats.io import columns, json_values
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.terms.concepts import expand_concept, join_synonyms, split_synonyms
from crf_al.text import DictionaryEntry


class _JsonObject(dict[str, Any]):
    """An object that also keeps its key-value `pairs`, because a duplicate key would otherwise lose terms."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


# Numbers remain strings, so that the term 1.10 does not become 1.1.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_JsonObject, parse_int=str, parse_float=str)


def read_entries(input_file: InputFile, format_name: str) -> Iterator[DictionaryEntry]:
    """Yield one entry per term. Labels are not validated."""
    previous_concept = None
    for location, row in read_rows(input_file, format_name):
        if len(row) == 2:
            previous_concept = None
            yield DictionaryEntry(row["term"], row["label"], location)
            continue
        if _is_regex_row(row):
            continue
        concept_id = _get_first_field(row, columns.CONCEPT_ID_NAMES)
        synonyms = _get_first_field(row, columns.SYNONYM_NAMES)
        entries = expand_concept(row["term"], row["label"], location, concept_id, synonyms)
        # spaCy has no synonym field: the names of a concept are consecutive patterns with the same id.
        if concept_id and "pattern" in row and (row["label"], concept_id) == previous_concept:
            entries = (entry._replace(is_synonym=True) for entry in entries)
        previous_concept = (row["label"], concept_id)
        yield from entries


def read_regexes(input_file: InputFile) -> Iterator[DictionaryEntry]:
    """Yield an entry for each object that has a `regex` field."""
    for location, row in read_rows(input_file, "jsonl"):
        if _is_regex_row(row):
            concept_id = _get_first_field(row, columns.CONCEPT_ID_NAMES)
            yield from expand_concept(row["regex"], row["label"], location, concept_id, synonyms="")


def _is_regex_row(row: dict[str, str]) -> bool:
    """Return whether `regex` is the field that supplied `term`, as opposed to an additional field."""
    return "regex" in row and row["regex"].strip() == row["term"]


def _get_first_field(row: dict[str, str], names: tuple[str, ...]) -> str:
    return next((row[name] for name in names if name in row), "")


def read_rows(input_file: InputFile, format_name: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield `(location, row)`. A row has `term`, `label` and the object's other fields as strings."""
    for location, value in json_values.iter_json_values(input_file, _DECODER):
        if isinstance(value, list) and len(value) == 2:
            yield location, _build_row(value[0], value[1], location)
        elif isinstance(value, _JsonObject):
            yield from _parse_object(value, location)
        else:
            raise InputError(f'{location}: {reprlib.repr(value)} is not an entry. Write {{"LABEL": ["term", ...]}}.')


def _parse_object(value: _JsonObject, location: str) -> Iterator[tuple[str, dict[str, str]]]:
    names = list(value)
    label_index = columns.find_column(names, "label", columns.LABEL_NAMES)
    if label_index is not None and isinstance(label := value[names[label_index]], str):
        term_index = columns.find_column(names, "pattern" if "pattern" in names else "term", columns.TERM_NAMES)
        if term_index is None:
            raise InputError(f"{location}: the entry has a label and no 'term' or 'pattern'. Add one.")
        row = {name.lower(): _format_field(name.lower(), field) for name, field in value.items()}
        yield location, row | _build_row(value[names[term_index]], label, location)
    elif _is_unlabeled_entry(value):
        raise InputError(f'{location}: the entry has no label. Add one, as in {{"label": "CITY"}}.')
    elif all(isinstance(field, str) for field in value.values()):
        for term, label in value.pairs:
            yield location, _build_row(term, label, location)
    else:
        for label, terms in value.pairs:
            for item_number, item in enumerate(terms if isinstance(terms, list) else [terms], 1):
                item_location = f"{location}, item {item_number} of {reprlib.repr(label)}"
                if isinstance(item, _JsonObject) and "label" in item:
                    yield from _parse_object(item, item_location)
                else:
                    yield item_location, _build_row(item, label, item_location)


def _is_unlabeled_entry(value: _JsonObject) -> bool:
    """Return whether `value` is a single entry, as opposed to a mapping of labels or terms."""
    term = value.get("pattern", value.get("term"))
    is_token_pattern = isinstance(term, list) and any(isinstance(token, dict) for token in term)
    return len(value) <= 3 and (isinstance(term, str) or is_token_pattern)


def _format_field(name: str, field: object) -> str:
    if isinstance(field, str):
        return field if name == "regex" else field.strip()
    if name in columns.SYNONYM_NAMES and isinstance(field, list):
        return join_synonyms(synonym for synonym in field if isinstance(synonym, str))
    return "" if field is None else json_values.format_json(field)


def _build_row(term: object, label: object, location: str) -> dict[str, str]:
    if isinstance(term, list):
        term = " ".join(_parse_token_pattern(token, location) for token in term)
    if not isinstance(term, str) or not isinstance(label, str):
        raise InputError(f"{location}: {reprlib.repr([term, label])} is not a term with a label. Put each in quotes.")
    return {"term": term.strip(), "label": label.strip()}


def _parse_token_pattern(token: object, location: str) -> str:
    if isinstance(token, dict) and len(token) == 1:
        ((attribute, word),) = token.items()
        if attribute.upper() in ("ORTH", "TEXT", "LOWER") and isinstance(word, str):
            return word
    raise InputError(
        f"{location}: the token pattern {reprlib.repr(token)} is not a literal word (ORTH, TEXT or LOWER). "
        "Write it as a regular expression in a file for --patterns."
    )


def write_rows(rows: Sequence[Mapping[str, object]], stream: BinaryIO, format_name: str) -> None:
    """Write `spacy`, `jsonl` or `json`. The last is an object of lists if `rows` have only terms and labels."""
    if format_name == "spacy":
        json_values.write_json_lines(_iter_spacy_patterns(rows), stream)
    elif format_name == "jsonl":
        json_values.write_json_lines(map(dict, rows), stream)
    elif any(len(row) != 2 for row in rows):
        json_values.write_json_array(map(dict, rows), stream)
    else:
        terms_by_label: dict[object, list[object]] = {}
        for row in rows:
            terms_by_label.setdefault(row["label"], []).append(row["term"])
        stream.write(f"{json.dumps(terms_by_label, ensure_ascii=False, indent=1)}\n".encode())


def _iter_spacy_patterns(rows: Sequence[Mapping[str, object]]) -> Iterator[dict[str, object]]:
    for row in rows:
        id_field = {"id": row["concept_id"]} if row.get("concept_id") else {}
        for name in (row["term"], *split_synonyms(str(row.get("synonyms", "")))):
            yield {"label": row["label"], "pattern": name, **id_field}
