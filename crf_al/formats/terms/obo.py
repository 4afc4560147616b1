"""OBO ontologies as dictionaries: the name and exact synonyms of each term, labeled with its namespace."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator

import fastobo

from crf_al.errors import InputError
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.terms.concepts import expand_concept, join_synonyms
from crf_al.text import DictionaryEntry

# fastobo rejects a file for any irregular clause, such as a date or an xref, so only the needed lines are parsed.
_NEEDED_LINE = re.compile(r'\[\w+\]|(id|name|namespace|default-namespace|is_obsolete):|synonym:.*"\s+EXACT\b')


def read_entries(input_file: InputFile) -> Iterator[DictionaryEntry]:
    """Yield the entries of the terms that are not obsolete. Without a namespace, the label is the id's prefix."""
    lines = []
    frame_line_numbers = []
    for line_number, line in enumerate(map(str.strip, input_file.iter_lines()), 1):
        lines.append(f"{line}\n" if _NEEDED_LINE.match(line) else "\n")
        if re.match(r"\[\w+\]", line):
            frame_line_numbers.append(line_number)
    try:
        frames = fastobo.iter(io.BytesIO("".join(lines).encode()), threads=1)
        default_namespace = ""
        for clause in frames.header():
            if isinstance(clause, fastobo.header.DefaultNamespaceClause):
                default_namespace = str(clause.namespace)
        for line_number, frame in zip(frame_line_numbers, frames, strict=False):
            if isinstance(frame, fastobo.term.TermFrame):
                yield from _parse_frame(frame, default_namespace, input_file.format_location(line_number))
    except SyntaxError as error:
        location = input_file.format_location(error.lineno or 1)
        raise InputError(f"{location}: this is not valid OBO 1.4 ({error.msg}). Correct it.") from error


def _parse_frame(frame: fastobo.term.TermFrame, default_namespace: str, location: str) -> Iterator[DictionaryEntry]:
    concept_id = str(frame.id)
    label = default_namespace or concept_id.partition(":")[0]
    name = ""
    synonyms = []
    for clause in frame:
        if isinstance(clause, fastobo.term.NameClause):
            name = clause.name.strip()
        elif isinstance(clause, fastobo.term.NamespaceClause):
            label = str(clause.namespace)
        elif isinstance(clause, fastobo.term.SynonymClause):
            synonyms.append(clause.synonym.desc)
        elif isinstance(clause, fastobo.term.IsObsoleteClause) and clause.obsolete:
            return
    if name:
        yield from expand_concept(name, label, location, concept_id, join_synonyms(synonyms))
