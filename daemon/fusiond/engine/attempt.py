"""Attempt windows: each is decided once.

That happens at the first of: a decisive early look; the row by which every expert has sent `end`;
the row that overflows the window; its deadline. Only the rows up to there are judged, whatever
else came in the same batch. Later rows are late, until the cooldown is over.
"""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import compress
from operator import gt

import numpy as np

from fusiond.columns.arrays import Bools, Ints, count_below, ranges, ranks_within, starts_of
from fusiond.columns.decisions import UNDECIDED, Decisions, Reason
from fusiond.engine.feed import Arrival
from fusiond.engine.windows import NEVER, Judged, Outlook, Windows
from fusiond.fusion.rows import Columns
from fusiond.limits import ROUND_WINDOWS_RELEASED
from fusiond.policy.schema import Policy

_SWEEP_INTERVAL = 100_000
_SHORT_WINDOW = np.iinfo(np.int32).max  # about 35 minutes


class AttemptWindows(Windows):
    """Each slot keeps its rows until it is decided, and its id until the cooldown is over."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.span = self.length + round(policy.window.cooldown_seconds * 1e6)
        self._ends_awaited = policy.ends_awaited.astype(np.intp)[None]
        self._next_sweep = -NEVER
        # Whole times would be half of a plain row. Short windows keep the low bits: see `_read`.
        self._time_type = np.int32 if self.length <= _SHORT_WINDOW else np.int64
        experts = len(policy.experts)
        self.closed_at = self._column("closed_at", 0)
        self.ends_sent = self._column("ends_sent", 0, np.int32, experts)
        if len(policy.looks):
            self.scores_sent = self._column("scores_sent", 0, np.int32, experts)

    @property
    def memory(self) -> int:
        return self.span

    def _later_openings(self, time: Ints, sizes: Ints, opened: Ints) -> list[int]:
        stops = sizes.cumsum()
        spill = (time[stops - 1] >= opened + self.span).nonzero()[0]
        times = time.data
        openings = []
        for row, stop, since in np.column_stack([stops - sizes, stops, opened])[spill].tolist():
            while (row := bisect_left(times, since + self.span, row, stop)) < stop:
                openings.append(row)
                since = times[row]
        return openings

    def _schedule(self, slots: Ints) -> None:
        self.due[slots] = self.opened[slots] + self.length
        self.ends[slots] = self.opened[slots] + self.span

    def receive(self, arrival: Arrival, columns: Columns) -> list[Judged]:
        arrival = self._in_time(arrival)
        slots = arrival.slots
        sizes = arrival.sizes
        if not len(slots):
            return []
        columns = {name: column.take(arrival.order, axis=0) for name, column in columns.items()}
        columns["time"] = arrival.time.astype(self._time_type)
        ended = columns.get("end")
        held = self.arena.size[slots]
        self.arena.append(slots, sizes, columns)

        # For each window, which of its new rows closes it for certain; `sizes` if none does.
        last = np.minimum(self.policy.window.max_observations - held, sizes)
        if ended is not None:
            (all_ended,) = _reached(
                self.ends_sent, arrival, columns["expert"], ended, self._ends_awaited
            )
            last = np.minimum(last, all_ended)
        checks: list[tuple[int | None, Ints]] = []
        if len(self.policy.looks):
            scored = ~np.isnan(columns["score"])
            checks += enumerate(
                _reached(self.scores_sent, arrival, columns["expert"], scored, self.policy.looks)
            )
        checks.append((None, last))

        judged = []
        waiting = np.ones(len(slots), bool)
        for look, row in checks:
            ready = (waiting & (row < sizes) & (row <= last)).nonzero()[0]
            if not len(ready):
                continue
            closer = starts_of(sizes)[ready] + row[ready]
            count = held[ready] + row[ready] + 1
            opened = self.opened[slots[ready]]
            decisions = self.decide(slots[ready], 0, count, arrival.time[closer], opened, look)
            if look is not None:
                decisive = decisions.outcome != UNDECIDED
                decisions = decisions[decisive]
                ready = ready[decisive]
                closer = closer[decisive]
            judged.append(Judged(decisions, arrival.first_row + arrival.order[closer]))
            waiting[ready] = False
            self.late_rows += int((sizes[ready] - row[ready] - 1).sum())
            self.conclude(slots[ready], decisions, arrival.time[closer])
        return judged

    def _read(self, slots: Ints, skip: Ints | int, sizes: Ints, names: Iterable[str]) -> Columns:
        columns = super()._read(slots, skip, sizes, names)
        if "time" in columns:
            opened = self.opened[slots].repeat(sizes)
            # Both sides wrap round alike, so the difference is exact.
            since_opening = columns["time"] - opened.astype(self._time_type)
            columns["time"] = opened + since_opening
        return columns

    def outlook(self, slot: int, now: int) -> Outlook:
        awaited = map(gt, self._ends_awaited[0].tolist(), self.ends_sent[slot].tolist())
        unended = frozenset(compress(self.policy.names, awaited))
        until = self.due.item(slot) / 1e6
        return Outlook(self.serial.item(slot), until, self.arena.size.item(slot), unended)

    def _in_time(self, arrival: Arrival) -> Arrival:
        """Without the rows that came once their window was due, or decided."""
        slots = arrival.slots
        sizes = arrival.sizes
        time = arrival.time
        due = self.due[slots]
        due[due == NEVER] = -NEVER
        if (time[sizes.cumsum() - 1] < due).all():
            return arrival
        timely = count_below(time, sizes, np.arange(len(slots)), due)
        rows = ranges(starts_of(sizes), timely)
        some = timely > 0
        self.late_rows += len(time) - len(rows)
        return Arrival(
            slots[some], timely[some], arrival.order[rows], time[rows], arrival.first_row
        )

    def settle(self, until: int, late_before: int) -> list[Judged]:
        judged = super().settle(until, late_before)
        if until >= self._next_sweep:
            self.sweep(until)
        return judged

    def sweep(self, now: int) -> None:
        in_use = self.ends > -NEVER
        cooled = (in_use & (self.due == NEVER) & (self._needed_until() <= now)).nonzero()[0]
        freed = cooled[:ROUND_WINDOWS_RELEASED]
        # One that marks closed during recovery still has its rows.
        uncleared = freed[self.arena.room[freed] > 0]
        if len(uncleared):
            self.arena.clear(uncleared)
        self.release(freed)
        if len(cooled) <= ROUND_WINDOWS_RELEASED:
            self._next_sweep = now + _SWEEP_INTERVAL

    def _judge_due(self, slots: Ints, until: int, late_before: int) -> Judged:
        due = self.due[slots]
        decisions = self.decide(slots, 0, self.arena.size[slots], due, self.opened[slots])
        decisions.reason[due < late_before] = Reason.LATE
        self.conclude(slots, decisions, due)
        return Judged.by_deadline(decisions)

    def _needed_until(self) -> Ints:
        """Once decided, how long each slot still has a say in what its attempt's rows do."""
        return self.ends

    def conclude(self, slots: Ints, decisions: Decisions, time: Ints) -> None:
        """These windows have just been decided."""
        self.closed_at[slots] = time
        self.close(slots)

    def close(self, slots: Ints) -> None:
        self.due[slots] = NEVER
        self.arena.clear(slots)


