"""Data augmentation by mention replacement, on tokens, so that no text has to be analyzed again."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from crf_al.arrays import IntArray, compute_offsets, concatenate_ranges
from crf_al.models.crf.spans import TokenSpans
from crf_al.pipeline import Pipeline, TextBatch
from crf_al.tokens import INITIAL, SPACED, WORD, Tokens

_POSITION_FLAGS = np.uint16(SPACED | WORD | INITIAL)
"""The flags that describe a token's position, which a replacement inherits from the mention that it replaces."""


def augment_by_entity_replacement(
    pipeline: Pipeline, batch: TextBatch, spans: TokenSpans, copy_count: int, rng: np.random.Generator
) -> tuple[TextBatch, IntArray]:
    """Append copies of the batch in which each of the sorted `spans` is replaced by a random one of its label.

    Return the new batch and, for each of its tokens, the index of the original token, whose tag it has.
    """
    texts = list(batch.texts)
    token_parts = [batch.tokens]
    source_parts = [np.arange(len(batch.tokens))]
    for _ in range(copy_count):
        tokens, source_indices = _replace_spans(batch.tokens, spans, rng)
        copy_texts, tokens = _spell_texts(batch, tokens, source_indices)
        texts += copy_texts
        token_parts.append(tokens)
        source_parts.append(source_indices)
    return pipeline.build_batch(texts, Tokens.concatenate_texts(token_parts)), np.concatenate(source_parts)


def _replace_spans(tokens: Tokens, spans: TokenSpans, rng: np.random.Generator) -> tuple[Tokens, IntArray]:
    """Return the new tokens, with the character offsets of their originals, and the indices of those."""
    label_counts = np.bincount(spans.labels)
    ranks = compute_offsets(label_counts)[spans.labels] + rng.integers(label_counts[spans.labels])
    replacements = spans.select_rows(spans.labels.argsort(kind="stable")[ranks])
    # The ranges alternate between the tokens outside spans and a replacement.
    range_starts = np.insert(np.append(0, spans.token_ends), np.arange(1, len(spans) + 1), replacements.token_starts)
    range_ends = np.insert(
        np.append(spans.token_starts, len(tokens)), np.arange(1, len(spans) + 1), replacements.token_ends
    )
    source_indices = concatenate_ranges(range_starts, range_ends)
    new_starts = compute_offsets(range_ends - range_starts)[1:-1:2]
    flags = tokens.flags[source_indices]
    flags[new_starts] = (flags[new_starts] & ~_POSITION_FLAGS) | (tokens.flags[spans.token_starts] & _POSITION_FLAGS)
    text_lengths = tokens.text_lengths.copy()
    np.add.at(text_lengths, tokens.text_indices[spans.token_starts], replacements.lengths - spans.lengths)
    new_tokens = Tokens(
        text_offsets=compute_offsets(text_lengths),
        starts=tokens.starts[source_indices],
        ends=tokens.ends[source_indices],
        flags=flags,
        columns={name: column.select_tokens(source_indices) for name, column in tokens.columns.items()},
    )
    return new_tokens, source_indices


def _spell_texts(source: TextBatch, tokens: Tokens, source_indices: IntArray) -> tuple[list[str], Tokens]:
    """Return the texts of the new tokens, which patterns need, and the tokens with offsets into them."""
    has_space = tokens.has(SPACED)
    has_space[tokens.text_offsets[:-1][tokens.text_lengths > 0]] = False
    source_texts = map(source.texts.__getitem__, source.tokens.text_indices[source_indices].tolist())
    rows = zip(source_texts, tokens.starts.tolist(), tokens.ends.tolist(), has_space.tolist(), strict=True)
    words = [" " + text[start:end] if is_spaced else text[start:end] for text, start, end, is_spaced in rows]
    lengths = tokens.ends - tokens.starts
    word_offsets = compute_offsets(lengths + has_space)
    ends = word_offsets[1:] - word_offsets[tokens.text_offsets[tokens.text_indices]]
    texts = ["".join(words[start:end]) for start, end in pairwise(tokens.text_offsets.tolist())]
    return texts, replace(tokens, starts=ends - lengths, ends=ends)
