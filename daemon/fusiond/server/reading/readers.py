"""Reads: answered from the decision log, or parked until a decision for them is made.

A reader holds a cursor and the daemon holds nothing for it, so a slow one costs nobody else.
A read with a ticket asks for one visit's decision instead: see tickets.py.

An empty reply says "nothing has happened", and a session may stay open on that. So a daemon that
cannot store or judge never sends one. It answers `unavailable`.
"""

import heapq
import secrets
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from operator import attrgetter

from fusiond.backend.clock import Clock
from fusiond.backend.interface import Backend
from fusiond.errors import StoreError
from fusiond.keys import Key, covers
from fusiond.limits import MAX_BEHIND_SECONDS, MAX_PAGE_BYTES
from fusiond.server.protocol.messages import NO_POLICY, Peer, Refusal
from fusiond.server.reading.decision_cache import Page, PageCache, Span
from fusiond.server.reading.earlier_run import EarlierRun
from fusiond.server.reading.hand_overs import HandOvers
from fusiond.server.reading.read_replies import ReadReply
from fusiond.server.reading.reads import Read
from fusiond.server.reading.tickets import NOT_YET, Asker, Tickets, Visit
from fusiond.server.reading.trails import Trails
from fusiond_client.doors import door_named_by
from fusiond_client.wire import MAX_ID_BYTES, MAX_PAGE_LENGTH, Code

Reply = Callable[[Peer, dict[str, object]], None]
_Place = tuple[Peer, str | None]  # a new read replaces the one in its place


def _place_of(peer: Peer, request: Read) -> _Place:
    return peer, request.ticket if request.shared else None


@dataclass(slots=True, eq=False)
class _Reading:
    peer: Peer
    request: Read
    prefixes: tuple[str, ...]
    position: int
    deadline: float
    received: float  # on the steady clock

    @property
    def place(self) -> _Place:
        return _place_of(self.peer, self.request)

    @property
    def doors(self) -> set[str] | None:
        """Those that it may open, or None for any. A prefix takes in inner doors too."""
        if self.request.all_doors or self.request.attempt or "" in self.prefixes:
            return None
        return set(map(door_named_by, self.prefixes))


