"""JSON over HTTP: size-limited request bodies, validation against typed schemas, and `{"error": message}` responses."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import Annotated, Any, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from crf_al import limits
from crf_al.errors import CrfalError, InputError

BodyT = TypeVar("BodyT")
_logger = logging.getLogger(__name__)

WEBHOOK_PATH = "/webhook"
"""The only path that needs no token: Label Studio sends its webhook events without credentials."""

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
"""The type of a request field that reaches SQLite or NumPy, which overflow on larger integers."""


def build_application(routes: Sequence[BaseRoute]) -> Starlette:
    """Return an application that serves `routes` and reports expected errors as `{"error": message}`."""
    error_types = (HTTPException, CrfalError, ClientDisconnect)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(error_types, _handle_error))


def build_post_route(
    path: str,
    schema: type[BodyT],
    handler: Callable[[BodyT], object],
    *,
    max_body_bytes: int = limits.MAX_REQUEST_BYTES,
    log_errors: bool = False,
) -> Route:
    """Return a POST route that validates its JSON body as `schema` and responds with `handler(body)` as JSON.

    `schema` is a `msgspec.Struct`, whose undeclared fields are ignored, or `object` for any JSON value.
    `handler` runs in a thread, so it may block. Set `log_errors` for clients that discard error messages.
    """

    def build_response(raw_body: bytearray) -> Response:
        body = validate_body(_parse_json(raw_body), schema)
        return build_json_response(handler(body))

    async def handle_request(request: Request) -> Response:
        try:
            raw_body = await _read_body(request, max_body_bytes)
            return await run_in_threadpool(build_response, raw_body)
        except (HTTPException, CrfalError) as error:
            if log_errors:
                _logger.warning("Rejected POST %s: %s", path, error)
            raise

    return Route(path, handle_request, methods=["POST"])


def validate_body(json_value: object, schema: type[BodyT]) -> BodyT:
    """Convert parsed JSON to `schema`, or raise an InputError with the path and expected type of the invalid field."""
    try:
        return msgspec.convert(json_value, schema)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InputError(f"The request body is invalid: {str(error).rstrip('.')}.") from error


def validate_unicode(text: str, field_name: str) -> None:
    """Raise an InputError if `text` has a lone surrogate, which JSON can carry but SQLite cannot store."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f'"{field_name}" has a lone surrogate at index {error.start}. Retype it.') from None


def build_json_response(content: object, status_code: int = HTTPStatus.OK) -> Response:
    """Return `content`, which consists of JSON types and `msgspec.Struct` instances, as a JSON response."""
    json_text = json.dumps(content, ensure_ascii=False, default=msgspec.to_builtins)
    # backslashreplace writes a lone surrogate as the JSON escape in which it was received.
    return Response(json_text.encode(errors="backslashreplace"), status_code, media_type="application/json")


def build_error_response(status_code: int, message: str) -> Response:
    return build_json_response({"error": message}, status_code)


def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.scope['path']}: {error.detail}."
        response = build_error_response(error.status_code, message)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, InputError | ClientDisconnect):
        return build_error_response(HTTPStatus.BAD_REQUEST, str(error))
    return build_error_response(HTTPStatus.SERVICE_UNAVAILABLE, str(error))


async def _read_body(request: Request, max_body_bytes: int) -> bytearray:
    size_error = HTTPException(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        f"the body exceeds the limit of {max_body_bytes // 2**20} MiB. Send fewer texts per request",
    )
    if int(request.headers.get("content-length", 0)) > max_body_bytes:
        raise size_error
    raw_body = bytearray()
    async for chunk in request.stream():
        raw_body += chunk
        # A chunked request has no Content-Length.
        if len(raw_body) > max_body_bytes:
            raise size_error
    return raw_body


def _parse_json(raw_body: bytearray) -> Any:
    # msgspec's own decoder rejects lone surrogates, which /tag accepts.
    try:
        return json.loads(raw_body, parse_float=_parse_finite_float, parse_constant=_parse_finite_float)
    except (ValueError, RecursionError) as error:
        raise InputError(f'The body is not JSON ({error}). Send UTF-8 JSON, such as {{"text": "..."}}.') from error


def _parse_finite_float(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError(f"{literal[:20]} is not a finite number")
    return number
