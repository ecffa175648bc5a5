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
_WEIGHT_OF_LATEST_TURN = 0.25
_MOST_USUAL_STALL_SECONDS = 0.02


class Stalls:
    """How late the sending thread runs, as beside a model that holds the interpreter's lock.

    A permit that is given back late costs the visitor the accept. So a thread that is sometimes
    late gives its permits back sooner, and one that is usually too late for any asks for none.
    """

    def __init__(self) -> None:
        self._usual_seconds = 0.0
        self._worst_seconds = 0.0
        self._noted = 0.0

    def note(self, seconds: float, now: float) -> None:
        """Call it for each turn of the thread."""
        self._usual_seconds += _WEIGHT_OF_LATEST_TURN * (seconds - self._usual_seconds)
        self._worst_seconds = max(seconds, self._worst_lately(now))
        self._noted = now

    @property
    def are_usual(self) -> bool:
        return self._usual_seconds > _MOST_USUAL_STALL_SECONDS

    def allowance(self, now: float) -> float:
        """How many seconds before its end a permit is given back."""
        return _STALLS_ALLOWED_FOR * self._worst_lately(now)

    def _worst_lately(self, now: float) -> float:
        half_lives = max(now - self._noted, 0.0) / _STALL_HALF_LIFE_SECONDS
        return self._worst_seconds * math.pow(0.5, half_lives)


class Permit:
    """One sensor's, for one attempt at a time. Times are on the local clock."""

    def __init__(self, stalls: Stalls) -> None:
        self._stalls = stalls
        self.attempt: str | None = None  # whose frames may be kept just now
        self.is_out = False  # as far as the daemon may know
        self.is_owed = False  # it was dropped, and no message has said so yet
        self._until = -math.inf
        self._linger_seconds = 0.0
        self._longest_seconds = 0.0  # of any permit so far
        # A run of messages asks for one attempt's permit: the first anew, and the rest to renew it.
        self._asked_for: str | None = None  # None between runs
        self._was_granted = False  # at any point in this run
        self._last_ask = 0  # its seq; the ack of any later message shows that the permit is back
        self._sent_at: dict[int, float] = {}  # by seq, of the messages that asked

    def is_futile(self, now: float) -> bool:
        """A machine that is only overloaded must go on asking, or it would have more to send."""
        allowance = self._stalls.allowance(now)
        return self._stalls.are_usual and 0 < self._longest_seconds <= allowance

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
            self._longest_seconds = max(self._longest_seconds, ack["calm_seconds"])
            self._until = sent + ack["calm_seconds"] - self._stalls.allowance(sent)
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

    def send_by(self, rows: Rows, now: float) -> float:
        """When these rows must go, or any captured from now on. Drops a permit that has ended."""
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
