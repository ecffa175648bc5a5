"""The last step: the strangers' windows go through the engine, under the finished policy.

Each kind of window has a safe threshold if windows fall into kinds at random. They seldom do: the
camera fails in the dark, and short visits are hurried ones. So the errors that the engine really
makes are counted over the whole table, at every early look and at the end, and all thresholds rise
together until they are few enough.
"""

import numpy as np
from msgspec.structs import replace

from fusiond.evaluation.looks import at_each_look
from fusiond.fusion.pooling import pool
from fusiond.fusion.rows import Rows
from fusiond.fusion.search.evidence import evidence_of, gains_needed, model_of
from fusiond.fusion.search.trained import pooled_lists
from fusiond.policy.schema import Policy
from fusiond.policy.search_model import Limits, Rung
from fusiond.training.search.ceiling import Ceiling, Trials
from fusiond.training.search.examples import Examples
from fusiond.training.search.gains import StrangersGains


def certified(policy: Policy, examples: Examples) -> Policy:
    model = model_of(policy)
    moments = [_margins(policy, examples.strangers_rows, early=False)]
    for _, rows in at_each_look(policy, examples.strangers_rows):
        moments.append(_margins(policy, rows, early=True))
    claims, searches = map(StrangersGains.at_best, zip(*moments, strict=True))

    def excess(trials: Trials) -> float:
        """By how much the thresholds are too low. Here a trial's gain is its margin over them."""
        if not (trials.gain > 0).any():
            return 0.0
        return max(Ceiling(trials, examples.visitors, model.confidence).by_count(model.far), 0.0)

    claim_step = excess(claims.as_claims())
    search_step = excess(searches.as_searches())
    raised = tuple(_raised(limits, claim_step, search_step) for limits in model.limits)
    return replace(policy, search_model=replace(model, limits=raised))


def _margins(policy: Policy, rows: Rows, early: bool) -> tuple[StrangersGains, StrangersGains]:
    """By how much each person passes, by the judge's own steps: if claimed, and in a search."""
    evidence = evidence_of(policy, pooled_lists(policy, pool(policy, rows), policy.modelled))
    gains = StrangersGains.of(evidence.entries, evidence.gallery)
    # A window that lacks only liveness or a badge counts, since a stranger can bring those.
    enough = evidence.present.sum(0) >= policy.min_experts

    def margins(claimed: bool) -> StrangersGains:
        needed = gains_needed(policy, evidence, np.full(len(enough), claimed), early)
        return gains.less(np.where(enough, needed, np.nan))

    return margins(claimed=True), margins(claimed=False)


def _raised(limits: Limits, claim_step: float, search_step: float) -> Limits:
    return replace(
        limits,
        claim=None if limits.claim is None else limits.claim + claim_step,
        search=tuple(Rung(rung.gallery, rung.threshold + search_step) for rung in limits.search),
    )
