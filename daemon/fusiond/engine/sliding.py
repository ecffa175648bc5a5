"""Sliding windows: a decision every hop, counted from the attempt's first observation.

The hop at time t judges the rows that arrived from t - seconds up to, but not at, t. The first hop
to find none gives a last `undecided`, and the attempt's next row starts afresh.
"""

from typing import TypeVar

import numpy as np

from fusiond.columns.arrays import Bools, Column, Ints, count_below, ranges, starts_of
from fusiond.columns.decisions import ACCEPT, Decisions, Reason
from fusiond.engine.confirmations import TOO_LITTLE, Confirmed
from fusiond.engine.feed import Arrival
from fusiond.engine.windows import NEVER, Judged, Windows
from fusiond.fusion.rows import Columns
from fusiond.policy.schema import Policy

_Time = TypeVar("_Time", int, Ints)
_BY_CONFIRMATION = -NEVER  # for when scores began a run of accepts, if they did not


def _shifted(column: Column) -> Column:
    """Each item moves to the next place, as with `np.roll`, which is far slower on a few."""
    return np.concatenate([column[-1:], column[:-1]])


def _latest(marked: Bools, first: Ints) -> Ints:
    """For each hop, the last up to it that is marked, or else the first of its window."""
    places = np.where(marked, np.arange(len(marked)), 0)
    places[first] = first
    latest: Ints = np.maximum.accumulate(places)
    return latest


def _stay(decisions: Decisions, holds: Bools, known_accept: Bools, first: Ints) -> None:
    """Keep accepted the hops that hold after an accept. Some are known to follow one."""
    accepted = (decisions.outcome == ACCEPT) | (holds & known_accept)
    # A hop that only holds takes after the last one that settled the matter.
    stays = holds & accepted[_latest(~holds | known_accept, first)]
    unjudged = np.isin(decisions.reason[stays], TOO_LITTLE)
    decisions.reason[stays] = np.where(unjudged, Reason.CONFIRMED, Reason.STAYED_ACCEPTED)
    decisions.threshold[stays] = decisions.stay_threshold[stays]


