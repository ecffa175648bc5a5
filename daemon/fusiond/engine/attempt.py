"""Attempt windows: each is decided once.

That happens at the first of: a decisive early look; the row by which every expert has sent `end`;
the row that overflows the window; its deadline. Only the rows up to there are judged, whatever
else came in the same batch. Later rows are late, until the cooldown is over.
"""

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

from fusiond.columns.arrays import Bools, Ints, count_below
from fusiond.columns.decisions import UNDECIDED, Decisions, Reason
from fusiond.engine.feed import Arrival
from fusiond.engine.looks import Check, begins_a_run, looks
from fusiond.engine.windows import NEVER, Closing, Judged, Windows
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
        self.step_up_wait = round(policy.window.step_up_seconds * 1e6)
        self.longest = round(policy.longest_window_seconds * 1e6)
        self._next_sweep = -NEVER
        # Whole times would be half of a plain row. Short windows keep the low bits: see `_read`.
        self._time_type = np.int32 if self.longest <= _SHORT_WINDOW else np.int64
        experts = len(policy.experts)
        self.closed_at = self._column("closed_at", 0)
        self.has_ended = self._column("has_ended", False, bool, experts)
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
        timely = self.rows_in_time(arrival)
        if late := len(arrival.order) - int(timely.sum()):
            self.late_rows += late
            arrival = arrival.cut_to(timely)
        slots = arrival.slots
        sizes = arrival.sizes
        if not len(slots):
            return []
        columns = self._kept_columns(arrival, columns)
        held = self.arena.size[slots]
        self.arena.append(slots, sizes, columns)

        # For each window, which of its new rows closes it for certain; `sizes` if none does.
        overflowing = np.minimum(self.policy.window.max_observations - held, sizes)
        last = overflowing
        if "end" in columns:
            last = np.minimum(last, self._ended(arrival, columns))

        judged = []
        waiting = np.ones(len(slots), bool)
        for look, window, row in looks(self.policy, self.scores_sent, arrival, columns):
            # A model's looks are part of its promise. Any other need not come before an `end`.
            until = last if self.policy.looks_by_margin else np.minimum(last + 1, sizes)
            in_time = waiting[window] & (row < until[window])
            check = Check(look, window[in_time], row[in_time])
            judged += self._check(arrival, held, check, waiting, Closing.EARLY)
        closed = (waiting & (last < sizes)).nonzero()[0]
        if len(closed):
            has_ended = (last < overflowing)[closed]
            ways = {Closing.BY_ENDS: closed[has_ended], Closing.EARLY: closed[~has_ended]}
            for how, window in ways.items():
                check = Check(None, window, last[window])
                judged += self._check(arrival, held, check, waiting, how)
        return judged

    def first_ends(self, arrival: Arrival, expert: Ints, end: Bools | None) -> Ints:
        """Windows by experts: at which of the arrival's rows each first says `end`.

        That is -1 if it did so earlier, and past the last row if it still has not.
        """
        first = np.where(self.has_ended.take(arrival.slots, axis=0), -1, len(expert))
        if end is not None:
            rows = end.nonzero()[0]
            cells = arrival.window[rows] * first.shape[1] + expert[rows]
            np.minimum.at(first.ravel(), cells, rows)
        return first

    def _ended(self, arrival: Arrival, columns: Columns) -> Ints:
        """For each window, which of its new rows is the last `end` that it waits for.

        If none is, that is a row past its last.
        """
        first = self.first_ends(arrival, columns["expert"], columns["end"])
        self.has_ended[arrival.slots] = first < len(arrival.order)
        last = first.max(1, initial=-1, where=self._ends_awaited(arrival.slots))
        return np.where(last < 0, arrival.sizes, last - arrival.starts)

    def _ends_awaited(self, slots: Ints) -> Bools:
        """By expert, for all of these windows or for each."""
        return self.policy.ends_awaited

    def _kept_columns(self, arrival: Arrival, columns: Columns) -> Columns:
        kept = {name: column.take(arrival.order, axis=0) for name, column in columns.items()}
        return kept | {"time": arrival.time.astype(self._time_type)}

    def _check(
        self, arrival: Arrival, held: Ints, check: Check, waiting: Bools, how: Closing
    ) -> list[Judged]:
        """Conclude the windows that this decides, and take them out of `waiting`."""
        look, window, row = check
        if not len(window):
            return []
        slots = arrival.slots[window]
        closer = arrival.starts[window] + row
        count = held[window] + row + 1
        decisions = self.decide(slots, 0, count, arrival.time[closer], self.opened[slots], look)
        if look is not None:
            decisive = (decisions.outcome != UNDECIDED).nonzero()[0]
            first = decisive[begins_a_run(window[decisive])]
            if not len(first):
                return []
            decisions = decisions[first]
            window, row, slots, closer = (own[first] for own in (window, row, slots, closer))
        waiting[window] = False
        self.late_rows += int((arrival.sizes[window] - row - 1).sum())
        self.conclude_on_rows(slots, decisions, arrival.time[closer], how)
        return [Judged(decisions, arrival.first_row + arrival.order[closer])]

    def _read(self, slots: Ints, skip: Ints | int, sizes: Ints, names: Iterable[str]) -> Columns:
        columns = super()._read(slots, skip, sizes, names)
        if "time" in columns:
            opened = self.opened[slots].repeat(sizes)
            # Both sides wrap round alike, so the difference is exact.
            since_opening = columns["time"] - opened.astype(self._time_type)
            columns["time"] = opened + since_opening
        return columns

    def rows_in_time(self, arrival: Arrival) -> Ints:
        """How many of each window's rows came before it was due, or decided."""
        sizes = arrival.sizes
        due = self.due[arrival.slots]
        due[due == NEVER] = -NEVER
        if (arrival.time[arrival.starts + sizes - 1] < due).all():
            return sizes
        return count_below(arrival.time, sizes, np.arange(len(sizes)), due)

    def settle(self, until: int, late_before: int) -> list[Judged]:
        judged = super().settle(until, late_before)
        if until >= self._next_sweep:
            self.sweep(until)
        return judged

    def sweep(self, now: int) -> None:
        in_use = self.ends > -NEVER
        cooled = (
            in_use & (self.due == NEVER) & (self._needed_until(slice(None)) <= now)
        ).nonzero()[0]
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
        # A step-up opens nothing, and its wait runs from when it was due.
        decisions.reason[(due < late_before) & (decisions.reason != Reason.STEP_UP)] = Reason.LATE
        self.conclude(slots, decisions, due, Closing.BY_TIME)
        return Judged.by_deadline(decisions)

    def _needed_until(self, slots: Ints | slice) -> Ints:
        """Once decided, how long each slot still has a say in what its attempt's rows do."""
        return self.ends[slots]

    def conclude_on_rows(self, slots: Ints, decisions: Decisions, time: Ints, how: Closing) -> None:
        if self.rows_are_late:
            decisions.reason[:] = Reason.LATE
        self.conclude(slots, decisions, time, how)

    def conclude(self, slots: Ints, decisions: Decisions, time: Ints, how: Closing) -> None:
        """These windows have just been decided."""
        self.closed_at[slots] = time
        self.close(slots)

    def close(self, slots: Ints) -> None:
        self.due[slots] = NEVER
        self.arena.clear(slots)
