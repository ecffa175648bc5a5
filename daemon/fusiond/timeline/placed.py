"""Several entries' marks end to end, for whatever takes many entries at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fusiond.columns.arrays import Floats, Ints, starts_of
from fusiond.columns.batch import Coded
from fusiond.engine.windows import Marks, joined_marks
from fusiond.timeline.entries import Entry


@dataclass(frozen=True)
class Placed:
    """Where the rows of some entries went, as one entry says it of its own."""

    attempt: Coded  # with the names of each entry in turn, so that each has its item in the marks
    marks: Marks
    time: Floats  # of each row, as is the next
    fates: Ints | None

    @classmethod
    def of(cls, entries: list[Entry]) -> Self:
        """Each must have rows."""
        attempts = [entry.batch.attempt for entry in entries]
        sizes = [len(attempt.codes) for attempt in attempts]
        first_name = starts_of(np.array([len(attempt.names) for attempt in attempts]))
        codes = np.concatenate([attempt.codes for attempt in attempts]) + first_name.repeat(sizes)
        has_fates = any(entry.fates is not None for entry in entries)
        return cls(
            attempt=Coded([name for attempt in attempts for name in attempt.names], codes),
            marks=joined_marks([entry.marks for entry in entries]),
            time=np.repeat([entry.now for entry in entries], sizes),
            fates=np.concatenate([entry.fate_of_each for entry in entries]) if has_fates else None,
        )

    def mark_of_each(self, name: str) -> Ints:
        return self.marks[name][self.attempt.codes]

    def first_rows(self) -> Ints:
        """One for each name."""
        return np.unique(self.attempt.codes, return_index=True)[1]
