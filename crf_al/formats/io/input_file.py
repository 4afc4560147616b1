"""A file or standard input, decompressed and decoded as a stream."""

from __future__ import annotations

import codecs
import contextlib
import io
import itertools
import sys
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, AnyStr

from msgspec import Struct

from crf_al import limits
from crf_al.errors import CrfalError, InputError

_BLOCK_BYTES = 2**16
_HEAD_LINE_COUNT = 200
_GZIP_SIGNATURE = b"\x1f\x8b"
_BINARY_SIGNATURES = {b"PK\x03\x04": "xlsx", b"PAR1\x15": "parquet"}
_UNSUPPORTED_SIGNATURES = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file",
    b"%PDF-": "a PDF file",
    b"{\\rtf": "an RTF file",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"SQLite f": "a database",
}


class ReadOptions(Struct, frozen=True):
    """The values of --format, --encoding and --text-column. None means that the value is detected."""

    format: str | None = None
    encoding: str | None = None
    text_column: str | None = None


DEFAULT_READ_OPTIONS = ReadOptions()


def validate_decompressed_size(byte_count: int, file_name: str) -> None:
    """Raise InputError if `byte_count` exceeds `limits.MAX_UNPACKED_BYTES`."""
    if byte_count > limits.MAX_UNPACKED_BYTES:
        raise InputError(
            f"{file_name} decompresses to more than {limits.MAX_UNPACKED_BYTES:,} bytes. Split it into smaller files."
        )


def list_files(directory: Path) -> list[Path]:
    """Return the sorted files under `directory`, except READMEs, licenses, and hidden or lock files."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.is_file()
        and path.stem.upper() not in ("README", "LICENSE", "LICENCE")
        and not any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(directory).parts)
    )


def get_suffix(path: str | Path | None) -> str:
    """Return the lowercase extension of `path`, ignoring a final `.gz`."""
    return Path(Path(path or "-").name.lower().removesuffix(".gz")).suffix


def replace_surrogates(file_name: str) -> str:
    """Return `file_name` with `?` for each byte that the file system's encoding could not decode."""
    return file_name.encode(errors="replace").decode()


