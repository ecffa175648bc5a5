"""When to stop taking messages and commit.

A commit costs about the same for one row as for thousands. With few messages the daemon commits at
once, for the sake of latency. When they pour in, it gathers them for a few milliseconds first,
unless somebody is waiting at a door. Among hundreds of sensors it keeps to a beat: see crowd.py.
"""

import math
import time
from collections.abc import Callable

from fusiond.limits import BRIEF_SHARE_BYTES, ROUND_READ_SECONDS
from fusiond.server.crowd import Crowd
from fusiond.server.intake import Intake
from fusiond.server.sockets import Messages

# Observations are pouring in once either of these has arrived for one commit.
_LOADED_MESSAGES = 64
_LOADED_BYTES = 8 << 10
_MOST_VISITORS = 16  # more `end`s than this in one commit are bulk work too

_LULL_SECONDS = 0.001  # under load it gathers while messages come no further apart than this,
_GATHER_SECONDS = 0.025  # for this long at most,
_SECONDS_PER_POLICY = 0.002  # and for this much longer for each further policy with rows,
_MOST_FURTHER_SECONDS = 0.04  # since each has its own fixed cost in a commit
_UNHURRIED_LULL_SECONDS = 0.01  # after large batches that say `may_wait`
# While nothing falls due, and the senders are unhurried or have a backlog to work off anyway.
_LONG_GATHER_SECONDS = 0.1
# A visitor also waits for the commit that is under way, so this is small while doors are in use.
_BRIEF_GATHER_SECONDS = 0.002
_DOORS_IN_USE_SECONDS = 10.0
_BEATS_FOR_A_COSTLY_COMMIT = 12
_READERS_SHARE = 0.1  # of the time, while observations are waiting


class Pacer:
    """Fills an intake from the sockets, and shares the loop's time with the readers."""

    def __init__(self, wait: Callable[[float], list[Messages]], crowd: Crowd) -> None:
        """`wait` gives the sockets that have messages, within so many seconds."""
        self.began = 0.0  # when the last gathering took its first message, or gave up waiting
        self.backlogged = False  # whether it left observations waiting
        self._wait = wait
        self._crowd = crowd
        self._caught_up = False  # whether it found the sockets empty at some point
        self._next_commit = 0.0
        self._last_visitor = -math.inf
        self._further_seconds = 0.0
        self._due = 0.0

    @property
    def doors_in_use(self) -> bool:
        return time.monotonic() - self._last_visitor < _DOORS_IN_USE_SECONDS

    def gather(self, intake: Intake, wait_seconds: float) -> None:
        """Wait this long for a first message, and return when it is time to commit."""
        self._due = time.monotonic() + wait_seconds
        if self.doors_in_use:
            intake.share_bytes = BRIEF_SHARE_BYTES
        self._take_first(intake)
        self._caught_up = False
        while intake.messages and not intake.full:
            ready = self._more(intake)
            if not ready:
                break
            for messages in ready:
                intake.take(messages)
        self.backlogged = _is_loaded(intake) and not self._caught_up

    def _take_first(self, intake: Intake) -> None:
        """A socket that was ready may give nothing, since its messages were held."""
        while True:
            self._keep_the_beat()
            ready = self._wait(self._due - time.monotonic())
            self.began = time.monotonic()
            for messages in ready:
                intake.take(messages)
            if intake.messages or not ready or self.began >= self._due:
                return

    def _keep_the_beat(self) -> None:
        early = self.began + self._crowd.beat_seconds - time.monotonic()
        if early > 0 and not self.backlogged:
            time.sleep(early)

    def hold_next_commit(self, seconds: float, policies: int) -> None:
        """`seconds` is for a backend whose commits cost far more than their rows.

        `policies` is how many have rows in this commit, and so most likely in the next.
        """
        self._further_seconds = min((policies - 1) * _SECONDS_PER_POLICY, _MOST_FURTHER_SECONDS)
        if seconds:
            seconds = max(seconds, _BEATS_FOR_A_COSTLY_COMMIT * self._crowd.beat_seconds)
        self._next_commit = time.monotonic() + seconds

    def seconds_for_readers(self, spent_seconds: float) -> float:
        return spent_seconds * _READERS_SHARE if self.backlogged else ROUND_READ_SECONDS

    def _more(self, intake: Intake) -> list[Messages]:
        """The sockets to take from next. There are none once the time for that is up."""
        now = time.monotonic()
        early = self._next_commit - now
        loaded = _is_loaded(intake)
        has_visitors = 0 < intake.awaited <= _MOST_VISITORS
        if has_visitors or intake.has_door_frames:
            self._last_visitor = now
        if early > 0 and intake.observations:
            if loaded and (intake.filled_a_share or not self._crowd.beat_seconds):
                return self._wait(early)
            # One sleep costs less than waking for each message of a trickle.
            time.sleep(early)
            return self._wait(0)
        if has_visitors:
            self._caught_up |= not intake.filled_a_share
            return []
        if not loaded or now - self.began > self._longest_gathering(intake, now):
            return []
        ready = self._wait(0)
        if ready:
            return ready
        self._caught_up = True
        if self._crowd.beat_seconds and self.doors_in_use:
            return []
        is_unhurried = intake.unhurried and not self.doors_in_use
        return self._wait(_UNHURRIED_LULL_SECONDS if is_unhurried else _LULL_SECONDS)

    def _longest_gathering(self, intake: Intake, now: float) -> float:
        if self.doors_in_use:
            return _BRIEF_GATHER_SECONDS
        has_time = now + _UNHURRIED_LULL_SECONDS < self._due
        if has_time and (intake.unhurried or not self._caught_up):
            return _LONG_GATHER_SECONDS
        return _GATHER_SECONDS + self._further_seconds


def _is_loaded(intake: Intake) -> bool:
    return intake.observations >= _LOADED_MESSAGES or intake.bytes >= _LOADED_BYTES
