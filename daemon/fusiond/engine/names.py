"""Small integers that stand for claims or keys while rows that carry them are held."""

from collections import Counter
from itertools import chain, repeat

import numpy as np

from fusiond.columns.arrays import Ints, Objects, grow, objects
from fusiond.columns.batch import Coded
from fusiond_client.names import name_key


class Names:
    """Gives each name a code, and takes it back once no row can carry it. -1 stands for none."""

    def __init__(self) -> None:
        self.code_of: dict[str, int] = {}
        self.names: Objects = np.full(1, None, object)
        self._last_used: Ints = np.zeros(1, np.int64)
        self._free: list[int] = []
        self._forms: Counter[str] = Counter()  # how many of the names have each key

    @property
    def has_forms(self) -> bool:
        """Whether any two are forms of one name. Seldom, so judging need seldom look for that."""
        return len(self._forms) < len(self.code_of)

    def forms_of(self, name: str) -> list[str]:
        key = name_key(name)
        if key not in self._forms:
            return []
        return [form for form in self.code_of if name_key(form) == key]

    def encode(self, column: Coded, now: int, unused_before: int) -> Ints:
        """A code for each row. One that was last used before `unused_before` may be reused."""
        # One more than there are names, so that a row with none gets -1.
        known = chain(map(self.code_of.get, column.names, repeat(-1)), [-1])
        codes = np.fromiter(known, np.int32, len(column.names) + 1)
        self._last_used[codes] = now
        new = (codes[:-1] < 0).nonzero()[0]
        if len(new):
            if len(self._free) < len(new):
                self._make_room(len(new), unused_before)
            taken = self._free[-len(new) :]
            del self._free[-len(new) :]
            names = list(map(column.names.__getitem__, new.tolist()))
            codes[new] = taken
            self.names[codes[new]] = objects(names)
            self._last_used[codes[new]] = now
            self.code_of.update(zip(names, taken, strict=True))
            self._forms.update(map(name_key, names))
        return codes.take(column.codes)

    def _make_room(self, count: int, unused_before: int) -> None:
        unused = (self._last_used[:-1] < unused_before) & self.names[:-1].astype(bool)
        for name in self.names[:-1][unused].tolist():
            del self.code_of[name]
            key = name_key(name)
            self._forms[key] -= 1
            if not self._forms[key]:
                self._forms.pop(key)
        self.names[:-1][unused] = None
        self._free += unused.nonzero()[0].tolist()
        # Keeping half free spreads the cost of this sweep over as many new names.
        held = len(self.names) - 1
        short = count + len(self.code_of) // 2 - len(self._free)
        if short > 0:
            grow(self.names, held + short + 1, None)
            grow(self._last_used, held + short + 1, 0)
            self._free += range(held, held + short)
