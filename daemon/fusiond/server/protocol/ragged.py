"""Posteriors and candidate lists as they arrive, when each row may have another length."""

from dataclasses import dataclass

import numpy as np

from fusiond.columns.arrays import Bools, Column, Ints, ranges, starts_of

ABSENT = -1  # the length of a row that gives no list, as against an empty one


@dataclass(frozen=True, slots=True)
class Ragged:
    """A list for each row, end to end, so that one long list costs the other rows nothing."""

    lengths: Ints
    items: Column

    @property
    def given(self) -> Bools:
        return self.lengths > ABSENT

    def __getitem__(self, rows: Ints) -> "Ragged":
        sizes = self.lengths.clip(min=0)
        items = self.items[ranges(starts_of(sizes)[rows], sizes[rows])]
        return Ragged(self.lengths[rows], items)

    def only(self, rows: Bools) -> "Ragged":
        """The other rows lose their lists."""
        kept = rows.repeat(self.lengths.clip(min=0))
        return Ragged(np.where(rows, self.lengths, ABSENT), self.items[kept])

    def padded(self, width: int, fill: float) -> Column:
        """Rows by `width`, which no list may exceed."""
        shape = (len(self.lengths), width)
        if len(self.items) == len(self.lengths) * width:
            return self.items.reshape(shape)
        table = np.full(shape, fill, self.items.dtype)
        table[np.arange(width) < self.lengths[:, None]] = self.items
        return table
