"""Sliding windows: a decision every hop, counted from the attempt's first observation.

The hop at time t judges the rows that arrived from t - seconds up to, but not at, t. The first hop
to find none gives a last `undecided`, and the attempt's next row starts afresh.
"""

from typing import TypeVar

import numpy as np

from fusiond.columns.arrays import Column, Ints, count_below, ranges, starts_of
from fusiond.columns.decisions import ACCEPT, Decisions, Reason
from fusiond.engine.feed import Arrival
from fusiond.engine.windows import Judged, Windows
from fusiond.fusion.rows import Columns
from fusiond.policy.schema import Policy

_Time = TypeVar("_Time", int, Ints)


def _shifted(column: Column) -> Column:
    """Each item moves to the next place, as with `np.roll`, which is far slower on a few."""
    return np.concatenate([column[-1:], column[:-1]])


class SlidingWindows(Windows):
    """Each slot keeps the rows that its next hop can reach, and how its last hop came out."""

    marked = (*Windows.marked, "last_outcome")

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.hop = round((policy.window.hop_seconds or policy.window.seconds) * 1e6)
        self.last_outcome = self._column("last_outcome", -1, np.int8)
        self.last_person = self._column("last_person", None, object)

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
        self.arena.append(slots, arrival.sizes, columns | {"time": arrival.time})
        newest = arrival.time[arrival.sizes.cumsum() - 1]
        self.ends[slots] = self._empty_hop(self.opened[slots], newest)
        return []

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
        decisions = self.decide(slots[window], skip, stop - skip, time, start)
        decisions.reason[time < late_before] = Reason.LATE
        decisions.reason[stop == skip] = Reason.WINDOW_EMPTY
        decisions = self._in_sequence(decisions, slots, hops)

        self.arena.drop_oldest(slots, spent)
        self.due[slots] = due
        self.close(slots[due > self.ends[slots]])
        return Judged.by_deadline(decisions)

    def _in_sequence(self, decisions: Decisions, slots: Ints, hops: Ints) -> Decisions:
        """Apply what depends on the hop before: staying accepted, and emitting only changes."""
        changes_only = self.policy.window.changes_only
        first = starts_of(hops)
        last = first + hops - 1
        person = decisions.claim
        if self.policy.task.winner_is_person:
            person = np.where(person.astype(bool), person, decisions.winner_names)
        earlier_person = _shifted(person)
        earlier_person[first] = self.last_person[slots]
        self.last_person[slots] = person[last]
        if changes_only or decisions.holds.any():
            same_person = person == earlier_person
            holds = decisions.holds & same_person
            accepted = decisions.outcome == ACCEPT
            accepted[first] |= holds[first] & (self.last_outcome[slots] == ACCEPT)
            # A hop that only holds takes after the last one that settled the matter.
            settles = ~holds
            settles[first] = True
            last_settled = np.maximum.accumulate(np.where(settles, np.arange(len(holds)), 0))
            stays = holds & accepted[last_settled]
            decisions.reason[stays] = Reason.STAYED_ACCEPTED
            decisions.threshold[stays] = decisions.stay_threshold[stays]
        outcome = decisions.outcome.astype(np.int8)
        earlier_outcome = _shifted(outcome)
        earlier_outcome[first] = self.last_outcome[slots]
        self.last_outcome[slots] = outcome[last]
        if changes_only:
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
