"""Bounds the descriptors and the memory that TCP connections can hold.

ZeroMQ accepts every connection, buffers a whole frame before it has checked any key, and aborts
the process if a local connection arrives when no descriptor is left. So the daemon follows
ZeroMQ's reports of connections, and hangs up on those that hold too much. A connection is

- a **stranger** until its handshake ends. A newcomer is never refused for lack of room, because it
  may be a sensor. The oldest stranger from the host with the most makes way instead. A handshake
  takes milliseconds, so a sensor gets through even a flood from its own address.
- **silent** from then until its first message, which alone tells which key it has. All the silent
  ones together have the allowance of one key.
- **keyed** after that, and counted against its key.

The bytes themselves never pass through here. What a connection holds is what the kernel has
received on it, less what the loop has taken, and that is worked out only when memory has grown.
"""

import logging
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

import zmq
from zmq.utils.monitor import parse_monitor_message

from fusiond import limits
from fusiond.server.protocol.messages import Peer
from fusiond.server.transport import resources
from fusiond.server.transport.tcp import TcpSocket

log = logging.getLogger("fusiond")

_SILENT = ""  # stands for the key of a connection that has sent nothing yet
_CENSUS_SECONDS = 1.0
_GLANCE_SECONDS = 0.02  # between looks at the memory
_GROWTH_BYTES = 24 << 20  # of memory, that is worth finding the cause of
_TRIMS = 3  # censuses that return memory, as ZeroMQ reports a closing before it frees anything
_FAREWELL_SECONDS = 0.2  # for a refusal to be sent before its connection is closed


class Excess(StrEnum):
    """Why the daemon hung up."""

    STRANGERS = "too_many_strangers"
    HANDSHAKE = "oversized_handshake"
    CONNECTIONS = "too_many_connections"
    BYTES = "too_many_bytes"


@dataclass(slots=True, eq=False)
class Connection:
    tcp: TcpSocket | None  # None if it closed before its messages were taken
    key: str | None = None  # None for a stranger
    peer: Peer = ("", b"")
    taken_bytes: int = 0  # as they were on the wire
    refused: bool = False


class _Groups(dict[str, dict[Connection, None]]):
    """Connections by host or by key, the oldest of each first."""

    total = 0

    def add(self, name: str, connection: Connection) -> None:
        self.setdefault(name, {})[connection] = None
        self.total += 1

    def discard(self, name: str, connection: Connection) -> None:
        if connection not in self.get(name, ()):
            return
        del self[name][connection]
        self.total -= 1
        if not self[name]:
            del self[name]

    def largest(self) -> dict[Connection, None]:
        return max(self.values(), key=len)

    def members(self) -> list[Connection]:
        return [connection for group in self.values() for connection in group]


