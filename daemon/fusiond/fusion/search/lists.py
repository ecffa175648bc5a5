"""The candidate lists of many windows, as a model and its training take them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.fusion.rows import Rows
from fusiond.policy.schema import Policy


@dataclass(frozen=True, slots=True)
class Lists:
    """An item for each list, in the order of the rows. `person` and `score` are lists by places,
    best first. Past a list's end they hold -1 and NaN."""

    windows: int  # how many there are, with lists or without
    window: Ints
    expert: Ints
    gallery: Floats
    person: Ints  # index into the rows' names
    score: Floats  # higher is more alike, so a distance has its sign turned

    @classmethod
    def of(cls, policy: Policy, rows: Rows, row: Ints, window: Ints) -> Self:
        """The lists in those rows. `window` has an item for each of them too."""
        expert = rows.expert[row]
        gallery = np.zeros(len(row)) if rows.gallery is None else np.nan_to_num(rows.gallery[row])
        if rows.candidate is None or rows.candidate_score is None:
            person: Ints = np.full((len(row), 1), -1)
            score: Floats = np.full((len(row), 1), np.nan)
        else:
            person = rows.candidate.take(row, axis=0)
            sign = np.where(policy.gives_distance, -1.0, 1.0)[expert]
            turned = rows.candidate_score.take(row, axis=0) * sign[:, None]
            score = np.where(person >= 0, turned, np.nan)
        return cls(len(rows.sizes), window, expert, gallery, person, score)

    def __len__(self) -> int:
        return len(self.window)

    def __getitem__(self, chosen: Ints | Bools) -> Self:
        return replace(
            self,
            window=self.window[chosen],
            expert=self.expert[chosen],
            gallery=self.gallery[chosen],
            person=self.person[chosen],
            score=self.score[chosen],
        )

    def down_to(self, lowest: float) -> Self:
        """Without the scores under that. Their people leave the gallery, as do all below them."""
        under = self.score < lowest
        if not under.any():
            return self
        cut = replace(
            self, person=np.where(under, -1, self.person), score=np.where(under, np.nan, self.score)
        )
        return replace(cut, gallery=np.where(under.any(1), cut.length, self.gallery))

    @property
    def length(self) -> Ints:
        length: Ints = np.count_nonzero(self.person >= 0, axis=1)
        return length

    @property
    def per_window(self) -> Ints:
        """How many lists each window has."""
        return np.bincount(self.window, minlength=self.windows)

    @property
    def largest_gallery(self) -> Floats:
        """Of each window, or 0 if it has no list."""
        largest = np.zeros(self.windows)
        np.maximum.at(largest, self.window, self.gallery)
        return largest
