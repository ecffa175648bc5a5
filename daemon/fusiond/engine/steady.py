"""First windows in which nothing happens, kept track of without following each row.

Following a row costs a few lines of Python, which bulk work could not bear. But most attempts with
an id of their own are *steady*: all of their rows fall in one window, under one claim. Those are
only pooled. An attempt is followed from its first row that:

- has another claim than the window's first row;
- follows its expert's `end`, or is a lone `end` that would open the window;
- was captured past the window's span;
- is poor, a quarter of a second or more after the last good frame;
- comes once the window is decided.

A row with no claim, list or capture time says too little for the two about time.
"""

from typing import NamedTuple

import numpy as np

from fusiond.columns.arrays import Bools, Ints, ranges, starts_of
from fusiond.columns.decisions import ACCEPT, REJECT, Decisions, Reason
from fusiond.engine.attempt import AttemptWindows
from fusiond.engine.feed import Arrival
from fusiond.engine.presence import IN_DOUBT, LONG_AGO, NOBODY, UNNAMED, Presence, person_digest
from fusiond.engine.visits import Follower
from fusiond.engine.windows import NEVER, Closing, Marks
from fusiond.fusion.rows import Columns, capture_times
from fusiond.fusion.sightings import GATED, GOOD, POOR, SHADOW, kinds_of
from fusiond.policy.schema import Policy

_NO_CLAIM = -1
_TELLING_COLUMNS = {"age", "candidate", "claim"}


class _Traits(NamedTuple):
    """Of some rows, in the order of an arrival."""

    captured: Ints
    claim: Ints
    kind: Ints
    is_telling: Bools  # it has a claim, a list or a capture time, and is no shadow's


