"""Reading: what a door controller uses."""

import math
import os
import threading
from collections.abc import AsyncIterator, Coroutine, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from fusiond_client import in_process, values
from fusiond_client.clock import local_now, local_time_of
from fusiond_client.conversation import (
    Conversation,
    Dialler,
    MustBeAwaited,
    deadline_in,
    run,
    run_async,
)
from fusiond_client.cursor_file import CursorFile
from fusiond_client.decision import Decision
from fusiond_client.errors import InvalidValueError
from fusiond_client.feed import OLDEST, Feed
from fusiond_client.link import Address, Credentials, Endpoints, Message
from fusiond_client.visit import VisitWaiter
from fusiond_client.wire import MAX_VISIT_SECONDS

if TYPE_CHECKING:
    import asyncio


class _Reader:
    """What the blocking and the asyncio reader share: all but the waiting."""

    def __init__(
        self,
        endpoint: Endpoints = None,
        *,
        prefix: str = "",
        credentials: Credentials = None,
        cursor: str | None = None,
        cursor_file: str | os.PathLike[str] | None = None,
        observer: bool = False,
        all_doors: bool = False,
    ) -> None:
        """Reads from now on, or from `cursor`: a saved one, or "oldest".

        A `cursor_file` is kept up to date, and comes before `cursor` once it exists. An accept that
        an earlier run may have acted on comes expired, unless this is an `observer`, which shows
        decisions and opens nothing. So does an accept at a door other than the one that `prefix`
        names, unless this is an observer or serves `all_doors`.
        """
        address = Address.of(endpoint, credentials)
        self._process = os.getpid()
        self._file = None if cursor_file is None else CursorFile(Path(cursor_file))
        spent = None
        if self._file is not None:
            cursor = self._file.cursor or cursor
            spent = self._file.spent
        now = local_now()
        # Only a saved cursor says which of the accepts from before this moment were handed over.
        resumed = cursor not in (None, OLDEST) or spent is not None
        scope: Message = {"prefix": prefix} if prefix else {}
        if observer or all_doors:
            scope["all_doors"] = True
        self._dialler = Dialler(address)
        self._feed = Feed(
            self._dialler.connect,
            scope,
            cursor,
            now,
            spent=None if observer else spent,
            trusted_from=-math.inf if resumed or observer else now,
        )
        self._waiter = VisitWaiter(self._dialler.connect)
        self._lock = threading.Lock()

    @property
    def cursor(self) -> str | None:
        """Just after the last decision handed over. None until a daemon has answered."""
        return self._feed.cursor

    @property
    def connected(self) -> bool:
        """Whether a daemon in good health answered a read in the last three seconds."""
        return self._feed.connected

    @property
    def _closed(self) -> bool:
        return self._feed.line.closed

    def _save(self) -> None:
        if self._file is not None:
            self._file.advance(self.cursor)

    def _read(self, deadline: float, most: int | None) -> Conversation[list[Decision]]:
        feed = self._feed
        began = local_now()
        # The caller has come back for more, so it has dealt with what it got.
        while not self._closed:
            self._save()
            if feed.page:
                return self._hand_over(most)
            yield from feed.step(deadline)
            if not feed.page and not self._closed and local_now() >= deadline:
                self._save()
                feed.check_heard(began)
                break
        return []

    def _hand_over(self, most: int | None) -> list[Decision]:
        feed = self._feed
        decisions = list(islice(feed.page, most))
        if self._file is not None:
            accepts = [decision for decision in decisions if decision.accepted]
            if accepts:
                self._file.spend(feed.cursor or OLDEST, accepts[-1].cursor)
        return [feed.take() for _ in decisions]

    def _wait_for(
        self, attempt: object, timeout: float | None, since: float | None
    ) -> Conversation[Decision]:
        in_process.check_not_forked(self._process, "reader")
        if since is not None:
            since = local_time_of(values.number("since", since))
            if not abs(local_now() - since) < MAX_VISIT_SECONDS:
                raise InvalidValueError("since must be the time.time() at which this visit began")
        return self._waiter.wait(values.text("attempt", attempt), timeout, since)

    def _begin_closing(self) -> None:
        self._feed.line.closed = True
        self._waiter.close()

    def _finish_closing(self, save: bool) -> None:
        try:
            if save:
                self._save()
        finally:
            self._feed.line.hang_up()
            self._dialler.close()


def _seconds_until(deadline: float) -> float:
    """In the range that a lock takes."""
    return min(max(deadline - local_now(), 0), threading.TIMEOUT_MAX)


class Reader(_Reader):
    """Follows decisions. Safe to call from several threads, which then share them out.

    To act on whatever is decided at a door::

        with Reader(prefix="door-1/") as reader:
            for decision in reader:
                if decision.accepted:
                    open_the_door()

    To ask about one visit, see `wait_for`.
    """

    def read(self, timeout: float | None = None, *, most: int | None = None) -> list[Decision]:
        """The next decisions as soon as there are any, or none once the timeout is over."""
        in_process.check_not_forked(self._process, "reader")
        deadline = deadline_in(timeout)
        if not self._lock.acquire(timeout=_seconds_until(deadline)):
            return []
        try:
            return run(self._read(deadline, most))
        finally:
            self._lock.release()

    def __iter__(self) -> Iterator[Decision]:
        """For as long as the reader is open, through restarts of the daemon."""
        while not self._closed:
            yield from self.read(most=1)

    def wait_for(
        self, attempt: values.Id, timeout: float | None = 10.0, *, since: float | None = None
    ) -> Decision:
        """The decision on the attempt's present visit, even if it came first. Raises TimeoutError.

        Each decision goes to one call, among all readers with the same key. With `since`, the
        `time.time()` at which the visit began, none is returned that rests on frames which arrived
        earlier, or were captured over half a second earlier.
        """
        return run(self._wait_for(attempt, timeout, since))

    def close(self) -> None:
        self.__exit__(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._process != os.getpid():
            return
        self._begin_closing()
        with self._lock:
            self._finish_closing(save=kind is None)


class AsyncReader(_Reader):
    """`Reader` for asyncio. A cancelled call loses no decision.

    ::

        async with AsyncReader(prefix="door-1/") as reader:
            async for decision in reader:
                if decision.accepted:
                    await open_the_door()
    """

    @cached_property
    def _turn(self) -> "asyncio.Lock":
        import asyncio

        return asyncio.Lock()

    async def read(
        self, timeout: float | None = None, *, most: int | None = None
    ) -> list[Decision]:
        """See `Reader.read`."""
        import asyncio

        in_process.check_not_forked(self._process, "reader")
        deadline = deadline_in(timeout)
        try:
            async with asyncio.timeout(_seconds_until(deadline)):
                await self._turn.acquire()
        except TimeoutError:
            return []
        try:
            return await run_async(self._read(deadline, most))
        finally:
            self._turn.release()

    async def __aiter__(self) -> AsyncIterator[Decision]:
        while not self._closed:
            for decision in await self.read(most=1):
                yield decision

    def wait_for(
        self, attempt: values.Id, timeout: float | None = 10.0, *, since: float | None = None
    ) -> Coroutine[Any, Any, Decision]:
        """See `Reader.wait_for`."""
        return MustBeAwaited(self._decision_on(attempt, timeout, since), "reader.wait_for")

    async def _decision_on(
        self, attempt: values.Id, timeout: float | None, since: float | None
    ) -> Decision:
        return await run_async(self._wait_for(attempt, timeout, since))

    async def close(self) -> None:
        await self.__aexit__(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._process != os.getpid():
            return
        self._begin_closing()
        async with self._turn:
            self._finish_closing(save=kind is None)
