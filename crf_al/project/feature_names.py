"""Readable names of a text's features, relative to a span. Features with equal names are shown as one."""

from __future__ import annotations

import numpy as np

from crf_al.features.extractor import Conjunction, Extractor
from crf_al.features.lexical import compute_shapes
from crf_al.pipeline import Pipeline, TextBatch
from crf_al.tokens import UNIT, WORD

_TEMPLATES_BY_EXTRACTORS = {
    "folded earlier": "the {token_noun} {token}",
    "shape": "the shape {shape} of {token}",
    "shapes": "the capitalization around {token}",
    "spacing": "the spacing, position and word class of {token}",
    "length": "the length of {token}",
    "prefix2 prefix3 prefix4": "the beginning of {token}",
    "suffix1 suffix2 suffix3 suffix4": "the ending of {token}",
    "pair bigram": "the {token_noun} pair {pair}",
    "usage": "the frequency and capitalization of {unit} in the corpus",
    "clusters": "words that are used like {unit}",
    "match": "{match}",
    "term": "what the reviews say about the term at {word}",
    "BIEF": "dictionary terms that contain {word}",
    "FW_2_Tags FW_3_Tags": "dictionary terms that begin like {word}",
    "BW_2_Tags BW_3_Tags": "dictionary terms that end like {word}",
    "LEX": "the word {word}",
    "FW_2_Lex FW_3_Lex": "the beginning of {word}",
    "BW_2_Lex BW_3_Lex": "the ending of {word}",
    "POS_Bigram LEX-POS_Unigram": "the morphemes of {word}",
    "stem": "the stem of {word}",
    "number": "the digits in {word}",
    "morpheme onset morpheme+place neighbor-morphemes": "the morpheme {unit}",
    "morpheme-shape morpheme-shape+place": "the shape of {unit}",
    "word-classes": "the word class of {unit}",
    "previous-class next-class": "the word classes around {unit}",
    "noun-suffixes": "the ending of {unit}",
    "name-syllables": "the syllables of {unit} as those of a name",
    "pos tags pos+edge syllable+pos": "the part of speech of {unit}",
    "edge syllable+edge": "the position of {token} in its word",
}
_TEMPLATES = {name: template for names, template in _TEMPLATES_BY_EXTRACTORS.items() for name in names.split()}
_VECTOR_OFFSETS = (0, -1, 1)
"""The offsets of the first dense blocks of the corpus statistics. The next block is the text's topic."""


class FeatureNamer:
    """Names the features of a batch of one text. A plug-in's extractor is shown by its own name."""

    def __init__(self, pipeline: Pipeline, batch: TextBatch) -> None:
        self._pipeline = pipeline
        self._batch = batch

    def name_feature(self, extractor: Extractor | Conjunction, token: int, offset: int, span_tokens: range) -> str:
        """Name the features that `extractor` gives `token` for the string at `offset` from it."""
        if extractor.name == "bias":
            return "the label's base rate"
        template = _TEMPLATES.get(extractor.name) or "the feature {name} of {token}"
        step = extractor.step if isinstance(extractor, Extractor) else 0
        return self._fill_template(template, token, offset, step, span_tokens, extractor.name)

    def name_dense_block(self, block_index: int, block_count: int, token: int, span_tokens: range) -> str:
        if self._pipeline.encoder and block_index == block_count - 1:
            return self._fill_template("the encoder's vector of {word}", token, 0, 0, span_tokens)
        if block_index >= len(_VECTOR_OFFSETS):
            return "the topic of the text"
        step = UNIT if self._pipeline.language.syllabic else 0
        return self._fill_template(_TEMPLATES["clusters"], token, _VECTOR_OFFSETS[block_index], step, span_tokens)

    def _fill_template(
        self, template: str, token: int, offset: int, step: int, span_tokens: range, extractor_name: str = ""
    ) -> str:
        tokens = self._batch.tokens
        source = int(tokens.neighbours(offset, step)[token]) if offset else token
        if source == len(tokens):
            return f"the {'start' if offset < 0 else 'end'} of the text nearby"
        is_syllabic = self._pipeline.language.syllabic
        name = template.format(
            name=repr(extractor_name),
            token_noun="syllable" if is_syllabic else "word",
            token=self._quote_tokens(source, source + 1),
            pair=self._quote_tokens(max(0, source - 1), source + 1),
            word=self._quote_group(source, WORD if is_syllabic else 0),
            unit=self._quote_group(source, UNIT if is_syllabic else 0),
            shape=compute_shapes([tokens.columns["token"].values[tokens.columns["token"].ids[source]]])[0],
            match=self._describe_match(source) if "{match}" in template else "",
        )
        if source in span_tokens:
            return name
        return f"{name}, {'before' if source < span_tokens.start else 'after'} the span"

    def _quote_tokens(self, token_start: int, token_end: int) -> str:
        tokens = self._batch.tokens
        return f'"{" ".join(self._batch.texts[0][tokens.starts[token_start] : tokens.ends[token_end - 1]].split())}"'

    def _quote_group(self, token: int, flag: int) -> str:
        """Quote the word or unit that contains `token`. Without `flag`, that is the token."""
        if not flag:
            return self._quote_tokens(token, token + 1)
        group_ids = self._batch.tokens.has(flag).cumsum()
        group_tokens = np.flatnonzero(group_ids == group_ids[token])
        return self._quote_tokens(group_tokens[0], group_tokens[-1] + 1)

    def _describe_match(self, token: int) -> str:
        matches = self._batch.matches
        matches = matches.select_rows((matches.token_starts <= token) & (token < matches.token_ends))
        if not len(matches):
            return f"no dictionary match on {self._quote_group(token, WORD if self._pipeline.language.syllabic else 0)}"
        labels = " or ".join(self._pipeline.labels[label] for label in matches.labels.tolist())
        match_text = self._quote_tokens(matches.token_starts[0], matches.token_ends[0])
        return f"the {'dropped' if matches.filter_reasons[0] else 'dictionary'} match {match_text} for {labels}"
