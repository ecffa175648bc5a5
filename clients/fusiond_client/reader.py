"""Reading: what a door controller or a session manager uses."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fusiond_client import reading
from fusiond_client.clock import local_now
from fusiond_client.decision import Decision
from fusiond_client.errors import FusiondError
from fusiond_client.link import Address, Credentials, Endpoints, Link, Message
from fusiond_client.reading import Conversation, Feed, T, deadline_in

if TYPE_CHECKING:
    import asyncio

LOOK_BACK_SECONDS = 60.0
_SLICE_MILLISECONDS = 200  # how soon a waiting call notices `close`
_MOST_REMEMBERED = 100_000


def _run(conversation: Conversation[T]) -> T:
    with closing(conversation):
        try:
            while True:
                socket, milliseconds = next(conversation)
                socket.poll(milliseconds)
        except StopIteration as stop:
            result: T = stop.value
            return result


async def _run_async(conversation: Conversation[T]) -> T:
    import zmq.asyncio  # slow to import, and most readers never need it

    with closing(conversation):
        try:
            while True:
                socket, milliseconds = next(conversation)
                poller = zmq.asyncio.Poller()
                poller.register(socket, zmq.POLLIN)
                await poller.poll(max(milliseconds, 1))
        except StopIteration as stop:
            result: T = stop.value
            return result


def request(
    message: Message,
    endpoint: Endpoints = None,
    *,
    credentials: Credentials = None,
    timeout: float = 5.0,
) -> Message:
    """Send a ping, status or forget message, and return the answer."""
    with closing(Link(Address.of(endpoint, credentials))) as link:
        return _run(reading.ask(link, message, deadline_in(timeout)))


class _Reader:
    def __init__(
        self,
        endpoint: Endpoints = None,
        *,
        prefix: str = "",
        credentials: Credentials = None,
        cursor: str | None = None,
        cursor_file: str | os.PathLike[str] | None = None,
    ) -> None:
        """Reads from now on, or from `cursor`: a saved one, or "oldest".

        A `cursor_file` is kept up to date, and comes before `cursor` once it exists.
        """
        self._address, self._closed = Address.of(endpoint, credentials), False
        self._file = None if cursor_file is None else Path(cursor_file)
        self._saved = self._file and reading.load_cursor(self._file)
        scope = {"prefix": prefix} if prefix else {}
        self._feed = Feed(self._address, scope, self._saved or cursor, local_now())
        self._handed: OrderedDict[str, float] = OrderedDict()  # attempt: its last decision's time
        self._handing, self._lock = threading.Lock(), threading.Lock()

    @property
    def cursor(self) -> str | None:
        """Just after the last decision handed over. None until a daemon has answered."""
        return self._feed.cursor

    @property
    def connected(self) -> bool:
        """Whether a read was answered in the last three seconds."""
        return self._feed.connected

    def _save(self) -> None:
        if self._file and (cursor := self.cursor) and cursor != self._saved:
            reading.save_cursor(self._file, cursor)
            self._saved = cursor

    def _fill(self, feed: Feed, deadline: float) -> Conversation[None]:
        steps = feed.fill(deadline)
        while not self._closed and (step := next(steps, None)):
            yield step[0], min(step[1], _SLICE_MILLISECONDS)
            if feed is self._feed and not self._closed:
                self._save()

    def _read(self, timeout: float | None, most: int | None) -> Conversation[list[Decision]]:
        # The caller has come back for more, so it has dealt with what it got.
        self._save()
        yield from self._fill(feed := self._feed, deadline_in(timeout))
        return [] if self._closed else [feed.take() for _ in range(len(feed.page))[:most]]

    def _wait_for(
        self, attempt: str, timeout: float | None, since: float | None
    ) -> Conversation[Decision]:
        age = LOOK_BACK_SECONDS if since is None else time.time() - since
        feed, deadline = (
            Feed(self._address, {"attempt": attempt}, None, local_now() - age),
            deadline_in(timeout),
        )
        with closing(feed.link):
            while not self._closed:
                yield from self._fill(feed, deadline)
                if feed.page and self._is_new(newest := feed.page[-1]):
                    return newest
                feed.page.clear()
                if local_now() >= deadline:
                    raise TimeoutError(f"no decision in {timeout} s")
        raise FusiondError("this reader is closed")

    def _is_new(self, decision: Decision) -> bool:
        """Where ids are used again, one visitor's accept must not serve the next."""
        with self._handing:
            if self._handed.get(decision.attempt) == decision.time:
                return False
            self._handed[decision.attempt] = decision.time
            if len(self._handed) > _MOST_REMEMBERED:
                self._handed.popitem(last=False)
            return True

    def _close(self, save: bool) -> None:
        if save:
            self._save()
        self._feed.link.close()


class Reader(_Reader):
    """Follows decisions. Safe to call from several threads, which then share them out."""

    def read(self, timeout: float | None = None, *, most: int | None = None) -> list[Decision]:
        """The next decisions as soon as there are any, or none once the timeout is over."""
        deadline = deadline_in(timeout)
        if not self._lock.acquire(timeout=-1 if timeout is None else timeout):
            return []
        try:
            return _run(self._read(deadline - local_now(), most))
        finally:
            self._lock.release()

    def __iter__(self) -> Iterator[Decision]:
        """For as long as the reader is open, through restarts of the daemon."""
        while not self._closed:
            yield from self.read(most=1)

    def wait_for(
        self, attempt: str, timeout: float | None = 10.0, *, since: float | None = None
    ) -> Decision:
        """The attempt's decision, though it came before this call. Raises TimeoutError.

        It looks back to `since`, a `time.time()`, or else a minute, and takes the newest that this
        reader has not returned from here before.
        """
        return _run(self._wait_for(attempt, timeout, since))

    def close(self) -> None:
        self.__exit__(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closed = True
        with self._lock:
            self._close(save=kind is None)


class AsyncReader(_Reader):
    """`Reader` for asyncio. A cancelled call loses no decision."""

    @cached_property
    def _turn(self) -> "asyncio.Lock":
        import asyncio

        return asyncio.Lock()

    async def read(
        self, timeout: float | None = None, *, most: int | None = None
    ) -> list[Decision]:
        async with self._turn:
            return await _run_async(self._read(timeout, most))

    async def __aiter__(self) -> AsyncIterator[Decision]:
        while not self._closed:
            for decision in await self.read(most=1):
                yield decision

    async def wait_for(
        self, attempt: str, timeout: float | None = 10.0, *, since: float | None = None
    ) -> Decision:
        return await _run_async(self._wait_for(attempt, timeout, since))

    async def close(self) -> None:
        await self.__aexit__(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closed = True
        async with self._turn:
            self._close(save=kind is None)
