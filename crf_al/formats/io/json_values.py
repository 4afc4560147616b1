"""Reading and writing JSON Lines and JSON arrays, with a line number for each value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import msgspec

from crf_al.errors import InputError
from crf_al.formats.io.input_file import InputFile

LONG_LINE_LENGTH = 2**18
"""A first line longer than this may be incomplete in `InputFile.head_lines`."""

_DECODER = json.JSONDecoder(strict=False)  # A literal tab in a string is unambiguous.
_encode_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode
_EXACT_TYPES = frozenset({str, int, bool, type(None)})
"""msgspec and the standard library encode these alike."""
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
# Allowed between values: commas, the BOMs of concatenated files, comments and Markdown code fences.
_SEPARATOR = re.compile(r"(?:[\s,\ufeff]+|(?:#|//|```)[^\r\n]*)*+")
_ANNOTATED_PAIR = re.compile(r'\[\s*"(?:[^"\\]|\\.)*+"\s*,\s*\{\s*"entities"')  # spaCy's [text, {"entities": ...}].


def format_json(value: object) -> str:
    """Return `value` as one line of JSON. Unicode line separators are escaped, as some readers split on them."""
    line = _encode_json(value)
    return line if line.isascii() else _escape_line_separators(line)


def _escape_line_separators(line: str) -> str:
    return line.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")


def _encode_line(value: object) -> bytes:
    """Return `format_json(value)` in UTF-8. msgspec is three times as fast, but would change a user's NaN or date."""
    if type(value) is dict and _EXACT_TYPES.issuperset(map(type, (value | {"spans": None}).values())):
        try:
            line = msgspec.json.format(msgspec.json.encode(value), indent=0)
            return line if line.isascii() else _escape_line_separators(line.decode()).encode()
        except TypeError:  # A span has a NumPy scalar, or a key is not a string.
            pass
    return format_json(value).encode()


def try_parse_json(text: str) -> Any:
    """Return the JSON value in `text`, or None if it is invalid or contains a lone surrogate."""
    try:
        value = _DECODER.decode(text)
        if _SURROGATE_ESCAPE.search(text):
            _encode_json(value).encode()
    except (ValueError, RecursionError):
        return None
    return value


def is_json_prefix(text: str) -> bool:
    """Return whether `text` is one JSON value, or the beginning of one."""
    try:
        _DECODER.decode(text)
    except json.JSONDecodeError as error:
        is_truncated = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        return error.msg != "Extra data" and (is_truncated or error.pos > 200)
    except (ValueError, RecursionError):
        return False
    return True


def write_json_lines(values: Iterable[object], stream: BinaryIO) -> None:
    """Write one value per line."""
    for value in values:
        stream.write(_encode_line(value) + b"\n")


def write_json_array(values: Iterable[object], stream: BinaryIO) -> None:
    """Write an array with one item per line."""
    stream.write(b"[")
    for index, value in enumerate(values):
        stream.write((b",\n" if index else b"\n") + _encode_line(value))
    stream.write(b"\n]\n")


def iter_json_values(input_file: InputFile, decoder: json.JSONDecoder = _DECODER) -> Iterator[tuple[str, Any]]:
    """Yield `(location, value)` for each value of JSON Lines, or each item of a top-level array."""
    first_line = next((line.strip() for line in input_file.head_lines if not _SEPARATOR.fullmatch(line)), "")
    if first_line.startswith("[") or (first_line.startswith("{") and _is_incomplete_value(first_line)):
        text = input_file.read_text()
        yield from _scan_values(text if "\n" in text else text.replace("\r", "\n"), 1, input_file, decoder)
        return
    location_prefix = f"{input_file.name}, line "
    decode_line = msgspec.json.decode if decoder is _DECODER else decoder.decode
    for line_number, line in enumerate(input_file.iter_lines(), 1):
        try:
            value = decode_line(line)
            is_single_value = True
        except (ValueError, RecursionError, msgspec.DecodeError):
            is_single_value = False
        if is_single_value and not ("\\u" in line and _SURROGATE_ESCAPE.search(line)):
            yield f"{location_prefix}{line_number}", value
        else:
            yield from _scan_values(line.rstrip(), line_number, input_file, decoder)


def _is_incomplete_value(line: str) -> bool:
    try:
        _DECODER.raw_decode(line)
    except json.JSONDecodeError as error:
        return error.pos >= len(line) or len(line) > LONG_LINE_LENGTH
    except (ValueError, RecursionError):
        pass
    return False


def _scan_values(
    text: str, line_number: int, input_file: InputFile, decoder: json.JSONDecoder
) -> Iterator[tuple[str, Any]]:
    """Yield the values in `text`, which starts on `line_number`. Array items are decoded singly, to locate each."""
    position = 0
    counted_position = 0
    is_in_array = False
    while True:
        if separator := _SEPARATOR.match(text, position):
            position = separator.end()
        line_number += text.count("\n", counted_position, position)
        counted_position = position
        location = input_file.format_location(line_number)
        if position == len(text):
            break
        if text[position] == ("]" if is_in_array else "[") and not _ANNOTATED_PAIR.match(text, position):
            is_in_array = not is_in_array
            position += 1
            continue
        try:
            value, end = decoder.raw_decode(text, position)
            if _SURROGATE_ESCAPE.search(text, position, end):
                _encode_json(value).encode()
        except json.JSONDecodeError as error:
            location = input_file.format_location(line_number + text.count("\n", position, error.pos))
            raise InputError(
                f"{location}: this is not valid JSON ({error.msg}: column {error.colno}). "
                "Correct it or, if the file is not JSON, name its format with --format."
            ) from None
        except UnicodeError:
            raise InputError(
                f"{location}: there is a lone surrogate (half of a character, such as \\ud83d). Remove it."
            ) from None
        except RecursionError:
            raise InputError(f"{location}: the JSON is nested too deeply. Simplify it.") from None
        except ValueError:
            raise InputError(f"{location}: a JSON number has too many digits. Put it in quotes.") from None
        yield location, value
        position = end
    if is_in_array:
        raise InputError(f"{location}: the JSON array has no closing ']'. The file may be truncated; export it again.")
