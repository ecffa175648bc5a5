"""Ensembles by parameter randomization: members are drawn, not refitted on resampled data.

After Santucci, Didaci, Fumera and Roli, Pattern Recognition 69 (2017) 1-13. The distributions are
this project's own derivation, and each class's docstring gives its own.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fusiond_client.models.gaussians import NUMBERS_AT_ONCE, Array, Mixture, Summary


class _Randomized(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """What the ensembles share. Each member is a Gaussian classifier with drawn parameters.

    The posterior is the mean over members of softmax(logits). Below, m is the number of classes
    and d of features. A class has n samples and covariance S, and N is the sum of n.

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
        self.n_estimators = n_estimators
        self.spread = spread
        self.shrinkage = shrinkage
        self.random_state = random_state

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
        sizes = np.asarray(counts, float)
        centres = np.asarray(means, float)
        spreads = np.asarray(covariances, float)
        names = np.arange(len(sizes)) if classes is None else np.asarray(classes)
        if centres.ndim != 2:
            raise ValueError("give the means as an array of classes by features")
        m, d = centres.shape
        if sizes.shape != (m,) or not (sizes >= 1).all():
            raise ValueError(f"give {m} counts, each of 1 or more")
        if names.shape != (m,):
            raise ValueError(f"give {m} classes")
        if spreads.shape not in ((d, d), (m, d, d)):
            raise ValueError(f"give covariances of shape {(m, d, d)}, or one of {(d, d)}")
        summary = Summary(sizes, centres, np.broadcast_to(spreads, (m, d, d)))
        return cls(**parameters)._draw(summary, names)

    @classmethod
    def from_fitted(cls, model: Any, n_samples: int, **parameters: Any) -> Self:
        """From scikit-learn's LDA, QDA or NearestCentroid, and its number of samples."""
        check_is_fitted(model)
        if hasattr(model, "centroids_"):
            means = model.centroids_
            priors = model.class_prior_
            covariances = np.diag(model.within_class_std_dev_**2)
        elif hasattr(model, "rotations_"):
            means = model.means_
            priors = model.priors_
            parts = zip(model.rotations_, model.scalings_, strict=True)
            covariances = np.array([(axes * scaling) @ axes.T for axes, scaling in parts])
        elif hasattr(model, "covariance_"):
            means = model.means_
            priors = model.priors_
            covariances = model.covariance_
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
        counts = summary.counts
        size = summary.means.shape[1]
        self.classes_ = classes
        self.n_features_in_ = size
        self.summary_ = summary
        covariances, samples, freedom = self._covariances(summary)
        roots = np.linalg.cholesky(covariances)
        self._mixture = Mixture(summary.means, covariances, counts / counts.sum())
        noise = random.standard_normal((len(classes), self.n_estimators, size))
        own_roots = roots
        if len(roots) == 1:
            # Even where the members share a covariance, a mean varies as its own class does.
            own_covariances = summary.shrunk(summary.covariances, counts - 1, self.shrinkage)
            own_roots = np.linalg.cholesky(own_covariances)
        standard_errors = self.spread / np.sqrt(counts)
        shifts = noise @ own_roots.transpose(0, 2, 1) * standard_errors[:, None, None]
        # Classes by members by features, about a centre that keeps the products small.
        self._centre = summary.means.mean(0)
        means = summary.means[:, None] - self._centre + shifts
        self._prepare(means, roots, samples, freedom, random)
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
        size = self.n_features_in_
        members = self.n_estimators
        # Shrinking stands in for the samples that are lacking.
        lacking = np.maximum(2 * size - freedom / self.spread**2, 0)
        samples = samples / self.spread**2 + lacking
        freedom = freedom / self.spread**2 + lacking
        factors = np.zeros((len(samples), members, size, size))
        scale = 1 / np.sqrt(samples)[:, None, None]
        diagonal = np.arange(size)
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
        """Keeps what `_logits` needs. `roots` are the covariances' Cholesky factors, L."""
        raise NotImplementedError

    def _logits(self, centred: Array) -> Array:
        """Classes by members by samples."""
        logits: Array = self._weights @ centred.T + self._bias[:, :, None]
        return logits

    def _set_linear(self, means: Array, weights: Array, log_priors: Array) -> None:
        self._weights = weights
        self._bias = log_priors[:, None] - (weights * means).sum(2) / 2

    def _moments(self, X: ArrayLike) -> tuple[Array, Array]:
        check_is_fitted(self)
        centred = validate_data(self, X, dtype=float, reset=False) - self._centre
        numbers_per_sample = len(self.classes_) * self.n_estimators * self.n_features_in_
        step = max(1, NUMBERS_AT_ONCE // numbers_per_sample)
        means = []
        variances = []
        for start in range(0, len(centred), step):
            posteriors = softmax(self._logits(centred[start : start + step]), axis=0)
            means.append(posteriors.mean(1))
            variances.append(posteriors.var(1))
        return np.hstack(means).T, np.hstack(variances).T

    def predict_proba(self, X: ArrayLike) -> Array:
        """The mean of the members' posteriors: samples by classes."""
        return self._moments(X)[0]

    def predict(self, X: ArrayLike) -> Array:
        best = self.predict_proba(X).argmax(1)
        predicted: Array = self.classes_[best]
        return predicted

    def variance(self, X: ArrayLike) -> Array:
        """The variance of the members' posteriors: samples by classes."""
        return self._moments(X)[1]

    def density(self, X: ArrayLike) -> Array:
        """p(x) under the class Gaussians, over its peak: from 0 to 1 for each sample."""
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
    """Nearest class mean. Each member draws the means from N(mean, S/n).

    A member's logit is -Σ (x - mean)² / 2v over the features, with v their pooled variances.

    >>> X = [[0.0], [1.0], [9.0], [10.0]]
    >>> RandomizedNearestMean(random_state=0).fit(X, [7, 7, 8, 8]).predict([[2.0]]).tolist()
    [7]
    """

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
    """Linear discriminant. Each member draws the means, and one C from Wishart(N - m, S/N).

    Here S is pooled over the classes. A member's logit is log n + (x - mean/2)ᵀ C⁻¹ mean.

    >>> X = [[0.0], [1.0], [9.0], [10.0]]
    >>> RandomizedLDA(random_state=0).fit(X, [7, 7, 8, 8]).predict_proba([[2.0]]).shape
    (1, 2)
    """

    def _prepare(
        self,
        means: Array,
        roots: Array,
        samples: Array,
        freedom: Array,
        random: np.random.Generator,
    ) -> None:
        # With C = L A Aᵀ Lᵀ, the weights C⁻¹ mean take two triangular solves and no inverse of C.
        factors = self._wishart_factors(samples, freedom, random)[0]
        whiten = np.linalg.inv(roots[0])
        half = _solve_lower(factors, (means @ whiten.T).transpose(1, 2, 0))
        # Reversed, an upper triangle is a lower one.
        reversed_upper = factors.transpose(0, 2, 1)[:, ::-1, ::-1].copy()
        full = _solve_lower(reversed_upper, half[:, ::-1])[:, ::-1]
        weights = full.transpose(2, 0, 1) @ whiten
        self._set_linear(means, weights, np.log(self.summary_.counts))


class RandomizedQDA(_Randomized):
    """Quadratic discriminant. Each member draws each class's mean, and C from Wishart(n - 1, S/n).

    A member's logit is log n - log|C| / 2 - (x - mean)ᵀ C⁻¹ (x - mean) / 2.

    >>> model = RandomizedQDA.from_statistics([50, 50], [[0.0], [9.0]], [[1.0]], ["ann", "bo"])
    >>> model.predict([[8.0]]).tolist()
    ['bo']
    """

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
        self._factors = self._wishart_factors(samples, freedom, random)
        self._whiten = np.linalg.inv(roots)
        self._means = means @ self._whiten.transpose(0, 2, 1)
        # log|C| / 2, from the diagonals of its two triangular factors.
        drawn_volume = np.log(self._factors.diagonal(0, 2, 3)).sum(2)
        class_volume = np.log(roots.diagonal(0, 1, 2)).sum(1)
        self._bias = (np.log(samples) - class_volume)[:, None] - drawn_volume

    def _logits(self, centred: Array) -> Array:
        apart = (self._whiten @ centred.T)[:, None] - self._means[..., None]
        distances = (_solve_lower(self._factors, apart) ** 2).sum(2)
        logits: Array = self._bias[:, :, None] - distances / 2
        return logits
