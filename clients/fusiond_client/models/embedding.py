"""An expert from any model that turns a sample into a vector."""

import os
import threading
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fusiond_client import values
from fusiond_client.models import doubts, gallery_file
from fusiond_client.models.cosine_scale import CosineScale
from fusiond_client.models.doubts import Doubt, GalleryWarning, UsualCosines
from fusiond_client.models.familiarity import FOLDS, Familiarity, held_out_densities
from fusiond_client.models.gallery import Gallery, Person, unit_rows
from fusiond_client.models.gaussians import Array, low_quantile
from fusiond_client.values import Id
from fusiond_client.wire import MAX_CANDIDATES, MAX_ID_BYTES

# Means and variances gain little from more, and a change then costs the same in any gallery.
_PEOPLE_TO_CALIBRATE_ON = 256


class EmbeddingExpert:
    """A gallery of enrolled people, and three ways to compare a new vector (a probe) with it.

    A person's template t is the mean of their vectors, each scaled to length 1. A probe x of shape
    (features,) is compared by the cosine, x·t / (|x| |t|).

    - `candidates` lists the nearest people, for a search.
    - `similarity` is the cosine to one claimed person, for `fusiond train` to calibrate.
    - `opinion` turns that cosine into P(genuine), for use with no training.

    `background` (vectors by features) is of people who are not enrolled. Only `opinion` uses it.
    `model` names what makes the vectors, and `load` will not open its gallery for another.
    Any thread may enrol, forget or save while others compare.

    >>> gallery = EmbeddingExpert()
    >>> gallery.enrol("ann", [1, 0, 0])
    >>> gallery.enrol(7, [[0, 1, 0.1], [0, 1, -0.1]])
    >>> gallery.candidates([0, 2, 0])
    {'candidates': {'7': 1.0, 'ann': 0.0}, 'gallery': 2}
    """

    def __init__(
        self,
        background: ArrayLike | None = None,
        gated_share: float = 0.01,
        *,
        model: str | None = None,
    ) -> None:
        if not isinstance(model, str | None):
            raise TypeError("model is the model's name, as text")
        if not 0 <= gated_share <= 1:
            raise ValueError("gated_share must be from 0 to 1")
        self._gated_share = float(gated_share)
        self._background = None if background is None else _Background(background, gated_share)
        self._gallery = Gallery()
        self._scale: CosineScale | None = None
        self._scaled_at_change = 0
        self._usual: UsualCosines | None = None
        self._usual_until_change = 0
        self._model = model
        self._saving = threading.Lock()

    @property
    def model(self) -> str | None:
        return self._model

    @property
    def people(self) -> list[str]:
        """The enrolled names. Integers and UUIDs are known by their text, as in decisions."""
        return [person.name for person in self._gallery.people()]

    def enrol(self, person: Id, vectors: ArrayLike) -> None:
        """One vector, or several as rows, best from different days. They replace any before.

        A `GalleryWarning` says that they do not seem to be of one person.
        """
        name = values.text("person", person)
        # The daemon would refuse every list in which such a name appeared.
        if not 0 < len(name.encode()) <= MAX_ID_BYTES:
            raise ValueError(f"a person's name needs 1 to {MAX_ID_BYTES} bytes")
        samples = unit_rows(vectors)
        if self._background and samples.shape[1] != self._background.features:
            size = self._background.features
            raise ValueError(f"a vector needs {size} numbers, like those of the background")
        usual = self._recent_usual() if len(samples) > 1 else None
        odd = doubts.odd_samples(Person(name, samples), usual) if usual else None
        if odd:
            # Before the change, so that nobody is enrolled where warnings are made errors.
            warnings.warn(str(odd), GalleryWarning, stacklevel=2)
        with self._gallery.lock:
            # If these were two people, replacing one would let the other pass as them.
            if self._gallery.spelling(name) not in (None, name):
                raise ValueError(
                    "another form of this name is enrolled, and names that differ only in case or "
                    "Unicode form are one person: forget it first, or choose another name"
                )
            self._gallery.put(name, samples)

    def check(self) -> list[Doubt]:
        """Odd samples, duplicates and look-alikes. Every pair of people is compared."""
        with self._gallery.lock:
            people = self._gallery.people()
            measured = self._gallery.people(doubts.PEOPLE_TO_MEASURE)
            forms = self._gallery.names_in_several_forms()
        found = [Doubt("duplicate", first, other) for first, *rest in forms for other in rest]
        usual = UsualCosines.of(measured)
        if usual:
            found += filter(None, (doubts.odd_samples(person, usual) for person in people))
            found += doubts.alike_pairs(people, usual)
        return list(dict.fromkeys(found))

    def forget(self, person: Id) -> None:
        """Raises KeyError if they are not enrolled. A saved file keeps them until the next save."""
        self._gallery.remove(values.text("person", person))

    def candidates(self, probe: ArrayLike, count: int = 10) -> dict[str, Any]:
        """The arguments for `Expert.publish`: the best `count` cosines, and the gallery's size."""
        if not 1 <= count <= MAX_CANDIDATES:
            raise ValueError(f"count must be from 1 to {MAX_CANDIDATES}")
        nearest, compared = self._gallery.nearest(_unit_probe(probe), count)
        return {"candidates": nearest, "gallery": compared}

    def similarity(self, probe: ArrayLike, claim: Id) -> float:
        """The raw cosine to the claimed person, from -1 to 1."""
        return self._gallery.cosine(_unit_probe(probe), values.text("claim", claim))

    def opinion(self, probe: ArrayLike, claim: Id) -> dict[str, Any]:
        """The arguments for `Expert.publish`: `score`, `density` and `claim`.

        The score is 0.5 halfway between the mean genuine cosine of the enrolled people and their
        mean impostor cosine. It promises no false-accept rate.

        The density says how like *anyone* enrolled, or the background, the probe is. So an
        impostor is evidence against the claim, while noise says nothing.
        """
        name = values.text("claim", claim)
        unit = _unit_probe(probe)
        with self._gallery.lock:
            cosine = self._gallery.cosine(unit, name)
            nearest, _ = self._gallery.nearest(unit, 1)
            scale = self._current_scale()
        density = float(scale.density(np.array(max(nearest.values()))))
        if self._background:
            # Rescaled so that the background's own limit falls on `min_density`.
            rescaled = self._background.over_limit(probe) * scale.min_density(self._gated_share)
            density = max(density, min(rescaled, 1.0))
        return {"score": scale.score(cosine), "density": density, "claim": name}

    @property
    def min_density(self) -> float:
        """The limit that would gate `gated_share` of the enrolled vectors, each held out."""
        return self._current_scale().min_density(self._gated_share)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file in one step. It holds personal data, so its mode is 0600."""
        # One at a time, or a slow save could overwrite a later one.
        with self._saving:
            gallery_file.write(Path(path), self.__getstate__())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, model: str | None = None) -> Self:
        """Raises ValueError for a damaged file, or one that was not made by this `model`."""
        stored = gallery_file.read(Path(path))
        if stored.model not in (None, model):
            raise ValueError(
                f"{path} holds vectors of the model {stored.model!r}, which mean nothing to any "
                f"other: load it with model={stored.model!r}, or enrol everybody in a new gallery"
            )
        if stored.model != model:
            warnings.warn(
                f"{path} names no model, and is taken to be of {model!r}. If it is, save it. If "
                "not, enrol everybody in a new gallery",
                GalleryWarning,
                stacklevel=2,
            )
        expert = cls()
        expert.__setstate__(replace(stored, model=model))
        return expert

    def __getstate__(self) -> gallery_file.Stored:
        """All but the locks. `copy` and `multiprocessing` use this too."""
        background = self._background.vectors if self._background else None
        return gallery_file.Stored(
            self._gallery.people(), background, self._gated_share, self.model
        )

    def __setstate__(self, stored: gallery_file.Stored) -> None:
        EmbeddingExpert.__init__(self, stored.background, stored.gated_share, model=stored.model)
        for person in stored.people:
            self._gallery.put(person.name, person.samples)

    def _recent_usual(self) -> UsualCosines | None:
        """Measured again once a quarter of the gallery may have changed, to keep `enrol` quick."""
        with self._gallery.lock:
            if self._gallery.changes >= self._usual_until_change:
                self._usual = UsualCosines.of(self._gallery.people(doubts.PEOPLE_TO_MEASURE))
                self._usual_until_change = self._gallery.changes + len(self._gallery) // 4
            return self._usual

    def _current_scale(self) -> CosineScale:
        with self._gallery.lock:
            if self._scale is None or self._scaled_at_change != self._gallery.changes:
                people = self._gallery.people(_PEOPLE_TO_CALIBRATE_ON)
                background = self._background.vectors if self._background else None
                self._scale = CosineScale.of(people, background)
                self._scaled_at_change = self._gallery.changes
            return self._scale


class _Background:
    """Vectors of people who are not enrolled, which tell a stranger from noise."""

    def __init__(self, vectors: ArrayLike, gated_share: float) -> None:
        self.vectors: Array = np.array(vectors, float)
        if self.vectors.ndim != 2 or len(self.vectors) < 2 * FOLDS:
            raise ValueError(f"the background needs {2 * FOLDS} or more vectors")
        self.features = self.vectors.shape[1]
        one_class = np.zeros(len(self.vectors))
        self._familiarity = Familiarity(self.vectors, one_class)
        self._limit = low_quantile(held_out_densities(self.vectors, one_class), gated_share)

    def over_limit(self, probe: ArrayLike) -> float:
        """The probe's density, as a multiple of the least that counts as familiar."""
        row = np.asarray(probe, float).reshape(1, -1)
        return float(self._familiarity(row)[0]) / self._limit


def _unit_probe(probe: ArrayLike) -> Array:
    rows = unit_rows(probe)
    if len(rows) != 1:
        raise ValueError(f"a probe is one vector, not {len(rows)}")
    unit: Array = rows[0]
    return unit
