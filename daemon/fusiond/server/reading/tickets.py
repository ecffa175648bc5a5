"""Which decision, if any, belongs to the person who is at the door now.

Attempt ids are used again, so an attempt's last decision may be the last visitor's. A read with a
ticket gets a decision only if all of this holds:

1. It is the attempt's newest.
2. No other ticket of the same key has had it. This is what keeps a newcomer out when their sensors
   send nothing at all. The same ticket may have it again, so a lost reply costs nothing.
3. The attempt's rows show no newer visit, and no newer window. Late rows count here: a newcomer's
   are late during the cooldown, and then no decision covers them. Rows that still show an accepted
   person are no new visit, since the engine will not accept them again while they stand there.
4. This daemon can know 3. Rows are held in memory, so a decision from before its start is given
   only if it was made during the caller's visit, which the caller says with `within_seconds`.

The engine accepts a person once for each visit. If that accept is of no use to the caller, the
person would wait at the door for ever, so the visit is ended and they get a new window. That is so
when it expired uncollected, and when it rests on frames from before the caller's `since_seconds`.
"""

import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass

from fusiond.backend.clock import Clock
from fusiond.backend.interface import Backend, RoutedRows
from fusiond.columns.decisions import ACCEPT, Reason
from fusiond.limits import LOOK_BACK_SECONDS
from fusiond.policy.schema import Window
from fusiond.server.reading.decision_cache import Page, PageCache
from fusiond.server.reading.hand_overs import HandOvers
from fusiond.server.reading.newest import NewestDecisions
from fusiond.server.reading.recent_rows import RecentRows, Row
from fusiond.server.reading.succession import Decided, is_superseded

_ROUNDING_SECONDS = 1e-5
_OVERSTATED_SECONDS = 0.25  # by how much a cluster may overstate a decision's age
_CAPTURE_DOUBT_SECONDS = 0.5  # a sensor in doubt of the daemon's clock stamps its frames early
_RESTART_SECONDS = 5.0  # how long a restart may take for its last decisions to be found


@dataclass(frozen=True, slots=True)
class Asker:
    key: str
    ticket: str
    within_seconds: float
    since: float | None  # on the steady clock; evidence from before then is of no use to it


@dataclass(frozen=True, slots=True)
class Visit:
    page: Page
    row: int
    began: float  # the earliest evidence behind the decision, on the steady clock


@dataclass(frozen=True, slots=True)
class _Last:
    """An attempt's newest decision, and the rows around it. Times are on the steady clock."""

    attempt: str
    id: int
    decided: Decided
    same_visit: bool  # it would be an accept, had that person not just had one
    age: float
    live: bool  # it is an accept that has not expired
    published: float | None  # None if this daemon has it only from the store
    rows: list[Row]  # from its window's opening on
    began: float  # its earliest evidence

    @property
    def followed(self) -> bool:
        return any(row.scored and row.arrived > self.decided.time for row in self.rows)


def _earliest_evidence(rows: list[Row], opened: float, decided: float) -> float:
    began = opened
    for row in rows:
        if row.scored and row.arrived <= decided:
            began = min(began, row.arrived, row.captured + _CAPTURE_DOUBT_SECONDS)
    return began


def _leaves_somebody_waiting(last: _Last, asker: Asker, is_free: bool) -> bool:
    """Whether the accept of whoever stands there is of no use to this caller."""
    if asker.since is not None and last.began < asker.since:
        return last.decided.accept or last.same_visit
    expired = last.decided.accept and not last.live
    return expired and last.published is not None and is_free


