"""`Locking` on JetStream, for a node and for a command alike."""

from fusiond.backend.ledger import Event, this_user, unlocking
from fusiond.backend.locking import ShutOut, list_shut_out
from fusiond.cluster.decision_log import catch_up, read_snapshot
from fusiond.cluster.ledger import ClusterLedger
from fusiond.cluster.shared import SharedLocks, SharedRoutes
from fusiond.cluster.streams import Streams
from fusiond.timeline.lockout import Lockouts
from fusiond.timeline.locks import lock_key


class ClusterLocking(ClusterLedger):
    """For any thread but the bus's. It reads and writes the streams, so needs no running node."""

    def __init__(self, streams: Streams, locks: SharedLocks) -> None:
        super().__init__(streams)
        self._locks = locks

    def lock(self, name: str, by: str | None = None) -> bool:
        self._run(self._streams.migrate())
        now = self._now()
        changed = self._run(self._locks.lock(name, now))
        if changed:
            self.record(Event(now, "lock", by or this_user(), name))
        return changed

    def unlock(self, name: str, by: str | None = None) -> bool:
        self._run(self._streams.migrate())
        self._run(self._locks.refresh())
        since = self._locks.value.since.get(lock_key(name))
        was_locked = self._run(self._locks.unlock(name))
        has_failures = self._run(self._lockouts()).has_failures(name)
        if has_failures:
            self._run(self._streams.clear_lockout(name))
        if was_locked or has_failures:
            self.record(unlocking(name, since, by or this_user(), self._now()))
        return was_locked or has_failures

    def is_locked(self, name: str) -> bool:
        self._run(self._locks.refresh())
        return name in self._locks.value

    def shut_out(self) -> list[ShutOut]:
        self._run(self._locks.refresh())
        return list_shut_out(self._locks.value, self._run(self._lockouts()), self._now(), 0.0)

    def _now(self) -> float:
        """By the servers' clock, which the failures are stamped by."""
        self._run(self._streams.meta.put("clock", b""))
        return self._run(self._streams.meta.get("clock")).time

    async def _lockouts(self) -> Lockouts:
        seq, lockouts = await read_snapshot(self._streams)
        await catch_up(lockouts, self._streams, seq, None)
        routes = SharedRoutes(self._streams)
        await routes.refresh()
        lockouts.adopt(routes.value)
        return lockouts
