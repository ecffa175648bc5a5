"""A site's policies, and which one each attempt runs under."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from operator import itemgetter

import msgspec
import numpy as np

from fusiond.columns.arrays import Ints
from fusiond.policy.schema import Policy
from fusiond.policy.versioned import sent_as

UNROUTED = -1


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    prefix: str  # empty for the default
    policy: Policy


class Routes:
    """An attempt runs under the policy with the longest prefix that it starts with.

    The prefix `lab/` also takes the attempt `lab`. That is the same door under its bare name, and
    it must not fall to a laxer policy.
    """

    def __init__(self, routes: Sequence[Route]) -> None:
        self._routes = tuple(routes)
        self._number_of = {route.prefix: number for number, route in enumerate(routes)}
        self._by_name = {route.name: route for route in routes}
        self._lengths = sorted({len(route.prefix) for route in routes})
        self.only_default = self._lengths == [0]

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes)

    def __len__(self) -> int:
        return len(self._routes)

    def __getitem__(self, number: int) -> Route:
        return self._routes[number]

    def named(self, name: str) -> Route | None:
        return self._by_name.get(name)

    @cached_property
    def hash(self) -> str:
        """Of all that decides. With only the default policy, it is that policy's own."""
        if self.only_default:
            return self._routes[0].policy.hash
        listed = sorted((route.name, route.prefix, route.policy.hash) for route in self._routes)
        return hashlib.sha256(msgspec.json.encode(listed)).hexdigest()[:16]

    def numbers(self, attempts: Sequence[str]) -> Ints:
        """The route of each attempt, or UNROUTED. It takes a pass for each length of prefix."""
        found = np.full(len(attempts), self._number_of.get("", UNROUTED), np.int16)
        if self.only_default:
            return found
        as_doors = [attempt + "/" for attempt in attempts]
        for length in filter(None, self._lengths):
            starts = map(itemgetter(slice(length)), as_doors)
            matched = np.fromiter(map(self._number_of.get, starts, repeat(UNROUTED)), np.int16)
            found = np.where(matched == UNROUTED, found, matched)
        return found

    def route_of(self, attempt: str) -> Route | None:
        as_door = attempt + "/"
        for length in reversed(self._lengths):
            number = self._number_of.get(as_door[:length])
            if number is not None:
                return self._routes[number]
        return None

    @cached_property
    def experts(self) -> dict[str, None]:
        """The names of every policy's experts, in order, and those that they are sent as."""
        names = [name for route in self._routes for name in route.policy.names]
        return dict.fromkeys([*names, *map(sent_as, names)])

    @cached_property
    def shortest_max_age_seconds(self) -> float:
        return min(route.policy.window.max_age_seconds for route in self._routes)
