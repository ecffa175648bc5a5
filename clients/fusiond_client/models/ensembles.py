"""Ensembles by parameter randomization: members are drawn, not refitted on resampled data.

After Santucci, Didaci, Fumera and Roli, Pattern Recognition 69 (2017) 1-13. The distributions are
this project's own derivation; docs/experts.md gives them.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fusiond_client.models.gaussians import Array, Mixture, Summary

_NUMBERS_AT_ONCE = 1 << 22


class _Randomized(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """
    Parameters
    ----------
    n_estimators : the number of members.
    spread : 1 imitates bagging. The members vary as if there were 1/spread² as many samples.
    shrinkage : from 0 to 1, of the covariances toward the pooled variances. By default they are
        shrunk only where there are fewer than twice as many samples as features.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        spread: float = 1.0,
        shrinkage: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_estimators, self.spread = n_estimators, spread
        self.shrinkage, self.random_state = shrinkage, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        features, labels = validate_data(self, X, y, dtype=float)
        check_classification_targets(labels)
        classes, target = np.unique(labels, return_inverse=True)
        return self._draw(Summary.of(features, target), classes)

    @classmethod
    def from_statistics(
        cls,
        counts: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        classes: ArrayLike | None = None,
        **parameters: Any,
    ) -> Self:
        """With no data: counts (m), means (m, d), and covariances (m, d, d) or one (d, d)."""
        sizes, centres, spreads = (np.asarray(a, float) for a in (counts, means, covariances))
        names = np.arange(len(sizes)) if classes is None else np.asarray(classes)
        m, d = centres.shape if centres.ndim == 2 else (0, 0)
        if not (
            sizes.shape == names.shape == (m,)
            and spreads.shape in ((d, d), (m, d, d))
            and (sizes >= 1).all()
        ):
            raise ValueError("give counts (m) of 1 or more, means (m, d) and covariances (m, d, d)")
        return cls(**parameters)._draw(
            Summary(sizes, centres, np.broadcast_to(spreads, (m, d, d))), names
        )

    @classmethod
    def from_fitted(cls, model: Any, n_samples: int, **parameters: Any) -> Self:
        """From scikit-learn's LDA, QDA or NearestCentroid, and its number of samples."""
        check_is_fitted(model)
        if hasattr(model, "centroids_"):
            means, priors, covariances = (
                model.centroids_,
                model.class_prior_,
                np.diag(model.within_class_std_dev_**2),
            )
        elif hasattr(model, "rotations_"):
            parts = zip(model.rotations_, model.scalings_, strict=True)
            means, priors, covariances = (
                model.means_,
                model.priors_,
                np.array([r * s @ r.T for r, s in parts]),
            )
        elif hasattr(model, "covariance_"):
            means, priors, covariances = model.means_, model.priors_, model.covariance_
        else:
            raise ValueError("this model keeps no covariance: fit it with store_covariance=True")
        return cls.from_statistics(
            np.maximum(priors * n_samples, 1), means, covariances, model.classes_, **parameters
        )

    def _draw(self, summary: Summary, classes: Array) -> Self:
        if len(classes) < 2:
            raise ValueError("there is only 1 class, and a classifier needs two")
        if self.n_estimators < 1 or not self.spread > 0 or not 0 <= (self.shrinkage or 0) <= 1:
            raise ValueError("n_estimators and spread must be above 0, and shrinkage from 0 to 1")
        random = np.random.default_rng(check_random_state(self.random_state).randint(1 << 31))
        counts, size = summary.counts, summary.means.shape[1]
        self.classes_, self.n_features_in_, self.summary_ = classes, size, summary
        covariances, samples, freedom = self._covariances(summary)
        roots = np.linalg.cholesky(covariances)
        self._mixture = Mixture(summary.means, covariances, counts / counts.sum())
        noise = random.standard_normal((len(classes), self.n_estimators, size))
        own = (
            np.linalg.cholesky(summary.shrunk(summary.covariances, counts - 1, self.shrinkage))
            if len(roots) == 1
            else roots
        )
        shifts = noise @ own.transpose(0, 2, 1) * (self.spread / np.sqrt(counts))[:, None, None]
        # Classes by members by features, about a centre that keeps the products small.
        self._centre = summary.means.mean(0)
        self._prepare(
            summary.means[:, None] - self._centre + shifts, roots, samples, freedom, random
        )
        return self

    def _covariances(self, summary: Summary) -> tuple[Array, Array, Array]:
        """The covariances, the samples behind each, and their degrees of freedom."""
        total = summary.counts.sum(keepdims=True)
        freedom = total - len(summary.counts)
        return summary.shrunk(summary.pooled[None], freedom, self.shrinkage), total, freedom

    def _wishart_factors(
        self, samples: Array, freedom: Array, random: np.random.Generator
    ) -> Array:
        """Bartlett's triangular A, for each covariance and member: it is drawn as L A Aᵀ Lᵀ."""
        size, members = self.n_features_in_, self.n_estimators
        # Shrinking stands in for the samples that are lacking.
        lacking = np.maximum(2 * size - freedom / self.spread**2, 0)
        samples, freedom = (n / self.spread**2 + lacking for n in (samples, freedom))
        factors = np.zeros((len(samples), members, size, size))
        scale, diagonal = 1 / np.sqrt(samples)[:, None, None], np.arange(size)
        for row in range(1, size):
            noise = random.standard_normal((len(samples), members, row), np.float32)
            np.multiply(noise, scale, out=factors[..., row, :row])
        squares = random.chisquare(freedom[:, None, None] - diagonal, (len(samples), members, size))
        factors[..., diagonal, diagonal] = np.sqrt(squares) * scale
        return factors

    def _prepare(
        self,
        means: Array,
        roots: Array,
        samples: Array,
        freedom: Array,
        random: np.random.Generator,
    ) -> None:
        raise NotImplementedError

    def _logits(self, centred: Array) -> Array:
        """Classes by members by samples."""
        logits: Array = self._weights @ centred.T + self._bias[:, :, None]
        return logits

    def _set_linear(self, means: Array, weights: Array, log_priors: Array) -> None:
        self._weights, self._bias = weights, log_priors[:, None] - (weights * means).sum(2) / 2

    def _moments(self, X: ArrayLike) -> tuple[Array, Array]:
        check_is_fitted(self)
        centred = validate_data(self, X, dtype=float, reset=False) - self._centre
        step = max(
            1, _NUMBERS_AT_ONCE // (len(self.classes_) * self.n_estimators * self.n_features_in_)
        )
        posteriors = (
            softmax(self._logits(centred[at : at + step]), 0) for at in range(0, len(centred), step)
        )
        mean, variance = np.concatenate([(p.mean(1), p.var(1)) for p in posteriors], axis=2)
        return mean.T, variance.T

    def predict_proba(self, X: ArrayLike) -> Array:
        """The mean of the members' posteriors: samples by classes."""
        return self._moments(X)[0]

    def predict(self, X: ArrayLike) -> Array:
        best = self.predict_proba(X).argmax(1)
        predicted: Array = self.classes_[best]
        return predicted

    def variance(self, X: ArrayLike) -> Array:
        """The variance of the members' posteriors (eq. 29): samples by classes."""
        return self._moments(X)[1]

    def density(self, X: ArrayLike) -> Array:
        """p(x) under the class Gaussians, over its peak (eq. 10)."""
        check_is_fitted(self)
        return self._mixture.density(validate_data(self, X, dtype=float, reset=False))