class Readers:
    """The reads that await an answer, one for each connection or shared ticket.

    The loop calls `begin` before each commit, and `publish` and `serve` after.
    """

    def __init__(
        self, backend: Backend, reply: Reply, hand_overs: HandOvers, per_key: int, clock: Clock
    ) -> None:
        self._log = backend
        self._reply = reply
        self._clock = clock
        self._earlier_run = EarlierRun(backend, clock)
        self.per_key = per_key
        self._cache = PageCache(backend)
        self._trails = Trails()
        self._tickets = Tickets(backend, self._cache, hand_overs, clock)
        self.begin_epoch()
        self._by_place: dict[_Place, _Reading] = {}
        self._of_key: Counter[str] = Counter()
        # Each reading is either ready, to be served in turn, or parked under its prefixes.
        self._ready: dict[_Reading, None] = {}
        self._parked: dict[str, set[_Reading]] = {}
        self._unsettled: set[_Reading] = set()  # parked, but any commit may bring their answer
        self._deadlines: list[tuple[float, int, _Reading]] = []
        self._tie_breaker = count()

    def __len__(self) -> int:
        return len(self._by_place)

    def begin(self, peer: Peer, request: Read, key: Key | None, now: float) -> None:
        if earlier := self._by_place.get(_place_of(peer, request)):
            self._end(earlier)
        try:
            prefixes = _scope(request, key)
            position = self._start(request)
            if self._of_key[peer[0]] >= self.per_key:
                raise Refusal(Code.BUSY, "the limit waiting_reads_per_key is reached")
        except (Refusal, StoreError) as error:
            self._fail(peer, request, error)
            return
        deadline = now + (request.wait_seconds or 0)
        reading = _Reading(peer, request, prefixes, position, deadline, self._clock.since_boot())
        for prefix in prefixes:
            # A ticket's reader holds no cursor to come back with.
            began = reading.received if request.ticket is None else None
            self._trails.follow(prefix, self._cache.last_position, began)
        self._by_place[reading.place] = reading
        self._ready[reading] = None
        self._of_key[peer[0]] += 1

    def publish(self, pages: list[Page]) -> None:
        for page in pages:
            span = Span(self._cache.last_position, page.positions[-1])
            for prefix in self._trails.add(page, span):
                for reading in list(self._parked.get(prefix, ())):
                    self._wake(reading)
            self._cache.add(page)
            self._tickets.publish(page)
        for reading in list(self._unsettled):
            self._wake(reading)

    def newest(self, attempt: str) -> tuple[Page, int] | None:
        """The page and row of the attempt's last decision, if that is recent."""
        position, _ = self._tickets.find(attempt)
        if position is None:
            position = self._earlier_run.position_of(attempt)
        return None if position is None else self._cache.locate(position)

    def drop_cache(self) -> None:
        self._cache.clear()
        self._trails.blur(self._cache.last_position)
        self._tickets.forget_decisions()
        self.begin_epoch()

    def begin_epoch(self) -> None:
        """Decisions may have been erased or voided, so a reader has to read its accept again."""
        self._epoch = secrets.token_hex(4)

    def tidy(self, *, visits_under_way: bool) -> None:
        self._tickets.trim()
        self._earlier_run.trim()
        in_use = {prefix for reading in self._by_place.values() for prefix in reading.prefixes}
        self._trails.trim(in_use, self._clock.since_boot())
        if visits_under_way:
            self._tickets.prepare()
        if self._parked and self._trouble():
            for reading in list(self._by_place.values()):
                if reading not in self._ready:
                    self._wake(reading)

    def retain_keys(self, keys: set[str]) -> None:
        for reading in [
            r for ((key, _), _), r in self._by_place.items() if key and key not in keys
        ]:
            self._end(reading)
            self._fail(
                reading.peer, reading.request, Refusal(Code.FORBIDDEN, "this key was removed")
            )

    def seconds_until_due(self, now: float) -> float:
        if self._ready:
            return 0.0
        return self._deadlines[0][0] - now if self._deadlines else float("inf")

    def serve(self, now: float, seconds: float) -> None:
        """Answer the reads that can be answered, for about this long."""
        while self._deadlines and self._deadlines[0][0] <= now:
            reading = heapq.heappop(self._deadlines)[2]
            if self._by_place.get(reading.place) is reading and reading not in self._ready:
                self._wake(reading)
        stop = time.perf_counter() + seconds
        longest_waiting = next(iter(self._ready), None)
        # Those who have kept up go first: a door must not queue behind readers of a backlog.
        newest_first = sorted(self._ready, key=attrgetter("position"), reverse=True)
        for reading in newest_first:
            if time.perf_counter() > stop and reading not in (newest_first[0], longest_waiting):
                continue
            try:
                self._serve(reading, now, stop)
            except (Refusal, StoreError) as error:
                self._end(reading)
                self._fail(reading.peer, reading.request, error)

    def _serve(self, reading: _Reading, now: float, stop: float) -> None:
        found = ReadReply(self._log, self._clock, reading.doors)
        if reading.request.ticket is None:
            caught_up = self._scan(reading, found, stop)
            details = self._progress(reading, caught_up)
        else:
            caught_up = True
            details = self._take_visit(reading, found)
        if caught_up and not found:
            trouble = self._trouble()
            if trouble:
                raise Refusal(Code.UNAVAILABLE, trouble)
        if found or (caught_up and reading.deadline <= now):
            self._end(reading)
            details["waited"] = found.began - reading.received
            self._answer(reading.peer, reading.request, found.fields() | details)
            return
        del self._ready[reading]
        if caught_up:
            self._park(reading)
        else:
            self._ready[reading] = None

    def _trouble(self) -> str | None:
        """Why a decision that is due may be missing, if one may."""
        if not self._log.healthy:
            return "the store cannot be written, so nothing is being decided"
        if self._log.behind_seconds() > MAX_BEHIND_SECONDS:
            return "the daemon is behind with its decisions"
        return None

    def _progress(self, reading: _Reading, caught_up: bool) -> dict[str, object]:
        details: dict[str, object] = {
            "next": f"{self._log.store_id}-{reading.position}",
            "store": self._log.store_id,
            "epoch": self._epoch,
            "current": caught_up and self._trouble() is None,
        }
        route = self._log.routes.route_of(reading.request.attempt or reading.request.prefix or "")
        if route and route.policy.window.changes_only:
            details["changes_only"] = route.policy.hash
        return details

    def _take_visit(self, reading: _Reading, found: ReadReply) -> dict[str, object]:
        request = reading.request
        assert request.attempt is not None
        assert request.ticket is not None
        called = reading.received - (request.within_seconds or 0.0)
        since = None if request.since_seconds is None else reading.received - request.since_seconds
        asker = Asker(reading.peer[0], request.ticket, reading.received, called, since)
        visit = self._tickets.take(request.attempt, asker)
        if visit is NOT_YET:
            self._unsettled.add(reading)
        if not isinstance(visit, Visit):
            return {}
        found.add(visit.page, [visit.row])
        return {"visit_seconds": found.began - visit.began}

    def _scan(self, reading: _Reading, found: ReadReply, stop: float) -> bool:
        """Advance the reading, and add its decisions. Returns whether it reached the newest."""
        request = reading.request
        if reading.position < self._log.pruned_position:
            if request.after:
                raise Refusal(Code.BAD_CURSOR, "decisions after this cursor have been pruned")
            reading.position = self._log.pruned_position
        for page in self._cache.within(self._trails.spans(reading.prefixes), reading.position):
            rows = page.starting_with(reading.prefixes)
            rows = rows[bisect_right(rows, reading.position, key=page.positions.__getitem__) :]
            if request.attempt is not None:
                rows = [row for row in rows if page.attempts[row] == request.attempt]
            # `since` only finds the start. Past it, a step of the clock must not hide a decision.
            if request.since is not None and not found:
                rows = _from_time(page, rows, request.since)
            if rows:
                longest = min(request.limit or MAX_PAGE_LENGTH, _fitting_a_reply(page))
                room = max(longest - len(found), 1)
                found.add(page, rows[:room])
                if len(rows) >= room:
                    reading.position = page.positions[rows[room - 1]]
                    return False
            reading.position = max(reading.position, page.positions[-1])
            if time.perf_counter() > stop and reading.position < self._cache.last_position:
                return False
        reading.position = max(reading.position, self._cache.last_position)
        return True

    def _start(self, request: Read) -> int:
        if request.ticket is not None:
            if not request.attempt or request.after is not None or request.since is not None:
                raise Refusal(Code.BAD_VALUE, "a ticket needs attempt, and neither after nor since")
            if self._log.routes.route_of(request.attempt) is None:
                raise Refusal(Code.BAD_VALUE, NO_POLICY)
        elif request.within_seconds is not None or request.since_seconds is not None:
            raise Refusal(Code.BAD_VALUE, "within_seconds and since_seconds need a ticket")
        if request.since is not None:
            if request.after is not None:
                raise Refusal(Code.BAD_VALUE, "give after or since, not both")
            return self._log.position_before(request.since)
        if request.after is None:
            return self._cache.last_position
        if request.after == 0:
            return self._log.pruned_position
        store_id, _, position = str(request.after).rpartition("-")
        if store_id != self._log.store_id or not (position.isascii() and position.isdigit()):
            raise Refusal(Code.BAD_CURSOR, "this cursor is not from this daemon's store")
        if not self._log.has_reached(int(position)):
            raise Refusal(Code.BAD_CURSOR, "this cursor is ahead of the store")
        return int(position)

    def _park(self, reading: _Reading) -> None:
        for prefix in reading.prefixes:
            self._parked.setdefault(prefix, set()).add(reading)
        heapq.heappush(self._deadlines, (reading.deadline, next(self._tie_breaker), reading))
        if len(self._deadlines) > 2 * len(self._by_place) + 1000:
            live = [r for r in self._by_place.values() if r not in self._ready]
            self._deadlines = sorted((r.deadline, next(self._tie_breaker), r) for r in live)

    def _unpark(self, reading: _Reading) -> None:
        self._unsettled.discard(reading)
        for prefix in reading.prefixes:
            self._parked[prefix].remove(reading)
            if not self._parked[prefix]:
                del self._parked[prefix]

    def _wake(self, reading: _Reading) -> None:
        # Nothing published while it was parked was for it.
        self._unpark(reading)
        reading.position = max(reading.position, self._cache.last_position)
        self._ready[reading] = None

    def _end(self, reading: _Reading) -> None:
        if reading in self._ready:
            del self._ready[reading]
            self._unsettled.discard(reading)
        else:
            self._unpark(reading)
        del self._by_place[reading.place]
        self._of_key[reading.peer[0]] -= 1

    def _answer(self, peer: Peer, request: Read, reply: dict[str, object]) -> None:
        self._reply(peer, reply if request.tag is None else reply | {"tag": request.tag})

    def _fail(self, peer: Peer, request: Read, error: Refusal | StoreError) -> None:
        if isinstance(error, StoreError):
            error = Refusal(Code.UNAVAILABLE, "the store cannot be read")
        self._answer(peer, request, error.reply())


def _from_time(page: Page, rows: Sequence[int], since: float) -> Sequence[int]:
    for place, row in enumerate(rows):
        if page.decisions.time[row] >= since:
            return rows[place:]
    return []


def _fitting_a_reply(page: Page) -> int:
    """How many such decisions fit a reply, allowing for long ids."""
    experts = page.decisions.legend.experts
    return MAX_PAGE_BYTES // (MAX_ID_BYTES + 40 * len(experts))


def _scope(request: Read, key: Key | None) -> tuple[str, ...]:
    if request.attempt is not None and request.prefix is not None:
        raise Refusal(Code.BAD_VALUE, "give attempt or prefix, not both")
    asked = request.attempt or request.prefix or ""
    if key is None or asked.startswith(key.read):
        return (asked,)
    if request.attempt and covers(key.read, request.attempt):
        return (asked,)
    if asked or not key.read:
        raise Refusal(Code.FORBIDDEN, "this key may not read those attempts")
    return tuple(set(key.read))
