"""A JetStream stream as a numbered log.

Messages are fetched by number, so there are no consumers, and nothing is ever redelivered. If the
log has followers, a writer also sends a *hint* with the new number, which spares them polling. A
stream's message cannot be changed, so to `amend` one is to store its new form aside and erase it.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from nats.aio.msg import Msg
from nats.js.api import DiscardPolicy, Header, RawStreamMsg, StreamConfig, StreamState
from nats.js.errors import NotFoundError

from fusiond.cluster.buckets import Bucket, ErasingBucket
from fusiond.cluster.bus import Bus, gathered
from fusiond.errors import StoreError
from fusiond.timeline.codec import seal, unseal

_FETCHED_AT_ONCE = 64
_BYTES_AT_ONCE = 8 << 20


@dataclass(frozen=True, slots=True)
class StoredMessage:
    seq: int
    time: float  # by the stream's leader
    body: bytes


def _stored(message: RawStreamMsg) -> StoredMessage:
    assert message.seq and message.time
    return StoredMessage(message.seq, round(message.time.timestamp(), 6), message.data or b"")


class Log:
    """Messages are numbered from 1. Each has a *topic*, in which an append can be conditional."""

    def __init__(
        self, bus: Bus, name: str, meta: Bucket, amendments: ErasingBucket, *, is_followed: bool
    ) -> None:
        self._bus = bus
        self._is_followed = is_followed
        self.name = name
        self._meta = meta
        self._amendments = amendments
        self._stream = f"{bus.settings.name}_{name}"
        self._prefix = f"{bus.settings.name}.{name}."
        self.known = 0  # the last message that it has heard of
        self._rung = asyncio.Event()
        self._usual_bytes = _BYTES_AT_ONCE // 4
        self.bytes = 0  # as of the last `last`

    async def create(self, max_bytes: int = -1) -> None:
        config = StreamConfig(
            self._stream,
            subjects=[f"{self._prefix}*"],
            allow_direct=True,
            max_bytes=max_bytes,
            discard=DiscardPolicy.NEW,
        )
        await self._bus.create(config)

    async def append(
        self,
        body: bytes,
        topic: str = "all",
        *,
        after: int | None = None,
        after_in_topic: int | None = None,
    ) -> int:
        """Raises ConflictError unless the last message is `after`."""
        wanted = {
            Header.EXPECTED_LAST_SEQUENCE: after,
            Header.EXPECTED_LAST_SUBJECT_SEQUENCE: after_in_topic,
        }
        headers = {
            header.value: str(value) for header, value in wanted.items() if value is not None
        }
        async with self._bus.jetstream() as js:
            seq = (await js.publish(self._prefix + topic, body, headers=headers or None)).seq
        self._ring(seq)
        if self._is_followed:
            await self._bus.hint(self.name, b"%d" % seq)
        return seq

    def _ring(self, seq: int) -> None:
        self.known = max(self.known, seq)
        self._rung.set()

    def wake(self) -> None:
        """Cut short a `wait`."""
        self._rung.set()

    async def _state(self) -> StreamState:
        async with self._bus.jetstream() as js:
            info = await js.stream_info(self._stream)
        # During an election a replica may answer, and it may be behind.
        if info.cluster and info.cluster.replicas and not info.cluster.leader:
            raise StoreError(f"{self._stream} has no leader")
        return info.state

    async def last(self) -> int:
        known_before = self.known
        state = await self._state()
        self.bytes = state.bytes
        went_back = state.last_seq < known_before
        self.known = state.last_seq if went_back else max(self.known, state.last_seq)
        return state.last_seq

    async def holds(self, seq: int, time: float) -> bool:
        """Whether message `seq` is, or was until pruned, the one with this stamp, or 0 for any."""
        if await self.last() < seq:
            return False
        stored = await self.get(seq) if seq and time else None
        return stored is None or stored.time == time

    async def last_in_topic(self, topic: str) -> StoredMessage | None:
        async with self._bus.jetstream() as js:
            with suppress(NotFoundError):
                return _stored(await js.get_last_msg(self._stream, self._prefix + topic))
        return None

    async def floor(self) -> int:
        """Messages up to here are pruned."""
        recorded = int((await self._meta.get(f"floor.{self.name}")).data or 0)
        # The record is ahead of a stream that has lost its tail.
        return min(recorded, await self._before_first())

    async def _before_first(self) -> int:
        return max((await self._state()).first_seq - 1, 0)

    async def get(self, seq: int) -> StoredMessage | None:
        """None if it is pruned. A message that is missing otherwise must never be skipped."""
        async with self._bus.jetstream() as js:
            for direct in (True, False):
                with suppress(NotFoundError):
                    return _stored(await js.get_msg(self._stream, seq, direct=direct))
        if amended := (await self._amendments.get(f"{self.name}.{seq}")).data:
            return StoredMessage(seq, *unseal(amended))
        if seq <= await self._before_first():
            return None
        raise StoreError(f"message {seq} of {self._stream} cannot be found")

    async def _some(self, after: int, last: int) -> tuple[list[StoredMessage], int]:
        """The next few messages, and the number to go on after."""
        fitting = max(_BYTES_AT_ONCE // self._usual_bytes, 1)
        through = min(last, after + fitting, after + _FETCHED_AT_ONCE)
        fetched = await gathered(*map(self.get, range(after + 1, through + 1)))
        found = [stored for stored in fetched if stored]
        self._usual_bytes = max([self._usual_bytes // 2, 1, *(len(s.body) for s in found)])
        if found:
            return found, through
        return [], max(through, await self.floor())

    async def scan(
        self, after: int = 0, last: int | None = None
    ) -> AsyncIterator[list[StoredMessage]]:
        last = await self.last() if last is None else last
        while after < last:
            found, after = await self._some(after, last)
            yield found

    async def listen(self) -> None:
        """To other writers' hints. One may be lost, so a follower also calls `last` at times."""

        async def hinted(message: Msg) -> None:
            self._ring(int(message.data))

        await self._bus.listen(self.name, hinted)

    async def wait(self, after: int, seconds: float) -> None:
        """Until a later message is heard of, for at most so long."""
        if self.known <= after and seconds > 0:
            self._rung.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._rung.wait()

    async def next_after(self, after: int) -> list[StoredMessage]:
        """The next few of the messages that it has heard of."""
        async for found in self.scan(after, self.known):
            if found:
                return found
        return []

    async def last_before(self, time: float) -> int:
        """The number of the last message from before this time, or the floor."""
        low = await self.floor()
        high = await self.last()
        while low < high:
            middle = (low + high + 1) // 2
            stored = await self.get(middle)
            if stored is None or stored.time < time:
                low = middle
            else:
                high = middle - 1
        return low

    async def amend(self, record: StoredMessage, body: bytes) -> None:
        await self._amendments.replace(f"{self.name}.{record.seq}", seal([record.time, body]))
        await self._bus.erase(self._stream, record.seq)

    async def prune(self, expired: float, max_bytes: float, needed: int) -> None:
        """Those from before `expired` or over the size, but none from `needed` on."""
        floor = await self.floor()
        last = await self.last()
        share_over = 1 - max_bytes / max(self.bytes, 1)
        through_by_size = floor + round((last - floor) * share_over)
        through = max(await self.last_before(expired), through_by_size)
        await self.drop(min(through, needed - 1, last))

    async def drop(self, through: int) -> None:
        if through <= await self.floor():
            return
        await self._meta.put(f"floor.{self.name}", b"%d" % through)
        async with self._bus.jetstream() as js:
            await js.purge_stream(self._stream, seq=through + 1)
        for key in await self._amendments.keys(f"{self.name}.*"):
            if int(key.rpartition(".")[2]) <= through:
                await self._amendments.remove(key)
