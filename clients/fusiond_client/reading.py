"""The conversations of a reader, written once for blocking and asyncio callers.

Each is a generator. It yields a socket and how many milliseconds to wait on it, at most.
"""

import math
from collections import deque
from collections.abc import Generator
from itertools import count
from pathlib import Path
from typing import TypeVar

import zmq

from fusiond_client.clock import local_now
from fusiond_client.decision import Decision
from fusiond_client.errors import FusiondError, RefusedError, UnreachableError
from fusiond_client.link import Address, Link, Message
from fusiond_client.wire import Code

T = TypeVar("T")
Conversation = Generator[tuple[zmq.Socket[bytes], int], None, T]

OLDEST = "oldest"
_WAIT_SECONDS = 1.0
_PING_SECONDS = 2.0
_RETRY_SECONDS = 0.1
_SILENT_SECONDS = 3.0  # past this, a timeout means a missing daemon and not a quiet one


def deadline_in(timeout: float | None) -> float:
    return math.inf if timeout is None else local_now() + timeout


def _pause(link: Link, until: float) -> Conversation[None]:
    yield link.socket, math.ceil(max(until - local_now(), 0) * 1000)


def ask(link: Link, message: Message, deadline: float) -> Conversation[Message]:
    """For a request that is safe to repeat."""
    while local_now() < deadline:
        link.send(message)
        give_up = min(deadline, local_now() + link.patience + _WAIT_SECONDS)
        while local_now() < give_up:
            yield from _pause(link, give_up)
            while (reply := link.receive()) is not None:
                if "error" in reply:
                    raise RefusedError(reply["error"], reply["message"])
                if "pong" not in reply or "ping" in message:
                    return reply
        link.move_on()
    raise UnreachableError(link.address.silence)


class Feed:
    """Decisions in order, from a cursor or else from a moment on the local clock."""

    def __init__(self, address: Address, scope: Message, cursor: str | None, since: float) -> None:
        self.link, self._scope, self._since = Link(address), scope, since
        self.page: deque[Decision] = deque()
        start, _, last = (cursor or "").partition("+")
        # Where the page began and ends, and the last of its decisions that was handed over.
        self._start, self._next, self._last = start, start, last
        self._tags, self._tag = count(1), 0  # 0: no read is out
        self._heard = self._asked = local_now()
        self._retry_at, self._answered = 0.0, False

    @property
    def cursor(self) -> str | None:
        start = self._start if self.page else self._next
        return (f"{start}+{self._last}" if self._last else start) or None

    @property
    def connected(self) -> bool:
        return self._answered and local_now() - self._heard < _SILENT_SECONDS

    def take(self) -> Decision:
        decision = self.page.popleft()
        self._last = str(decision.id) if self.page else ""
        return decision

    def fill(self, deadline: float) -> Conversation[None]:
        """Until there is a page or the deadline has come."""
        link, began = self.link, local_now()
        self._drain()
        while not self.page:
            now = local_now()
            due = self._asked + link.patience + (_WAIT_SECONDS if self._tag else 0)
            if link.ready and not self._tag:
                due = self._retry_at
                if now >= due:
                    self._ask()
                    continue
            elif now >= due:
                link.move_on()
                self._tag, self._asked = 0, now
                continue
            yield from _pause(link, min(due, deadline))
            self._drain()
            if not self.page and local_now() >= deadline:
                if local_now() - max(self._heard, began) >= _SILENT_SECONDS:
                    raise UnreachableError(link.address.silence)
                return

    def _ask(self) -> None:
        if not self._next:
            self._next = f"@{self._since + self.link.clock.least:.6f}"
        start: Message = {"after": 0 if self._next == OLDEST else self._next}
        if self._next.startswith("@"):
            start = {"since": max(float(self._next[1:]), 0.0)}
        self._tag, self._asked = next(self._tags), local_now()
        if self._asked - self.link.pinged > _PING_SECONDS:
            self.link.ping()
        self.link.send(
            {"read": self._scope | start | {"wait_seconds": _WAIT_SECONDS, "tag": self._tag}}
        )

    def _drain(self) -> None:
        while not self.page and (reply := self.link.receive()) is not None:
            if (code := reply.get("error")) in (Code.BUSY, Code.UNAVAILABLE):
                self._tag, self._retry_at = 0, local_now() + _RETRY_SECONDS
                if code == Code.UNAVAILABLE and len(self.link.address.endpoints) > 1:
                    self.link.move_on()
                    self._asked = local_now()
            elif code:
                self._tag = 0
                raise RefusedError(code, reply["message"])
            elif reply.get("tag") == self._tag:
                self._heard, self._answered = local_now(), True
                self._take_page(reply)

    def _take_page(self, reply: Message) -> None:
        records = reply["decisions"]
        ids = [str(record["id"]) for record in records] if self._last else []
        if self._last in ids:
            records = records[ids.index(self._last) + 1 :]
        self.page.extend(Decision.of(record, self.link.clock.most) for record in records)
        self._start, self._next, self._tag = self._next, reply["next"], 0
        self._last = self._last if self.page else ""


def load_cursor(path: Path) -> str | None:
    try:
        return path.read_text().strip() or None
    except FileNotFoundError:
        return None
    except (OSError, UnicodeDecodeError) as error:
        raise FusiondError(f"{path} cannot be read: {error}") from None


def save_cursor(path: Path, cursor: str) -> None:
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(cursor)
    draft.replace(path)
