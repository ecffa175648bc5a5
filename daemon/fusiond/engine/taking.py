"""What is gathered while visit_windows.py takes one batch."""

import numpy as np

from fusiond.columns.arrays import Ints, ranges
from fusiond.columns.batch import Coded
from fusiond.engine.feed import Feed
from fusiond.engine.presence import Row
from fusiond.engine.windows import Judged, Marks, Placing, joined_marks
from fusiond.fusion.rows import Columns


class Taking:
    """A batch on its way through the rounds. A *stretch* is one attempt's rows of one round."""

    def __init__(self, feed: Feed, columns: Columns) -> None:
        self.feed = feed
        self.columns = columns
        self.judged: list[Judged] = []
        self.interrupted: dict[int, bool] = {}
        self.rows: dict[int, tuple[int, list[Row]]] = {}  # by attempt: from which place on
        self.stretches: list[tuple[Ints, Ints, Ints, Marks]] = []  # attempts, first, stop, marks

    def note_fates(self, fates: dict[int, int]) -> None:
        if not fates:
            return
        if "fate" not in self.columns:
            self.columns["fate"] = np.full(len(self.feed.order), -1, np.int8)
        self.columns["fate"][np.fromiter(fates, np.intp) - self.feed.first_row] = [*fates.values()]

    def placing(self) -> Placing:
        feed = self.feed
        fates = self.columns.get("fate")
        if len(self.stretches) <= 1:
            marks = self.stretches[0][3] if self.stretches else {}
            return Placing(marks, None, fates, self.interrupted)
        attempts, first, stop = (np.concatenate([s[n] for s in self.stretches]) for n in range(3))
        codes = np.empty(len(feed.order), np.int32)
        codes[feed.order[ranges(first, stop - first)]] = np.arange(len(first)).repeat(stop - first)
        names = list(map(feed.attempt.names.__getitem__, attempts.tolist()))
        marks = joined_marks([stretch[3] for stretch in self.stretches])
        return Placing(marks, Coded(names, codes), fates, self.interrupted)
