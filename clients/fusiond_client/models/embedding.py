"""An expert from any model that turns a sample into a vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from fusiond_client.models.familiarity import FOLDS, Familiarity, held_out_densities
from fusiond_client.models.gaussians import Array, low_quantile


@dataclass(frozen=True)
class _Gallery:
    place: dict[str, int]
    templates: Array  # people by features, of length 1
    own: Array  # each enrolled vector's cosine to the rest of its person's
    slope: float  # from cosine to log-likelihood ratio
    middle: float


class EmbeddingExpert:
    """Enrol a few vectors for each person, then score a probe against a claim.

    The score is P(genuine) from the cosine, calibrated on the enrolled people against each other.
    The density says how like *anyone* enrolled the probe is, so an impostor who is enrolled is
    evidence against, while noise says nothing. `background` holds vectors of people who are not
    enrolled. Without it a stranger looks like noise, and under `min_density` is only undecided.
    """

    def __init__(self, background: ArrayLike | None = None, gated_share: float = 0.01) -> None:
        self._gated_share = gated_share
        self._anyone: tuple[Familiarity, float] | None = None
        if background is not None:
            vectors = np.asarray(background, float)
            if vectors.ndim != 2 or len(vectors) < 2 * FOLDS:
                raise ValueError(f"the background needs {2 * FOLDS} or more vectors")
            alike = np.zeros(len(vectors))
            limit = low_quantile(held_out_densities(vectors, alike), gated_share)
            self._anyone = Familiarity(vectors, alike), limit
        self._vectors: dict[str, Array] = {}
        self._built: _Gallery | None = None

    def enrol(self, person: str, vectors: ArrayLike) -> None:
        """Two or more, best from different occasions. They replace any from before."""
        given = np.asarray(vectors, float)
        if given.ndim != 2 or len(given) < 2:
            raise ValueError("enrol two or more vectors, as the rows of an array")
        self._vectors[person], self._built = self._unit(given), None

    def forget(self, person: str) -> None:
        del self._vectors[person]
        self._built = None

    def _unit(self, vectors: Array) -> Array:
        size = next((known.shape[1] for known in self._vectors.values()), vectors.shape[1])
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        if vectors.shape[1] != size or not (np.isfinite(lengths) & (lengths > 0)).all():
            raise ValueError(f"a vector needs {size} finite numbers, not all 0")
        unit: Array = vectors / lengths
        return unit

    @property
    def _gallery(self) -> _Gallery:
        if self._built is None:
            if len(self._vectors) < 2:
                raise ValueError("enrol two or more people: each is the others' impostor")
            groups = list(self._vectors.values())
            templates = self._unit(np.array([group.sum(0) for group in groups]))
            own = np.concatenate([(g * self._unit(g.sum(0) - g)).sum(1) for g in groups])
            # Each against the next few people, which keeps this linear in their number.
            steps = np.arange(1, min(len(groups), 20))
            others = np.concatenate(
                [(g @ templates[(n + steps) % len(groups)].T).ravel() for n, g in enumerate(groups)]
            )
            slope = max(own.mean() - others.mean(), 0) / ((own.var() + others.var()) / 2 + 1e-12)
            place = {person: number for number, person in enumerate(self._vectors)}
            self._built = _Gallery(
                place, templates, own, float(slope), float(own.mean() + others.mean()) / 2
            )
        return self._built

    def _density(self, nearest: Array) -> Array:
        gallery = self._gallery
        # Twice as wide as the enrolled vectors lie, since probes come from other days.
        width = max(2 * gallery.own.std(), (gallery.own.mean() - gallery.middle) / 3, 1e-6)
        density: Array = np.exp(-((np.maximum(gallery.own.mean() - nearest, 0) / width) ** 2) / 2)
        return density

    @property
    def min_density(self) -> float:
        """From the enrolled vectors, each held out in turn, and never above three widths out."""
        return min(
            low_quantile(self._density(self._gallery.own), self._gated_share), float(np.exp(-4.5))
        )

    def similarity(self, probe: ArrayLike, claim: str) -> float:
        """The raw cosine, for a policy that `fusiond train` calibrates."""
        return float(self._cosines(probe, claim)[self._gallery.place[claim]])

    def _cosines(self, probe: ArrayLike, claim: str) -> Array:
        if claim not in self._gallery.place:
            raise ValueError("the claim is not enrolled")
        cosines: Array = (
            self._gallery.templates @ self._unit(np.asarray(probe, float).reshape(1, -1))[0]
        )
        return cosines

    def opinion(self, probe: ArrayLike, claim: str) -> dict[str, Any]:
        """The arguments for `Expert.publish`."""
        cosines, gallery = self._cosines(probe, claim), self._gallery
        score = expit(gallery.slope * (cosines[gallery.place[claim]] - gallery.middle))
        density = float(self._density(cosines.max()))
        if self._anyone:
            familiarity, limit = self._anyone
            # On the scale where the two limits are one.
            ratio = float(familiarity(np.asarray(probe, float).reshape(1, -1))[0]) / limit
            density = max(density, min(ratio * self.min_density, 1.0))
        return {"score": float(score), "density": density, "claim": claim}