class SlidingWindows(Windows):
    """Each slot keeps the rows that its next hop can reach, and how its last hop came out."""

    marked = (*Windows.marked, "last_outcome", "accepted_since")

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.hop = round((policy.window.hop_seconds or policy.window.seconds) * 1e6)
        self.last_outcome = self._column("last_outcome", -1, np.int8)
        self.last_person = self._column("last_person", None, object)
        self.accepted_since = self._column("accepted_since", _BY_CONFIRMATION)

    @property
    def memory(self) -> int:
        # Enough to judge again the hop before an attempt's last row, which the next ones build on.
        return 2 * (self.length + self.hop)

    def _empty_hop(self, opened: _Time, last_row: _Time) -> _Time:
        """When the first hop falls that no longer reaches the last row."""
        hop: _Time = opened + ((last_row + self.length - opened) // self.hop + 1) * self.hop
        return hop

    def _later_openings(self, time: Ints, sizes: Ints, opened: Ints) -> list[int]:
        group = np.arange(len(sizes)).repeat(sizes)
        gaps = ((np.diff(time) > self.length) & (group[1:] == group[:-1])).nonzero()[0]
        since = opened.tolist()
        openings = []
        after_gaps = np.column_stack([gaps + 1, group[gaps], time[gaps], time[gaps + 1]])
        for row, attempt, before, after in after_gaps.tolist():
            if after >= self._empty_hop(since[attempt], before):
                openings.append(row)
                since[attempt] = after
        return openings

    def _schedule(self, slots: Ints) -> None:
        self.due[slots] = self.opened[slots] + self.hop

    def receive(self, arrival: Arrival, columns: Columns) -> list[Judged]:
        slots = arrival.slots
        columns = {n: c.take(arrival.order, axis=0) for n, c in columns.items() if n != "end"}
        held = self.arena.size[slots]
        self.arena.append(slots, arrival.sizes, columns | {"time": arrival.time})
        newest = arrival.time[arrival.sizes.cumsum() - 1]
        self.ends[slots] = self._empty_hop(self.opened[slots], newest)
        return [self._confirm(arrival, held, columns["confirms"])] if "confirms" in columns else []

    def _confirm(self, arrival: Arrival, held: Ints, confirms: Bools) -> Judged:
        """Each is said at once. The hops that are still to be judged find it among their rows."""
        rows = confirms.nonzero()[0]
        window = arrival.window[rows]
        place = held[window] + rows - arrival.starts[window]
        time = arrival.time[rows]
        decisions = self.decide(arrival.slots[window], place, np.ones_like(place), time, time)
        decisions.reason[:] = Reason.LATE if self.rows_are_late else Reason.CONFIRMED
        return Judged(decisions, arrival.first_row + arrival.order[rows])

    def just_confirmed(self) -> dict[int, str]:
        """By the window's number: who was confirmed since its last hop."""
        slots = self.arena.holding("confirms", True)
        if not len(slots):
            return {}
        sizes = self.arena.size[slots]
        rows = self.arena.read(slots, 0, sizes, ["confirms", "claim", "time"])
        own = slots.repeat(sizes)
        new = rows["confirms"] & (rows["time"] >= self.due[own] - self.hop)
        people = self.claims.names[rows["claim"][new]].tolist()
        return dict(zip(self.serial[own[new]].tolist(), people, strict=True))

    def decide(
        self,
        slots: Ints,
        skip: Ints | int,
        sizes: Ints,
        time: Ints | int,
        start: Ints,
        look: int | None = None,
    ) -> Decisions:
        decisions = super().decide(slots, skip, sizes, time, start, look)
        decisions.accepted_since = np.full(len(slots), _BY_CONFIRMATION / 1e6)
        return decisions

    def _judge_due(self, slots: Ints, until: int, late_before: int) -> Judged:
        due = self.due[slots]
        held = self.arena.size[slots]
        # A slot can have several hops due. From here on, arrays have an item for each hop.
        hops = (np.minimum(self.ends[slots], until) - due) // self.hop + 1
        window = np.arange(len(slots)).repeat(hops)
        time = due[window] + ranges(np.zeros_like(hops), hops) * self.hop
        due += hops * self.hop

        arrived = self.arena.read(slots, 0, held, ["time"]).get("time", held[:0])
        # One search finds each hop's first row, its last, and the rows that no later hop needs.
        asked = np.concatenate([window, window, np.arange(len(slots))])
        bounds = np.concatenate([time - self.length, time, due - self.length])
        counts = count_below(arrived, held, asked, bounds)
        skip = counts[: len(time)]
        stop = counts[len(time) : 2 * len(time)]
        spent = counts[2 * len(time) :]
        start = np.maximum(time - self.length, self.opened[slots][window])
        is_empty = stop == skip
        confirmed = None
        if self.arena.any_gives(slots, "confirms"):
            rows = self.arena.read(slots, 0, held, ["confirms", "claim", "time"])
            confirmed = Confirmed.among(rows, self.claims.names, held, window, skip, stop)
            own = confirmed.hops
            start[own] = confirmed.time + 1
            skip[own] = count_below(arrived, held, window[own], start[own])
        decisions = self.decide(slots[window], skip, stop - skip, time, start)
        decisions.reason[time < late_before] = Reason.LATE
        decisions.reason[is_empty] = Reason.WINDOW_EMPTY
        decisions = self._in_sequence(decisions, slots, hops, time, confirmed)

        self.arena.drop_oldest(slots, spent)
        self.due[slots] = due
        if len(over := slots[due > self.ends[slots]]):
            self.close(over)
        return Judged.by_deadline(decisions)

    def _in_sequence(
        self, decisions: Decisions, slots: Ints, hops: Ints, time: Ints, confirmed: Confirmed | None
    ) -> Decisions:
        """Apply what depends on the hop before: staying accepted, and emitting only changes."""
        first = starts_of(hops)
        last = first + hops - 1
        afresh = np.zeros(len(time), bool)  # what came before is a confirmation, and not a hop
        same_person = afresh.copy()
        if confirmed:
            afresh[confirmed.hops] = confirmed.time >= time[confirmed.hops] - self.hop
            same_person[confirmed.hops] = confirmed.let_hold(decisions)
        person = decisions.claim
        if self.policy.task.winner_is_person:
            person = np.where(person.astype(bool), person, decisions.winner_names)
        earlier_person = _shifted(person)
        earlier_person[first] = self.last_person[slots]
        self.last_person[slots] = person[last]
        same_person = np.where(afresh, same_person, person == earlier_person)

        if decisions.holds.any():
            known_accept = afresh.copy()
            known_accept[first] |= self.last_outcome[slots] == ACCEPT
            _stay(decisions, decisions.holds & same_person, known_accept, first)
        outcome = decisions.outcome.astype(np.int8)
        earlier_outcome = _shifted(outcome)
        earlier_outcome[first] = self.last_outcome[slots]
        earlier_outcome[afresh] = ACCEPT
        self.last_outcome[slots] = outcome[last]

        # After a change of policy the outcome is -1, and may have been an accept.
        goes_on = same_person & ((earlier_outcome == ACCEPT) | (earlier_outcome < 0))
        since = np.where(goes_on, self.accepted_since[slots].repeat(hops), time)
        since[afresh & goes_on] = _BY_CONFIRMATION
        since = since[_latest(~goes_on | afresh, first)]
        self.accepted_since[slots] = since[last]
        decisions.accepted_since = since / 1e6
        if self.policy.window.changes_only:
            return decisions[(outcome != earlier_outcome) | ((outcome == ACCEPT) & ~same_person)]
        return decisions

    def adopt(self, policy: Policy) -> None:
        """Readers trust an accept only under the policy in force, so each outcome is said again."""
        super().adopt(policy)
        self.last_outcome[:] = -1

    def sweep(self, now: int) -> None:
        """With no cooldown, `close` has freed them all."""

    def close(self, slots: Ints) -> None:
        self.arena.clear(slots)
        self.release(slots)
