"""Where the confirmations lie among the rows of sliding windows.

A *confirmation* is a row that says that its claim was verified some other way, as by a password.
It is an accept of its own, and the session starts afresh from it:

1. Later hops judge only what arrived after it.
2. The first of them follows an accept, so it need only reach the threshold for staying.
3. While it is within reach of a hop, too little evidence does not end the session either.
"""

from dataclasses import dataclass

import numpy as np

from fusiond.columns.arrays import Bools, Ints, Objects, starts_of
from fusiond.columns.decisions import Decisions, Reason
from fusiond.fusion.rows import Columns

TOO_LITTLE = [Reason.TOO_FEW_EXPERTS, Reason.REQUIRED_MISSING, Reason.NOT_TRAINED]


@dataclass(frozen=True, slots=True)
class Confirmed:
    """The hops that reach a confirmation, with the time and the claim of the latest for each."""

    hops: Ints
    time: Ints
    claim: Objects

    @classmethod
    def among(
        cls, rows: Columns, names: Objects, held: Ints, window: Ints, skip: Ints, stop: Ints
    ) -> "Confirmed":
        """`held` counts the rows of each window. Each hop has its `window`'s from `skip` on."""
        first = starts_of(held)[window]
        places = np.append(-1, rows["confirms"].nonzero()[0])
        latest = places[places.searchsorted(first + stop) - 1]
        hops = (latest >= first + skip).nonzero()[0]
        return cls(hops, rows["time"][latest[hops]], names[rows["claim"][latest[hops]]])

    def let_hold(self, decisions: Decisions) -> Bools:
        """Rule 3, in place. Returns which of these hops are about the person confirmed."""
        unheard = decisions.rows[self.hops] == 0
        decisions.claim[self.hops[unheard]] = self.claim[unheard]
        is_theirs: Bools = decisions.claim[self.hops] == self.claim
        theirs = self.hops[is_theirs]
        decisions.holds[theirs] |= np.isin(decisions.reason[theirs], TOO_LITTLE)
        return is_theirs
