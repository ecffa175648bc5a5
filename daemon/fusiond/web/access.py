"""Who may see the page, and act on it.

The secret buys a cookie. A browser sends a host's cookies to all of its ports, so the page and its
cookie are kept under a path that cannot be guessed, where no other server on the host is asked.
"""

import hmac
import secrets
from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_COOKIE = "fusiond"
_COOKIE_SECONDS = 90 * 86_400
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Login:
    """With no secret given, it makes one that lasts as long as this process."""

    def __init__(self, secret: bytes | None = None) -> None:
        self._secret = secret or secrets.token_urlsafe(24).encode()
        self._session = self._derived("session")
        self.root = f"/{self._derived('path')[:16]}"

    def _derived(self, purpose: str) -> str:
        return hmac.digest(self._secret, purpose.encode(), "sha256").hex()

    def link(self, url: str) -> str:
        return f"{url.rstrip('/')}/login?{urlencode({'secret': self._secret})}"

    def welcome(self, request: Request, given: str) -> Response | None:
        """None unless that is the secret."""
        if not hmac.compare_digest(given.strip().encode(), self._secret):
            return None
        response = RedirectResponse(f"{self.root}/", 303)
        response.set_cookie(
            _COOKIE,
            self._session,
            max_age=_COOKIE_SECONDS,
            path=self.root,
            secure=request.url.scheme == "https",
            httponly=True,
            samesite="lax",
        )
        return response

    def admits(self, request: Request) -> bool:
        given = request.cookies.get(_COOKIE, "")
        return hmac.compare_digest(given.encode(), self._session.encode())


def is_from_the_page(request: Request) -> bool:
    """A browser says which site sent a form, and no script can change that."""
    origin = request.headers.get("origin", "")
    return origin.partition("://")[2] == request.headers.get("host")


class Headers:
    """Middleware that forbids frames, outside scripts, and copies in the browser's cache."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._app(scope, receive, send_with_headers)
