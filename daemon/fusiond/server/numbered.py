"""Names that a connection sends once, and after that as numbers.

Decoding and hashing a name costs more than all else that is done to a row. A table lives only in
memory, for one connection and one field. So each message says which table it counts on, and how
long that should be. On any doubt it is put off, and its sender begins a new table.
"""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from fusiond.columns.arrays import Ints
from fusiond.limits import LOOK_BACK_SECONDS, NAME_COPIES_BYTES, NAME_TABLES_BYTES
from fusiond_client.wire import MAX_NUMBERED_NAMES

_PLACE = np.dtype("<u2")
_NAME_OVERHEAD_BYTES = 64
_TABLE_OVERHEAD_BYTES = 512


class Numbered(Struct, forbid_unknown_fields=True, gc=False):
    """A column of a batch. A mistake in its layout is one of the whole message."""

    table: int  # the sender's own number for it
    known: int  # how many names it had before this message
    names: list[str]  # those to add. `NameTables.complete` puts the whole table here
    places: bytes  # of each row, in the table

    def __len__(self) -> int:
        return len(self.places) // _PLACE.itemsize

    def mistake(self) -> str | None:
        size = self.known + len(self.names)
        if self.known < 0 or size > MAX_NUMBERED_NAMES:
            return f"a table holds 0 to {MAX_NUMBERED_NAMES} names"
        if len(self.places) % _PLACE.itemsize:
            return f"places needs {_PLACE.itemsize} bytes for each row"
        if self.places and int(self.place_column().max()) >= size:
            return "places must each be less than the number of names in the table"
        return None

    def place_column(self) -> Ints:
        return np.frombuffer(self.places, _PLACE)


@dataclass(slots=True)
class _Table:
    number: int
    names: list[str]  # only ever added to, since messages that await a commit refer to it
    bytes: int = _TABLE_OVERHEAD_BYTES
    used: bool = True  # since the last sweep


class NameTables:
    """The least recently used are dropped to make room, and so is any that lies idle."""

    def __init__(self) -> None:
        self._tables: OrderedDict[Hashable, _Table] = OrderedDict()
        # Experts send the same names. A shared copy is found by identity, and stays cached.
        self._copies: dict[str, str] = {}
        self._copied_bytes = 0  # or fewer
        self._bytes = 0
        self._next_sweep = 0.0

    def complete(self, peer: Hashable, field: str, column: Numbered) -> bool:
        """Learn its new names, and give it the whole table. False if that is not the one here."""
        table = self._drop((peer, field))
        if not column.known:
            table = _Table(column.table, [])
        if table is None or table.number != column.table or len(table.names) != column.known:
            return False
        if column.names:
            self._learn(table, column.names)
        table.used = True
        column.names = table.names
        self._tables[peer, field] = table
        self._bytes += table.bytes
        while self._bytes > NAME_TABLES_BYTES:
            self._drop(next(iter(self._tables)))
        return True

    def _learn(self, table: _Table, names: list[str]) -> None:
        size = sum(map(len, names)) + _NAME_OVERHEAD_BYTES * len(names)
        if self._copied_bytes > NAME_COPIES_BYTES:
            self._drop_copies()
        self._copied_bytes += size
        table.names += map(self._copies.setdefault, names, names)
        table.bytes += size

    def _drop_copies(self) -> None:
        self._copies.clear()
        self._copied_bytes = 0

    def sweep(self, now: float) -> None:
        if now < self._next_sweep:
            return
        self._next_sweep = now + LOOK_BACK_SECONDS
        self._drop_copies()
        for place, table in list(self._tables.items()):
            if not table.used:
                self._drop(place)
            table.used = False

    def clear(self) -> None:
        self._tables.clear()
        self._drop_copies()
        self._bytes = 0

    def _drop(self, place: Hashable) -> _Table | None:
        table = self._tables.pop(place, None)
        if table is not None:
            self._bytes -= table.bytes
        return table
