"""The backend of a cluster's node, as the daemon's loop sees it from its own thread."""

import logging
import math
import socket
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress

from fusiond.backend.ages import UNKNOWN, Offsets
from fusiond.backend.clock import Clock
from fusiond.backend.congestion import limit_for, usage_of
from fusiond.backend.interface import Committed, Gauges, Issued, Submission
from fusiond.backend.ledger import Event
from fusiond.backend.locking import ShutOut
from fusiond.backend.senders import Senders
from fusiond.backend.witness import Progress, Witness
from fusiond.cluster.clock import ClusterClock
from fusiond.cluster.decision_log import ROW_BITS, Heard, issued_in, position_after
from fusiond.cluster.gateway import Gateway
from fusiond.cluster.locking import ClusterLocking
from fusiond.cluster.node import Node
from fusiond.cluster.records import DecisionMessage, InboxMessage, read
from fusiond.cluster.streams import Streams
from fusiond.columns.arrays import Floats
from fusiond.config import Config
from fusiond.engine.windows import Present
from fusiond.errors import StoreError

log = logging.getLogger("fusiond")

_CLOCK_MARGIN_SECONDS = 1.0


class ClusterBackend:
    """See `Backend`. A commit only logs its rows. Their decisions are heard later."""

    pace_seconds = 0.02

    def __init__(self, config: Config, clock: Clock) -> None:
        assert config.cluster
        self._clock = ClusterClock(clock)
        self._boot_id = clock.boot_id
        self._heard: deque[Heard] = deque()
        self._offsets = Offsets()
        self.routes = config.routes
        self._senders = Senders((), config.limits.senders_per_key, config.routes)
        self._late_rows = 0
        with ExitStack() as stack:
            self._bell, self._ringer = map(stack.enter_context, socket.socketpair())
            self._bell.setblocking(False)
            self._ringer.setblocking(False)
            self.bell = self._bell.fileno()
            self._streams = Streams(config.cluster)
            stack.callback(self._streams.bus.close)
            self._run = self._streams.bus.run
            self.store_id = self._streams.store_id
            self._gateway = Gateway(self._streams, self._wrote)
            self._witness = stack.enter_context(closing(Witness(config.state_dir)))
            progress = self._witness.read(self.store_id)
            if self._witness.knew_another_store:
                log.error(
                    "these are not the streams that this node last ran on. Unless that was meant, "
                    "JetStream has lost acknowledged data: all decisions, lockouts and locks"
                )
            self._node = Node(config, self._clock, self._streams, self._hear)
            self._view = self._node.view
            self._presence = self._view.decisions.presence
            self._locking = ClusterLocking(self._streams, self._view.locks)
            stack.callback(lambda: self._run(self._node.stop()))
            heard = self._run(self._node.start(progress.reached if progress else 0))
            self._advance_to(heard)
            self._close = stack.pop_all().close

    def close(self) -> None:
        self._close()

    def _hear(self, heard: Heard) -> None:
        """On the bus's thread."""
        self._heard.append(heard)
        with suppress(BlockingIOError):
            self._ringer.send(b"!")

    def _advance_to(self, seq: int) -> None:
        self.last_position = position_after(seq)
        # A node's own disk holds nothing that the cluster needs, so it may be full.
        with suppress(StoreError):
            self._witness.write(Progress(self.store_id, self._boot_id, seq))

    @property
    def healthy(self) -> bool:
        return self._node.failure is None

    @property
    def pruned_position(self) -> int:
        return position_after(self._node.pruned_seq)

    def position(self, key: str, sender: str, seq: int) -> int:
        known = self._senders.position(key, sender)
        if known and seq <= known + 1:
            return known
        # It is new, or has been talking to another node.
        stored = self._run(self._gateway.positions.look_up((key, sender)))
        if stored:
            self._senders.advance({(key, sender): max(stored, known)}, self._clock.steady())
        return max(stored, known)

    def congestion(self, key: str, new_senders: int = 0) -> str | None:
        return self._senders.limit_for(key, new_senders) or limit_for(key, self._node.congested())

    def seconds_until_due(self) -> float:
        return 0.0 if self._heard or self.routes is not self._view.routes else math.inf

    def behind_seconds(self) -> float:
        return self._node.behind_seconds()

    def hand_over(self, key: str, decision_id: int, ticket: str) -> bool:
        return self._run(self._gateway.hand_over(key, decision_id, ticket))

    def retain_keys(self, keys: set[str]) -> None:
        """Partitions follow the shared key file, of which the daemon's is a copy."""

    def commit(self, submission: Submission) -> Committed:
        if submission.positions or submission.parts:
            sent = min(self._clock.from_wall(submission.wall), self._clock.now())
            try:
                self._gateway.submit(submission, self.routes, sent)
            except StoreError as error:
                self._node.failure = str(error)
                raise
            self._senders.advance(submission.positions, self._clock.steady())
        if self.routes is not self._view.routes:
            self._follow_node()
        return self._collect()

    def present(self, route: str, attempts: list[str]) -> Present:
        return self._presence.of(attempts)

    def has_judged(self, attempt: str, acknowledged_by: float) -> bool:
        partition = self._gateway.partition_of(attempt)
        awaited = self._presence.awaited(partition, acknowledged_by)
        if awaited and self._presence.should_ask(partition, awaited):
            self._run(self._gateway.tell_owner(attempt, InboxMessage(asks=True)))
        return awaited is None

    def _wrote(self, partition: int, seq: int) -> None:
        self._presence.wrote(partition, seq, self._clock.steady())

    def end_visit(self, attempt: str, seconds_ago: float) -> None:
        notice = InboxMessage(visit_at=attempt, visit_before=self._clock.now() - seconds_ago)
        self._run(self._gateway.tell_owner(attempt, notice))

    def adopt(self, config: Config) -> None:
        self._run(self._node.adopt(config))
        self._follow_node()

    def _follow_node(self) -> None:
        self.routes = self._view.routes
        self._senders.adopt(self._view.config.limits.senders_per_key, self.routes)

    def _collect(self) -> Committed:
        """What the bus's thread has brought since the last call."""
        view = self._view
        with suppress(BlockingIOError):
            self._bell.recv(1 << 16)
        heard = [self._heard.popleft() for _ in range(len(self._heard))]
        if heard:
            self._advance_to(heard[-1].seq)
        issued = [message.issued for message in heard if message.issued]
        for group in issued:
            self._offsets.note(int(group.positions[0]), group.offset)
        late_rows = view.late_rows - self._late_rows
        self._late_rows += late_rows
        made = [view.made.popleft() for _ in range(len(view.made))]
        return Committed(issued, made, late_rows, any(message.forgot for message in heard))

    def forget(self, claim: str) -> tuple[int, Committed]:
        return self._run(self._streams.close_windows(claim)), self._collect()

    def lock(self, name: str, by: str) -> tuple[bool, Committed]:
        return self._locking.lock(name, by), self._collect()

    def unlock(self, name: str, by: str) -> tuple[bool, Committed]:
        return self._locking.unlock(name, by), self._collect()

    def record(self, event: Event) -> None:
        self._locking.record(event)

    def is_locked(self, name: str) -> bool:
        return self._locking.is_locked(name)

    def confirm(self, claim: str, submission: Submission, event: Event) -> Committed:
        """The record comes first, so that nothing is ever confirmed without one."""
        self.record(event)
        self._run(self._streams.clear_lockout(claim, is_confirmed=True))
        return self.commit(submission)

    def shut_out(self) -> list[ShutOut]:
        return self._locking.shut_out()

    def issued_after(self, position: int) -> Iterator[Issued]:
        streams = self._streams
        first_seq = (position + 1) >> ROW_BITS
        for stored in streams.bus.iterate(streams.decisions.scan(max(first_seq - 1, 0))):
            message = read(stored.body, DecisionMessage)
            issued = issued_in(stored.seq, message, streams.fetch_policy, streams.partitions)
            if issued:
                first = int(issued.positions[0])
                offset = self._offsets.at(first) if first <= self.last_position else UNKNOWN
                yield issued._replace(offset=offset)

    def ages(self, issued: Issued) -> Floats:
        return issued.ages_at(self._clock.steady(), self._view.locks.value)

    def has_reached(self, position: int) -> bool:
        """A reader may come from a node that is ahead of this one."""
        if position <= self.last_position:
            return True
        return position <= position_after(self._run(self._streams.decisions.last()))

    def position_before(self, wall: float) -> int:
        # The time may be a decision's, or may come from this node's own wall clock.
        earliest = min(wall, self._clock.from_wall(wall)) - _CLOCK_MARGIN_SECONDS
        return position_after(self._run(self._streams.decisions.last_before(earliest)))

    def tidy(self) -> bool:
        if self._node.crash:
            raise RuntimeError("the cluster's thread failed") from self._node.crash
        idle = self._senders.idle(self._clock.steady())
        self._senders.drop(idle)
        self._gateway.positions.forget(idle)
        if failure := self._node.failure:
            raise StoreError(failure)
        return False

    def gauges(self) -> Gauges:
        return self._run(self._gauges(len(self._senders)))

    async def _gauges(self, senders: int) -> Gauges:
        """On the bus's thread, which owns the engines."""
        owned = self._node.serving
        engines = [named for partition in owned for named in partition.sequencer.engines.items()]
        by_route: Counter[str] = Counter()
        for route, engine in engines:
            by_route[route] += engine.open_windows()
        return Gauges(
            open_windows=by_route.total(),
            open_windows_by_route=by_route,
            open_bytes=usage_of([engine for _, engine in engines]).bytes,
            overdue_seconds=max((partition.behind_seconds for partition in owned), default=0.0),
            senders=senders,
            store_bytes=self._node.store_bytes,
            nodes=len(self._node.live),
            partitions=tuple(sorted(partition.number for partition in owned)),
            failure=self._node.failure,
        )
