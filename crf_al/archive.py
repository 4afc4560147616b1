"""A zip container of NumPy arrays and a JSON header, used for model files and the cache. It never holds a pickle."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from crf_al import limits
from crf_al.arrays import Array, Arrays
from crf_al.atomic_write import write_atomically

_HEADER_NAME = "header.json"


class CorruptArchiveError(Exception):
    """The file is truncated, fails a checksum, or is not an archive."""


def write_archive(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Array], *, durable: bool = True) -> None:
    # Members keep ZipInfo's fixed date, so equal contents produce equal files.
    with write_atomically(path, durable=durable) as stream, zipfile.ZipFile(stream, "w") as zip_file:
        zip_file.writestr(zipfile.ZipInfo(_HEADER_NAME), json.dumps(header))
        for name, array in arrays.items():
            with zip_file.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(path: Path) -> tuple[Any, Arrays]:
    """Return `(header, arrays)`, after checking the CRC of every member."""
    with path.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as zip_file:
                if sum(member.file_size for member in zip_file.infolist()) > limits.MAX_UNPACKED_BYTES:
                    raise ValueError(f"it unpacks to more than {limits.MAX_UNPACKED_BYTES:,} bytes")
                names = [name for name in zip_file.namelist() if name != _HEADER_NAME]
                arrays = {name.removesuffix(".npy"): _read_array(zip_file, name) for name in names}
                return json.loads(zip_file.read(_HEADER_NAME)), arrays
        except Exception as error:  # zipfile and NumPy raise many exception types for malformed bytes.
            raise CorruptArchiveError(str(error)) from error


def _read_array(zip_file: zipfile.ZipFile, name: str) -> Array:
    with zip_file.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        member.read()  # zipfile checks the CRC at the end of the member.
    return array


def flatten_groups(groups: Mapping[str, Mapping[str, Array]]) -> Arrays:
    """Return the arrays of all groups, each under the name "group/name"."""
    return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def select_group(arrays: Mapping[str, Array], group: str) -> Arrays:
    """Return the arrays that `flatten_groups` stored for `group`."""
    prefix = f"{group}/"
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