class SteadyWindows(AttemptWindows):
    """Keeps just enough of each slot that is not `followed` to give it a `Presence` later."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.follower = Follower(policy)
        self.followed = self._column("followed", False, bool)
        self.kept_until = self._column("kept_until", 0)
        self.opening_age = self._column("opening_age", 0)
        self.opening_claim = self._column("opening_claim", _NO_CLAIM, np.int32)
        self.last_heard = self._column("last_heard", LONG_AGO)
        self.last_good = self._column("last_good", LONG_AGO)
        # Once it is decided. One that was voided counts as refused.
        self.reason = self._column("reason", Reason.BELOW_THRESHOLD, np.uint8)
        self.person = self._column("person", None, object)
        self.visitor = self._column("visitor", NOBODY)  # as an earlier release stored them

    def steady_rows(self, arrival: Arrival, columns: Columns) -> Ints:
        """How many of each window's rows, from the first on, leave it steady.

        A slot of 0 stands for a window that its first row would open.
        """
        policy = self.policy
        slots, sizes = arrival.slots, arrival.sizes
        # Lists and posteriors name people, and a look or a step can close a window at any row.
        is_plain = not policy.task.winner_is_person and not policy.second_step
        if not is_plain or policy.looks_by_margin or len(policy.looks):
            return np.zeros_like(sizes)
        steady = np.minimum(sizes, policy.window.max_observations + 1 - self.arena.size[slots])
        if not (columns.keys() & {*_TELLING_COLUMNS, "end"} or self.ends_sent[slots].any()):
            return steady
        starts = starts_of(sizes)
        window = np.arange(len(slots)).repeat(sizes)
        rows = self._traits(arrival, columns)
        is_new = slots == 0
        began = np.where(
            is_new, rows.captured[starts], self.opened[slots] - self.opening_age[slots]
        )
        claim = np.where(is_new, rows.claim[starts], self.opening_claim[slots])

        eventful = rows.is_telling & (rows.captured >= (began + self.length)[window])
        eventful |= (rows.claim != _NO_CLAIM) & (rows.claim != claim[window])
        eventful |= self._is_poor_for_long(arrival, window, rows)
        eventful |= self._follows_an_end(arrival, window, columns)
        eventful[starts[is_new]] |= np.isnan(columns["score"][arrival.order[starts[is_new]]])
        places = eventful.nonzero()[0]
        np.minimum.at(steady, window[places], places - starts[window[places]])
        return steady

    def _traits(self, arrival: Arrival, columns: Columns) -> _Traits:
        rows = self.loose_rows(columns, arrival.order)
        kind = kinds_of(self.policy, rows)
        claim = np.full(len(kind), _NO_CLAIM)
        is_telling = np.zeros(len(kind), bool) if rows.age is None else ~np.isnan(rows.age)
        if rows.claim is not None:
            claim = np.where(self.policy.has_role["shadow"][rows.expert], _NO_CLAIM, rows.claim)
            is_telling |= claim != _NO_CLAIM
        if rows.candidate is not None:
            is_telling |= (rows.candidate >= 0).any(axis=1)
        captured = capture_times(arrival.time, rows.age)
        return _Traits(captured, claim, kind, is_telling & (kind < SHADOW))

    def _is_poor_for_long(self, arrival: Arrival, window: Ints, rows: _Traits) -> Bools:
        is_poor: Bools = rows.is_telling & ((rows.kind == POOR) | (rows.kind == GATED))
        if not is_poor.any():
            return is_poor
        last_good = self._latest(rows.is_telling & (rows.kind == GOOD), rows, window)
        last_good = np.where(last_good > LONG_AGO, last_good, self.last_good[arrival.slots][window])
        is_poor &= (last_good > LONG_AGO) & (rows.captured - last_good >= IN_DOUBT)
        return is_poor

    @staticmethod
    def _latest(chosen: Bools, rows: _Traits, window: Ints) -> Ints:
        """For each row, when the last chosen one of its window so far was captured."""
        place = np.maximum.accumulate(np.where(chosen, np.arange(len(chosen)), -1))
        return np.where((place >= 0) & (window[place] == window), rows.captured[place], LONG_AGO)

    def _follows_an_end(self, arrival: Arrival, window: Ints, columns: Columns) -> Bools:
        first_end = np.where(self.ends_sent[arrival.slots] > 0, -1, len(window))
        expert = columns["expert"][arrival.order]
        if "end" in columns:
            ends = columns["end"][arrival.order].nonzero()[0]
            np.minimum.at(first_end, (window[ends], expert[ends]), ends)
        elif not (first_end < 0).any():
            return np.zeros(len(window), bool)
        follows: Bools = np.arange(len(window)) > first_end[window, expert]
        return follows

    def _kept_columns(self, arrival: Arrival, columns: Columns) -> Columns:
        steady = ~self.followed[arrival.slots]
        if self.policy.window.visits and columns.keys() & _TELLING_COLUMNS and steady.any():
            self._take_note(arrival if steady.all() else _only(arrival, steady), columns)
        return super()._kept_columns(arrival, columns)

    def _take_note(self, arrival: Arrival, columns: Columns) -> None:
        slots = arrival.slots
        starts = starts_of(arrival.sizes)
        rows = self._traits(arrival, columns)
        is_new = self.arena.size[slots] == 0
        first = starts[is_new]
        self.opening_age[slots[is_new]] = arrival.time[first] - rows.captured[first]
        self.opening_claim[slots[is_new]] = rows.claim[first]
        heard = np.maximum.reduceat(np.where(rows.is_telling, rows.captured, LONG_AGO), starts)
        self.last_heard[slots] = np.maximum(self.last_heard[slots], heard)
        is_good = rows.is_telling & (rows.kind == GOOD)
        last = np.maximum.reduceat(np.where(is_good, np.arange(len(is_good)), -1), starts)
        self.last_good[slots[last >= 0]] = rows.captured[last[last >= 0]]

    def remember(self, slots: Ints, decisions: Decisions, time: Ints, how: Closing) -> None:
        """These steady windows have just been decided."""
        self.reason[slots] = decisions.reason
        self.person[slots] = decisions.claim
        if self.policy.task.winner_is_person:
            unclaimed = ~decisions.claim.astype(bool) & (decisions.outcome == ACCEPT)
            self.person[slots[unclaimed]] = decisions.winner_names[unclaimed]
        if not self.policy.window.visits:
            return
        outcome = decisions.outcome
        is_cooling = (outcome == REJECT) | (decisions.reason == Reason.OVERFLOW)
        over = ~is_cooling | (how is Closing.BY_ENDS)
        self.ends[slots[over]] = time[over]
        matters = (outcome == ACCEPT) | (how is Closing.BY_ENDS) | self._has_told(slots)
        self.kept_until[slots] = time + self.follower.patience * matters

    def _has_told(self, slots: Ints | int) -> Bools:
        has_told: Bools = self.last_heard[slots] > LONG_AGO
        return has_told

    def restore(self, slots: Ints, marks: Marks) -> None:
        """An earlier release also marked whom a decided window's visit was of, and until when."""
        super().restore(slots, {name: marks[name] for name in self.marked})
        if "visitor" in marks:
            staying = (marks["due"] == NEVER) & (marks["visitor"] != NOBODY)
            own = slots[staying]
            self.visitor[own] = marks["visitor"][staying]
            self.reason[own] = Reason.ABOVE_THRESHOLD
            self.kept_until[own] = marks["visit_until"][staying]
            self.last_heard[own] = self.last_good[own] = self.kept_until[own] - self.length

    def presence_after(self, slot: int) -> Presence:
        """For a steady slot that is decided."""
        window = int(self.serial[slot])
        reason = int(self.reason[slot])
        began = int(self.opened[slot] - self.opening_age[slot])
        closed_at = int(self.closed_at[slot])
        heard = int(self.last_heard[slot]) if self._has_told(slot) else max(closed_at, began)
        ended = self.ends_sent[slot].nonzero()[0].tolist()
        presence = Presence(
            visit=window,
            first_window=window,
            began=began,
            window_began=began,
            last_row=heard,
            last_frame=heard,
            ends=dict.fromkeys(ended, heard),
            unended=self.follower.awaited & ~sum(1 << expert for expert in ended),
            kept_until=int(self.kept_until[slot]),
        )
        named = int(self.visitor[slot]) or person_digest(self.person[slot])
        if named > UNNAMED and not self.policy.task.winner_is_person:
            presence.claim = named
        presence.person = named
        if reason >= Reason.ABOVE_THRESHOLD or self.last_good[slot] > LONG_AGO:
            presence.person = named or UNNAMED
            last_good = int(self.last_good[slot])
            presence.last_shown = heard if last_good == LONG_AGO else last_good
            presence.witnesses = (1 << len(self.policy.names)) - 1
            presence.balance = 1
        how = Closing.BY_TIME if presence.unended else Closing.BY_ENDS
        self.follower.decided(presence, window, reason, closed_at, how)
        return presence


def _only(arrival: Arrival, chosen: Bools) -> Arrival:
    rows = ranges(starts_of(arrival.sizes)[chosen], arrival.sizes[chosen])
    slots, sizes = arrival.slots[chosen], arrival.sizes[chosen]
    return Arrival(slots, sizes, arrival.order[rows], arrival.time[rows], arrival.first_row)