def _solve_lower(lower: Array, values: Array) -> Array:
    """Forward substitution over a stack of matrices, which LAPACK would factorise one by one."""
    solved = np.empty(np.broadcast_shapes((*lower.shape[:-1], 1), values.shape))
    for row in range(lower.shape[-1]):
        known = lower[..., row : row + 1, :row] @ solved[..., :row, :]
        solved[..., row, :] = (values[..., row, :] - known[..., 0, :]) / lower[..., row, row, None]
    return solved


class RandomizedNearestMean(_Randomized):
    """Each member draws the class means from N(mean, S/n). Features are scaled by their spread."""

    def _prepare(
        self,
        means: Array,
        roots: Array,
        samples: Array,
        freedom: Array,
        random: np.random.Generator,
    ) -> None:
        variances = (roots[0] ** 2).sum(1)
        self._set_linear(means, means / variances, np.zeros(len(means)))


class RandomizedLDA(_Randomized):
    """Each member draws the means, and one covariance from Wishart(N - m, S/N)."""

    def _prepare(
        self,
        means: Array,
        roots: Array,
        samples: Array,
        freedom: Array,
        random: np.random.Generator,
    ) -> None:
        factors, whiten = (
            self._wishart_factors(samples, freedom, random)[0],
            np.linalg.inv(roots[0]),
        )
        half = _solve_lower(factors, (means @ whiten.T).transpose(1, 2, 0))
        # Reversed, an upper triangle is a lower one.
        full = _solve_lower(factors.transpose(0, 2, 1)[:, ::-1, ::-1].copy(), half[:, ::-1])[
            :, ::-1
        ]
        self._set_linear(means, full.transpose(2, 0, 1) @ whiten, np.log(self.summary_.counts))


class RandomizedQDA(_Randomized):
    """Each member draws, for each class, a mean and a covariance from Wishart(n - 1, S/n)."""

    def _covariances(self, summary: Summary) -> tuple[Array, Array, Array]:
        freedom = summary.counts - 1
        return summary.shrunk(summary.covariances, freedom, self.shrinkage), summary.counts, freedom

    def _prepare(
        self,
        means: Array,
        roots: Array,
        samples: Array,
        freedom: Array,
        random: np.random.Generator,
    ) -> None:
        self._factors, self._whiten = (
            self._wishart_factors(samples, freedom, random),
            np.linalg.inv(roots),
        )
        self._means = means @ self._whiten.transpose(0, 2, 1)
        volume = (
            np.log(self._factors.diagonal(0, 2, 3)).sum(2)
            + np.log(roots.diagonal(0, 1, 2)).sum(1)[:, None]
        )
        self._bias = np.log(samples)[:, None] - volume

    def _logits(self, centred: Array) -> Array:
        apart = (self._whiten @ centred.T)[:, None] - self._means[..., None]
        logits: Array = (
            self._bias[:, :, None] - (_solve_lower(self._factors, apart) ** 2).sum(2) / 2
        )
        return logits
