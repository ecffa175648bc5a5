"""What was decided in the minute before this daemon started, so that no login is judged twice.

Tickets look back less far: they have lost track of who has had which decision.
"""

from collections.abc import Iterator

from fusiond.backend.clock import Clock
from fusiond.backend.interface import DecisionLog
from fusiond.limits import LOOK_BACK_SECONDS, MAX_RECENT_DECISIONS

_SLICES = 12  # the store is read from the newest back, so that the bound ends the reading too


def attempts_between(log: DecisionLog, after: int, last: int) -> Iterator[tuple[str, int]]:
    """Each decision's attempt and position, in whole stored groups."""
    for issued in log.issued_after(after):
        if issued.positions[0] > last:
            return
        yield from zip(issued.decisions.attempt.tolist(), issued.positions.tolist(), strict=True)


class EarlierRun:
    """The store is read only once somebody asks."""

    def __init__(self, log: DecisionLog, clock: Clock) -> None:
        self._log = log
        self._clock = clock
        self._last = log.last_position
        self._ended = clock.since_boot()
        self._newest: dict[str, int] | None = None

    def position_of(self, attempt: str) -> int | None:
        """That of its newest decision."""
        if self._newest is None:
            self._newest = self._read()
        return self._newest.get(attempt)

    def trim(self) -> None:
        if self._clock.since_boot() > self._ended + LOOK_BACK_SECONDS:
            self._newest = {}

    def _read(self) -> dict[str, int]:
        newest: dict[str, int] = {}
        now = self._clock.wall()
        last = self._last
        decisions = 0
        for slices in range(1, _SLICES + 1):
            after = self._log.position_before(now - LOOK_BACK_SECONDS * slices / _SLICES)
            if after < last and decisions < MAX_RECENT_DECISIONS:
                found = list(attempts_between(self._log, after, last))
                newest = dict(found) | newest
                decisions += len(found)
                last = after
        return newest