class Tickets:
    """Applies the rules at the top of this file."""

    def __init__(
        self, backend: Backend, cache: PageCache, hand_overs: HandOvers, clock: Clock
    ) -> None:
        self._backend = backend
        self._cache = cache
        self._hand_overs = hand_overs
        self._clock = clock
        self._rows = RecentRows(clock.since_boot())
        self._newest = NewestDecisions()
        # By key and position: the ticket that has had the decision, and when. Oldest first.
        self._holders: OrderedDict[tuple[str, int], tuple[str, float]] = OrderedDict()
        # By attempt: its newest decision's position when its visit was ended, and when that was.
        self._ended: dict[str, tuple[int | None, float]] = {}
        self.forget_decisions()

    def saw(self, part: RoutedRows) -> None:
        route = self._backend.routes.named(part.route)
        assert route is not None
        self._rows.add(route.policy, part.batch, self._clock.since_boot())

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
        self._rows.trim(now)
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

    def take(self, attempt: str, asker: Asker) -> Visit | None:
        """The decision on the attempt's present visit, which no other ticket of this key gets."""
        route = self._backend.routes.route_of(attempt)
        if route is None:
            return None
        window = route.policy.window
        position, published = self._find(attempt)
        located = None if position is None else self._cache.locate(position)
        if position is None or located is None:
            if asker.since is not None and self._outlasts_a_window(attempt, window):
                self._end_visit(attempt, None, window)
            return None

        holder, _ = self._holders.get((asker.key, position), (asker.ticket, 0.0))
        is_free = holder == asker.ticket  # rule 2
        if not is_free and asker.since is None:
            return None
        last = self._examine(attempt, *located, published)
        if _leaves_somebody_waiting(last, asker, is_free):
            self._end_visit(attempt, position, window)
        if not is_free or not self._can_tell(last, asker) or self._has_successor(last, window):
            return None
        if last.live and not self._hand_over(asker.key, last.id, asker.ticket):
            return None
        self._holders.setdefault((asker.key, position), (asker.ticket, self._clock.since_boot()))
        return Visit(*located, last.began)

    def _examine(self, attempt: str, page: Page, row: int, published: float | None) -> _Last:
        now = self._clock.since_boot()
        age = float(self._backend.ages(page.issued)[row])
        made = now - age
        known = made if published is None else published
        # An age may be overstated, and a deadline that passed in an outage is published late.
        made = known if math.isinf(age) else min(known, made + _OVERSTATED_SECONDS)
        opened = made - float(page.issued.window_seconds()[row])
        rows = self._rows.of(attempt, opened + _ROUNDING_SECONDS)
        accept = bool(page.decisions.outcome[row] == ACCEPT)
        return _Last(
            attempt=attempt,
            id=int(page.decisions.id[row]),
            decided=Decided(opened, known, accept, page.people[row]),
            same_visit=bool(page.decisions.reason[row] == Reason.SAME_VISIT),
            age=age,
            live=accept and age < page.decisions.legend.max_age_seconds,
            published=published,
            rows=rows,
            began=_earliest_evidence(rows, opened, known),
        )

    def _can_tell(self, last: _Last, asker: Asker) -> bool:
        """Rule 4."""
        if last.published is None:
            # Of a decision from before this daemon's start, it cannot know which experts had ended.
            if last.decided.accept and last.followed:
                return False
        elif not last.live or last.published >= self._rows.complete_after:
            return True
        return last.age <= min(asker.within_seconds, LOOK_BACK_SECONDS)

    def _has_successor(self, last: _Last, window: Window) -> bool:
        """Rule 3."""
        return is_superseded(window, last.decided, last.rows)

    def _outlasts_a_window(self, attempt: str, window: Window) -> bool:
        """With no recent decision, such rows are those of somebody accepted long ago."""
        return self._rows.arrived_just_before(attempt, self._clock.since_boot() - window.seconds)

    def _end_visit(self, attempt: str, position: int | None, window: Window) -> None:
        """Once for each decision."""
        ended = self._ended.get(attempt)
        if window.visits and (ended is None or ended[0] != position):
            self._backend.end_visit(attempt)
            self._ended[attempt] = position, self._clock.since_boot()

    def _hand_over(self, key: str, decision_id: int, ticket: str) -> bool:
        """Rule 2 for a live accept, across a cluster's nodes and across restarts."""
        if not self._backend.hand_over(key, decision_id, ticket):
            return False
        return self._hand_overs.take(self._backend.store_id, key, decision_id, ticket)

    def _find(self, attempt: str) -> tuple[int | None, float | None]:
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
        for issued in self._backend.issued_after(start):
            if issued.positions[0] > self._gap_ends:
                return
            attempts = issued.decisions.attempt.tolist()
            yield from zip(attempts, issued.positions.tolist(), strict=True)
