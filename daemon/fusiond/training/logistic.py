"""Class-balanced logistic fits whose weights cannot go negative, which scikit-learn lacks."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.policy.combiners import log_posteriors

_MOST_OF_A_CLASS = 20_000
_TINY = 1e-15

# From the weights and then the bias, to the loss and its gradient.
_Loss = Callable[[Floats], tuple[float, Floats]]


def balanced(labels: Ints | Bools) -> Floats:
    """Weights that add up to 1, and to the same for each class."""
    counts = np.bincount(labels)
    weights: Floats = 1 / (counts[labels.astype(np.intp)] * np.count_nonzero(counts))
    return weights


def thinned(labels: Ints | Bools, most: int = _MOST_OF_A_CLASS) -> Ints:
    """Which rows to fit on. Past this many of a class, more would add time and little else."""
    chance = most / np.bincount(labels)[labels.astype(np.intp)]
    return (np.random.default_rng(0).random(len(labels)) < chance).nonzero()[0]


def log_odds(probabilities: Floats) -> Floats:
    """Finite even for 0 and 1."""
    odds: Floats = logit(probabilities.clip(_TINY, 1 - _TINY))
    return odds


def losses(logits: Floats, labels: Ints | Bools) -> Floats:
    """The log loss of each row."""
    return -log_posteriors(logits)[np.arange(len(labels)), labels.astype(np.intp)]


def fit_rising(evidence: Floats, labels: Ints | Bools, ridge: float) -> tuple[Floats, Floats]:
    """Weights of 0 or more and a bias, for logits = weighted sum + bias.

    Evidence is rows by features by k. With k above 1 the bias stays 0, as classes are balanced.
    """
    _, features, k = evidence.shape
    if k == 1:
        # Centred, the bias hardly depends on the weights, and the search is shorter.
        centre = balanced(labels) @ evidence[:, :, 0]
        loss = _two_class_loss(evidence[:, :, 0] - centre, labels)
    else:
        centre = np.zeros(features)
        loss = _many_class_loss(evidence, labels)

    def penalised(theta: Floats) -> tuple[float, Floats]:
        value, gradient = loss(theta)
        slopes = np.append(theta[:-1], 0)
        return value + ridge * slopes @ slopes / 2, gradient + ridge * slopes

    bounds = [(0, None)] * features + [(None, None)]
    start = np.zeros(features + 1)
    theta = minimize(penalised, start, jac=True, bounds=bounds, options={"ftol": 1e-8}).x
    return theta[:-1], np.full(k, theta[-1] - centre @ theta[:-1])


def _two_class_loss(features: Floats, labels: Ints | Bools) -> _Loss:
    weight = balanced(labels)
    toward_truth = np.c_[features, np.ones(len(labels))] * np.where(labels, 1, -1)[:, None]

    def loss(theta: Floats) -> tuple[float, Floats]:
        margin = toward_truth @ theta
        gradient = -(weight * expit(-margin)) @ toward_truth
        return weight @ np.logaddexp(0, -margin), gradient

    return loss


def _many_class_loss(evidence: Floats, labels: Ints | Bools) -> _Loss:
    weight = balanced(labels)
    rows = np.arange(len(labels))
    for_truth = evidence[rows, :, labels]

    def loss(theta: Floats) -> tuple[float, Floats]:
        logs = log_posteriors(np.einsum("wek,e->wk", evidence, theta[:-1]))
        expected = np.einsum("wek,wk->we", evidence, np.exp(logs))
        gradient = np.append(weight @ (expected - for_truth), 0)
        return float(-weight @ logs[rows, labels]), gradient

    return loss
