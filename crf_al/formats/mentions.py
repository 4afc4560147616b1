"""A table with one row for each span, for analysis in a spreadsheet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from crf_al.errors import InputError
from crf_al.formats.io.output_file import open_output, translate_serialization_errors
from crf_al.formats.io.tables import write_table
from crf_al.text import Record, format_example

_FORMATS_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".xlsx": "xlsx"}
_COLUMNS = ("id", "text", "label", "start", "end", "score", "concept_id", "concept_name", "concept_score", "context")


class MentionTable:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _FORMATS_BY_SUFFIX:
            raise InputError(f"The name of a mention table must end in {', '.join(_FORMATS_BY_SUFFIX)}, got {path}.")
        self._path = path
        self._rows: list[dict[str, object]] = []

    def collect_mentions(self, records: Iterable[Record]) -> Iterator[Record]:
        """Yield the records, adding their spans to the table. A record without an id gets its 1-based number."""
        for record_number, record in enumerate(records, 1):
            for span in record.spans or ():
                row: dict[str, object] = {
                    "id": record_number if record.id is None else record.id,
                    "text": record.text[span.start : span.end],
                    "label": span.label,
                    "start": span.start,
                    "end": span.end,
                    "score": span.score,
                    "concept_id": span.concept_id,
                    "concept_name": span.concept_name,
                    "concept_score": span.concept_score,
                    "context": format_example(record.text, span),
                }
                self._rows.append(row)
            yield record

    def write_file(self) -> None:
        with translate_serialization_errors(), open_output(self._path) as stream:
            write_table(self._rows, stream, _FORMATS_BY_SUFFIX[self._path.suffix.lower()], _COLUMNS)
