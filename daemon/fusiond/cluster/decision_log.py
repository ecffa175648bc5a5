"""The one log of decisions, which gives readers an order and lockouts a single history.

A partition's group of decisions is appended only if that partition's last message is still the one
that the writer knows. So an old owner and a new one cannot both issue it.

A group that holds a try is judged against every earlier failure, at any door. It is appended only
if the whole log still ends where the writer has read to. Groups with no tries need no such wait.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from fusiond.backend.ages import UNKNOWN
from fusiond.backend.interface import Issued
from fusiond.cluster.bus import ConflictError, gathered
from fusiond.cluster.clock import ClusterClock
from fusiond.cluster.log import StoredMessage
from fusiond.cluster.losses import Losses
from fusiond.cluster.presence import SharedPresence
from fusiond.cluster.records import Announcement, DecisionMessage, read
from fusiond.cluster.shared import SharedLocks
from fusiond.cluster.streams import Streams, UnknownPolicyError
from fusiond.columns.decisions import Decisions
from fusiond.limits import DECISIONS_PER_MESSAGE, NATS_PAYLOAD_BYTES
from fusiond.policy.lockout import Lockout
from fusiond.policy.routes import Routes
from fusiond.policy.schema import Policy
from fusiond.timeline import codec
from fusiond.timeline.entries import public_ids
from fusiond.timeline.lockout import Failures, Lockouts, tries

ROW_BITS = 12  # a position is a message's number, and then the row in its group
SNAPSHOT = "lockouts"
assert DECISIONS_PER_MESSAGE <= 1 << ROW_BITS

_POLL_SECONDS = 0.2  # also the most by which a node that keeps up overstates an age
_SKEW_SECONDS = 1.0  # between the servers' clocks
_PADDED_AT_ONCE = 64


def position_after(seq: int) -> int:
    return ((seq + 1) << ROW_BITS) - 1


def issued_in(
    seq: int, message: DecisionMessage, policies: Callable[[str], Policy], partitions: int
) -> Issued | None:
    if message.decisions is None:
        return None
    decisions = codec.decode_decisions(message.decisions, policies)
    # By id and not by row, so that forgetting some moves none of the others.
    rows = decisions.id // partitions - message.first_id
    return Issued(decisions, (seq << ROW_BITS) + rows, wall_offset=0.0)


async def read_snapshot(streams: Streams) -> tuple[int, Lockouts]:
    """The lockouts as of some message of the log, and its number."""
    snapshot = await streams.meta.get(SNAPSHOT)
    if not snapshot.data:
        return 0, Lockouts()
    seq, table = codec.unseal(snapshot.data)
    return seq, Lockouts({key: Failures(*count) for key, count in table.items()})


async def catch_up(lockouts: Lockouts, streams: Streams, after: int, last: int | None) -> None:
    async for found in streams.decisions.scan(after, last):
        for stored in found:
            _count(lockouts, read(stored.body, DecisionMessage))


def _count(lockouts: Lockouts, message: DecisionMessage) -> None:
    if message.last_id:
        lockouts.update(message.lockouts)
        return
    clear = lockouts.clear_claim if message.is_confirmed else lockouts.clear
    for name in message.lockouts:
        clear(name)


@dataclass(frozen=True, slots=True)
class Heard:
    """A message of the log, on its way to the daemon's loop."""

    seq: int
    issued: Issued | None
    forgot: bool


@dataclass(frozen=True, slots=True)
class LastIssued:
    """A partition's last message in the log."""

    seq: int = 0
    id: int = 0
    time: float = 0.0


