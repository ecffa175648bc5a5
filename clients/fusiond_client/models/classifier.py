"""Any fitted scikit-learn classifier as an expert."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fusiond_client.models.familiarity import FOLDS, Familiarity, held_out_densities
from fusiond_client.models.gaussians import Array, low_quantile


class ClassifierExpert:
    """Gives a posterior and a density for each feature vector.

    X and y are samples like those it will meet, such as its training set. They teach it what is
    familiar; the classifier itself is left as it is. `min_density` would gate `gated_share` of
    the `held_out` samples, or without those, of X under cross-validation.
    """

    def __init__(
        self,
        classifier: Any,
        X: ArrayLike,
        y: ArrayLike,
        *,
        held_out: ArrayLike | None = None,
        gated_share: float = 0.01,
    ) -> None:
        check_is_fitted(classifier)
        self.classifier, self.classes = classifier, [str(name) for name in classifier.classes_]
        self._prepare = None
        if isinstance(classifier, Pipeline) and len(classifier) > 1 and not _is_numeric(X):
            self._prepare = classifier[:-1].transform
        features, target = self._features(X), np.asarray(y)
        if len(target) != len(features) or len(target) < FOLDS:
            raise ValueError(f"X and y need the same number of samples, and {FOLDS} or more")
        self._familiarity = Familiarity(features, target)
        densities = (
            held_out_densities(features, target) if held_out is None else self.density(held_out)
        )
        self.min_density = low_quantile(densities, gated_share)

    def _features(self, X: Any) -> Array:
        features = self._prepare(X) if self._prepare else X
        return np.asarray(features.toarray() if hasattr(features, "toarray") else features, float)

    def density(self, X: ArrayLike) -> Array:
        return np.nan_to_num(self._familiarity(self._features(X)))

    def posterior(self, X: ArrayLike) -> Array:
        """Without `predict_proba`, from its margins. `fusiond train` calibrates those."""
        if hasattr(self.classifier, "predict_proba"):
            return np.asarray(self.classifier.predict_proba(X), float)
        if not hasattr(self.classifier, "decision_function"):
            return np.asarray(
                self.classifier.predict(X)[:, None] == self.classifier.classes_, float
            )
        margins = self.classifier.decision_function(X)
        return np.asarray(
            softmax(margins, 1) if margins.ndim > 1 else expit(np.c_[-margins, margins])
        )

    def opinions(self, X: ArrayLike, claim: object = None) -> list[dict[str, Any]]:
        """For each sample, the arguments for `Expert.publish`.

        With a claim that is one of the classes, the `score` is that class's posterior. Otherwise
        there is a `posterior`, in the order of `classes`.
        """
        posterior = self.posterior(X)
        columns: dict[str, Sequence[Any]] = {"density": self.density(X).tolist()}
        spread = self.classifier.variance(X) if hasattr(self.classifier, "variance") else None
        if claim is None:
            columns["posterior"] = posterior.tolist()
        elif str(claim) in self.classes:
            own = self.classes.index(str(claim))
            columns |= {
                "score": posterior[:, own].clip(0, 1).tolist(),
                "claim": [str(claim)] * len(posterior),
            }
            spread = None if spread is None else spread[:, [own]]
        else:
            raise ValueError("the claim is not one of the classifier's classes")
        if spread is not None:
            columns["variance"] = spread.mean(1).tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def opinion(self, x: Any, claim: object = None) -> dict[str, Any]:
        """`opinions` for one sample: a vector, a data frame's row, or what a pipeline takes."""
        return self.opinions(x.to_frame().T if hasattr(x, "to_frame") else [x], claim)[0]


def _is_numeric(X: Any) -> bool:
    """If not, as with text or gaps, the density is taken after the pipeline's own transforms."""
    values = np.asarray(X)
    return values.ndim == 2 and values.dtype.kind in "fiub" and bool(np.isfinite(values).all())
