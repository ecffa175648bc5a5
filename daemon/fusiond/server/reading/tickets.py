"""Which decision, if any, belongs to the person who is at the door now.

Attempt ids are used again, so an attempt's last decision may be the last visitor's. A read with a
ticket gets a decision only if all of this holds:

1. It is the attempt's newest.
2. No other ticket of the same key has had it. This is what keeps a newcomer out when their sensors
   send nothing at all. The same ticket may have it again, so a lost reply costs nothing.
3. The engine says that nobody else has stepped up since. For a sliding window, which knows no
   visits, it was made during the call.
4. The engine can know 3: it has judged the rows that were acknowledged before the read, and after
   a restart the sensors have had a moment to connect again.

The engine accepts a person once for each visit. If that accept is of no use to the caller, the
person would wait at the door for ever, so the visit is ended and they get a new window. That is so
when it expired uncollected, and when it rests on frames from before the caller's `since_seconds`.
"""

import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from fusiond.backend.clock import Clock
from fusiond.backend.interface import Backend
from fusiond.columns.decisions import ACCEPT, Reason
from fusiond.limits import LOOK_BACK_SECONDS, RECONNECT_SECONDS
from fusiond.policy.routes import Route
from fusiond.server.reading.decision_cache import Page, PageCache
from fusiond.server.reading.earlier_run import attempts_between
from fusiond.server.reading.hand_overs import HandOvers
from fusiond.server.reading.newest import NewestDecisions

_OVERSTATED_SECONDS = 0.25  # by how much a cluster may overstate a decision's age
_CAPTURE_DOUBT_SECONDS = 0.5  # a sensor in doubt of the daemon's clock stamps its frames early
_RESTART_SECONDS = 5.0  # how long a restart may take for its last decisions to be found


class _Pending(Enum):
    NOT_YET = auto()


NOT_YET = _Pending.NOT_YET
"""The answer may change with no new decision, so ask again after the next commit."""


@dataclass(frozen=True, slots=True)
class Asker:
    """Times are on the steady clock."""

    key: str
    ticket: str
    asked: float
    called: float  # when the caller began to wait, perhaps with an earlier read
    since: float | None  # evidence from before then is of no use to it


@dataclass(frozen=True, slots=True)
class Visit:
    """An attempt's newest decision. Times are on the steady clock."""

    page: Page
    row: int
    made: float
    began: float  # the earliest evidence behind it
    has_expired: bool
    is_from_before_start: bool  # of this daemon, which has it only from the store

    @property
    def is_accept(self) -> bool:
        return bool(self.page.decisions.outcome[self.row] == ACCEPT)


