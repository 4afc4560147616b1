"""A user's terms and regular expressions, with their labels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from crf_al import formats
from crf_al.errors import InputError
from crf_al.text import DictionaryEntry

Entries = Mapping[str, str | Iterable[str]] | Iterable[tuple[str, str] | DictionaryEntry]
"""A mapping from a term to its label or labels, or an iterable of `(term, label)` pairs or entries."""


class Dictionary:
    """Terms and regular expressions, each with a label. A term that has several labels is ambiguous.

    >>> Dictionary({"kitchen": "ROOM", "Jolene": ["SONG", "PERSON"]}, patterns=[(r"\\d+%", "SETTING")]).labels
    ['PERSON', 'ROOM', 'SETTING', 'SONG']
    """

    def __init__(self, terms: Entries = (), patterns: Entries = ()) -> None:
        self.terms = _convert_to_entries(terms)
        self.patterns = _convert_to_entries(patterns)
        self.files: list[Path] = []
        """The paths that `load` read, which no output may overwrite."""

    @classmethod
    def load(
        cls, terms: str | Path | None, patterns: str | Path | None = None, *, encoding: str | None = None
    ) -> Dictionary:
        """Read a dictionary and a pattern file in any supported format. `encoding` is detected if it is None."""
        read_options = formats.ReadOptions(encoding=encoding)
        dictionary = cls(
            formats.read_terms(terms, read_options) if terms else (),
            formats.read_patterns(patterns, read_options) if patterns else (),
        )
        dictionary.files = [Path(path) for path in (terms, patterns) if path]
        if terms and not dictionary.terms:
            raise InputError(f"{terms} has no terms. Give one term<TAB>label on each line.")
        return dictionary

    def save(self, path: str | Path, format: str | None = None) -> None:
        """Write to `path`, in `format` or else that of its extension. Only JSON Lines and Rasa store patterns."""
        formats.write_terms(formats.build_term_rows(self.terms, self.patterns), path, format)

    @property
    def labels(self) -> list[str]:
        """The distinct labels of the terms and patterns, sorted."""
        return sorted({entry.label for entries in (self.terms, self.patterns) for entry in entries})

    def __len__(self) -> int:
        return len(self.terms) + len(self.patterns)


def _convert_to_entries(entries: Entries) -> list[DictionaryEntry]:
    if isinstance(entries, Mapping):
        return [
            DictionaryEntry(term, label)
            for term, labels in entries.items()
            for label in ([labels] if isinstance(labels, str) else labels)
        ]
    return [entry if isinstance(entry, DictionaryEntry) else DictionaryEntry(*entry) for entry in entries]
