"""Who was listed in which window, as flat arrays. Nothing here has the size of the gallery."""

from dataclasses import dataclass

import numpy as np

from fusiond.columns.arrays import Ints
from fusiond.fusion.pooling import Pooled
from fusiond.policy.schema import Policy


@dataclass(frozen=True, slots=True)
class Listings:
    """A frame is a matcher's row that passed its gate. A listing is one name on one frame's list.
    A pair is one person in one window."""

    row: Ints  # of each frame, among the windows' rows
    frame: Ints  # of each listing, as are the next two
    rank: Ints  # its place on the list, best first
    pair: Ints
    window: Ints  # of each pair, ascending, as is the next within a window
    person: Ints  # as an index into the rows' names


def listings(policy: Policy, pooled: Pooled, claim: Ints) -> Listings:
    """`claim` is each window's, or -1. A window with a claim has a pair for that person alone."""
    rows = pooled.kept.rows
    row = pooled.kept.places
    row = row[policy.has_role["matcher"][rows.expert[row]]]
    window = pooled.window[row]
    listed: Ints = np.zeros((len(row), 0), np.int32)
    if rows.candidate is not None:
        listed = rows.candidate.take(row, axis=0)
    wanted = claim[window, None]
    frame, rank = ((listed >= 0) & ((wanted < 0) | (listed == wanted))).nonzero()

    names = 1 if rows.claims is None else len(rows.claims)
    claimed = (claim >= 0).nonzero()[0]
    keys = np.concatenate(
        [window[frame] * names + listed[frame, rank], claimed * names + claim[claimed]]
    )
    pairs, pair = np.unique(keys, return_inverse=True)
    return Listings(row, frame, rank, pair[: len(frame)], pairs // names, pairs % names)
