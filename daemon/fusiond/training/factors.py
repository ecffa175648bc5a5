"""Which matchers are one factor, whether the model guards them, and what to tell the user."""

from fusiond.columns.arrays import Bools
from fusiond.errors import InputError
from fusiond.policy.factors import Factors
from fusiond.policy.schema import Policy
from fusiond.terminal import percent
from fusiond.training.ceiling import attempts_needed
from fusiond.training.checks import LEAST_ACCEPTED
from fusiond.training.options import Options
from fusiond.training.starting_policy import spelled_as_in


def factors_asked_for(policy: Policy, options: Options) -> Factors | None:
    """None for a single matcher."""
    matchers = policy.matchers
    factor_of: dict[str, tuple[str, ...]] = {}
    for typed in options.factors:
        factor = tuple(dict.fromkeys(spelled_as_in(policy.names, name) for name in typed))
        for name in factor:
            if name not in matchers:
                raise InputError(f"--factor is for matchers, and {name} is not one")
            if name in factor_of:
                raise InputError(f"--factor names {name} twice: a matcher is of one factor")
            factor_of[name] = factor
    if len(matchers) == 1:
        return None
    factors = tuple(dict.fromkeys(factor_of.get(name, (name,)) for name in matchers))
    can_guard = len(factors) > 1 and policy.min_experts > 1
    return Factors(factors, options.stolen_far if can_guard else None)


def check_stolen_rate_is_supported(factors: Factors | None, confidence: float, claims: int) -> None:
    """Given how many false claims the table holds."""
    if factors is None or factors.stolen_far is None:
        return
    needed = attempts_needed(factors.stolen_far, confidence)
    if claims < needed:
        raise InputError(
            f"--stolen-far {factors.stolen_far:g} needs {needed:,} false claims, and the table has "
            f"{claims:,}: record more, or raise it"
        )


def check_guard_is_of_use(factors: Factors | None, unguarded: Bools, guarded: Bools) -> None:
    """Given which members' windows are accepted, without the guards and with them."""
    if factors and guarded.mean() <= LEAST_ACCEPTED < unguarded.mean():
        raise InputError(
            f"to stop one stolen factor, the model would accept only {guarded.mean():.1%} of the "
            "table's own genuine windows, so none was written: one matcher does nearly all the "
            "work. Improve the others, raise --stolen-far, name the matchers of one trait with "
            "--factor, or do without: --stolen-far off"
        )


def notes_on_factors(
    policy: Policy, factors: Factors | None, unguarded: Bools, guarded: Bools
) -> list[str]:
    if factors is None or len(factors.matchers) == 1:
        return []
    if factors.stolen_far is None:
        choice = "--min-experts 1" if policy.min_experts == 1 else "--stolen-far off"
        return [
            f"With {choice} there is no guard against a stolen factor: a member's photograph or "
            "recording alone may be accepted."
        ]
    first = {policy.names[place] for place in policy.first_matchers}
    guarded_factors = [own for own in factors.matchers if not (first and first <= set(own))]
    names = ", ".join(" with ".join(factor) for factor in guarded_factors)
    cost = float(unguarded.mean() - guarded.mean())
    return [
        f"Somebody who has one factor of a member's ({names}) is accepted at most "
        f"{percent(factors.stolen_far)} of the time. That guard refuses a further {percent(cost)} "
        "of the table's genuine windows. If some matchers measure one trait, say so with --factor."
    ]
