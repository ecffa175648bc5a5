"""How many senders are at work just now.

With a few, waking and committing for each message costs nobody anything. With hundreds it would
fill the core, and a few milliseconds of patience let each waking and each commit serve several.
"""

import math
from collections.abc import Iterable

from fusiond.backend.senders import SenderId
from fusiond.limits import MAX_LINGER_SECONDS

_COUNTED_SECONDS = MAX_LINGER_SECONDS + 0.5  # a sensor that keeps frames still sends this often
_FEWEST_FOR_PATIENCE = 40
_BEAT_SECONDS_PER_SENDER = 25e-6
_LONGEST_BEAT_SECONDS = 0.012
_PATIENCE_SECONDS = 0.02  # less than a frame's time, so that a permit comes before the next frame


class Crowd:
    def __init__(self) -> None:
        self.beat_seconds = 0.0  # the loop looks at its sockets no more often than this
        self._senders: set[SenderId] = set()
        self._next_count = -math.inf

    @property
    def patience_seconds(self) -> float:
        """For a row that has no open window, and says `may_wait`."""
        return _PATIENCE_SECONDS if self.beat_seconds else 0.0

    def add(self, senders: Iterable[SenderId]) -> None:
        self._senders.update(senders)

    def count(self, now: float) -> None:
        """Call it several times a second."""
        size = len(self._senders)
        is_due = now >= self._next_count
        beat_seconds = min(size * _BEAT_SECONDS_PER_SENDER, _LONGEST_BEAT_SECONDS)
        if size < _FEWEST_FOR_PATIENCE:
            beat_seconds = 0.0
        # A crowd that grows is followed at once, and one that thins only after a whole count.
        if is_due or beat_seconds > self.beat_seconds:
            self.beat_seconds = beat_seconds
        if is_due:
            self._senders.clear()
            self._next_count = now + _COUNTED_SECONDS
