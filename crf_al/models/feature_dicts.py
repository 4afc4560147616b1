"""Conversion of sklearn-crfsuite's feature dicts to a sparse matrix."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from crf_al.arrays import FloatArray, IntArray, compute_offsets
from crf_al.errors import InputError
from crf_al.models.crf.weights import SequenceFeatures

FeatureSequence = Sequence[Mapping[str, Any] | Sequence[str]]
FeatureDicts = Iterable[FeatureSequence]
"""For each token of each sequence, a list of feature names or a dict whose values are strings, numbers,
lists of strings or further dicts."""


class FeatureVocabulary:
    """Maps each feature name to a matrix column."""

    def __init__(self) -> None:
        self.columns: dict[str, int] = {}

    def encode_features(
        self, X: FeatureDicts, dense: Sequence[FloatArray] | None = None, *, add_new_features: bool = False
    ) -> SequenceFeatures:
        """Return the features of `X`. Unknown ones are dropped unless `add_new_features` is set.

        With it, zero values are stored too: CRFsuite creates a weight for a feature and a tag that co-occur at zero.
        """
        sequences = [items.items() if hasattr(items, "items") else items for items in X]  # pycrfsuite.ItemSequence
        tokens = list(itertools.chain.from_iterable(sequences))
        try:
            item_ids, distinct_items = _index_items(tokens)
        except TypeError:  # A value that is a list or a dict is not hashable.
            tokens = [dict(_flatten_features(token)) for token in tokens]
            item_ids, distinct_items = _index_items(tokens)
        # A name is built once for each distinct (key, value) item, not for each token.
        features = list(map(_parse_item, distinct_items))
        if add_new_features:
            columns = np.array([self.columns.setdefault(name, len(self.columns)) for name, _ in features], np.int32)
        else:
            columns = np.array([self.columns.get(name, -1) for name, _ in features], np.int32)
        values = np.array([value for _, value in features], np.float32) * (columns >= 0)
        lengths = list(map(len, sequences))
        if dense is not None and list(map(len, dense)) != lengths:
            raise InputError("dense needs one array for each sequence, with one row for each token.")
        dense_matrix = np.zeros((len(tokens), 0), np.float32)
        if dense is not None and len(dense):
            dense_matrix = np.vstack(dense, dtype=np.float32)
        if not (np.isfinite(values).all() and np.isfinite(dense_matrix).all()):
            raise InputError("A feature's value is NaN or infinite. Features must be finite numbers or strings.")
        row_pointers = compute_offsets(list(map(len, tokens))).astype(np.int32)
        shape = (len(tokens), max(len(self.columns), 1))
        sparse = csr_array((values.take(item_ids), columns.clip(0).take(item_ids), row_pointers), shape)
        if not add_new_features:
            sparse.eliminate_zeros()
        return SequenceFeatures(sparse, dense_matrix, compute_offsets(lengths))


def _index_items(tokens: list[Any]) -> tuple[IntArray, list[Any]]:
    """Return the id of each feature name or (key, value) item of the tokens, and the distinct items."""
    item_ids: dict[Any, int] = defaultdict(itertools.count().__next__)
    items = itertools.chain.from_iterable(token.items() if isinstance(token, Mapping) else token for token in tokens)
    return np.fromiter(map(item_ids.__getitem__, items), np.int32), list(item_ids)


def _parse_item(item: Any) -> tuple[str, float]:
    """Return the feature name and value, as CRFsuite derives them."""
    if not isinstance(item, tuple):
        return str(item), 1.0
    key, value = item
    try:
        return (f"{key}:{value}", 1.0) if isinstance(value, str) else (str(key), float(value))
    except TypeError:
        raise InputError(f"The feature {key!r} has the value {value!r}. Use a string, a number or a list.") from None


def _flatten_features(token: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    items = token.items() if isinstance(token, Mapping) else ((name, 1.0) for name in token)
    for key, value in items:
        if isinstance(value, Mapping | list | set | tuple):
            yield from _flatten_features(value, f"{prefix}{key}:")
        else:
            yield f"{prefix}{key}", value
