"""JetStream's key-value store. Reads go to the leader, since a replica may be behind."""

from contextlib import suppress
from dataclasses import dataclass

from nats.js.api import Header, KeyValueConfig, StreamConfig
from nats.js.errors import BucketNotFoundError, NotFoundError

from fusiond.cluster.bus import Bus


@dataclass(frozen=True, slots=True)
class Value:
    data: bytes = b""
    revision: int = 0  # 0: there is none
    time: float = 0.0  # the server's stamp


class Bucket:
    def __init__(self, bus: Bus, name: str, lifetime: float | None = None) -> None:
        self._bus = bus
        self._lifetime = lifetime
        self._name = f"{bus.settings.name}_{name}"
        self._stream = f"KV_{self._name}"
        self._prefix = f"$KV.{self._name}."

    async def create(self) -> None:
        async with self._bus.jetstream() as js:
            try:
                await js.key_value(self._name)
            except BucketNotFoundError:
                replicas = self._bus.settings.replicas
                await js.create_key_value(
                    KeyValueConfig(self._name, ttl=self._lifetime, replicas=replicas)
                )

    async def get(self, key: str) -> Value:
        async with self._bus.jetstream() as js:
            with suppress(NotFoundError):
                found = await js.get_last_msg(self._stream, self._prefix + key)
                assert found.seq and found.time
                return Value(found.data or b"", found.seq, found.time.timestamp())
        return Value()

    async def put(self, key: str, data: bytes, revision: int | None = None) -> int:
        """With a revision, only if that is still the key's. Returns the new one."""
        headers = None
        if revision is not None:
            headers = {Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(revision)}
        async with self._bus.jetstream() as js:
            return (await js.publish(self._prefix + key, data, headers=headers)).seq

    async def keys(self, pattern: str = ">") -> list[str]:
        async with self._bus.jetstream() as js:
            info = await js.stream_info(self._stream, self._prefix + pattern)
        return sorted(subject.removeprefix(self._prefix) for subject in info.state.subjects or ())

    async def remove(self, key: str) -> None:
        if revision := (await self.get(key)).revision:
            async with self._bus.jetstream() as js:
                await js.purge_stream(self._stream, subject=self._prefix + key, seq=revision + 1)


class ErasingBucket(Bucket):
    """A value that is replaced is overwritten on the servers' disks.

    An ordinary bucket only drops it, and forbids erasing. One that the first format made stays so.
    """

    async def create(self) -> None:
        await self._bus.create(StreamConfig(self._stream, subjects=[f"{self._prefix}>"]))

    async def replace(self, key: str, data: bytes) -> None:
        old = await self.get(key)
        await self.put(key, data)
        if old.revision:
            await self._bus.erase(self._stream, old.revision)
