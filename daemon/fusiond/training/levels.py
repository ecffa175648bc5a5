"""Levels: the frame counts at which a model has thresholds.

Few frames give noisier evidence than many, and some pools drift with the count, so one threshold
would not do. A level is a count for each expert. They rise together, from the fewest that the
policy allows to the most that enough of the table's windows hold.
"""

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Bools, Ints
from fusiond.evaluation.truth import Labelled
from fusiond.fusion.pooling import pool
from fusiond.policy.schema import Policy

_MOST_LEVELS = 12
_COMMON = 0.1  # of the windows, for a set of experts
_TOP_QUANTILES = (0.9, 0.75, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05, 0.02, 0.0)  # tried in turn


def with_levels(policy: Policy, windows: Labelled, counted: Bools, needed: int) -> Policy:
    """`counted` marks the windows that thresholds rest on, of which `needed` attempts must."""
    assert policy.model
    fewest = np.where(policy.modelled, policy.min_counts, 0)
    most = _top_level(policy, windows, counted, needed, fewest)
    top = int(most.max())
    if top <= _MOST_LEVELS:
        steps = np.arange(1.0, top + 1)
    else:
        steps = np.geomspace(1, top, _MOST_LEVELS).round()
    frames = np.ceil(steps[:, None] * most / top - 1e-9).astype(np.intp)
    levels = np.unique(np.maximum(frames, fewest), axis=0)
    return replace(policy, model=replace(policy.model, levels=tuple(map(tuple, levels.tolist()))))


def _top_level(
    policy: Policy, windows: Labelled, counted: Bools, needed: int, fewest: Ints
) -> Ints:
    pooled = pool(policy, windows.rows)
    count = np.where(pooled.present, pooled.kept.count, 0)[:, counted]
    attempts = windows.attempt[counted]
    seen, times = np.unique(count > 0, axis=1, return_counts=True)
    common = seen.T[times >= _COMMON * len(attempts)] & policy.modelled
    expert_sets = [experts for experts in common if experts.any()] or [policy.modelled]

    def attempts_reaching(level: Ints, experts: Bools) -> int:
        reached = (count >= level[:, None])[experts].all(0)
        return len(np.unique(attempts[reached]))

    def is_supported(level: Ints, experts: Bools) -> bool:
        available = attempts_reaching(fewest, experts)
        if available < needed:
            return True  # no lower level would help this set
        # Three times the least is comfortable, if the table has that many to spare.
        wanted = min(3 * needed, max(needed, 0.7 * available))
        return attempts_reaching(level, experts) >= max(wanted, 0.2 * available)

    for share in _TOP_QUANTILES:
        usual = [_quantile(frames[frames > 0], share) for frames in count]
        most: Ints = np.where(policy.modelled, np.maximum(usual, fewest), 0)
        if all(is_supported(most, experts) for experts in expert_sets):
            break
    return most


def _quantile(frames: Ints, share: float) -> int:
    return int(np.quantile(frames, share, method="lower")) if len(frames) else 0
