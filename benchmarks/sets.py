"""A benchmark set is a directory with train.jsonl, test.jsonl and dictionary.tsv, and optionally dev.jsonl and
patterns.tsv."""

import itertools
import zlib
from dataclasses import dataclass
from pathlib import Path

from crf_al import Dictionary, Record
from crf_al.formats import read_annotated_records
from crf_al.sentences import MAX_SEGMENT_CHARACTERS


@dataclass(frozen=True)
class BenchmarkSet:
    directory: Path
    pool: list[Record]
    """The distinct training records, except for those that a project would split into sentences."""
    evaluation_records: list[Record]
    """The dev or the test split."""

    @classmethod
    def load(cls, directory: Path, split: str) -> "BenchmarkSet":
        """If the set has no file for `split`, a fixed fifth of the pool is held out instead."""
        records_by_text = {record.text: record for record in read_annotated_records(directory / "train.jsonl")}
        records = [record for text, record in records_by_text.items() if 0 < len(text) <= MAX_SEGMENT_CHARACTERS]
        split_path = directory / f"{split}.jsonl"
        if split_path.exists():
            return cls(directory, records, list(read_annotated_records(split_path)))
        pool = []
        held_out_records = []
        for record in records:
            is_held_out = zlib.crc32(record.text.encode()) % 5 == 0
            (held_out_records if is_held_out else pool).append(record)
        return cls(directory, pool, held_out_records)

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def language(self) -> str:
        return "ko" if any(map(is_hangul_syllable, self.pool[0].text)) else "en"

    @property
    def pool_texts(self) -> list[str]:
        return [record.text for record in self.pool]

    @property
    def labels(self) -> list[str]:
        return sorted({span.label for record in self.pool for span in record.spans or ()})

    @property
    def dictionary_path(self) -> Path:
        return self.directory / "dictionary.tsv"

    @property
    def patterns_path(self) -> Path | None:
        path = self.directory / "patterns.tsv"
        return path if path.exists() else None

    def load_dictionary(self, *, include_patterns: bool = False) -> Dictionary:
        return Dictionary.load(self.dictionary_path, self.patterns_path if include_patterns else None)


def is_hangul_syllable(character):
    return "가" <= character <= "힣"


def print_table(header, rows):
    """Print a Markdown table, each row as soon as the iterable `rows` yields it."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)
    print()