class Tickets:
    """Applies the rules at the top of this file."""

    def __init__(
        self, backend: Backend, cache: PageCache, hand_overs: HandOvers, clock: Clock
    ) -> None:
        self._backend = backend
        self._cache = cache
        self._hand_overs = hand_overs
        self._clock = clock
        self._newest = NewestDecisions()
        # By key and position: the ticket that has had the decision, and when. Oldest first.
        self._holders: OrderedDict[tuple[str, int], tuple[str, float]] = OrderedDict()
        # By attempt: its newest decision's position when its visit was ended, and when that was.
        self._ended: dict[str, tuple[int | None, float]] = {}
        self.forget_decisions()

    def publish(self, page: Page) -> None:
        now = self._clock.since_boot()
        self._newest.add(page.decisions.attempt, page.issued.positions, now)
        self._newest.trim(now)

    def forget_decisions(self) -> None:
        """The store may hold decisions that were never published here, or may lose some."""
        self._gap_ends = self._backend.last_position
        self._gap_time = self._clock.since_boot()
        self._stored: dict[str, int] | None = None

    def prepare(self) -> None:
        """Somebody is likely to ask soon, and should not have to wait for the index."""
        self._newest.index()

    def trim(self) -> None:
        now = self._clock.since_boot()
        self._newest.trim(now)
        if now > self._gap_time + LOOK_BACK_SECONDS:
            self._stored = {}
        oldest = now - LOOK_BACK_SECONDS
        self._ended = {name: ended for name, ended in self._ended.items() if ended[1] > oldest}
        while self._holders:
            _, handed = next(iter(self._holders.values()))
            if handed > oldest:
                break
            self._holders.popitem(last=False)

    def take(self, attempt: str, asker: Asker) -> Visit | _Pending | None:
        """The decision on the attempt's present visit, which no other ticket of this key gets."""
        route = self._backend.routes.route_of(attempt)
        if route is None:
            return None
        position, published = self.find(attempt)
        visit = None if position is None else self._examine(position, published)
        if asker.since is not None and (visit is None or visit.began < asker.since):
            self._end_visit(attempt, position, route, asker.since)
        if position is None or visit is None:
            return None
        holder, _ = self._holders.get((asker.key, position), (asker.ticket, 0.0))
        if holder != asker.ticket:
            return None
        # In this order, since the engine may catch up between the two.
        is_unsettled = self._is_unsettled(attempt, route, visit, asker)
        if self._is_outdated(attempt, route, visit, asker):
            return None
        if is_unsettled:
            return NOT_YET

        if visit.is_accept and visit.has_expired and not visit.is_from_before_start:
            self._end_visit(attempt, position, route, math.inf)
        decision_id = int(visit.page.decisions.id[visit.row])
        is_live = visit.is_accept and not visit.has_expired
        if is_live and not self._hand_over(asker.key, decision_id, asker.ticket):
            return None
        self._holders.setdefault((asker.key, position), (asker.ticket, self._clock.since_boot()))
        return visit

    def _examine(self, position: int, published: float | None) -> Visit | None:
        located = self._cache.locate(position)
        if located is None:
            return None
        page, row = located
        age = float(self._backend.ages(page.issued)[row])
        made = self._clock.since_boot() - age
        known = made if published is None else published
        # An age may be overstated, and a deadline that passed in an outage is published late.
        made = known if math.isinf(age) else min(known, made + _OVERSTATED_SECONDS)
        opened = made - float(page.issued.window_seconds()[row])
        earliest_age = float(page.decisions.earliest_age[row])
        return Visit(
            page,
            row,
            made=known,
            began=opened - max(earliest_age - _CAPTURE_DOUBT_SECONDS, 0.0),
            has_expired=age >= page.decisions.legend.max_age_seconds,
            is_from_before_start=published is None,
        )

    def _is_outdated(self, attempt: str, route: Route, visit: Visit, asker: Asker) -> bool:
        """Rule 3."""
        decisions = visit.page.decisions
        (first_window,) = self._backend.present(route.name, [attempt]).first_window
        if decisions.window[visit.row] < first_window:
            return True
        goes_on = decisions.reason[visit.row] != Reason.WINDOW_EMPTY
        return route.policy.window.kind == "sliding" and goes_on and visit.made < asker.called

    def _is_unsettled(self, attempt: str, route: Route, visit: Visit, asker: Asker) -> bool:
        """Rule 4, and the engine's own doubt."""
        is_reconnecting = self._clock.since_boot() < self._gap_time + RECONNECT_SECONDS
        if visit.is_from_before_start and visit.made < asker.called and is_reconnecting:
            return True
        if not self._backend.has_judged(attempt, asker.asked):
            return True
        return visit.is_accept and bool(self._backend.present(route.name, [attempt]).in_doubt[0])

    def _end_visit(self, attempt: str, position: int | None, route: Route, before: float) -> None:
        """Once for each decision."""
        ended = self._ended.get(attempt)
        if route.policy.window.visits and (ended is None or ended[0] != position):
            now = self._clock.since_boot()
            self._backend.end_visit(attempt, max(now - before, 0.0))
            self._ended[attempt] = position, now

    def _hand_over(self, key: str, decision_id: int, ticket: str) -> bool:
        """Rule 2 for a live accept, across a cluster's nodes and across restarts."""
        if not self._backend.hand_over(key, decision_id, ticket):
            return False
        return self._hand_overs.take(self._backend.store_id, key, decision_id, ticket)

    def find(self, attempt: str) -> tuple[int | None, float | None]:
        """The position of its newest decision, and when this daemon published that, if it did."""
        position, published = self._newest.of(attempt) or (None, None)
        if position is not None and position > self._gap_ends:
            return position, published
        if self._stored is None:
            self._stored = dict(self._stored_lately())
        stored = self._stored.get(attempt)
        if stored is not None and (position is None or stored > position):
            return stored, None
        return position, published

    def _stored_lately(self) -> Iterator[tuple[str, int]]:
        """The decisions from just before the gap. Older ones have expired in any case."""
        seconds = self._clock.since_boot() - self._gap_time + _RESTART_SECONDS
        longest = max(route.policy.window.max_age_seconds for route in self._backend.routes)
        seconds += min(longest, LOOK_BACK_SECONDS)
        start = self._backend.position_before(self._clock.wall() - seconds)
        return attempts_between(self._backend, start, self._gap_ends)
