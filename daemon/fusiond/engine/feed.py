"""A batch's rows, grouped by attempt."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fusiond.columns.arrays import AscendingGroups, Ints, grouping_order, ranges, starts_of
from fusiond.columns.batch import Coded

_NONE = np.zeros(0, np.intp)


@dataclass(frozen=True)
class Arrival:
    """Rows on their way into windows, grouped by window. Each window has some."""

    slots: Ints
    sizes: Ints
    order: Ints  # the batch's rows, window after window
    time: Ints  # in that order
    first_row: int  # the number of the batch's first row

    @cached_property
    def starts(self) -> Ints:
        return starts_of(self.sizes)

    @cached_property
    def window(self) -> Ints:
        """Of each row, as an index into `slots`."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def cut_to(self, sizes: Ints) -> "Arrival":
        """Only so many rows of each window, from the first on."""
        rows = ranges(self.starts, sizes)
        some = sizes > 0
        return Arrival(
            self.slots[some], sizes[some], self.order[rows], self.time[rows], self.first_row
        )


class Feed:
    """`order` lists a batch's rows attempt after attempt. A "place" is an index into that."""

    def __init__(self, attempt: Coded, time: Ints | int, first_row: int) -> None:
        self.attempt = attempt
        self.first_row = first_row
        self.order = grouping_order(attempt.codes, len(attempt.names))
        self.sizes = np.bincount(attempt.codes, minlength=len(attempt.names))
        self.starts = starts_of(self.sizes)
        self.stops = self.starts + self.sizes
        self.at_one_instant = isinstance(time, int)
        self.time: Ints  # of each place
        if isinstance(time, int):
            self.time = np.full(len(self.order), time)
        else:
            self.time = time[self.order]

    def cut_at_pauses(self, pause: int) -> tuple["Feed", Ints]:
        """With an attempt named anew after each pause that long, and which names are those."""
        if self.at_one_instant:
            return self, _NONE
        begins = np.diff(self.time, prepend=self.time[0]) >= pause
        begins[self.starts] = True
        attempts = self.attempt.codes[self.order[begins]]
        if len(attempts) == len(self.sizes):
            return self, _NONE
        place = np.empty_like(self.order)
        place[self.order] = np.arange(len(place))
        names = list(map(self.attempt.names.__getitem__, attempts.tolist()))
        parts = Coded(names, (begins.cumsum() - 1)[place])
        resumed = (np.diff(attempts, prepend=-1) == 0).nonzero()[0]
        return Feed(parts, self.time[place], self.first_row), resumed

    @cached_property
    def _times(self) -> AscendingGroups:
        return AscendingGroups(self.time, self.sizes)

    def first_from(self, attempts: Ints, time: Ints) -> Ints:
        """Each attempt's first place from that time on, or else the end of its places."""
        if self.at_one_instant:
            return np.where(time <= self.time[0], self.starts[attempts], self.stops[attempts])
        return self.starts[attempts] + self._times.count_below(attempts, time)

    def arrival(self, slots: Ints, first: Ints, stop: Ints) -> Arrival:
        """These ranges of places, each for its slot. Empty ones are left out."""
        sizes = stop - first
        if len(sizes) == len(self.sizes) and sizes.sum() == len(self.order):
            return Arrival(slots, sizes, self.order, self.time, self.first_row)
        places = ranges(first, sizes)
        some = sizes > 0
        return Arrival(
            slots[some], sizes[some], self.order[places], self.time[places], self.first_row
        )
