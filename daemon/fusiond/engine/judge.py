"""The one function that turns a window's rows into a verdict: gate, pool, combine, decide.

A verdict depends on its own window's rows and on nothing else. Arrays over experts and windows
have the experts first, which keeps numpy's inner loops long.
"""

from dataclasses import dataclass

import numpy as np

from fusiond.engine.arrays import Bools, Floats, Ints, Objects, objects
from fusiond.engine.decisions import Reason, Verdicts
from fusiond.engine.policy import Policy
from fusiond.engine.pools import POOLS, weighted_mean
from fusiond.engine.rows import Rows
from fusiond.engine.rules import RULES, SHARED_FLOOR, TIE, Opinions

LIVENESS_THRESHOLD = 0.5


@dataclass(frozen=True, slots=True)
class Kept:
    """The rows that passed the gate, each in the cell of its expert and window."""

    rows: Rows
    index: Ints | slice
    cells: Ints
    count: Ints  # experts by windows

    def column(self, name: str) -> Floats:
        column: Floats | None = getattr(self.rows, name)
        return np.full(len(self.cells), np.nan) if column is None else column[self.index]


def gate(policy: Policy, rows: Rows) -> Bools:
    """Which rows give an opinion that may be believed (eq. 10)."""
    passed = rows.scored
    for name, needed in policy.needs.items():
        floor = policy.setting(f"min_{name}", 0.0) if name != "variance" else np.zeros(len(needed))
        column = getattr(rows, name)
        # A field can be absent from rows taken under an earlier policy. They fail closed.
        high_enough = False if column is None else column >= floor[rows.expert]
        passed &= high_enough | ~needed[rows.expert]
    return passed


def judge(policy: Policy, rows: Rows, look: int | None = None) -> Verdicts:
    """Judge each window: finally, or at early look number `look`."""
    experts, windows = len(policy.experts), len(rows.sizes)
    window = np.arange(windows).repeat(rows.sizes)
    cells = (np.arange(experts) * windows).take(rows.expert)
    cells += window

    def tally(some: Ints) -> Ints:
        return np.bincount(some, minlength=experts * windows).reshape(experts, windows)

    passed = gate(policy, rows)
    index = slice(None) if passed.all() else passed.nonzero()[0]
    kept = Kept(rows, index, cells[index], tally(cells[index]))
    gated = tally(cells[:0] if isinstance(index, slice) else cells[rows.scored & ~passed])

    with np.errstate(divide="ignore", invalid="ignore"):
        pooled = _pool(policy, kept, "score")
        posterior = _posteriors(policy, kept, pooled)
        present = ~np.isnan(pooled) & (kept.count >= policy.setting("min_count")[:, None])
        present &= ~(policy.fused[:, None] & np.isnan(posterior[:, :, 0]))
        scores = _combine(policy, kept, posterior, present)

    winner = _leader(scores)
    reported = winner if policy.identifies else 1
    if policy.identifies:
        of_winner = np.where(winner >= 0, posterior[:, np.arange(windows), winner], np.nan)
        pooled = np.where(np.isnan(posterior[:, :, 0]), pooled, of_winner)
    score = (scores.max(1) if policy.identifies else scores[:, reported]).clip(0, 1)
    claim, conflict = _claims(policy, rows, window)

    threshold = policy.fusion.threshold
    stay = threshold if policy.fusion.stay_threshold is None else policy.fusion.stay_threshold
    above = score > threshold + TIE
    reason = np.where(above, np.uint8(Reason.ABOVE_THRESHOLD), np.uint8(Reason.BELOW_THRESHOLD))
    holds = score > stay + TIE
    if policy.identifies:
        reason[winner < 0] = Reason.BELOW_THRESHOLD
        named = objects(list(policy.fusion.classes))[winner]
        wrong = claim.astype(bool) & (claim != named)
        reason[wrong & (winner >= 0)] = Reason.WRONG_IDENTITY
        # Staying accepted needs a claim: without one, the winner could be somebody new.
        holds &= (winner >= 0) & (claim == named)

    # Each line overrides those above it.
    reason[np.isnan(score)] = Reason.NO_SUPPORT
    reason[present[policy.has_role["matcher"]].sum(0) < policy.min_experts] = Reason.TOO_FEW_EXPERTS
    reason[_required_missing(policy, present)] = Reason.REQUIRED_MISSING
    reason[_not_live(policy, pooled, present)] = Reason.LIVENESS_FAILED
    reason[rows.sizes > policy.window.max_observations] = Reason.OVERFLOW
    reason[conflict] = Reason.CLAIM_CONFLICT

    return Verdicts(
        reason=reason,
        claim=claim,
        winner=winner,
        score=score,
        llr=np.full(windows, np.nan),
        threshold=np.full(windows, threshold),
        stay_threshold=np.full(windows, stay),
        holds=holds & (reason == Reason.BELOW_THRESHOLD),
        observations=(kept.count * present)[~policy.has_role["shadow"]].sum(0),
        count=kept.count.T,
        gated=gated.T,
        pooled=np.where(present, pooled, np.nan).T,
    )