def _reached(
    tally: Ints, arrival: Arrival, expert: Ints, counted: Bools, goals: Ints
) -> list[Ints]:
    """Add the counted rows to the tally, which is slots by experts.

    For each goal, a count per expert, return which of each window's new rows completes it: the
    window's number of new rows if none does.
    """
    sizes = arrival.sizes
    windows = len(arrival.slots)
    experts = tally.shape[1]
    rows = counted.nonzero()[0]
    window = np.arange(windows).repeat(sizes)[rows]
    cells = expert[rows].astype(np.intp) * windows + window
    before = tally[arrival.slots].T
    after = before + np.bincount(cells, minlength=experts * windows).reshape(experts, windows)
    tally[arrival.slots] = after.T
    completing = []
    number = None  # of each counted row, among its expert's in its window; worked out if needed
    for goal in goals[:, :, None]:
        completed = (after >= goal).all(0) & (before < goal).any(0)
        if not completed.any():
            completing.append(sizes)
            continue
        if number is None:
            number = before.ravel()[cells] + ranks_within(cells, experts * windows) + 1
        hit = (number == goal[:, 0].take(expert[rows])).nonzero()[0]
        latest = np.zeros(windows, np.intp)
        np.maximum.at(latest, window[hit], rows[hit])
        completing.append(np.where(completed, latest - starts_of(sizes), sizes))
    return completing
