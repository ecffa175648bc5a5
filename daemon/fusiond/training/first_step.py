"""The first of two steps: where its experts may accept alone, and where they give up.

Each step is one more chance for an impostor, so the two share the rate. An *offset* fixes how far
the first threshold lies above the second. An impostor who always goes on gets in if either step
lets them, so the ceiling is taken over the better of their two margins, and that sets both at once.
The offset that is kept lets most members finish early, of those that refuse hardly any more.
"""

import math

import numpy as np

from fusiond.columns.arrays import Ints
from fusiond.columns.decisions import Reason
from fusiond.errors import InputError
from fusiond.evaluation.truth import GENUINE
from fusiond.policy.factors import Factors
from fusiond.policy.rules import exceeds
from fusiond.policy.schema import Policy
from fusiond.terminal import percent
from fusiond.training.fitted import Fitted
from fusiond.training.options import Options
from fusiond.training.starting_policy import spelled_as_in
from fusiond.training.thresholds import EVEN_EVIDENCE, Head, Promise
from fusiond.training.training_set import ExpertSet

_FRR_COST = 0.002  # on the held-out windows
# A true likelihood ratio is below this for at most this share of members.
_HOPELESS = math.log(0.001)
_OFFSETS = np.array([-1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 6, 10])  # from that between the tails


def first_experts(policy: Policy, options: Options) -> ExpertSet:
    """The matchers that `--first` names."""
    named = {spelled_as_in(policy.names, name) for name in options.first}
    if not named:
        return ()
    if options.early or not policy.window.can_step_up:
        raise InputError("--first is for attempt windows with visits, and without --early")
    for name, expert in policy.experts.items():
        if expert.role == "shadow" and name in named:
            raise InputError(f"--first names {name}, which is a shadow")
        if expert.role == "liveness" and name not in named:
            raise InputError(
                f"liveness vouches only for the first step: give --first {name} too, and the "
                "matcher that it watches"
            )
    matchers = policy.has_role["matcher"].nonzero()[0].tolist()
    first = tuple(place for place in matchers if policy.names[place] in named)
    if not 0 < len(first) < len(matchers):
        raise InputError("--first must name a matcher, and leave one for the second step")
    return first


def first_step(experts: ExpertSet, fits: list[Fitted], promise: Promise) -> Head:
    """It is set against the fit that has most matchers."""
    whole = max(fits, key=lambda fitted: len(fitted.experts))
    data = whole.data
    if not set(experts) < set(whole.experts):
        raise InputError("--first needs attempts that have the scores of both steps")
    first = Fitted(data, whole.recipe, experts)
    members = (data.having(whole.experts, -1) & (data.label == GENUINE)).nonzero()[0]
    alone = first.held_out(members)[:, 0]
    together = whole.held_out(members)[:, 0]
    top = _Impostors(first, whole, len(data.model.levels) - 1, promise)
    in_one_step = exceeds(together, top.threshold(math.inf))

    # The last offset is the safest for members, should none be good enough.
    offsets = top.between_tails + _OFFSETS
    offset = offsets[-1]
    most_finished = -1.0
    for tried in offsets:
        second = top.threshold(tried)
        finished = exceeds(alone, np.maximum(second + tried, EVEN_EVIDENCE))
        cost = in_one_step.mean() - (finished | exceeds(together, second)).mean()
        if cost <= _FRR_COST and finished.mean() >= most_finished:
            offset = tried
            most_finished = finished.mean()

    levels = range(len(data.model.levels))
    seconds = [_Impostors(first, whole, level, promise).threshold(offset) for level in levels]
    thresholds = np.maximum(np.array(seconds) + offset, EVEN_EVIDENCE)
    return Head(first, thresholds, float(alone[in_one_step].min(initial=_HOPELESS)))


class _Impostors:
    """Their ratios at each step, held out and from the final fit, with the frames of one level."""

    def __init__(self, first: Fitted, whole: Fitted, level: int, promise: Promise) -> None:
        data = whole.data
        windows = (data.having(whole.experts, level) & (data.label != GENUINE)).nonzero()[0]
        self._ceiling = lambda peaks: promise.ceiling(data, windows, peaks)
        self._ratios = [
            (ratios(first, windows, level)[:, 0], ratios(whole, windows, level)[:, 0])
            for ratios in (Fitted.held_out, Fitted.final)
        ]
        self._far = promise.far

    @property
    def between_tails(self) -> float:
        if not len(self._ratios[0][0]):
            return 0.0
        alone, together = np.quantile(self._ratios[0], 1 - self._far, axis=1)
        return float(alone - together)

    def threshold(self, offset: float) -> float:
        """Of the second step."""
        peaks = (np.maximum(alone - offset, together) for alone, together in self._ratios)
        return float(np.max([EVEN_EVIDENCE, *map(self._ceiling, peaks)]))


def notes_on_steps(policy: Policy, factors: Factors | None, reasons: Ints) -> list[str]:
    """Given what became of each of the table's genuine windows."""
    if not policy.second_step:
        return []
    first = [policy.names[place] for place in policy.first_matchers]
    accepted = float((reasons == Reason.EARLY_ACCEPT).mean())
    rejected = float((reasons == Reason.EARLY_REJECT).mean())
    notes = [
        f"On {', '.join(first)} alone, {percent(accepted)} of the table's genuine windows are "
        f"accepted and {percent(rejected)} rejected. The other {percent(1 - accepted - rejected)} "
        f"finish at the second step, with {', '.join(policy.second_step)}. The false-accept rate "
        "holds over both steps."
    ]
    if factors and not factors.are_several_in(first):
        notes.append(
            f"The first step has one factor, so nothing guards it: somebody who has stolen a "
            f"member's {' and '.join(first)} is accepted about {percent(accepted)} of the time or "
            "more. If that is too much, name a second factor with --first, or do without steps."
        )
    return notes
