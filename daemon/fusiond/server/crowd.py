"""How many senders are at work just now.

With a few, waking and committing for each message costs nobody anything. With hundreds it would
fill the core, and a few milliseconds of patience let each waking and each commit serve several.
"""

import math
from collections.abc import Iterable

from fusiond.backend.senders import SenderId

_COUNTED_SECONDS = 2.5
_FEWEST_IN_A_CROWD = 40
_BEAT_SECONDS_PER_SENDER = 25e-6
_LONGEST_BEAT_SECONDS = 0.012


class Crowd:
    def __init__(self) -> None:
        self.beat_seconds = 0.0  # the loop looks at its sockets no more often than this
        self._senders: set[SenderId] = set()
        self._next_count = -math.inf

    def add(self, senders: Iterable[SenderId]) -> None:
        self._senders.update(senders)

    def count(self, now: float) -> None:
        """Call it several times a second."""
        size = len(self._senders)
        is_due = now >= self._next_count
        beat_seconds = min(size * _BEAT_SECONDS_PER_SENDER, _LONGEST_BEAT_SECONDS)
        if size < _FEWEST_IN_A_CROWD:
            beat_seconds = 0.0
        # A crowd that grows is followed at once, and one that thins only after a whole count.
        if is_due or beat_seconds > self.beat_seconds:
            self.beat_seconds = beat_seconds
        if is_due:
            self._senders.clear()
            self._next_count = now + _COUNTED_SECONDS
