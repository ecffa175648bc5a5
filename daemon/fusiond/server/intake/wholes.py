"""Groups of rows that are stored whole or not at all, as a login's are."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fusiond.columns.arrays import Bools, Ints
from fusiond.fusion.validity import Fault
from fusiond.server.protocol.messages import Refusal, Single


class Whole(NamedTuple):
    rows: list[Single]  # all of one attempt
    place: int  # of the first, in its message
    # Told of its first fault, if it has any. Answers its sender, and says whether to store it.
    settle: Callable[[Refusal | None], bool]


class Wholes:
    """Their rows are the last of a round's."""

    def __init__(self, wholes: Sequence[Whole], all_rows: int) -> None:
        self._wholes = wholes
        numbers = np.arange(len(wholes)).repeat([len(whole.rows) for whole in wholes])
        self._of_row = np.concatenate([np.full(all_rows - len(numbers), -1), numbers])
        self.loose_rows: Bools = self._of_row < 0

    def kept(self, places: Ints, faults: Iterable[Fault]) -> Bools:
        """Of the rows at these places, all but those of the wholes that are not to be stored."""
        numbers = self._of_row[places]
        refusals: dict[int, Refusal] = {}
        for fault in faults:
            for number in set(numbers[fault.rows].tolist()):
                refusals.setdefault(number, Refusal(fault.code, fault.message))
        kept = np.ones(len(self._wholes) + 1, bool)  # loose rows pick the last item
        for number in sorted(set(numbers.tolist()) - {-1}):
            kept[number] = self._wholes[number].settle(refusals.get(number))
        return kept.take(numbers)
