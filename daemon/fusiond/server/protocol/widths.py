"""What has to be known of all the policies before a row is routed to its own."""

import numpy as np

from fusiond.limits import LIST_ROW_BYTES, MAX_DELAY_SECONDS
from fusiond.policy.routes import Routes
from fusiond.policy.schema import Policy
from fusiond.policy.versioned import sent_as
from fusiond_client.wire import FIRST_FRAMES

FLOAT_BYTES = 8
# A delay must neither make a frame stale, nor keep much of a window's evidence from it.
_DELAYS_IN_MAX_AGE = 10
_DELAYS_IN_A_WINDOW = 4


def takes_lists(policy: Policy) -> bool:
    return policy.task.needs_lists or bool(policy.has_role["shadow"].any())


def _needs_first_frames(policy: Policy) -> bool:
    """To decide early, or to learn from a list who is there."""
    return policy.looks_by_margin or len(policy.looks) > 0 or policy.task.needs_lists


class Widths:
    """How much room a row takes in columns, and how long it may wait."""

    def __init__(self, routes: Routes) -> None:
        self.routes = routes
        # An attempt with no policy picks the last item.
        self._classes = np.array([*(len(route.policy.fusion.classes) for route in routes), 0])
        self.widest = int(self._classes.max())
        # What each row counts for against the size of a round.
        self.row_bytes = self.widest * FLOAT_BYTES
        if any(takes_lists(route.policy) for route in routes):
            self.row_bytes += LIST_ROW_BYTES
        experts = [named for route in routes for named in route.policy.experts.items()]
        experts += [(sent_as(name), expert) for name, expert in experts]
        self.badges = {name for name, expert in experts if expert.role == "claim"}
        self.distances = {name for name, expert in experts if expert.input == "distance"}
        is_hurried = any(_needs_first_frames(route.policy) for route in routes)
        self.first_frames = FIRST_FRAMES if is_hurried else 1  # of a visit, that are not to wait
        self.delay_seconds = min(
            MAX_DELAY_SECONDS,
            routes.shortest_max_age_seconds / _DELAYS_IN_MAX_AGE,
            *(route.policy.window.seconds / _DELAYS_IN_A_WINDOW for route in routes),
        )

    def classes_of(self, attempts: object) -> int:
        """The most that a message's attempts have, or 0 if none of them has a policy."""
        listed = attempts if type(attempts) is list else [attempts]
        names = [name for name in listed if type(name) is str]
        return int(self._classes[self.routes.numbers(names)].max(initial=0))