class Connections:
    """The connections of one ROUTER. Call `attend` whenever `reports` is readable, and `review`
    as often as `seconds_until_due` says."""

    def __init__(self, router: zmq.Socket[bytes], per_key: int) -> None:
        self.reports = _reports_of(router)
        self.listening_ports: set[int] = set()
        self.of_peer: dict[Peer, Connection] = {}
        self.closed = Counter(dict.fromkeys(Excess, 0))
        self._unlogged: Counter[Excess] = Counter()
        self.per_key = per_key
        self._of_descriptor: dict[int, Connection] = {}
        self._strangers = _Groups()  # by host
        self._admitted = _Groups()  # by key
        self._refused: list[Connection] = []
        self._other_files = resources.open_files()
        self._memory = resources.Memory()
        self._bytes_at_census = self._memory.resident_bytes()
        self._next_glance = self._next_census = self._next_farewell = 0.0
        self._trims_due = 0

    @property
    def strangers(self) -> int:
        return self._strangers.total

    @property
    def admitted(self) -> int:
        return self._admitted.total

    def close(self) -> None:
        self._memory.close()

    def attend(self) -> None:
        """Follow the connections that have opened and closed."""
        for _ in range(limits.UNSEEN_CONNECTIONS):
            try:
                report = parse_monitor_message(self.reports.recv_multipart(zmq.NOBLOCK))
            except zmq.Again:
                return
            descriptor = int(report["value"])
            self._forget(self._of_descriptor.get(descriptor))
            if report["event"] == zmq.EVENT_ACCEPTED:
                self._welcome(descriptor)

    def identify(self, peer: Peer, descriptor: int) -> Connection:
        """The connection that this peer's first message came on. It is `refused` past a limit."""
        self.attend()
        connection = self._of_descriptor.get(descriptor)
        if connection is None:
            return Connection(None, peer[0], peer)
        if connection.refused:
            return Connection(None, peer[0], peer, refused=True)
        self._leave_group(connection)
        connection.peer = peer
        self.of_peer[peer] = connection
        self._admit(connection, peer[0])
        return connection

    def seconds_until_due(self) -> float:
        return _GLANCE_SECONDS if self._strangers or self._refused else _CENSUS_SECONDS

    def review(self, now: float) -> None:
        """Hang up on those that hold too much memory, and return it to the system."""
        if now < self._next_glance:
            return
        self._next_glance = now + _GLANCE_SECONDS
        self._dismiss_refused(now)
        resident = self._memory.resident_bytes()
        self._bytes_at_census = min(self._bytes_at_census, resident)
        grown = resident > self._bytes_at_census + _GROWTH_BYTES
        if grown or now >= self._next_census:
            self._next_census = now + _CENSUS_SECONDS
            self._check_strangers()
            self._give_back_memory()
            for excess, count in self._unlogged.items():
                log.warning(f"connections closed as {excess}: %d", count)
            self._unlogged.clear()
        if grown:
            self._bytes_at_census = resident
            for group in list(self._admitted.values()):
                self._check_held_bytes(list(group))

    def _welcome(self, descriptor: int) -> None:
        tcp = TcpSocket.accepted(descriptor, self.listening_ports)
        if tcp is None:
            return
        newcomer = Connection(tcp)
        self._of_descriptor[descriptor] = newcomer
        self._strangers.add(tcp.host, newcomer)
        while self._strangers.total > self._room_for_strangers():
            oldest = next(iter(self._strangers.largest()))
            assert oldest.tcp
            if oldest.tcp.traffic().shows_a_valid_key:
                self._leave_group(oldest)
                self._admit(oldest, _SILENT)
            else:
                self._hang_up(oldest, Excess.STRANGERS)

    def _room_for_strangers(self) -> int:
        others = max(self._other_files, limits.RESERVED_FILES)
        free = resources.file_limit() - others - self._admitted.total - limits.UNSEEN_CONNECTIONS
        return min(max(free, limits.FEWEST_STRANGERS), limits.MAX_STRANGERS)

    def _admit(self, connection: Connection, key: str) -> None:
        connection.key = key
        self._admitted.add(key, connection)
        room = resources.file_limit() - limits.RESERVED_FILES - limits.FEWEST_STRANGERS
        if len(self._admitted[key]) > self.per_key:
            crowd = self._admitted[key]
        elif self._admitted.total > room:
            crowd = self._admitted.largest()
        else:
            return
        # A connection at work is worth more than a new one, and a new one more than a mute one.
        if crowd is self._admitted.get(_SILENT):
            self._hang_up(next(iter(crowd)), Excess.CONNECTIONS)
        else:
            self._refuse(next(reversed(crowd)))

    def _refuse(self, connection: Connection) -> None:
        """Leave it open for a moment, so that it can be told why."""
        self._leave_group(connection)
        connection.refused = True
        self.of_peer[connection.peer] = connection
        if len(self._refused) < limits.FEWEST_STRANGERS:
            self._refused.append(connection)
        else:
            self._hang_up(connection, Excess.CONNECTIONS)

    def _dismiss_refused(self, now: float) -> None:
        if not self._refused:
            self._next_farewell = now + _FAREWELL_SECONDS
        elif now >= self._next_farewell:
            for connection in self._refused:
                self._hang_up(connection, Excess.CONNECTIONS)
            self._refused.clear()

    def _check_strangers(self) -> None:
        if not self._strangers:
            return
        self._other_files = resources.open_files() - len(self._of_descriptor)
        for stranger in self._strangers.members():
            assert stranger.tcp
            traffic = stranger.tcp.traffic()
            if traffic.shows_a_valid_key:
                self._leave_group(stranger)
                self._admit(stranger, _SILENT)
            elif traffic.received > limits.HANDSHAKE_BYTES:
                self._hang_up(stranger, Excess.HANDSHAKE)

    def _check_held_bytes(self, of_one_key: list[Connection]) -> None:
        held = {c: c.tcp.traffic().received - c.taken_bytes for c in of_one_key if c.tcp}
        total = sum(held.values())
        for connection in sorted(held, key=held.__getitem__, reverse=True):
            if total <= limits.HELD_BYTES_PER_KEY:
                return
            total -= held[connection]
            self._hang_up(connection, Excess.BYTES)

    def _give_back_memory(self) -> None:
        if self._trims_due:
            self._trims_due -= 1
            self._memory.give_back()

    def _hang_up(self, connection: Connection, excess: Excess) -> None:
        """It stays known by its descriptor until ZeroMQ reports that it has closed."""
        assert connection.tcp
        connection.tcp.hang_up()
        connection.refused = True
        self._leave_group(connection)
        self.closed[excess] += 1
        self._unlogged[excess] += 1

    def _forget(self, connection: Connection | None) -> None:
        if connection and connection.tcp:
            self._leave_group(connection)
            del self._of_descriptor[connection.tcp.descriptor]
            if connection.key is None or connection.refused:
                self._trims_due = _TRIMS

    def _leave_group(self, connection: Connection) -> None:
        assert connection.tcp
        if connection.key is None:
            self._strangers.discard(connection.tcp.host, connection)
        else:
            self._admitted.discard(connection.key, connection)
        if self.of_peer.get(connection.peer) is connection:
            del self.of_peer[connection.peer]


def _reports_of(router: zmq.Socket[bytes]) -> zmq.Socket[bytes]:
    """A socket that tells of each connection as it opens and closes.

    It is also the brake. ZeroMQ's thread waits while this queue is full, so however long the loop
    is busy, no more than UNSEEN_CONNECTIONS are accepted behind its back.
    """
    address = "inproc://connections"
    router.monitor(address, zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
    reports: zmq.Socket[bytes] = router.context.socket(zmq.PAIR)
    reports.rcvhwm = limits.UNSEEN_CONNECTIONS - 1
    reports.connect(address)
    # The queue starts out 1,000 longer than was asked. Setting a length once connected replaces
    # that 1,000.
    reports.rcvhwm = 1
    return reports
