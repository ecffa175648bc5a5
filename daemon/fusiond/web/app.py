"""The routes. Each answers with a whole page, so all of it works without the script."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any, ParamSpec, TypeVar
from urllib.parse import parse_qsl, urlencode
from zlib import crc32

import jinja2
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from fusiond.bridges.serving import read_body
from fusiond.columns.decisions import OUTCOMES
from fusiond.config import Settings
from fusiond.errors import InputError, StoreError
from fusiond.text import printable
from fusiond.web.access import Headers, Login, is_from_the_page
from fusiond.web.desk import Desk, GoneError
from fusiond.web.health import ask_daemon
from fusiond.web.visits import Filter
from fusiond_client import FusiondError
from fusiond_client.names import name_key

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Handler = Callable[[Request], Awaitable[Response]]
_FAILURES = (InputError, StoreError, FusiondError, OSError)
_MOST_FORM_BYTES = 16 << 10
_FOLLOW_SECONDS = 2.0
_COLOURS = 6  # of people's initials, in page.css


def page(
    settings: Settings, login: Login, snapshots: Path | None = None, notice: str = ""
) -> Starlette:
    """`notice` stands at the top of every page."""
    own = _Page(Desk(settings, snapshots), login, notice)
    private = [
        Route("/", own.guarded(own.visits)),
        Route("/visits/{id:int}", own.guarded(own.visit)),
        Route("/visits/{id:int}/picture", own.guarded(own.picture)),
        Route("/visits/{id:int}/label", own.guarded(own.label), methods=["POST"]),
        Route("/locks", own.guarded(own.locks), methods=["POST"]),
    ]
    return Starlette(
        routes=[
            Route("/login", own.log_in, methods=["GET", "POST"]),
            Mount("/static", StaticFiles(packages=[("fusiond.web", "static")])),
            Mount(login.root, routes=private),
        ],
        middleware=[Middleware(Headers)],
        exception_handlers=dict.fromkeys([HTTPException, *_FAILURES], own.failed),
        lifespan=own.lifespan,
    )


class _Page:
    def __init__(self, desk: Desk, login: Login, notice: str) -> None:
        self._desk = desk
        self._login = login
        self._thread = ThreadPoolExecutor(1, "desk")
        self._templates = _templates()
        self._notice = notice

    async def _at_desk(self, work: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await asyncio.wrap_future(self._thread.submit(work, *args, **kwargs))

    @asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        following = asyncio.create_task(self._follow())
        yield
        following.cancel()
        await self._at_desk(self._desk.close)
        self._thread.shutdown()

    async def _follow(self) -> None:
        """Even while nobody looks, so that the page opens at once and lets go of the forgotten."""
        while True:
            # Whoever asks for the page meets the same failure, and is told of it.
            with suppress(*_FAILURES):
                while not await self._at_desk(self._desk.catch_up):
                    pass
            await asyncio.sleep(_FOLLOW_SECONDS)

    def guarded(self, handler: _Handler) -> _Handler:
        @functools.wraps(handler)
        async def guard(request: Request) -> Response:
            if not self._login.admits(request):
                raise HTTPException(401)
            if request.method == "POST" and not is_from_the_page(request):
                raise HTTPException(403, "Only this page's own buttons can do that")
            return await handler(request)

        return guard

    def _render(self, name: str, status: int = 200, **values: Any) -> Response:
        """For those who are logged in."""
        template = self._templates.get_template(name)
        html = template.render(root=self._login.root, notice=self._notice, **values)
        return HTMLResponse(html, status)

    def _ask_to_log_in(self, was_wrong: bool) -> Response:
        html = self._templates.get_template("login.html").render(was_wrong=was_wrong)
        return HTMLResponse(html, 401)

    async def log_in(self, request: Request) -> Response:
        given = await _form(request) if request.method == "POST" else request.query_params
        secret = given.get("secret", "")
        return self._login.welcome(request, secret) or self._ask_to_log_in(bool(secret))

    async def failed(self, request: Request, error: Exception) -> Response:
        if not self._login.admits(request):
            return self._ask_to_log_in(was_wrong=False)
        if isinstance(error, HTTPException):
            return self._render("error.html", error.status_code, message=error.detail)
        if isinstance(error, InputError):
            status = 404 if isinstance(error, GoneError) else 400
            return self._render("error.html", status, message=str(error))
        return self._render("error.html", 503, message=str(error))

    async def visits(self, request: Request) -> Response:
        wanted, before = _asked_for(request)
        health = asyncio.create_task(asyncio.to_thread(ask_daemon, self._desk.site.local_endpoint))
        listing = None
        failure = None
        try:
            listing = await self._at_desk(self._desk.listing, wanted, before)
        except _FAILURES as error:
            failure = str(error)
        spellings = {name_key(name): name for name in (listing.people if listing else [])}
        query = {name: value for name, value in request.query_params.items() if value}
        return self._render(
            "visits.html",
            listing=listing,
            failure=failure,
            health=await health,
            wanted=wanted,
            is_filtered=wanted != Filter(),
            before=before,
            spelt=lambda key: spellings.get(key, key),
            address=lambda **changed: self._address(query | changed),
        )

    def _address(self, query: dict[str, Any]) -> str:
        stated = {name: value for name, value in query.items() if value}
        return f"{self._login.root}/?{urlencode(stated)}".removesuffix("?")

    async def visit(self, request: Request) -> Response:
        detail = await self._at_desk(self._desk.detail, request.path_params["id"])
        return self._render("visit.html", detail=detail)

    async def picture(self, request: Request) -> Response:
        content = await self._at_desk(self._desk.picture, request.path_params["id"])
        return Response(content, media_type="image/jpeg")

    async def label(self, request: Request) -> Response:
        form = await _form(request)
        truth, _, subject = form.get("answer", "").partition(":")
        subject = subject or form.get("name", "").strip()
        await self._at_desk(self._desk.label, request.path_params["id"], truth, subject or None)
        return self._back(request)

    async def locks(self, request: Request) -> Response:
        form = await _form(request)
        if "unlock" in form:
            await self._at_desk(self._desk.unlock, form["unlock"])
        else:
            await self._at_desk(self._desk.lock, form.get("lock", ""))
        return self._back(request)

    def _back(self, request: Request) -> Response:
        """To where the form was. The script needs no page, since it refreshes its own."""
        if request.headers.get("accept") == "application/json":
            return Response(status_code=204)
        home = f"{request.headers['origin']}{self._login.root}/"
        came_from = request.headers.get("referer", "")
        return RedirectResponse(came_from if came_from.startswith(home) else home, 303)


async def _form(request: Request) -> dict[str, str]:
    body = await read_body(request, _MOST_FORM_BYTES)
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def _asked_for(request: Request) -> tuple[Filter, int | None]:
    query = request.query_params
    outcome = query.get("outcome", "")
    if outcome not in ("", *OUTCOMES):
        raise InputError(f"The outcome must be one of {', '.join(OUTCOMES)}")
    try:
        day = date.fromisoformat(query["day"]) if query.get("day") else None
        before = int(query["before"]) if query.get("before") else None
    except ValueError:
        raise InputError("The address is damaged: day is YYYY-MM-DD, and before a number") from None
    if day and not 1970 <= day.year < date.max.year:
        raise InputError("No visit can be from that year")
    person = query.get("person", "").strip()
    return Filter(query.get("door", ""), person, outcome, day, "unlabelled" in query), before


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("fusiond.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "printable": printable,
        "day": _day,
        "clock": lambda unix: f"{datetime.fromtimestamp(unix):%H:%M:%S}",
        "ago": _ago,
        "thousands": "{:,}".format,
        "score": "{:.3g}".format,
        "colour": lambda name: crc32(name_key(name).encode()) % _COLOURS,
    }
    return templates


def _day(unix: float) -> str:
    day = date.fromtimestamp(unix)
    named = {0: "Today", 1: "Yesterday"}.get((date.today() - day).days)
    return named or f"{day:%A} {day.day} {day:%B %Y}"


def _ago(unix: float) -> str:
    seconds = time.time() - unix
    for unit, length in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        count = int(seconds // length)
        if count > 0:
            return f"{count} {unit}{'s' if count > 1 else ''} ago"
    return "just now"
