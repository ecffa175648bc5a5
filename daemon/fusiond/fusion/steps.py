"""A model of two steps: the first experts decide alone if they can, and otherwise ask for the rest.

The verdict is the same whether the evidence came in one go or in two. So a table that has every
expert's scores shows what becomes of somebody who always goes on.
"""

from dataclasses import replace

import numpy as np

from fusiond.columns.arrays import Bools
from fusiond.columns.decisions import Reason, Verdicts
from fusiond.fusion.pooling import Pooled
from fusiond.policy.schema import Policy

OF_FIRST_STEP = (Reason.EARLY_ACCEPT, Reason.EARLY_REJECT, Reason.STEP_UP)
_WANTS_MORE = [
    Reason.BELOW_THRESHOLD,
    Reason.NOT_TRAINED,
    Reason.TOO_FEW_EXPERTS,
    Reason.REQUIRED_MISSING,
]


def of_first_experts(policy: Policy, pooled: Pooled) -> Pooled:
    return replace(pooled, present=pooled.present & ~policy.later[:, None])


def in_two_steps(policy: Policy, pooled: Pooled, first: Verdicts, final: Verdicts) -> Verdicts:
    """From the verdicts on the first experts alone, and on all that are there."""
    assert policy.model
    assert policy.model.first
    reason = first.reason.copy()
    passed = reason == Reason.ABOVE_THRESHOLD
    hopeless = (reason == Reason.BELOW_THRESHOLD) & (first.llr < policy.model.first.reject_below)
    asks = np.isin(reason, _WANTS_MORE) & _could_go_on(policy, pooled)
    reason[asks] = Reason.STEP_UP
    reason[hopeless] = Reason.EARLY_REJECT
    reason[passed] = Reason.EARLY_ACCEPT
    by_first = np.isin(reason, OF_FIRST_STEP)
    is_nobody = reason == Reason.UNKNOWN_PERSON  # which no second step would change
    return replace(
        final,
        reason=np.where(by_first | is_nobody, reason, final.reason),
        winner=np.where(by_first, first.winner, final.winner),
        score=np.where(by_first, first.score, final.score),
        llr=np.where(by_first, first.llr, final.llr),
        threshold=np.where(by_first, first.threshold, final.threshold),
    )


def _could_go_on(policy: Policy, pooled: Pooled) -> Bools:
    """Whether the second step is still to come, and would bring all that is missing."""
    has_begun = (pooled.kept.count + pooled.gated)[policy.later].any(0)
    expected = pooled.present | policy.later[:, None]
    enough = expected[policy.has_role["matcher"]].sum(0) >= policy.min_experts
    could: Bools = ~has_begun & enough & expected[policy.required].all(0)
    return could