class SharedDecisions:
    """Follows the log, and adds to it for this node's partitions."""

    def __init__(
        self,
        streams: Streams,
        locks: SharedLocks,
        clock: ClusterClock,
        losses: Losses,
        on_heard: Callable[[Heard], None],
    ) -> None:
        self._streams = streams
        self._log = streams.decisions
        self._locks = locks
        self._clock = clock
        self._losses = losses
        self._on_heard = on_heard
        self.seq = 0  # heard up to here
        self.heard_time = 0.0  # the stamp on that message, if it was heard in this run
        self.lost_until = 0.0  # the stamp on the last message that it knows to be lost
        self.lockouts = Lockouts()
        self.presence = SharedPresence()
        self._saved = 0
        self._last: dict[int, LastIssued] = {}  # by partition
        self._writing_tries = asyncio.Lock()
        self._verifying = asyncio.Lock()
        self._verified_on: int | None = None  # which connection
        # Where the log ended, and a steady time when it had not gone further. Oldest first.
        self._polls: deque[tuple[int, float]] = deque()
        self.caught_up = clock.steady()  # when it was last known to have heard everything

    async def start(self, heard_before: int, routes: Routes) -> None:
        """`heard_before` is how far this node had got in an earlier run."""
        self.seq, self.lockouts = await read_snapshot(self._streams)
        self.lockouts.adopt(routes)
        began = self._clock.steady()
        last = await self._log.last()
        reached = max(self.seq, heard_before)
        if reached > last:
            await self._repair(reached, self._clock.now())
            last = await self._log.last()
        # With neither, the whole log would be read for counts that nothing has kept.
        if self.seq or any(route.policy.lockout for route in routes):
            await catch_up(self.lockouts, self._streams, self.seq, last)
        self.seq = last
        self._polls.append((last, began))
        self.caught_up = self._clock.steady()

    async def follow(self) -> None:
        """Hear the next few messages, waiting a little for the first."""
        if self._clock.steady() - self._polls[-1][1] >= _POLL_SECONDS:
            await self._poll()
        await self._log.wait(self.seq, self._polls[-1][1] + _POLL_SECONDS - self._clock.steady())
        await self._hear_some()

    async def _poll(self) -> None:
        await self._log.listen()
        began = self._clock.steady()
        heard = self.seq
        last = await self._log.last()
        if last < heard:
            self._verified_on = None
        await self.verify()
        self._polls.append((last, began))

    async def _hear_some(self) -> None:
        try:
            found = await self._log.next_after(self.seq)
        except Exception:
            self._verified_on = None
            raise
        await self.verify()
        for stored in found:
            try:
                self._hear(stored)
            except UnknownPolicyError:
                await self._streams.load_policies()
                self._hear(stored)
        self._drop_polls_before(self.seq + 1)

    def _hear(self, stored: StoredMessage) -> None:
        if stored.seq <= self.seq:
            return
        message = read(stored.body, DecisionMessage)
        self._drop_polls_before(stored.seq)
        issued = issued_in(stored.seq, message, self._streams.policy, self._streams.partitions)
        if issued:
            issued = issued._replace(offset=self._offset(stored, issued.decisions))
        _count(self.lockouts, message)
        if message.announcement:
            self.presence.hear(message.announcement, self._clock.steady())
        self.seq = stored.seq
        self.heard_time = stored.time
        forgot = not (message.last_id or message.announcement or message.is_confirmed)
        self._on_heard(Heard(stored.seq, issued, forgot))

    def _drop_polls_before(self, seq: int) -> None:
        """Leave first the latest poll that did not find this message."""
        while len(self._polls) > 1 and self._polls[1][0] < seq:
            self._polls.popleft()
        self.caught_up = self._polls[0][1]

    def _offset(self, stored: StoredMessage, decisions: Decisions) -> float:
        """See backend/ages.py. The message was stamped after the last poll that did not find it."""
        latest = float(decisions.time.max())
        if latest > stored.time + _SKEW_SECONDS:
            return UNKNOWN  # the servers' clock has stepped back
        return max(max(stored.time, latest) - self.caught_up, self._clock.offset)

    async def verify(self, *, again: bool = False) -> None:
        """Repair the log if it has lost what was heard. A server's restart is what can do that."""
        if not again and self._verified_on == self._streams.bus.connections:
            return
        async with self._verifying:
            connection = self._streams.bus.connections
            seq = self.seq
            heard_time = self.heard_time
            if not await self._log.holds(seq, heard_time):
                await self._repair(seq, heard_time or self._clock.now())
                if self.seq == seq:
                    self.heard_time = 0.0
            self._verified_on = connection

    async def _repair(self, reached: int, written: float) -> None:
        """Readers hold cursors up to `reached`, so no new decision may have a lower position."""
        await self._losses.report("the newest decisions are gone", written)
        self.lost_until = written
        self._last.clear()
        self._saved = 0
        padding = codec.seal(DecisionMessage())
        # Another node may have heard a little more than this one.
        while await self._log.last() < reached + _PADDED_AT_ONCE:
            await gathered(*(self._log.append(padding) for _ in range(_PADDED_AT_ONCE)))

    async def last_issued(self, partition: int) -> LastIssued:
        """Asks the log, since another node may have issued for it."""
        last = LastIssued()
        if stored := await self._log.last_in_topic(str(partition)):
            last = LastIssued(stored.seq, read(stored.body, DecisionMessage).last_id, stored.time)
        self._last[partition] = last
        return last

    async def announce(self, announcement: Announcement) -> None:
        """Where there is no group to carry it."""
        async with self._writing_tries:
            await self._log.append(codec.seal(DecisionMessage(announcement=announcement)))

    async def issue(self, group: Decisions, announcement: Announcement) -> Decisions | None:
        """Once only, whoever else tries. Returns the group as issued, if this call issued it."""
        partition = announcement.partition
        has_tries = len(tries(self._rule_for(group), group)) > 0
        while True:
            await self.verify()
            last = self._last.get(partition) or await self.last_issued(partition)
            if last.id >= group.id[-1]:
                return None
            try:
                if has_tries:
                    return await self._append_tries(group, announcement, last)
                # Or a stream of these could make this node's tries conflict for ever.
                async with self._writing_tries:
                    pass
                return await self._append(group, announcement, last, None)
            except ConflictError:
                self._last.pop(partition, None)
                await self._log.last()  # in case a hint was lost

    def _rule_for(self, group: Decisions) -> Lockout | None:
        return self._streams.policy(group.legend.policy).lockout

    async def _append_tries(
        self, group: Decisions, announcement: Announcement, last: LastIssued
    ) -> Decisions:
        async with self._writing_tries:
            while self.seq < self._log.known:
                await self._hear_some()
            return await self._append(group, announcement, last, self.seq)

    async def _append(
        self, group: Decisions, announcement: Announcement, last: LastIssued, after: int | None
    ) -> Decisions:
        partition = announcement.partition
        first_id = int(group.id[0])
        last_id = int(group.id[-1])
        ids = public_ids(group.id, partition, self._streams.partitions)
        issued = replace(group, id=ids, reason=group.reason.copy())
        self._locks.value.overrule(issued)
        changes = self.lockouts.judge(self._rule_for(group), issued)
        page = codec.encode_decisions(issued)
        message = DecisionMessage(page, first_id, last_id, changes, announcement)
        seq = await self._log.append(
            codec.seal(message), str(partition), after=after, after_in_topic=last.seq
        )
        self._last[partition] = LastIssued(seq, last_id)
        return issued

    def drop_lockouts(self, before: float) -> None:
        while lapsed := self.lockouts.lapsed(before):
            self.lockouts.update(lapsed)

    async def save_snapshot(self) -> None:
        """Of the lockouts, so that a node that starts need not read the whole log."""
        seq = self.seq
        if seq <= self._saved:
            return
        snapshot = codec.seal([seq, dict(self.lockouts.failures)])
        if len(snapshot) < NATS_PAYLOAD_BYTES // 2:
            await self._streams.meta.put(SNAPSHOT, snapshot)
        self._saved = seq
