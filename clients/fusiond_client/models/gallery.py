"""The enrolled people's vectors, kept ready for search while people come and go."""

import threading
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fusiond_client.models.gaussians import Array
from fusiond_client.names import name_key

_FIRST_ROWS = 16


def unit_rows(vectors: ArrayLike) -> Array:
    """One vector, or the rows of a matrix, as float32 rows of length 1."""
    rows = np.atleast_2d(np.asarray(vectors, float))
    if rows.ndim != 2 or not rows.size:
        raise ValueError("give one vector, or several as the rows of an array")
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise ValueError(f"a vector needs {rows.shape[1]} finite numbers, not all 0")
    unit: Array = (rows / lengths).astype(np.float32)
    return unit


@dataclass(frozen=True)
class Person:
    name: str
    samples: Array  # samples by features, each of length 1


class Gallery:
    """A template for each person: the mean of their samples, scaled to length 1.

    The templates are the first rows of one matrix, so a search is one product. A new person takes
    the next spare row, and the last row fills the place of one who leaves. Both move rows that a
    search may be reading, which could put a score under the wrong name, so every call takes a lock.

    >>> gallery = Gallery()
    >>> gallery.put("ann", unit_rows([1, 0]))
    >>> gallery.put("bo", unit_rows([0, 1]))
    >>> gallery.nearest(unit_rows([2, 0])[0], 1)
    ({'ann': 1.0}, 2)
    """

    def __init__(self) -> None:
        # Re-entrant, so that a caller can hold it across several calls that must agree.
        self.lock = threading.RLock()
        self.changes = 0
        self._people: list[Person] = []
        self._row_of: dict[str, int] = {}
        # By key. Only a file of version 1 can bring two forms of one name.
        self._forms: dict[str, list[str]] = {}
        self._templates: Array = np.empty((0, 0), np.float32)

    def __len__(self) -> int:
        return len(self._people)

    def spelling(self, name: str) -> str | None:
        """As it was enrolled, or None if it was not."""
        with self.lock:
            if name in self._row_of:
                return name
            forms = self._forms.get(name_key(name), [])
            if len(forms) > 1:
                raise ValueError("this name is enrolled in several forms: give one exactly")
            return forms[0] if forms else None

    def names_in_several_forms(self) -> list[list[str]]:
        with self.lock:
            return [forms[:] for forms in self._forms.values() if len(forms) > 1]

    def put(self, name: str, samples: Array) -> None:
        """Adds a person, or replaces their samples."""
        total = samples.sum(0)
        if not total.any():
            raise ValueError("these vectors cancel out, so they cannot be of one person")
        template = unit_rows(total)[0]
        with self.lock:
            self._check_size(template)
            row = self._row_of.get(name)
            if row is None:
                row = len(self._people)
                self._make_room(len(template))
                self._row_of[name] = row
                self._forms.setdefault(name_key(name), []).append(name)
                self._people.append(Person(name, samples))
            else:
                self._people[row] = Person(name, samples)
            self._templates[row] = template
            self.changes += 1

    def remove(self, name: str) -> None:
        with self.lock:
            enrolled = self.spelling(name)
            if enrolled is None:
                raise KeyError("this person is not enrolled")
            key = name_key(name)
            self._forms[key].remove(enrolled)
            if not self._forms[key]:
                del self._forms[key]
            row = self._row_of.pop(enrolled)
            moved = self._people.pop()
            last = len(self._people)
            if row != last:
                self._people[row] = moved
                self._row_of[moved.name] = row
                self._templates[row] = self._templates[last]
            self._templates[last] = 0
            self.changes += 1

    def people(self, at_most: int | None = None) -> list[Person]:
        """Everybody, or an evenly spaced few."""
        with self.lock:
            if at_most is None or len(self._people) <= at_most:
                return self._people[:]
            step = -(-len(self._people) // at_most)
            return self._people[::step]

    def cosine(self, probe: Array, name: str) -> float:
        with self.lock:
            enrolled = self.spelling(name)
            if enrolled is None:
                raise ValueError("the claim is not enrolled")
            self._check_size(probe)
            return float(np.clip(self._templates[self._row_of[enrolled]] @ probe, -1, 1))

    def nearest(self, probe: Array, count: int) -> tuple[dict[str, float], int]:
        """The highest cosines by name, best first, and how many people were compared."""
        with self.lock:
            size = len(self._people)
            if not size:
                return {}, 0
            self._check_size(probe)
            cosines = self._templates[:size] @ probe
            rows = _highest(cosines, count)
            names = [self._people[row].name for row in rows]
        return dict(zip(names, cosines[rows].clip(-1, 1).tolist(), strict=True)), size

    def _check_size(self, vector: Array) -> None:
        size = self._templates.shape[1]
        if self._people and len(vector) != size:
            raise ValueError(
                f"a vector needs {size} numbers like those enrolled, not {len(vector)}"
            )

    def _make_room(self, features: int) -> None:
        used = len(self._people)
        if not used:
            self._templates = np.zeros((_FIRST_ROWS, features), np.float32)
        elif used == len(self._templates):
            larger = np.zeros((2 * used, features), np.float32)
            larger[:used] = self._templates
            self._templates = larger


def _highest(values: Array, count: int) -> Array:
    """The places of the highest values, best first."""
    cut = max(len(values) - count, 0)
    # Partitioning the values is several times quicker than partitioning their places.
    lowest_kept = np.partition(values, cut)[cut]
    places = np.flatnonzero(values >= lowest_kept)
    ordered: Array = places[np.argsort(-values[places], kind="stable")[:count]]
    return ordered
