"""Maps from an expert's raw scores to the evidence that is pooled. All are monotonic."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Bools, Floats
from fusiond.policy.model import Scale
from fusiond.training.logistic import balanced, fit_rising, log_odds, losses, thinned

_RIDGE = 1e-4
_TAIL = 0.002  # beyond these quantiles, a score gains or loses nothing more
_LEAST_RISE = 0.01  # of a piece: on a flat one, no threshold could tell good scores from better
_CLEARLY_BETTER = 0.98  # of the loss

_QUALITY_KNOTS = (0.02, 0.33, 0.67, 0.98)  # quantiles
_MOSTLY_GIVEN = 0.95  # of the rows must have a quality
_CHANCE_DEVIANCE = 12  # three useless gains save this much in under 1% of tables
_LEAST_GAIN = 0.02  # of the highest

# Takes scores that rise with genuineness, which of them are genuine, and how many attempts those
# come from. Gives the points of the curve: ascending scores, and the evidence at each.
ScaleFit = Callable[[Floats, Bools, int], tuple[Floats, Floats]]


def calibrated(scores: Floats, genuine: Bools, attempts: int) -> tuple[Floats, Floats]:
    """Piecewise-linear log-likelihood ratios, with more pieces as there is more data."""
    some = thinned(genuine)
    scores = scores[some]
    genuine = genuine[some]
    pieces = int(np.clip(round(0.7 * attempts ** (1 / 3)), 2, 10))
    knots = _quantiles(scores, genuine, pieces)
    ratios, loss = _rising_curve(scores, genuine, knots)

    # Probabilities crowd against 0 and 1, and may be straighter as log odds.
    if scores.min() >= 0 and scores.max() <= 1:
        bends = np.unique(log_odds(knots))
        if len(bends) > 1:
            at_bends, loss_as_odds = _rising_curve(log_odds(scores), genuine, bends)
            if loss_as_odds < loss * _CLEARLY_BETTER:
                # A scale is straight in the scores themselves, so this needs many more points.
                points = np.union1d(knots, _quantiles(scores, genuine, 64))
                ratios = np.interp(log_odds(points), bends, at_bends)
                return points, np.maximum.accumulate(ratios)
    return knots, ratios


def standardised(scores: Floats, genuine: Bools, attempts: int) -> tuple[Floats, Floats]:
    """A straight line over the whole range, 0 midway between the classes: for plain regression."""
    ends = np.array([scores.min(), np.nextafter(scores.max(), np.inf)])
    middle = balanced(genuine) @ scores
    return ends, (ends - middle) / (scores.std() or 1)


def with_quality_gains(
    scale: Scale, scores: Floats, quality: Floats, genuine: Bools, attempts: int
) -> Scale:
    """The scale with a gain that rises with quality, if the rows clearly show one.

    Quality only ever multiplies the evidence. It adds none of its own, so a good picture of the
    wrong person earns nothing, even if the table's genuine pictures happened to be the better ones.
    """
    given = ~np.isnan(quality)
    if given.mean() < _MOSTLY_GIVEN or genuine[given].all() or not genuine[given].any():
        return scale
    some = given.nonzero()[0][thinned(genuine[given])]
    genuine = genuine[some]
    knots = np.unique(np.quantile(quality[some], _QUALITY_KNOTS))
    if len(knots) < 2:
        return scale

    evidence = scale(scores[some])[:, None]
    _, _, loss_without = _fit(evidence, genuine)
    rises, _, loss = _fit(np.c_[evidence, evidence * _ramps(quality[some], knots)], genuine)
    # A balanced loss is worth about twice the rarer class's attempts.
    trials = 2 * min(attempts, int((~genuine).sum()))
    deviance = 2 * trials * (loss_without - loss)
    if loss > loss_without * _CLEARLY_BETTER or deviance < _CHANCE_DEVIANCE:
        return scale
    gains = rises.cumsum()
    gains = np.maximum(gains, _LEAST_GAIN * gains[-1])
    return replace(scale, qualities=tuple(knots.tolist()), gains=tuple(gains.tolist()))


def _quantiles(scores: Floats, genuine: Bools, pieces: int) -> Floats:
    """Of the two classes mixed equally."""
    at = np.linspace(0, 1, pieces + 1).clip(_TAIL, 1 - _TAIL)
    found = np.unique(np.quantile(scores, at, weights=balanced(genuine), method="inverted_cdf"))
    return found if len(found) > 1 else np.array([found[0], np.nextafter(found[0], np.inf)])


def _ramps(values: Floats, knots: Floats) -> Floats:
    """Rows by pieces. Each goes from 0 to 1 across its piece, so weights of 0 or more rise."""
    ramps: Floats = ((values[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    return ramps


def _fit(features: Floats, genuine: Bools) -> tuple[Floats, Floats, float]:
    """Weights of 0 or more, a bias, and the balanced loss that they leave."""
    weights, bias = fit_rising(features[:, :, None], genuine, _RIDGE)
    logits = (features @ weights + bias)[:, None]
    return weights, bias, float(balanced(genuine) @ losses(logits, genuine))


def _rising_curve(values: Floats, genuine: Bools, knots: Floats) -> tuple[Floats, float]:
    """The log-likelihood ratio at each knot, and the loss."""
    rises, bias, loss = _fit(_ramps(values, knots), genuine)
    return np.append(0, np.maximum(rises, _LEAST_RISE).cumsum()) + bias, loss
