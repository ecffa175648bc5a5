"""First windows in which nothing happens, kept track of without following each row.

Following a row costs a few lines of Python, which bulk work could not bear. But most attempts with
an id of their own are *steady*: all of their rows fall in one window, under one claim. Those are
only pooled. An attempt is followed from its first row that:

- has another claim than the window's first row;
- follows its expert's `end`, or is a lone `end` that would open the window;
- is poor, a quarter of a second or more after the last good frame;
- comes once the window is decided, or was captured past its span, which decides it.

A row with no claim, list or capture time says too little for the two about time.
"""

from typing import NamedTuple

import numpy as np

from fusiond.columns.arrays import Bools, Ints, ranges
from fusiond.columns.decisions import ACCEPT, OUTCOME_OF, REJECT, Decisions, Reason
from fusiond.engine.attempt import AttemptWindows
from fusiond.engine.feed import Arrival
from fusiond.engine.presence import (
    IN_DOUBT,
    LONG_AGO,
    NOBODY,
    UNNAMED,
    Presence,
    bits_at,
    person_digest,
)
from fusiond.engine.visits import LOWEST_BALANCE, Follower
from fusiond.engine.windows import NEVER, Closing, Marks
from fusiond.fusion.rows import Columns, capture_times
from fusiond.fusion.sightings import GATED, GOOD, SHADOW, claims_made, kinds_of
from fusiond.policy.schema import Policy

_NO_CLAIM = -1
_TELLING_COLUMNS = {"age", "candidate", "claim"}