class InputFile:
    """An input that can be consumed once. `signature` and `head_lines` peek without consuming it."""

    def __init__(self, path: str | Path, options: ReadOptions) -> None:
        self.options = options
        self.path = Path(path)
        self.is_stdin = str(path) == "-"
        self.name = "standard input" if self.is_stdin else replace_surrogates(str(path))
        self.suffix = get_suffix(path)
        with self._translate_os_errors():
            self.is_directory = not self.is_stdin and self.path.is_dir()
        self.has_bom = False
        self._byte_blocks = self._iter_byte_blocks()
        self._text_blocks = self._iter_text_blocks()

    def format_location(self, line_number: int) -> str:
        """Return the file name and `line_number`, as the prefix of an error message."""
        return f"{self.name}, line {line_number}"

    @cached_property
    def signature(self) -> bytes:
        """The first eight bytes, after decompression."""
        first_block = next(self._byte_blocks, b"")
        self._byte_blocks = itertools.chain([first_block], self._byte_blocks)
        return first_block[:8]

    def detect_binary_format(self) -> str | None:
        """Return the name of the binary table format, if any. Raise InputError for an unsupported file type."""
        for signature, description in _UNSUPPORTED_SIGNATURES.items():
            if self.signature.startswith(signature):
                raise InputError(f"{self.name} is {description}, which cannot be read. Save it as text, CSV or xlsx.")
        return next(
            (name for signature, name in _BINARY_SIGNATURES.items() if self.signature.startswith(signature)), None
        )

    @cached_property
    def head_lines(self) -> list[str]:
        """The first lines, starting at the first non-blank one. Waits for only one line of a pipe."""
        prefix = ""
        for block in self._text_blocks:
            prefix += block
            if "\n" in prefix.lstrip() or len(prefix) > 16 * _BLOCK_BYTES:
                break
        self._text_blocks = itertools.chain([prefix], self._text_blocks)
        remaining_lines = itertools.dropwhile(str.isspace, io.StringIO(prefix, newline=""))
        lines = list(itertools.islice(remaining_lines, _HEAD_LINE_COUNT))
        may_be_truncated = len(prefix) > _BLOCK_BYTES // 16
        if may_be_truncated and len(lines) > 1 and not lines[-1].endswith(("\r", "\n")):
            lines.pop()
        return lines

    def iter_lines(self) -> Iterator[str]:
        """Yield each line with its terminator. Unlike in `str.splitlines`, only CR and LF end a line."""
        return itertools.chain.from_iterable(self._iter_line_batches())

    def read_text(self) -> str:
        """Return the whole text, for formats that cannot be streamed."""
        return "".join(self._limit_total_size(self._text_blocks))

    def read_bytes(self) -> bytes:
        """Return the whole decompressed content."""
        return b"".join(self._limit_total_size(self._byte_blocks))

    @contextlib.contextmanager
    def translate_parser_errors(self, description: str, remedy: str) -> Iterator[None]:
        """Raise InputError for any exception of a third-party parser. They propagate many undocumented types."""
        try:
            yield
        except CrfalError:
            raise
        except Exception as error:
            raise InputError(f"{self.name} is not a readable {description} ({error}). {remedy}") from error

    def _limit_total_size(self, blocks: Iterator[AnyStr]) -> Iterator[AnyStr]:
        max_size = limits.MAX_UNPACKED_BYTES // 8  # The parsed objects take several times the file's size.
        total_size = 0
        for block in blocks:
            total_size += len(block)
            if total_size > max_size:
                raise InputError(
                    f"{self.name} cannot be streamed and exceeds {max_size:,} bytes. Split it, or use JSON Lines."
                )
            yield block

    def _iter_line_batches(self) -> Iterator[list[str]]:
        # A JSON escape takes up to twelve characters per code point, and the line also contains the spans.
        max_line_length = 32 * limits.MAX_RECORD_CHARACTERS
        pending_blocks: list[str] = []
        pending_length = 0
        line_count = 0
        for block in self._text_blocks:
            pending_blocks.append(block)
            pending_length += len(block)
            if "\n" in block or "\r" in block:
                lines = io.StringIO("".join(pending_blocks), newline="").readlines()
                pending_blocks = [] if lines[-1].endswith("\n") else [lines.pop()]
                pending_length = sum(map(len, pending_blocks))
                line_count += len(lines)
                yield lines
            elif pending_length > max_line_length:
                raise InputError(
                    f"{self.format_location(line_count + 1)}: the line is too long; a text may have "
                    f"{limits.MAX_RECORD_CHARACTERS:,} characters. Put each text on its own line."
                )
        yield io.StringIO("".join(pending_blocks), newline="").readlines()

    @contextlib.contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error) as error:
            raise InputError(f"{self.name} is corrupt or truncated ({error}). Copy or compress it again.") from error
        except InputError:
            raise
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot read {self.name}: {cause}. Check the path and the file.") from error

    def _iter_byte_blocks(self) -> Iterator[bytes]:
        with self._translate_os_errors(), contextlib.ExitStack() as stack:
            stream: Any = sys.stdin.buffer if self.is_stdin else stack.enter_context(self.path.open("rb"))
            if not hasattr(stream, "peek"):
                stream = io.BufferedReader(stream)
                stack.callback(lambda: stream.closed or stream.detach())
            if not stream.peek(2).startswith(_GZIP_SIGNATURE):
                yield from iter(lambda: stream.read1(_BLOCK_BYTES), b"")
                return
            import gzip

            if not self.is_stdin and self.path.is_file():
                _validate_gzip_size(self.path, self.name)
            gzip_stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            while block := gzip_stream.read(_BLOCK_BYTES):
                validate_decompressed_size(gzip_stream.tell(), self.name)
                yield block

    def _iter_text_blocks(self) -> Iterator[str]:
        line_number = 1
        is_first_block = True
        try:
            for block in self._decode_blocks():
                if "\0" in block:
                    line_number += block.count("\n", 0, block.index("\0"))
                    raise InputError(
                        f"{self.format_location(line_number)}: there is a NUL character, so this is not a text file. "
                        "Remove it, or name the file's encoding with --encoding."
                    )
                line_number += block.count("\n")
                if is_first_block and block:
                    is_first_block = False
                    self.has_bom = block.startswith("\ufeff")
                    block = block.removeprefix("\ufeff")
                yield block
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line_number += error.object.count(b"\n", 0, error.start)
            raise InputError(
                f"{self.format_location(line_number)}: this is not valid {getattr(error, 'encoding', 'text')}. "
                "Save the file as UTF-8, or name its encoding with --encoding."
            ) from error

    def _decode_blocks(self) -> Iterator[str]:
        encoding = self.options.encoding
        block = b""
        if encoding is None:
            # A stream cannot be rewound, so the sample is the first block that is not ASCII.
            for block in self._byte_blocks:
                if not block.isascii():
                    break
                yield block.decode("ascii")
            else:
                return
            while not block.endswith(b"\n") and len(block) < 2 * _BLOCK_BYTES:
                if not (next_block := next(self._byte_blocks, b"")):
                    break
                block += next_block
            encoding = _detect_encoding(block, self.name)
        try:
            "".encode(encoding)  # Rejects codecs such as "hex", which are not text encodings.
            decoder = codecs.getincrementaldecoder(encoding)()
        except (LookupError, ValueError):
            raise InputError(f"There is no encoding {encoding!r}. Try utf-8, utf-16, cp949 or cp1252.") from None
        yield decoder.decode(block)
        yield from map(decoder.decode, self._byte_blocks)
        yield decoder.decode(b"", final=True)


def _validate_gzip_size(path: Path, file_name: str) -> None:
    """Decompress ahead while the extrapolated size exceeds the limit, which parsing would take hours to reach."""
    import gzip

    compressed_size = path.stat().st_size
    with path.open("rb") as stream, gzip.GzipFile(fileobj=stream) as gzip_stream:
        while gzip_stream.read(4 * _BLOCK_BYTES):
            validate_decompressed_size(gzip_stream.tell(), file_name)
            consumed_size = max(stream.tell() - 2 * _BLOCK_BYTES, 1)  # gzip reads ahead.
            if gzip_stream.tell() / consumed_size * compressed_size < limits.MAX_UNPACKED_BYTES:
                return


def _detect_encoding(block: bytes, file_name: str) -> str:
    """Return UTF-8 if `block` is valid in it, else chardet's encoding, and log it unless it is a Unicode encoding."""
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in codecs.getincrementaldecoder("utf-8")().decode(block, final=len(block) < 2 * _BLOCK_BYTES):
            return "utf-8"  # Importing chardet takes longer than reading a small file.
    import chardet

    sample = b"\n".join(line for line in block.split(b"\n") if not line.isascii())  # ASCII lines dilute the statistics.
    encoding = chardet.detect(
        sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True, compat_names=False
    )["encoding"]
    if encoding is None:
        raise InputError(f"{file_name} is not a text file in a known encoding. Save it as UTF-8, or use --encoding.")
    if not encoding.startswith("utf"):
        import logging

        logging.getLogger("crf_al.formats").warning(
            "Read %s as %s. If that is wrong, save the file as UTF-8.", file_name, encoding
        )
    return encoding.removesuffix("-sig")  # The caller removes the BOM, and records that there was one.
