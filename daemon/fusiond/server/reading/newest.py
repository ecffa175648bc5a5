"""Each recent attempt's newest decision. Decisions are indexed only once somebody asks."""

from collections import deque
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

from fusiond.columns.arrays import Ints, Objects
from fusiond.limits import LOOK_BACK_SECONDS, MAX_RECENT_DECISIONS

_PAGE_OVERHEAD_DECISIONS = 20
# One table of all the attempts would stall a visitor for tens of milliseconds whenever it grew.
_SHARD_ATTEMPTS = 20_000
_SHARD_SECONDS = 10.0


class _Listing(NamedTuple):
    """What is kept of a page of decisions."""

    attempts: Objects
    positions: Ints
    published: float

    @property
    def size(self) -> int:
        return len(self.positions) + _PAGE_OVERHEAD_DECISIONS


@dataclass(slots=True)
class _Shard:
    """The index of some listings in a row."""

    begun: float
    last_position: int = 0
    newest: dict[str, tuple[int, float]] = field(default_factory=dict)  # position, and published


class NewestDecisions:
    """Times are on the daemon's steady clock."""

    def __init__(self) -> None:
        self._indexed: deque[_Listing] = deque()
        self._waiting: deque[_Listing] = deque()
        self._size = 0
        self._shards: deque[_Shard] = deque()
        self._trimmed_position = -1

    def add(self, attempts: Objects, positions: Ints, now: float) -> None:
        listing = _Listing(attempts, positions, now)
        self._waiting.append(listing)
        self._size += listing.size

    def trim(self, now: float) -> None:
        while self._indexed or self._waiting:
            queue = self._indexed or self._waiting
            if self._size <= MAX_RECENT_DECISIONS and queue[0].published > now - LOOK_BACK_SECONDS:
                break
            oldest = queue.popleft()
            self._size -= oldest.size
            self._trimmed_position = int(oldest.positions[-1])
        while self._shards and self._shards[0].last_position <= self._trimmed_position:
            self._shards.popleft()

    def of(self, attempt: str) -> tuple[int, float] | None:
        """Its position, and when it was published."""
        self.index()
        for shard in reversed(self._shards):
            found = shard.newest.get(attempt)
            if found is not None:
                return found if found[0] > self._trimmed_position else None
        return None

    def index(self) -> None:
        while self._waiting:
            listing = self._waiting.popleft()
            shard = self._shard_for(listing)
            places = zip(listing.positions.tolist(), repeat(listing.published))
            shard.newest.update(zip(listing.attempts.tolist(), places, strict=True))
            shard.last_position = int(listing.positions[-1])
            self._indexed.append(listing)

    def _shard_for(self, listing: _Listing) -> _Shard:
        if self._shards:
            last = self._shards[-1]
            is_recent = listing.published < last.begun + _SHARD_SECONDS
            if is_recent and len(last.newest) < _SHARD_ATTEMPTS:
                return last
        self._shards.append(_Shard(listing.published))
        return self._shards[-1]