class Traits(NamedTuple):
    """Of an arrival's rows."""

    captured: Ints
    expert: Ints
    end: Bools | None
    claim: Ints
    is_dated: Bools  # it has a claim, a list or a capture time, and is evidence or an awaited `end`
    is_telling: Bools  # it is dated, and evidence
    is_poor: Bools  # it is telling, and a frame that is not good
    latest_good: Ints  # the last row up to it that is telling and a good frame, or -1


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
        self.ended_at = self._column("ended_at", LONG_AGO, width=len(policy.experts))
        self.mixed = self._column("mixed", False, bool)  # see `note_stored_rows`
        # Once it is decided. One that was voided counts as refused.
        self.reason = self._column("reason", Reason.BELOW_THRESHOLD, np.uint8)
        self.person = self._column("person", None, object)
        self.visitor = self._column("visitor", NOBODY)  # as an earlier release stored them

    @property
    def may_be_steady(self) -> bool:
        """Lists and posteriors name people, and a look or a step can close a window at any row."""
        policy = self.policy
        may_close = policy.second_step or policy.looks_by_margin or len(policy.looks)
        return not policy.task.winner_is_person and not may_close

    def traits(self, arrival: Arrival, columns: Columns) -> Traits | None:
        """None stands for rows of which none is telling."""
        if _TELLING_COLUMNS.isdisjoint(columns):
            return None
        policy = self.policy
        rows = self.loose_rows(columns, arrival.order)
        kind = kinds_of(policy, rows)
        claim = claims_made(policy, rows)
        is_dated = claim != _NO_CLAIM
        if rows.age is not None:
            is_dated |= ~np.isnan(rows.age)
        if rows.candidate is not None:
            is_dated |= (rows.candidate >= 0).any(axis=1)
        is_telling = is_dated & (kind < SHADOW)
        is_dated &= is_telling | policy.ends_awaited.take(rows.expert)
        is_good = is_telling & (kind == GOOD)
        is_poor = is_telling & (kind <= GATED) & ~is_good
        captured = capture_times(arrival.time, rows.age)
        latest_good = _latest(is_good)
        return Traits(
            captured, rows.expert, rows.end, claim, is_dated, is_telling, is_poor, latest_good
        )

    def steady_rows(self, arrival: Arrival, columns: Columns, rows: Traits | None) -> Ints:
        """How many of each window's rows, from the first on, leave it steady.

        A slot of 0 stands for a window that its first row would open.
        """
        slots = arrival.slots
        room = self.policy.window.max_observations + 1 - self.arena.size[slots]
        steady = np.minimum(arrival.sizes, room)
        ends = self._own_first_ends(arrival, columns)
        if rows is None and ends is None:
            return steady
        starts = arrival.starts
        eventful = np.zeros(len(arrival.order), bool)
        if ends is not None:
            eventful |= np.arange(len(ends)) > ends
        if rows is not None:
            eventful |= self._tells_of_a_change(arrival, rows)
        opening = starts[slots == 0]
        eventful[opening] |= np.isnan(columns["score"][arrival.order[opening]])
        places = eventful.nonzero()[0]
        if len(places):
            window = arrival.window[places]
            np.minimum.at(steady, window, places - starts[window])
        return steady

    def _own_first_ends(self, arrival: Arrival, columns: Columns) -> Ints | None:
        """For each row, its expert's item of `first_ends`. None if there has been no `end`."""
        end = columns["end"][arrival.order] if "end" in columns else None
        if end is None and not np.count_nonzero(self.has_ended.take(arrival.slots, axis=0)):
            return None
        expert = columns["expert"][arrival.order]
        return self.first_ends(arrival, expert, end)[arrival.window, expert]

    def is_past_span(self, arrival: Arrival, rows: Traits) -> Bools:
        """Which rows were captured once their window's span was over."""
        slots = arrival.slots
        began = self.opened[slots] - self.opening_age[slots]
        began = np.where(slots == 0, rows.captured[arrival.starts], began)
        is_past: Bools = rows.captured >= (began + self.length)[arrival.window]
        return rows.is_dated & is_past

    def _tells_of_a_change(self, arrival: Arrival, rows: Traits) -> Bools:
        """Which rows are past their window's span, under another claim, or poor for long."""
        slots = arrival.slots
        window = arrival.window
        claim = np.where(slots == 0, rows.claim[arrival.starts], self.opening_claim[slots])
        tells = self.is_past_span(arrival, rows)
        tells |= (rows.claim != _NO_CLAIM) & (rows.claim != claim[window])
        poor = rows.is_poor.nonzero()[0]
        if len(poor):
            last_good = self._last_good_by(arrival, rows, poor)
            tells[poor] |= (last_good > LONG_AGO) & (rows.captured[poor] - last_good >= IN_DOUBT)
        return tells

    def _last_good_by(self, arrival: Arrival, rows: Traits, places: Ints) -> Ints:
        """When the last good frame of its window was captured, as of each of these rows."""
        window = arrival.window[places]
        good = rows.latest_good[places]
        is_here = good >= arrival.starts[window]
        return np.where(is_here, rows.captured[good], self.last_good[arrival.slots][window])

    def take_note(self, slots: Ints, arrival: Arrival, rows: Traits, steady: Ints) -> None:
        """Of the `steady` rows of each of the arrival's windows, before `slots` receive them."""
        starts = arrival.starts
        told = np.where(rows.is_telling, rows.captured, LONG_AGO)
        if np.count_nonzero(steady < arrival.sizes):
            told[ranges(starts + steady, arrival.sizes - steady)] = LONG_AGO
        heard = np.maximum.reduceat(told, starts)
        self.last_heard[slots] = np.maximum(self.last_heard[slots], heard)
        has_rows = steady > 0
        good = rows.latest_good[starts + steady - 1]
        shown = (has_rows & (good >= starts)).nonzero()[0]
        self.last_good[slots[shown]] = rows.captured[good[shown]]
        if rows.end is not None:
            ends = rows.end.nonzero()[0]
            ends = ends[ends < (starts + steady)[arrival.window[ends]]]
            self.ended_at[slots[arrival.window[ends]], rows.expert[ends]] = rows.captured[ends]
        new = (has_rows & (self.arena.size[slots] == 0)).nonzero()[0]
        first = starts[new]
        self.opening_age[slots[new]] = arrival.time[first] - rows.captured[first]
        self.opening_claim[slots[new]] = rows.claim[first]

    def note_stored_rows(self, arrival: Arrival, columns: Columns) -> None:
        """Those of windows that are not followed are steady, whatever they hold.

        An earlier release let a score after its expert's `end` join the open window. That score is
        the next person's, so the window is `mixed`, and must not accept even after an upgrade.
        Rows of one instant are one person's.
        """
        is_followed = self.followed[arrival.slots]
        if is_followed.all():
            return
        arrival = arrival.cut_to(np.where(is_followed, 0, self.rows_in_time(arrival)))
        if not len(arrival.slots):
            return
        if rows := self.traits(arrival, columns):
            self.take_note(arrival.slots, arrival, rows, arrival.sizes)
        ends = self._own_first_ends(arrival, columns)
        if ends is None:
            return
        after = (np.arange(len(ends)) > ends).nonzero()[0]
        later = after[(ends[after] < 0) | (arrival.time[after] > arrival.time[ends[after]])]
        loose = self.loose_rows(columns, arrival.order[later])
        resumed = later[loose.scored & ~self.policy.has_role["shadow"][loose.expert]]
        self.mixed[arrival.slots[arrival.window[resumed]]] = True

    def remember(self, slots: Ints, decisions: Decisions, time: Ints, how: Closing) -> None:
        """These steady windows have just been decided."""
        self.reason[slots] = decisions.reason
        self.person[slots] = decisions.claim
        if self.policy.task.winner_is_person:
            unclaimed = ~decisions.claim.astype(bool) & (decisions.outcome == ACCEPT)
            self.person[slots[unclaimed]] = decisions.winner_names[unclaimed]
        if not self.policy.window.visits:
            return
        if how is Closing.BY_ENDS:
            self.ends[slots] = time
            self.kept_until[slots] = time + self.follower.patience
            return
        outcome = decisions.outcome
        is_cooling = (outcome == REJECT) | (decisions.reason == Reason.OVERFLOW)
        self.ends[slots[~is_cooling]] = time[~is_cooling]
        matters = (outcome == ACCEPT) | (self.last_heard[slots] > LONG_AGO)
        self.kept_until[slots] = time + self.follower.patience * matters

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
        """For a steady slot that is decided.

        Its rows are gone, so its verdict has to say whether good frames were in the majority. Where
        they were mixed with poor ones, a later row may be read otherwise than in a followed window.
        """
        window = int(self.serial[slot])
        reason = int(self.reason[slot])
        began = int(self.opened[slot] - self.opening_age[slot])
        closed_at = int(self.closed_at[slot])
        heard = int(self.last_heard[slot])
        if heard == LONG_AGO:
            heard = max(closed_at, began)
        ended = self.has_ended[slot].nonzero()[0].tolist()
        noted = self.ended_at[slot]
        ended_at = np.where(noted == LONG_AGO, heard, noted).tolist()
        presence = Presence(
            visit=window,
            first_window=window,
            began=began,
            window_began=began,
            last_row=heard,
            last_frame=heard,
            ends={expert: ended_at[expert] for expert in ended},
            unended=self.follower.awaited & ~bits_at(ended),
            kept_until=int(self.kept_until[slot]),
        )
        named = int(self.visitor[slot]) or person_digest(self.person[slot])
        if named > UNNAMED and not self.policy.task.winner_is_person:
            presence.claim = named
        presence.person = named
        if OUTCOME_OF[reason] == ACCEPT or self.last_good[slot] > LONG_AGO:
            presence.person = named or UNNAMED
            last_good = int(self.last_good[slot])
            presence.last_shown = heard if last_good == LONG_AGO else last_good
            if OUTCOME_OF[reason] != REJECT:
                presence.witnesses = (1 << len(self.policy.names)) - 1
                presence.balance = 1
        if reason == Reason.BELOW_THRESHOLD:
            presence.balance = LOWEST_BALANCE
        how = Closing.BY_TIME if presence.unended else Closing.BY_ENDS
        self.follower.decided(presence, window, reason, closed_at, how)
        return presence


def _latest(marked: Bools) -> Ints:
    """For each row, the last up to it that is marked, or -1."""
    latest: Ints = np.maximum.accumulate(marked * np.arange(1, len(marked) + 1)) - 1
    return latest
