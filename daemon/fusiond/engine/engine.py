"""The engine: batches and a time in, decisions out.

How rows are cut into batches never changes a decision. Attempts share no state.
"""

import math
from dataclasses import dataclass

import numpy as np

from fusiond.columns.arrays import Ints, microseconds
from fusiond.columns.batch import Batch, Coded
from fusiond.columns.decisions import ACCEPT, Decisions, Reason
from fusiond.engine.attempt import AttemptWindows
from fusiond.engine.feed import Feed
from fusiond.engine.sliding import SlidingWindows
from fusiond.engine.visit_windows import VisitWindows
from fusiond.engine.windows import NEVER, Judged, Placing, Present, Windows
from fusiond.fusion.rows import opinion_columns
from fusiond.fusion.spellings import are_forms_of
from fusiond.policy.schema import Policy

END_OF_TIME = (NEVER >> 1) / 1e6
# Towards the limits. It is remembered for some seconds, but holds no rows.
_SHARE_OF_A_DECIDED_WINDOW = 0.25


@dataclass(frozen=True, slots=True)
class Step:
    decisions: Decisions | None
    placing: Placing
    late_rows: int


@dataclass(frozen=True, slots=True)
class Usage:
    windows: int
    bytes: int

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.windows + other.windows, self.bytes + other.bytes)


