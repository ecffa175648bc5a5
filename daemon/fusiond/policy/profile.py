"""How an expert's scores were spread in training, and a test of whether recent ones still are.

Scores are counted in bands. Training knows the bands' shares for each kind of attempt, such as
genuine and impostor. Healthy traffic is any mix of the kinds, so the mix is fitted and not tested.

Training saw only so many people, and its shares are as much a sample as the recent counts are.
So this is a likelihood-ratio test (Wilks's) between samples: how much less likely do all the counts
become, if training and traffic must have the same kinds behind them?
"""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from fusiond.columns.arrays import Floats
from fusiond.policy.combiners import Vector
from fusiond.policy.strict import Section, require

# For a model that does not say. So few that only a gross change shows.
_UNKNOWN_TRIALS = 30.0
_FITTING_STEPS = 100
_TINY = 1e-300


class Misfit(NamedTuple):
    """An item for each row of counts."""

    deviance: Floats  # with no drift, about chi-squared on `Profile.freedom`
    share: Floats  # of the scores that are out of place


class Profile(Section, frozen=True):
    """Any mix of the kinds fits, and scores that fall between them do not:

    >>> profile = Profile((1.0, 2.0), ((0.0, 0.1, 0.9), (0.9, 0.1, 0.0)), (500.0, 500.0))
    >>> counts = np.array([[81.0, 10.0, 9.0], [25.0, 50.0, 25.0]])
    >>> profile.misfit(counts).share.round(2).tolist()
    [0.0, 0.4]
    """

    edges: Vector
    shares: tuple[Vector, ...]  # kinds by bands
    # For each kind, how many independent scores its shares are worth.
    trials: tuple[Annotated[float, Meta(gt=0, le=1e12)], ...] = ()

    def __post_init__(self) -> None:
        bands = {len(shares) for shares in self.shares}
        require(bands == {len(self.edges) + 1}, "a profile of the wrong size")
        require(len(self.trials) in (0, len(self.shares)), "a profile needs trials for each kind")

    @property
    def freedom(self) -> int:
        """Nothing is taken off for fitting the mix, which is often stuck at all of one kind."""
        return max(len(self.edges), 1)

    def misfit(self, counts: Floats) -> Misfit:
        """`counts` is any number of rows by bands."""
        shares = np.array(self.shares)
        trials = np.array(self.trials or [_UNKNOWN_TRIALS] * len(shares))
        trained = shares * trials[:, None]
        mix, common = _fitted(trained, counts)
        seen = counts / counts.sum(1, keepdims=True)
        lost = _log_ratio(counts, seen, (mix * common).sum(1)).sum(1)
        lost += _log_ratio(trained, shares / shares.sum(1, keepdims=True), common).sum((1, 2))
        return Misfit(np.maximum(2 * lost, 0), abs((mix * shares).sum(1) - seen).sum(1) / 2)


def _fitted(trained: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The likeliest mix, and shares for each kind, by expectation and maximisation.

    Both are rows by kinds by bands, with one band for the mix.
    """
    mix = np.full((len(counts), len(trained), 1), 1 / len(trained))
    # One more in each band, since a share that starts at 0 could never grow.
    common = (trained + 1) / (trained + 1).sum(1, keepdims=True)
    for _ in range(_FITTING_STEPS):
        joint = mix * common + _TINY
        dealt = counts[:, None] * joint / joint.sum(1, keepdims=True)
        mix = dealt.sum(2, keepdims=True) / counts.sum(1)[:, None, None]
        common = trained + dealt
        common /= common.sum(2, keepdims=True)
    return mix, common


def _log_ratio(counts: Floats, own: Floats, common: Floats) -> Floats:
    ratio: Floats = counts * np.log((own + _TINY) / (common + _TINY))
    return ratio
