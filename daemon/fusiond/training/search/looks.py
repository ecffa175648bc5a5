"""When a search looks at a window that is still open, and the margin that each look asks for.

The margins only share out the rate, and no promise rests on them: `limits` sets each threshold on a
stranger's best moment, with the margins taken off. A margin is by how much the luckiest strangers
gain more at that look than in their whole windows, so looks cost little where frames are noisy, and
ask for nothing where they are not.
"""

import math
from collections.abc import Iterator

import numpy as np

from fusiond.columns.arrays import Floats
from fusiond.fusion.search.evidence import by_matcher, model_of
from fusiond.fusion.search.lists import Lists
from fusiond.policy.schema import Policy
from fusiond.policy.search_model import Look
from fusiond.training.search.gains import first_lists, plain_gains

_FIRST_LOOK = 3  # frames of the quickest matcher
_STEP = 0.2  # of the frames so far, which keeps the looks few in a long window
_LONG = 0.9  # the quantile of the visits' lengths at which looks end
_LUCKIEST = 0.1  # of the strangers


def early_looks(policy: Policy, strangers: Lists) -> tuple[Look, ...]:
    """`policy` has its scales."""
    whole = plain_gains(policy, strangers).best
    schedule = []
    gaps = []
    for frames in _schedule(policy, strangers):
        early = plain_gains(policy, first_lists(policy, strangers, frames))
        reached = early.gallery > 0
        if not reached.any():
            break
        schedule.append(frames)
        gaps.append(max(_luck(early.best[reached]) - _luck(whole[reached]), 0.0))
    # An earlier look never asks for less than a later one.
    margins = np.maximum.accumulate(gaps[::-1])[::-1].tolist()
    return tuple(map(Look, schedule, margins))


def _schedule(policy: Policy, lists: Lists) -> Iterator[dict[str, int]]:
    """The quickest matcher sets the pace. Of a slower one, such as a voice, the first will do."""
    scales = model_of(policy).scales
    sent = {policy.names[expert]: own.per_window for expert, _, own in by_matcher(policy, lists)}
    longest = {name: int(np.quantile(n[n > 0], _LONG, method="lower")) for name, n in sent.items()}
    quickest = max(longest, key=longest.__getitem__)
    most = longest[quickest]
    count = max(min(_FIRST_LOOK, scales[quickest].few_frames), policy.experts[quickest].min_count)
    while True:
        frames = {
            name: max(count * scale.few_frames // most, policy.experts[name].min_count)
            for name, scale in scales.items()
        }
        yield frames | {quickest: count}
        if count >= most:
            return
        count = min(count + max(int(count * _STEP), 1), most)


def _luck(gains: Floats) -> float:
    return float(np.sort(gains)[-math.ceil(_LUCKIEST * len(gains)) :].mean())
