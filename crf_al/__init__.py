"""A named-entity tagger from raw text and a term list, for as little reviewing as possible."""

from __future__ import annotations

from typing import TYPE_CHECKING

import lazy_loader

from crf_al.version import __version__

if TYPE_CHECKING:
    from crf_al.dictionary import Dictionary
    from crf_al.errors import CrfalError
    from crf_al.project import Project
    from crf_al.tagger import Tagger
    from crf_al.text import Record, Span
else:
    __getattr__, __dir__, _ = lazy_loader.attach(
        __name__,
        submod_attrs={
            "dictionary": ["Dictionary"],
            "errors": ["CrfalError"],
            "project": ["Project"],
            "tagger": ["Tagger"],
            "text": ["Record", "Span"],
        },
    )


__all__ = ["CrfalError", "Dictionary", "Project", "Record", "Span", "Tagger", "__version__"]
