"""A safe threshold for each kind of window: for claims, and for searches of each size."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from msgspec.structs import replace

from fusiond.evaluation.visitors import Visitors
from fusiond.fusion.search.evidence import model_of
from fusiond.policy.schema import Policy
from fusiond.policy.search_model import Limits, Rung
from fusiond.training.search.ceiling import Ceiling
from fusiond.training.search.examples import Examples
from fusiond.training.search.moments import Moments, best_gains, moments_of, single_frames
from fusiond_client.wire import MAX_GALLERY

_ALL_SETS_UP_TO = 4  # matchers
_RUNGS_PER_DOUBLING = 4


def all_limits(policy: Policy, examples: Examples) -> tuple[Limits, ...]:
    """`policy` has its scales and looks. The set of all its matchers comes first."""
    model = model_of(policy)
    found = []
    for names in _sets_of_matchers(policy):
        moments = moments_of(policy, examples.strangers, names)
        for cautious in (False, True):
            kind = Limits(names, cautious)
            whole = _certified(kind, policy, moments, examples.visitors)
            found.append(whole)
            if any(model.scales[name].few_frames > 1 for name in names):
                first = single_frames(policy, examples.strangers, names)
                single = _certified(kind, policy, first, examples.visitors)
                found.append(replace(_stricter(whole, single), brief=True))
    return tuple(found)


def _sets_of_matchers(policy: Policy) -> Iterator[tuple[str, ...]]:
    """Those that the policy allows. With many matchers, the rest use a larger set's limits."""
    matchers = tuple(model_of(policy).scales)
    required = {name for name in matchers if policy.experts[name].required}
    for size in range(len(matchers), policy.min_experts - 1, -1):
        if len(matchers) <= _ALL_SETS_UP_TO or size == 1 or size >= len(matchers) - 1:
            yield from (names for names in combinations(matchers, size) if required <= set(names))


def _certified(kind: Limits, policy: Policy, moments: Moments, visitors: Visitors) -> Limits:
    model = model_of(policy)
    gains = best_gains(policy, moments, kind.cautious)
    if not gains.gallery.any():
        return kind
    claim = Ceiling(gains.as_claims(), visitors, model.confidence).threshold(model.far)
    searches = Ceiling(gains.as_searches(), visitors, model.confidence)
    size = float(gains.gallery[gains.gallery > 0].mean())
    ladder = _ladder(searches, size, model.far)
    return replace(kind, claim=None if math.isnan(claim) else claim, search=ladder)


def _ladder(searches: Ceiling, size: float, far: float) -> tuple[Rung, ...]:
    """A gallery twice the `size` gives a stranger twice the chances, so it gets half the rate.

    The first rung has room for the visitor, who was struck. The last is as far as the visits go.
    """
    largest = min(math.floor(size * far / searches.lowest_rate), MAX_GALLERY)
    rungs: list[Rung] = []
    gallery = 0
    threshold = 0.0
    step = 0
    while size + 1 <= largest and gallery < largest:
        wanted = math.ceil((size + 1) * 2 ** (step / _RUNGS_PER_DOUBLING))
        gallery = min(max(wanted, gallery + 1), largest)
        needed = searches.threshold(far * size / gallery)
        if math.isnan(needed):
            break
        threshold = max(threshold, needed)
        rungs.append(Rung(gallery, threshold))
        step += 1
    return tuple(rungs)


def _stricter(one: Limits, other: Limits) -> Limits:
    claim = None if one.claim is None or other.claim is None else max(one.claim, other.claim)
    sizes = np.array([rung.gallery for rung in one.search], float)
    others = other.thresholds(sizes, np.zeros(len(sizes), bool)).tolist()
    ladder = tuple(
        Rung(rung.gallery, max(rung.threshold, threshold))
        for rung, threshold in zip(one.search, others, strict=True)
        if not math.isnan(threshold)
    )
    return replace(one, claim=claim, search=ladder)
