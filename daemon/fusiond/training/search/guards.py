"""In a search: the guards against one stolen factor. `policy.factors` says what they are."""

import math
from functools import cache

import numpy as np
from msgspec.structs import replace

from fusiond.fusion.search.evidence import model_of
from fusiond.policy.factors import Factors
from fusiond.policy.schema import Policy
from fusiond.policy.search_model import Guard, Limits
from fusiond.training.search.ceiling import Ceiling
from fusiond.training.search.examples import Examples
from fusiond.training.search.moments import best_gains, moments_of, single_frames


def with_guards(policy: Policy, factors: Factors | None, examples: Examples) -> Policy:
    """Whoever has one factor of a member's makes a false claim to the other matchers."""
    model = replace(model_of(policy), factors=factors)
    if factors is None or factors.stolen_far is None:
        return replace(policy, search_model=model)
    far = factors.stolen_far

    @cache
    def threshold(names: tuple[str, ...], cautious: bool, brief: bool) -> float:
        if not names:
            return math.nan
        moments = (single_frames if brief else moments_of)(policy, examples.strangers, names)
        # A guard asks for no margin at a look.
        gains = best_gains(policy, [(lists, 0.0) for lists, _ in moments], cautious)
        if not gains.gallery.any():
            return math.nan
        claims = Ceiling(gains.as_claims(), examples.visitors, model.confidence)
        # At so loose a rate the errors are many, and show for themselves how people differ.
        return claims.by_count(far) if claims.can_show(far) else math.nan

    def guarded(limits: Limits) -> Limits:
        guards = []
        for names in factors.without_each(limits.experts):
            needed = np.max([threshold(names, limits.cautious, b) for b in {False, limits.brief}])
            if np.isnan(needed):
                return replace(limits, claim=None, search=())
            guards.append(Guard(names, float(needed)))
        return replace(limits, guards=tuple(guards))

    return replace(policy, search_model=replace(model, limits=tuple(map(guarded, model.limits))))
