"""Pooled experts become a score for each class, by a fixed rule or by a model."""

from dataclasses import dataclass

import numpy as np

from fusiond.columns.arrays import Bools, Floats
from fusiond.fusion.floors import raised, under_a_floor
from fusiond.fusion.pooling import Pooled
from fusiond.policy.combiners import log_posteriors
from fusiond.policy.model import Model
from fusiond.policy.pools import weighted_mean
from fusiond.policy.rules import RULES, SHARED_FLOOR, TIE, Opinions
from fusiond.policy.schema import Policy
from fusiond.policy.tasks import Finding


@dataclass(frozen=True, slots=True)
class Combined:
    """A row for each window. NaN stands for a number that there is not."""

    scores: Floats  # by classes
    finding: Finding
    threshold: Floats  # at an early look it is the look's own, or NaN with too few frames for it
    stay_threshold: Floats
    pooled: Floats | None = None  # in a search: experts by windows, for the person found
    reject_below: float = -np.inf  # the llr under which an early look gives up

    @property
    def llr(self) -> Floats:
        return self.finding.llr

    def of_each_expert(self, pooled: Pooled) -> Floats:
        """Experts by windows: the pooled value that each gave the winner."""
        return pooled.value_for(self.finding.winner) if self.pooled is None else self.pooled


def combine(policy: Policy, pooled: Pooled, look: int | None = None) -> Combined:
    with np.errstate(divide="ignore", invalid="ignore"):
        if policy.model:
            return _by_model(policy, policy.model, pooled, look)
        scores = _by_rule(policy, pooled)
    if np.count_nonzero(policy.on_vendor_threshold):
        _apply_vendor_thresholds(policy, pooled, scores)
    fusion = policy.fusion
    stay = fusion.threshold if fusion.stay_threshold is None else fusion.stay_threshold
    return Combined(
        scores,
        policy.task.finding(scores, None),
        threshold=np.full(len(scores), fusion.threshold),
        stay_threshold=np.full(len(scores), stay),
    )


def past_own_threshold(policy: Policy, pooled: Pooled, experts: Bools) -> Bools:
    """Those experts by windows: whether the pooled score is on the genuine side."""
    margin = pooled.value[experts] - policy.neutral[experts, None]
    return margin * policy.direction[experts, None] > TIE


def _by_model(policy: Policy, model: Model, pooled: Pooled, look: int | None) -> Combined:
    count = pooled.kept.count
    scored = model.score(pooled.evidence, pooled.present)
    threshold, stay = model.thresholds(scored.stage, count, pooled.present)
    reject_below = -np.inf
    if look is not None:
        early = model.looks[look]
        complete = (count >= model.frames[early.level][:, None]).all(0)
        threshold = np.where(complete & ~np.isnan(threshold), early.accept_above, np.nan)
        reject_below = early.reject_below
    scores = np.exp(log_posteriors(scored.logits))
    finding = policy.task.finding(scores, scored.logits)
    if not policy.task.needs_posteriors:
        shortfall = np.where(under_a_floor(policy, pooled), 0.0, -np.inf)
        for short in short_of_guards(policy, model, pooled).values():
            shortfall = np.maximum(shortfall, short)
        threshold = raised(threshold, finding.llr, shortfall)
        stay = raised(stay, finding.llr, shortfall)
    return Combined(scores, finding, threshold, stay, reject_below=reject_below)


def short_of_guards(policy: Policy, model: Model, pooled: Pooled) -> dict[tuple[str, ...], Floats]:
    """For each factor: by how much the other matchers fall short of their guard in each window."""
    if model.factors is None or model.factors.stolen_far is None:
        return {}
    found = {}
    for factor in model.factors.matchers:
        stolen = np.array([name in factor for name in policy.names])
        others = pooled.present & ~stolen[:, None]
        scored = model.of_guards.score(pooled.evidence, others)
        needed, _ = model.of_guards.thresholds(scored.stage, pooled.kept.count, others)
        found[factor] = np.where(
            pooled.present[stolen].any(0), needed - scored.logits[:, 0], -np.inf
        )
    return found


def _by_rule(policy: Policy, pooled: Pooled) -> Floats:
    posterior = pooled.posterior
    if posterior is None:
        posterior = np.array([1 - pooled.value, pooled.value]).transpose(1, 2, 0)
    matchers = policy.has_role["matcher"] & ~policy.on_vendor_threshold
    fused = np.count_nonzero(matchers)
    if not fused:
        return np.full(posterior.shape[1:], np.nan)

    rule = RULES[policy.fusion.rule]
    # A slice takes no copy.
    chosen = slice(None) if fused == len(matchers) else matchers
    present = pooled.present[chosen]
    count = present.sum(0)[:, None]
    opinions = Opinions(
        posterior=posterior[chosen],
        present=present,
        count=count,
        weight=policy.weights[chosen],
        prior=policy.priors,
        field=_field_means(pooled, rule.field)[chosen] if rule.field else None,
        shared=_shared_posterior(policy, pooled.present, posterior) if rule.shared else None,
        shared_weight=policy.shared_weight,
    )
    return np.where(count > 0, rule.function(opinions), np.nan)


def _field_means(pooled: Pooled, field: str) -> Floats:
    kept = pooled.kept
    means = weighted_mean(kept.column(field), kept.cells, kept.count.ravel(), None)
    return means.reshape(kept.count.shape)


def _shared_posterior(policy: Policy, present: Bools, posterior: Floats) -> Floats:
    sharing = policy.has_role["shared"]
    here = present[sharing][:, :, None]
    mean: Floats = np.where(here, posterior[sharing], 0.0).sum(0) / here.sum(0)
    return np.maximum(mean, SHARED_FLOOR)


def _apply_vendor_thresholds(policy: Policy, pooled: Pooled, scores: Floats) -> None:
    """A raw score says only yes or no, so it cannot be weighed against the other matchers.

    Each such matcher can refuse a window, and none can make up for another's low score.
    """
    raw = policy.on_vendor_threshold
    present = pooled.present[raw]
    others_present = pooled.present[policy.has_role["matcher"] & ~raw].any(0)
    refused = (present & ~past_own_threshold(policy, pooled, raw)).any(0)
    scores[present.any(0) & ~others_present] = (0.0, 1.0)
    scores[refused] = (1.0, 0.0)
