"""What may be wrong in a gallery: a sample of somebody else, or two people who are too alike.

Models differ widely in their cosines, so each is judged by the gallery itself: by how alike the
samples of different people are, and those of one person. Medians keep a few mistakes from
changing that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from fusiond_client.models.gallery import Person
from fusiond_client.models.gaussians import Array

PEOPLE_TO_MEASURE = 64
_SAMPLES_TO_MEASURE = 4  # of each
_FEWEST_PEOPLE = 3
_MOST_COMPANIONS = 256  # samples of their own person that each is compared with
_COSINES_AT_ONCE = 1 << 22
_DEVIATION_PER_MAD = 1.48
_DEVIATIONS = 4
# As shares of the way from two people's usual cosine up to one person's.
_ODD_UNDER = 0.4
_ALIKE_OVER = 0.8
_SAME_OVER = 0.9


class GalleryWarning(UserWarning):
    """The gallery was changed or opened as asked, but may let the wrong person in."""


@dataclass(frozen=True)
class Doubt:
    """One finding of `EmbeddingExpert.check`. As text, it says what to do."""

    kind: Literal["odd_sample", "duplicate", "look_alike"]
    person: str
    other: str | None = None  # of a pair
    samples: tuple[int, ...] = ()  # the odd ones, as rows of what was enrolled

    def __str__(self) -> str:
        if self.kind == "odd_sample":
            return (
                f"the samples of {self.person!r} may not all be of one person, and whoever is in "
                f"them can pass as that person: check row {', '.join(map(str, self.samples))}"
            )
        pair = f"{self.person!r} and {self.other!r}"
        if self.kind == "duplicate":
            return f"{pair} seem to be one person, who may be refused as ambiguous: forget one"
        return f"{pair} are so alike that one may pass as the other"


@dataclass(frozen=True)
class UsualCosines:
    """Between two samples."""

    others: float  # of different people
    deviation: float  # of those
    own: float | None  # of one person, if enough people have several

    @classmethod
    def of(cls, people: list[Person]) -> Self | None:
        """None if there are too few people to tell."""
        if len(people) < _FEWEST_PEOPLE:
            return None
        groups = [person.samples[:_SAMPLES_TO_MEASURE] for person in people]
        samples = np.concatenate(groups)
        owner = np.arange(len(groups)).repeat(list(map(len, groups)))
        first, second = np.triu_indices(len(samples), 1)
        cosines = (samples @ samples.T)[first, second]
        same = owner[first] == owner[second]
        others = float(np.median(cosines[~same]))
        deviation = _DEVIATION_PER_MAD * float(np.median(abs(cosines[~same] - others)))
        shows_own = sum(len(group) > 1 for group in groups) >= _FEWEST_PEOPLE
        return cls(others, deviation, float(np.median(cosines[same])) if shows_own else None)

    def part_way(self, share: float) -> float:
        own = 1.0 if self.own is None else self.own
        return self.others + share * (own - self.others)

    @property
    def beyond_chance(self) -> float:
        return self.others + _DEVIATIONS * self.deviation


def odd_samples(person: Person, usual: UsualCosines) -> Doubt | None:
    """Those that are no more like most of the person's others than a stranger's would be."""
    samples = person.samples
    if len(samples) < 2:
        return None
    companions = samples[:: -(-len(samples) // _MOST_COMPANIONS)]
    # The upper median, past a sample's cosine with itself. Two of one stranger do not vouch for
    # each other among five, and one stranger does not spoil the two others among three.
    typical = np.sort(samples @ companions.T, axis=1)[:, (len(companions) - 1) // 2]
    limit = min(usual.part_way(_ODD_UNDER), usual.beyond_chance)
    odd = np.flatnonzero(typical < limit).tolist()
    return Doubt("odd_sample", person.name, samples=tuple(odd)) if odd else None


def alike_pairs(people: list[Person], usual: UsualCosines) -> Iterator[Doubt]:
    """By the mean cosine between their samples, which is the product of their mean samples."""
    means: Array = np.stack([person.samples.mean(0) for person in people])
    alike = usual.part_way(_ALIKE_OVER)
    if usual.own is None:
        # One person's cosine is then taken to be 1, which is too high, so less is asked.
        alike = max(usual.part_way(0.5), usual.beyond_chance)
    step = max(_COSINES_AT_ONCE // len(people), 1)
    for start in range(0, len(people), step):
        cosines = means[start : start + step] @ means[start:].T
        for row, column in np.argwhere(np.triu(cosines > alike, 1)).tolist():
            is_same = cosines[row, column] > usual.part_way(_SAME_OVER)
            one = people[start + row].name
            other = people[start + column].name
            yield Doubt("duplicate" if is_same else "look_alike", one, other)
