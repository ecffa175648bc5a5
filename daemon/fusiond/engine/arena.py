"""Room for the rows of all open windows.

Each column is one long array. A window's rows lie together in a block whose size is a power of
two, so reading them costs the same however many other windows are open. A window that outgrows
its block moves to a larger one, and freed blocks are used again.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from fusiond.columns.arrays import Bools, Column, Ints, grow, ranges, starts_of, widened
from fusiond.fusion.rows import Columns

_OF_EVERY_ROW = ("expert", "score", "time")
_BLOCK_SIZES = 2 ** np.arange(3, 62)
# Of one column at a time, to keep the pauses short. numpy clears what a column gains, and the first
# touch of a page is slow, above all in a virtual machine.
_GROWTH_BYTES = 1 << 20
_SHRINKAGE_BYTES = 16 << 20
_KEPT_BYTES = 64 << 20  # of all columns, while no window has rows


def _absent(column: Column) -> float:
    """What stands in a column for a row that did not give it."""
    return {"f": np.nan, "i": -1, "b": False}[column.dtype.kind]


def _gives(column: Column) -> Bools:
    """Which rows are not absent. A list is absent if its first item is."""
    first = column if column.ndim == 1 else column[:, 0]
    gives: Bools = ~np.isnan(first) if first.dtype.kind == "f" else first != _absent(first)
    return gives


def _row_bytes(column: Column) -> int:
    return column.itemsize * math.prod(column.shape[1:])


class Arena:
    """Named columns, and for each window's slot the range of them that holds its rows.

    A column is made when a row first gives it. Earlier and later rows that lack it are absent.
    It is filled and read only for the windows that give it. So a door's claims and times cost the
    bulk work beside it little, and making a column stalls nobody.
    """

    def __init__(self) -> None:
        self.columns: Columns = {}
        # By slot: where its block begins and how many rows fit, and where its rows are.
        self._block: Ints = np.zeros(0, np.intp)
        self.room: Ints = np.zeros(0, np.intp)
        self.start: Ints = np.zeros(0, np.intp)
        self.size: Ints = np.zeros(0, np.intp)
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        # By column that a row may lack, and then by slot: whether any of its rows gives that.
        self._given: dict[str, Bools] = {}
        self._top = 0  # no block has been handed out from here on
        self._length = 0
        self.rows_reserved = 0
        self.row_bytes = 0

    def add_slots(self, total: int) -> None:
        for column in (self._block, self.room, self.start, self.size, *self._given.values()):
            grow(column, total, 0)

    def append(self, slots: Ints, sizes: Ints, columns: Columns) -> None:
        """Add `sizes[i]` rows to `slots[i]`. The slots are distinct, the rows in their order."""
        columns = {name: self._fitted(name, column) for name, column in columns.items()}
        held = self.size[slots]
        needed = held + sizes
        cramped = self.start[slots] + needed > self._block[slots] + self.room[slots]
        if np.count_nonzero(cramped):
            self._move(slots[cramped], needed[cramped])
        index = ranges(self.start[slots] + held, sizes)
        starts = starts_of(sizes)
        for name, column in self.columns.items():
            if name in _OF_EVERY_ROW:
                column[index] = columns[name]
            else:
                self._write_where_given(name, slots, starts, sizes, columns.get(name), index)
        self.size[slots] = needed

    def _write_where_given(
        self, name: str, slots: Ints, starts: Ints, sizes: Ints, new: Column | None, index: Ints
    ) -> None:
        column = self.columns[name]
        given = self._given[name][slots]
        giving = np.count_nonzero(given)
        if new is not None and giving < len(slots):
            begins = np.logical_or.reduceat(_gives(new), starts) & ~given
            self._begin_giving(name, slots[begins])
            given |= begins
            giving = np.count_nonzero(given)
        if giving == len(slots):
            column[index] = _absent(column) if new is None else new
        elif giving:
            rows = given.repeat(sizes)
            column[index[rows]] = _absent(column) if new is None else new[rows]

    def _begin_giving(self, name: str, slots: Ints) -> None:
        """The rows that they hold already do not give it."""
        self._given[name][slots] = True
        held = self.size[slots]
        if np.count_nonzero(held):
            column = self.columns[name]
            column[ranges(self.start[slots], held)] = _absent(column)

    def _fitted(self, name: str, column: Column) -> Column:
        """Lists differ in length. Their column is as wide as the longest that it has held."""
        if name not in self.columns:
            self._set_column(name, np.zeros((self._length, *column.shape[1:]), column.dtype))
            if name not in _OF_EVERY_ROW:
                self._given[name] = np.zeros(len(self.size), bool)
        if column.ndim == 1:
            return column
        if column.shape[1] > self.columns[name].shape[1]:
            self._set_column(name, widened(self.columns[name], column.shape[1], _absent(column)))
        return widened(column, self.columns[name].shape[1], _absent(column))

    def _set_column(self, name: str, column: Column) -> None:
        self.columns[name] = column
        self.row_bytes = sum(map(_row_bytes, self.columns.values()))

    def read(self, slots: Ints, skip: Ints | int, sizes: Ints, names: Iterable[str]) -> Columns:
        """A column that none of these slots gives is left out."""
        index = ranges(self.start[slots] + skip, sizes)
        columns = {}
        for name in self.columns.keys() & names:
            if name in _OF_EVERY_ROW:
                columns[name] = self.columns[name].take(index, axis=0)
                continue
            given = self._given[name][slots]
            giving = np.count_nonzero(given)
            if giving:
                column = columns[name] = self.columns[name].take(index, axis=0)
                if giving < len(slots):
                    column[~given.repeat(sizes)] = _absent(column)
        return columns

    def any_gives(self, slots: Ints, name: str) -> bool:
        return name in self._given and bool(np.count_nonzero(self._given[name][slots]))

    def holding(self, name: str, code: int) -> Ints:
        """The slots that hold a row with this code in that column."""
        if name not in self.columns:
            return np.zeros(0, np.intp)
        # Freed blocks still hold old rows, so each hit is checked against the live ranges.
        hits = (self.columns[name] == code).nonzero()[0]
        within = hits.searchsorted(self.start + self.size) > hits.searchsorted(self.start)
        slots: Ints = (within & self._given[name]).nonzero()[0]
        return slots

    def drop_oldest(self, slots: Ints, counts: Ints) -> None:
        self.start[slots] += counts
        self.size[slots] -= counts

    def clear(self, slots: Ints) -> None:
        self._release(slots)
        for column in (self._block, self.room, self.start, self.size, *self._given.values()):
            column[slots] = 0
        if not self.rows_reserved:
            self._free.clear()
            self._top = 0

    def shrink(self) -> None:
        """Give back some of the memory that a crowd has left unused."""
        if self.rows_reserved or self._length * self.row_bytes <= _KEPT_BYTES:
            return
        self._resize(max(self._length - self._rows_in(_SHRINKAGE_BYTES), 0))
        if self._length * self.row_bytes <= _KEPT_BYTES:
            # Later rows may need fewer columns, or narrower ones.
            self.columns = {}
            self._given = {}
            self.row_bytes = 0
            self._length = 0

    def _rows_in(self, column_bytes: int) -> int:
        return max(column_bytes // max(map(_row_bytes, self.columns.values())), 1)

    def _resize(self, length: int) -> None:
        self._length = length
        for column in self.columns.values():
            grow(column, length)

    def _move(self, slots: Ints, needed: Ints) -> None:
        held = self.size[slots]
        # A sliding window creeps through its block, and with no room to spare would move each time.
        wanted = needed + held // 4
        room = _BLOCK_SIZES[_BLOCK_SIZES.searchsorted(wanted)]
        blocks = np.empty_like(room)
        for size in set(room.tolist()):
            alike = (room == size).nonzero()[0]
            blocks[alike] = self._allocate(size, len(alike))
        if np.count_nonzero(held):
            source = ranges(self.start[slots], held)
            target = ranges(blocks, held)
            for name, column in self.columns.items():
                given = self._given[name][slots] if name in self._given else None
                giving = len(slots) if given is None else np.count_nonzero(given)
                if giving == len(slots):
                    column[target] = column.take(source, axis=0)
                elif given is not None and giving:
                    rows = given.repeat(held)
                    column[target[rows]] = column.take(source[rows], axis=0)
        self._release(slots)
        self._block[slots] = blocks
        self.start[slots] = blocks
        self.room[slots] = room

    def _allocate(self, size: int, count: int) -> list[int]:
        self.rows_reserved += size * count
        free = self._free[size]
        blocks = free[-count:]
        del free[-count:]
        end = self._top + size * (count - len(blocks))
        blocks.extend(range(self._top, end, size))
        self._top = end
        if end > self._length:
            self._resize(end + min(end, self._rows_in(_GROWTH_BYTES)))
        return blocks

    def _release(self, slots: Ints) -> None:
        room = self.room[slots]
        blocks = self._block[slots]
        for size in set(room.tolist()) - {0}:
            freed = blocks[room == size].tolist()
            self._free[size] += freed
            self.rows_reserved -= size * len(freed)
