"""Publishing: what a sensor script uses."""

import os
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

from fusiond_client import in_process, values
from fusiond_client.batching import ROW_ITEMS, Block, block_of_columns
from fusiond_client.clock import local_now, local_time_of
from fusiond_client.delivery import Delivery, deliveries, log
from fusiond_client.errors import BufferFullError, FusiondError, RefusedError, UnreachableError
from fusiond_client.link import Address, Credentials, Endpoints, Link, Message
from fusiond_client.values import Candidates, Id, Number, Posterior
from fusiond_client.wire import MAX_BATCH_LENGTH

Numbers = Number | Iterable[Number | None] | None


class Expert:
    """Publishes one expert's observations. Safe to call from several threads.

    ::

        with Expert("face") as face:
            for frame in frames:
                face.publish("door-1/8841", match(frame), claim="ann")
            face.end("door-1/8841")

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
        self.name = values.text("name", name)
        self.version = None if version is None else values.text("version", version)
        self._block = block
        self._on_error = on_error
        self._error: FusiondError | None = None
        self._error_lock = threading.Lock()
        self._process = os.getpid()
        self._closed = False
        shared = {"expert": self.name}
        if self.version is not None:
            shared["version"] = self.version
        link = Link(Address.of(endpoint, credentials))
        self._delivery = Delivery(link, shared, buffer, self._report)
        self._rows = self._delivery.rows
        deliveries.add(self._delivery)
        self._delivery.start()
        self._cancel_exit_hook = in_process.at_exit(self.close)

    def publish(
        self,
        attempt: Id,
        score: Number | None = None,
        *,
        claim: Id | None = None,
        candidates: Candidates | None = None,
        gallery: Number | None = None,
        posterior: Posterior | None = None,
        classes: Iterable[object] | None = None,
        density: Number | None = None,
        quality: Number | None = None,
        variance: Number | None = None,
        time: Number | None = None,
        end: bool = False,
    ) -> None:
        """Queue one observation. `time` is its capture time by `time.time()`, if not just now.

        A matcher gives a `score`, or its best `candidates` out of a `gallery` of so many people.
        A badge reader gives only a `claim`::

            face.publish("door-1", candidates={"ann": 0.71, "bo": 0.33}, gallery=250)
            badge.publish("door-1", claim="ann")

        The values are copied at once. Raises InvalidValueError for one of the wrong kind.
        """
        now = local_now()
        captured = now if time is None else local_time_of(values.number("time", time))
        # The usual types are tested here, since a call would cost as much as all the rest.
        if type(attempt) is not str:
            attempt = values.text("attempt", attempt)
        if type(score) is not float and score is not None:
            score = values.number("score", score)
        if claim is not None and type(claim) is not str:
            claim = values.text("claim", claim)
        extra = None
        unqualified = density is None and quality is None and variance is None
        if end is not False or posterior is not None or not unqualified:
            extra = _rarer_fields(posterior, classes, density, quality, variance, end)
        if candidates is not None or gallery is not None:
            extra = (extra or {}) | _list_fields(candidates, gallery)
        self._queue(now, captured, attempt, score, claim, extra)

    def _queue(
        self,
        now: float,
        captured: float,
        attempt: str,
        score: float | None,
        claim: str | None,
        extra: Message | None,
    ) -> None:
        delivery = self._delivery
        items = len(self._rows)
        full = items // ROW_ITEMS + delivery.rows_in_blocks >= delivery.capacity
        if full and not self._make_room(1):
            return
        self._rows.extend((captured, attempt, score, claim, extra))
        if items >= delivery.most_delayed_items:
            may_wait = False
        elif extra is None:
            is_badge = score is None
            may_wait = not is_badge and delivery.cadence.may_wait(
                attempt, claim, None, now, captured
            )
        else:
            cadence = delivery.cadence
            leader = cadence.leader(extra["candidates"]) if "candidates" in extra else None
            may_wait = cadence.may_wait(attempt, claim, leader, now, captured)
            if "end" in extra:
                cadence.end(attempt)
                may_wait = False
        if not may_wait:
            delivery.urgent = True
        if delivery.asleep and not (may_wait and delivery.dozing):
            delivery.wake()
        if self._error:
            self._raise()

    def publish_many(
        self,
        attempt: Id | Iterable[Id],
        score: Numbers = None,
        *,
        claim: Id | Iterable[Id | None] | None = None,
        candidates: Iterable[Candidates | None] | Candidates | None = None,
        gallery: Numbers = None,
        posterior: Iterable[Iterable[Number] | None] | None = None,
        classes: Iterable[object] | None = None,
        density: Numbers = None,
        quality: Numbers = None,
        variance: Numbers = None,
        time: Number | Iterable[Number] | None = None,
        end: bool | Iterable[bool] | None = None,
    ) -> None:
        """Queue many observations, from lists or arrays. It is far cheaper than a call for each.

        Each argument is a column, or one value for all rows. `posterior` is rows by classes, and
        `classes` names its columns. `candidates` has a list for each row. In a column, None leaves
        a row's field out::

            face.publish_many(["a", "a", "b"], scores, claim="ann", end=[False, True, True])

        With no room for all the rows, none is taken, unless the expert was made with `block`.
        """
        numbers = {"score": score, "density": density, "quality": quality, "variance": variance}
        block = block_of_columns(
            attempt, claim, end, numbers, posterior, classes, time, candidates, gallery
        )
        self._publish_block(block)

    def _publish_block(self, block: Block) -> None:
        parts = block.parts(MAX_BATCH_LENGTH) if len(block) else []
        if self._block:
            for part in parts:
                self._make_room(1)
                self._delivery.add([part])
        elif self._make_room(len(block)):
            self._delivery.add(parts)
        self._raise()

    def end(self, attempt: Id) -> None:
        """This expert has finished with the attempt."""
        self.publish(attempt, end=True)

    @property
    def pending(self) -> int:
        """Observations that the daemon has not yet acknowledged."""
        in_process.check_not_forked(self._process, "expert")
        return self._delivery.pending

    def flush(self, timeout: float | None = 10.0) -> None:
        """Wait until all that was published so far is stored or refused."""
        in_process.check_not_forked(self._process, "expert")
        left = self._delivery.settle(timeout)
        self._check_thread()
        self._raise()
        if left:
            raise UnreachableError(
                f"{left} observations are not acknowledged; {self._delivery.obstacle}"
            )

    def close(self, timeout: float | None = 10.0) -> None:
        """Flush, and stop. Raises if anything is left undelivered."""
        # After a fork, what is queued is the parent's to deliver.
        if self._closed or self._process != os.getpid():
            return
        self._closed = True
        self._cancel_exit_hook()
        try:
            self.flush(timeout)
        finally:
            self._delivery.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.close(10.0 if kind is None else 1.0)
        except FusiondError as error:
            if kind is None:
                raise
            log.warning("%s: %s", self.name, error)

    def _check_thread(self) -> None:
        failure = self._delivery.failure
        if failure is not None:
            raise FusiondError(f"this expert's sending thread failed: {failure!r}") from failure

    def _has_room(self, rows: int, timeout: float | None) -> bool:
        in_process.check_not_forked(self._process, "expert")
        delivery = self._delivery
        with delivery.progress:
            room = delivery.progress.wait_for(
                lambda: delivery.pending + rows <= delivery.capacity or delivery.stopping, timeout
            )
        self._check_thread()
        if delivery.stopping:
            raise FusiondError("this expert is closed")
        return room

    def _make_room(self, rows: int) -> bool:
        if self._has_room(rows, None if self._block else 0):
            return True
        error = BufferFullError(
            f"{self.pending} observations are waiting for the daemon, and a buffer of "
            f"{self._delivery.capacity} has no room for {rows} more"
        )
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
            error = self._error
            self._error = None
        if error:
            raise error


def _rarer_fields(
    posterior: Posterior | None,
    classes: Iterable[object] | None,
    density: Number | None,
    quality: Number | None,
    variance: Number | None,
    end: bool,
) -> Message:
    extra: Message = {}
    if posterior is not None:
        extra["posterior"], extra["classes"] = values.posterior(posterior, classes)
    if density is not None:
        extra["density"] = values.number("density", density)
    if quality is not None:
        extra["quality"] = values.number("quality", quality)
    if variance is not None:
        extra["variance"] = values.number("variance", variance)
    if end is True or values.flag("end", end):
        extra["end"] = True
    return extra


def _list_fields(candidates: Candidates | None, gallery: Number | None) -> Message:
    scores, size = values.candidate_list(candidates, gallery)
    return {"candidates": scores, "gallery": size}


async def _in_thread(function: Callable[..., Any], *arguments: object) -> Any:
    import asyncio  # slow to import, and most sensors never need it

    return await asyncio.to_thread(partial(function, *arguments))


class AsyncExpert:
    """`Expert` for asyncio, with the same arguments. No call blocks the event loop.

    ::

        async with AsyncExpert("face") as face:
            await face.publish("door-1/8841", 0.93, claim="ann", end=True)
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
        self._block = block
        self._buffer = buffer
        self._expert = Expert(
            name,
            endpoint,
            credentials=credentials,
            version=version,
            buffer=buffer,
            on_error=on_error,
        )
        self.version = self._expert.version

    async def publish(
        self,
        attempt: Id,
        score: Number | None = None,
        *,
        claim: Id | None = None,
        candidates: Candidates | None = None,
        gallery: Number | None = None,
        posterior: Posterior | None = None,
        classes: Iterable[object] | None = None,
        density: Number | None = None,
        quality: Number | None = None,
        variance: Number | None = None,
        time: Number | None = None,
        end: bool = False,
    ) -> None:
        # Copied before any wait, during which another task may fill the same buffer again.
        extra = _rarer_fields(posterior, classes, density, quality, variance, end)
        if candidates is not None or gallery is not None:
            extra |= _list_fields(candidates, gallery)
        row = (
            local_now() if time is None else local_time_of(values.number("time", time)),
            values.text("attempt", attempt),
            None if score is None else values.number("score", score),
            None if claim is None else values.text("claim", claim),
            extra or None,
        )
        await self._await_room(1)
        self._expert._queue(local_now(), *row)

    async def publish_many(
        self,
        attempt: Id | Iterable[Id],
        score: Numbers = None,
        *,
        claim: Id | Iterable[Id | None] | None = None,
        candidates: Iterable[Candidates | None] | Candidates | None = None,
        gallery: Numbers = None,
        posterior: Iterable[Iterable[Number] | None] | None = None,
        classes: Iterable[object] | None = None,
        density: Numbers = None,
        quality: Numbers = None,
        variance: Numbers = None,
        time: Number | Iterable[Number] | None = None,
        end: bool | Iterable[bool] | None = None,
    ) -> None:
        """See `Expert.publish_many`."""
        numbers = {"score": score, "density": density, "quality": quality, "variance": variance}
        block = block_of_columns(
            attempt, claim, end, numbers, posterior, classes, time, candidates, gallery
        )
        if not self._block:
            self._expert._publish_block(block)
            return
        for part in block.parts(min(MAX_BATCH_LENGTH, self._buffer)):
            await self._await_room(len(part))
            self._expert._publish_block(part)

    async def _await_room(self, rows: int) -> None:
        while self._block and not self._expert._has_room(rows, 0):
            await _in_thread(self._expert._has_room, rows, 0.2)

    async def end(self, attempt: Id) -> None:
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
