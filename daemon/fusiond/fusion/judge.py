"""The one function that turns a window's rows into a verdict: gate, pool, combine, decide.

A verdict depends on its own window's rows and on nothing else.
"""

import numpy as np

from fusiond.columns.arrays import Bools, Ints
from fusiond.columns.decisions import Reason, Verdicts
from fusiond.fusion.claims import Claims, claims_of
from fusiond.fusion.combining import Combined, combine, past_own_threshold
from fusiond.fusion.margins import has_margin
from fusiond.fusion.moments import earliest_ages, holds_stale_rows
from fusiond.fusion.pooling import Pooled, pool_at
from fusiond.fusion.rows import Rows
from fusiond.fusion.search.trained import by_search_model
from fusiond.fusion.search.vendor import by_vendor_thresholds
from fusiond.fusion.steps import in_two_steps, of_first_experts
from fusiond.policy.rules import RULES, exceeds
from fusiond.policy.schema import Policy

# As plain numbers, since numpy takes microseconds to see what a member of an enum is.
_BELOW = np.uint8(Reason.BELOW_THRESHOLD)
_ABOVE = np.uint8(Reason.ABOVE_THRESHOLD)


def judge(policy: Policy, rows: Rows, look: int | None = None) -> Verdicts:
    """Judge each window: finally, or at early look number `look`."""
    return verdicts_on(policy, pool_at(policy, rows, look), look)


def verdicts_on(policy: Policy, pooled: Pooled, look: int | None = None) -> Verdicts:
    """The second half of `judge`, for callers that have pooled the rows already."""
    verdicts = _in_one_step(policy, pooled, look)
    if policy.first_step is None:
        return verdicts
    first = _in_one_step(policy.first_step, of_first_experts(policy, pooled), look)
    return in_two_steps(policy, pooled, first, verdicts)


def _in_one_step(policy: Policy, pooled: Pooled, look: int | None) -> Verdicts:
    rows = pooled.kept.rows
    count = pooled.kept.count
    present = pooled.present
    claims = claims_of(policy, rows)
    combined = combined_for(policy, pooled, claims, look)
    finding = combined.finding

    # From here on, each line that sets a reason overrides those above it.
    threshold = combined.threshold
    reason: Ints = np.where(exceeds(finding.measure, threshold), _ABOVE, _BELOW)
    may_stay = policy.task.overrule(reason, finding, claims.named)
    reason[claims.nobody] = Reason.UNKNOWN_PERSON
    reason[np.isnan(finding.score)] = Reason.NO_SUPPORT
    reason[np.isnan(threshold)] = Reason.NOT_TRAINED
    reason[present[policy.has_role["matcher"]].sum(0) < policy.min_experts] = Reason.TOO_FEW_EXPERTS
    reason[_required_missing(policy, present)] = Reason.REQUIRED_MISSING
    if "liveness" in policy.roles:
        reason[_not_live(policy, pooled)] = Reason.LIVENESS_FAILED
    if look is not None:
        reason = _at_look(policy, pooled, combined, reason)
    reason[rows.sizes > policy.window.max_observations] = Reason.OVERFLOW
    # A look by margin may be skipped where it cannot accept, so nothing else may rest on it.
    by_margin = look is not None and policy.looks_by_margin
    reason[claims.conflict] = Reason.NO_SUPPORT if by_margin else Reason.CLAIM_CONFLICT
    reason[holds_stale_rows(policy, rows)] = Reason.LATE

    # Sliding windows tell a change of person by the claim, so only that can keep one accepted.
    if policy.task.winner_is_person:
        may_stay &= claims.claim.astype(bool)
    holds = may_stay & exceeds(finding.measure, combined.stay_threshold)
    return Verdicts(
        reason=reason,
        claim=claims.claim,
        winner=finding.winner,
        score=finding.score,
        llr=finding.llr,
        threshold=threshold,
        stay_threshold=combined.stay_threshold,
        holds=holds & (reason == _BELOW),
        observations=(count * present)[~policy.has_role["shadow"]].sum(0),
        count=count.T,
        gated=pooled.gated.T,
        pooled=np.where(present, combined.of_each_expert(pooled), np.nan).T,
        earliest_age=earliest_ages(rows),
        person=finding.person,
    )


def combined_for(
    policy: Policy, pooled: Pooled, claims: Claims, look: int | None = None
) -> Combined:
    """Lists are combined person by person, and all else class by class."""
    if policy.search_model:
        return by_search_model(policy, pooled, claims.code, early=look is not None)
    if policy.task.needs_lists:
        return by_vendor_thresholds(policy, pooled, claims.code)
    return combine(policy, pooled, look)


def _at_look(policy: Policy, pooled: Pooled, combined: Combined, reason: Ints) -> Ints:
    """Only a window with nothing else amiss is decided early. The others wait, as undecided."""
    hopeless = (reason == _BELOW) & (combined.llr < combined.reject_below)
    early = np.full_like(reason, Reason.NO_SUPPORT.value)
    early[hopeless] = Reason.EARLY_REJECT
    passed = reason == _ABOVE
    if policy.model is None and passed.any():
        passed &= has_margin(policy, pooled, combined)
    early[passed] = Reason.EARLY_ACCEPT
    return early


def _required_missing(policy: Policy, present: Bools) -> Bools:
    missing: Bools = (~present[policy.required]).sum(0) > 0
    if RULES[policy.fusion.rule].shared:
        missing |= ~present[policy.has_role["shared"]].any(0)
    return missing


def _not_live(policy: Policy, pooled: Pooled) -> Bools:
    """A liveness expert that a model takes in has no threshold of its own."""
    liveness = policy.has_role["liveness"] & ~policy.modelled
    failing = pooled.present[liveness] & ~past_own_threshold(policy, pooled, liveness)
    failed: Bools = failing.sum(0) > 0
    return failed
