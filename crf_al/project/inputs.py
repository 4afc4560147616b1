"""Reading the records that a caller passes as files, strings or `Record` objects."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from crf_al import formats
from crf_al.errors import InputError
from crf_al.formats import ReadOptions
from crf_al.text import Record, convert_to_list

RecordSource = str | Path | Iterable[str | Path | Record]
"""A file name, or a collection in which a `Path` is a file, a string is a text, and a `Record` is itself."""


class RecordInput:
    """A `RecordSource` that can be read more than once. `paths` are the files in it."""

    def __init__(self, source: RecordSource, read_options: ReadOptions | None = None) -> None:
        self._items = [Path(source)] if isinstance(source, str | Path) else convert_to_list(source)
        self._read_options = read_options or ReadOptions()
        self.paths = [item for item in self._items if isinstance(item, Path)]

    @property
    def origin(self) -> str:
        """The name of the input in messages and in the change log."""
        return ", ".join(map(str, self.paths)) or "library"

    def read_corpus(self) -> Iterator[Record]:
        """Yield the records, ignoring the spans in files."""
        return self._iter_records(formats.read_corpus)

    def read_annotated_records(self) -> list[Record]:
        return list(self._iter_records(formats.read_annotated_records))

    def read_annotated_files(self) -> list[list[Record]]:
        """Return the records of each file. Those that were passed directly count as one more file."""
        direct_items = [item for item in self._items if not isinstance(item, Path)]
        sources: list[RecordSource] = [*self.paths, direct_items]
        return [RecordInput(source, self._read_options).read_annotated_records() for source in sources]

    def read_gold_records(self) -> list[Record]:
        """Return the records that have spans and are not marked as predictions. There must be at least one."""
        records = self.read_annotated_records()
        gold_records = [record for record in records if record.spans is not None and record.reviewed is not False]
        if not gold_records:
            raise InputError(
                f"{self.origin if self.paths else 'The gold set'}: no record has reviewed spans. "
                'Records without "spans", and those with "reviewed": false, are excluded.'
            )
        return gold_records

    def _iter_records(self, read_file: Callable[[Path, ReadOptions], Iterable[Record]]) -> Iterator[Record]:
        for item in self._items:
            if isinstance(item, Path):
                yield from read_file(item, self._read_options)
            else:
                yield item if isinstance(item, Record) else Record(item)