def _pool(policy: Policy, kept: Kept, column: str) -> Floats:
    """Each expert's own pool of a column: experts by windows, and by classes for posteriors."""
    values, cells, counts = kept.column(column), kept.cells, kept.count.ravel()
    width = values.shape[1] if values.ndim > 1 else 1
    if width > 1:
        cells = (cells[:, None] * width + np.arange(width)).ravel()
        counts = counts.repeat(width)
    shape = kept.count.shape + values.shape[1:]
    pooled = np.empty(shape)
    for name in dict.fromkeys(policy.pools):
        pool = POOLS[name]
        weights = kept.column(pool.field).repeat(width) if pool.field else None
        users = [pool_name == name for pool_name in policy.pools]
        pooled[users] = pool.function(values.ravel(), cells, counts, weights).reshape(shape)[users]
    return pooled


def _posteriors(policy: Policy, kept: Kept, pooled: Floats) -> Floats:
    """Experts by windows by classes; NaN for an expert that gave none."""
    if not policy.identifies:
        return np.stack([1 - pooled, pooled]).transpose(1, 2, 0)
    if kept.rows.posterior is None:
        return np.full((*pooled.shape, len(policy.fusion.classes)), np.nan)
    posterior = _pool(policy, kept, "posterior")
    posterior /= posterior.sum(2, keepdims=True)
    return posterior


def _combine(policy: Policy, kept: Kept, posterior: Floats, present: Bools) -> Floats:
    """The rule's score for each class: windows by classes, NaN where it has none."""
    rule, matchers = RULES[policy.fusion.rule], policy.has_role["matcher"]
    if not matchers.any():
        return np.full(posterior.shape[1:], np.nan)
    chosen = slice(None) if matchers.all() else matchers
    count = present[chosen].sum(0)[:, None]
    density = shared = shared_weight = None
    if rule.field:
        mean = weighted_mean(kept.column(rule.field), kept.cells, kept.count.ravel(), None)
        density = mean.reshape(present.shape)[chosen]
    if rule.shared:
        sharing = policy.has_role["shared"]
        here = present[sharing][:, :, None]
        mean = np.where(here, posterior[sharing], 0.0).sum(0) / here.sum(0)
        shared = np.maximum(mean, SHARED_FLOOR)
        weights = policy.setting("weight")[sharing]
        shared_weight = None if np.isnan(weights).all() else float(np.nanmean(weights))
    weight = policy.setting("weight", 1.0)[chosen]
    opinions = Opinions(
        posterior[chosen],
        present[chosen],
        count,
        weight,
        policy.priors,
        density,
        shared,
        shared_weight,
    )
    return np.where(count > 0, rule.function(opinions), np.nan)


def _leader(scores: Floats) -> Ints:
    """The class that leads alone in each window, or -1."""
    if scores.shape[1] == 2:
        lead = scores[:, 1] - scores[:, 0]
        return np.where(abs(lead) > TIE, lead > 0, -1)
    leading = scores >= scores.max(1, keepdims=True) - TIE
    return np.where(leading.sum(1) == 1, leading.argmax(1), -1)


def _claims(policy: Policy, rows: Rows, window: Ints) -> tuple[Objects, Bools]:
    """Each window's claim, and whether its matchers disagree. Giving none is a claim too."""
    windows = len(rows.sizes)
    claim, conflict = np.full(windows, -1), np.zeros(windows, bool)
    if rows.claim is None or rows.claims is None:
        return np.full(windows, None, object), conflict
    counts = policy.fused.take(rows.expert) & (rows.scored | (rows.claim >= 0))
    counted = slice(None) if counts.all() else counts
    window, claimed = window[counted], rows.claim[counted]
    claim[window] = claimed
    conflict[window[claimed != claim[window]]] = True
    claim[conflict] = -1
    return rows.claims[claim], conflict


def _required_missing(policy: Policy, present: Bools) -> Bools:
    missing: Bools = (~present[policy.required]).sum(0) > 0
    if RULES[policy.fusion.rule].shared:
        missing |= ~present[policy.has_role["shared"]].any(0)
    return missing


def _not_live(policy: Policy, pooled: Floats, present: Bools) -> Bools:
    liveness = policy.has_role["liveness"]
    threshold = policy.setting("threshold", LIVENESS_THRESHOLD)[liveness, None]
    failed: Bools = (present[liveness] & (pooled[liveness] <= threshold + TIE)).sum(0) > 0
    return failed
