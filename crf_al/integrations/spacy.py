"""The spaCy component "crfal". spaCy imports this module for every pipeline, so the tagger is imported on demand."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

import crf_al
from crf_al.errors import InputError
from crf_al.text import Span

_MODEL_FILE_NAME = "model.crfal"


class TaggerComponent:
    """Sets `doc.ents`. An entity of an earlier component is kept unless it overlaps a predicted one."""

    def __init__(self, model_path: str | None) -> None:
        self._model_path = model_path

    @cached_property
    def tagger(self) -> crf_al.Tagger:
        """Loaded on first use: `spacy.load` passes the original `model_path`, which may no longer exist."""
        if self._model_path is None:
            raise InputError('The crfal component needs a model. Pass config={"model_path": ...} to add_pipe.')
        return crf_al.Tagger.load(self._model_path)

    def __call__(self, doc: Doc) -> Doc:
        return _set_entities(doc, self.tagger.tag(doc.text))

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 1000) -> Iterator[Doc]:
        for batch in minibatch(docs, batch_size):  # type: ignore[no-untyped-call]
            yield from map(_set_entities, batch, self.tagger.tag_many([doc.text for doc in batch]))

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        self.tagger.save(Path(path, _MODEL_FILE_NAME))

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> Self:
        self.tagger = crf_al.Tagger.load(Path(path, _MODEL_FILE_NAME))
        return self

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        with tempfile.TemporaryDirectory() as directory:
            self.to_disk(directory)
            return Path(directory, _MODEL_FILE_NAME).read_bytes()

    def from_bytes(self, content: bytes, *, exclude: Iterable[str] = ()) -> Self:
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, _MODEL_FILE_NAME).write_bytes(content)
            return self.from_disk(directory)


@Language.factory("crfal", default_config={"model_path": None}, assigns=["doc.ents"], retokenizes=True)
def create_component(nlp: Language, name: str, model_path: str | None) -> TaggerComponent:
    return TaggerComponent(model_path)


def _set_entities(doc: Doc, spans: list[Span]) -> Doc:
    predicted_offsets = {offset for span in spans for offset in range(span.start, span.end)}
    earlier_spans = [
        Span(entity.start_char, entity.end_char, entity.label_, concept_id=entity.kb_id_)
        for entity in doc.ents
        if predicted_offsets.isdisjoint(range(entity.start_char, entity.end_char))
    ]
    _split_tokens(doc, {offset for span in spans for offset in (span.start, span.end)})
    entities: list[Any] = [
        doc.char_span(span.start, span.end, span.label, span.concept_id or 0) for span in [*earlier_spans, *spans]
    ]
    doc.set_ents(entities)
    return doc


def _split_tokens(doc: Doc, boundaries: set[int]) -> None:
    """Split the tokens that contain one of the character offsets `boundaries`, such as a noun with its particle."""
    split_offsets = defaultdict(list)
    for token in doc:
        for offset in range(1, len(token)):
            if token.idx + offset in boundaries:
                split_offsets[token.i].append(offset)
    if not split_offsets:
        return
    sentence_starts = {token.idx: token.is_sent_start for token in doc}
    with doc.retokenize() as retokenizer:
        for token_index, offsets in split_offsets.items():
            token = doc[token_index]
            words = [token.text[start:end] for start, end in pairwise([0, *offsets, len(token)])]
            heads: list[Any] = [(token, 0)] * len(words)
            if token.head.i != token_index:
                heads[0] = token.head
            # An attribute that is not given would keep the value of the token that was at that index before.
            attributes: dict[Any, Any] = {
                "TAG": [token.tag_] * len(words),
                "POS": [token.pos_] * len(words),
                "MORPH": [str(token.morph)] * len(words),
                "LEMMA": words if token.lemma_ else [""] * len(words),
                "DEP": [token.dep_, *["dep" if token.dep_ else ""] * len(offsets)],
            }
            retokenizer.split(token, words, heads, attributes)
    if not doc.has_annotation("DEP"):  # Splitting derives the sentence boundaries from the parse, even if it is absent.
        for token in doc:
            token.is_sent_start = sentence_starts.get(token.idx, False)
