"""Serving HTTP: where to listen, TLS, a bearer token and a bound on bodies. Needs the extra `web`.

Nothing here knows what is served. Requests are not logged, since a path may hold a name.
"""

import hmac
import re
import socket
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from fusiond.bridges.address import HTTP, Security, parse_address, read_secret
from fusiond.errors import InputError
from fusiond.limits import HTTP_SECONDS, MIN_TOKEN_BYTES


@dataclass(frozen=True)
class Listener:
    """A socket that is bound already, so that a mistake shows before anything else starts."""

    bound: socket.socket
    security: Security

    @property
    def port(self) -> int:
        return int(self.bound.getsockname()[1])


def listen(url: str, security: Security) -> Listener:
    """Beyond loopback the URL must be https://, unless `security` allows plain text."""
    address = parse_address(url, HTTP, security)
    if address.target != "/" or address.user:
        raise InputError("the URL to listen on takes only a host and a port")
    if address.tls and not security.certificate_file:
        raise InputError("https:// needs this server's --certificate-file")
    if security.ca_file:
        raise InputError("--ca-file is for a bridge that connects, and this one listens")
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        bound = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}") from None
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Listener(bound, security)


def serve(app: ASGIApp, listener: Listener) -> None:
    """Until SIGTERM or Ctrl-C. Requests that are under way get their answers first."""
    config = uvicorn.Config(
        app,
        ssl_certfile=listener.security.certificate_file,
        ssl_keyfile=listener.security.key_file,
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=HTTP_SECONDS,
    )
    with listener.bound:
        uvicorn.Server(config).run([listener.bound])


def read_token(path: Path) -> bytes:
    token = read_secret(path).strip()
    if len(token) < MIN_TOKEN_BYTES or not re.fullmatch(rb"[!-~]+", token):
        raise InputError(
            f"{path} must hold one word of at least {MIN_TOKEN_BYTES} ASCII characters: "
            "make it with `openssl rand -hex 32`"
        )
    return token


class BearerToken:
    """Middleware that answers 401 to a request without the token, before its body is read."""

    def __init__(self, app: ASGIApp, token: bytes, open_paths: tuple[str, ...] = ()) -> None:
        self._app = app
        self._token = token
        self._open_paths = open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._admits(scope):
            await self._app(scope, receive, send)
            return
        content = {"error": "unauthorized", "message": "send Authorization: Bearer TOKEN"}
        await JSONResponse(content, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    def _admits(self, scope: Scope) -> bool:
        if scope["path"] in self._open_paths:
            return True
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode("latin-1"), self._token)
        return is_right and scheme.lower() == "bearer"


async def read_body(request: Request, most_bytes: int) -> bytes:
    """Raises a 413 as soon as the body is known to be longer."""
    too_large = HTTPException(413, f"the body is larger than {most_bytes} bytes")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise too_large
    return bytes(body)
