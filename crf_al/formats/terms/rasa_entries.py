"""The lookup tables, synonyms and regular expressions of Rasa's NLU training data, as a dictionary."""

from __future__ import annotations

import collections
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

from crf_al.formats.io.input_file import InputFile
from crf_al.formats.records import rasa
from crf_al.formats.terms.concepts import split_synonyms
from crf_al.text import DictionaryEntry


def read_entries(input_file: InputFile, format_name: str) -> Iterator[DictionaryEntry]:
    """Yield the terms of each lookup table under its name, and the synonyms.

    A synonym group has no label in Rasa, so it takes those of its members in lookup tables and annotated examples.
    """
    lookup_entries = []
    labels_by_term: dict[str, dict[str, None]] = collections.defaultdict(dict)
    synonym_locations: dict[str, dict[str, str]] = collections.defaultdict(dict)  # Value -> synonym -> location.
    for example in rasa.iter_examples(input_file):
        if example.section == "lookup":
            lookup_entries.append(DictionaryEntry(example.markup, example.name, example.location))
            labels_by_term[example.markup.casefold()][example.name] = None
        elif example.section == "synonym":
            synonym_locations[example.name][example.markup] = example.location
        elif example.section == "intent":
            record, value_by_start = rasa.parse_markup(example)
            for span in record.spans or ():
                mention = record.text[span.start : span.end]
                labels_by_term[mention.casefold()][span.label] = None
                if span.start in value_by_start:
                    synonym_locations[value_by_start[span.start]][mention] = example.location
    synonym_entries = []
    for value, locations in synonym_locations.items():
        labels = {label: None for term in (value, *locations) for label in labels_by_term[term.casefold()]}
        first_location = next(iter(locations.values()))
        if not labels:
            logging.getLogger("crf_al.formats").warning(
                "%s: skipped the synonyms of %r, which no lookup table or example labels.", first_location, value
            )
        for label in labels:
            synonym_entries.append(DictionaryEntry(value, label, first_location))
            synonym_entries += [
                DictionaryEntry(term, label, location, is_synonym=True)
                for term, location in locations.items()
                if term != value
            ]
    grouped_pairs = {(entry.term, entry.label) for entry in synonym_entries}
    yield from (entry for entry in lookup_entries if (entry.term, entry.label) not in grouped_pairs)
    yield from synonym_entries


def read_rows(input_file: InputFile, format_name: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield `(location, row)` with `term` and `label`."""
    for entry in read_entries(input_file, format_name):
        yield entry.location, {"term": entry.term, "label": entry.label}


def read_regexes(input_file: InputFile) -> Iterator[DictionaryEntry]:
    """Yield each regular expression, with the name of its `regex` item as the label."""
    for example in rasa.iter_examples(input_file):
        if example.section == "regex":
            yield DictionaryEntry(example.markup, example.name, example.location)


def write_rows(rows: Sequence[Mapping[str, object]], stream: BinaryIO, format_name: str) -> None:
    """Write lookup tables, synonyms and regexes. A term is one line, so its whitespace is collapsed."""
    lines_by_item: dict[tuple[str, object], list[str]] = collections.defaultdict(list)
    for row in rows:
        if "regex" in row:
            # Rasa strips each line, so a space at an edge is written as a character class.
            lines_by_item["regex", row["label"]].append(re.sub(r"^ |(?<!\\) $", "[ ]", str(row["regex"])))
            continue
        names = [str(row["term"]), *split_synonyms(str(row.get("synonyms", "")))]
        term, *synonyms = (" ".join(name.split()) for name in names)
        lines_by_item["lookup", row["label"]] += [term, *synonyms]
        if synonyms:
            lines_by_item["synonym", term] += synonyms
    items = [
        {section: name, "examples": rasa.ExampleBlock("".join(f"- {line}\n" for line in lines))}
        for (section, name), lines in lines_by_item.items()
    ]
    rasa.write_items(items, stream)
