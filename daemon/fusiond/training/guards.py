"""In verification: the guards against one stolen factor. `policy.factors` says what they are.

Whoever has one factor of a member's is an impostor to the other matchers. So a guard is a stage of
those others, with thresholds at the looser rate.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Floats, Ints
from fusiond.evaluation.truth import IMPOSTOR
from fusiond.policy.factors import Factors
from fusiond.policy.model import Look, Stage
from fusiond.policy.schema import Policy
from fusiond.training.certify import stored
from fusiond.training.fitted import Fitted
from fusiond.training.folds import FINAL
from fusiond.training.thresholds import Promise


def with_guards(policy: Policy, factors: Factors | None, fits: list[Fitted]) -> Policy:
    """`policy` is finished but for them. They only refuse, so its first ceiling still holds."""
    assert policy.model
    model = replace(policy.model, factors=factors)
    if factors is None or factors.stolen_far is None:
        return replace(policy, model=model)
    promise = Promise(_rate_of_each(policy, factors, factors.stolen_far), model.confidence)
    fit_of = {fitted.experts: fitted for fitted in fits}
    guards = {}
    for experts in (*fit_of, policy.first_matchers):
        for names in factors.without_each(policy.names[e] for e in experts):
            others = tuple(map(policy.names.index, names))
            if others and others not in guards:
                own = fit_of.get(others) or Fitted(fits[0].data, fits[0].recipe, others)
                guards[others] = _guard(own, promise, model.looks)
    return replace(policy, model=replace(model, guards=tuple(guards.values())))


def _rate_of_each(policy: Policy, factors: Factors, stolen_far: float) -> float:
    """Two steps are two chances. At a first step without their factor, a thief is an impostor."""
    if not policy.second_step:
        return stolen_far
    if factors.are_several_in([policy.names[place] for place in policy.first_matchers]):
        return stolen_far / 2
    assert policy.model
    return max(stolen_far - (policy.model.far or 0.0), stolen_far / 2)


def _guard(fitted: Fitted, promise: Promise, looks: tuple[Look, ...]) -> Stage:
    data = fitted.data
    thresholds = np.full(len(data.model.levels), -np.inf)
    for level in range(len(thresholds)):
        windows = (data.having(fitted.experts, level) & (data.label == IMPOSTOR)).nonzero()[0]
        moments = {level, *(look.level for look in looks if look.level < level)}
        for logits in (fitted.held_out, fitted.final, *_at_poorest_quality(fitted)):
            best = np.max([logits(windows, moment)[:, 0] for moment in moments], axis=0)
            thresholds[level] = np.maximum(thresholds[level], promise.ceiling(data, windows, best))
    # A look is one moment of a window that may go on, so it is held to what the longer ones are.
    for look in looks:
        thresholds[look.level] = np.fmax.reduce(thresholds[look.level :])
    return replace(fitted.model(FINAL).stages[0], thresholds=stored(thresholds))


def _at_poorest_quality(fitted: Fitted) -> list[Callable[[Ints, int], Floats]]:
    """The final fit's logits for a thief who spoils a matcher's input, or every matcher's.

    Where low quality says less, a mumble is no evidence either way, and that must not be enough.
    """
    data = fitted.data
    scaled = data.policy_for(fitted.recipe, FINAL).model
    assert scaled
    spoilable = tuple(e for e in fitted.experts if scaled.scales[data.policy.names[e]].gains)
    model = fitted.model(FINAL)

    def logits(spoilt: tuple[int, ...], windows: Ints, level: int) -> Floats:
        evidence = data.evidence(fitted.recipe, FINAL, level)[:, windows]
        evidence[list(spoilt)] = 0
        return model.logits(model.stages[0], evidence)

    choices = {spoilable, *((expert,) for expert in spoilable)}
    return [partial(logits, spoilt) for spoilt in choices if spoilt]
