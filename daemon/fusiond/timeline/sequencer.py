"""Numbers and applies a timeline's entries: what a single daemon and a partition's owner share."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from fusiond.columns.batch import NOTHING, Batch
from fusiond.columns.decisions import ACCEPT, REASON_NAMES, Decisions, Reason
from fusiond.engine.engine import Engine
from fusiond.engine.windows import Present
from fusiond.limits import DECISIONS_PER_MESSAGE, ROUND_ROWS_JUDGED
from fusiond.policy.routes import UNROUTED, Routes
from fusiond.policy.schema import Policy
from fusiond.timeline.entries import Entry, Timeline, Voids
from fusiond.timeline.recovery import condensed
from fusiond_client.names import name_key

_TICK_SECONDS = 0.002  # deadlines this close together share a commit
_JUST_LATE_SECONDS = 1e-3
_IS_OVERRULED = np.isin(np.arange(len(REASON_NAMES)), [Reason.LOCKED_OUT, Reason.LOCKED])


@dataclass(slots=True)
class Commit:
    """Entries of one instant, at most one for each route, and what came of them."""

    now: float
    until: float
    wall_offset: float
    entries: list[Entry] = field(default_factory=list)
    groups: list[Decisions] = field(default_factory=list)  # small enough to be one record each
    late_rows: int = 0
    next_row: int = 0
    next_id: int = 0


class Sequencer:
    """Makes and applies a timeline's next commit, in `advance`. Its caller then stores that.

    Only a route with rows, deadlines or voids gets an entry, so an idle one costs nothing. All
    share one `until`: an engine that was passed over had nothing due by then.

    If storing fails, the engines are ahead of the store. Make a new sequencer, and `rebuild` it.
    """

    def __init__(self, routes: Routes, policies: Callable[[str], Policy]) -> None:
        self._stored_policy = policies
        self._timeline = Timeline(self._policies)
        self.engines = self._timeline.engines
        self.now = 0.0
        self.until = 0.0
        self.next_row = 0
        self.next_id = 1
        self._voids: defaultdict[str, Voids] = defaultdict(list)  # by route, for the next commit
        self._valid_keys: set[str] | None = None  # set while the open windows await a check
        self.adopt(routes)

    def adopt(self, routes: Routes) -> None:
        """From the next commit on, which first closes the windows that cannot carry over."""
        self._routes = routes
        self._policy_of = {route.name: route.policy for route in routes}
        self._running = {route.policy.hash: route.policy for route in routes}
        self._routes_are_new = True

    def _policies(self, hash_: str) -> Policy:
        """A running policy need not have been stored yet."""
        return self._running.get(hash_) or self._stored_policy(hash_)

    @property
    def needed_since(self) -> float:
        """The entries from this time on rebuild the open windows."""
        return self.until - max((e.memory_seconds for e in self.engines.values()), default=0.0)

    @property
    def next_deadline(self) -> float:
        return min((engine.next_due for engine in self.engines.values()), default=math.inf)

    def due(self) -> float:
        """When a commit is needed, if nothing arrives."""
        if self._may_void:
            return 0.0
        return max(self.next_deadline, self.until + _TICK_SECONDS)

    @property
    def _may_void(self) -> bool:
        return self._routes_are_new or bool(self._voids) or self._valid_keys is not None

    def present(self, route: str, attempts: list[str]) -> Present:
        engine = self.engines.get(route)
        return engine.present(attempts) if engine else Present.unknown(len(attempts))

    def sweep(self, now: float) -> None:
        for engine in self.engines.values():
            engine.sweep(now)

    def retain_keys(self, keys: set[str]) -> None:
        self._valid_keys = keys

    def void(self, route: str, reason: Reason, windows: list[int]) -> None:
        """Have the next commit close these windows."""
        if windows and route in self.engines:
            self._voids[route].append((reason, windows))

    def forget(self, claim: str) -> int:
        """Have the next commit close the windows that name this person. Returns how many."""
        closed = 0
        # Recorded even where it closes nothing, since erasing goes up to that entry.
        for name in self.engines.keys() | self._first_route():
            windows = self.engines[name].windows_naming(claim) if name in self.engines else []
            self._voids[name].append((Reason.FORGOTTEN, windows))
            closed += len(windows)
        for engine in self.engines.values():
            engine.forget(claim)
        return closed

    def end_sessions(self, person: str) -> None:
        """Have the next commit close the sliding windows in which this person stands accepted.

        An unlock needs it as a lock does. The engine knows nothing of locks, so to it the person
        was accepted all along, and under `changes_only` it would never say so again.
        """
        key = name_key(person)
        for name, engine in self.engines.items():
            windows = [n for n, accepted in engine.sessions().items() if name_key(accepted) == key]
            self.void(name, Reason.LOCKED, windows)

    def end_visit(self, attempt: str, before: float) -> None:
        """Have the next commit let whoever has been there since before then be accepted again."""
        for name, engine in self.engines.items():
            self.void(name, Reason.SAME_VISIT, engine.visit_at(attempt, before))

    def end_refused_visits(self, issued: Decisions) -> None:
        """To the engine a visit has had its accept, even if that could open no door.

        So it is if a lock or lockout overruled it, or if somebody else stepped up within the same
        commit. Left alone, that would keep the person waiting once they may come in.
        """
        window = self._policies(issued.legend.policy).window
        if window.changes_only:
            # Likewise, the engine would never say that session's accept again.
            waiting = issued.window[issued.reason == Reason.LOCKED_OUT].tolist()
            self.void(issued.legend.route, Reason.LOCKED_OUT, waiting)
        if not window.visits:
            return
        refused = _IS_OVERRULED[issued.reason]
        accepted = issued.outcome == ACCEPT
        present = self.present(issued.legend.route, issued.attempt[accepted].tolist())
        refused[accepted] = present.withdraws(issued.window[accepted])
        self.void(issued.legend.route, Reason.SAME_VISIT, issued.window[refused].tolist())

    def advance(
        self,
        now: float,
        wall_offset: float,
        batches: Mapping[str, Batch],
        *,
        delay: float = 0.0,
        stale: bool = False,
        rows_judged: int = ROUND_ROWS_JUDGED,
    ) -> Commit:
        """`batches` are by route. Whatever `stale` rows decide is late."""
        now = max(now, self.now)
        commit = Commit(now, self._horizon(now, rows_judged), wall_offset)
        self._void_for_removed_keys()
        changed = self._follow_routes()
        due = {name for name, engine in self.engines.items() if engine.next_due <= commit.until}
        busy = changed | due | batches.keys() | self._voids.keys()
        # A commit with nothing to do still has an entry, to record its time.
        for name in sorted(busy or self._first_route()):
            policy = self._policy_of.get(name) or self.engines[name].policy
            entry = Entry(
                now=now,
                until=commit.until,
                wall_offset=wall_offset,
                policy=policy.hash,
                first_row=self.next_row,
                first_id=self.next_id,
                batch=batches.get(name, NOTHING),
                voids=self._voids.pop(name, []),
                delay=delay,
                route=name,
                retires=name not in self._policy_of,
            )
            if stale and name in batches:
                entry.delay = max(delay, policy.window.max_age_seconds + _JUST_LATE_SECONDS)
            self._apply(entry, commit)
        return self._finished(commit)

    def repeat(self, entries: list[Entry]) -> Commit:
        """Apply a stored commit again, for its decisions."""
        commit = Commit(entries[0].now, entries[0].until, entries[0].wall_offset)
        for entry in entries:
            self._apply(entry, commit)
        return self._finished(commit)

    def rebuild(self, entries: Iterable[Entry]) -> None:
        """From stored commits, whose decisions are stored too. The counters are not moved."""
        for entry in condensed(entries, self._policies):
            self._timeline.apply(entry)
            self.now = max(self.now, entry.now)
            self.until = max(self.until, entry.until)
        # A window whose first rows are older than these looks open, though it was decided. Its
        # route may have had no later entry to take it past its deadline.
        for engine in self.engines.values():
            engine.step(NOTHING, self.now, until=self.until)

    def _apply(self, entry: Entry, commit: Commit) -> None:
        applied = self._timeline.apply(entry)
        self.next_row = entry.first_row + len(entry.batch)
        self.next_id = entry.first_id + sum(map(len, applied.decisions))
        commit.entries.append(entry)
        commit.late_rows += applied.late_rows
        for decisions in applied.decisions:
            commit.groups += _in_groups(decisions)

    def _finished(self, commit: Commit) -> Commit:
        self.now = commit.now
        self.until = commit.until
        commit.next_row = self.next_row
        commit.next_id = self.next_id
        return commit

    def _first_route(self) -> set[str]:
        """A store that no daemon has run on has none."""
        return {self._routes[0].name} if len(self._routes) else set()

    def _horizon(self, now: float, rows: int) -> float:
        due: list[Engine] = [engine for engine in self.engines.values() if engine.next_due <= now]
        horizons = (engine.horizon(now, rows // len(due)) for engine in due)
        return max(min(horizons, default=now), self.until)

    def _void_for_removed_keys(self) -> None:
        if self._valid_keys is None:
            return
        for name, engine in self.engines.items():
            removed = [key for key in engine.keys if key not in self._valid_keys]
            windows = [window for key in removed for window in engine.windows_with("key", key)]
            self.void(name, Reason.KEY_REMOVED, windows)
        self._valid_keys = None

    def _follow_routes(self) -> set[str]:
        """Voids the windows that are now another route's. Returns the routes that have changed."""
        changed: set[str] = set()
        if not self._routes_are_new:
            return changed
        self._routes_are_new = False
        name_of = dict(enumerate(route.name for route in self._routes)) | {UNROUTED: ""}
        for name, engine in self.engines.items():
            policy = self._policy_of.get(name)
            if policy is None or policy.hash != engine.policy.hash:
                changed.add(name)
            attempts = engine.open_attempts()
            numbers = self._routes.numbers(list(attempts.values())).tolist()
            moved = [w for w, n in zip(attempts, numbers, strict=True) if name_of[n] != name]
            self.void(name, Reason.POLICY_CHANGED, moved)
        return changed


def _in_groups(decisions: Decisions) -> list[Decisions]:
    if len(decisions) <= DECISIONS_PER_MESSAGE:
        return [decisions] if len(decisions) else []
    starts = range(0, len(decisions), DECISIONS_PER_MESSAGE)
    return [decisions[start : start + DECISIONS_PER_MESSAGE] for start in starts]
