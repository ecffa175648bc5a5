"""Keeping frames back while they cannot matter, so that they go out together.

Only the daemon knows when they could matter. So a message of a few rows asks for a permit, and its
ack may bring one: for so long, this attempt's rows may each wait so long. With no permit, every row
goes at once. The window cannot accept until the permit is given back, which any message does that
does not renew it. The daemon's side is in fusiond/server/permits.py.
"""

import math

from fusiond_client.batching import ATTEMPT_ITEM, CAPTURED_ITEM, EXTRA_ITEM, ROW_ITEMS, Rows
from fusiond_client.link import Message
from fusiond_client.wire import MAX_LINGERING_ROWS

MOST_ITEMS = MAX_LINGERING_ROWS * ROW_ITEMS

_STALL_HALF_LIFE_SECONDS = 30.0
_STALLS_ALLOWED_FOR = 2


class Permit:
    """One sensor's, for one attempt at a time. Times are on the local clock."""

    def __init__(self) -> None:
        self.attempt: str | None = None  # whose frames may be kept just now
        self.is_out = False  # as far as the daemon may know
        self.is_owed = False  # it was dropped, and no message has said so yet
        self._until = -math.inf
        self._linger_seconds = 0.0
        self._asked_for: str | None = None
        self._was_granted = False
        self._last_ask = 0
        self._sent_at: dict[int, float] = {}  # by seq, of the messages that asked
        self._stall_seconds = 0.0
        self._stalled_at = 0.0

    def request_for(self, attempt: str) -> str:
        """What a message of this attempt's frames says in `permit`."""
        return "renew" if attempt == self._asked_for else "new"

    def note_sent(self, seq: int, asked_for: str | None, now: float) -> None:
        """Call it for each message, the first time that it is sent."""
        if asked_for is None or asked_for != self._asked_for:
            self.drop()
            self.is_owed = False
        if asked_for is not None:
            self.is_out = True
            self._asked_for = asked_for
            self._last_ask = seq
            self._sent_at[seq] = now

    def take_ack(self, ack: Message) -> None:
        """Each ack replaces the permit, unless its message went before the last `drop`."""
        acked = ack["ack"]
        if acked > self._last_ask:
            self.is_out = False
        sent = self._sent_at.get(acked)
        if sent is None:
            return
        self._sent_at = {seq: time for seq, time in self._sent_at.items() if seq > acked}
        if "calm_seconds" in ack:
            self.attempt = self._asked_for
            self._was_granted = True
            self._until = sent + ack["calm_seconds"] - _STALLS_ALLOWED_FOR * self._stall_at(sent)
            self._linger_seconds = ack["linger_seconds"]
        elif self._was_granted:
            self.drop()
        elif acked == self._last_ask:
            self.is_out = False
            self._asked_for = None

    def drop(self) -> None:
        self.is_owed |= self._asked_for is not None
        self.attempt = None
        self._asked_for = None
        self._was_granted = False
        self._sent_at.clear()

    def note_stall(self, seconds: float, now: float) -> None:
        """The thread ran this late, as it does beside a model that holds the interpreter's lock.

        It then gives its permits back sooner, since a late one costs the visitor the accept.
        """
        self._stall_seconds = max(seconds, self._stall_at(now))
        self._stalled_at = now

    def _stall_at(self, now: float) -> float:
        half_lives = max(now - self._stalled_at, 0.0) / _STALL_HALF_LIFE_SECONDS
        return self._stall_seconds * math.pow(0.5, half_lives)

    def send_by(self, rows: Rows, now: float) -> float:
        """When these rows must go, or any that are captured from now on."""
        if self.attempt is not None and now >= self._until:
            self.drop()
        if self.attempt is None or len(rows) >= MOST_ITEMS:
            return now
        rows = rows.copy()  # other threads may be adding to it
        if any(attempt != self.attempt for attempt in rows[ATTEMPT_ITEM::ROW_ITEMS]):
            return now
        if any(extra and "end" in extra for extra in rows[EXTRA_ITEM::ROW_ITEMS]):
            return now
        oldest = min([now, *rows[CAPTURED_ITEM::ROW_ITEMS]])
        return min(self._until, oldest + self._linger_seconds)
