"""Factors: the traits that a model's matchers measure, each of which can be stolen on its own.

One strong matcher can carry a sum, and then a photograph alone would open the door. So for each
factor, the evidence without it must pass a looser threshold of its own, which is called a guard.
"""

from collections.abc import Collection, Iterable

from fusiond.policy.strict import Section, Share, require


class Factors(Section, frozen=True):
    """Which matchers measure one trait, and the ceiling for somebody who has one of a member's."""

    matchers: tuple[tuple[str, ...], ...]
    stolen_far: Share | None = None  # None if there are no guards

    def check(self, matchers: Iterable[str]) -> None:
        named = sorted(name for factor in self.matchers for name in factor)
        require(named == sorted(matchers), "each matcher must be of one factor")

    def are_several_in(self, matchers: Collection[str]) -> bool:
        return sum(any(name in matchers for name in factor) for factor in self.matchers) > 1

    def without_each(self, present: Iterable[str]) -> list[tuple[str, ...]]:
        """The sets that must pass a guard, in a window with these matchers.

        >>> Factors((("eyes", "face"), ("voice",)), 0.1).without_each(["face", "voice"])
        [('voice',), ('face',)]
        """
        if self.stolen_far is None:
            return []
        names = tuple(present)
        left = (tuple(name for name in names if name not in factor) for factor in self.matchers)
        return [others for others in left if others != names]
