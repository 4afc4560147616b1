"""Array types and the index computations that several layers share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, astuple

# These aliases document the kind of dtype. Its width varies with memory needs, so the type checker is not given one.
Array: TypeAlias = np.ndarray[Any, Any]
IntArray: TypeAlias = Array
FloatArray: TypeAlias = Array
BoolArray: TypeAlias = Array
Arrays: TypeAlias = dict[str, Array]


class ColumnarTable(Struct, frozen=True, kw_only=True):
    """Base class of structs whose fields are parallel arrays, each of shape (row_count,)."""

    def __post_init__(self) -> None:
        if len(set(map(len, astuple(self)))) > 1:
            lengths = {name: len(column) for name, column in asdict(self).items()}
            raise ValueError(f"The columns of {type(self).__name__} must have equal lengths, got {lengths}.")

    def __len__(self) -> int:
        return len(getattr(self, self.__struct_fields__[0]))

    def select_rows(self, rows: IntArray | BoolArray | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in asdict(self).items()})

    @classmethod
    def concatenate_rows(cls, tables: Sequence[Self]) -> Self:
        if not tables:
            return cls(**{name: np.zeros(0, np.int64) for name in cls.__struct_fields__})
        if len(tables) == 1:
            return tables[0]
        return cls(
            **{name: np.concatenate([getattr(table, name) for table in tables]) for name in cls.__struct_fields__}
        )

    def to_arrays(self) -> Arrays:
        """Return the columns by field name, for the cache. A stored format must name its arrays explicitly."""
        return asdict(self)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(**arrays)


def compute_offsets(lengths: Array | list[int]) -> IntArray:
    """Return the cumulative sums with a leading zero: [2, 3] becomes [0, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def sum_in_ranges(values: BoolArray | IntArray, starts: IntArray, ends: IntArray) -> IntArray:
    """Return `values[start:end].sum()` for each pair of `starts` and `ends`."""
    prefix_sums = compute_offsets(values)
    sums: IntArray = prefix_sums[ends] - prefix_sums[starts]
    return sums


def concatenate_ranges(starts: IntArray, ends: IntArray) -> IntArray:
    """Return the concatenation of `range(start, end)` for each pair of `starts` and `ends`."""
    lengths = ends - starts
    indices: IntArray = (ends - np.add.accumulate(lengths, dtype=np.int64)).repeat(lengths)
    indices += np.arange(len(indices))
    return indices


def search_sorted_keys(sorted_keys: IntArray, query_keys: IntArray) -> IntArray:
    """Return the index of each query key in `sorted_keys`, or `len(sorted_keys)` if it is absent."""
    if not len(sorted_keys):
        return np.zeros(query_keys.shape, np.int64)
    indices: IntArray = sorted_keys.searchsorted(query_keys)
    indices[sorted_keys.take(indices, mode="clip") != query_keys] = len(sorted_keys)
    return indices


def is_member(query_keys: IntArray, keys: IntArray) -> BoolArray:
    """Return `np.isin(query_keys, keys)`, which is slower for few keys and imports numpy.ma."""
    return search_sorted_keys(np.sort(keys), query_keys) < len(keys)


def look_up_values(sorted_keys: IntArray, values: Array, query_keys: IntArray, default: float) -> Array:
    """Return the value of each query key, or `default` if it is not in `sorted_keys`."""
    query_values: Array = np.append(values, default)[search_sorted_keys(sorted_keys, query_keys)]
    return query_values


def sort_unique(values: IntArray) -> IntArray:
    """Return the sorted distinct values. For integers, sorting is several times faster than np.unique's hashing."""
    sorted_values = np.sort(values, axis=None)
    if not len(sorted_values):
        return sorted_values
    distinct_values: IntArray = sorted_values[np.append(True, sorted_values[1:] != sorted_values[:-1])]
    return distinct_values


def encode_hashes(hashes: IntArray) -> tuple[IntArray, IntArray]:
    """Return `np.unique(hashes, return_inverse=True)` for int64 values below 2**32, without the slow argsort."""
    sorted_pairs = np.sort(hashes << 31 | np.arange(len(hashes)))
    sorted_hashes = sorted_pairs >> 31
    is_first = np.diff(sorted_hashes, prepend=-1) != 0
    ids = np.empty(len(hashes), np.int64)
    ids[sorted_pairs & (2**31 - 1)] = is_first.cumsum() - 1
    return sorted_hashes[is_first], ids


def compact_ids(ids: IntArray, id_count: int) -> tuple[IntArray, IntArray]:
    """Return `np.unique(ids, return_inverse=True)` for ids below `id_count`, without sorting."""
    ids = ids.astype(np.intp, copy=False)  # Indexing with another dtype is several times slower.
    is_used = np.zeros(id_count, np.bool_)
    is_used[ids] = True
    used_ids = is_used.nonzero()[0]
    new_ids = np.empty(id_count, np.int32)
    new_ids[used_ids] = np.arange(len(used_ids), dtype=np.int32)
    return used_ids, new_ids.take(ids)


def put_rows(matrix: Array, row_indices: IntArray, rows: Array) -> None:
    """Do `matrix[row_indices] = rows` for C-contiguous arrays. It is faster if each row is one opaque element."""
    row_dtype = np.dtype((np.void, matrix.shape[1] * matrix.itemsize))
    matrix.view(row_dtype)[:, 0][row_indices] = rows.view(row_dtype)[:, 0]


def pack_strings(strings: list[str]) -> IntArray:
    """Encode strings that contain no line feed as one array of bytes."""
    return np.frombuffer("\n".join([*strings, ""]).encode(errors="surrogatepass"), np.uint8)


def unpack_strings(packed_bytes: IntArray) -> list[str]:
    return packed_bytes.tobytes().decode(errors="surrogatepass").split("\n")[:-1]


def normalize_rows(matrix: FloatArray) -> FloatArray:
    """Scale each row to Euclidean length 1. A zero row stays zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix)) + np.float32(1e-6)
    normalized: FloatArray = matrix / norms[:, None]
    return normalized


def partition_by_size(sizes: IntArray, target_size: int) -> list[slice]:
    """Split items into consecutive slices whose `sizes` sum to about `target_size`."""
    if len(sizes) == 1:
        return [slice(0, 1)]
    part_indices = (sizes.cumsum() - sizes) // target_size
    starts = np.flatnonzero(np.diff(part_indices, prepend=-1)).tolist()
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], len(sizes)], strict=False)]


def compute_sigmoid(logits: FloatArray) -> FloatArray:
    probabilities: FloatArray = 0.5 + 0.5 * np.tanh(0.5 * logits)
    return probabilities


def compute_logit(probabilities: FloatArray) -> FloatArray:
    clipped = np.minimum(np.maximum(probabilities, 1e-4, dtype=np.float64), 1 - 1e-4)
    logits: FloatArray = np.log(clipped / (1 - clipped))
    return logits
