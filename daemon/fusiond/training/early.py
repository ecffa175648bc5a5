"""Early looks: where to accept and where to give up, to use few frames at little cost in FRR.

Each look is one more chance for an impostor, so the looks share the rate. A plan fixes how far
each look's accept bound lies from the last one's. An impostor gets in if any look lets them, so the
ceiling is taken over each impostor's peak across the looks, and that sets all the bounds at once.

A few dozen plans are tried. Those that accept about as many genuine windows as waiting does get
reject bounds, and the one that then uses the fewest frames is kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import logit

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.evaluation.truth import GENUINE
from fusiond.policy.model import Look
from fusiond.policy.rules import exceeds
from fusiond.training.fitted import Fitted
from fusiond.training.logistic import fit_rising
from fusiond.training.thresholds import EVEN_EVIDENCE, Promise

NEVER = 1e100  # a bound that no ratio reaches

_LOOK_AT = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # of the frames
_SOONEST_END = 0.5  # a plan may settle every window at a look from here on
_FRR_COST = 0.0075  # on the held-out windows
_PRICES = np.geomspace(1e-3, 0.9, 60)  # the hope that all of a window's frames are worth
_RIDGE = 1e-3
_MOST_GENUINE = 4_000
# How a look's bound differs from the final one: by this share of the difference in the impostors'
# tails, plus this much for all the frames still to come.
_SHAPES = ((0, 0), (0.5, 0), (1, 0), (1, 0.5), (1, 1), (1, 2), (1, 4), (1, NEVER))


@dataclass(frozen=True)
class _Plan:
    """Bounds for each look and for the end, with the genuine windows to try them on."""

    llr: Floats  # looks and the end, by genuine windows
    frames: Floats  # the share of them used by each look
    accept: Floats
    reject: Floats

    def run(self) -> tuple[Bools, Floats]:
        """Which windows are accepted, and the share of its frames that each used."""
        above = exceeds(self.llr, self.accept[:, None])
        decisive = above | (self.llr < self.reject[:, None])
        decisive[-1] = True
        first = decisive.argmax(0)
        return above[first, np.arange(len(first))], self.frames[first]

    @property
    def accepted(self) -> float:
        return float(self.run()[0].mean())

    @property
    def frames_used(self) -> float:
        return float(self.run()[1].mean())

    def giving_up(self, least_accepted: float) -> "_Plan":
        """With reject bounds where a window's hope is not worth the frames still to come.

        Hope is the chance of being accepted later, fitted as a smooth curve in the ratio at each
        look. One price for the frames then sets every bound, and rises as far as the FRR allows.
        Bounds placed one by one among single windows would fit those windows' luck.
        """
        accepted, used = self.run()
        end = used.max()
        curves = {}
        for look in (self.frames < end).nonzero()[0].tolist():
            waiting = used > self.frames[look]
            curve = _hope(self.llr[look, waiting], accepted[waiting])
            if curve is not None:
                curves[look] = curve

        best = self
        for price in _PRICES:
            reject = self.reject.copy()
            for look, (slope, bias) in curves.items():
                reject[look] = (logit(price * (end - self.frames[look])) - bias) / slope
            plan = replace(self, reject=reject)
            if plan.accepted < least_accepted:
                break
            best = plan
        return best


def _hope(llr: Floats, accepted: Bools) -> tuple[float, float] | None:
    """The slope and bias of its log odds, or None if these windows do not show them."""
    if accepted.all() or not accepted.any():
        return None
    slopes, bias = fit_rising(llr[:, None, None], accepted, _RIDGE)
    if slopes[0] <= 0:
        return None
    # The fit weighs both sides the same, so their real odds are put back.
    return float(slopes[0]), float(bias[0] + logit(accepted.mean()))


def early_looks(fitted: Fitted, promise: Promise) -> tuple[Look, ...]:
    """There are no looks if the windows have a single level, or too few reach the top one."""
    data = fitted.data
    shares = data.model.frames.sum(1) / data.model.frames[-1].sum()
    top = len(shares) - 1
    levels = sorted({int(abs(shares - share).argmin()) for share in _LOOK_AT} - {top})
    windows = data.having(fitted.experts, top).nonzero()[0]
    genuine = data.label[windows] == GENUINE
    if not levels or genuine.all() or not genuine.any():
        return ()

    *plans, waiting = _plans(fitted, promise, windows, [*levels, top], shares[[*levels, top]])
    if np.isnan(waiting.accept[-1]):
        return ()
    least = waiting.accepted - _FRR_COST
    feasible = [plan.giving_up(least) for plan in (*plans, waiting) if plan.accepted >= least]
    best = min(feasible, key=lambda plan: plan.frames_used)

    looks = []
    for level, accept, reject in zip(levels, best.accept, best.reject, strict=False):
        looks.append(Look(level, float(accept), float(min(reject, accept))))
        if reject == NEVER:
            break  # this look settles every window
    return tuple(looks)


def _plans(
    fitted: Fitted, promise: Promise, windows: Ints, levels: list[int], frames: Floats
) -> Iterator[_Plan]:
    """With accept bounds only. The last never decides early."""
    genuine = fitted.data.label[windows] == GENUINE
    held_out = np.array([fitted.held_out(windows, level)[:, 0] for level in levels])
    final = np.array([fitted.final(windows, level)[:, 0] for level in levels])
    sample = held_out[:, genuine][:, :: 1 + genuine.sum() // _MOST_GENUINE]
    tails = np.quantile(held_out[:, ~genuine], 1 - promise.far, axis=1)
    for last, (of_tails, of_frames) in product(frames[frames >= _SOONEST_END], _SHAPES):
        offsets = of_tails * (tails - tails[frames == last]) + of_frames * (last - frames)
        offsets[frames > last] = NEVER
        peaks = [(llr - offsets[:, None]).max(0) for llr in (held_out, final)]
        bound = np.max([promise.ceiling(fitted.data, windows, peak) for peak in peaks])
        accept = np.maximum(offsets + bound, EVEN_EVIDENCE)
        yield _Plan(sample, frames, accept, np.where(frames >= last, NEVER, -NEVER))
