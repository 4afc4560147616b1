"""Output streams: standard output, or a file that is replaced atomically."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from crf_al.atomic_write import write_atomically
from crf_al.errors import InputError

OutputPath = str | Path | None
"""None and `-` mean standard output."""


@contextlib.contextmanager
def open_output(path: OutputPath) -> Iterator[BinaryIO]:
    """Yield a binary stream for `path`, with gzip compression if its name ends in `.gz`."""
    if path is None or str(path) == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if Path(path).is_dir():
        raise InputError(f"{path} is a directory. Give the name of a file to write.")
    with write_atomically(Path(path)) as stream:
        if Path(path).suffix.lower() != ".gz":
            yield stream
            return
        import gzip

        # The header has no name or timestamp, so that the output is reproducible.
        with gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0) as gzip_stream:
            yield cast(BinaryIO, gzip_stream)


@contextlib.contextmanager
def translate_serialization_errors() -> Iterator[None]:
    """Raise InputError for lone surrogates and excessive nesting, which Python values allow and files do not."""
    try:
        yield
    except UnicodeEncodeError as error:
        context = error.object[max(error.start - 20, 0) : error.end + 20]
        raise InputError(f"{context!a} contains a lone surrogate (half of a character). Remove it.") from error
    except RecursionError as error:
        raise InputError("A record's fields are nested too deeply to be written. Simplify them.") from error
