"""The settings that make guessing slow. timeline/lockout.py applies them."""

import math
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from fusiond.policy.strict import Count, Seconds, Section

DEFAULT_GROWTH = 2.0


class Lockout(Section, frozen=True):
    """The `[lockout]` section.

    `growth` and `doors` are None until `in_force` fills them in. In a stored policy None means
    a wait that does not grow, and no count for doors, so that its history replays as it ran.
    """

    failures: Count = 5
    seconds: Seconds = 30.0
    growth: Annotated[float, Meta(ge=1, le=100)] | None = None
    longest_seconds: Seconds = 3_600.0
    doors: bool | None = None
    enabled: bool = True

    def wait_after(self, failures_in_a_row: int) -> float:
        """Seconds from the last failure until the next try counts.

        >>> [Lockout(growth=2.0).wait_after(failures) for failures in (4, 5, 6, 7, 10_000)]
        [0.0, 30.0, 60.0, 120.0, 3600.0]
        """
        further = failures_in_a_row - self.failures
        if further < 0:
            return 0.0
        growth = self.growth or 1.0
        longest = max(self.longest_seconds, self.seconds)
        # Compared as logarithms, since the power itself can overflow.
        if further * math.log(growth) >= math.log(longest / self.seconds):
            return longest
        return self.seconds * growth**further


def in_force(stated: Lockout | None) -> Lockout | None:
    """The lockout that attempt windows run under, given the section that the user wrote.

    Doors count only where there is a section: with no claims, a few passers-by would otherwise
    shut a door whose owner never asked for that.
    """
    if stated is None:
        return Lockout(growth=DEFAULT_GROWTH, doors=False)
    if not stated.enabled:
        return None
    return replace(stated, growth=stated.growth or DEFAULT_GROWTH, doors=stated.doors is not False)
