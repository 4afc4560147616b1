"""The HTTP server of `crfal review` and `crfal serve`: uvicorn startup and access control."""

from __future__ import annotations

import base64
import binascii
import contextlib
import errno
import os
import re
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable
from http import HTTPStatus
from ipaddress import ip_address

import uvicorn
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crf_al.errors import InputError
from crf_al.web.schemas import WEBHOOK_PATH, build_error_response

_SHUTDOWN_TIMEOUT_SECONDS = 5
_LOOPBACK_HOSTNAMES = ("localhost", "127.0.0.1", "[::1]")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Server:
    """A server that listens from construction on, so that clients can connect to `url` before `run` is called.

    `token` is generated if none is given and `host` is not a loopback address.
    `login_url` is `url` with the token, if there is one, as a query parameter.
    """

    def __init__(self, host: str, port: int, token: str | None = None) -> None:
        if token and not re.fullmatch(r"[\w.~-]+", token, re.ASCII):
            raise InputError("The token may contain only ASCII letters, digits and . _ ~ -. Choose another.")
        host = host.strip("[]")
        self._socket = _open_listening_socket(host, port)
        bound_host, bound_port = self._socket.getsockname()[:2]
        bound_address = ip_address(bound_host)

        self.token = token or None
        if not token and not bound_address.is_loopback:
            self.token = secrets.token_urlsafe(24)

        if bound_address.is_unspecified:
            host = "::1" if bound_address.version == 6 else "127.0.0.1"
        self._hostname = f"[{host}]" if ":" in host else host
        self.url = f"http://{self._hostname}:{bound_port}"
        self.login_url = f"{self.url}/?token={self.token}" if self.token else self.url

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def open_browser(self) -> None:
        # webbrowser.open blocks until a text-mode browser exits.
        threading.Thread(target=webbrowser.open, args=[self.login_url], daemon=True).start()

    def run(self, application: ASGIApp, on_shutdown: Callable[[], None] = lambda: None) -> None:
        """Serve `application` until Ctrl-C or SIGTERM.

        `on_shutdown` is called before open requests are awaited, to cancel the jobs that block them.
        """

        class ServerWithShutdownHook(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                on_shutdown()
                await super().shutdown(sockets)

        config = uvicorn.Config(
            AccessControlMiddleware(application, self._hostname, self.token),
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        with contextlib.suppress(KeyboardInterrupt):
            ServerWithShutdownHook(config).run([self._socket])


class AccessControlMiddleware:
    """Rejects cross-origin and unauthenticated requests, and adds security headers to every response.

    Any site that the user visits can send requests to a local port. Without a `token`, the Host header must be a
    loopback name or `hostname`, which prevents DNS rebinding. With a `token`, any Host header is accepted.
    """

    def __init__(self, application: ASGIApp, hostname: str, token: str | None) -> None:
        self._application = application
        self._allowed_hostnames = {*_LOOPBACK_HOSTNAMES, hostname.lower()}
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        responder = self._intercept_request(Request(scope)) or self._application
        await responder(scope, receive, send_with_security_headers)

    def _intercept_request(self, request: Request) -> Response | None:
        """Return a rejection or a login redirect, or None if the application may handle `request`."""
        host = request.headers.get("host", "").lower()
        hostname = re.sub(r":\d+$", "", host)
        if not self._token and hostname not in self._allowed_hostnames:
            message = f"The Host header {host!r} is not a loopback name. Use localhost, or start crfal with --token."
            return build_error_response(HTTPStatus.FORBIDDEN, message)

        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            message = f"Cross-origin requests are rejected, got Origin {origin!r}. Use the URL that crfal printed."
            return build_error_response(HTTPStatus.FORBIDDEN, message)

        is_webhook_event = request.method == "POST" and request.scope["path"] == WEBHOOK_PATH
        if not self._token or is_webhook_event:
            return None
        return _authenticate_request(request, self._token)


def _authenticate_request(request: Request, token: str) -> Response | None:
    """Return None if `request` carries `token`, a redirect that sets the cookie for the login URL, or else a 401."""

    def matches_token(candidate: str) -> bool:
        return secrets.compare_digest(candidate.encode(errors="replace"), token.encode())

    # Browsers share a host's cookies among all its ports.
    _, port = request.scope["server"]
    cookie_name = f"crfal-{port}"
    if request.scope["path"] == "/" and matches_token(request.query_params.get("token", "")):
        redirect = RedirectResponse("./", HTTPStatus.SEE_OTHER)
        redirect.set_cookie(cookie_name, token, httponly=True, samesite="lax")
        return redirect
    if matches_token(request.cookies.get(cookie_name, "")) or matches_token(_parse_authorization_header(request)):
        return None
    message = "The token is missing or invalid. Open the URL that crfal printed, or send the token."
    rejection = build_error_response(HTTPStatus.UNAUTHORIZED, message)
    rejection.headers["WWW-Authenticate"] = "Bearer"
    return rejection


def _parse_authorization_header(request: Request) -> str:
    """Return the bearer token, or the password of basic authentication, the only scheme that Label Studio sends."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.strip()
    try:
        decoded_credentials = base64.b64decode(credentials.encode()).decode(errors="replace")
    except binascii.Error:
        return ""
    _, _, password = decoded_credentials.partition(":")
    return password


def _open_listening_socket(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host`, using its IPv4 address if it has one."""
    try:
        address_infos = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot resolve the host {host!r}. Set --host to an address of this machine.") from error
    addresses = [(family, address) for family, _, _, _, address in address_infos]
    ipv4_addresses = ((family, address) for family, address in addresses if family == socket.AF_INET)
    family, address = next(ipv4_addresses, addresses[0])
    # asyncio disables Nagle's algorithm only on sockets created with IPPROTO_TCP; it delays each response by 40 ms.
    listening_socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        if os.name == "posix":
            listening_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listening_socket.bind(address)
        listening_socket.listen()
    except OSError as error:
        listening_socket.close()
        is_foreign_address = error.errno == errno.EADDRNOTAVAIL
        remedy = "Set --host to an address of this machine" if is_foreign_address else "Choose another --port"
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. {remedy}.") from error
    return listening_socket
