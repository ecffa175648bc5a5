"""Whether a single frame is *good*: whether it favours somebody on its own."""

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.fusion.rows import Rows
from fusiond.policy.schema import Policy

_ODDS_OF_A_SIGHTING = 10  # under a search model, with the size of the gallery allowed for


def favours(policy: Policy, rows: Rows, scores: Floats) -> Bools:
    """`scores` are calibrated. It means nothing for a row that is no matcher's."""
    if policy.search_model and rows.gallery is not None:
        # A stranger's best of many often has a ratio above 1, and it is another name each time.
        beats_the_odds: Bools = scores > np.log(_ODDS_OF_A_SIGHTING * np.fmax(rows.gallery, 1))
        return beats_the_odds
    if policy.task.needs_posteriors:
        return rows.strength > _good_probability(policy)
    bar = np.where(policy.raw | policy.calibrated, policy.neutral, _good_probability(policy))
    return (scores - bar.take(rows.expert)) * policy.direction.take(rows.expert) > 0


def _good_probability(policy: Policy) -> float:
    """Among several matchers, one may fall short of the threshold and be made up for."""
    if policy.model:
        return 0.5
    threshold = policy.fusion.threshold
    is_alone = np.count_nonzero(policy.has_role["matcher"]) == 1
    return threshold if is_alone else min(threshold, (threshold + 0.5) / 2)


def leaders(rows: Rows) -> Ints:
    """A number for whoever comes first on each row's list or posterior. -1 with neither."""
    if rows.candidate is not None:
        return rows.candidate[:, 0]
    if rows.posterior is not None:
        best: Ints = np.nan_to_num(rows.posterior).argmax(1)
        return best
    return np.full(len(rows.expert), -1)
