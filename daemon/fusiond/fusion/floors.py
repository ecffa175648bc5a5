"""What a window must pass under a model, besides its threshold: guards, and vendors' floors."""

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.fusion.pooling import Pooled
from fusiond.fusion.search.lists import Lists
from fusiond.policy.rules import TIE, exceeds
from fusiond.policy.schema import Policy


def raised(threshold: Floats, llr: Floats, shortfall: Floats) -> Floats:
    """A window that passes, but for falling short elsewhere, needs that much more than it has.

    A shortfall is -inf where there is nothing to pass, and NaN where that was not trained.
    """
    held_back = exceeds(llr, threshold) & ~exceeds(-shortfall, 0.0)
    return np.where(held_back, llr + np.maximum(shortfall, 0), threshold)


def under_a_floor(policy: Policy, pooled: Pooled, person: Ints | None = None) -> Bools:
    """For each window: whether a matcher's mean raw score fails the threshold set beside the model.

    In a search, that is the score of each window's `person`.
    """
    rows = pooled.kept.rows
    under = np.zeros(len(rows.sizes), bool)
    for place, expert in enumerate(policy.experts.values()):
        if expert.role != "matcher" or expert.threshold is None:
            continue
        kept = pooled.kept.places
        row = kept[rows.expert[kept] == place]
        window = pooled.window[row]
        sign = -1 if expert.input == "distance" else 1
        if person is None:
            margin = sign * (rows.score[row] - expert.threshold)
        else:
            lists = Lists.of(policy, rows, row, window)
            margin = _margins_on(lists, person, sign * expert.threshold)
        total = np.bincount(window, margin, len(under))
        under |= pooled.present[place] & (total <= TIE * pooled.kept.count[place])
    return under


def _margins_on(lists: Lists, person: Ints, floor: float) -> Floats:
    """Unlisted, a person counts as the list's last or as the floor, whichever is worse."""
    margins = lists.score - floor
    is_theirs = (lists.person == person[lists.window, None]) & (lists.person >= 0)
    unlisted = np.fmin.reduce(margins, axis=1, initial=0.0)
    listed: Floats = np.where(is_theirs, margins, 0).sum(1)
    return np.where(is_theirs.any(1), listed, unlisted)
