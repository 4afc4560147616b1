"""The definition of a language, which a plug-in returns."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct, field

from crf_al.features.extractor import Conjunction, Extractor, validate_extractors
from crf_al.features.lexical import SPELLING
from crf_al.languages.tokenizer import ScriptTokenizer
from crf_al.tokens import Tokenizer


class Language(Struct, frozen=True):
    """A tokenizer, feature extractors and data for the noise filters. The defaults suit any script."""

    name: str
    split: Tokenizer = field(default_factory=ScriptTokenizer)
    """Tokenizes terms."""
    analyser: Tokenizer | None = None
    """Tokenizes texts into the same tokens as `split`, adding columns and flags such as INFLECTED."""
    extractors: tuple[Extractor | Conjunction, ...] = SPELLING
    common_words: frozenset[str] = frozenset()
    """Case-folded words that are never entities. The high-frequency filter rejects their matches."""
    syllabic: bool = False
    """Whether tokens are smaller than words. `analyser` must then set the WORD and UNIT flags."""
    word_column: str = "folded"
    """The column of space-delimited words, which the gazetteer features look up in the dictionary."""
    unit_column: str = "folded"
    """The column of units of meaning, for which corpus statistics are computed."""

    def __post_init__(self) -> None:
        validate_extractors(self.extractors)

    @property
    def analyse(self) -> Tokenizer:
        """The tokenizer for texts."""
        return self.analyser or self.split

    def find_token_ranges(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        """Return the start and end offset of each token of each text."""
        tokens = self.split(texts)
        ranges = list(zip(tokens.starts.tolist(), tokens.ends.tolist(), strict=True))
        return [ranges[start:end] for start, end in pairwise(tokens.text_offsets.tolist())]