class Engine:
    """One policy's open windows. Its caller gives the time, so it runs alike live and offline."""

    def __init__(self, policy: Policy, *, timeless: bool = False) -> None:
        """`timeless` rows all arrive at time 0. They make no visits, and may be cut anywhere."""
        self._windows = _windows_for(policy, timeless)
        self.rows_seen = 0
        self._settled = -NEVER

    @property
    def policy(self) -> Policy:
        return self._windows.policy

    @property
    def next_due(self) -> float:
        """No window falls due before this time."""
        return self._windows.next_due / 1e6

    @property
    def memory_seconds(self) -> float:
        """Feeding the batches of this long again, with their marks, rebuilds the open windows."""
        return self._windows.memory / 1e6

    def step(
        self,
        batch: Batch,
        now: float,
        *,
        until: float | None = None,
        delay: float = 0.0,
        punctual: bool = False,
        placing: Placing | None = None,
    ) -> Step:
        """Take a valid batch, and judge what falls due by `until`, which is `now` unless given.

        Rows with no time of their own arrive `now`. A window due more than `max_age_seconds`
        before `now` plus `delay` is late, unless the caller is `punctual`: it reads a file.
        A batch that was stored comes with the `placing` of its first step.
        """
        windows = self._windows
        instant = round(now * 1e6)
        judged: list[Judged] = []
        placed = placing or Placing({})
        windows.late_rows = 0
        max_age = round(self.policy.window.max_age_seconds * 1e6)
        late_before = -NEVER if punctual else instant + round(delay * 1e6) - max_age
        windows.rows_are_late = instant < late_before
        if len(batch):
            columns = opinion_columns(self.policy, batch)
            unused_before = self._settled - windows.memory
            if batch.claim is not None:
                columns["claim"] = windows.claims.encode(batch.claim, instant, unused_before)
            if batch.candidate is not None and "candidate" in columns:
                listed = Coded(batch.candidate.names, columns["candidate"])
                columns["candidate"] = windows.claims.encode(listed, instant, unused_before)
            if batch.key is not None:
                columns["key"] = windows.keys.encode(batch.key, instant, unused_before)
            if batch.end is not None:
                columns["end"] = batch.end
            if batch.confirms is not None:
                columns["confirms"] = batch.confirms
            if "claim" in self.policy.roles:
                # A badge reader has said all that it has to say.
                badge = self.policy.has_role["claim"]
                columns["end"] = badge[columns["expert"]] | columns.get("end", False)
            time = instant if batch.time is None else microseconds(batch.time)
            feed = Feed(batch.attempt, time, self.rows_seen)
            judged, placed = windows.take(feed, columns, placing, late_before)
            self.rows_seen += len(batch)
        if placing and placing.interrupted and isinstance(windows, VisitWindows):
            judged += windows.interrupt_as_stored(placing, instant)
        self._settled = instant if until is None else round(until * 1e6)
        judged += windows.settle(self._settled, late_before)
        return Step(_in_order(judged), placed, windows.late_rows)

    def horizon(self, now: float, max_rows: int) -> float:
        """The latest `until`, up to `now`, by which about `max_rows` rows fall due."""
        windows = self._windows
        instant = round(now * 1e6)
        if windows.next_due > instant:
            return now
        slots = (windows.due <= instant).nonzero()[0]
        # A decision costs about as much as judging this many rows.
        cost = windows.arena.size[slots] + 16
        excess = int(cost.sum()) / max_rows
        if excess <= 1:
            return now
        affordable = int(len(slots) / excess)
        return float(np.partition(windows.due[slots], affordable)[affordable] / 1e6)

    def present(self, attempts: list[str]) -> Present:
        windows = self._windows
        slots = windows.slots_of(attempts)
        return Present(windows.first_window[slots], windows.in_doubt[slots])

    def sweep(self, now: float) -> None:
        """Give back memory while no step is needed. No decision depends on it."""
        self._windows.sweep(round(now * 1e6))
        self._windows.arena.shrink()

    def adopt(self, policy: Policy, now: float) -> Decisions | None:
        """Change policy. Open windows carry over if they can, and are otherwise undecided."""
        if policy.can_continue(self.policy):
            self._windows.adopt(policy)
            return None
        voided = self._void(self._open_slots(), Reason.POLICY_CHANGED, now)
        self._windows = _windows_for(policy)
        return voided

    def void(self, windows: list[int], reason: Reason, now: float) -> Decisions | None:
        """Close these windows, those of them still open, as undecided."""
        slots = self._open_slots()
        return self._void(slots[np.isin(self._windows.serial[slots], windows)], reason, now)

    def end_visits(self, windows: list[int]) -> None:
        """Let the visits of these windows have another accept. No window is closed."""
        if isinstance(self._windows, VisitWindows) and self.policy.window.visits:
            in_use = self._windows.ends > -NEVER
            self._windows.take_back((np.isin(self._windows.serial, windows) & in_use).nonzero()[0])

    @property
    def keys(self) -> list[str]:
        """The keys that may have fed an open window."""
        return list(self._windows.keys.code_of)

    def windows_with(self, column: str, name: str) -> list[int]:
        """The open windows that hold a row with this `key`, `claim` or `candidate`."""
        windows = self._windows
        code = (windows.keys if column == "key" else windows.claims).code_of.get(name)
        if code is None:
            return []
        numbers: list[int] = windows.serial[windows.arena.holding(column, code)].tolist()
        return numbers

    def windows_naming(self, person: str) -> list[int]:
        """The open windows that claim or list this person, or that the person leads so far."""
        found: set[int] = set()
        for form in self._windows.claims.forms_of(person):
            found.update(self.windows_with("claim", form), self.windows_with("candidate", form))
        if self.policy.task.winner_is_person:
            slots = self._open_slots()
            windows = self._windows
            so_far = windows.decide(slots, 0, windows.arena.size[slots], 0, windows.opened[slots])
            found.update(so_far.window[are_forms_of(person, so_far.winner_names.tolist())].tolist())
        return sorted(found)

    def forget(self, person: str) -> None:
        """That they were at any door. No window is closed."""
        if isinstance(self._windows, VisitWindows):
            self._windows.forget(person)

    def visit_at(self, attempt: str, before: float) -> list[int]:
        """The window to give to `end_visits`, if a visit that began by then has had its accept."""
        windows = self._windows
        slot = windows.slot_of.get(attempt)
        if slot is None or not isinstance(windows, VisitWindows):
            return []
        return (
            [int(windows.serial[slot])] if windows.has_accepted(slot, round(before * 1e6)) else []
        )

    def open_attempts(self) -> dict[int, str]:
        """The attempt of each open window, by the window's number."""
        slots = self._open_slots()
        numbers = self._windows.serial[slots].tolist()
        return dict(zip(numbers, self._windows.attempt[slots].tolist(), strict=True))

    def sessions(self) -> dict[int, str]:
        """Whom each sliding window may stand accepted for, by the window's number."""
        windows = self._windows
        if not isinstance(windows, SlidingWindows):
            return {}
        # Just after a change of policy the outcome is -1, and may have been an accept.
        live = np.isin(windows.last_outcome, (ACCEPT, -1)) & windows.last_person.astype(bool)
        numbers = windows.serial[live].tolist()
        accepted = dict(zip(numbers, windows.last_person[live].tolist(), strict=True))
        return accepted | windows.just_confirmed()

    @property
    def slots_in_use(self) -> int:
        return self._windows.count

    def usage(self) -> Usage:
        arena = self._windows.arena
        still_open = self.open_windows()
        decided = self._windows.count - still_open
        counted = still_open + math.ceil(decided * _SHARE_OF_A_DECIDED_WINDOW)
        return Usage(counted, arena.rows_reserved * arena.row_bytes)

    def usage_by_key(self) -> dict[str, Usage]:
        """Windows count against the key that opened them."""
        windows = self._windows
        if not windows.keys.code_of:
            return {}
        # Local rows have the code -1, and bincount takes nothing below 0.
        owners = windows.owner + 1
        size = len(windows.keys.names)
        weights = np.where(windows.due < NEVER, 1.0, _SHARE_OF_A_DECIDED_WINDOW)
        count = np.ceil(np.bincount(owners, weights, size))
        rows = np.bincount(owners, windows.arena.room, size)
        return {
            key: Usage(int(count[code + 1]), int(rows[code + 1]) * windows.arena.row_bytes)
            for key, code in windows.keys.code_of.items()
        }

    def open_windows(self) -> int:
        return int(np.count_nonzero(self._windows.due < NEVER))

    def nothing(self) -> Decisions:
        """No decisions, in the shape of this policy's."""
        none = np.zeros(0, np.intp)
        return self._windows.decide(none, 0, none, 0, none)

    def _open_slots(self) -> Ints:
        return (self._windows.due < NEVER).nonzero()[0]

    def _void(self, slots: Ints, reason: Reason, now: float) -> Decisions | None:
        if not len(slots):
            return None
        return _in_order([self._windows.void(slots, reason, round(now * 1e6))])


def _windows_for(policy: Policy, timeless: bool = False) -> Windows:
    if policy.window.kind == "sliding":
        return SlidingWindows(policy)
    return AttemptWindows(policy) if timeless else VisitWindows(policy)


def _in_order(judged: list[Judged]) -> Decisions | None:
    """By time; at one instant, deadlines first, and then in the order of the closing rows."""
    if not any(len(part.rank) for part in judged):
        return None
    decisions = Decisions.join([part.decisions for part in judged])
    if len(decisions) == 1:
        return decisions
    rank = np.concatenate([part.rank for part in judged])
    later = decisions.time[1:] - decisions.time[:-1]
    higher = rank[1:] > rank[:-1]
    if ((later > 0) | ((later == 0) & higher)).all():
        return decisions
    # One row can end a window, and then open and close the next.
    return decisions[np.lexsort((decisions.window, rank, decisions.time))]
