"""Fits how much evidence a place on one matcher's list is.

Each matcher is fitted alone, with three numbers, so any set of them can be added up, and the fit
has too little freedom to flatter the visits that it was made on.
"""

import math
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from fusiond.columns.arrays import Bools, Floats
from fusiond.errors import InputError
from fusiond.fusion.search.lists import Lists
from fusiond.policy.schema import Policy
from fusiond.policy.search_model import ListScale, first_places, level, normal_score, references
from fusiond.policy.stretch import Stretch, widths
from fusiond.training.search.examples import Examples

_REFERENCES_SEEN = (0.01, 0.5, 0.95)  # the quantiles that are low, usual and high
_ORDINARY = 0.975  # the share of strangers' references that are never taken for a stretch
_RIVALS_HEIGHT = 1.5  # spreads over the gallery's mean, about as for the best ten of 60
_FAR_BELOW = 8  # spreads under the poorest places of strangers' lists
_USUAL_FRAMES = (0.1, 0.5)  # the quantiles that are few and many
_WEIGHT = 10  # of a window, against a penalty that keeps the slope finite if no stranger comes near


@dataclass(frozen=True)
class _Places:
    """An item for each place on some lists."""

    score: Floats
    reference: Floats
    weight: Floats  # each window counts once, however many frames it has

    @classmethod
    def of(cls, lists: Lists, depth: int, wanted: Bools) -> "_Places":
        scores = first_places(lists.score, depth)
        reference = references(scores, np.full(len(lists), depth))
        if depth == 1:
            reference = np.zeros_like(scores)
        own, place = wanted[:, :depth].nonzero()
        weight = 1 / lists.per_window[lists.window[own]]
        return cls(scores[own, place], reference[own, place], weight)


def fitted_scale(policy: Policy, examples: Examples, expert: int, steady: bool) -> ListScale:
    name = policy.names[expert]
    depth = int(examples.depth[expert])
    members = examples.members[examples.members.expert == expert]
    strangers = examples.strangers[examples.strangers.expert == expert]
    own = _Places.of(
        members, depth, members.person == examples.visitors.subject[members.window, None]
    )
    others = _Places.of(strangers, depth, strangers.person >= 0)
    if not len(own.score):
        raise InputError(
            f"no visitor is among the best on their own list from {name}: spell each subject as "
            "the sensors spell that candidate, and check whether its scores are distances"
        )
    if not (strangers.length >= depth).any():
        raise InputError(
            f"the lists from {name} are too short to show how a stranger stands among rivals: send "
            "three or more candidates, and ten if you can, or record real strangers too"
        )

    low, usual, high = np.quantile(others.reference, _REFERENCES_SEEN).tolist()
    if not steady:
        high = usual
    score = np.concatenate([own.score, others.score])
    reference = np.maximum(np.concatenate([own.reference, others.reference]), low)
    weight = np.concatenate([own.weight, others.weight])
    is_own = np.arange(len(score)) < len(own.score)
    (for_score, for_reference), _ = _logistic(np.c_[score, reference], is_own, weight)
    discount = float(np.clip(-for_reference / for_score, 0, 1)) if for_score > 0 else 0.0
    lead = score - level(reference, discount, usual, high)
    (slope,), intercept = _logistic(lead[:, None], is_own, weight)
    if slope <= 0:
        raise InputError(
            f"{name} scores visitors no better than others, as a {policy.experts[name].input}: "
            "check its input and the subjects, or leave it out with --shadow"
        )

    visits = np.count_nonzero(members.per_window)
    frames = strangers.per_window[strangers.per_window > 0]
    gallery = float(strangers.gallery.mean())
    poorest = np.quantile(others.score, 0.01)
    spread = _spread(strangers, depth)
    few_frames, many_frames = np.quantile(frames, _USUAL_FRAMES, method="lower").tolist()
    return ListScale(
        depth=depth,
        gallery=gallery,
        slope=float(slope),
        discount=discount,
        # The fit gives odds. Without the share of comparisons that are true, they are a ratio.
        offset=intercept + math.log(len(frames) * gallery / visits),
        absent=math.log((visits - own.weight.sum() + 0.5) / (visits + 1)),
        low=low,
        usual=usual,
        high=high,
        highest=float(score.max() + np.ptp(score)),
        few_frames=int(few_frames),
        many_frames=int(many_frames),
        lowest=float(poorest - max(score.max() - poorest, _FAR_BELOW * spread)),
        spread=spread,
        rise_proof=not steady,
        stretch=None if steady or spread <= 0 else _stretch(strangers, others, depth, spread),
    )


def _stretch(strangers: Lists, others: _Places, depth: int, spread: float) -> Stretch:
    full = strangers[strangers.length >= depth]
    width = float(widths(first_places(full.score, depth)).mean())
    onset = float(np.quantile(others.reference, _ORDINARY))
    return Stretch(onset, _RIVALS_HEIGHT * spread, width if width > 0 else None)


def _spread(strangers: Lists, depth: int) -> float:
    """The standard deviation over a gallery that would make the lists fall as steeply as these."""
    if depth == 1:
        return 0.0
    full = strangers[strangers.length >= depth]
    # The first place is often a look-alike, who says little of the rest.
    start = min(2, depth - 1)
    fall = full.score[:, start - 1] - full.score[:, depth - 1]
    gallery = float(full.gallery.mean())
    return float(fall.mean() / (normal_score(start, gallery) - normal_score(depth, gallery)))


def _logistic(features: Floats, is_own: Bools, weight: Floats) -> tuple[Floats, float]:
    """Weights and an intercept, in the features' own units."""
    centre = features.mean(0)
    spread = features.std(0)
    spread[np.ptp(features, axis=0) == 0] = 1
    fitted = LogisticRegression(solver="newton-cholesky")
    fitted.fit((features - centre) / spread, is_own, sample_weight=_WEIGHT * weight)
    weights = fitted.coef_[0] / spread
    return weights, float(fitted.intercept_[0] - weights @ centre)
