"""Until when it makes no difference at what moment an attempt's rows arrive.

That is so only inside an open window, between two moments at which it is cut or judged. A row that
opens a window, or trails a decision, says who is at the door now, and so is never kept at a sensor.
"""

import math
from typing import NamedTuple

from fusiond.backend.interface import Backend, KeptFrames
from fusiond.columns.decisions import ACCEPT
from fusiond.keys import Keyring, covers
from fusiond.limits import MAX_HOLD_SECONDS, MAX_LINGER_SECONDS
from fusiond.policy.schema import Policy
from fusiond_client.wire import MAX_LINGERING_ROWS

# A window with less room left than this, for each expert, could overflow on rows that linger.
_SPARE_ROWS = 2 * MAX_LINGERING_ROWS
# Of `max_age_seconds`. The other half is left for a slow network, or a resend.
_SHARE_TO_LINGER = 0.4
_SHARE_TO_HOLD = 0.1
# A permit ends this long before its frames are due, for the sensor to wake and the loop to come
# round. The network needs none: a sensor counts from when it sent a message, and the daemon from
# when that came. Frames that miss a deadline cost the visitor the accept, and those that miss a hop
# only put it off until the next.
_DEADLINE_MARGIN_SECONDS = 0.25
_HOP_MARGIN_SECONDS = 0.05
# A session that stands accepted outlasts a hiccup this long. The late frames count in later hops.
_HICCUP_SECONDS = 0.5


class Calm(NamedTuple):
    until: float  # on the arrival clock
    max_age_seconds: float
    room: int  # for rows that wait
    unended: frozenset[str] | None  # whose `end` the window awaits; None if it slides
    permit_until: float
    kept: KeptFrames  # what a sensor with a permit owes the window

    @property
    def linger_seconds(self) -> float:
        """That a row may wait at its sensor."""
        return min(self.max_age_seconds * _SHARE_TO_LINGER, MAX_LINGER_SECONDS)

    def hold_seconds(self, age: float) -> float:
        """That a row which is this old already may wait in the daemon."""
        until_old = self.max_age_seconds * (_SHARE_TO_LINGER + _SHARE_TO_HOLD) - age
        return min(until_old, self.max_age_seconds * _SHARE_TO_HOLD, MAX_HOLD_SECONDS)


class Calms:
    """Asks the backend about a window, and the policy about what else could close it."""

    def __init__(self, backend: Backend, keyring: Keyring) -> None:
        self._backend = backend
        self._keyring = keyring

    def of(self, key: str, expert: str, attempt: str) -> Calm | None:
        """None if any row could matter at once, or if this key has no business there."""
        policy = self._patient_policy(key, expert, attempt)
        if policy is None:
            return None
        outlook = self._backend.outlook(attempt)
        if outlook is None:
            return None
        window = policy.window
        room = window.max_observations - outlook.rows - _SPARE_ROWS * len(policy.experts)
        if room <= 0:
            return None
        until = outlook.until
        max_age = window.max_age_seconds
        if window.kind == "attempt":
            permit_until = until - _DEADLINE_MARGIN_SECONDS
            kept = KeptFrames(outlook.window, until, until + max_age)
            return Calm(until, max_age, room, outlook.unended, permit_until, kept)
        permit_until = until - _HOP_MARGIN_SECONDS
        # A shadow has no say, so it must not be able to hold up an accept. And a sensor needs the
        # first hop to find out whether it is quick enough for so short a margin.
        if policy.experts[expert].role == "shadow" or outlook.last_outcome is None:
            permit_until = -math.inf
        due = until + _HICCUP_SECONDS if outlook.last_outcome == ACCEPT else until
        kept = KeptFrames(outlook.window, due, until + window.seconds)
        return Calm(until, max_age, room, None, permit_until, kept)

    def is_between_windows(self, key: str, expert: str, attempt: str) -> bool:
        """Whether a row with no `end` would only open a window, or trail the last."""
        policy = self._patient_policy(key, expert, attempt)
        if policy is None or policy.window.max_observations <= MAX_LINGERING_ROWS:
            return False
        return self._backend.outlook(attempt) is None

    def _patient_policy(self, key: str, expert: str, attempt: str) -> Policy | None:
        """The attempt's, unless any row of this expert could close a window under it."""
        route = self._backend.routes.route_of(attempt)
        if route is None or not self._may_write(key, expert, attempt):
            return None
        policy = route.policy
        # Any score may bring an early look, and a badge is an `end`.
        if len(policy.looks) or expert not in policy.experts:
            return None
        return None if policy.experts[expert].role == "claim" else policy

    def _may_write(self, key: str, expert: str, attempt: str) -> bool:
        if not key:
            return True
        scope = self._keyring.keys.get(key)
        return scope is not None and expert in scope.experts and covers(scope.write, attempt)
