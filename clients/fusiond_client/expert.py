"""Publishing: what a sensor script uses."""

import atexit
import logging
import threading
import time as clocks
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

from fusiond_client.batching import ROW_ITEMS
from fusiond_client.clock import local_now
from fusiond_client.courier import Courier
from fusiond_client.errors import BufferFullError, FusiondError, RefusedError, UnreachableError
from fusiond_client.link import Address, Credentials, Endpoints, Link, Message

log = logging.getLogger("fusiond_client")


class Expert:
    """Publishes one expert's observations. Safe to call from several threads.

    A thread of its own batches, sends and resends them. The daemon's refusals are raised by a
    later call, unless `on_error` is given: that is then called in their place, and for a full
    buffer too. With `block`, `publish` waits for room.
    """

    def __init__(
        self,
        name: str,
        endpoint: Endpoints = None,
        *,
        credentials: Credentials = None,
        version: str | None = None,
        buffer: int = 100_000,
        block: bool = False,
        on_error: Callable[[FusiondError], object] | None = None,
    ) -> None:
        self.name = name
        self._buffer, self._block, self._on_error = buffer, block, on_error
        self._error: FusiondError | None = None
        self._error_lock = threading.Lock()
        shared = {"expert": name} | ({} if version is None else {"version": version})
        self._courier = Courier(Link(Address.of(endpoint, credentials)), shared, self._report)
        self._rows = self._courier.rows
        self._courier.start()
        atexit.register(self.close)

    def publish(
        self,
        attempt: str,
        score: float | None = None,
        *,
        claim: str | None = None,
        posterior: Iterable[float] | None = None,
        density: float | None = None,
        quality: float | None = None,
        variance: float | None = None,
        time: float | None = None,
        end: bool = False,
    ) -> None:
        """Queue one observation. `time` is its capture time by `time.time()`, if not just now."""
        captured = local_now() if time is None else local_now() - (clocks.time() - time)
        extra: Message | None = None
        if end or posterior is not None or not (density is quality is variance is None):
            # A copy, since the caller may fill the same array again for the next frame.
            copied = None if posterior is None else list(map(float, posterior))
            given = {
                "posterior": copied,
                "density": density,
                "quality": quality,
                "variance": variance,
            }
            extra = {name: value for name, value in given.items() if value is not None}
            extra |= {"end": True} if end else {}
        courier = self._courier
        if (
            len(self._rows) // ROW_ITEMS + courier.rows_in_flight >= self._buffer
            and not self._make_room()
        ):
            return
        self._rows.extend((captured, attempt, score, claim, extra))
        if courier.asleep:
            courier.wake()
        if self._error:
            self._raise()

    def end(self, attempt: str) -> None:
        """This expert has finished with the attempt."""
        self.publish(attempt, end=True)

    @property
    def pending(self) -> int:
        """Observations that the daemon has not yet acknowledged."""
        return self._courier.pending

    def flush(self, timeout: float | None = 10.0) -> None:
        """Wait until all that was published so far is stored or refused."""
        left = self._courier.settle(timeout)
        self._raise()
        if left:
            raise UnreachableError(
                f"{left} observations are not acknowledged; {self._courier.obstacle}"
            )

    def close(self, timeout: float | None = 10.0) -> None:
        """Flush, and stop. Raises if anything is left undelivered."""
        if self._courier.stopping:
            return
        atexit.unregister(self.close)
        try:
            self.flush(timeout)
        finally:
            self._courier.stop()
            self._buffer = 0  # with no room at all, `publish` finds out at no cost of its own

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.close(10.0 if kind is None else 1.0)
        except FusiondError as error:
            if kind is None:
                raise
            log.warning("%s: %s", self.name, error)

    def _has_room(self, timeout: float | None) -> bool:
        courier = self._courier
        with courier.progress:
            room = courier.progress.wait_for(
                lambda: self.pending < self._buffer or courier.stopping, timeout
            )
        if courier.stopping:
            raise FusiondError("this expert is closed")
        return room

    def _make_room(self) -> bool:
        if self._has_room(None if self._block else 0):
            return True
        error = BufferFullError(f"{self._buffer} observations are waiting for the daemon already")
        if self._on_error is None:
            raise error
        self._on_error(error)
        return False

    def _report(self, error: FusiondError) -> None:
        if self._on_error is not None:
            try:
                self._on_error(error)
            except Exception:
                log.exception("on_error failed")
            return
        with self._error_lock:
            first = self._error
            if isinstance(first, RefusedError) and isinstance(error, RefusedError) and first.count:
                first.count += error.count
            else:
                self._error = error

    def _raise(self) -> None:
        with self._error_lock:
            error, self._error = self._error, None
        if error:
            raise error


async def _in_thread(function: Callable[..., Any], *arguments: object) -> Any:
    import asyncio  # slow to import, and most sensors never need it

    return await asyncio.to_thread(partial(function, *arguments))


class AsyncExpert:
    """`Expert` for asyncio, with the same arguments. No call blocks the event loop."""

    def __init__(
        self,
        name: str,
        endpoint: Endpoints = None,
        *,
        credentials: Credentials = None,
        version: str | None = None,
        buffer: int = 100_000,
        block: bool = False,
        on_error: Callable[[FusiondError], object] | None = None,
    ) -> None:
        self._block = block
        self._expert = Expert(
            name,
            endpoint,
            credentials=credentials,
            version=version,
            buffer=buffer,
            on_error=on_error,
        )

    async def publish(
        self,
        attempt: str,
        score: float | None = None,
        *,
        claim: str | None = None,
        posterior: Iterable[float] | None = None,
        density: float | None = None,
        quality: float | None = None,
        variance: float | None = None,
        time: float | None = None,
        end: bool = False,
    ) -> None:
        while self._block and not self._expert._has_room(0):
            time = clocks.time() if time is None else time
            await _in_thread(self._expert._has_room, 0.2)
        self._expert.publish(
            attempt,
            score,
            claim=claim,
            posterior=posterior,
            density=density,
            quality=quality,
            variance=variance,
            time=time,
            end=end,
        )

    async def end(self, attempt: str) -> None:
        await self.publish(attempt, end=True)

    @property
    def pending(self) -> int:
        return self._expert.pending

    async def flush(self, timeout: float | None = 10.0) -> None:
        await _in_thread(self._expert.flush, timeout)

    async def close(self, timeout: float | None = 10.0) -> None:
        await _in_thread(self._expert.close, timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await _in_thread(self._expert.__exit__, *exception)
