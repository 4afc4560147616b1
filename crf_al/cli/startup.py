"""What shortens a command of under a second: lazy imports, and settings of the memory allocator."""

from __future__ import annotations

import contextlib
import importlib.util
import platform
import sys
from types import ModuleType

# The parameter numbers of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_HEAP_BLOCK_BYTES = 30 * 2**20
_HEAP_BLOCK_COUNT = 8


def import_lazily(module_name: str) -> ModuleType:
    """Return a submodule that is not executed yet, unless it was imported before. Its parent package is imported."""
    if module_name not in sys.modules:
        spec = importlib.util.find_spec(module_name)
        if spec is None or spec.loader is None:
            raise ModuleNotFoundError(f"No module named {module_name!r}", name=module_name)
        spec.loader = importlib.util.LazyLoader(spec.loader)
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        parent_name, _, attribute_name = module_name.rpartition(".")
        setattr(sys.modules[parent_name], attribute_name, module)
    return sys.modules[module_name]


def prepare_array_work() -> None:
    """Configure the process for a command that trains or tags."""
    # SciPy does `from numpy import *`. These packages, which it does not use, take longer than SciPy itself.
    for package_name in ("f2py", "testing", "ma", "polynomial", "ctypeslib", "char"):
        with contextlib.suppress(ModuleNotFoundError):
            import_lazily(f"numpy.{package_name}")
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        _reserve_heap()


def _reserve_heap() -> None:
    """Keep freed memory for reuse, in huge pages. Page faults would otherwise take a tenth of a short command."""
    import ctypes

    import numpy as np

    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _HEAP_BLOCK_BYTES + 2**20)
    libc.mallopt(_M_TRIM_THRESHOLD, (_HEAP_BLOCK_COUNT + 1) * _HEAP_BLOCK_BYTES)
    # NumPy requests huge pages for a large array, which outlasts it. Untouched pages take no memory.
    blocks = [np.empty(_HEAP_BLOCK_BYTES, np.uint8) for _ in range(_HEAP_BLOCK_COUNT)]
    blocks.clear()
