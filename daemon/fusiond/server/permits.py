"""Tells sensors for how long they may keep an attempt's frames, and send them together.

A permit rides on an ack. It ends before the window's deadline, and until then the window cannot
close without that expert's `end`. Should another sensor of the same expert send `end`, the permit
is recalled first: see holding.py. Before a reload, a `forget` or a stop, the daemon recalls them
all.

A sensor gives its permit back with its next message that does not `renew` it. The backend lets no
window accept while a permit for it is out: see standalone/keepers.py.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fusiond.backend.interface import Backend
from fusiond.backend.senders import SenderId
from fusiond.limits import MAX_PERMITS
from fusiond.server.calm import Calms
from fusiond.server.glance import Glance, PatientRows
from fusiond.server.messages import Peer

_SHORTEST_PERMIT_SECONDS = 0.1


class _Request(NamedTuple):
    rows: PatientRows
    received: float


@dataclass(slots=True)
class _Permit:
    peer: Peer
    expert: str
    attempt: str
    until: float  # after this there is nothing to recall it for
    seq: int  # of the last message that asked for it, or renewed it


class Permits:
    """Times are on the arrival clock."""

    def __init__(self, calms: Calms, backend: Backend) -> None:
        self.suspended = False
        self._calms = calms
        self._backend = backend
        self._requests: dict[Peer, _Request] = {}
        self._out: dict[SenderId, _Permit] = {}
        # By expert and attempt: the holders whom an `end` would have to recall.
        self._holders: dict[str, dict[str, set[SenderId]]] = {}

    def __bool__(self) -> bool:
        """Whether any is out that an `end` would have to recall."""
        return bool(self._holders)

    def request(self, peer: Peer, rows: PatientRows, now: float) -> None:
        if rows.permit is None or rows.ends:
            return
        self._requests[peer] = _Request(rows, now)
        permit = self._out.get((peer[0], rows.sender)) if rows.permit == "renew" else None
        if permit and permit.attempt == rows.attempt and permit.seq + 1 == rows.seq:
            permit.seq = rows.seq

    def forget_requests(self) -> None:
        self._requests.clear()

    def returning(self, positions: Mapping[SenderId, int]) -> list[SenderId]:
        """Of the senders that have got this far, those that keep no frames now."""
        out = self._out
        return [
            sender
            for sender, seq in positions.items()
            if sender not in out or seq > out[sender].seq
        ]

    def take_back(self, senders: Iterable[SenderId]) -> None:
        for sender in senders:
            permit = self._out.pop(sender, None)
            if permit:
                self._unlist(sender, permit)

    def grant(self, peer: Peer, acked: int, now: float) -> dict[str, float]:
        """What to add to this ack, just after the commit."""
        request = self._requests.get(peer)
        if self.suspended or request is None or request.rows.seq != acked:
            return {}
        rows = request.rows
        calm = self._calms.of(peer[0], rows.expert, rows.attempt)
        if calm is None or (calm.unended is not None and rows.expert not in calm.unended):
            return {}
        # The request may have been held, so that no time is left for the sensor to answer.
        if calm.permit_until - now < _SHORTEST_PERMIT_SECONDS or len(self._out) >= MAX_PERMITS:
            return {}
        seconds = calm.permit_until - request.received
        sender = peer[0], rows.sender
        if not self._backend.add_keeper(sender, calm.kept):
            return {}
        self._out[sender] = _Permit(peer, rows.expert, rows.attempt, calm.kept.due, acked)
        if calm.unended is not None:
            self._holders.setdefault(rows.expert, {}).setdefault(rows.attempt, set()).add(sender)
        return {"calm_seconds": seconds, "linger_seconds": calm.linger_seconds}

    def end(self, peer: Peer, message: Glance) -> set[Peer]:
        """This message has `end`. Returns the other peers that may be keeping earlier frames."""
        of_attempt = self._holders.get(message.expert or "", {})
        others: set[Peer] = set()
        for attempt in message.attempts_among(of_attempt):
            for sender in list(of_attempt[attempt]):
                others.add(self._recall(sender))
        return others - {peer}

    def withdraw_all(self) -> set[Peer]:
        """Returns the peers that may be keeping frames, for the caller to recall."""
        return {self._recall(sender) for sender in self._out}

    @property
    def are_all_back(self) -> bool:
        return not self._out

    def trim(self, now: float) -> None:
        self.take_back([sender for sender, permit in self._out.items() if permit.until <= now])

    def _recall(self, sender: SenderId) -> Peer:
        permit = self._out[sender]
        self._unlist(sender, permit)
        self._backend.recall_keeper(sender)
        return permit.peer

    def _unlist(self, sender: SenderId, permit: _Permit) -> None:
        of_attempt = self._holders.get(permit.expert, {})
        holders = of_attempt.get(permit.attempt)
        if holders is None:
            return
        holders.discard(sender)
        if not holders:
            del of_attempt[permit.attempt]
        if not of_attempt:
            del self._holders[permit.expert]
