"""JSON over HTTP, from a table of operations that gives both the routes and their description."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from fusiond.bridges.serving import BearerToken, read_body
from fusiond.limits import MAX_REQUEST_BYTES
from fusiond_client import RefusedError, UnreachableError, systemd
from fusiond_client.wire import Code

_DESCRIPTION_PATH = "/openapi.json"
_ALIVE_SECONDS = 1.0
_MEANINGS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "The bridge's key may not do this.",
    409: "The attempt has had another login.",
    413: "The body is too large.",
    422: "A value is wrong, and `message` says which.",
    503: "The daemon did not answer in time. Let nobody in.",
}
_STATUS_OF: dict[str, int] = {
    Code.MALFORMED: 400,
    Code.FORBIDDEN: 403,
    Code.ATTEMPT_USED: 409,
    Code.TOO_LARGE: 413,
    Code.BUSY: 503,
    Code.UNAVAILABLE: 503,
}


class Problem(msgspec.Struct):
    error: str
    message: str


@dataclass(frozen=True)
class Operation:
    """A POST. The two types describe it, and `body` checks what is sent too."""

    path: str
    summary: str
    body: type
    answer: type
    handle: Callable[[Any], Awaitable[bytes]]  # from a `body` to JSON


def application(operations: Sequence[Operation], token: bytes) -> Starlette:
    description = describe(operations)

    async def get_description(_: Request) -> Response:
        return JSONResponse(description)

    routes = [Route(own.path, partial(_respond, own), methods=["POST"]) for own in operations]
    return Starlette(
        routes=[*routes, Route(_DESCRIPTION_PATH, get_description)],
        middleware=[Middleware(BearerToken, token, (_DESCRIPTION_PATH,))],
        lifespan=_telling_systemd,
    )


async def _respond(operation: Operation, request: Request) -> Response:
    try:
        body = _decoded(await read_body(request, MAX_REQUEST_BYTES), operation.body)
        return Response(await operation.handle(body), media_type="application/json")
    except HTTPException as error:
        return _problem(Code.TOO_LARGE, error.detail)
    except ClientDisconnect:
        return _problem(Code.MALFORMED, "the body was cut short")
    except RefusedError as error:
        return _problem(error.code, error.message)
    except UnreachableError as error:
        return _problem(Code.UNAVAILABLE, str(error))


def _decoded(body: bytes, kind: type) -> Any:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        raise RefusedError(Code.BAD_VALUE, str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RefusedError(Code.MALFORMED, str(error)) from None


def _problem(code: str, message: str) -> Response:
    content = msgspec.json.encode(Problem(code, message))
    return Response(content, _STATUS_OF.get(code, 422), media_type="application/json")


@asynccontextmanager
async def _telling_systemd(_: Starlette) -> AsyncIterator[None]:
    async def beat() -> None:
        while True:
            systemd.alive()
            await asyncio.sleep(_ALIVE_SECONDS)

    task = asyncio.create_task(beat())
    yield
    task.cancel()


def describe(operations: Sequence[Operation]) -> dict[str, Any]:
    """In OpenAPI 3.1."""
    kinds = [Problem, *(kind for own in operations for kind in (own.body, own.answer))]
    references, schemas = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    content = {
        kind: {"content": {"application/json": {"schema": reference}}}
        for kind, reference in zip(kinds, references, strict=True)
    }
    problems = {str(n): {"description": why} | content[Problem] for n, why in _MEANINGS.items()}

    def post(own: Operation) -> dict[str, Any]:
        return {
            "operationId": own.path.rpartition("/")[2],
            "summary": own.summary,
            "requestBody": {"required": True} | content[own.body],
            "responses": {"200": {"description": "The answer."} | content[own.answer]} | problems,
        }

    return {
        "openapi": "3.1.0",
        "info": {"title": "fusiond", "version": version("fusiond")},
        "paths": {own.path: {"post": post(own)} for own in operations},
        "security": [{"token": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
