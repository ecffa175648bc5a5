"""Gaussian classes: their summaries, and the density of their mixture."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

Array = NDArray[Any]


@dataclass(frozen=True)
class Summary:
    """All that is kept of the training data. Covariances are divided by the count."""

    counts: Array  # classes
    means: Array  # classes by features
    covariances: Array  # classes by features by features

    @classmethod
    def of(cls, features: Array, target: Array) -> Self:
        groups = [features[target == k] for k in range(target.max() + 1)]
        means = np.array([group.mean(0) for group in groups])
        centred = (group - mean for group, mean in zip(groups, means, strict=True))
        return cls(np.bincount(target), means, np.array([c.T @ c / len(c) for c in centred]))

    @property
    def pooled(self) -> Array:
        pooled: Array = np.tensordot(self.counts / self.counts.sum(), self.covariances, 1)
        return pooled

    def shrunk(self, covariances: Array, freedom: Array, shrinkage: float | None) -> Array:
        """Toward the pooled variances. By default, as far as the samples fall short."""
        within, size = self.pooled.diagonal(), self.means.shape[1]
        total = within + self.means.var(0)
        # A feature that never varied within a class still needs some width.
        target = np.diag(np.where(total > 0, np.maximum(within, 1e-3 * total), total.max() or 1))
        automatic = np.where(freedom >= 2 * size, 1e-6, size / (size + 4 * freedom))
        share = np.reshape(automatic if shrinkage is None else max(shrinkage, 1e-6), (-1, 1, 1))
        shrunk: Array = (1 - share) * covariances + share * target
        return shrunk


class Mixture:
    """p(x) over all the classes, relative to its peak (eq. 10)."""

    def __init__(self, means: Array, covariances: Array, weights: Array) -> None:
        """One covariance stands for all the classes."""
        roots = np.linalg.cholesky(covariances)
        self._whiten = np.linalg.inv(roots).transpose(0, 2, 1)
        self._centres = (means[:, None] @ self._whiten)[:, 0]
        self._offsets = np.log(weights) - np.log(roots.diagonal(0, 1, 2)).sum(1)
        self._peak = self._log_density(means).max()

    def _log_density(self, features: Array) -> Array:
        distances = ((features @ self._whiten - self._centres[:, None]) ** 2).sum(2)
        logs: Array = logsumexp(self._offsets[:, None] - distances / 2, axis=0)
        return logs

    def density(self, features: Array) -> Array:
        step = max(1, (1 << 22) // self._centres.size)
        logs = [self._log_density(features[at : at + step]) for at in range(0, len(features), step)]
        density: Array = np.exp(np.minimum(np.concatenate(logs) - self._peak, 0))
        return density


def low_quantile(densities: Array, share: float) -> float:
    """The `min_density` that would gate this share of them. It always gates a density of 0."""
    return max(float(np.quantile(densities, share, method="lower")), 1e-300)
