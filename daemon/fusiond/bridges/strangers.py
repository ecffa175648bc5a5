"""Turns decisions on windows into what a person wants to be told: one report for each stranger.

The daemon rejects a stranger once for every window that they stay, so that lockout can count. A
member's first window can look just the same. So a visit's first `unknown_person` is held for a
while, and is dropped if somebody is recognised in that visit. The visit's later ones are dropped.
"""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from fusiond.limits import MAX_REMEMBERED_VISITS
from fusiond_client import Decision

_UNKNOWN = "unknown_person"
_ONCE_A_VISIT = (_UNKNOWN, "locked_out")
_RECOGNISED = ("same_visit", "two_visits", "ambiguous", "locked")  # besides an accept


@dataclass(slots=True)
class _Visit:
    number: int
    not_to_report: set[str] = field(default_factory=set)  # reasons


class Strangers:
    """Give it every decision in order, and report what it gives back."""

    def __init__(self, hold_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._hold_seconds = hold_seconds
        self._clock = clock
        # Both are by attempt, oldest first.
        self._visits: OrderedDict[str, _Visit] = OrderedDict()
        self._held: OrderedDict[str, tuple[Decision, float]] = OrderedDict()  # and since when

    @property
    def oldest_held(self) -> Decision | None:
        return next((decision for decision, _ in self._held.values()), None)

    def add(self, decision: Decision) -> list[Decision]:
        # By the decisions' own times, so that a backlog is treated as it would have been live.
        reports = self._release(lambda held, _: abs(decision.time - held.time))
        if decision.visit is None:
            return [*reports, decision]
        attempt = decision.attempt
        visit = self._visits.pop(attempt, None)
        if visit is None or visit.number != decision.visit:
            visit = _Visit(decision.visit)
            if attempt in self._held:
                reports.append(self._held.pop(attempt)[0])
        self._visits[attempt] = visit
        if len(self._visits) > MAX_REMEMBERED_VISITS:
            forgotten, _ = self._visits.popitem(last=False)
            if forgotten in self._held:
                reports.append(self._held.pop(forgotten)[0])
        return [*reports, decision] if self._goes_now(decision, visit) else reports

    def when_caught_up(self) -> list[Decision]:
        """Call it when there is no decision to read."""
        return self._release(lambda _, since: self._clock() - since)

    def _goes_now(self, decision: Decision, visit: _Visit) -> bool:
        if decision.decided == "accept" or decision.reason in _RECOGNISED:
            visit.not_to_report.add(_UNKNOWN)
            self._held.pop(decision.attempt, None)
        if decision.claim is not None or decision.reason not in _ONCE_A_VISIT:
            return True
        if decision.reason in visit.not_to_report:
            return False
        visit.not_to_report.add(decision.reason)
        if decision.reason == _UNKNOWN and self._hold_seconds:
            self._held[decision.attempt] = decision, self._clock()
            return False
        return True

    def _release(self, seconds_held: Callable[[Decision, float], float]) -> list[Decision]:
        released = []
        for decision, since in self._held.values():
            if seconds_held(decision, since) < self._hold_seconds:
                break
            released.append(decision)
        for decision in released:
            del self._held[decision.attempt]
        return released
